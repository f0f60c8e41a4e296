"""The No-U-Turn sampler (Hoffman and Gelman 2014), with multinomial sampling of the trajectory (Betancourt 2017).

Momenta are whitened. A unit of momentum p moves the position by A p, where A = diag(`scales`) (I + Uᵀ diag(s) U), the
rows of U are the orthonormal `directions`, and s are their `stretches`. So the inverse mass matrix is A Aᵀ.
"""

import math

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels.abi import Floats, RoutineAddress, Scratch, kernel, run_routine
from pymc_gibbs.kernels.jit import inline, jit_reduction

# The elements of `state`, which holds the adaptation.
ITERATION_COUNT, LOG_STEP_SIZE, GAIN_INDEX, RANK, NEXT_FIT, STATE_SIZE = range(6)
# The elements of `settings`.
TARGET_ACCEPT, MAX_TREEDEPTH, STEP_COST, EXPECTED_COST, POLL_COST, IS_SELF_CONTAINED, SETTINGS_SIZE = range(7)
# The elements of `statistics`, under PyMC's names. Over the transitions of a draw, the first four accumulate.
STATISTICS = ("diverging", "reached_max_treedepth", "n_steps", "tree_depth", "step_size", "acceptance_rate", "energy")
_DIVERGING, _REACHED_MAX_TREEDEPTH, _STEP_COUNT, _TREE_DEPTH, _STEP_SIZE, _ACCEPTANCE_RATE, _ENERGY = range(7)
# `cache` holds three scalars, and then the position that the last call selected.
_IS_CACHED, _CACHED_DENSITY, _UNPOLLED_COST, _CACHED_POSITION = range(4)

_MAX_ENERGY_ERROR = 1000.0  # above it a trajectory diverges, as in PyMC
_POSITION_TOLERANCE = 1e-12  # the rounding error of a position's round trip through its coordinates
_FIRST_TREEDEPTH, _ITERATIONS_PER_TREEDEPTH = 5, 20  # early in tuning, long trajectories only reflect a poor metric
_FIXED_VECTOR_COUNT = 8
_STRETCH_COST, _LOOP_OVERHEAD = 0.3, 30  # nanoseconds for each element of a direction in a step, and a loop in elements


def get_cache_size(dimension: int) -> int:
    return _CACHED_POSITION + dimension


def get_scratch_size(dimension: int, max_treedepth: int) -> int:
    return dimension * (_FIXED_VECTOR_COUNT + 3 * (max_treedepth + 1))


@inline
def _split(region: Floats, size: int) -> tuple[Floats, Floats, Floats]:
    """Return the first two vectors of `size` elements in `region`, and its remainder."""
    return region[:size], region[size : 2 * size], region[2 * size :]


@inline
def _copy(out: Floats, x: Floats) -> None:
    for i in range(out.size):
        out[i] = x[i]


@inline
def _swap(left: Floats, right: Floats) -> None:
    for i in range(left.size):
        left[i], right[i] = right[i], left[i]


@jit_reduction
def _stretch(x: Floats, directions: Floats, stretches: Floats) -> None:
    """Multiply `x` in place by I + Uᵀ diag(`stretches`) U."""
    for k in range(stretches.size):
        direction, total = directions[k * x.size :], 0.0
        for i in range(x.size):
            total += direction[i] * x[i]
        total *= stretches[k]
        for i in range(x.size):
            x[i] += total * direction[i]


@inline
def _compute_force(force: Floats, gradient: Floats, scales: Floats, directions: Floats, stretches: Floats) -> None:
    """Set `force` to Aᵀ `gradient`. An element that is not finite counts as 0, since any force field is exact."""
    for i in range(force.size):
        force[i] = scales[i] * gradient[i] if abs(gradient[i]) < np.inf else 0.0
    _stretch(force, directions, stretches)


@jit_reduction
def _finish_step(subtree: Floats, momentum: Floats, force: Floats, half_step: float) -> float:
    """Make the second half kick, store the new leaf as `subtree`, and return its kinetic energy."""
    size, total = momentum.size, 0.0
    first, last, momentum_sum = subtree, subtree[size:], subtree[2 * size :]
    for i in range(size):
        momentum[i] += half_step * force[i]
        total += momentum[i] * momentum[i]
    for i in range(size):
        first[i] = last[i] = momentum_sum[i] = momentum[i]
    return 0.5 * total


@jit_reduction
def _merge_subtrees(subtrees: Floats, size: int) -> bool:
    """Append the second subtree to the first. Each is its first momentum, its last, and the sum of all its momenta.

    Returns whether the whole turns back, or either part does together with the adjacent leaf of the other.
    """
    left_first, left_last, left_sum = subtrees, subtrees[size:], subtrees[2 * size :]
    right_first, right_last, right_sum = subtrees[3 * size :], subtrees[4 * size :], subtrees[5 * size :]
    whole_start = whole_end = left_start = left_end = right_start = right_end = 0.0
    for i in range(size):
        whole, left, right = left_sum[i] + right_sum[i], left_sum[i] + right_first[i], left_last[i] + right_sum[i]
        whole_start, whole_end = whole_start + whole * left_first[i], whole_end + whole * right_last[i]
        left_start, left_end = left_start + left * left_first[i], left_end + left * right_first[i]
        right_start, right_end = right_start + right * left_last[i], right_end + right * right_last[i]
    for i in range(size):
        left_last[i], left_sum[i] = right_last[i], left_sum[i] + right_sum[i]
    return min(whole_start, whole_end, left_start, left_end, right_start, right_end) <= 0.0


@inline
def _adapt_step_size(state: Floats, acceptance_rate: float, target_accept: float) -> None:
    """Make a Robbins-Monro step. Early on, a trajectory that fails at once cuts the step size by a larger factor."""
    gain = 2.0 / (state[GAIN_INDEX] + 2.0) ** 0.7
    has_failed = acceptance_rate < 1e-3 and state[GAIN_INDEX] < 10.0
    state[LOG_STEP_SIZE] += -1.5 if has_failed else gain * (acceptance_rate - target_accept)
    state[LOG_STEP_SIZE] = min(state[LOG_STEP_SIZE], 2.0)
    state[GAIN_INDEX] += not has_failed
    state[ITERATION_COUNT] += 1


@kernel(cost=2.5)
def run_nuts_transition(
    rng: Generator,
    position: Floats,
    density: Floats,
    gradient: Floats,
    body: RoutineAddress,
    poll: RoutineAddress,
    scales: Floats,
    directions: Floats,
    all_stretches: Floats,
    state: Floats,
    settings: Floats,
    tuning: Floats,
    statistics: Floats,
    cost_correction: Floats,
    divergence_count: Floats,
    selected_gradient: Floats,
    cache: Floats,
    work: Scratch,
) -> int:
    """Move `position` by one NUTS transition, and write the gradient at the new position to `selected_gradient`.

    `body` evaluates `density` and `gradient` at `position`. `poll` runs whenever the steps since its last run have cost
    `settings[POLL_COST]`. Tuning adds the steps' cost beyond `settings[EXPECTED_COST]` to `cost_correction`.
    If `settings[IS_SELF_CONTAINED]`, the density depends only on `position`, so the last call's values may be reused.
    """
    size, stretches = position.size, all_stretches[: int(state[RANK])]
    selected = cache[_CACHED_POSITION:]
    momentum, force, remainder = _split(work, size)
    other_momentum, other_force, remainder = _split(remainder, size)
    other_position, velocity, remainder = _split(remainder, size)
    proposal, proposal_gradient, subtrees = _split(remainder, size)

    is_cached = settings[IS_SELF_CONTAINED] != 0.0 and cache[_IS_CACHED] != 0.0
    for i in range(size):
        is_cached &= abs(position[i] - selected[i]) <= _POSITION_TOLERANCE * (scales[i] + abs(selected[i]))
    if not is_cached:
        status = run_routine(body)
        if status:
            return status
        _copy(selected, position)
        _copy(selected_gradient, gradient)
        cache[_IS_CACHED], cache[_CACHED_DENSITY] = abs(density[0]) < np.inf, density[0]
        if not cache[_IS_CACHED]:  # other updates must first move the chain to a possible point
            return 0
    if scales[0] == 0.0:  # the first call
        state[LOG_STEP_SIZE] = -1.0 - 0.25 * math.log(size)
        for i in range(size):
            scales[i] = 1.0 / math.sqrt(abs(selected_gradient[i])) if 1.0 < abs(selected_gradient[i]) < np.inf else 1.0

    _compute_force(force, selected_gradient, scales, directions, stretches)
    for i in range(size):
        momentum[i] = other_momentum[i] = rng.standard_normal()
        other_position[i], other_force[i] = position[i], force[i]
    initial_energy = selected_energy = _finish_step(subtrees, momentum, force, 0.0) - cache[_CACHED_DENSITY]
    step = step_size = math.exp(state[LOG_STEP_SIZE])
    max_depth = int(settings[MAX_TREEDEPTH])
    if tuning[0]:
        max_depth = min(max_depth, _FIRST_TREEDEPTH + int(state[ITERATION_COUNT]) // _ITERATIONS_PER_TREEDEPTH)
    # Weights are relative to that of the lowest energy so far, so they cannot overflow.
    min_energy, tree_weight = initial_energy, 1.0
    depth, step_count, acceptance_sum, is_diverging, is_finished = 0, 0, 0.0, False, False
    while depth < max_depth and not is_finished:
        if (rng.random() < 0.5) != (step < 0.0):  # continue from the other end
            step = -step
            _swap(position, other_position)
            _swap(momentum, other_momentum)
            _swap(force, other_force)
            _swap(subtrees[:size], subtrees[size:])
        subtree_count, subtree_weight, proposal_density, proposal_energy = 1, 0.0, 0.0, 0.0
        for leaf in range(1 << depth):
            for i in range(size):
                momentum[i] += 0.5 * step * force[i]
                velocity[i] = momentum[i]
            _stretch(velocity, directions, stretches)
            for i in range(size):
                position[i] += step * scales[i] * velocity[i]
            status = run_routine(body)
            cache[_UNPOLLED_COST] += settings[STEP_COST]
            if not status and cache[_UNPOLLED_COST] > settings[POLL_COST]:
                cache[_UNPOLLED_COST], status = 0.0, run_routine(poll)
            if status:
                return status
            _compute_force(force, gradient, scales, directions, stretches)
            energy = _finish_step(subtrees[3 * size * subtree_count :], momentum, force, 0.5 * step) - density[0]
            step_count, subtree_count = step_count + 1, subtree_count + 1
            if not -np.inf < energy < initial_energy + _MAX_ENERGY_ERROR:
                is_diverging = is_finished = True
                break
            acceptance_sum += math.exp(min(0.0, initial_energy - energy))
            if energy < min_energy:
                ratio, min_energy = math.exp(energy - min_energy), energy
                tree_weight, subtree_weight = ratio * tree_weight, ratio * subtree_weight
            weight = math.exp(min_energy - energy)
            subtree_weight += weight
            if rng.random() * subtree_weight <= weight:
                proposal_density, proposal_energy = density[0], energy
                _copy(proposal, position)
                _copy(proposal_gradient, gradient)
            carry = leaf  # each trailing 1 bit completes a subtree
            while carry & 1 and not is_finished:
                carry, subtree_count = carry >> 1, subtree_count - 1
                is_finished = _merge_subtrees(subtrees[3 * size * (subtree_count - 1) :], size)
            if is_finished:
                break
        depth += 1
        if not is_finished:
            if rng.random() * tree_weight < subtree_weight:
                cache[_CACHED_DENSITY], selected_energy = proposal_density, proposal_energy
                _copy(selected, proposal)
                _copy(selected_gradient, proposal_gradient)
            tree_weight += subtree_weight
            is_finished = _merge_subtrees(subtrees, size)
    _copy(position, selected)

    statistics[_DIVERGING] += is_diverging
    statistics[_REACHED_MAX_TREEDEPTH] += not is_finished
    statistics[_STEP_COUNT] += step_count
    statistics[_TREE_DEPTH] = max(statistics[_TREE_DEPTH], depth)
    statistics[_STEP_SIZE], statistics[_ENERGY] = step_size, selected_energy
    statistics[_ACCEPTANCE_RATE] = acceptance_sum / step_count
    if tuning[0]:
        step_cost = settings[STEP_COST] + _STRETCH_COST * stretches.size * (size + _LOOP_OVERHEAD)
        cost_correction[0] += (step_count + (not is_cached)) * step_cost - settings[EXPECTED_COST]
        divergence_count[0] += is_diverging
        _adapt_step_size(state, acceptance_sum / step_count, settings[TARGET_ACCEPT])
    return 0
