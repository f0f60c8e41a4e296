"""Helpers that run the tape of a `TapeBuilder` and inspect its calls."""

import numpy as np

from pymc_gibbs.codegen.builder import TapeBuilder, get_stored_representations
from pymc_gibbs.ir.expr import const
from pymc_gibbs.kernels.interpreter import Interpreter


def create_builder(initial_values):
    """Return a builder whose first routine assigns `initial_values`, and its second routine, which is open."""
    builder = TapeBuilder()
    builder.begin_routine()
    builder.assign({variable: const(value) for variable, value in initial_values.items()}, "invalid initial value")
    return builder, builder.begin_routine()


def run_tape(builder, routine, repeat_count=1):
    """Run the first routine and then `routine`, and return a function from a variable to its final value."""
    interpreter = Interpreter(builder.finish())
    interpreter.set_generator(np.random.default_rng(0))
    for block in builder.temporaries:  # so that a read before a write shows in the result
        interpreter.memory[builder.tape.offsets[block] :][: builder.tape.block_sizes[block]] = np.nan
    status = interpreter.run(builder.tape.routines[0]) or interpreter.run(routine, repeat_count)
    assert not status, builder.failures[status]

    def get_value(variable, representation_index=0):
        representation = get_stored_representations(variable, variable)[representation_index]
        return interpreter[builder._storage[representation]]

    return get_value


def get_kernel_names(routine):
    return [kernel.__name__ for kernel, _ in routine.calls]
