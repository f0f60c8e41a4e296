"""Slice sampling by shrinkage on the quantile scale of a tuned, heavy-tailed pseudo-target.

The method is the quantile slice sampler of Heiner, Johnson, Christensen and Dahl (2024). The bracket starts as the
whole line, so there is no stepping out, and a good pseudo-target gives a nearly independent draw in two evaluations.
If tuning shows that the pseudo-target fits a whole vector, Metropolis proposals from it replace most of the slice
steps, and the cost no longer grows with the dimension.
"""

import math

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels.abi import Floats, Ints, RoutineAddress, kernel, run_routine
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.jit import inline, jit
from pymc_gibbs.kernels.proposal import (
    adapt_proposal,
    adapt_skewness,
    get_center_and_factor,
    get_fit_size,
    run_metropolis_step,
    whiten,
)

_PSEUDO_TARGET_SCALE = 2.2  # in tuned standard deviations; a Gaussian is then nearly flat in the quantile
_MAX_ATTEMPTS = 100  # keeping the current position after a fixed number of rejections is reversible
_MAX_REJECTION_PROBABILITY = 0.15  # that all of a sweep's proposals are rejected, which determines their number
_MAX_PROPOSAL_COUNT = 6
_ACCEPTANCE_WINDOW = 50  # proposals, in the moving average of the acceptance rate
_MIN_TAIL_STEP_COUNT = 8
_TAIL_DISTANCE = 3.1  # tuned standard deviations along one direction, at which the tail region starts
_POSITION_TOLERANCE = 1e-14  # the rounding error of a position's round trip through its bijector

# `memory` holds the adaptation: two scalars, then the fit of each unit.
_DRAW_COUNT, _ACCEPTANCE_RATE, _FIRST_FIT = 0, 1, 2
# `work` holds a flag, two vectors like `position`, and six with one element for each unit. The flag and the first
# vector persist between calls.
_HAS_ORIGIN, _FIRST_VECTOR = 0, 1


def get_state_size(unit_count: int, dim: int) -> int:
    return _FIRST_FIT + unit_count * get_fit_size(dim)


def get_workspace_size(unit_count: int, dim: int) -> int:
    return _FIRST_VECTOR + unit_count * (2 * dim + 6)


@inline
def _get_fit_start(unit: int, fit_size: int) -> int:
    return _FIRST_FIT + unit * fit_size


@inline
def _split(region: Floats, size: int) -> tuple[Floats, Floats, Floats]:
    """Return views that start at the first two vectors of `size` elements in `region`, and at its remainder."""
    return region, region[size:], region[2 * size :]


@inline
def _from_quantile(u: float) -> float:
    return _PSEUDO_TARGET_SCALE * u / (1.0 - u * u)


@inline
def _to_quantile(t: float) -> float:
    return 2.0 * t / (_PSEUDO_TARGET_SCALE + math.sqrt(_PSEUDO_TARGET_SCALE * _PSEUDO_TARGET_SCALE + 4.0 * t * t))


@inline
def _compute_jacobian(u: float) -> float:
    return (1.0 + u * u) / ((1.0 - u * u) * (1.0 - u * u))


@inline
def _compute_proposal_count(acceptance_rate: float, dim: int) -> float:
    """Return the mean number of proposals in a sweep, or 0 if a slice step in each direction would cost less.

    With an integer count, noise in `acceptance_rate` could make one chain twice as slow as another.
    """
    count = math.log(_MAX_REJECTION_PROBABILITY) / math.log1p(-acceptance_rate) if acceptance_rate > 0.0 else math.inf
    return max(1.0, count + 0.5) if count <= min(2 * dim - 1, _MAX_PROPOSAL_COUNT) else 0.0


@jit
def _find_tail_boundary(whitened: Floats, position: Floats, fit: Floats, dim: int, k: int) -> float:
    """Whiten `position`, and return the distance along direction `k` beyond which it is in the tail region.

    That region is where one coordinate exceeds `_TAIL_DISTANCE`, or the norm exceeds about its 99% Normal quantile.
    """
    whiten(whitened, position, fit, dim, dim)
    squared_distance = dim + 2.3 * math.sqrt(2 * dim) + 3.0
    for j in range(dim):
        if j != k:
            squared_distance -= whitened[j] * whitened[j] if abs(whitened[j]) < _TAIL_DISTANCE else np.inf
    return min(_TAIL_DISTANCE, math.sqrt(max(0.0, squared_distance)))


@kernel(cost=60.0)
def slice_sample(
    rng: Generator,
    position: Floats,
    density: Floats,
    body: RoutineAddress,
    dim: int,
    max_step: Floats,
    min_width: int,
    color_starts: Ints,
    members: Ints,
    tuning: Floats,
    memory: Floats,
    is_self_contained: int,
    costs: Floats,
    cost_correction: Floats,
    work: Floats,
) -> int:
    """Move `position`, which consists of units of `dim` coordinates, along each tuned direction of each unit.

    `body` writes each unit's log density to `density`. On return, it was last run at the final position.
    Units of one color, `members[color_starts[color] : color_starts[color + 1]]`, are conditionally independent and move
    simultaneously. With no colors, the kernel makes only Metropolis proposals and the slice steps in their tail.

    A step stays within a randomly positioned window of `max_step` in each coordinate, since rounding error dominates a
    density that is evaluated many log units away. The window is at least `min_width` tuned standard deviations wide.

    If `is_self_contained`, the density depends only on `position`, so its value from the last call may be reused.
    `costs` holds the cost of `body`, and the expected cost of a call. Tuning adds the excess to `cost_correction`.
    """
    unit_count, fit_size = position.size // dim, (memory.size - _FIRST_FIT) * dim // position.size
    origin, whitened, remainder = _split(work[_FIRST_VECTOR:], position.size)
    level, start, remainder = _split(remainder, unit_count)
    low, high, remainder = _split(remainder, unit_count)
    proposal, pending, _ = _split(remainder, unit_count)
    first_fit = memory[_FIRST_FIT:]
    if get_center_and_factor(first_fit, dim)[1][0] == 0.0:  # the first call
        for unit in range(unit_count):
            center, factor = get_center_and_factor(memory[_get_fit_start(unit, fit_size) :], dim)
            for j in range(dim):
                center[j], factor[j * dim + j] = position[unit * dim + j] * tuning[0], 1.0

    is_density_cached = is_self_contained != 0 and work[_HAS_ORIGIN] != 0.0
    for i in range(position.size):
        is_density_cached &= abs(position[i] - origin[i]) <= _POSITION_TOLERANCE * (1.0 + abs(origin[i]))
    work[_HAS_ORIGIN] = 0.0
    status = 0 if is_density_cached else run_routine(body)
    if status:
        return status
    is_body_current = not is_density_cached
    evaluation_count = int(is_body_current)

    steps, mean_count = range((color_starts.size - 1) * dim), _compute_proposal_count(memory[_ACCEPTANCE_RATE], dim)
    for _attempt in range(int(mean_count + rng.random()) if mean_count else int(tuning[0]) * (dim > 1)):
        status, is_accepted = run_metropolis_step(rng, position, density, body, max_step, first_fit, origin, whitened)
        if status:
            return status
        is_body_current = is_accepted
        evaluation_count += 1
        memory[_ACCEPTANCE_RATE] += tuning[0] * (is_accepted - memory[_ACCEPTANCE_RATE]) / _ACCEPTANCE_WINDOW
    # Slice steps and other updates cover the tails that the proposals miss, at a rate that grows with the rejections.
    miss_rate = 1.05 - memory[_ACCEPTANCE_RATE]
    if mean_count:
        selected = int(dim * rng.random() / min(1.0, 2.0 * miss_rate))
        steps = range(selected, min(selected + 1, steps.stop))
    if not is_body_current and not len(steps):
        evaluation_count += 1
        status = run_routine(body)
        if status:
            return status
    # Proposals seldom leave a heavy tail. So a chain that is in the tail region makes further slice steps, which are
    # restricted to that region, and therefore leave the density invariant although they depend on the state.
    tail_step_count = 0
    if mean_count and rng.random() < 2.0 * miss_rate:
        tail_step_count = dim * -(-_MIN_TAIL_STEP_COUNT // dim)
    for step_index in range(-len(steps), tail_step_count):
        color, k = divmod(steps.stop + step_index, dim) if step_index < 0 else (0, step_index % dim)
        min_distance = 0.0
        if step_index >= 0:
            min_distance = _find_tail_boundary(whitened, position, first_fit, dim, k)
            if abs(whitened[k]) < min_distance:
                break
        pending_count = 0
        for member in range(color_starts[color], color_starts[color + 1] if step_index < 0 else np.uint32(1)):
            unit = np.int64(members[member])  # type: ignore[assignment]  # signed, as the loop counters are
            first, fit = unit * dim, memory[_get_fit_start(unit, fit_size) :]
            factor = get_center_and_factor(fit, dim)[1]
            t, width = whiten(whitened[first:], position[first:], fit, dim, k + 1), 1e100
            for j in range(k, dim):
                origin[first + j] = position[first + j]
                width = min(width, max(min_width, max_step[j] / abs(factor[j * dim + k])))
            start[unit] = _to_quantile(t)
            offset = width * rng.random()
            low[unit], high[unit] = _to_quantile(t - offset), _to_quantile(t + (width - offset))
            current = get_broadcast_element(density, unit)
            if math.isnan(current):
                level[unit] = -np.inf
            else:
                level[unit] = current + math.log(_compute_jacobian(start[unit]) * rng.random())
            pending[pending_count] = unit
            pending_count += 1

        for attempt in range(_MAX_ATTEMPTS + 1):
            for slot in range(pending_count):
                unit = int(pending[slot])
                factor = get_center_and_factor(memory[_get_fit_start(unit, fit_size) :], dim)[1]
                proposal[unit] = low[unit] + (high[unit] - low[unit]) * rng.random()
                step = _from_quantile(proposal[unit]) - whitened[unit * dim + k] if attempt < _MAX_ATTEMPTS else 0.0
                for j in range(k, dim):
                    position[unit * dim + j] = origin[unit * dim + j] + factor[j * dim + k] * step
            evaluation_count += 1
            status = run_routine(body)
            if status:
                return status
            if attempt == _MAX_ATTEMPTS:
                break
            rejected_count = 0
            for slot in range(pending_count):
                unit = int(pending[slot])
                u = proposal[unit]
                height = get_broadcast_element(density, unit) + math.log(_compute_jacobian(u))
                if level[unit] < height < np.inf and (step_index < 0 or abs(_from_quantile(u)) >= min_distance):
                    continue
                if u < start[unit]:
                    low[unit] = u
                else:
                    high[unit] = u
                pending[rejected_count] = unit
                rejected_count += 1
            pending_count = rejected_count
            if not pending_count:
                break

    if tuning[0]:
        cost_correction[0] += evaluation_count * costs[0] - costs[1]
        memory[_DRAW_COUNT] += 1
        if dim > 1:
            adapt_skewness(first_fit, position, whitened, max_step, dim, int(memory[_DRAW_COUNT]))
        for unit in range(unit_count):
            adapt_proposal(
                memory[_get_fit_start(unit, fit_size) :], position[unit * dim :], dim, int(memory[_DRAW_COUNT])
            )
    for i in range(position.size):
        origin[i] = position[i]
    work[_HAS_ORIGIN] = 1.0  # `origin` is the position at which `body` last ran
    return 0
