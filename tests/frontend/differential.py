"""Compares the lowering of a model with PyMC's evaluation.

`python -m tests.frontend.differential START STOP [--compiled-interval N]` checks a range of seeds.

The comparison is the run-time guard's, so a difference is excused only where PyMC's own rounding error explains it.
"""

import argparse
import traceback
import warnings
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
from pymc.pytensorf import compile as compile_graph

from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.pymc_model import compile_log_density
from pymc_gibbs.frontend.reference import ReferenceGraph
from pymc_gibbs.ir.expr import ONE, StateVariable, add, sort_variables
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.model.factor import FactorKind
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.passes.compression import compress_rows
from pymc_gibbs.runtime import guard
from pymc_gibbs.runtime.trace import translate_recorded_values
from tests.frontend.oracle import build_evaluator
from tests.frontend.random_graphs import EXPRESSION_COUNT, build_random_model

POINT_RADII = (0.3, 0.7, 1e-3, 1.0, 2.0, 3.0, 6.0, 12.0)


class CompiledReferenceGraph(ReferenceGraph):
    """Takes its values from PyTensor's default mode, which `pm.sample` uses."""

    def __init__(self, model, outputs):
        super().__init__(model, outputs)
        self._function = compile_graph(model.value_vars, list(outputs), on_unused_input="ignore")

    def evaluate(self, point):
        return self._function(**point)


def draw_points(lowering, rng):
    """Yield points about the initial one, with each discrete variable inside its bounds, apart from `y`."""
    for radius in POINT_RADII:
        point = {}
        for variable in lowering.graph.free_variables.values():
            initial = lowering.initial_point[variable.point_name]
            value = initial + (radius + (initial.dtype.kind != "f")) * rng.uniform(-1, 1, initial.shape)
            if initial.dtype.kind != "f":
                value = np.round(value)
                if variable.name != "y" or rng.random() < 0.7:
                    value = np.clip(value, variable.natural.lower, variable.natural.upper)
            point[variable.point_name] = np.asarray(value, variable.point_dtype)
        yield point


def sum_constant_terms(factor):
    """Return the terms that regrouping drops, since no conditional depends on them. They can be infinite."""
    weight, terms = StateVariable("weight", 1), SufficientStatistics(factor.variables)
    terms.add_term(factor.density, factor.row_count, weight)
    return create_substitution({weight: ONE})(terms.compute_remainder([weight]))


def collect_factors(graph, rng):
    """Return `graph` with each factor regrouped by the functions of one of its variables, as an update evaluates it."""

    def collect(factor):
        if factor.kind is FactorKind.START or not factor.variables.isdisjoint(graph.labels) or not factor.variables:
            return factor
        variables = sort_variables(factor.variables)
        terms = SufficientStatistics([variables.pop(rng.integers(len(variables)))])
        terms.add_term(factor.density, factor.row_count)
        density = add(terms.compute_total(), terms.compute_remainder(variables), sum_constant_terms(factor))
        return replace(factor, row_count=1, kind=FactorKind.PLAIN, parts={"density": density}, mask=ONE)

    return replace(graph, factors=tuple(map(collect, graph.factors)))


def find_coloring_mismatch(graph, points):
    """Moving one color class must change the densities of its members by as much as it changes the total."""
    state_variables, variables = graph.get_state_variables(graph.free_variables), graph.free_variables.values()
    decode = build_evaluator(
        [(u, u.size) for u in state_variables], [v.transformed_input for v in variables], graph.decoding
    )
    try:
        first, second = (decode(*(point[v.point_name] for v in variables)) for point in points[:2])
    except AssertionError:  # a value is not finite
        return None
    labels = [np.zeros(label.size) for label in graph.labels]
    for index, variable in enumerate(state_variables):
        terms = SufficientStatistics([variable])
        for factor in graph.get_dependent_factors([variable]):
            terms.add_term(factor.density, factor.row_count)
        classes = compute_coloring(terms, variable)
        if classes.count == variable.size:
            continue
        members = classes.members[: classes.starts[1]]
        moved = [value.copy() for value in first]
        moved[index][members] = second[index][members]
        evaluate = build_evaluator(
            [(terms.compute_total(), 1), (classes.density, variable.size)], [*state_variables, *graph.labels]
        )
        (old_total, old), (new_total, new) = evaluate(*first, *labels), evaluate(*moved, *labels)
        actual, expected = (new - old)[members].sum(), (new_total - old_total).item()
        magnitude = np.abs([*old_total, *new_total, *old, *new]).max()
        if np.isfinite(expected) and not abs(actual - expected) <= 1e-6 + 1e-9 * magnitude:
            return f"a color class of `{variable.name}` changes the density by {actual}, expected {expected}"
    return None


def find_mismatch(model, seed=0, compiled=False):
    """Describe a disagreement with PyMC, or return None. `compiled` selects its default mode as the reference."""
    try:
        rng, lowering = np.random.default_rng(seed), Lowering(model)
    except InvalidModelError as error:
        return str(error) if np.isfinite(compile_log_density(model)(model.initial_point())) else None
    graph, points = lowering.graph, list(draw_points(lowering, rng))
    owned = set(graph.free_variables) - set(graph.unsupported_reasons)
    graphs = [graph, collect_factors(graph, rng), compress_rows(center_variables(graph, owned))]
    with mock.patch.object(guard, "ReferenceGraph", CompiledReferenceGraph if compiled else ReferenceGraph):
        densities = guard.DensityGuard(lowering, [SimpleNamespace(graph=x, owned=owned) for x in graphs])
        # With no terms, the values are compared at impossible points too.
        schedules = [SimpleNamespace(graph=x, owned=()) for x in graphs[::2]]
        values = guard.DensityGuard(lowering, schedules, translate_recorded_values(lowering, None, False)[0])
    mismatch = values.check_draws(points) or densities.check_draws(points) or densities.check_dispersed_points()
    return str(mismatch) if mismatch else find_coloring_mismatch(graph, points)


def check_seed(seed, compiled=False, expression_count=EXPRESSION_COUNT):
    """Describe a disagreement on the model of `seed` that PyTensor's default mode confirms, or return None."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        model = build_random_model(seed, expression_count)
        return (compiled or find_mismatch(model, seed) or None) and find_mismatch(model, seed, compiled=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--compiled-interval", type=int, default=10, help="use the default mode for every Nth seed")
    arguments, failure_count = parser.parse_args(), 0
    for seed in range(arguments.start, arguments.stop):
        try:
            failure = check_seed(seed, compiled=seed % arguments.compiled_interval == 0)
        except Exception:
            failure = traceback.format_exc(limit=-2)
        if failure:
            failure_count += 1
            print(f"seed {seed}: {failure}", flush=True)
    raise SystemExit(f"{failure_count} seeds failed" if failure_count else 0)
