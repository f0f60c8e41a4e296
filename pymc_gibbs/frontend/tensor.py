"""An expression with a shape, and the NumPy operations on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.repeated_rows import gather_distinct
from pymc_gibbs.frontend.selected_products import gather_from_products
from pymc_gibbs.ir import linalg
from pymc_gibbs.ir.expr import ONE, Expr, add, broadcast_constant, concat, const, factor_out_scalar, gather, take
from pymc_gibbs.ir.functions import less, less_equal, maximum, minimum
from pymc_gibbs.ir.linalg import Product
from pymc_gibbs.ir.linear import Matrix, bin_sum, convert_to_sparse, cumsum, linear, segment_max, segment_sum
from pymc_gibbs.ir.op import Op
from pymc_gibbs.ir.traversal import cache_bottom_up


class UnsupportedError(Exception):
    """Raised for a part of a model that cannot be translated. The message is a noun phrase that describes it."""


def check_array_size(shape: Sequence[int]) -> None:
    """Raise `UnsupportedError` if an array of this `shape` would have more than `MAX_ARRAY_SIZE` elements."""
    if math.prod(shape) > config.MAX_ARRAY_SIZE:
        raise UnsupportedError(f"an array of shape {tuple(shape)}, and the limit is {config.MAX_ARRAY_SIZE:,} elements")


class Tensor:
    """An expression with a shape.

    Parameters
    ----------
    expr : Expr
        The elements in C order, or one element that is broadcast.
    shape : sequence of int
    """

    def __init__(self, expr: Expr, shape: Sequence[int]) -> None:
        self.expr, self.shape = expr, tuple(map(int, shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.expr.op is const

    @cached_property
    def array(self) -> Any:
        """The value of a constant tensor. Raises `UnsupportedError` for any other."""
        if not self.is_constant:
            raise UnsupportedError("a shape, slice or mask that changes at run time")
        return broadcast_constant(self.expr, self.size).reshape(self.shape) if self.size else np.zeros(self.shape)

    @property
    def flat_indices(self) -> np.ndarray:
        """The index of each element in `expr`, as an array of this shape."""
        check_array_size(self.shape)
        return np.arange(self.size).reshape(self.shape)

    def reindex(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """Apply a NumPy function that only selects and rearranges elements, by applying it to `flat_indices`."""
        indices = np.asarray(rearrange(self.flat_indices))
        return Tensor(gather(self.expr, indices), indices.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return self.reindex(lambda indices: indices[index])

    def broadcast_to(self, shape: Sequence[int]) -> Expr:
        """Return the flat expression of this tensor broadcast to `shape`."""
        if self.size == math.prod(shape) or self.expr.size == 1:
            return self.expr
        check_array_size(shape)
        return gather(self.expr, np.broadcast_to(self.flat_indices, shape))


class Constant(Tensor):
    """A constant in PyTensor's own representation, which is converted to an expression on first use."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, tuple(getattr(array, "shape", ()))

    @cached_property
    def expr(self) -> Expr:  # type: ignore[override]
        if not sparse.issparse(self.array):
            return const(self.array)
        check_array_size(self.shape)
        return const(self.array.toarray())

    @property
    def is_constant(self) -> bool:
        return True


def apply_pointwise(function: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    """Apply an elementwise `function` of expressions, with NumPy's broadcasting."""
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return Tensor(function(*(tensor.broadcast_to(shape) for tensor in tensors)), shape)


def join_tensors(tensors: Sequence[Tensor], join: Callable[[list[np.ndarray]], np.ndarray]) -> Tensor:
    """Apply a NumPy function, such as `np.stack`, that arranges the elements of several arrays into one."""
    sizes = [tensor.size for tensor in tensors]
    indices = join(
        [tensor.flat_indices + start for tensor, start in zip(tensors, np.cumsum([0, *sizes]), strict=False)]
    )
    if indices.size < sum(sizes):  # a selection remains, so a broadcast scalar needs only one element
        lengths = [min(tensor.size, tensor.expr.size) for tensor in tensors]
        starts = np.cumsum([0, *lengths])
        positions = [starts[k] + np.arange(size) % max(1, lengths[k]) for k, size in enumerate(sizes)]
        indices, sizes = np.concatenate(positions)[indices], lengths
    return Tensor(gather(concat(*(tensor.expr for tensor in tensors), sizes=sizes), indices), indices.shape)


def sum_over_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return `np.sum(x, axes)`."""
    check_array_size(x.shape)
    axes = [axis % len(x.shape) for axis in axes]
    reduced_shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    bins = np.broadcast_to(np.arange(math.prod(reduced_shape)).reshape(reduced_shape), x.shape).ravel()
    return Tensor(bin_sum(x.expr, bins, math.prod(reduced_shape)), np.delete(np.array(x.shape, int), axes).tolist())


def max_over_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return `np.max(x, axes)`."""
    moved = x.reindex(lambda indices: np.moveaxis(indices, axes, range(-len(axes), 0)))
    shape = moved.shape[: len(x.shape) - len(axes)]
    return Tensor(segment_max(moved.expr, math.prod(shape), x.size // math.prod(shape)), shape)


def cumsum_along_axis(x: Tensor, axis: int) -> Tensor:
    """Return `np.cumsum(x, axis)`."""
    moved = x.reindex(lambda indices: np.moveaxis(indices, axis, -1))
    return Tensor(cumsum(moved.expr, x.size, x.shape[axis]), moved.shape).reindex(lambda n: np.moveaxis(n, -1, axis))


@dataclass(frozen=True)
class IndexCheck:
    """`in_range` is 1 where a run-time index is within the bounds of its axis, which has this `length`."""

    in_range: Expr
    length: int


def index_tensor(x: Tensor, index: Sequence[Any], checks: list[IndexCheck]) -> Tensor:
    """Return `x[index]`, where a `Tensor` in `index` is an integer array that is known only at run time.

    An entry whose bounds exceed its axis is clipped, so that a proposal can be evaluated, and is added to `checks`.
    """
    fixed = [np.zeros(entry.shape, int) if isinstance(entry, Tensor) else entry for entry in index]
    check_array_size(np.broadcast_to(np.empty((), []), x.shape)[tuple(fixed)].shape)  # elements of 0 bytes
    base = x.flat_indices[tuple(fixed)]
    offsets, axis = [], 0
    for entry_index, entry in enumerate(index):
        if isinstance(entry, Tensor):
            # Indexing an `arange` along this axis maps each element of the result to an element of the entry.
            entry_indices = np.arange(entry.size).reshape(-1, *[1] * (len(x.shape) - axis - 1))
            probe = np.broadcast_to(entry_indices, (*x.shape[:axis], entry.size, *x.shape[axis + 1 :]))
            entry_map = probe[(*fixed[:entry_index], entry.flat_indices, *fixed[entry_index + 1 :])]
            lower, upper = const(-x.shape[axis]), const(x.shape[axis] - 1)
            if (in_range := less_equal(lower, entry.expr) * less_equal(entry.expr, upper)) is not ONE:
                checks.append(IndexCheck(in_range, x.shape[axis]))
            label = minimum(maximum(entry.expr, lower), upper)
            label += x.shape[axis] * less(label, const(0))
            offsets.append(math.prod(x.shape[axis + 1 :]) * gather(label, np.asarray(entry_map)))
        axis += np.ndim(entry) if getattr(entry, "dtype", None) == np.dtype(bool) else 1
    position = add(const(base), *offsets)
    return Tensor(take(x.expr, position) if offsets else gather_from_products(x.expr, np.asarray(base)), np.shape(base))


def take_along_last_axis(x: Tensor, label: Tensor) -> Tensor:
    """Return the entry of the last axis of `x` that each element of `label` selects."""
    first = x.flat_indices[..., 0]
    shape = np.broadcast_shapes(first.shape, label.shape)
    if x.shape[-1] == 1:
        return Tensor(Tensor(x.expr, first.shape).broadcast_to(shape), shape)
    return Tensor(take(x.expr, np.broadcast_to(first, shape) + label.broadcast_to(shape)), shape)


def deduplicate(x: Tensor) -> Tensor:
    """Return `x` in a form that computes each distinct element once, if it is large."""
    if x.size < config.MIN_DEDUPLICATED_ORDER**2:
        return x
    return Tensor(gather_distinct(x.expr, x.flat_indices.ravel()), x.shape)


def matmul(left: Tensor, right: Tensor, is_grid_axis: bool = False) -> Tensor:
    """Return the product of two matrices or batches. With `is_grid_axis`, `left` is a factor of a Kronecker product."""
    batch_shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape, inner_length = (*batch_shape, left.shape[-2], right.shape[-1]), left.shape[-1]
    if _is_constant_map(left, math.prod(batch_shape) * shape[-1]):
        matrix = _build_kronecker_product(sparse.eye_array(math.prod(batch_shape)), _convert_to_matrix(left))
        return Tensor(linear(right.expr, _build_kronecker_product(matrix, sparse.eye_array(shape[-1]))), shape)
    if _is_constant_map(right, math.prod(shape[:-1])):
        matrix = _build_kronecker_product(sparse.eye_array(math.prod(shape[:-1])), _convert_to_matrix(right).T)
        return Tensor(linear(left.expr, matrix), shape)
    check_array_size(shape)
    (left_scale, left_core), (right_scale, right_core) = factor_out_scalar(left.expr), factor_out_scalar(right.expr)
    if left_core.op is const and right_core.op is const:
        result = Tensor(left_core, left.shape).array @ Tensor(right_core, right.shape).array
        return Tensor(left_scale * right_scale * result, shape)
    if _should_expand_product(left.expr, right.expr, math.prod(shape), inner_length, is_grid_axis):
        left_index, right_index = np.broadcast_arrays(
            left.flat_indices[..., :, None, :], right.flat_indices.mT[..., None, :, :]
        )
        terms = gather(left.expr, left_index) * gather(right.expr, right_index)
        return Tensor(segment_sum(terms, math.prod(shape), inner_length), shape)
    if right.size == math.prod(right.shape[-2:]):  # the batch is one tall matrix
        left, right = Tensor(left.expr, (left.size // inner_length, inner_length)), Tensor(right.expr, right.shape[-2:])
        batch_shape = ()
    (left_stored, transpose_left), (right_stored, transpose_right) = (
        _split_transposition(x.broadcast_to((*batch_shape, *x.shape[-2:])), *x.shape[-2:]) for x in (left, right)
    )
    product = Product(math.prod(batch_shape), left.shape[-2], inner_length, shape[-1], transpose_left, transpose_right)
    return Tensor(linalg.matmul(left_stored, right_stored, product), shape)


def _is_constant_map(x: Tensor, vector_count: int) -> bool:
    """Return whether `x` is one constant matrix whose products with `vector_count` vectors become one sparse matrix."""
    if not x.is_constant or x.size != math.prod(x.shape[-2:]):
        return False
    if vector_count == 1 or sparse.issparse(x.array):
        return True
    return int(np.count_nonzero(x.array)) * vector_count <= config.MAX_MATRIX_PRODUCT_TERMS


@cache_bottom_up()
def _find_matrix_ops(x: Expr) -> frozenset[Op]:
    return frozenset(linalg.EVALUATORS.keys() & {x.op}).union(*map(_find_matrix_ops, x.args))


def _should_expand_product(left: Expr, right: Expr, size: int, inner_length: int, is_grid_axis: bool) -> bool:
    """Return whether to write a product as a sum of terms, from which the analyses read linearity and sparsity.

    BLAS is faster. Nothing is to be read from a large Gram matrix, and a large factorization couples all elements.
    The products along the axes of a large grid all stay whole, so that their Kronecker structure is found.
    """
    ops, term_count = _find_matrix_ops(left) | _find_matrix_ops(right), size * inner_length
    if inner_length == 1 or not term_count:
        return True
    if linalg.matmul in ops or (is_grid_axis and size > config.MAX_EXPANDED_GRID_SIZE):
        return False
    if term_count <= config.MAX_SMALL_PRODUCT_TERMS:
        return True
    if term_count > config.MAX_MATRIX_PRODUCT_TERMS or left.variables == right.variables:
        return False
    return not ops or inner_length < config.MIN_BLAS_INNER_LENGTH


def _split_transposition(x: Expr, row_count: int, column_count: int) -> tuple[Expr, bool]:
    """Return y and True if the matrices `x` are the transposes of y, or else `x` and False."""
    scalar, vector = factor_out_scalar(x)
    if vector.op is gather and vector.args[0].size == vector.size:
        transposition = np.arange(vector.size).reshape(-1, column_count, row_count).mT.ravel()
        if np.array_equal(vector.data["index"], transposition):
            return scalar * vector.args[0], True
    return x, False


def _convert_to_matrix(x: Tensor) -> Matrix:
    if sparse.issparse(x.array):
        return Matrix(x.array, dtype=float, copy=True)
    return convert_to_sparse(np.reshape(x.array, x.shape[-2:]))


def _build_kronecker_product(left: Any, right: Any) -> Matrix:
    if (1, 1) in (left.shape, right.shape):
        scalar, matrix = (left, right) if left.shape == (1, 1) else (right, left)
        return Matrix(matrix) * scalar.toarray().item()
    check_array_size((left.nnz, right.nnz))
    return Matrix(sparse.kron(left.tocoo(), right.tocoo(), "coo"))
