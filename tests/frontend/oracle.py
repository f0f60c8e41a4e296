"""Evaluate lowered expressions and PyTensor graphs at the same points."""

import numpy as np
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import Mode

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import add
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.interpreter import Interpreter


def build_evaluator(exprs, inputs, decoding=()):
    """Return a function from the values of `inputs` to those of `exprs`, which are (expression, length) pairs."""
    builder = TapeBuilder()
    routine, slots = builder.begin_routine(), [builder.get_storage(variable) for variable in inputs]
    for variable, value in decoding:
        builder.assign({variable: value}, f"{variable} is not finite")
    results = [builder.tape.allocate(length) for _, length in exprs]
    for result, (x, length) in zip(results, exprs, strict=True):
        if length:
            builder.emit_call(arrays.copy, result, builder.emit_expression(x, length))
    interpreter = Interpreter(builder.finish())

    def evaluate(*values):
        for slot, value in zip(slots, values, strict=True):
            interpreter[slot][:] = np.ravel(value)
        status = interpreter.run(routine)
        assert not status, builder.failures[status]
        return [interpreter[result].copy() for result in results]

    return evaluate


def compile_reference(model, outputs, optimizer="fast_compile"):
    function = compile_graph(model.value_vars, outputs, mode=Mode("py", optimizer), on_unused_input="ignore")
    return lambda point: function(**point)


def generate_points(model, start, count=5):
    """Yield random points near `start`. Integer values are perturbed in every second point."""
    rng = np.random.default_rng(0)
    for k in range(count):
        yield {
            name: x + rng.uniform(-0.8, 0.8, x.shape)
            if x.dtype.kind == "f"
            else x ^ k % 2 * rng.integers(2, size=x.shape)
            for name, x in start.items()
        }


def assert_same_density(model, rewrite=lambda graph: graph, optimizer="fast_compile"):
    """Assert that the factors sum to PyMC's log density plus a constant, and that each transform round-trips."""
    lowering = Lowering(model)
    graph = rewrite(lowering.graph)
    assert graph.unsupported_reasons == {}
    variables = [graph.free_variables[rv.name] for rv in model.free_RVs]
    density = add(-graph.log_jacobian, *(reduce_sum(factor.density, factor.row_count) for factor in graph.factors))
    untransformed = [(v.natural, int(np.prod(v.shape))) for v in variables]
    encoded = [(v.encoded, v.transformed_input.size) for v in variables]
    bounds = [(variable, variable.size) for variable in graph.get_state_variables(graph.free_variables)]
    inputs = [*(v.transformed_input for v in variables), *graph.labels]
    evaluate_actual = build_evaluator([(density, 1), *untransformed, *encoded, *bounds], inputs, graph.decoding)
    evaluate_expected = compile_reference(
        model, [model.logp(jacobian=False), *model.replace_rvs_by_values(model.free_RVs)], optimizer
    )

    differences = []
    for point in generate_points(model, lowering.initial_point):
        with np.errstate(all="ignore"):
            logp, *expected = evaluate_expected(point)
        input_values = [point[v.point_name] for v in variables]
        actual, *values = evaluate_actual(*input_values, *(np.zeros(label.size) for label in graph.labels))
        if graph.labels:
            actual = _marginalize_labels(
                lambda *z, input_values=input_values: evaluate_actual(*input_values, *z)[0][0], graph.labels
            )
        for value, expected_value in zip(values, [*expected, *input_values], strict=False):
            np.testing.assert_allclose(value, np.ravel(expected_value), rtol=1e-8, atol=1e-10)
        is_in_bounds = all(
            ((u.lower <= value) & (value <= u.upper)).all()
            for (u, _), value in zip(bounds, values[2 * len(variables) :], strict=False)
        )
        assert np.isfinite(logp) == (is_in_bounds and np.isfinite(actual).all())
        if np.isfinite(logp):
            differences.append(np.squeeze(actual) - logp)
    assert len(differences) > 1
    np.testing.assert_allclose(differences, differences[0], atol=1e-7, rtol=1e-9)
    return graph


def _marginalize_labels(log_density, labels):
    """Marginalize the conditionally independent `labels` one element at a time, relative to each mode."""
    state, log_correction = [np.ones(label.size) for label in labels], 0.0  # the second component has full support
    for z, label in zip(state, labels, strict=True):
        for element in range(z.size):
            logs = []
            for z[element] in range(int(label.upper) + 1):
                logs.append(np.fmax(log_density(*state), -np.inf))
            z[element] = np.argmax(logs)
            log_correction += np.logaddexp.reduce(logs) - max(logs)
    return log_density(*state) + log_correction
