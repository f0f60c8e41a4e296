"""Hamiltonian trajectories for a target that is close to a standard Normal, and a line search for its mode.

The log density is −|z|²/2 + r(z). The split integrator (Shahbaba, Lan, Johnson and Neal 2014) rotates the position
and the momentum exactly under the first term, and kicks the momentum by ∇r. Far from the origin the two terms may
nearly cancel, and its error is then large. So a fraction of the trajectories use the leapfrog integrator on their sum.
"""

import math

from numpy.random import Generator

from pymc_gibbs.kernels.abi import Floats, RoutineAddress, Scratch, kernel, run_routine
from pymc_gibbs.kernels.jit import REASSOCIATION_FLAGS, inline

_MIN_ANGLE, _MAX_ANGLE = 0.42 * math.pi, 0.6 * math.pi  # a quarter turn gives an independent draw
_MAX_STEP_COUNT = 32
_LEAPFROG_PROBABILITY = 0.06
_MAX_LINE_SEARCH_STEPS = 40


@inline
def _apply_flow(position: Floats, momentum: Floats, time: float, is_split: bool) -> None:
    """Rotate by the angle `time` if `is_split`, and otherwise drift for that time."""
    diagonal, velocity, force = (math.cos(time), math.sin(time), -math.sin(time)) if is_split else (1.0, time, 0.0)
    for i in range(position.size):
        z, p = position[i], momentum[i]
        position[i], momentum[i] = diagonal * z + velocity * p, diagonal * p + force * z


@kernel(cost=8.0, fastmath=REASSOCIATION_FLAGS)
def integrate_trajectory(
    rng: Generator,
    position: Floats,
    gradient: Floats,
    body: RoutineAddress,
    step_size: Floats,
    kinetic_change: Floats,
    costs: Floats,
    cost_correction: Floats,
    momentum: Scratch,
) -> int:
    """Move `position` along a trajectory from a random momentum, and write the change in the kinetic energy.

    `body` writes ∇r at `position` to `gradient`. The integrator, the angle and the number of steps are random, and
    independent of `position`. The map is reversible and preserves volume, so the caller's Metropolis test is exact.
    `costs` are those of one step and of the expected steps. The excess over the latter is added to `cost_correction`.
    """
    angle = _MIN_ANGLE + (_MAX_ANGLE - _MIN_ANGLE) * rng.random()
    step_count = max(1, int(min(angle / step_size[0] + rng.random(), _MAX_STEP_COUNT)))
    step = step_size[0] if step_count == _MAX_STEP_COUNT else angle / step_count
    is_split = rng.random() >= _LEAPFROG_PROBABILITY
    if not is_split:
        step, step_count = rng.random() * min(step, 2.0 * position.size**-0.25), step_count + 2
    cost_correction[0] += step_count * costs[0] - costs[1]
    change = 0.0
    for i in range(position.size):
        momentum[i] = rng.standard_normal()
        change -= momentum[i] * momentum[i]
    stiffness = 0.0 if is_split else step
    for index in range(step_count):
        _apply_flow(position, momentum, step if index else 0.5 * step, is_split)
        status = run_routine(body)
        if status:
            return status
        for i in range(position.size):
            momentum[i] += step * gradient[i] - stiffness * position[i]
    _apply_flow(position, momentum, 0.5 * step, is_split)
    for i in range(position.size):
        change += momentum[i] * momentum[i]
    kinetic_change[0] = 0.5 * change
    return 0


@kernel
def search_line(length: Floats, density: Floats, body: RoutineAddress, gain: Floats) -> int:
    """Set `length` to a step length that increases `density`, or to 0, and add the increase to `gain`.

    `body` writes the log density at `length` to `density`. A unit step doubles for as long as it improves the density.
    If it does not improve the density, it shrinks until it does.
    """
    initial, best, best_length, trial = -math.inf, -math.inf, 0.0, 0.0
    for index in range(_MAX_LINE_SEARCH_STEPS):
        length[0] = trial
        status = run_routine(body)
        if status:
            return status
        is_better = best < density[0] < math.inf
        if is_better:
            best, best_length = density[0], trial
        if index == 0:
            initial, trial = best, 1.0
        elif is_better and trial >= 1.0:
            trial *= 2.0
        elif best_length == 0.0:
            trial *= 0.25
        else:
            break
    length[0] = best_length
    gain[0] += min(best - initial, 1e100) if best_length else 0.0
    return 0
