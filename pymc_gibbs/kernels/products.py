"""Products of a constant matrix with a vector, one kernel for each layout of the matrix.

Where `values.size` is 1, every stored entry has that value. A *run* is a sequence of entries that are adjacent along a
row, a column or a diagonal, so that its loop is vectorized. Run k starts at (`rows[k]`, `columns[k]`), and holds the
entries from `starts[k]` to `starts[k + 1]`.
"""

import numpy as np

from pymc_gibbs.kernels.abi import Floats, Ints, kernel
from pymc_gibbs.kernels.arrays import REASSOCIATION_FLAGS, copy, multiply_masked
from pymc_gibbs.kernels.jit import inline


@inline
def _has_nan(x: Floats) -> bool:
    count = 0
    for i in range(x.size):
        count += x[i] != x[i]
    return count > 0


@kernel(cost=0.05, fastmath=REASSOCIATION_FLAGS)
def wide_matvec(out: Floats, x: Floats, rows: Floats) -> None:
    """Multiply the row-major matrix `rows` by `x`, four rows at a time."""
    n, blocked_count = x.size, out.size - out.size % 4
    for i in range(0, blocked_count, 4):
        a, b, c, d = rows[i * n :], rows[(i + 1) * n :], rows[(i + 2) * n :], rows[(i + 3) * n :]
        first = second = third = fourth = 0.0
        for j in range(n):
            first, second = first + a[j] * x[j], second + b[j] * x[j]
            third, fourth = third + c[j] * x[j], fourth + d[j] * x[j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = first, second, third, fourth
    for i in range(out.size):
        if i >= blocked_count or out[i] != out[i]:  # NaN may come from 0 * inf, which is too rare to test for above
            row, total = rows[i * n :], 0.0
            for j in range(n):
                total += multiply_masked(row[j], x[j])
            out[i] = total


@kernel(cost=0.05, fastmath={"contract"})
def tall_matvec(out: Floats, x: Floats, columns: Floats) -> None:
    """Multiply the column-major matrix `columns` by `x`, four columns at a time.

    The last come first: after a product with the transpose, they are the likeliest to be in the CPU cache.
    """
    n, blocked_count = out.size, x.size - x.size % 4
    out[:] = 0.0
    for j in range(blocked_count - 4, -1, -4):
        a, b, c, d = columns[j * n :], columns[(j + 1) * n :], columns[(j + 2) * n :], columns[(j + 3) * n :]
        first, second, third, fourth = x[j], x[j + 1], x[j + 2], x[j + 3]
        for i in range(n):
            out[i] = out[i] + a[i] * first + b[i] * second + c[i] * third + d[i] * fourth
    if blocked_count and _has_nan(out):  # possibly from 0 * inf
        out[:], blocked_count = 0.0, 0
    for j in range(blocked_count, x.size):
        column, scale = columns[j * n :], x[j]
        for i in range(n):
            out[i] += multiply_masked(column[i], scale)


@kernel(cost=0.25, fastmath=REASSOCIATION_FLAGS)
def sparse_matvec(out: Floats, x: Floats, starts: Ints, columns: Ints, values: Floats) -> None:
    """Multiply a CSR matrix by `x`."""
    for i in range(out.size):
        first, last, total = np.uint64(starts[i]), np.uint64(starts[i + 1]), 0.0
        if values.size == 1:
            for entry in range(first, last):
                total += x[columns[entry]]
            total *= values[0]
        else:
            for entry in range(first, last):
                total += values[entry] * x[columns[entry]]
        out[i] = total


@kernel(cost=0.3)
def coordinate_matvec(out: Floats, x: Floats, rows: Ints, columns: Ints, values: Floats) -> None:
    """Multiply a matrix in coordinate format by `x`. Its one loop suits short rows, if they are interleaved."""
    out[:] = 0.0
    if values.size == 1:
        value = values[0]
        for entry in range(rows.size):
            out[rows[entry]] += value * x[columns[entry]]
    else:
        for entry in range(rows.size):
            out[rows[entry]] += values[entry] * x[columns[entry]]


def _estimate_run_cost(out: Floats, *arguments: Floats) -> float:
    starts = arguments[-4]
    return 0.08 * starts[-1] + 1.5 * starts.size + 0.03 * out.size


@kernel(cost=_estimate_run_cost, fastmath=REASSOCIATION_FLAGS)
def add_row_runs(
    out: Floats, initial: Floats, x: Floats, starts: Ints, rows: Ints, columns: Ints, values: Floats
) -> None:
    """Set `out = initial + matrix @ x`, for runs along the rows."""
    copy(out, initial)
    for k in range(rows.size):
        length, source, total = np.int64(starts[k + 1]) - np.int64(starts[k]), x[columns[k] :], 0.0
        if values.size == 1:
            for i in range(length):
                total += source[i]
            total *= values[0]
        else:
            entries = values[starts[k] :]
            for i in range(length):
                total += entries[i] * source[i]
        out[rows[k]] += total


@kernel(cost=_estimate_run_cost)
def add_column_runs(
    out: Floats, initial: Floats, x: Floats, starts: Ints, rows: Ints, columns: Ints, values: Floats
) -> None:
    """Set `out = initial + matrix @ x`, for runs along the columns."""
    copy(out, initial)
    for k in range(rows.size):
        length, target, scale = np.int64(starts[k + 1]) - np.int64(starts[k]), out[rows[k] :], x[columns[k]]
        if values.size == 1:
            scale *= values[0]
            for i in range(length):
                target[i] += scale
        else:
            entries = values[starts[k] :]
            for i in range(length):
                target[i] += entries[i] * scale


@kernel(cost=_estimate_run_cost)
def add_diagonal_runs(
    out: Floats, initial: Floats, x: Floats, starts: Ints, rows: Ints, columns: Ints, values: Floats
) -> None:
    """Set `out = initial + matrix @ x`, for runs along the diagonals."""
    copy(out, initial)
    for k in range(rows.size):
        length, target, source = np.int64(starts[k + 1]) - np.int64(starts[k]), out[rows[k] :], x[columns[k] :]
        if values.size == 1:
            value = values[0]
            for i in range(length):
                target[i] += value * source[i]
        else:
            entries = values[starts[k] :]
            for i in range(length):
                target[i] += entries[i] * source[i]
