"""Functions of a batch of dense matrices, stored row-major one after another.

A function of a symmetric or a triangular matrix reads only its lower triangle. The operands of one node have the same
number of matrices. The pullbacks are in `linalg_rules`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_gibbs.ir.calls import Workspace, invoke
from pymc_gibbs.ir.expr import (
    ONE,
    ZERO,
    Expr,
    concat,
    const,
    decompose_index,
    factor_out_scalar,
    gather,
    get_concat_segments,
    intern_node,
    take,
)
from pymc_gibbs.ir.functions import log
from pymc_gibbs.ir.linear import segment_sum
from pymc_gibbs.ir.op import POSITIVE, Op, define_op
from pymc_gibbs.kernels import dense, matrices


class Product(NamedTuple):
    """The shapes in a batch of products. An operand that is marked as transposed is stored as its transpose."""

    batch_size: int
    row_count: int
    inner_length: int
    column_count: int
    transpose_left: bool = False
    transpose_right: bool = False

    @property
    def size(self) -> int:
        return self.batch_size * self.row_count * self.column_count

    @property
    def operand_lengths(self) -> list[int]:
        return [self.batch_size * self.inner_length * length for length in (self.row_count, self.column_count)]


class System(NamedTuple):
    """The shapes in a batch of linear systems, each with `vector_count` right sides of length `order`."""

    batch_size: int
    order: int
    vector_count: int

    @property
    def size(self) -> int:
        return self.batch_size * self.order * self.vector_count

    @property
    def operand_lengths(self) -> list[int]:
        return [self.batch_size * self.order**2, self.size]


def get_batch_size(x: Expr, order: int) -> int:
    """Return the number of square matrices in `x`."""
    return max(1, x.size // order**2)


def _get_batch_length(x: Expr, order: int) -> int:
    return max(x.size, order * order)


def _get_square_lengths(x: Expr) -> list[int]:
    return [_get_batch_length(x.args[0], x.data["order"])]


def _get_shaped_lengths(x: Expr) -> list[int]:
    return x.data["shape"].operand_lengths


def _create_node(op: Op, args: Sequence[Expr], size: int, **data: Any) -> Expr:
    """Return the node of a matrix operator, or its value if all operands are constant."""
    if all(arg.op is const for arg in args):
        return EVALUATORS[op](*args, **data)
    return intern_node(op, args, size, **data)


def extract_diagonals(x: Expr, order: int) -> Expr:
    """Return the diagonal of each matrix."""
    return gather(x, np.arange(get_batch_size(x, order))[:, None] * order**2 + np.arange(order) * (order + 1))


def transpose(x: Expr, order: int) -> Expr:
    """Return the transpose of each square matrix."""
    return gather(x, np.arange(_get_batch_length(x, order)).reshape(-1, order, order).mT)


@define_op(is_opaque=True, operand_lengths=_get_shaped_lengths)
def matmul(left: Expr, right: Expr, shape: Product) -> Expr:
    """Return the product of each pair of matrices."""
    if left is ZERO or right is ZERO:
        return ZERO
    if shape.row_count == 1 < shape.column_count:  # the kernel is faster for a column
        return matmul(
            right, left, Product(shape.batch_size, shape.column_count, shape.inner_length, 1, not shape.transpose_right)
        )
    (left_scalar, left), (right_scalar, right) = factor_out_scalar(left), factor_out_scalar(right)
    return left_scalar * right_scalar * _create_node(matmul, [left, right], shape.size, shape=shape)


def multiply_by_transpose(x: Expr, order: int) -> Expr:
    """Return X Xᵀ for each square matrix X. It is exactly symmetric, whatever order BLAS adds the terms in."""
    indices = np.arange(_get_batch_length(x, order)).reshape(-1, order, order)
    product = matmul(x, x, Product(len(indices), order, order, order, transpose_right=True))
    return gather(product, np.maximum(indices, indices.mT))


def _evaluate_matmul(left: Expr, right: Expr, shape: Product) -> Expr:
    extras = (*map(int, shape[1:]), matrices.GEMM, matrices.GEMV)
    return invoke(left, right, kernel=matrices.matmul, size=shape.size, lengths=shape.operand_lengths, extras=extras)


@define_op(is_opaque=True, operand_lengths=_get_square_lengths)
def cholesky(x: Expr, order: int) -> Expr:
    """Return the lower Cholesky factor of each matrix. It has NaN where the matrix is not positive definite."""
    scalar, matrix = factor_out_scalar(x)
    if scalar is not ONE and scalar.lower >= 0:
        return scalar**0.5 * cholesky(matrix, order)
    simplified = _apply_before_matrix_selection(lambda source: cholesky(source, order), x, order, order * order)
    return simplified or _create_node(cholesky, [x], _get_batch_length(x, order), order=order)


def _evaluate_cholesky(x: Expr, order: int) -> Expr:
    size = _get_batch_length(x, order)
    return invoke(x, kernel=dense.small_cholesky, size=size, lengths=[size], extras=(order, dense.POTRF))


@define_op(is_opaque=True, operand_lengths=_get_shaped_lengths)
def solve_triangular(factor: Expr, x: Expr, shape: System, transposed: bool = False, by_rows: bool = True) -> Expr:
    """Return L⁻¹b, or L⁻ᵀb if `transposed`, for each row b of `x`, or for each column unless `by_rows`."""
    (factor_scalar, factor), (scalar, x) = factor_out_scalar(factor), factor_out_scalar(x)
    data = {"shape": shape, "transposed": transposed, "by_rows": by_rows}
    return scalar / factor_scalar * _create_node(solve_triangular, [factor, x], shape.size, **data)


def _evaluate_triangular_solve(factor: Expr, x: Expr, shape: System, transposed: bool, by_rows: bool) -> Expr:
    extras = (shape.order, shape.vector_count, int(transposed), int(by_rows), matrices.TRSM, dense.TRSV)
    kernel = matrices.solve_triangular
    return invoke(factor, x, kernel=kernel, size=shape.size, lengths=shape.operand_lengths, extras=extras)


@define_op(is_opaque=True, operand_lengths=_get_shaped_lengths)
def solve(matrix: Expr, x: Expr, shape: System) -> Expr:
    """Return A⁻¹b for each row b of `x`, or NaN where A is singular."""
    return _create_node(solve, [matrix, x], shape.size, shape=shape)


def _evaluate_solve(matrix: Expr, x: Expr, shape: System) -> Expr:
    extras = (shape.order, shape.vector_count, Workspace(shape.order * (shape.order + 1)), dense.GESV)
    return invoke(matrix, x, kernel=matrices.solve, size=shape.size, lengths=shape.operand_lengths, extras=extras)


@define_op(bounds=POSITIVE, operand_lengths=_get_shaped_lengths)
def squared_mahalanobis(covariance: Expr, x: Expr, shape: System) -> Expr:
    """Return bᵀK⁻¹b for each row b of `x`. Its pullback is far cheaper than that of a Cholesky factor."""
    scalar, matrix = factor_out_scalar(covariance)
    if scalar is not ONE and scalar.lower >= 0:
        return squared_mahalanobis(matrix, x, shape) / scalar
    return _create_node(squared_mahalanobis, [covariance, x], shape.size // shape.order, shape=shape)


def _evaluate_squared_mahalanobis(covariance: Expr, x: Expr, shape: System) -> Expr:
    whitened = solve_triangular(cholesky(covariance, shape.order), x, shape)
    return segment_sum(whitened**2, shape.size // shape.order, shape.order)


@define_op(operand_lengths=_get_square_lengths)
def inverse(x: Expr, order: int) -> Expr:
    """Return the inverse of each matrix."""
    if order == 1:
        return 1 / x
    scalar, matrix = factor_out_scalar(x)
    if scalar is not ONE:
        return inverse(matrix, order) / scalar
    if x.op is inverse and x.data["order"] == order:
        return x.args[0]
    simplified = _apply_before_matrix_selection(lambda source: inverse(source, order), x, order, order * order)
    return simplified or _create_node(inverse, [x], _get_batch_length(x, order), order=order)


def _evaluate_inverse(x: Expr, order: int) -> Expr:
    size, extras = _get_batch_length(x, order), (order, Workspace(order * (order + 1)), dense.GESV)
    return invoke(x, kernel=dense.small_inverse, size=size, lengths=[size], extras=extras)


@define_op(is_opaque=True, operand_lengths=_get_square_lengths)
def symmetric_inverse(x: Expr, order: int) -> Expr:
    """Return the inverse of each symmetric matrix. It has NaN where the matrix is not positive definite."""
    scalar, matrix = factor_out_scalar(x)
    if scalar is not ONE and scalar.lower >= 0:
        return symmetric_inverse(matrix, order) / scalar
    return _create_node(symmetric_inverse, [x], _get_batch_length(x, order), order=order)


def _evaluate_symmetric_inverse(x: Expr, order: int) -> Expr:
    size, extras = _get_batch_length(x, order), (order, matrices.POTRI)
    return invoke(cholesky(x, order), kernel=matrices.invert_from_cholesky, size=size, lengths=[size], extras=extras)


@define_op(operand_lengths=_get_square_lengths)
def log_determinant(x: Expr, order: int) -> Expr:
    """Return the log determinant of each symmetric matrix, or NaN where it is not positive definite."""
    if order == 1:
        return log(x)
    scalar, matrix = factor_out_scalar(x)
    if scalar is not ONE and scalar.lower >= 0:
        return order * log(scalar) + log_determinant(matrix, order)
    if x.op is inverse and x.data["order"] == order:
        return -log_determinant(x.args[0], order)
    simplified = _apply_before_matrix_selection(lambda source: log_determinant(source, order), x, order, 1)
    return simplified or _create_node(log_determinant, [x], get_batch_size(x, order), order=order)


def _evaluate_log_determinant(x: Expr, order: int) -> Expr:
    return 2 * segment_sum(log(extract_diagonals(cholesky(x, order), order)), get_batch_size(x, order), order)


@define_op(is_opaque=True, operand_lengths=_get_square_lengths)
def signed_log_determinant(x: Expr, order: int) -> Expr:
    """Return two elements for each matrix: the sign of its determinant, and the log of the absolute value."""
    return _create_node(signed_log_determinant, [x], 2 * get_batch_size(x, order), order=order)


def _evaluate_signed_log_determinant(x: Expr, order: int) -> Expr:
    count, extras = get_batch_size(x, order), (order, Workspace(order * (order + 1)), matrices.GETRF)
    return invoke(x, kernel=matrices.signed_log_determinant, size=2 * count, lengths=[count * order**2], extras=extras)


@define_op(is_opaque=True, operand_lengths=_get_square_lengths)
def eigh(x: Expr, order: int) -> Expr:
    """Return for each symmetric matrix a row of ascending eigenvalues, followed by a row for each eigenvector."""
    return _create_node(eigh, [x], get_batch_size(x, order) * order * (order + 1), order=order)


def _evaluate_eigh(x: Expr, order: int) -> Expr:
    length, extras = _get_batch_length(x, order), (order, Workspace(matrices.get_eigh_work_size(order)), matrices.SYEVR)
    return invoke(x, kernel=matrices.eigh, size=length + length // order, lengths=[length], extras=extras)


def _apply_before_matrix_selection(
    function: Callable[[Expr], Expr], x: Expr, order: int, result_size: int
) -> Expr | None:
    """Return `function(x)` with the function applied to the sources, if `x` selects or stacks whole matrices.

    The function has `result_size` results for each matrix.
    """
    matrix_size = order * order
    if x.op is concat and all(
        stop - start == segment.size and not segment.size % matrix_size
        for segment, start, stop in get_concat_segments(x)
    ):
        return concat(*map(function, x.args), sizes=[segment.size // matrix_size * result_size for segment in x.args])
    if x.op not in (gather, take) or x.size % matrix_size or x.args[0].size % matrix_size:
        return None
    base, stride, label = (x.data["index"], matrix_size, None) if x.op is gather else decompose_index(x.args[1])
    blocks = np.broadcast_to(base, x.size).reshape(-1, matrix_size)
    if (
        stride % matrix_size
        or (blocks[:, 0] % matrix_size).any()
        or (blocks - blocks[:, :1] != np.arange(matrix_size)).any()
    ):
        return None
    first = blocks[:, :1] // matrix_size * result_size + np.arange(result_size)
    if label is None:
        return gather(function(x.args[0]), first)
    if label.size > 1 and (
        label.op is not gather or np.ptp(label.data["index"].reshape(-1, matrix_size), axis=1).any()
    ):
        return None
    rows = np.arange(0, x.size, matrix_size).repeat(result_size)
    return take(function(x.args[0]), first.ravel() + stride // matrix_size * result_size * gather(label, rows))


# For each operator, the function that returns the same value as an expression of kernel calls.
EVALUATORS: dict[Op, Callable[..., Expr]] = {
    matmul: _evaluate_matmul,
    cholesky: _evaluate_cholesky,
    solve_triangular: _evaluate_triangular_solve,
    solve: _evaluate_solve,
    squared_mahalanobis: _evaluate_squared_mahalanobis,
    inverse: _evaluate_inverse,
    symmetric_inverse: _evaluate_symmetric_inverse,
    log_determinant: _evaluate_log_determinant,
    signed_log_determinant: _evaluate_signed_log_determinant,
    eigh: _evaluate_eigh,
}
