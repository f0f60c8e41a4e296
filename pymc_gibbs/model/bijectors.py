"""Bijections between constrained values and free coordinates, with their Jacobians, as expressions.

As in PyMC's transforms, `forward` maps a value to its coordinates. Values and coordinates are flat vectors in C order.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, concat, const, gather
from pymc_gibbs.ir.functions import absolute, exp, floor, less, less_equal, log, require, sigmoid
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix, cumsum, linear, segment_max, segment_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph


@dataclass(frozen=True)
class Bijector(ABC):
    """A change of variables for a value of `size` elements.

    Attributes
    ----------
    size : int
        The number of elements of the value.
    is_logarithmic : bool
        Whether the coordinates are logs or log odds, so that a long step changes the value by orders of magnitude.
    """

    size: int
    is_logarithmic: ClassVar[bool] = False

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return self.size

    @abstractmethod
    def forward(self, value: Expr) -> Expr:
        """Return the coordinates of `value`."""

    @abstractmethod
    def inverse(self, coordinates: Expr) -> Expr:
        """Return the value at `coordinates`."""

    def log_jacobian(self, coordinates: Expr) -> Expr:
        """Return `size` terms whose sum is the log absolute Jacobian determinant of `inverse`, up to a constant.

        If the bijector is elementwise, each term is that of its element. The default is for a linear map.
        """
        return ZERO


class Identity(Bijector):
    """The bijector of a value on the whole real line."""

    def forward(self, value: Expr) -> Expr:
        return value

    def inverse(self, coordinates: Expr) -> Expr:
        return coordinates


@dataclass(frozen=True)
class Log(Bijector):
    """The log of the distance from `bound`, which is a lower bound unless `is_upper_bound`."""

    bound: float = 0.0
    is_upper_bound: bool = False
    is_logarithmic = True

    def forward(self, value: Expr) -> Expr:
        return log(self.bound - value if self.is_upper_bound else value - self.bound)

    def inverse(self, coordinates: Expr) -> Expr:
        return self.bound - exp(coordinates) if self.is_upper_bound else self.bound + exp(coordinates)

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return coordinates


@dataclass(frozen=True)
class Logit(Bijector):
    """The log odds of the relative position between `lower` and `upper`."""

    lower: float = 0.0
    upper: float = 1.0
    is_logarithmic = True

    def forward(self, value: Expr) -> Expr:
        return log(value - self.lower) - log(self.upper - value)

    def inverse(self, coordinates: Expr) -> Expr:
        return self.lower + (self.upper - self.lower) * sigmoid(coordinates)

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return log(sigmoid(coordinates)) + log(1 - sigmoid(coordinates))


class AsinhLog(Bijector):
    """asinh(log x), in which the tail of a diffuse prior is about as wide as a typical posterior."""

    def forward(self, value: Expr) -> Expr:
        log_value = log(value)
        magnitude = log(absolute(log_value) + (1 + log_value**2) ** 0.5)
        return (1 - 2 * less(log_value, ZERO)) * magnitude

    def inverse(self, coordinates: Expr) -> Expr:
        return exp(self.compute_log_value(coordinates))

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return self.compute_log_value(coordinates) + self.compute_log_slope(coordinates)

    def compute_log_value(self, coordinates: Expr) -> Expr:
        """Return the log of `inverse`, which is sinh(`coordinates`)."""
        return (exp(coordinates) - 1 / exp(coordinates)) / 2

    def compute_log_slope(self, coordinates: Expr) -> Expr:
        """Return the log of the derivative of `compute_log_value`, up to a constant."""
        return log(exp(coordinates) + 1 / exp(coordinates))


@dataclass(frozen=True)
class Dequantization(Bijector):
    """An integer from `lower` to `upper` plus a random uniform fraction, which makes its mass function a density.

    `log_jacobian` is −inf outside the support.
    """

    lower: float
    upper: float

    def forward(self, value: Expr) -> Expr:
        return value + draw(draws.uniform, self.size)

    def inverse(self, coordinates: Expr) -> Expr:
        return floor(coordinates)

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return require(less_equal(const(self.lower), coordinates)) + require(less(coordinates, const(self.upper + 1)))


@dataclass(frozen=True)
class _SimplexBijector(Bijector):
    """A bijector of rows of `length` weights. Its Jacobian is that of all weights but the last of each row."""

    length: int

    @property
    def dimension(self) -> int:
        return self.size - self.size // self.length

    @property
    def _indices(self) -> np.ndarray:
        return np.arange(self.size).reshape(-1, self.length)


class Simplex(_SimplexBijector):
    """The log ratio of each weight to the last weight of its row."""

    is_logarithmic = True

    def forward(self, value: Expr) -> Expr:
        last = self._indices[:, -1].repeat(self.length - 1)
        return gather(log(value), self._indices[:, :-1]) - gather(log(value), last)

    def inverse(self, coordinates: Expr) -> Expr:
        return exp(self.log_jacobian(coordinates))  # whose terms are the logs of the weights

    def log_jacobian(self, coordinates: Expr) -> Expr:
        embedding = build_selection_matrix(self._indices[:, :-1].ravel(), self.size).T
        return log_softmax(linear(coordinates, embedding), self.size, self.length)


class StickBreaking(_SimplexBijector):
    """Each weight as a fraction of itself plus the later weights of its row. The coordinates lie in (0, 1)."""

    def forward(self, value: Expr) -> Expr:
        is_later = np.arange(self.length) > np.arange(self.length - 1)[:, None]
        mask = np.tile(np.where(is_later, 0.0, -np.inf), (len(self._indices), 1))
        later = gather(log(value), self._indices.repeat(self.length - 1, axis=0)) + const(mask.ravel())
        maximum = segment_max(later, self.dimension, self.length)
        scaled = exp(later - gather(maximum, np.arange(self.dimension).repeat(self.length)))
        scaled_sum = segment_sum(scaled, self.dimension, self.length)
        return sigmoid(gather(log(value), self._indices[:, :-1]) - maximum - log(scaled_sum))

    def inverse(self, coordinates: Expr) -> Expr:
        return exp(self._pad(log(coordinates), 0, 1) + self._compute_log_remainders(coordinates))

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return self._pad(gather(self._compute_log_remainders(coordinates), self._indices[:, :-1]), 0, 1)

    def _compute_log_remainders(self, coordinates: Expr) -> Expr:
        """Return the log of the length of the stick before each weight is removed."""
        return self._pad(cumsum(log(1 - coordinates), self.dimension, self.length - 1), 1, 0)

    def _pad(self, x: Expr, before: int, after: int) -> Expr:
        """Add `before` and `after` zeros to each row of `length - 1` elements."""
        indices = np.arange(self.dimension).reshape(-1, self.length - 1)
        indices = np.pad(indices, [(0, 0), (before, after)], constant_values=self.dimension)
        return gather(concat(x, ZERO, sizes=[self.dimension, 1]), indices)


@dataclass(frozen=True)
class PartialSums(Bijector):
    """A value that sums to 0 along its last axes, of `lengths`, as its cumulative sums. `inverse` is sparse."""

    lengths: tuple[int, ...]

    @property
    def dimension(self) -> int:
        return self.size // math.prod(self.lengths) * math.prod(length - 1 for length in self.lengths)

    def forward(self, value: Expr) -> Expr:
        indices = np.arange(self.size).reshape(-1, *self.lengths)  # of the elements in `value`
        for axis, length in enumerate(self.lengths, 1):
            rows = np.moveaxis(indices, axis, -1)
            value = cumsum(gather(value, rows), rows.size, length)
            indices = np.moveaxis(np.arange(rows.size).reshape(rows.shape)[..., : length - 1], -1, axis)
        return gather(value, indices)

    def inverse(self, coordinates: Expr) -> Expr:
        basis = sparse.eye_array(self.size // math.prod(self.lengths))
        for length in self.lengths:
            shape = length, length - 1
            basis = sparse.kron(basis, sparse.eye_array(*shape) - sparse.eye_array(*shape, k=-1), "coo")
        return linear(coordinates, Matrix(basis))


class PackedCholesky(Bijector):
    """A lower triangle, packed by rows, as its `order` positive diagonal entries followed by its other entries."""

    @property
    def order(self) -> int:
        return math.isqrt(2 * self.size)

    @property
    def _permutation(self) -> np.ndarray:
        return np.argsort(np.not_equal(*np.tril_indices(self.order)), kind="stable")

    def forward(self, value: Expr) -> Expr:
        return gather(value, self._permutation)

    def inverse(self, coordinates: Expr) -> Expr:
        return gather(coordinates, np.argsort(self._permutation))


def log_softmax(x: Expr, size: int, length: int) -> Expr:
    """Return the log softmax of each segment of `length` elements of `x`, which has `size` elements."""
    segment = np.arange(size) // length
    shifted = x - gather(segment_max(x, size // length, length), segment)
    return shifted - gather(log(segment_sum(exp(shifted), size // length, length)), segment)


def select_bijector(graph: FactorGraph, x: StateVariable) -> Bijector:
    """Return the bijector that maps the support of a state variable to unconstrained coordinates.

    Parameters
    ----------
    graph : FactorGraph
        Holds the constraint of `x`. Only a simplex is mapped: other constraints remain terms of the log density.
    x : StateVariable

    Returns
    -------
    Bijector
    """
    constraint, length = graph.constraints.get(x, (None, 1))
    if constraint is Constraint.SIMPLEX:
        return Simplex(x.size, length)
    if x.discrete:
        return Dequantization(x.size, x.lower, x.upper)
    if x.upper == math.inf:
        return Identity(x.size) if x.lower == -math.inf else Log(x.size, x.lower)
    return Log(x.size, x.upper, is_upper_bound=True) if x.lower == -math.inf else Logit(x.size, x.lower, x.upper)
