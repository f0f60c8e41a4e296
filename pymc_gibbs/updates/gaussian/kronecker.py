"""The exact draw of a Gaussian process on a complete grid, from one eigendecomposition for each axis.

If a vector has a prior precision a·I and is observed through A₁ ⊗ … ⊗ Aₖ with a precision b·I, then its conditional
precision is a·I + b·(A₁ᵀA₁ ⊗ … ⊗ AₖᵀAₖ), whose eigenvectors are the Kronecker product of those of the AᵢᵀAᵢ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_gibbs.ir.autodiff import compute_gradients
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, add, factor_out_scalar, gather, multiply
from pymc_gibbs.ir.functions import log, maximum
from pymc_gibbs.ir.linalg import Product, eigh, matmul
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Update, UpdateKind, build_assignment, collect_statistics
from pymc_gibbs.updates.slice import build_collapsed_moves
from pymc_gibbs.updates.windows import find_bounded_weight_logs


@dataclass(frozen=True)
class _Axis:
    """An axis of the grid, whose elements lie `stride` apart in the vector, and its matrix AᵀA."""

    stride: int
    length: int
    gram: Expr

    def get_indices(self, size: int) -> np.ndarray:
        """Return the indices of the vector as a matrix that has one row for each position on this axis."""
        return np.arange(size).reshape(-1, self.length, self.stride).swapaxes(0, 1).reshape(self.length, -1)

    @property
    def eigenvalues(self) -> Expr:
        return maximum(gather(eigh(self.gram, self.length), np.arange(self.length)), ZERO)

    def rotate(self, x: Expr, size: int, is_inverse: bool) -> Expr:
        """Return `x` in the eigenvectors of this axis, or with `is_inverse` in the original basis."""
        vectors = gather(eigh(self.gram, self.length), self.length + np.arange(self.length**2))
        indices, shape = self.get_indices(size), Product(1, self.length, self.length, size // self.length, is_inverse)
        return gather(matmul(vectors, gather(x, indices), shape), np.argsort(indices, axis=None))


@dataclass(frozen=True)
class KroneckerBlock:
    """A vector whose conditional precision is `prior_weight` · I + `weight` times the product of the `axes`."""

    variable: StateVariable
    prior_weight: Expr
    weight: Expr
    axes: Sequence[_Axis]

    def build_update(self, graph: FactorGraph, collapsed: Sequence[StateVariable]) -> Update:
        """Build a slice move of `collapsed` with the vector integrated out, followed by a draw of the vector."""
        x, size = self.variable, self.variable.size
        terms = (reduce_sum(factor.density, size) for factor in graph.get_dependent_factors([x]))
        (gradient,) = compute_gradients(add(*terms), [x])
        spectra = (gather(axis.eigenvalues, np.arange(size) // axis.stride % axis.length) for axis in self.axes)
        precisions = self.prior_weight + multiply(self.weight, *spectra)
        for axis in self.axes:
            gradient = axis.rotate(gradient, size, is_inverse=False)
        log_normalizer = reduce_sum(gradient**2 / precisions - log(precisions), size) / 2
        step = gradient / precisions + draw(draws.normal, size) * precisions**-0.5
        for axis in self.axes:
            step = axis.rotate(step, size, is_inverse=True)
        moves = [build_assignment({x: x + step}, -log_normalizer)]
        if collapsed:
            density = collect_statistics(graph.get_dependent_factors(collapsed), collapsed).compute_total()
            bounded_logs = find_bounded_weight_logs([self.prior_weight, self.weight], collapsed)
            moves = build_collapsed_moves(graph, collapsed, density + log_normalizer, moves[0], bounded_logs)
        text = "Normal(Q⁻¹b, Q⁻¹), jointly, by an eigendecomposition for each axis"
        return Update((x,), UpdateKind.EXACT, text, tuple(moves), collapsed=tuple(collapsed))


def find_kronecker_block(graph: FactorGraph, variable: StateVariable) -> KroneckerBlock | None:
    """Return the block of the unbounded `variable`, or None if its precision has another form."""
    squares = []
    for factor in graph.get_dependent_factors([variable]):
        if (square := _match_square(factor, variable)) is None:
            return None
        squares.append(square)
    priors, likelihoods = [weight for weight, axes in squares if not axes], [x for x in squares if x[1]]
    if not priors or len(likelihoods) != 1:
        return None
    return KroneckerBlock(variable, add(*priors), *likelihoods[0])


def _match_square(factor: Factor, variable: StateVariable) -> tuple[Expr, list[_Axis]] | None:
    """Return a scalar and some axes, if the precision that `factor` gives `variable` is their product."""
    if factor.kind is not FactorKind.SQUARE or factor["left"] is not factor["right"] or factor["slope"] is not ZERO:
        return None
    x, weight, path = factor["left"], factor.mask * factor["weight"], []
    if factor.row_count != variable.size or variable in weight.variables:
        return None
    while x is not variable:
        dependent = [arg for arg in x.args if variable in arg.variables]
        if len(dependent) != 1 or x.size != variable.size or x.op not in (add, multiply, gather, matmul):
            return None
        if x.op is multiply:
            scalar, vector = factor_out_scalar(x)
            if vector is not dependent[0]:
                return None
            weight *= scalar**2
        path.append(x)
        x = dependent[0]
    axes = _trace_axes(path[::-1], variable)
    return None if axes is None or weight.size > 1 else (weight, axes)


def _trace_axes(path: Sequence[Expr], variable: StateVariable) -> list[_Axis] | None:
    """Return the axes that the nodes of `path` multiply in turn, or None unless they only permute the grid besides."""
    size, axes = variable.size, list[_Axis]()
    positions = np.arange(size)  # on the grid, of each element of the current node
    for x in path:
        if x.op is gather:
            positions = positions[x.data["index"]]
            if np.bincount(positions).max() > 1:
                return None
        elif x.op is matmul:
            batch_size, row_count, length, column_count, transpose_left, transpose_right = x.data["shape"]
            if batch_size > 1 or row_count != length or variable in x.args[0].variables:
                return None
            matrix = positions.reshape(-1, length).T if transpose_right else positions.reshape(length, column_count)
            gram = matmul(x.args[0], x.args[0], Product(1, length, length, length, not transpose_left, transpose_left))
            axis = _Axis(int(matrix[1, 0] - matrix[0, 0]), length, gram)
            if not _is_new_axis(axis, axes, matrix):
                return None
            positions = matrix.ravel()
            axes.append(axis)
    return axes


def _is_new_axis(axis: _Axis, others: Sequence[_Axis], matrix: np.ndarray) -> bool:
    """Return whether the columns of the grid positions `matrix` run along `axis`, which is independent of `others`."""
    span = axis.stride * axis.length
    if span <= 0 or matrix.size % span:
        return False
    is_independent = all(not other.stride % span or not axis.stride % (other.stride * other.length) for other in others)
    return is_independent and np.array_equal(matrix[:, np.argsort(matrix[0])], axis.get_indices(matrix.size))
