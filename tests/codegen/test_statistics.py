"""Statistics that a move declares are reset for each draw, and a chain reads them."""

from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import ONE, ZERO
from pymc_gibbs.kernels import elementwise
from pymc_gibbs.planner.schedule import build_schedule
from pymc_gibbs.runtime.chain import Chain
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules
from pymc_gibbs.updates.base import Move


def start_chain(lowering, schedule, sweep_count):
    chain = Chain(compile_schedules([StageSpec(schedule, sweep_count)]), np.random.default_rng(0))
    chain.start(lowering.initial_point)
    return chain


def test_statistic_accumulates_over_sweeps_of_one_draw():
    with pm.Model() as model:
        pm.Normal("x")

    def emit_counter(builder):
        call_count = builder.declare_statistics(("call_count",))
        builder.emit_call(elementwise.add, call_count, call_count, ONE.value)

    lowering = Lowering(model)
    schedule, counter = build_schedule(lowering.graph), Move(emit_counter, ZERO)
    (update,) = schedule.updates
    schedule = replace(schedule, updates=(replace(update, moves=(counter, *update.moves, counter)),))
    chain = start_chain(lowering, schedule, sweep_count=3)
    assert chain.get_statistic("call_count") == 0
    for _ in range(2):
        chain.advance()
        assert chain.get_statistic("call_count") == 6
