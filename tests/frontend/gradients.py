"""Compares the gradient of a lowered density with PyMC's. `python -m tests.frontend.gradients START STOP` checks seeds.

PyMC's `dlogp` is the reference. Where it is missing, unstable, or taken at a kink, a finite difference is.
"""

import sys
import warnings

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.utils import MethodNotDefined

from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.autodiff import compute_gradients
from pymc_gibbs.ir.calls import is_python_callback
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.updates.discrete.enumeration import sum_out_labels
from tests.frontend.differential import draw_points
from tests.frontend.oracle import build_evaluator, compile_reference
from tests.frontend.random_graphs import EXPRESSION_COUNT, build_random_model

RELATIVE_TOLERANCE = 1e-5


def build_unconstrained_density(graph):
    """Return the log density without Jacobians, with labels summed out, as a function of PyMC's value variables."""
    density = sum_out_labels(graph.factors, graph.labels) - graph.log_jacobian
    for variable, value in reversed(graph.decoding):
        density = create_substitution({variable: value})(density)
    return density


def compile_reference_gradient(model):
    """Return a function from a point to PyMC's flat gradient, which is NaN if PyTensor has none."""
    variables = model.continuous_value_vars
    try:
        gradients = pt.grad(model.logp(jacobian=False), variables, disconnected_inputs="ignore")
    except MethodNotDefined, NullTypeGradError, NotImplementedError:
        gradients = [pt.full_like(x, np.nan) for x in variables]
    evaluate = compile_reference(model, gradients)
    return lambda point: np.concatenate([np.ravel(x) for x in evaluate(point)])


def compute_difference_interval(evaluate, point, name, index):
    """Return an interval that contains the derivative: the hull of the one-sided differences and their errors."""
    slopes, center = [], evaluate(point)
    for step in (-1e-6, 1e-6):
        value = point[name].copy()
        value.flat[index] += step
        slopes.append((evaluate(point | {name: value}) - center) / step)
    error = 1e-8 * abs(center) + RELATIVE_TOLERANCE * (1 + np.abs(slopes).min())
    return (min(slopes) - error, max(slopes) + error) if np.isfinite(slopes).all() else (-np.inf, np.inf)


def compare_gradients(model, seed=0):
    """Return the number of derivatives that equal PyMC's, and a description of each that matches no reference."""
    try:
        lowering = Lowering(model)
    except InvalidModelError:
        return 0, []
    graph, density = lowering.graph, build_unconstrained_density(lowering.graph)
    if graph.unsupported_reasons or any(map(is_python_callback, walk([density]))) or not model.continuous_value_vars:
        return 0, []
    inputs = {variable.point_name: variable.transformed_input for variable in graph.free_variables.values()}
    continuous = {x.name: inputs[x.name] for x in model.continuous_value_vars}
    gradients = compute_gradients(density, list(continuous.values()))
    lengths = [x.size for x in continuous.values()]
    evaluate = build_evaluator([(density, 1), *zip(gradients, lengths, strict=True)], list(inputs.values()))
    compute_expected = compile_reference_gradient(model)

    def evaluate_density(point):
        return evaluate(*map(point.get, inputs))[0].item()

    match_count, mismatches = 0, []
    coordinates = [(name, index) for name, x in continuous.items() for index in range(x.size)]
    for point in draw_points(lowering, np.random.default_rng(seed)):
        value, *gradient = evaluate(*map(point.get, inputs))
        if not abs(value) < 1e100:
            continue
        for coordinate, actual, expected in zip(
            coordinates, np.concatenate(gradient), compute_expected(point), strict=True
        ):
            if np.isfinite(actual) and np.isclose(actual, expected, rtol=RELATIVE_TOLERANCE):
                match_count += 1
                continue
            lower, upper = compute_difference_interval(evaluate_density, point, *coordinate)
            if not lower <= actual <= upper and lower > -np.inf:
                mismatches.append(f"{coordinate}: got {actual}, expected {expected} or [{lower}, {upper}] at {point}")
    return match_count, mismatches


def find_gradient_mismatches(seed, expression_count=EXPRESSION_COUNT):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return compare_gradients(build_random_model(seed, expression_count), seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        match_count, mismatches = find_gradient_mismatches(seed)
        print(f"seed {seed}: {match_count} matches, {len(mismatches)} mismatches", *mismatches[:1], flush=True)
