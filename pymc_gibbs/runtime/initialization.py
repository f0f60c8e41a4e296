"""Initial points of chains: PyMC's initial point, randomized in the variables that `initvals` does not set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.initial_point import compile_initial_point
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.pymc_model import Point, compile_log_density, get_free_name
from pymc_gibbs.frontend.reference import ReferenceGraph
from pymc_gibbs.model.factor_graph import FreeVariable
from pymc_gibbs.runtime.feasibility import create_feasibility_search

_JITTER_ATTEMPTS = 10


@dataclass(frozen=True)
class ChainInit:
    """One chain's seed and initial point, the names of the values to jitter, and random values of discrete ones."""

    seed: np.ndarray
    point: Point
    jittered: Sequence[str]
    dispersed: Point

    def create_generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self.seed))

    def find_jittered_point(self, rng: np.random.Generator, is_possible: Callable[[Point], bool]) -> Point | None:
        """Return the first jittered point for which `is_possible` holds, or None. `dispersed` is tried first."""
        for discrete_values in (self.dispersed, {}) if self.dispersed else ({},):
            for _ in range(_JITTER_ATTEMPTS if self.jittered else bool(discrete_values)):
                jittered_values = {
                    name: self.point[name] + rng.uniform(-1, 1, self.point[name].shape) for name in self.jittered
                }
                if is_possible(point := {**self.point, **discrete_values, **jittered_values}):
                    return point
        return None


def create_chain_inits(lowering: Lowering, initvals: Any, rngs: Sequence[np.random.Generator]) -> list[ChainInit]:
    """Return one `ChainInit` for each generator in `rngs`.

    Parameters
    ----------
    lowering : Lowering
    initvals : mapping, sequence of mappings, or None
        As in `pm.sample`: for all chains, or for each chain.
    rngs : sequence of Generator

    Raises
    ------
    ValueError
        If a sequence of `initvals` does not have one entry per chain, or a value has the wrong shape.
    """
    if initvals is None or isinstance(initvals, Mapping):
        return list(map(_build_init_factory(lowering, initvals or {}), rngs))
    if len(initvals) != len(rngs):
        raise ValueError(f"initvals is a list of {len(initvals)}, but there are {len(rngs)} chains.")
    return [
        _build_init_factory(lowering, chain_initvals or {})(rng)
        for chain_initvals, rng in zip(initvals, rngs, strict=True)
    ]


def convert_to_initvals(model: Any, inits: Sequence[ChainInit]) -> list[dict[str, np.ndarray]]:
    """Return jittered `initvals` for `pm.sample`, which does not jitter when it is given a step."""
    logp, evaluate_natural_values = (
        compile_log_density(model),
        ReferenceGraph.from_terms(model, [], model.free_RVs).evaluate,
    )
    points = (
        init.find_jittered_point(init.create_generator(), lambda x: np.isfinite(logp(x))) or init.point
        for init in inits
    )
    return [
        dict(zip((rv.name for rv in model.free_RVs), evaluate_natural_values(point), strict=True)) for point in points
    ]


def _build_init_factory(lowering: Lowering, initvals: Mapping[Any, Any]) -> Callable[[np.random.Generator], ChainInit]:
    variables = lowering.graph.free_variables
    specified: set[Any] = set()
    overrides = {}
    for key, value in initvals.items():
        variable = variables[get_free_name(key, lowering.model)]
        name = getattr(key, "name", key)
        overrides[name] = _broadcast_initial_value(
            name, value, variable.shape if name == variable.name else variable.point_shape
        )
        specified |= variable.encoded.variables | variable.natural.variables
    unspecified = [v for v in variables.values() if specified.isdisjoint(v.state_variables)]
    jittered = [v.point_name for v in unspecified if "float" in v.dtype]
    disperse = _build_dispersal(lowering, [v for v in unspecified if "float" not in v.dtype])
    # PyMC takes no array for a variable of `pymc.dims`, so those are put into its point afterwards.
    model = lowering.model
    dims_overrides = {
        name: overrides.pop(name)
        for name, value in list(overrides.items())
        if isinstance(value, np.ndarray) and has_named_dims(model[get_free_name(name, model)])
    }
    initial_point = compile_initial_point(model, overrides) if overrides else lowering.draw_initial_point
    encoders = [_build_value_encoder(model, name, value) for name, value in dims_overrides.items()]

    def create_init(rng: np.random.Generator) -> ChainInit:
        seed = rng.integers(2**63, size=3)
        with np.errstate(all="ignore"):  # an initial value can be random, as with `initval="prior"`
            point = initial_point(rng.integers(2**30))
        for encode in encoders:
            point |= encode(point)
        repaired, dispersed = disperse(point, rng)
        return ChainInit(seed, repaired, jittered, dispersed)

    return create_init


def _build_dispersal(
    lowering: Lowering, variables: Sequence[FreeVariable]
) -> Callable[[Point, np.random.Generator], tuple[Point, Point]]:
    """Return a function that gives a point, and random feasible values of the discrete `variables`.

    If it finds none, it repairs the point itself, as far as it can.
    """
    model, search = lowering.model, create_feasibility_search(lowering.graph, [v.name for v in variables])
    variables = [v for v in variables if v.name not in lowering.graph.unsupported_reasons]
    randomized = [
        v for v in variables if v.natural in v.state_variables and model.rvs_to_initial_values[model[v.name]] is None
    ]

    def disperse(point: Point, rng: np.random.Generator) -> tuple[Point, Point]:
        values = {v.point_name: _draw_discrete_value(v, point[v.point_name], rng) for v in randomized}
        dispersed: Point = {**point, **values}
        if search is not None:
            dispersed, is_feasible = search.run(dispersed, rng)
            if not is_feasible:
                return search.run(point, rng)[0], {}
        return point, {v.point_name: dispersed[v.point_name] for v in variables}

    return disperse


def _draw_discrete_value(variable: FreeVariable, value: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw uniformly from a small support. In a large one, go at most halfway to the nearer bound, or to zero."""
    lower, upper = np.ceil(variable.natural.lower), np.floor(variable.natural.upper)
    if upper - lower >= config.MAX_SMALL_SUPPORT:
        margin = np.minimum(value - lower, upper - value)
        radius = 1 + np.where(margin < np.inf, margin, abs(value)).clip(0) // 2
        lower, upper = np.clip(value - radius, lower, upper), np.clip(value + radius, lower, upper)
    return np.asarray(lower + np.floor(rng.random(value.shape) * (upper - lower + 1)), value.dtype)


def has_named_dims(rv: Any) -> bool:
    """Return whether `rv` is a variable of `pymc.dims`."""
    return hasattr(rv.type, "dims")


def _build_value_encoder(model: Any, name: str, value: np.ndarray) -> Callable[[Point], Point]:
    """Return a function of a point that gives the entry at which the variable or value variable `name` is `value`."""
    rv = model[get_free_name(name, model)]
    point_name, transform = model.rvs_to_values[rv].name, model.rvs_to_transforms[rv]
    if name == point_name:
        return lambda point: {point_name: value}
    graph = transform.forward(rv.type.make_constant(value.astype(rv.type.dtype)), *rv.owner.inputs)
    evaluate = ReferenceGraph.from_terms(model, [], [graph]).evaluate
    return lambda point: {point_name: evaluate(point)[0]}


def _broadcast_initial_value(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, str) or hasattr(value, "owner"):  # one of PyMC's strategies, or a graph
        return value
    try:
        return np.broadcast_to(np.asarray(value, float), shape).copy()
    except ValueError:
        raise InvalidModelError(
            f"The initial value of `{name}` must be numbers of shape {shape}, but has shape {np.shape(value)}."
        ) from None
