"""Bijectors that absorb the constraints which `select_bijector` leaves as −inf terms of the log density.

A gradient does not see such a term, so a Hamiltonian trajectory needs coordinates in which it cannot be reached.
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, const, gather, switch
from pymc_gibbs.ir.functions import absolute, exp, less, less_equal, log, maximum, minimum, require, sigmoid
from pymc_gibbs.ir.linalg import cholesky, multiply_by_transpose
from pymc_gibbs.ir.linear import build_selection_matrix, cumsum, linear
from pymc_gibbs.model.bijectors import Bijector, select_bijector
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph


@dataclass(frozen=True)
class Interval(Bijector):
    """An increasing map of each element onto its own interval. A bound may be infinite, or read other variables."""

    lower: Expr
    upper: Expr
    is_logarithmic = True

    def forward(self, value: Expr) -> Expr:
        above, below = log(value - self.lower), log(self.upper - value)
        return self._select(above - below, above, -below, value)

    def inverse(self, coordinates: Expr) -> Expr:
        lower, upper = self._finite_bounds
        # The branches that are not selected stay finite, so that their gradients are 0 and not NaN.
        distance = exp(self._select(ZERO, coordinates, -coordinates, ZERO))
        interior = lower + (upper - lower) * sigmoid(coordinates)
        return self._select(interior, lower + distance, upper - distance, coordinates)

    def log_jacobian(self, coordinates: Expr) -> Expr:
        lower, upper = self._finite_bounds
        log_slope = log(sigmoid(coordinates)) + log(sigmoid(-coordinates))
        log_width = log(self._select(upper - lower, ONE, ONE, ONE))
        return log_width + self._select(log_slope, coordinates, -coordinates, ZERO)

    @property
    def _finite_bounds(self) -> tuple[Expr, Expr]:
        return switch(_is_finite(self.lower), self.lower, ZERO), switch(_is_finite(self.upper), self.upper, ZERO)

    def _select(self, both: Expr, lower_only: Expr, upper_only: Expr, neither: Expr) -> Expr:
        """Return for each element the argument that is named after its finite bounds."""
        has_lower, has_upper = _is_finite(self.lower), _is_finite(self.upper)
        return switch(has_lower, switch(has_upper, both, lower_only), switch(has_upper, upper_only, neither))


def _is_finite(bound: Expr) -> Expr:
    return ONE if bound.is_finite else less(absolute(bound), const(math.inf))


@dataclass(frozen=True)
class Ordered(Bijector):
    """The logs of the gaps in ascending rows of `length` elements. A row's first gap is its distance from `lower`.

    If `lower` is None, the first element of each row is its own coordinate.
    """

    length: int
    lower: Expr | None = None
    is_logarithmic = True

    def forward(self, value: Expr) -> Expr:
        previous = gather(value, np.maximum(np.arange(self.size) - 1, 0))
        gaps = value - switch(self._is_first, self.lower or ZERO, previous)
        return log(gaps) if self.lower else switch(self._is_first, value, log(gaps))

    def inverse(self, coordinates: Expr) -> Expr:
        gaps = exp(self.log_jacobian(coordinates))
        if self.lower is None:
            return cumsum(switch(self._is_first, coordinates, gaps), self.size, self.length)
        return self.lower + cumsum(gaps, self.size, self.length)

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return coordinates if self.lower else switch(self._is_first, ZERO, coordinates)

    @property
    def _is_first(self) -> Expr:
        return const(np.arange(self.size) % self.length == 0)


@dataclass(frozen=True)
class Composition(Bijector):
    """The bijector whose `inverse` is that of `inner` followed by that of `outer`. All three have one dimension."""

    outer: Bijector
    inner: Bijector
    is_logarithmic = True

    def forward(self, value: Expr) -> Expr:
        return self.inner.forward(self.outer.forward(value))

    def inverse(self, coordinates: Expr) -> Expr:
        return self.outer.inverse(self.inner.inverse(coordinates))

    def log_jacobian(self, coordinates: Expr) -> Expr:
        return self.inner.log_jacobian(coordinates) + self.outer.log_jacobian(self.inner.inverse(coordinates))


@dataclass(frozen=True)
class LogCholesky(Bijector):
    """The lower Cholesky factors of positive definite matrices of this `order`, with the logs of their diagonals.

    The Jacobian is that of the matrices' lower triangles.
    """

    order: int
    is_logarithmic = True

    @property
    def dimension(self) -> int:
        return self.size // self.order * (self.order + 1) // 2

    def forward(self, value: Expr) -> Expr:
        entries = gather(cholesky(value, self.order), self._triangle_indices)
        return switch(self._is_diagonal, log(entries), entries)

    def inverse(self, coordinates: Expr) -> Expr:
        diagonal = exp(switch(self._is_diagonal, coordinates, ZERO))
        root = self._fill_triangles(switch(self._is_diagonal, diagonal, coordinates))
        return multiply_by_transpose(root, self.order)

    def log_jacobian(self, coordinates: Expr) -> Expr:
        exponents = self.order + 1 - self._triangle_indices % self.order
        return self._fill_triangles(self._is_diagonal * exponents * coordinates)

    @property
    def _indices(self) -> np.ndarray:
        return np.arange(self.size).reshape(-1, self.order, self.order)

    @property
    def _triangle_indices(self) -> np.ndarray:
        return self._indices[:, *np.tril_indices(self.order)].ravel()

    @property
    def _is_diagonal(self) -> Expr:
        return const(self._triangle_indices // self.order % self.order == self._triangle_indices % self.order)

    def _fill_triangles(self, entries: Expr) -> Expr:
        return linear(entries, build_selection_matrix(self._triangle_indices, self.size).T)


def select_smooth_bijector(graph: FactorGraph, x: StateVariable) -> Bijector:
    """Return a bijector whose coordinates all map into the support of the prior of a continuous state variable.

    Parameters
    ----------
    graph : FactorGraph
        Holds the constraint and the prior of `x`.
    x : StateVariable

    Returns
    -------
    Bijector
        Its expressions may read state variables that precede `x` in `graph.positions`, and its `log_jacobian` is exact
        in those. A bound remains a −inf term if it reads any other variable, or varies along an ordered axis.
    """
    constraint, length = graph.constraints.get(x, (None, 1))
    if constraint is Constraint.POSITIVE_DEFINITE:
        return LogCholesky(x.size, length)
    lower, upper = constant_bounds = const(x.lower), const(x.upper)
    row_starts = np.arange(x.size) // length * length
    for factor in graph.get_prior_factors(x):
        if factor.density.op is not require or factor.density.args[0].op is not less_equal:
            continue
        left, right = factor.density.args[0].args
        bound = left if right is x else right
        is_earlier = all(graph.positions.get(u, math.inf) < graph.positions[x] for u in bound.variables)
        if x in (left, right) and is_earlier and bound.size in (1, x.size) and gather(bound, row_starts) is bound:
            lower, upper = (maximum(lower, bound), upper) if right is x else (lower, minimum(upper, bound))
    if constraint is not Constraint.ORDERED:
        return select_bijector(graph, x) if (lower, upper) == constant_bounds else Interval(x.size, lower, upper)
    if upper.lower == math.inf and (lower.is_finite or lower.upper == -math.inf):
        return Ordered(x.size, length, lower if lower.is_finite else None)
    return Composition(x.size, Interval(x.size, lower, upper), Ordered(x.size, length))
