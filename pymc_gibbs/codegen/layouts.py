"""Selects the layout, and with it the kernel, in which a constant matrix multiplies a vector fastest."""

from typing import NamedTuple

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.linear import Matrix, get_csr_arrays, is_dense
from pymc_gibbs.kernels import products
from pymc_gibbs.kernels.abi import Kernel

_SAMPLE_SIZE = 101  # entries whose successors are looked up, before all are sorted into runs


class Layout(NamedTuple):
    """A kernel of `kernels.products`, and its arguments after the vector."""

    kernel: Kernel
    arrays: tuple[np.ndarray, ...]


def select_layout(matrix: Matrix) -> Layout:
    """Return a dense, CSR or coordinate layout of `matrix`."""
    if is_dense(matrix):
        # A matrix and its transpose then share one interned array.
        is_tall = matrix.shape[0] >= matrix.shape[1]
        entries = intern_array(matrix.toarray().ravel("F" if is_tall else "C"), np.float64)
        return Layout(products.tall_matvec if is_tall else products.wide_matvec, (entries,))
    starts, columns, values = get_csr_arrays(matrix)
    lengths = np.diff(matrix.indptr)
    if matrix.nnz >= config.MIN_CSR_ROW_LENGTH * matrix.shape[0] or matrix.nnz > config.MAX_CACHED_MATRIX_ENTRIES:
        return Layout(products.sparse_matvec, (starts, columns, _compress_values(values)))
    rows = np.arange(lengths.size, dtype=np.uint32).repeat(lengths)
    order = np.argsort(np.arange(matrix.nnz) - starts[rows], kind="stable")  # so that no sum waits for the previous one
    return Layout(products.coordinate_matvec, (rows[order], columns[order], _compress_values(values[order])))


def find_run_layout(matrix: Matrix) -> Layout | None:
    """Return a layout in runs of adjacent entries, or None if those are short along rows, columns and diagonals.

    The columns of each row of `matrix` must be sorted.
    """
    if matrix.nnz < config.MIN_RUN_LENGTH:
        return None
    rows, columns = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr)), matrix.indices.astype(np.int64)
    width, sample = matrix.shape[1] + 1, slice(None, None, 1 + matrix.nnz // _SAMPLE_SIZE)
    keys = rows * width + columns
    for kernel, stride, lines, positions in (
        (products.add_row_runs, 1, rows, columns),
        (products.add_column_runs, width, columns, rows),
        (products.add_diagonal_runs, width + 1, columns - rows, rows),
    ):
        successors = keys[sample] + stride
        if (keys.take(np.searchsorted(keys, successors), mode="clip") == successors).mean() < 0.5:
            continue
        order = np.argsort(lines, kind="stable")
        is_start = (np.diff(lines[order]) != 0) | (np.diff(positions[order]) != 1)
        starts = np.flatnonzero(np.concatenate([[True], is_start, [True]]))
        if matrix.nnz >= config.MIN_RUN_LENGTH * (starts.size - 1):
            first = order[starts[:-1]]
            indices = (array.astype(np.uint32) for array in (starts, rows[first], columns[first]))
            return Layout(kernel, (*indices, _compress_values(matrix.data[order].astype(float))))
    return None


def _compress_values(values: np.ndarray) -> np.ndarray:
    return values[:1].copy() if (values == values[0]).all() else values
