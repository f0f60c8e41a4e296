"""Temporaries share memory, and everything that must persist keeps its own."""

import numpy as np
import pymc as pm
from numpy.testing import assert_allclose, assert_array_equal

import pymc_gibbs as pg
from pymc_gibbs.codegen import builder as builder_module
from pymc_gibbs.ir.calls import Workspace, draw_gamma
from pymc_gibbs.ir.expr import StateVariable, const
from pymc_gibbs.ir.functions import cos, less, sin
from pymc_gibbs.kernels.abi import repeat_routine, run_if
from pymc_gibbs.kernels.interpreter import PythonCallback
from tests.codegen.tapes import create_builder, run_tape


def test_chain_of_temporaries_uses_two_buffers():
    x = y = StateVariable("x", 1000)
    builder, routine = create_builder({x: 1})
    expected = 1.0
    for _ in range(50):
        y, expected = cos(y), np.cos(expected)
    builder.assign({x: y}, "")
    assert builder.tape.size > 51_000
    assert_allclose(run_tape(builder, routine)(x), expected)
    assert builder.tape.size < 3100


def test_scratch_workspaces_are_reused():
    x = StateVariable("x", 1000)
    builder, routine = create_builder({})
    for _ in range(10):
        builder.assign({x: draw_gamma(1000, const(2))}, "")
    assert run_tape(builder, routine)(x).min() > 0
    assert builder.tape.size < 3100


def test_other_workspaces_start_as_zeros_and_persist():
    x, counts = StateVariable("x", 1), []

    def count_call(workspace):
        counts.append(workspace[0])
        workspace += 1

    builder, routine = create_builder({})
    builder.assign({x: cos(sin(x))}, "")
    builder.emit_call(PythonCallback(count_call, "count_call"), Workspace(1))
    run_tape(builder, routine, repeat_count=3)
    assert counts == [0, 1, 2]


def test_results_of_loop_body_persist_when_kernel_skips_it():
    position, x, out, sweep_count = (StateVariable(name, 1) for name in ("position", "x", "out", "sweep_count"))
    builder, routine = create_builder({position: 0.5})
    is_first_sweep = builder.emit_expression(less(sweep_count, const(1)))
    builder.emit_loop(
        cos(sin(x)), [position], lambda body, _: builder.emit_call(run_if, is_first_sweep, body), {x: 2 * position}
    )
    builder.assign({out: 3 * sin(x)}, "")
    builder.assign({sweep_count: 1 + sin(sweep_count) * cos(sweep_count) * cos(out) ** 2}, "")
    assert_allclose(run_tape(builder, routine, repeat_count=2)(out), 3 * np.sin(1))


def test_temporary_survives_call_of_another_routine():
    x, y, out = (StateVariable(name, 1) for name in ("x", "y", "out"))
    builder, callee = create_builder({x: 1})
    builder.assign({y: cos(y)}, "")
    caller = builder.begin_routine()
    builder.emit_expression(sin(x))
    builder.emit_call(repeat_routine, callee, 1)
    builder.assign({out: sin(x)}, "")
    assert_allclose(run_tape(builder, caller)(out), np.sin(1))


def test_reuse_changes_no_draw(monkeypatch):
    rng = np.random.default_rng(0)
    group = rng.integers(20, size=200)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("sd"), shape=20)
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=effect[group], sigma=1, observed=rng.normal(size=200))
        pm.Poisson("counts", pm.Weibull("rate", 2, 1), observed=[1, 3])

    def sample_with_tape_size():
        step = pg.Gibbs(model=model)
        idata = pg.sample(50, tune=50, chains=1, random_seed=1, quiet=True, model=model, step=step)
        compiled = step.chain.compiled
        return idata.posterior, compiled.tape.size - sum(buffer.size for buffer in compiled.adapted)

    actual, size = sample_with_tape_size()
    monkeypatch.setattr(builder_module, "reuse_buffers", lambda *arguments: None)
    expected, size_without_reuse = sample_with_tape_size()
    assert size < size_without_reuse / 2
    for name in expected:
        assert_array_equal(actual[name], expected[name])
