"""L D Lᵀ of a sparse matrix with a fixed pattern.

The pattern is that of L's rows below the diagonal: `starts` and sorted `columns`. Values are stored in that order,
and the diagonal follows them.
"""

import numpy as np

from pymc_gibbs.kernels.abi import Floats, Ints, kernel


@kernel
def fill_in(
    filled_starts: Ints,
    filled_columns: Ints,
    starts: Ints,
    columns: Ints,
    parent: Ints,
    visited_in_row: Ints,
    max_entry_count: int,
) -> None:
    """Compute the pattern of L, by walks up the elimination tree (Liu 1990). Columns are left unsorted.

    At most `filled_columns.size` columns are written. It stops past `max_entry_count` entries, and the last start
    then exceeds that limit.
    """
    order, entry_count = parent.size, 0
    for i in range(order):
        parent[i], visited_in_row[i], filled_starts[i] = order, i, entry_count
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            while visited_in_row[j] != i:
                visited_in_row[j] = i
                if entry_count < filled_columns.size:
                    filled_columns[entry_count] = j
                entry_count += 1
                if parent[j] == order:
                    parent[j] = i
                j = parent[j]
        if entry_count > max_entry_count:
            break
    filled_starts[order] = entry_count


def count_products(starts: Ints, columns: Ints) -> float:
    """Return the number of multiplications in the inner loop of `factorize`."""
    return float(np.diff(starts)[columns].sum(dtype=np.int64))


def _estimate_factorization_cost(out: Floats, matrix: Floats, starts: Ints, columns: Ints, *_: object) -> float:
    return 2.0 * out.size + 0.5 * count_products(starts, columns)


@kernel(cost=_estimate_factorization_cost)
def factorize(out: Floats, matrix: Floats, starts: Ints, columns: Ints, workspace: Floats) -> None:
    """Compute L's entries and the reciprocals of D, row by row. `workspace` must be zero, and is left zero."""
    diagonal, inverse = matrix[columns.size :], out[columns.size :]
    for i in range(inverse.size):
        first, last = np.uint64(starts[i]), np.uint64(starts[i + 1])
        pivot = diagonal[i]
        if last - first == 1:  # no other entry of the row to subtract: chains and nested effects
            out[first] = matrix[first] * inverse[columns[first]]
            pivot -= matrix[first] * matrix[first] * inverse[columns[first]]
        else:
            for entry in range(first, last):
                j = np.uint64(columns[entry])
                value = matrix[entry]
                for inner_entry in range(np.uint64(starts[j]), np.uint64(starts[j + np.uint64(1)])):
                    value -= out[inner_entry] * workspace[columns[inner_entry]]
                workspace[j] = value
                out[entry] = value * inverse[j]
                pivot -= value * value * inverse[j]
            for entry in range(first, last):
                workspace[columns[entry]] = 0.0
        inverse[i] = 1.0 / pivot if pivot > 1e-14 * diagonal[i] else np.nan  # a smaller pivot is rounding error


@kernel(cost=0.7)
def solve_lower(out: Floats, factor: Floats, x: Floats, starts: Ints, columns: Ints) -> None:
    """Solve L out = x."""
    for i in range(out.size):
        total = x[i]
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total -= factor[entry] * out[columns[entry]]
        out[i] = total


@kernel(cost=0.7)
def solve_upper(out: Floats, factor: Floats, x: Floats, starts: Ints, columns: Ints) -> None:
    """Solve Lᵀ out = x."""
    for i in range(out.size):
        out[i] = x[i]
    for i in range(out.size - 1, -1, -1):
        value = out[i]
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            out[columns[entry]] -= factor[entry] * value
