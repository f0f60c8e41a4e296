"""Compares the lowered density, and the values that a trace records, with PyMC's own evaluation at run time.

Each term of the model (a variable's density or a Potential) is compared separately, so that a large term cannot hide
an error in a small one. The lowered terms omit constants, so they must differ from PyMC's by the same amount at every
point. A difference that PyMC's own rounding error explains is no mismatch.
"""

import gc
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.reference import (
    Point,
    ReferenceGraph,
    RoundingError,
    build_log_densities,
    select_representatives,
)
from pymc_gibbs.frontend.tensor import Tensor
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ZERO, Expr, add, const
from pymc_gibbs.ir.linalg import inverse
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.interpreter import Interpreter
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph, FreeVariable
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.updates.discrete.enumeration import sum_out_labels

MAX_CHECKED_COUNT = 64  # of terms, and of recorded values
# Of the dispersed points about the initial point, in transformed coordinates. None is 0, since the initial point can
# be a tie of probability zero, such as `x == 0`, which the simplifications ignore.
_RADII = (1e-3, 0.5, 1.5, 4.0, 12.0)
_MAX_ABSOLUTE_RADIUS = 2.0  # a larger one is scaled by the magnitude of an untransformed variable
_RELATIVE_UNIT = 0.125  # of that magnitude, so that the largest radius reaches past zero
_MAX_UNIFORM_SUPPORT = 1_000_000  # up to which a discrete variable is drawn uniformly between its bounds
_ABSOLUTE_TOLERANCE = 5e-4  # of a log density
_RELATIVE_TOLERANCE = 1e-6  # PyTensor folds some constants in float32
_ROUNDING_ERROR_MULTIPLE = 100  # two algorithms, each with an error that four perturbations may underestimate
_MAX_CONDITION_NUMBER = 1e9  # below which rounding a matrix changes its log determinant by less than 1e-6
_MIN_LOG_DENSITY = -1e100  # below which either evaluation may have overflowed


@dataclass(frozen=True)
class Mismatch:
    """A disagreement with PyMC. If it is not `in_density`, it is in a Deterministic, and the draws are valid."""

    name: str
    in_density: bool
    detail: str

    def __str__(self) -> str:
        subject = "log density" if self.in_density else "value"
        return f"the compiled {subject} of `{self.name}` disagrees with PyMC's ({self.detail})"


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """PyTensor's rewrites allocate enough objects to trigger a full collection, which costs as much as the check."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class DensityGuard:
    """Checks the terms that the schedules' variables appear in, and the `recorded` values.

    Parameters
    ----------
    lowering : Lowering
    schedules : sequence of Schedule
        Each has its own rewritten density.
    recorded : mapping from names to Tensor, optional
        The values of the trace. Those of the model's variables and Deterministics are checked.
    """

    @_pause_garbage_collection()
    def __init__(
        self, lowering: Lowering, schedules: Sequence[Schedule], recorded: Mapping[str, Tensor] | None = None
    ) -> None:
        model, owned = lowering.model, {name for schedule in schedules for name in schedule.owned}
        terms = [term for term, parents in lowering.term_parents.items() if not parents.isdisjoint(owned)]
        log_densities = build_log_densities(model, select_representatives(terms, MAX_CHECKED_COUNT))
        tensors = {
            name: tensor for name, tensor in (recorded or {}).items() if name in model.named_vars and tensor.size
        }
        variables = select_representatives([model[name] for name in tensors], MAX_CHECKED_COUNT)
        values = [tensors[str(x.name)] for x in variables]
        for jacobian in lowering.jacobian_graphs:  # the comparison of the densities excludes them
            if jacobian.name in log_densities:
                variables.append(jacobian)
                values.append(lowering.translate(jacobian))
        self._term_names = list(log_densities)
        parents = {str(term.name): names for term, names in lowering.term_parents.items()}
        term_parents = {name: parents[name] for name in self._term_names}
        self._recorded = [
            (str(x.name), x.name in lowering.graph.free_variables, "float" in x.type.dtype) for x in variables
        ]
        self._reference = ReferenceGraph.from_terms(model, log_densities.values(), variables)
        # The rows of a merged factor are not attributed to terms, so the graph before vectorization is checked.
        graphs = [lowering.graph if schedule.graph.is_vectorized else schedule.graph for schedule in schedules]
        self._evaluators = [_LoweredEvaluator(graph, term_parents, values) for graph in graphs]
        self._dispersed_points = list(_disperse_points(lowering))
        # For each schedule and term, the points so far at which both densities are finite.
        self._comparisons: dict[tuple[int, int], list[_Comparison]] = {}

    def check_dispersed_points(self) -> Mismatch | None:
        """Check at points far from the posterior, which alone can reveal a support that was wrongly cut."""
        return self._check(self._dispersed_points, are_draws=False)

    def check_draws(self, points: Iterable[Point]) -> Mismatch | None:
        """Check at points that a chain has visited, against each other and against the earlier points."""
        return self._check(points, are_draws=True)

    def _check(self, points: Iterable[Point], are_draws: bool) -> Mismatch | None:
        references = [_ReferencePoint(self._reference, point) for point in points]
        mismatches = [
            mismatch
            for reference in references
            for index in range(len(self._evaluators))
            for mismatch in self._compare(index, reference, are_draws)
        ]
        return max(mismatches, key=lambda mismatch: mismatch.in_density, default=None)

    def _compare(self, schedule_index: int, reference: _ReferencePoint, is_draw: bool) -> Iterator[Mismatch]:
        result = self._evaluators[schedule_index].evaluate(reference.point)
        if result is None:
            return
        densities, start_conditions, is_defined, values = result
        is_possible = True
        for index, name in enumerate(self._term_names):
            # No update enforces the start conditions, so a draw must not have left them.
            actual = _normalize(densities[index] + (0.0 if is_draw else start_conditions[index]))
            is_possible &= actual > -np.inf and is_defined[index]
            if is_defined[index] and reference.values[index] is not None:
                comparisons = self._comparisons.setdefault((schedule_index, index), [])
                if detail := _compare_densities(_Comparison(actual, reference, index), comparisons):
                    yield Mismatch(name, True, detail)
        for offset, (name, is_free, is_float) in enumerate(self._recorded if is_possible else ()):
            if detail := _compare_values(values[offset], reference, len(self._term_names) + offset, is_float):
                yield Mismatch(name, is_free, detail)


class _ReferencePoint:
    """PyMC's values at a point. Their rounding errors are estimated only if they are needed."""

    def __init__(self, graph: ReferenceGraph, point: Point) -> None:
        self._graph, self.point, self.values = graph, point, graph.evaluate(point)

    @cached_property
    def errors(self) -> list[RoundingError]:
        return self._graph.estimate_rounding_errors(self.point)


@dataclass(frozen=True)
class _Comparison:
    """The lowered log density `actual` of the term with this `index`, paired with PyMC's."""

    actual: float
    reference: _ReferencePoint
    index: int

    @property
    def expected(self) -> float:
        return _normalize(self.reference.values[self.index])

    @property
    def error(self) -> RoundingError:
        return self.reference.errors[self.index]


def _normalize(log_density: Any) -> float:
    """Map a NaN or overflowed log density to -inf, since no sampler moves to such a point."""
    return float(log_density) if _MIN_LOG_DENSITY < log_density < -_MIN_LOG_DENSITY else -np.inf


def _compare_densities(new: _Comparison, earlier: list[_Comparison]) -> str:
    """Describe a mismatch, or return an empty string. `new` joins `earlier` if both its densities are finite."""
    if -np.inf in (new.actual, new.expected):
        if new.actual == new.expected or new.error.is_unstable or new.error.magnitude == np.inf:
            return ""
        return f"at one point it is {new.actual:.6g}, and PyMC's is {new.expected:.6g}"
    for old in earlier:
        actual, expected = new.actual - old.actual, new.expected - old.expected
        magnitude = max(abs(new.expected), abs(old.expected)) + 1e-3 * max(abs(new.actual), abs(old.actual))
        excess = abs(actual - expected) - _ABSOLUTE_TOLERANCE - _RELATIVE_TOLERANCE * (abs(expected) + 0.1 * magnitude)
        if excess > 0 and excess > _ROUNDING_ERROR_MULTIPLE * (new.error.magnitude + old.error.magnitude):
            return f"between two points it changes by {actual:.6g}, and PyMC's by {expected:.6g}"
    earlier.append(new)
    return ""


def _compare_values(actual: np.ndarray, reference: _ReferencePoint, index: int, is_float: bool) -> str:
    if (value := reference.values[index]) is None:
        return ""
    expected = np.ravel(value).astype(float)
    if expected.size != actual.size:
        return f"it has {actual.size} elements, and PyMC's has {expected.size}"
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    rtol, atol = (_RELATIVE_TOLERANCE, 1e-12 * scale + 1e-300) if is_float else (1e-15, 0.0)
    differs = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    if differs.any():
        error = reference.errors[index]
        with np.errstate(all="ignore"):
            is_explained = abs(actual - expected) <= _ROUNDING_ERROR_MULTIPLE * error.magnitude.ravel()
        is_explained |= np.isinf(error.magnitude.ravel()) | (error.is_unstable & ~np.isfinite(actual + expected))
        differs &= ~is_explained
    first = differs.argmax()
    return f"at one point it is {actual[first]:.9g}, and PyMC's is {expected[first]:.9g}" if differs.any() else ""


class _LoweredEvaluator:
    """A tape from a point to the log density of each term in `term_parents`, and to the `recorded` values."""

    def __init__(self, graph: FactorGraph, term_parents: Mapping[str, set[str]], recorded: Sequence[Tensor]) -> None:
        builder, factors = TapeBuilder(), {name: list[Factor]() for name in term_parents}
        for factor in graph.factors:
            factors.get(factor.origin.name, []).append(factor)
        self._routine = builder.begin_routine()
        for variable, value in graph.decoding:
            builder.assign({variable: value}, "")
        rows = zip(*(_build_term(graph, name, factors[name], term_parents[name]) for name in term_parents), strict=True)
        exprs = [(x, 1) for row in rows for x in row] + [(graph.apply_rewrites(x.expr), x.size) for x in recorded]
        self._outputs = [builder.tape.allocate(size) for _, size in exprs]
        for buffer, (x, size) in zip(self._outputs, exprs, strict=True):
            builder.emit_call(arrays.copy, buffer, builder.emit_expression(x, size))
        self._slots = {v.point_name: builder.get_storage(v.transformed_input) for v in graph.free_variables.values()}
        self._tape, self._term_count = builder.finish(), len(term_parents)

    def evaluate(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]] | None:
        """Return the three results of `_build_term` for each term and the recorded values, if the point decodes."""
        interpreter = Interpreter(self._tape)
        for name, slot in self._slots.items():
            interpreter[slot][:] = np.ravel(point[name])
        if interpreter.run(self._routine):
            return None
        outputs = [interpreter[buffer] for buffer in self._outputs]
        densities, start_conditions, is_defined = np.reshape(outputs[: 3 * self._term_count], (3, self._term_count))
        return densities, start_conditions, is_defined > 0, outputs[3 * self._term_count :]


def _build_term(
    graph: FactorGraph, name: str, factors: Sequence[Factor], parent_names: set[str]
) -> tuple[Expr, Expr, Expr]:
    """Return a term's log density, that of its start conditions, and whether the lowered form applies at the point.

    It does not apply where a clamp is active, where a matrix is numerically singular, or where another variable is
    outside the bounds that it assumes. Those bounds can simplify one of `parent_names` out of the factors.
    """
    sampled = [factor for factor in factors if factor.kind is not FactorKind.START]
    density = sum_out_labels(sampled, graph.labels) - graph.log_jacobians.get(name, ZERO)
    start_conditions = add(
        *(reduce_sum(factor.density, factor.row_count) for factor in factors if factor.kind is FactorKind.START)
    )
    own_variables = graph.free_variables[name].state_variables if name in graph.free_variables else ()
    parents = {u for factor in factors for u in factor.variables}
    parents.update(graph.get_state_variables(parent_names.intersection(graph.free_variables)))
    parents.difference_update(own_variables, graph.labels)
    clamps = add(*(reduce_sum(clamp, clamp.size) for clamp in graph.clamps if not clamp.variables.isdisjoint(parents)))
    singular_count = _count_ill_conditioned(graph, parents.union(own_variables))
    is_defined = f.equal(_count_out_of_bounds(graph, parents) + clamps + singular_count, ZERO)
    own_support = f.require(f.equal(_count_out_of_bounds(graph, own_variables), ZERO))
    return f.apply_check(density, own_support), start_conditions, is_defined


def _count_out_of_bounds(graph: FactorGraph, variables: Collection[Expr]) -> Expr:
    """Count elements out of bounds. It tests the decoded values, since comparisons with a variable's bounds fold."""
    decoded = [(variable, value) for variable, value in graph.decoding if variable in variables]
    return add(*(reduce_sum(f.less(x, const(u.lower)) + f.less(const(u.upper), x), u.size) for u, x in decoded))


def _count_ill_conditioned(graph: FactorGraph, variables: Collection[Expr]) -> Expr:
    """Count the positive definite variables whose entries cannot represent the Cholesky factor that a point holds."""
    condition_numbers = (
        reduce_sum(f.absolute(variable * inverse(variable, order)), variable.size)
        for variable, (constraint, order) in graph.constraints.items()
        if constraint is Constraint.POSITIVE_DEFINITE and variable in variables
    )
    return add(*(f.logical_not(f.less(x, const(_MAX_CONDITION_NUMBER))) for x in condition_numbers))


def _compute_dispersion_unit(variable: FreeVariable, initial: np.ndarray, radius: float) -> np.ndarray | float:
    """Return the unit of `radius` for each element.

    An untransformed variable can have any scale. A radius below 1 keeps it inside its constant bounds, and a large
    radius is relative to its magnitude.
    """
    if variable.point_name != variable.name:
        return 1.0
    if radius > _MAX_ABSOLUTE_RADIUS:
        return np.maximum(1.0, _RELATIVE_UNIT * np.abs(initial))
    margin = np.minimum(initial - variable.natural.lower, variable.natural.upper - initial)
    return np.where(margin > 0, np.minimum(margin, 1.0), 1.0) if radius < 1 else 1.0


def _disperse_points(lowering: Lowering) -> Iterator[Point]:
    rng = np.random.default_rng(0)
    for radius in _RADII:
        point = {}
        for variable in lowering.graph.free_variables.values():
            initial = lowering.initial_point[variable.point_name]
            lower, upper = variable.natural.lower, variable.natural.upper
            value = initial + radius * _compute_dispersion_unit(variable, initial, radius) * rng.uniform(
                -1, 1, initial.shape
            )
            if "float" not in variable.point_dtype:
                value = np.round(value)
                if radius > 1 and upper - lower < _MAX_UNIFORM_SUPPORT:
                    value = rng.integers(np.ceil(lower), np.floor(upper), initial.shape, endpoint=True)
                value = np.clip(value, lower, upper)
            point[variable.point_name] = np.asarray(value, variable.point_dtype)
        yield point
        if radius == _RADII[1]:
            yield from _step_outside_bounds(lowering.graph, point)


def _step_outside_bounds(graph: FactorGraph, point: Point) -> Iterator[Point]:
    """Yield `point` with the discrete variables just below their lower bounds, then just above their upper bounds."""
    discrete = [variable for variable in graph.free_variables.values() if "int" in variable.point_dtype]
    for outside_values in ([v.natural.lower - 1 for v in discrete], [v.natural.upper + 1 for v in discrete]):
        outside = {
            variable.point_name: np.full(variable.point_shape, outside_value).astype(variable.point_dtype)
            for variable, outside_value in zip(discrete, outside_values, strict=True)
            if np.isfinite(outside_value)
        }
        if outside:
            yield {**point, **outside}
