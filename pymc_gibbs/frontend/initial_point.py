"""PyMC's initial point, in time that is linear in the number of variables."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_expression, make_initial_point_fn

from pymc_gibbs import config
from pymc_gibbs.frontend.tensor import UnsupportedError
from pymc_gibbs.frontend.translation import Translator


def compile_initial_point(model: Any, overrides: Mapping[str, Any] | None = None) -> Callable[[Any], dict[str, Any]]:
    """Return the equivalent of `pymc.initial_point.make_initial_point_fn`.

    PyMC compiles the point's graph, which takes cubic time for a chain of variables. For a model with many variables
    the graph is evaluated by constant folding instead, unless an initial value is random.

    Parameters
    ----------
    model : pymc.Model
    overrides : mapping, optional
        Initial values or strategies, by the name of a variable or of its value variable.

    Returns
    -------
    callable
        From a seed to a point in the transformed space.
    """
    if len(model.free_RVs) >= config.MIN_VECTORIZED_COUNT:
        with suppress(UnsupportedError), np.errstate(all="ignore"):
            point = _fold_initial_point(model, dict(overrides or {}))
            return lambda seed: {name: value.copy() for name, value in point.items()}
    return make_initial_point_fn(model=model, overrides=dict(overrides or {}))


def _fold_initial_point(model: Any, overrides: dict[Any, Any]) -> dict[str, np.ndarray]:
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values | convert_str_to_rv_dict(model, overrides),
        return_transformed=True,
    )
    translate = Translator()
    return {
        value.name: np.array(translate(graph).array, value.type.dtype)
        for value, graph in zip(model.value_vars, graphs, strict=True)
    }
