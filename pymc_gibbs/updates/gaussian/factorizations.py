"""Factorizations of a precision Q, which draw a step δ ~ Normal(Q⁻¹g, Q⁻¹) and integrate it out."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from pymc_gibbs import config
from pymc_gibbs.ir.calls import Workspace, draw, invoke
from pymc_gibbs.ir.expr import Expr, add, gather
from pymc_gibbs.ir.functions import log
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.linear import Matrix, bin_sum, reduce_sum
from pymc_gibbs.kernels import dense, draws
from pymc_gibbs.kernels import sparse as kernels
from pymc_gibbs.kernels.interpreter import run_kernel
from pymc_gibbs.updates.gaussian.quadratic import Quadratic, check_dense_order


class Factorization(ABC):
    """A factorized Gaussian conditional with precision Q and gradient g."""

    name: str
    operations: float = 0.0  # its cost in multiplications of the sparse kernel, where that can dominate a sweep
    log_normalizer: Expr  # g'Q⁻¹g / 2 − log det Q / 2

    @abstractmethod
    def draw_step(self, mean_weight: float = 1.0, noise_scale: float = 1.0) -> Expr:
        """Return `mean_weight` times the mean, plus `noise_scale` times a draw from Normal(0, Q⁻¹)."""


class Cholesky(Factorization):
    """A factorization Q = L Lᵀ of this `order`, where `half_log_determinant` is log det L."""

    def __init__(self, gradient: Expr, order: int, half_log_determinant: Expr) -> None:
        self._order, self.half_log_determinant = order, half_log_determinant
        self._whitened_gradient = self.whiten(gradient)
        self.log_normalizer = reduce_sum(self._whitened_gradient**2, order) / 2 - half_log_determinant

    def draw_step(self, mean_weight: float = 1.0, noise_scale: float = 1.0) -> Expr:
        return self.unwhiten(mean_weight * self._whitened_gradient + noise_scale * draw(draws.normal, self._order))

    @abstractmethod
    def whiten(self, gradient: Expr) -> Expr:
        """Return L⁻¹ `gradient`."""

    @abstractmethod
    def unwhiten(self, whitened: Expr) -> Expr:
        """Return L⁻ᵀ `whitened`."""


def cholesky(matrix: Expr, order: int) -> tuple[Expr, Expr]:
    """Return the Cholesky factor of a column-major lower triangle, and the log determinant of the factor."""
    size = order * order
    factor = invoke(matrix, kernel=dense.cholesky, size=size, lengths=[size], extras=(order, dense.POTRF))
    return factor, reduce_sum(log(gather(factor, np.arange(order) * (order + 1))), order)


def solve(factor: Expr, x: Expr, order: int, transposed: bool = False) -> Expr:
    """Return L⁻¹x for the Cholesky factor L, or L⁻ᵀx if `transposed`."""
    extras = (int(transposed), dense.TRSV)
    return invoke(factor, x, kernel=dense.solve_triangular, size=order, lengths=[order * order, order], extras=extras)


class Dense(Cholesky):
    """The dense Cholesky factorization of the precision of `quadratic`, by LAPACK."""

    name = "dense Cholesky"

    def __init__(self, quadratic: Quadratic) -> None:
        order = quadratic.column_count
        check_dense_order(order)
        precision = add(*(bin_sum(e.values, e.rows + e.columns * order, order * order) for e in quadratic.entries))
        self._factor, half_log_determinant = cholesky(precision, order)
        self.operations = estimate_dense_operations(order)
        super().__init__(quadratic.gradient, order, half_log_determinant)

    def whiten(self, gradient: Expr) -> Expr:
        return solve(self._factor, gradient, self._order)

    def unwhiten(self, whitened: Expr) -> Expr:
        return solve(self._factor, whitened, self._order, transposed=True)


def estimate_dense_operations(order: int) -> float:
    """Return the cost of a dense factorization, in multiplications of the sparse kernel."""
    return order**3 / 6 / config.LAPACK_SPEEDUP + 2 * order**2 + 200


@dataclass(frozen=True)
class Pattern:
    """The sparsity pattern of a triangular factor below its diagonal, with the columns permuted by `order`."""

    order: np.ndarray
    lower: Matrix

    @property
    def operations(self) -> float:
        """The number of multiplications in one factorization and its solves."""
        return kernels.count_products(self.lower.indptr, self.lower.indices) + 3 * (self.lower.nnz + self.order.size)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The CSR row starts and column indices, as kernel arguments."""
        return intern_array(self.lower.indptr, np.uint32), intern_array(self.lower.indices, np.uint32)

    def assemble_precision(self, quadratic: Quadratic) -> Expr:
        """Return the precision's entries below the diagonal, in this pattern, followed by its diagonal."""
        column_count, inverse_order = self.order.size, np.argsort(self.order)
        keys = np.repeat(np.arange(column_count), np.diff(self.lower.indptr)) * column_count + self.lower.indices
        parts = []
        for entries in quadratic.entries:
            row, column = np.sort([inverse_order[entries.rows], inverse_order[entries.columns]], axis=0)[::-1]
            indices = np.where(row == column, keys.size + row, np.searchsorted(keys, row * column_count + column))
            parts.append(bin_sum(entries.values, indices, keys.size + column_count))
        return add(*parts)


def _compute_fill_in(pattern: Matrix, order: np.ndarray, limit: int) -> Pattern | None:
    """Return the pattern of the factor under `order`, or None if it has more than `limit` entries."""
    lower, column_count = sparse.tril(pattern[order][:, order], -1, "csr"), order.size
    arrays = lower.indptr.astype(np.uint32), lower.indices.astype(np.uint32)
    starts, parent, visited = (np.zeros(size, np.uint32) for size in (column_count + 1, column_count, column_count))
    run_kernel(kernels.fill_in, starts, np.zeros(0, np.uint32), *arrays, parent, visited, limit)
    if starts[-1] > limit:
        return None
    columns = np.zeros(starts[-1], np.uint32)
    run_kernel(kernels.fill_in, starts, columns, *arrays, parent, visited, limit)
    filled = Matrix((np.ones(columns.size, bool), columns.astype(np.int32), starts.astype(np.int32)), shape=lower.shape)
    filled.sort_indices()
    return Pattern(order, filled)


def order_by_degree(pattern: Matrix, limit: int = config.MAX_SPARSE_FACTOR_ENTRIES) -> Pattern | None:
    """Return the factor's pattern with the sparsest columns first, or None if it has more than `limit` entries.

    This order causes no fill-in for chains and nested effects.
    """
    return _compute_fill_in(pattern, np.argsort(np.log2(np.diff(pattern.indptr) + 2).astype(int), kind="stable"), limit)


def find_best_pattern(pattern: Matrix) -> Pattern | None:
    """Return the factor's pattern under a fill-reducing order, or None if it exceeds the size limit."""
    degree_pattern = order_by_degree(pattern, min(pattern.nnz, config.MAX_SPARSE_FACTOR_ENTRIES))
    if degree_pattern is not None:
        return degree_pattern
    degrees = np.diff(pattern.indptr)
    is_dense = degrees > config.DENSE_COLUMN_DEGREE_FACTOR * math.sqrt(degrees.size)
    sparse_columns = np.flatnonzero(~is_dense)
    if sparse_columns.size:
        # SciPy gives its minimum degree order only with a factorization, so request the cheapest incomplete one.
        dominant = sparse.diags_array(degrees[sparse_columns] + 1.0) - pattern[sparse_columns][:, sparse_columns].sign()
        options = {"drop_tol": 1.0, "fill_factor": 1.0, "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
        sparse_columns = sparse_columns[
            np.argsort(spilu(dominant.tocsc(), permc_spec="MMD_AT_PLUS_A", **options).perm_c)
        ]
    return _compute_fill_in(
        pattern, np.concatenate([sparse_columns, np.flatnonzero(is_dense)]), config.MAX_SPARSE_FACTOR_ENTRIES
    )


class Sparse(Cholesky):
    """The sparse LDLᵀ factorization of the precision of `quadratic`, whose factor has the given `pattern`."""

    name = "sparse Cholesky"

    def __init__(self, quadratic: Quadratic, pattern: Pattern) -> None:
        self._pattern, column_count = pattern, quadratic.column_count
        size, extras = pattern.lower.nnz + column_count, (*pattern.arrays, Workspace(column_count))
        self._factor = invoke(
            pattern.assemble_precision(quadratic), kernel=kernels.factorize, size=size, lengths=[size], extras=extras
        )
        self._variances = gather(self._factor, np.arange(size - column_count, size))
        self.operations = pattern.operations
        super().__init__(quadratic.gradient, column_count, -reduce_sum(log(self._variances), column_count) / 2)

    def whiten(self, gradient: Expr) -> Expr:
        permuted = gather(gradient, self._pattern.order)
        return _solve_triangular(kernels.solve_lower, self._factor, permuted, self._pattern) * self._variances**0.5

    def unwhiten(self, whitened: Expr) -> Expr:
        permuted = _solve_triangular(kernels.solve_upper, self._factor, whitened * self._variances**0.5, self._pattern)
        return gather(permuted, np.argsort(self._pattern.order))


def _solve_triangular(kernel: object, factor: Expr, x: Expr, pattern: Pattern) -> Expr:
    column_count = pattern.order.size
    return invoke(
        factor,
        x,
        kernel=kernel,
        size=column_count,
        lengths=[pattern.lower.nnz + column_count, column_count],
        extras=pattern.arrays,
    )


def build_coordinate_scan(quadratic: Quadratic) -> Expr:
    """Return the step of a Gibbs draw of each column in turn. With Q = L + D + Lᵀ, it solves (D + L) δ = g + √D ε."""
    pattern = Pattern(np.arange(quadratic.column_count), sparse.tril(quadratic.pattern, -1, "csr").sorted_indices())
    precision, off_diagonal_count = pattern.assemble_precision(quadratic), pattern.lower.nnz
    diagonal = gather(precision, off_diagonal_count + np.arange(quadratic.column_count))
    rows = np.concatenate([pattern.lower.tocoo().row, np.arange(quadratic.column_count)])
    scaled = quadratic.gradient / diagonal + draw(draws.normal, quadratic.column_count) * diagonal**-0.5
    return _solve_triangular(kernels.solve_lower, precision / gather(diagonal, rows), scaled, pattern)


def select_factorization(quadratic: Quadratic) -> Cholesky:
    """Return the dense or the sparse factorization of `quadratic`, whichever has the lower estimated cost."""
    is_dense = (
        quadratic.column_count > config.MAX_ALWAYS_ORDERED_COLUMNS
        and quadratic.pattern.nnz > config.MIN_DENSE_FRACTION * quadratic.column_count**2
    )
    pattern = None if is_dense else find_best_pattern(quadratic.pattern)
    if pattern is None or (
        pattern.operations > estimate_dense_operations(quadratic.column_count)
        and quadratic.column_count <= config.MAX_DENSE_ORDER
    ):
        return Dense(quadratic)
    return Sparse(quadratic, pattern)
