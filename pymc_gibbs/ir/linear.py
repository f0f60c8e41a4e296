"""Sums and constant linear maps of expressions."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array as Matrix

from pymc_gibbs import config
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import (
    ONE,
    ZERO,
    Expr,
    add,
    concat,
    const,
    factor_out_scalar,
    gather,
    get_concat_segments,
    intern_node,
    multiply,
    split_product,
)
from pymc_gibbs.ir.interning import intern_matrix
from pymc_gibbs.ir.op import POSITIVE, REAL, define_op
from pymc_gibbs.kernels import arrays


def build_selection_matrix(index: np.ndarray, column_count: int, weights: np.ndarray | None = None) -> Matrix:
    """Return the matrix whose row i selects element `index[i]`, multiplied by `weights[i]` if given."""
    data = np.ones(index.size) if weights is None else np.array(weights, float)
    return Matrix((data, np.array(index), np.arange(index.size + 1)), shape=(index.size, column_count))


def is_dense(matrix: Matrix) -> bool:
    """Return whether at least a quarter of the entries are stored."""
    return 4 * matrix.nnz >= math.prod(matrix.shape)


def get_csr_arrays(matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row starts, columns and values of `matrix`, as kernel arguments."""
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), np.ascontiguousarray(matrix.data, float)


def multiply_matrices(left: Matrix, right: Matrix) -> Matrix:
    """Return `left @ right`, by BLAS if both are dense and finite."""
    if is_dense(left) and is_dense(right) and np.isfinite(left.data).all() and np.isfinite(right.data).all():
        return convert_to_sparse(left.toarray() @ right.toarray())
    return Matrix(left @ right)


def compute_lower_gram(matrix: Matrix, weights: np.ndarray) -> Matrix:
    """Return the lower triangle of Xᵀ diag(`weights`) X. `matrix` is put in canonical form in place."""
    matrix.sum_duplicates()
    lengths, columns = np.diff(matrix.indptr), matrix.indices
    if lengths.max() > config.MAX_PAIRWISE_GRAM_ROW_LENGTH:
        return sparse.tril(multiply_matrices(scale_matrix(matrix, rows=weights).T.tocsr(), matrix), format="csr")
    row, weighted = np.repeat(np.arange(lengths.size), lengths), matrix.data * np.repeat(weights, lengths)
    upper = sparse.diags_array(np.bincount(columns, weighted * matrix.data, matrix.shape[1]), format="csr")
    for distance in range(1, lengths.max()):
        first = np.flatnonzero(row[distance:] == row[:-distance])
        pairs = weighted[first] * matrix.data[first + distance], (columns[first], columns[first + distance])
        upper = upper + Matrix(pairs, shape=upper.shape)
    return upper.T.tocsr()


def convert_to_sparse(array: np.ndarray) -> Matrix:
    """Return `csr_array(array)`, in a quarter of its time."""
    is_nonzero = array != 0
    columns = np.broadcast_to(np.arange(array.shape[1], dtype=np.int32), array.shape)[is_nonzero]
    starts = np.concatenate([[0], is_nonzero.sum(axis=1).cumsum()])
    return Matrix((array[is_nonzero].astype(float), columns, starts), shape=array.shape)


def scale_matrix(matrix: Matrix, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Matrix:
    """Return a copy of `matrix` with its rows and its columns multiplied by these vectors."""
    data = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return Matrix((np.array(data), matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)


@define_op(
    bounds=lambda x, matrix: POSITIVE if x.lower >= 0 and matrix.data.min() > 0 else REAL,
    is_structural=True,
    preserves_integers=lambda x: bool((x.data["matrix"].data % 1 == 0).all()),
)
def linear(x: Expr, matrix: Matrix) -> Expr:
    """Return `matrix @ x`. `matrix` is put in canonical form in place."""
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not matrix.nnz or x is ZERO:
        return ZERO
    if x.size == 1:
        return const(matrix.sum(axis=1)) * x
    if x.op is const:
        return const(matrix @ x.value)
    if x.op is add and x.is_rewritable and any(_can_fold(matrix, term) for term in x.args):
        rest = add(*(term for term in x.args if not _can_fold(matrix, term)))
        return add(*(linear(term, matrix) for term in x.args if _can_fold(matrix, term)), linear(rest, matrix))
    constant, scalars, vectors = split_product(x)
    if constant.size > 1 and not constant.is_finite:  # in the matrix, an infinity times 0 would not be 0
        return intern_node(linear, [x], matrix.shape[0], matrix=intern_matrix(matrix))
    if constant.size > 1:
        return multiply(*scalars, linear(multiply(*vectors), scale_matrix(matrix, columns=constant.value)))
    if constant is not ONE or scalars:
        return multiply(constant, *scalars, linear(multiply(*vectors), matrix))
    if x.op is gather:
        entries = (matrix.data.copy(), x.data["index"][matrix.indices], matrix.indptr.copy())
        return linear(x.args[0], Matrix(entries, shape=(matrix.shape[0], x.args[0].size)))
    if x.op is linear and _can_fold(matrix, x):
        return linear(x.args[0], multiply_matrices(matrix, x.data["matrix"]))
    if x.op is concat and x.is_rewritable and (len(x.args) <= config.MAX_FLATTENED_OPERANDS or matrix.shape[0] == 1):
        return add(*(linear(segment, matrix[:, start:stop]) for segment, start, stop in get_concat_segments(x)))
    if (np.diff(matrix.indptr) == 1).all():
        return const(matrix.data) * gather(x, matrix.indices)
    return intern_node(linear, [x], matrix.shape[0], matrix=intern_matrix(matrix))


def _can_fold(matrix: Matrix, x: Expr) -> bool:
    """Return whether `matrix` can be applied to `x` now, or merged with a linear map inside it, to save operations."""
    vectors = split_product(x)[2]
    if len(vectors) != 1:
        return not vectors
    if vectors[0].op is add:
        return all(_can_fold(matrix, term) for term in vectors[0].args)
    if vectors[0].op is not linear:
        return vectors[0].op in (gather, concat)
    inner = vectors[0].data["matrix"]
    entries = min(np.diff(inner.indptr)[matrix.indices].sum(), matrix.shape[0] * inner.shape[1])
    return bool(entries <= matrix.nnz + inner.nnz)


def bin_sum(x: Expr, index: np.ndarray, bin_count: int) -> Expr:
    """Return the sum of `x` in each bin of a constant `index`."""
    if x.size == 1:
        return const(np.bincount(index, minlength=bin_count)) * x
    return linear(x, build_selection_matrix(index, bin_count).T)


def reduce_sum(x: Expr, length: int) -> Expr:
    """Return the sum of `x`, broadcast to `length` elements."""
    if x.size == 1:
        return length * x
    return linear(x, Matrix((np.ones(length), np.arange(length), [0, length]), shape=(1, length)))


def segment_sum(x: Expr, segment_count: int, length: int) -> Expr:
    """Return the sum of each of `segment_count` consecutive segments of `length` elements."""
    return bin_sum(x, np.arange(segment_count).repeat(length), segment_count)


def scatter(x: Expr, index: Expr, bin_count: int) -> Expr:
    """Return the sum of `x` in each bin of an `index` that is known only at run time."""
    scalar, vector = factor_out_scalar(x)
    bounds = POSITIVE if vector.lower >= 0 else REAL
    return scalar * invoke(vector, index, kernel=arrays.scatter, size=bin_count, lengths=[index.size], bounds=bounds)


@define_op(
    bounds=lambda x, **_: (0.0 if x.lower >= 0 else -math.inf, 0.0 if x.upper <= 0 else math.inf),
    preserves_integers=True,
    operand_lengths=lambda x: [x.size],
)
def cumsum(x: Expr, size: int, length: int) -> Expr:
    """Return the cumulative sums within each segment of `length` elements of `x`, broadcast to `size`."""
    if length == 1 or x is ZERO:
        return x
    scalar, vector = factor_out_scalar(x)
    if scalar is not ONE:
        return scalar * cumsum(vector, size, length)
    if x.op is const:
        return invoke(x, kernel=arrays.cumsum, size=size, lengths=[size], extras=(length,))
    return intern_node(cumsum, [x], size, size=size, length=length)


def build_cumsum_matrix(size: int, length: int) -> Matrix:
    """Return the matrix of `cumsum`."""
    return sparse.kron(sparse.eye_array(size // length), convert_to_sparse(np.tri(length)), "csr")


def reversed_cumsum(x: Expr, size: int, length: int) -> Expr:
    """Return the sums from each element to the end of its segment. See `cumsum`."""
    reversed_index = np.arange(size)[::-1]
    return gather(cumsum(gather(x, reversed_index), size, length), reversed_index)


def segment_max(x: Expr, segment_count: int, length: int) -> Expr:
    """Return the maximum of each of `segment_count` consecutive segments of `length` elements."""
    if x.size == 1:
        return x
    return invoke(
        x, kernel=arrays.segment_max, size=segment_count, lengths=[segment_count * length], bounds=(x.lower, x.upper)
    )
