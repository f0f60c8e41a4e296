"""Selects elements of a matrix product before it is computed, so that `(U @ V.T)[mask]` costs only those elements."""

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir import linalg
from pymc_gibbs.ir.expr import Expr, gather, multiply, split_product
from pymc_gibbs.ir.linear import Matrix, linear, segment_sum
from pymc_gibbs.ir.traversal import fold, walk


def gather_from_products(x: Expr, index: np.ndarray) -> Expr:
    """Return `gather(x, index)`. If `x` is an elementwise function of products, those are computed at `index` only."""
    if not config.MIN_VECTORIZED_COUNT <= index.size < x.size:
        return gather(x, index)
    flat_index = index.ravel()

    def get_children(y: Expr) -> tuple[Expr, ...]:
        return y.args if y.op.is_pointwise and y.size > 1 else ()

    products = {y: rows for y in walk([x], get_children) if (rows := _select_product_rows(y, flat_index)) is not None}
    if not products:
        return gather(x, index)

    def combine(y: Expr, operands: list[Expr]) -> Expr:
        return y.op(*operands, **y.data) if operands else products.get(y) or gather(y, flat_index)

    return fold([x], get_children, combine)[0]


def _select_product_rows(x: Expr, index: np.ndarray) -> Expr | None:
    """Return `gather(x, index)` as sums of terms, if `x` is a product of free matrices and that takes fewer terms."""
    if x.op is gather and x.size > 1:
        x, index = x.args[0], x.data["index"][index]
    if index.size >= x.size:
        return None
    if x.op is linear and x.args[0].op is multiply and len(split_product(x.args[0])[2]) > 1:
        rows = x.data["matrix"][index]
        if rows.nnz >= x.args[0].size:
            return None
        terms = multiply(*(gather(factor, rows.indices) for factor in x.args[0].args))
        return linear(terms, Matrix((rows.data, np.arange(rows.nnz), rows.indptr), shape=(index.size, rows.nnz)))
    if x.op is not linalg.matmul or not all(operand.variables for operand in x.args):
        return None
    shape, (left, right) = x.data["shape"], x.args
    if index.size * shape.inner_length > config.MAX_MATRIX_PRODUCT_TERMS or any(
        y.op in linalg.EVALUATORS for y in walk(x.args)
    ):
        return None
    batch, row, column = np.unravel_index(index, (shape.batch_size, shape.row_count, shape.column_count))
    left_vectors = _index_vectors(shape, shape.row_count, shape.transpose_left)[batch, row]
    right_vectors = _index_vectors(shape, shape.column_count, not shape.transpose_right)[batch, column]
    return segment_sum(gather(left, left_vectors) * gather(right, right_vectors), index.size, shape.inner_length)


def _index_vectors(shape: linalg.Product, count: int, are_columns: bool) -> np.ndarray:
    """Return the indices of the `count` vectors of each matrix of an operand, with the summed axis last."""
    indices = np.arange(shape.batch_size * count * shape.inner_length)
    return (
        indices.reshape(-1, shape.inner_length, count).mT
        if are_columns
        else indices.reshape(-1, count, shape.inner_length)
    )
