"""Recovers the product of a constant matrix and a random one from the sparse map that represents it."""

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import Expr, const
from pymc_gibbs.ir.linalg import Product, matmul


def find_matrix_product(x: Expr) -> Expr | None:
    """Return the `linear` node `x` as a BLAS product if its matrix is A ⊗ I or I ⊗ A for a full A, or else None."""
    matrix, source = x.data["matrix"], x.args[0]
    inner_length = int(matrix.indptr[1])
    if matrix.nnz < config.MIN_BLAS_MAP_ENTRIES or (np.diff(matrix.indptr) != inner_length).any():
        return None
    copy_count, remainder = divmod(source.size, inner_length)
    row_count = x.size // copy_count
    if remainder or x.size % copy_count or min(copy_count, row_count, inner_length) < 2:
        return None
    positions = np.arange(source.size)
    for axis, shape, columns in (
        (1, (row_count, copy_count, inner_length), positions.reshape(inner_length, copy_count).T),
        (0, (copy_count, row_count, inner_length), positions.reshape(copy_count, 1, inner_length)),
    ):
        entries = matrix.data.reshape(shape)
        if (matrix.indices.reshape(shape) == columns).all() and (entries == (first := entries.take([0], axis))).all():
            if axis:
                return matmul(const(first), source, Product(1, row_count, inner_length, copy_count))
            return matmul(source, const(first), Product(1, copy_count, inner_length, row_count, transpose_right=True))
    return None
