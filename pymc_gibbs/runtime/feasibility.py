"""Searches for values of the discrete variables at which the density is positive."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.frontend.pymc_model import Point
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, const
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.interpreter import Interpreter
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.passes.vectorization import vectorize_loops
from pymc_gibbs.updates.discrete.constraints import Constraint, find_constraints, match_constraints
from pymc_gibbs.updates.discrete.enumeration import build_enumeration_update
from pymc_gibbs.updates.slice import build_slice_update

_MIN_PENALTY, _MAX_PENALTY = 1.5, 30.0  # in log units for each violation: from a random walk to a greedy search
_CYCLE_LENGTHS = (8, 16, 32, 64, 128)  # sweeps of each annealing cycle
_MAX_SEARCH_COST = 5e8  # modeled nanoseconds after which no further cycle starts
_START_ATTRACTION = 0.2  # in log units for each step, so that an unbounded count stays near its feasible boundary
_PRIOR_PENALTY_RATIO = 10.0  # at the end of a failed search, so that the remaining violations are of observations
_MIN_POSSIBLE_LOG_DENSITY = -1e300


class FeasibilitySearch:
    """Simulated annealing of discrete variables on the violations of their constraints, with all others fixed.

    Parameters
    ----------
    graph : FactorGraph
        The lowered model.
    names : collection of str
        The discrete free variables that may change.
    """

    def __init__(self, graph: FactorGraph, names: Collection[str]) -> None:
        graph, builder = vectorize_loops(graph, names), TapeBuilder()
        variables = graph.get_state_variables(names)
        variables += graph.find_labels(variables)
        prior_penalty, data_penalty = StateVariable("prior_penalty", 1), StateVariable("data_penalty", 1)
        factors, violations = [], []
        for factor in graph.get_dependent_factors(variables):
            penalty = prior_penalty if factor.origin.name in graph.free_variables else data_penalty
            for violation in map(_measure_violation, match_constraints([factor], variables, only_strict=True)):
                factors.append(_create_factor(factor, -penalty * violation))
                violations.append(reduce_sum(violation, violation.size))
        constrained = {x: factor for factor in factors for x in factor.variables}
        variables = [x for x in variables if x in constrained]
        starts = {StateVariable(x.name, x.size): x for x in variables if x.upper - x.lower >= config.MAX_SMALL_SUPPORT}
        factors += [_create_factor(constrained[x], -_START_ATTRACTION * f.absolute(x - u)) for u, x in starts.items()]
        relaxed = FactorGraph({}, tuple(factors), ())

        self._decode = builder.begin_routine()
        for variable, value in (*graph.decoding, *starts.items()):
            builder.assign({variable: value}, "")
        self._sweep, sliced = builder.begin_routine(), set(starts.values())
        for x in variables:
            update = (
                build_slice_update(relaxed, [x], "") if x in sliced else build_enumeration_update(relaxed, x, math.inf)
            )
            update.emit(builder)
        self._measure, self._total = builder.begin_routine(), builder.tape.allocate(1)
        builder.emit_call(arrays.copy, self._total, builder.emit_expression(add(*violations)))
        self._encode, self._changed = builder.begin_routine(), [graph.free_variables[name] for name in names]
        builder.assign({v.transformed_input: v.encoded for v in self._changed}, "")
        self._slots = {v.point_name: builder.get_storage(v.transformed_input) for v in graph.free_variables.values()}
        self._penalties = [builder.get_storage(penalty) for penalty in (prior_penalty, data_penalty)]
        self._tape = builder.finish()

    def run(self, point: Point, rng: np.random.Generator) -> tuple[Point, bool]:
        """Return a point near `point`, and whether it is feasible. If not, it violates observations before priors."""
        interpreter = Interpreter(self._tape)
        interpreter.set_generator(rng)
        for name, slot in self._slots.items():
            interpreter[slot][:] = np.ravel(point[name])
        if interpreter.run(self._decode):
            return point, False

        def is_feasible() -> bool:
            return not interpreter.run(self._measure) and not interpreter[self._total][0]

        for penalties in self._list_penalties():
            if is_feasible():
                break
            for buffer, penalty in zip(self._penalties, penalties, strict=True):
                interpreter[buffer][0] = penalty
            if interpreter.run(self._sweep):
                return point, False
        interpreter.run(self._encode)
        values = {
            v.point_name: interpreter[self._slots[v.point_name]].reshape(v.point_shape).astype(v.point_dtype)
            for v in self._changed
        }
        return {**point, **values}, is_feasible()

    def _list_penalties(self) -> Sequence[tuple[float, float]]:
        """Return the penalties of priors and of observations for each sweep."""
        penalties: list[tuple[float, float]] = []
        for length in _CYCLE_LENGTHS:
            if len(penalties) * self._sweep.cost < _MAX_SEARCH_COST:
                penalties += [(penalty, penalty) for penalty in np.geomspace(_MIN_PENALTY, _MAX_PENALTY, length)]
        return penalties + [(_PRIOR_PENALTY_RATIO * _MAX_PENALTY, _MAX_PENALTY)] * _CYCLE_LENGTHS[0]


def create_feasibility_search(graph: FactorGraph, names: Iterable[str]) -> FeasibilitySearch | None:
    """Return a search over the discrete variables among `names`, or None if all their values are possible."""
    names = [name for name in names if name not in graph.unsupported_reasons]
    names = [name for name in names if any(x.discrete for x in graph.free_variables[name].state_variables)]
    has_constraints = bool(find_constraints(graph, graph.get_state_variables(names), only_strict=True))
    return FeasibilitySearch(graph, names) if has_constraints else None


def repair_point(graph: FactorGraph, names: Iterable[str], point: Point, rng: np.random.Generator) -> Point:
    """Return `point`, with the discrete variables among `names` moved to possible values as far as a search can."""
    search = create_feasibility_search(graph, names)
    return search.run(point, rng)[0] if search else point


def _create_factor(source: Factor, density: Expr) -> Factor:
    return Factor(source.origin, density.size, FactorKind.PLAIN, {"density": density})


def _measure_violation(constraint: Constraint) -> Expr:
    """Return 0 for each possible row, and for any other its distance from the constraint, or at least 1."""
    function, distance = constraint.function, ZERO
    if constraint.difference is not None:
        distance = f.absolute(constraint.difference)
    elif function.op is f.require and function.args[0].op in (f.less, f.less_equal):
        distance = function.args[0].args[0] - function.args[0].args[1]
    return f.less(constraint.weight * function, const(_MIN_POSSIBLE_LOG_DENSITY)) * f.maximum(distance, ONE)
