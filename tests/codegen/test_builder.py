"""Assignments, conditionals and loops, against the same programs in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import StateVariable, concat, const, gather
from pymc_gibbs.ir.functions import cos, exp, less, log, sin
from pymc_gibbs.ir.linear import linear, reduce_sum
from pymc_gibbs.ir.op import POSITIVE
from pymc_gibbs.kernels import draws
from pymc_gibbs.kernels.abi import repeat_routine
from pymc_gibbs.kernels.interpreter import PythonCallback
from tests.codegen.tapes import create_builder, get_kernel_names, run_tape


def create_scalars(names):
    return [StateVariable(name, 1) for name in names]


def test_assign_swaps_values():
    a, b, c = create_scalars("abc")
    builder, routine = create_builder({a: 1, b: 2, c: 3})
    builder.assign({a: b, b: c, c: a}, "")
    get_value = run_tape(builder, routine)
    assert [get_value(x)[0] for x in (a, b, c)] == [2, 3, 1]
    assert get_kernel_names(routine).count("copy") == 1


def test_assign_reads_slice_before_overwriting_it():
    vector, tail = StateVariable("vector", 3), StateVariable("tail", 2)
    builder, routine = create_builder({vector: [1, 2, 3]})
    builder.assign({vector: -vector, tail: gather(vector, np.array([1, 2]))}, "")
    assert_array_equal(run_tape(builder, routine)(tail), [2, 3])


def test_assign_reads_value_before_storing_it_as_log():
    scale = StateVariable("scale", 1, POSITIVE)
    builder, routine = create_builder({scale: 2})
    builder.assign({scale: exp(scale)}, "")
    get_value = run_tape(builder, routine)
    assert_allclose([get_value(scale), get_value(scale, 1)], [[np.exp(2)], [2]])


def test_assign_copies_nothing_without_aliasing():
    a, b, c = create_scalars("abc")
    builder, routine = create_builder({})
    builder.assign({a: b, b: c, c: sin(a)}, "")
    assert "copy" not in get_kernel_names(routine)


def test_assign_invalidates_only_dependent_expressions():
    a, b, out = create_scalars(["a", "b", "out"])
    builder, routine = create_builder({a: 1, b: 2})
    builder.assign({a: sin(a) * cos(b)}, "")
    builder.assign({out: sin(a) * cos(b)}, "")
    assert_allclose(run_tape(builder, routine)(out), np.sin(np.sin(1) * np.cos(2)) * np.cos(2))
    assert [get_kernel_names(routine).count(name) for name in ("sin", "cos")] == [2, 1]


def test_value_from_skipped_branch_is_evaluated_again():
    a, out = create_scalars(["a", "out"])
    builder, routine = create_builder({a: 1})
    with builder.emit_if(less(a, const(0)), 0.5):
        builder.emit_expression(sin(a))
    builder.assign({out: sin(a)}, "")
    assert_allclose(run_tape(builder, routine)(out), np.sin(1))


@pytest.mark.parametrize("density", [0.05, 1.0])
def test_integer_matrix_is_converted_to_floats(density):
    rng = np.random.default_rng(0)
    matrix = rng.integers(1, 9, (20, 30)) * (rng.random((20, 30)) < density)
    x, out = StateVariable("x", 30), StateVariable("out", 20)
    builder, routine = create_builder({x: np.arange(30)})
    builder.assign({out: linear(x, sparse.csr_array(matrix))}, "")
    assert_array_equal(run_tape(builder, routine)(out), matrix @ np.arange(30))


@pytest.mark.parametrize("step_count", [0, 1, 25])
def test_counted_loop_carries_state(step_count):
    position, momentum, log_step = StateVariable("position", 2), StateVariable("momentum", 2), StateVariable("step", 1)
    builder, routine = create_builder({position: [1, 2], momentum: [0.5, -1], log_step: -2})
    builder.emit_expression(sin(position))  # must not be reused by later iterations
    with builder.emit_repeat(step_count, [position, momentum]):
        builder.assign({momentum: momentum - exp(log_step) * sin(position)}, "")
        builder.assign({position: position + exp(log_step) * momentum}, "")
    expected_position, expected_momentum = np.array([1.0, 2]), np.array([0.5, -1])
    for _ in range(step_count):
        expected_momentum -= np.exp(-2) * np.sin(expected_position)
        expected_position += np.exp(-2) * expected_momentum
    assert_allclose(run_tape(builder, routine)(position), expected_position)
    assert get_kernel_names(routine).count("exp") == 1


def test_counted_loop_rejects_undeclared_carried_variable():
    a, local = create_scalars(["a", "local"])
    builder, _ = create_builder({})
    with pytest.raises(ValueError, match=r"reads \['a'\] and then assigns"), builder.emit_repeat(2, []):
        builder.assign({local: sin(a)}, "")
        builder.assign({a: cos(local)}, "")


def test_counted_loop_draws_in_every_iteration():
    total, hit_count, same_count = create_scalars(["total", "hit_count", "same_count"])
    uniform = draw(draws.uniform, 1)
    condition = less(draw(draws.uniform, 1), const(0.5))
    builder, routine = create_builder({})
    with builder.emit_repeat(40, [total, hit_count, same_count]):
        builder.assign({total: total + uniform}, "")
        for counter in (hit_count, same_count):
            with builder.emit_if(condition, 0.5):
                builder.assign({counter: counter + 1}, "")
    get_value, expected = run_tape(builder, routine), np.random.default_rng(0).random((40, 2))
    assert_allclose(get_value(total), expected[:, 0].sum())
    assert get_value(hit_count) == get_value(same_count) == (expected[:, 1] < 0.5).sum()


def test_nested_kernel_loops_hoist_each_invariant_to_its_level():
    constant, outer, inner, total = create_scalars(["constant", "outer", "inner", "total"])
    builder, routine = create_builder({constant: 0.3})
    bodies, records = {}, []
    record = PythonCallback(lambda *values: records.append(np.concatenate(values)), "record")

    def create_emit(name, repeat_count):
        def emit(body, *results):
            bodies[name] = body
            builder.emit_call(repeat_routine, body, repeat_count)
            builder.emit_call(record, *results)

        return emit

    def emit_inner_statements():
        builder.assign({inner: inner + 1}, "")
        with builder.emit_if(less(const(1), inner), 0.5):
            builder.assign({total: total + exp(constant) * cos(outer) * sin(inner)}, "")

    def emit_outer_statements():
        builder.assign({outer: outer + 1, inner: const(0)}, "")
        builder.emit_loop(total, [inner, total], create_emit("inner", 3), emit_statements=emit_inner_statements)

    results = [2 * total, outer]
    builder.emit_loop(results, [outer, total], create_emit("outer", 2), emit_statements=emit_outer_statements)
    run_tape(builder, routine)
    first, second = np.cumsum(np.exp(0.3) * np.cos([1, 2]) * np.sin([2, 3]).sum())
    assert_allclose(np.concatenate(records), [first, second, 2 * second, 2])
    assert "exp" in get_kernel_names(routine) and "cos" in get_kernel_names(bodies["outer"])
    assert {"exp", "cos", "sin"}.isdisjoint(get_kernel_names(bodies["inner"]))  # sin is in the conditional


def test_unexpected_branch_keeps_its_invariants():
    a, b = create_scalars("ab")
    builder, routine = create_builder({})
    with builder.emit_repeat(2, [a]), builder.emit_if(less(a, b), probability=0):
        builder.assign({a: a + exp(b)}, "")
    assert get_kernel_names(routine) == ["repeat_routine"]


def test_kernel_loop_stores_values_and_reuses_its_body():
    position, out, scale = StateVariable("position", 1), StateVariable("out", 1), StateVariable("scale", 1, POSITIVE)
    builder, routine = create_builder({position: 0.5, scale: 9})
    builder.emit_loop(
        sin(scale), [position], lambda body, _: builder.emit_call(repeat_routine, body, 1), {scale: exp(position)}
    )
    builder.assign({out: sin(scale) + log(scale)}, "")
    get_value = run_tape(builder, routine)
    assert_allclose([get_value(scale)[0], get_value(out)[0]], [np.exp(0.5), np.sin(np.exp(0.5)) + 0.5])
    assert "sin" not in get_kernel_names(routine)


def test_kernel_loop_rejects_circular_values():
    position, x = create_scalars(["position", "x"])
    with pytest.raises(ValueError, match=r"definitions of \['x'\]"):
        create_builder({})[0].emit_loop(x, [position], print, {x: x + position})


@pytest.mark.parametrize("seed", range(40))
def test_random_program_matches_numpy(seed):
    """Expressions are drawn from a shared pool, so that cached values cross assignments, branches and loops."""
    rng = np.random.default_rng(seed)
    variables = [StateVariable(f"x{index}", 4) for index in range(4)]
    state = {variable: rng.normal(size=4) for variable in variables}
    builder, routine = create_builder(state)
    pool = [(variable, lambda variable=variable: state[variable]) for variable in variables]
    for _ in range(14):
        (x, f), (y, g) = (pool[index] for index in rng.integers(len(pool), size=2))
        halves = gather(x, np.array([2, 3])), gather(y, np.array([0, 1]))
        choices = [
            (sin(x), lambda f=f: np.sin(f())),
            (cos(x + 0.5 * y), lambda f=f, g=g: np.cos(f() + 0.5 * g())),
            (sin(x) * cos(y), lambda f=f, g=g: np.sin(f()) * np.cos(g())),
            (concat(*halves, sizes=[2, 2]), lambda f=f, g=g: np.r_[f()[2:], g()[:2]]),
        ]
        pool.append(choices[rng.integers(len(choices))])

    def emit_block(depth, assignable):
        statements = [emit_statement(depth, assignable) for _ in range(3)]
        return lambda: [run() for run in statements]

    def emit_statement(depth, assignable):
        kind = rng.choice(["assign", "if", "repeat"]) if depth else "assign"
        targets = [assignable[index] for index in rng.permutation(len(assignable))[: rng.integers(1, 4)]]
        sources = [pool[index] for index in rng.integers(len(pool), size=len(targets))]
        if kind == "assign":
            builder.assign({target: x for target, (x, _) in zip(targets, sources, strict=True)}, "not finite")
            return lambda: state.update(zip(targets, [f() for _, f in sources], strict=True))
        if kind == "if":
            with builder.emit_if(less(reduce_sum(sources[0][0], 4), const(1)), rng.choice([0, 0.5])):
                run = emit_block(depth - 1, assignable)
            return lambda: sources[0][1]().sum() < 1 and run()
        iteration_count = rng.integers(4)
        with builder.emit_repeat(iteration_count, targets):
            run = emit_block(depth - 1, targets)
        return lambda: [run() for _ in range(iteration_count)]

    run_reference = emit_block(3, variables)
    get_value = run_tape(builder, routine, repeat_count=2)
    run_reference()
    run_reference()
    assert_allclose([get_value(variable) for variable in variables], list(state.values()), atol=1e-9)
