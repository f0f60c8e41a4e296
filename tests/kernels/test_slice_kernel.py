import numpy as np
import pytest

from pymc_gibbs.kernels import slice as kernels
from pymc_gibbs.kernels.abi import Floats, kernel
from pymc_gibbs.kernels.interpreter import Interpreter, Rng, Tape


@kernel
def fail_away_from_origin(position: Floats, status: int) -> int:
    return status if position[0] else 0


@pytest.mark.parametrize("status", [1, 2])
def test_failure_in_metropolis_proposal_is_not_taken_for_rejection(status):
    tape, position = Tape(), np.zeros(2)
    routine, body = tape.add_routine(), tape.add_routine()
    body.append_call(fail_away_from_origin, position, status)
    arguments = {
        "rng": Rng,
        "position": position,
        "density": np.zeros(1),
        "body": body,
        "dim": 2,
        "max_step": np.full(2, np.inf),
        "min_width": 0,
        "color_starts": np.zeros(1, np.uint32),
        "members": np.zeros(1, np.uint32),
        "tuning": np.ones(1),
        "memory": np.zeros(kernels.get_state_size(1, 2)),
        "is_self_contained": 0,
        "costs": np.zeros(2),
        "cost_correction": np.zeros(1),
        "work": np.zeros(kernels.get_workspace_size(1, 2)),
    }
    routine.append_call(kernels.slice_sample, *arguments.values())
    interpreter = Interpreter(tape)
    interpreter.set_generator(np.random.default_rng(0))
    assert interpreter.run(routine) == status
