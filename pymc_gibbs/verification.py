"""Checks updates against the model's density log density, with no Monte Carlo error.

If an update targets the conditional q, then across any move that it makes, from x to x′,
logp(x′) − logp(x) = log q(x′) − log q(x). Where it conditions on auxiliaries or latent labels ω, logp gains the log
density of ω's density conditional.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.errors import InvalidModelError, VerificationError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.pymc_model import Point, compile_log_density
from pymc_gibbs.ir.expr import Expr, StateVariable, add
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.interpreter import Buffer, Interpreter, Routine
from pymc_gibbs.model.factor_graph import FactorGraph, FreeVariable
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.runtime.feasibility import repair_point
from pymc_gibbs.steps import CompiledStep
from pymc_gibbs.updates.base import Update, collect_statistics, format_names
from pymc_gibbs.updates.discrete.enumeration import compute_log_normalizer

_MAX_UNIFORM_SUPPORT = 64  # below this support size, a discrete variable is perturbed to a uniformly random value
_PERTURBED_FRACTIONS = (1, 0.5, 0.1, 0.01)  # the fraction of a variable's elements that each attempt perturbs


@dataclass(frozen=True)
class _Probe:
    """The routines that check one move. `measure` writes the move's log density to `log_density`, and the point."""

    update: Update
    prepare: Routine
    move: Routine
    measure: Routine
    log_density: Buffer


def verify(step: CompiledStep, *, sweeps: int = 20, random_seed: Any = 0) -> None:
    """Check each update of a step against the model's log density, over a few sweeps from random points.

    This detects a wrong conditional, but not a wrong random variate from the right conditional.

    Parameters
    ----------
    step : step method of this package
    sweeps : int
        The number of sweeps to check.
    random_seed : int or Generator
        The seed of the points and the draws.

    Raises
    ------
    VerificationError
        If an update disagrees with the model. The message names its variables.
    """
    if not isinstance(step, CompiledStep):
        raise TypeError(f"verify takes one of this package's steps, not {step!r}.")
    if sweeps < 1:
        raise ValueError(f"sweeps must be a positive integer, not {sweeps!r}.")
    lowering = Lowering(step.model)
    schedule, logp = step.find_schedule(lowering), compile_log_density(step.model)
    graph, builder, rng = schedule.graph, TapeBuilder(), np.random.default_rng(random_seed)
    decode = builder.begin_routine()
    for state_variable, value in graph.decoding:
        builder.assign({state_variable: value}, f"The initial value of {format_names([state_variable])} is not valid.")
    probes = list(_build_probes(builder, schedule))
    slots = {variable: builder.get_storage(variable.transformed_input) for variable in graph.free_variables.values()}
    interpreter = Interpreter(builder.finish())
    interpreter.set_generator(rng)
    interpreter[builder.tuning][0] = 1  # before tuning, Metropolis proposals are made only in this mode

    def get_point() -> Point:
        return {
            v.point_name: interpreter[slot].reshape(v.point_shape).astype(v.point_dtype) for v, slot in slots.items()
        }

    def run_probe(probe: _Probe, *routines: Routine) -> np.ndarray:
        for routine in (*routines, probe.measure):
            if status := interpreter.run(routine):
                raise VerificationError(f"{_describe_update(probe.update)} failed. {builder.failures[status]}")
        return np.array([interpreter[probe.log_density][0], logp(get_point())])

    tolerance = 1e-3 if any(variable.point_dtype == "float32" for variable in slots) else 1e-6
    point = repair_point(lowering.graph, graph.free_variables, lowering.initial_point, rng)
    unchecked = list(probes)
    for sweep in range(sweeps):
        # Perturb the variables of other steps, since a conditional could be right only at their initial values. In
        # every second sweep, perturb the step's density too, to test points that its draws may never visit.
        perturbed = [variable for variable in slots if sweep % 2 == 0 or variable.name not in schedule.owned]
        point = perturb_point(point, lowering.initial_point, perturbed, logp, rng)
        for variable, slot in slots.items():
            interpreter[slot][:] = point[variable.point_name].ravel()
        if status := interpreter.run(decode):
            raise InvalidModelError(builder.failures[status])
        for probe in probes:
            is_possible = np.isfinite(logp(get_point()))
            try:
                before, after = run_probe(probe, probe.prepare), run_probe(probe, probe.move)
            except VerificationError:
                if is_possible:
                    raise
                continue  # from an impossible point, even the right update may fail
            if np.isfinite(before[1]):
                _check_density_change(probe.update, before, after, tolerance)
                unchecked = [other for other in unchecked if other is not probe]
        point = get_point()
    if unchecked:
        raise VerificationError(
            f"{_describe_update(unchecked[0].update)} could not be checked: no point had a finite density."
        )


def _describe_update(update: Update) -> str:
    return f"The update of {format_names(update.variables)} ({update.text})"


def _check_density_change(update: Update, before: np.ndarray, after: np.ndarray, tolerance: float) -> None:
    """Raise VerificationError unless the update's and the model's log density, in this order, changed equally."""
    with np.errstate(invalid="ignore"):
        actual, expected = after - before
        error = abs(actual - expected)
    if not (np.isfinite(error) and error <= tolerance * (1 + abs(expected) + 1e-3 * np.abs(before).max())):
        raise VerificationError(
            f"{_describe_update(update)} is not the model's conditional: over one draw its log density changed by "
            f"{actual:.6g}, the model's by {expected:.6g}."
        )


def perturb_point(
    point: Point,
    center: Point,
    variables: Sequence[FreeVariable],
    logp: Callable[[Point], float],
    rng: np.random.Generator,
) -> Point:
    """Return `point` with random values of `variables` near `center`, wherever `logp` stays finite."""

    def perturb_variable(variable: FreeVariable, fraction: float) -> dict[str, np.ndarray]:
        name, shape = variable.point_name, variable.point_shape
        lower, upper = variable.natural.lower, variable.natural.upper
        proposal: np.ndarray
        if "float" in variable.point_dtype:
            proposal = center[name] + rng.uniform(-1, 1, shape)
        elif upper - lower < _MAX_UNIFORM_SUPPORT:
            proposal = rng.integers(int(lower), int(upper), shape, endpoint=True)
        else:
            proposal = np.clip(point[name] + rng.integers(-2, 3, shape), lower, upper)
        return {name: np.where(rng.random(shape) < fraction, proposal, point[name]).astype(variable.point_dtype)}

    joint_proposal = {
        **point,
        **{name: value for variable in variables for name, value in perturb_variable(variable, 1).items()},
    }
    if np.isfinite(logp(joint_proposal)):
        return joint_proposal
    for variable in variables:
        attempts = ({**point, **perturb_variable(variable, fraction)} for fraction in _PERTURBED_FRACTIONS)
        point = next((attempt for attempt in attempts if np.isfinite(logp(attempt))), point)
    return point


def _build_probes(builder: TapeBuilder, schedule: Schedule) -> Iterator[_Probe]:
    graph = schedule.graph
    latent_labels = [update.variables[0] for update in schedule.updates if update.variables[0] in graph.labels]
    for update in schedule.updates:
        labels = add(*(_compute_label_density(graph, label) for label in latent_labels))
        given = add(graph.log_jacobian, labels, *(auxiliary.log_density for auxiliary in update.auxiliaries))
        for move in update.moves:
            prepare = builder.begin_routine()
            for label_update in schedule.updates[: len(latent_labels)]:
                label_update.moves[-1].emit(builder)
            for auxiliary in update.auxiliaries:
                auxiliary.emit(builder)
            move_routine = builder.begin_routine()
            move.emit(builder)
            measure, log_density = builder.begin_routine(), builder.tape.allocate(1)
            builder.emit_call(arrays.copy, log_density, builder.emit_expression(move.log_density - given))
            for variable in graph.free_variables.values():
                builder.assign({variable.transformed_input: variable.encoded}, f"`{variable.name}` left its support.")
            yield _Probe(update, prepare, move_routine, measure, log_density)


def _compute_label_density(graph: FactorGraph, label: StateVariable) -> Expr:
    """Return the normalized log density of `label` given all other variables."""
    density = compute_coloring(collect_statistics(graph.get_dependent_factors([label]), [label]), label).density
    return reduce_sum(density, label.size) - compute_log_normalizer(density, label)
