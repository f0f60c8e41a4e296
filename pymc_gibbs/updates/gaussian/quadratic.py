"""The precision and the gradient of a sum of squares, in the columns of a block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import LinearTerm, linearize, merge_terms
from pymc_gibbs.ir.calls import Workspace, invoke
from pymc_gibbs.ir.expr import (
    ZERO,
    Expr,
    StateVariable,
    add,
    broadcast_constant,
    const,
    gather,
    multiply,
    split_product,
)
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.linalg import Product, matmul
from pymc_gibbs.ir.linear import (
    Matrix,
    bin_sum,
    build_selection_matrix,
    compute_lower_gram,
    linear,
    multiply_matrices,
    scale_matrix,
)
from pymc_gibbs.kernels import dense
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.updates.base import NotApplicableError


@dataclass(frozen=True)
class Square:
    """A square factor with the linear parts of its two residuals."""

    factor: Factor
    left: list[LinearTerm]
    right: list[LinearTerm]

    @classmethod
    def from_factor(cls, factor: Factor, offsets: Mapping[StateVariable, int]) -> Square:
        """Linearize the residuals of `factor` in the variables whose first columns are `offsets`."""
        left = linearize(factor["left"], factor.row_count, offsets)
        return cls(
            factor,
            left,
            left if factor["left"] is factor["right"] else linearize(factor["right"], factor.row_count, offsets),
        )

    @property
    def weight(self) -> Expr:
        return self.factor.mask * self.factor["weight"]

    @property
    def is_symmetric(self) -> bool:
        return self.left is self.right

    def change_basis(self, basis: Matrix) -> Square:
        """Return this square in the coordinates u, where x = `basis` @ u."""
        left, right = (
            merge_terms([term.change_basis(basis) for term in side], basis.shape[1]) for side in (self.left, self.right)
        )
        return Square(self.factor, left, left if self.is_symmetric else right)


@dataclass(frozen=True)
class Entries:
    """`values` are added to the precision at (`rows`, `columns`), on or below its diagonal."""

    rows: np.ndarray
    columns: np.ndarray
    values: Expr


class Quadratic:
    """A log density that changes by g'δ − δ'Qδ / 2 under a step δ in `column_count` columns."""

    def __init__(self, squares: Sequence[Square], column_count: int) -> None:
        self.squares, self.column_count = [square for square in squares if square.left], column_count

    def change_basis(self, basis: Matrix) -> Quadratic:
        """Return this quadratic in the coordinates u, where x = `basis` @ u."""
        return Quadratic([square.change_basis(basis) for square in self.squares], basis.shape[1])

    @cached_property
    def gradient(self) -> Expr:
        """The gradient g at the current state."""
        parts = []
        for square in self.squares:
            row_gradient = square.factor.mask * square.factor["slope"] - square.weight * square.factor["right"]
            for term in square.left:
                parts.append(
                    bin_sum(term.coefficient * linear(row_gradient, term.matrix.T), term.columns, self.column_count)
                )
        return add(*parts)

    @cached_property
    def entries(self) -> list[Entries]:
        """The terms of the lower triangle of Q."""
        for term in (term for square in self.squares for term in square.left):
            check_dense_order(np.diff(term.matrix.indptr).max())
        return [entries for square in self.squares if square.weight is not ZERO for entries in _compute_entries(square)]

    @cached_property
    def pattern(self) -> Matrix:
        """The sparsity pattern of both triangles of Q, without the diagonal."""
        rows = np.concatenate([np.zeros(0, int), *(entries.rows for entries in self.entries)])
        columns = np.concatenate([np.zeros(0, int), *(entries.columns for entries in self.entries)])
        rows, columns = rows[rows != columns], columns[rows != columns]
        lower = Matrix((np.ones(rows.size), (rows, columns)), shape=(self.column_count, self.column_count))
        return Matrix(lower + lower.T)


class QuadraticSubblock(Quadratic):
    """The restriction of `parent` to the ascending `columns`, selected from its sums with no pass over the rows.

    The selections are linear maps, which fuse with those of the sums; a gather would evaluate all of `parent`.
    `squares` are those that depend on `columns`, and keep the column indices of `parent`.
    """

    def __init__(self, parent: Quadratic, columns: np.ndarray) -> None:
        self._parent, self._columns, self._local_indices = parent, columns, np.full(parent.column_count, -1)
        self._local_indices[columns] = np.arange(columns.size)
        super().__init__(
            [square for square in parent.squares if any(map(self._is_in_subblock, square.left))], columns.size
        )

    def _is_in_subblock(self, term: LinearTerm) -> bool:
        return bool((self._local_indices[term.columns] >= 0)[term.matrix.indices].any())

    @cached_property
    def gradient(self) -> Expr:
        return linear(self._parent.gradient, build_selection_matrix(self._columns, self._parent.column_count))

    @cached_property
    def entries(self) -> list[Entries]:
        selected = []
        for entries in self._parent.entries:
            rows, columns = self._local_indices[entries.rows], self._local_indices[entries.columns]
            if (kept := np.flatnonzero((rows >= 0) & (columns >= 0))).size:
                selected.append(
                    Entries(rows[kept], columns[kept], linear(entries.values, build_selection_matrix(kept, rows.size)))
                )
        return selected


def check_dense_order(order: int) -> None:
    """Raise `NotApplicableError` if `order` exceeds `config.MAX_DENSE_ORDER`."""
    if order > config.MAX_DENSE_ORDER:
        raise NotApplicableError(
            f"the precision is dense in {order:,} columns, and the limit is {config.MAX_DENSE_ORDER:,}"
        )


def weighted_gram(root_weights: Expr, columns: np.ndarray) -> Expr:
    """Return Xᵀ W X, where the rows of `columns` are the columns of X. Entry (i, j), i ≥ j, is at i + j · count."""
    count, length = columns.shape
    extras = (intern_array(columns, np.float64), Workspace(columns.size), dense.SYRK)
    return invoke(root_weights, kernel=dense.gram, size=count * count, lengths=[length], extras=extras)


def _compute_entries(square: Square) -> Iterator[Entries]:
    constant, scalars, vectors = split_product(square.weight)
    scalar, varying, fixed = (
        multiply(*scalars),
        multiply(*vectors),
        broadcast_constant(constant, square.factor.row_count),
    )
    use_blas = bool(vectors) and square.is_symmetric and varying.lower >= 0 and constant.lower >= 0
    left = [part for term in square.left for part in (_split_dense(term) if use_blas else [(term, False)])]
    right = left if square.is_symmetric else [(term, False) for term in square.right]
    for left_term, is_dense in left:
        for right_term, _ in right:
            if left_term.excludes(right_term):
                continue
            if _is_dense_at_run_time(left_term, right_term):
                if left_term.find_used_columns()[-1] >= right_term.find_used_columns()[0]:
                    yield _multiply_dense_terms(left_term, right_term, square.weight)
                continue
            if is_dense and left_term is right_term:
                first, second = np.nonzero(left_term.columns[:, None] >= left_term.columns)
                products = weighted_gram(varying**0.5, scale_matrix(left_term.matrix, rows=np.sqrt(fixed)).toarray().T)
                sums = gather(products, np.maximum(first, second) + np.minimum(first, second) * left_term.columns.size)
            elif vectors:
                first, second, pairs = _find_slot_pairs(left_term, right_term, fixed)
                sums = linear(varying, pairs)
            elif left_term is right_term and left_term.coefficient.size == 1:  # so that its columns are in order
                products = compute_lower_gram(left_term.matrix, fixed).tocoo()
                first, second, sums = products.row, products.col, const(products.data)
            else:
                _check_product_size(left_term.matrix, right_term.matrix)
                products = multiply_matrices(
                    scale_matrix(left_term.matrix, rows=fixed).T.tocsr(), right_term.matrix
                ).tocoo()
                kept = left_term.columns[products.row] >= right_term.columns[products.col]
                first, second, sums = products.row[kept], products.col[kept], const(products.data[kept])
            if first.size:
                coefficients = gather(left_term.coefficient, first) * gather(right_term.coefficient, second)
                yield Entries(left_term.columns[first], right_term.columns[second], scalar * coefficients * sums)


def _is_dense_at_run_time(left: LinearTerm, right: LinearTerm) -> bool:
    """Return whether the product of two terms is large and dense, and one has a coefficient for each entry."""
    if not any(term.coefficient.size > 1 and _has_entry_coefficients(term) for term in (left, right)):
        return False
    product_count = np.diff(left.matrix.indptr).astype(float) @ np.diff(right.matrix.indptr)
    dense_count = left.matrix.shape[0] * left.find_used_columns().size * right.find_used_columns().size
    return product_count >= max(config.MIN_BLAS_PRECISION_PRODUCTS, config.MIN_DENSE_FRACTION * dense_count)


def _has_entry_coefficients(term: LinearTerm) -> bool:
    """Return whether the coefficients of `term` differ within its columns, so that they cannot leave a product."""
    return term.columns.size > term.columns.max() - term.columns.min() + 1


def _multiply_dense_terms(left: LinearTerm, right: LinearTerm, weight: Expr) -> Entries:
    """Return the lower triangle of `left`ᵀ diag(`weight`) `right`, which BLAS computes."""
    (left_matrix, rows), (right_matrix, columns) = left.build_dense_matrix(), right.build_dense_matrix()
    row_count = left.matrix.shape[0]
    weighted = gather(weight, np.arange(row_count).repeat(columns.size)) * right_matrix
    product = matmul(left_matrix, weighted, Product(1, rows.size, row_count, columns.size, transpose_left=True))
    first, second = np.nonzero(rows[:, None] >= columns)
    return Entries(rows[first], columns[second], gather(product, first * columns.size + second))


def _check_product_size(left: Matrix, right: Matrix) -> None:
    """Raise `NotApplicableError` if `left.T @ right` could have more than `MAX_PRECISION_PRODUCTS` entries."""
    entry_count = min(np.diff(left.indptr).astype(float) @ np.diff(right.indptr), left.shape[1] * right.shape[1])
    if entry_count > config.MAX_PRECISION_PRODUCTS:
        raise NotApplicableError(
            f"the precision would take {entry_count:,.0f} products a sweep, "
            f"and the limit is {config.MAX_PRECISION_PRODUCTS:,}"
        )


def _split_dense(term: LinearTerm) -> list[tuple[LinearTerm, bool]]:
    """Split `term` into its dense and its sparse columns, if there are enough dense ones for BLAS."""
    is_dense = (
        np.bincount(term.matrix.indices, minlength=term.columns.size)
        >= config.MIN_DENSE_FRACTION * term.matrix.shape[0]
    )
    if is_dense.sum() < config.MIN_BLAS_COLUMN_COUNT:
        return [(term, False)]
    parts = [(np.flatnonzero(is_dense == kind), kind) for kind in (True, False)]
    return [
        (
            replace(
                term,
                matrix=term.matrix[:, slots],
                coefficient=gather(term.coefficient, slots),
                columns=term.columns[slots],
            ),
            kind,
        )
        for slots, kind in parts
        if slots.size
    ]


def _find_slot_pairs(
    left_term: LinearTerm, right_term: LinearTerm, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Matrix]:
    """Return the pairs of slots that share a row, and the matrix that maps the row weights to each pair's sum."""
    a, counts = left_term.matrix.tocoo(), np.diff(right_term.matrix.indptr)
    if counts[a.row].sum() > config.MAX_PRECISION_PRODUCTS:
        raise NotApplicableError(
            f"the precision would take more than {config.MAX_PRECISION_PRODUCTS:,} products a sweep"
        )
    b = right_term.matrix[a.row].tocoo()
    kept = left_term.columns[a.col[b.row]] >= right_term.columns[b.col]
    entry, second = b.row[kept], b.col[kept]
    keys, pair = np.unique(a.col[entry].astype(np.int64) * right_term.columns.size + second, return_inverse=True)
    products = a.data[entry] * b.data[kept] * fixed[a.row[entry]]
    matrix = sparse.csr_array((products, (pair, a.row[entry])), shape=(keys.size, fixed.size))
    return *np.divmod(keys, right_term.columns.size), matrix
