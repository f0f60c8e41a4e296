import numpy as np

from pymc_gibbs.kernels.interpreter import Interpreter, Rng, Routine, Tape


def draw_variates(kernel, size, *parameters, seed, needs_workspace=False):
    """Return `size` variates from a random-variate `kernel` with these `parameters`."""
    out = np.zeros(size)
    arrays = [np.array(parameter, float, ndmin=1) for parameter in parameters]
    routine = Routine()
    routine.append_call(kernel, out, *arrays, Rng, *[np.zeros(size)] * needs_workspace)
    interpreter = Interpreter(Tape([routine]))
    interpreter.set_generator(np.random.default_rng(seed))
    interpreter.run(routine)
    return out
