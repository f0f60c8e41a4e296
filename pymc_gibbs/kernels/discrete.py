"""Draws of discrete variables from their log weights."""

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels import special
from pymc_gibbs.kernels.abi import Floats, Ints, RoutineAddress, Scratch, kernel, run_routine
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.jit import REASSOCIATION_FLAGS, jit


@jit
def _accumulate_weights(weights: Floats, log_weights: Floats, max_log_weights: Floats) -> None:
    """Compute cumulative sums down each column of weights, relative to its largest, whose log is also written."""
    column_count = max_log_weights.size
    row_count = weights.size // column_count
    max_log_weights[:] = -np.inf
    for k in range(row_count):
        row = log_weights[k * column_count :]
        for i in range(column_count):
            max_log_weights[i] = row[i] if row[i] > max_log_weights[i] else max_log_weights[i]
    for k in range(row_count):
        row, source = weights[k * column_count :], log_weights[k * column_count :]
        for i in range(column_count):
            row[i] = source[i] - max_log_weights[i] if source[i] > -np.inf else -np.inf
    for i in range(weights.size):
        weights[i] = special.exp(weights[i])
    for k in range(1, row_count):
        row, previous = weights[k * column_count :], weights[(k - 1) * column_count :]
        for i in range(column_count):
            row[i] += previous[i]


@jit
def _draw_column_indices(rng: Generator, out: Floats, log_weights: Floats, weights: Floats, thresholds: Floats) -> None:
    """Draw a row index for each column of `log_weights`, or NaN if all its weights are zero."""
    column_count = out.size
    row_count = weights.size // column_count
    _accumulate_weights(weights, log_weights, thresholds)
    total = weights[(row_count - 1) * column_count :]
    for i in range(column_count):
        thresholds[i] = (1.0 - rng.random()) * total[i]
        out[i] = 0.0 if total[i] > 0.0 else np.nan
    for k in range(row_count - 1):
        row = weights[k * column_count :]
        for i in range(column_count):
            out[i] += row[i] < thresholds[i]


@kernel(cost=4.0)
def categorical(out: Floats, log_weights: Floats, rng: Generator, workspace: Scratch) -> None:
    """Draw one index from one vector of log weights, or NaN if all weights are zero."""
    max_log_weight = -np.inf
    for value in log_weights:
        max_log_weight = value if value > max_log_weight else max_log_weight
    for k in range(workspace.size):
        workspace[k] = special.exp(log_weights[k] - max_log_weight) if log_weights[k] > -np.inf else 0.0
    for k in range(1, workspace.size):
        workspace[k] += workspace[k - 1]
    threshold, index = (1.0 - rng.random()) * workspace[-1], 0
    for k in range(workspace.size):
        index += workspace[k] < threshold
    out[0] = index if workspace[-1] > 0.0 else np.nan


@kernel(cost=3.0)
def enumerate_labels(
    rng: Generator,
    labels: Floats,
    candidate: Floats,
    density: Floats,
    body: RoutineAddress,
    lower_bound: int,
    value_count: int,
    color_starts: Ints,
    members: Ints,
    weights: Scratch,
    workspace: Scratch,
) -> int:
    """Draw each label from its full conditional, one color of conditionally independent labels at a time.

    `body` writes each label's log density to `density`. With a single color it reads `candidate`, the value of
    every label at once; otherwise it reads `labels`.
    """
    is_single_color = color_starts.size == 2
    for color in range(color_starts.size - 1):
        indices = members[color_starts[color] : color_starts[color + 1]]
        member_count = indices.size
        for k in range(value_count):
            candidate[0] = lower_bound + k
            if not is_single_color:
                for i in range(member_count):
                    labels[indices[i]] = lower_bound + k
            status = run_routine(body)
            if status:
                return status
            row = weights[k * member_count :]
            if is_single_color and density.size == member_count:
                for i in range(member_count):
                    row[i] = density[i]
            else:
                for i in range(member_count):
                    row[i] = get_broadcast_element(density, np.int64(indices[i]))
        _draw_column_indices(
            rng,
            workspace[:member_count],
            weights,
            weights[value_count * member_count : 2 * value_count * member_count],
            workspace[member_count : 2 * member_count],
        )
        for i in range(member_count):
            labels[indices[i]] = lower_bound + workspace[i]
    return 0


@kernel(cost=0.3, fastmath=REASSOCIATION_FLAGS)
def choose_with_coefficients(
    out: Floats,
    effects: Floats,
    curvature: Floats,
    residual: Floats,
    weights: Floats,
    off: Floats,
    on: Floats,
    threshold: Floats,
    starts: Ints,
    rows: Ints,
    values: Floats,
    workspace: Scratch,
) -> None:
    """Choose one of two states for each coefficient in turn, then set it. `out` receives both vectors.

    The weighted `residual` is affine in `effects`, through the sparse columns given. `off` and `on` hold four
    vectors for that state: the multiplier that turns the coefficient into its effect, its prior precision times mean,
    its conditional variance, and a draw of its deviation from the conditional mean. `on` is chosen where it raises
    the squared mean over the variance by more than `threshold`.
    """
    p = effects.size
    for i in range(workspace.size):
        workspace[i] = residual[i]
    for j in range(p):
        first, last = np.uint64(starts[j]), np.uint64(starts[j + 1])
        slope = 0.0
        column, is_full = values[first:last], last - first == workspace.size
        if is_full:  # without indirect indexing, the loops vectorize
            for i in range(column.size):
                slope -= weights[i] * column[i] * workspace[i]
        else:
            for entry in range(first, last):
                slope -= weights[rows[entry]] * values[entry] * workspace[rows[entry]]
        slope += curvature[j] * effects[j]
        shift_off, shift_on = off[p + j] + slope * off[j], on[p + j] + slope * on[j]
        mean_off, mean_on = shift_off * off[2 * p + j], shift_on * on[2 * p + j]
        is_on = shift_on * mean_on - shift_off * mean_off > threshold[j]
        out[j], out[p + j] = is_on, special.select(is_on, mean_on + on[3 * p + j], mean_off + off[3 * p + j])
        change = out[p + j] * special.select(is_on, on[j], off[j]) - effects[j]
        if is_full:
            for i in range(column.size):
                workspace[i] += column[i] * change
        elif change != 0.0:
            for entry in range(first, last):
                workspace[rows[entry]] += values[entry] * change
