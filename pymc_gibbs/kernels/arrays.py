"""Kernels that copy, select and sum elements."""

import numpy as np

from pymc_gibbs.kernels.abi import Floats, Ints, kernel, store_word
from pymc_gibbs.kernels.jit import REASSOCIATION_FLAGS, inline, jit


@inline
def get_broadcast_element(x: Floats, i: int) -> float:
    """Return element `i` of `x`, or its only element if `x.size` is 1."""
    return x[i if x.size > 1 else 0]


@inline
def multiply_masked(x: float, y: float) -> float:
    """Return x y, or 0 if either is 0 even when the other is infinite or NaN, as 0 log 0 and masked rows require."""
    return 0.0 if (x == 0.0) | (y == 0.0) else x * y


@kernel(cost=0.07)
def copy(out: Floats, x: Floats) -> None:
    """Copy `x` to `out`, broadcasting it if `x.size` is 1."""
    if x.size == 1:
        value = x[0]
        for i in range(out.size):
            out[i] = value
    else:
        for i in range(out.size):
            out[i] = x[i]


@kernel(cost=0.07)
def store_finite(out: Floats, x: Floats, status: int) -> int:
    """Copy, and stop the run with `status` unless every value is finite."""
    invalid_count = 0
    for i in range(out.size):
        out[i] = x[i]
        invalid_count += not abs(x[i]) < np.inf
    return status if invalid_count else 0


@kernel(cost=0.07)
def store_log(out: Floats, x: Floats, value: Floats, status: int) -> int:
    """Copy the log `x` of `value`, and stop the run with `status` if it is NaN or positive infinity.

    A negative `value` passes, so that the checks of its support can report it.
    """
    invalid_count = 0
    for i in range(out.size):
        out[i] = x[i]
        invalid_count += not ((x[i] < np.inf) | (value[i] < 0.0))
    return status if invalid_count else 0


@kernel(cost=1.0)
def append_to_trace(cursor: Floats, x: Floats, as_integers: int) -> None:
    """Append `x` to a trace. The cursor holds the address of the next row, which a float64 holds exactly."""
    row = np.int64(cursor[0])
    if as_integers:
        for i in range(x.size):
            store_word(row, i, np.int64(x[i]))
    else:
        for i in range(x.size):
            store_word(row, i, x[i])
    cursor[0] += 8 * x.size


@kernel
def gather(out: Floats, x: Floats, index: Ints) -> None:
    """Set `out = x[index]`."""
    for i in range(out.size):
        out[i] = x[index[i]]


@kernel
def add_gathered(out: Floats, start: Floats, x: Floats, index: Ints) -> None:
    """Set `out = start + x[index]`."""
    for i in range(out.size):
        out[i] = start[i] + x[index[i]]


@kernel(cost=0.5)
def take(out: Floats, x: Floats, index: Floats) -> None:
    """Gather by a run-time index. An index out of range gives NaN."""
    for i in range(out.size):
        out[i] = x[np.uint32(index[i])] if 0 <= index[i] < x.size else np.nan


@kernel(cost=0.4, fastmath=REASSOCIATION_FLAGS)
def scatter(out: Floats, x: Floats, index: Floats) -> None:
    """Sum `x` into the bins of a run-time index."""
    if out.size <= 8:  # a vectorized pass for each bin is faster than a chain of dependent stores
        for k in range(out.size):
            total = 0.0
            for i in range(x.size):
                value = x[i]
                total += value if index[i] == k else 0.0
            out[k] = total
        return
    out[:] = 0.0
    for i in range(x.size):
        if 0 <= index[i] < out.size:
            out[np.uint32(index[i])] += x[i]


@kernel(cost=0.7)
def cumsum(out: Floats, x: Floats, length: int) -> None:
    """Compute cumulative sums within each segment of `length` elements."""
    for start in range(0, out.size, length):
        total = 0.0
        for i in range(start, start + length):
            total += x[i]
            out[i] = total


@kernel(cost=0.7)
def segment_max(out: Floats, x: Floats) -> None:
    """Compute the maximum of each of `out.size` segments of equal length."""
    length = x.size // out.size
    for row in range(out.size):
        out[row] = -np.inf
        for i in range(row * length, (row + 1) * length):
            out[row] = max(out[row], x[i])


@inline
def _is_sorted_before(x: Floats, left: float, right: float) -> bool:
    """Compare the elements of `x` at two indices. NaN is last, and a tie goes to the lower index."""
    a, b = x[int(left)], x[int(right)]
    return left < right if a == b or (a != a and b != b) else a < b or b != b


@jit
def _sift_down(heap: Floats, x: Floats, parent: int) -> None:
    child = 2 * parent + 1
    while child < heap.size:
        if child + 1 < heap.size and _is_sorted_before(x, heap[child], heap[child + 1]):
            child += 1
        if not _is_sorted_before(x, heap[parent], heap[child]):
            return
        heap[parent], heap[child] = heap[child], heap[parent]
        parent, child = child, 2 * child + 1


@kernel(cost=20)
def argsort(out: Floats, x: Floats, length: int) -> None:
    """Compute the indices that stably sort each segment of `length` elements, by heapsort."""
    for start in range(0, out.size, length):
        order, values = out[start : start + length], x[start : start + length]
        for i in range(length):
            order[i] = i
        for i in range(length // 2 - 1, -1, -1):
            _sift_down(order, values, i)
        for i in range(length - 1, 0, -1):
            order[0], order[i] = order[i], order[0]
            _sift_down(order[:i], values, 0)


@kernel(cost=0.05, fastmath=REASSOCIATION_FLAGS)
def dot(out: Floats, x: Floats, y: Floats) -> None:
    """Set `out` to the sum of `x * y`. `y` is broadcast if its size is 1."""
    total = 0.0
    if y.size == 1:
        for i in range(x.size):
            total += x[i]
        total = multiply_masked(total, y[0])
    else:
        for i in range(x.size):
            total += x[i] * y[i]
        if total != total:  # possibly from 0 * inf, which is too rare to test for in each product
            total = 0.0
            for i in range(x.size):
                total += multiply_masked(x[i], y[i])
    out[0] = total
