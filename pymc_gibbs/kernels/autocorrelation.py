"""Integrated autocorrelation times of a short chain, from its squared jumps at lags that double."""

import math

from pymc_gibbs.kernels.abi import Floats, Scratch, kernel
from pymc_gibbs.kernels.jit import jit_reduction

_SIGNIFICANCE = 1.8  # standard errors, below which an autocorrelation ends the sum
_MAX_CUTOFF = 0.25  # an autocorrelation above it counts however short the chain is
_MIN_ROWS_PER_TIME = 6  # a chain of fewer autocorrelation times underestimates them
_TAIL_DISTANCE = 1.8  # mean distances from the mean, beyond which each tail of a Normal has 7.5%
_MIN_TAIL_COUNT = 12  # fewer rows in a tail say nothing about how long the chain stays there


@jit_reduction
def _compute_mean(x: Floats) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i]
    return total / x.size


@jit_reduction
def _estimate_time(x: Floats) -> float:
    mean, squares = _compute_mean(x), 0.0
    for i in range(x.size):
        squares += (x[i] - mean) * (x[i] - mean)
    time, lag = 1.0, 1
    while 3 * lag <= x.size:
        later, jumps = x[lag:], 0.0
        for i in range(later.size):
            jumps += (later[i] - x[i]) * (later[i] - x[i])
        correlation = 1.0 - jumps * x.size / (2.0 * squares * later.size)
        if not correlation > min(_SIGNIFICANCE * math.sqrt(time / x.size), _MAX_CUTOFF):
            break
        time, lag = time + 2.0 * max(1.0, 0.75 * lag) * correlation, 2 * lag
    return time


@kernel
def estimate_autocorrelation_times(
    times: Floats, spreads: Floats, history: Floats, row_count: Floats, work: Scratch
) -> None:
    """Estimate each column's time in rows, and its mean distance from its mean, which is 0 if it is constant.

    The time is the longest of those of the values, of their distances from the mean, and of the indicators of the two
    tails. `history` is a ring buffer to which `row_count` rows were appended, and `work` holds two of its columns.
    """
    capacity = history.size // times.size
    size = min(capacity, int(row_count[0]))
    deviations, series, oldest = work[:size], work[size : 2 * size], (int(row_count[0]) - size) % capacity
    for column in range(times.size):
        for i in range(size):
            row = oldest + i - capacity * (oldest + i >= capacity)
            deviations[i] = history[row * times.size + column] - history[column]
        mean = _compute_mean(deviations)
        for i in range(size):
            deviations[i] -= mean
            series[i] = abs(deviations[i])
        spread, time = _compute_mean(series), max(_estimate_time(deviations), _estimate_time(series))
        for sign in (-1.0, 1.0):
            for i in range(size):
                series[i] = sign * deviations[i] > _TAIL_DISTANCE * spread
            if _compute_mean(series) * size >= _MIN_TAIL_COUNT:
                time = max(time, _estimate_time(series))
        times[column] = time * (1 + (_MIN_ROWS_PER_TIME * time > size))
        spreads[column] = spread
