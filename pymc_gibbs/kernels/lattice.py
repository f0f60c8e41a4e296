"""Metropolis moves of several integers at once, along the vectors of a lattice basis.

A pair `x_starts`, `x` of arguments is a list of lists: item k is `x[x_starts[k] : x_starts[k + 1]]`.
"""

import math

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels.abi import Floats, Ints, RoutineAddress, Scratch, kernel, run_routine
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.jit import inline

_CONTINUATION_PROBABILITY = 0.6  # that a proposal adds a further vector
_TARGET_ACCEPTANCE_RATE, _ADAPTATION_RATE = 0.3, 0.2
_MAX_LOG_SCALE = 25.0  # steps stay exact in float64
_MIN_SCALE = 3.0  # every magnitude up to 3 stays possible, since a constraint may exclude steps of 1


@inline
def _choose_item(rng: Generator, starts: Ints, index: int) -> int:
    first = np.int64(starts[index])
    return int(first + np.int64(rng.random() * (np.int64(starts[index + 1]) - first)))


@kernel(cost=40.0)
def walk_lattice(
    rng: Generator,
    state: Floats,
    density: Floats,
    body: RoutineAddress,
    lower: Floats,
    upper: Floats,
    color_starts: Ints,
    color_units: Ints,
    round_counts: Ints,
    unit_node_starts: Ints,
    unit_nodes: Ints,
    unit_vector_starts: Ints,
    vector_node_starts: Ints,
    vector_nodes: Ints,
    coefficients: Floats,
    vector_row_starts: Ints,
    vector_rows: Ints,
    row_vector_starts: Ints,
    row_vectors: Ints,
    tuning: Floats,
    log_scales: Floats,
    workspace: Scratch,
) -> int:
    """Make `round_counts[color]` proposals for each unit of each color. `body` writes each unit's log density.

    A unit is a set of nodes with consecutive basis vectors, and units of one color are conditionally independent. A
    proposal starts at a random vector, and goes on for a geometric number of steps to one that shares a row of a
    constraint. It adds each vector with a random sign and a common magnitude, modulo the size of a finite support.
    None of these choices depends on `state`, so the proposal is symmetric. An impossible unit accepts any proposal.
    """
    unit_count = unit_node_starts.size - 1
    accepted, current, adapted_vectors = workspace, workspace[state.size :], workspace[state.size + unit_count :]
    is_outside = workspace[state.size + 2 * unit_count :]
    for i in range(state.size):
        accepted[i] = state[i]
    for color in range(color_starts.size - 1):
        units = color_units[color_starts[color] : color_starts[color + 1]]
        status = run_routine(body)
        if status:
            return status
        for unit in units:
            current[unit] = get_broadcast_element(density, np.int64(unit))
        for _ in range(round_counts[color]):
            for unit in units:
                vector = _choose_item(rng, unit_vector_starts, np.int64(unit))
                first, scale = vector_nodes[vector_node_starts[vector]], _MIN_SCALE * math.exp(log_scales[vector])
                magnitude = 1.0 + math.floor(rng.random() * rng.random() * min(scale, upper[first] - lower[first]))
                adapted_vectors[unit], is_outside[unit] = vector, False
                while True:
                    step = magnitude if rng.random() < 0.5 else -magnitude
                    for entry in range(vector_node_starts[vector], vector_node_starts[vector + 1]):
                        state[vector_nodes[entry]] += step * coefficients[entry]
                    if rng.random() >= _CONTINUATION_PROBABILITY:
                        break
                    row = np.int64(vector_rows[_choose_item(rng, vector_row_starts, vector)])
                    vector, adapted_vectors[unit] = np.int64(row_vectors[_choose_item(rng, row_vector_starts, row)]), -1
                for node in unit_nodes[unit_node_starts[unit] : unit_node_starts[unit + 1]]:
                    if not lower[node] <= state[node] <= upper[node]:
                        period = upper[node] - lower[node] + 1.0
                        is_outside[unit] += period == np.inf
                        state[node] = (
                            lower[node] + (state[node] - lower[node]) % period if period < np.inf else accepted[node]
                        )
            status = run_routine(body)
            if status:
                return status
            for unit in units:
                proposed = get_broadcast_element(density, np.int64(unit))
                is_better = current[unit] - rng.standard_exponential() < proposed < np.inf
                is_accepted = not is_outside[unit] and (is_better or not current[unit] > -np.inf)
                current[unit] = proposed if is_accepted else current[unit]
                for node in unit_nodes[unit_node_starts[unit] : unit_node_starts[unit + 1]]:
                    state[node] = accepted[node] = state[node] if is_accepted else accepted[node]
                if tuning[0] and adapted_vectors[unit] >= 0:  # the proposal was a multiple of one vector
                    vector = np.int64(adapted_vectors[unit])
                    log_scale = log_scales[vector] + _ADAPTATION_RATE * (is_accepted - _TARGET_ACCEPTANCE_RATE)
                    log_scales[vector] = min(max(log_scale, 0.0), _MAX_LOG_SCALE)
    return 0
