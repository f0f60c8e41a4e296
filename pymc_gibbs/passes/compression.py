"""Reduces the row count of Gaussian factors, so that the cost of a sweep does not depend on the size of the data.

The new rows are residuals with the same sum of squares. Unlike a Gram matrix, they cause no catastrophic cancellation
on data far from zero.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import build_affine_expression, compute_affine_form
from pymc_gibbs.analysis.repeated_rows import find_unique_rows
from pymc_gibbs.ir.expr import ONE, ZERO, broadcast_constant, const, factor_out_scalar
from pymc_gibbs.ir.linear import Matrix, convert_to_sparse, scale_matrix
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph

_MIN_CHUNK_ROW_COUNT = 4096


def compress_rows(graph: FactorGraph) -> FactorGraph:
    """Compress each square factor with constant relative weights, where that at least halves its row count.

    Parameters
    ----------
    graph : FactorGraph

    Returns
    -------
    FactorGraph
        The same density.
    """
    return replace(graph, factors=tuple(map(_compress_factor, graph.factors)))


def _compress_factor(factor: Factor) -> Factor:
    if (
        factor.kind is not FactorKind.SQUARE
        or factor.row_count < config.MIN_COMPRESSED_ROW_COUNT
        or factor.mask.variables
    ):
        return factor
    scalar, weight = factor_out_scalar(factor.mask * factor["weight"])
    is_square = factor["left"] is factor["right"] and factor["slope"] is ZERO and factor["left"].variables
    if not (is_square and weight.op is const and weight.lower >= 0):
        return factor
    atoms, matrix, offset = compute_affine_form(factor["left"], factor.row_count)
    column_count, weights = matrix.shape[1], broadcast_constant(weight, factor.row_count)
    if 2 * column_count > factor.row_count:
        return factor
    if (
        column_count * column_count < matrix.nnz
        and factor.row_count * column_count < 50 * matrix.nnz
        and column_count <= 2 * np.diff(matrix.indptr).max() ** 2
    ):
        matrix, offset = compute_triangular_rows(scale_matrix(matrix, rows=np.sqrt(weights)), offset * np.sqrt(weights))
        weights = np.ones(offset.size)
    else:
        matrix, offset, weights = _merge_duplicate_rows(matrix, offset, weights)
    if 2 * offset.size > factor.row_count:
        return factor
    return replace(
        factor.as_square(build_affine_expression(atoms, matrix, offset), scalar * weights),
        row_count=offset.size,
        mask=ONE,
    )


def compute_triangular_rows(matrix: Matrix, offset: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """Return R of the QR factorization of [matrix, offset], as a matrix and an offset. It is computed in chunks."""
    column_count = matrix.shape[1] + 1
    chunk_size, triangle = max(_MIN_CHUNK_ROW_COUNT, 4 * column_count), np.zeros((0, column_count))
    for start in range(0, offset.size, chunk_size):
        rows = np.column_stack([matrix[start : start + chunk_size].toarray(), offset[start : start + chunk_size]])
        triangle = linalg.qr(np.vstack([triangle, rows]), mode="r")[0][:column_count]
    return convert_to_sparse(triangle[:, :-1]), triangle[:, -1]


def _merge_duplicate_rows(
    matrix: Matrix, offset: np.ndarray, weights: np.ndarray
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Return each unique row with its mean offset and total weight, and one row for the deviations from the means."""
    if (distinct := find_unique_rows(matrix, offset.size / 2)) is None:
        return matrix, offset, weights
    first, group = distinct
    totals = np.bincount(group, weights)
    means = np.bincount(group, weights * offset) / np.where(totals > 0, totals, 1)
    residual_norm = np.sqrt(weights @ (offset - means[group]) ** 2)
    rows = sparse.vstack([matrix[first], Matrix((1, matrix.shape[1]))], "csr")
    return rows, np.append(means, residual_norm), np.append(totals, 1.0)
