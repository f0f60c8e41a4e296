"""Utilities that query or evaluate the PyMC model itself, without lowering it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep

from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.reference import Point, ReferenceGraph


def get_free_name(var: Any, model: Any) -> str:
    """Return the name of a free variable.

    Parameters
    ----------
    var : Variable or str
        The random variable, its value variable, or the name of either.
    model : pymc.Model
        The model that contains it.

    Raises
    ------
    InvalidModelError
        If `var` is not a free variable of `model`.
    """
    variables_by_name = model.named_vars | {value.name: value for value in model.value_vars}
    rv = variables_by_name.get(var, var) if isinstance(var, str) else var
    for free_rv in model.free_RVs:
        if rv is free_rv or rv is model.rvs_to_values[free_rv]:
            return free_rv.name
    is_in_model = any(rv is named for named in variables_by_name.values())
    cause = "is not a free variable: it is observed, data or deterministic" if is_in_model else "is not in this model"
    raise InvalidModelError(f"`{getattr(var, 'name', None) or var}` {cause}.")


def compile_log_density(model: Any) -> Callable[[Point], float]:
    """Return a function from a point to the log density without Jacobians, or to -inf where evaluation fails."""
    graph = ReferenceGraph.from_terms(model, model.logp(jacobian=False, sum=False), [])

    def logp(point: Point) -> float:
        return sum((-np.inf if term is None else float(term) for term in graph.evaluate(point)), 0.0)

    return logp


def create_default_step(model: Any, value_vars: Sequence[Any]) -> CompoundStep:
    """Create the step methods that PyMC would assign to `value_vars`."""
    assigned = assign_step_methods(model)[1]
    selected = {method: [x for x in variables if x in value_vars] for method, variables in assigned.items()}
    steps = instantiate_steppers(model, [], selected)
    return CompoundStep(steps if isinstance(steps, list) else [steps])
