"""Emits the sweep of a schedule, in which each update runs if one of its candidates is due, and the loop over it."""

import itertools
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.codegen.history import History
from pymc_gibbs.ir.calls import Workspace
from pymc_gibbs.ir.expr import StateVariable, add, concat, gather
from pymc_gibbs.kernels import sweeps as kernels
from pymc_gibbs.kernels.abi import repeat_routine
from pymc_gibbs.kernels.autocorrelation import estimate_autocorrelation_times
from pymc_gibbs.kernels.interpreter import Buffer, Routine
from pymc_gibbs.planner.alternatives import SweepName
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.runtime.warmup import Controls, SweepPolicy, get_state_size
from pymc_gibbs.updates.base import UpdateKind


@dataclass(frozen=True)
class Sweeps:
    """The compiled sweeps of one schedule.

    Attributes
    ----------
    sweep : Routine
        One sweep of the candidates that are due. Its cost is that of the initial candidate.
    is_due : Buffer
        The flag of each candidate.
    count : int
        The sweeps per draw, before warm-up has measured anything.
    controls : Controls or None
        None if there is nothing for warm-up to choose.
    loop_arguments : tuple
        Those of `kernels.sweeps.run_sweeps`, if there are `controls`.
    """

    sweep: Routine
    is_due: Buffer
    count: int
    controls: Controls | None = None
    loop_arguments: tuple[Routine | Buffer, ...] = ()

    def emit_draw(self, builder: TapeBuilder) -> None:
        """Append the call that runs all sweeps of a draw."""
        if self.controls is None:
            builder.emit_call(repeat_routine, self.sweep, self.count, cost=self.count * self.sweep.cost)
        else:
            builder.emit_call(kernels.run_sweeps, *self.loop_arguments, cost=self.count * self.sweep.cost)


def compile_sweeps(builder: TapeBuilder, schedule: Schedule, requested_count: int | None, overhead: float) -> Sweeps:
    """Emit the sweep of `schedule`, and what warm-up needs to adapt it.

    Parameters
    ----------
    builder : TapeBuilder
    schedule : Schedule
    requested_count : int or None
        The sweeps per draw, or None to let warm-up choose.
    overhead : float
        The cost of a draw besides its sweeps.

    Returns
    -------
    Sweeps
    """
    candidates = schedule.candidates or {SweepName.STRUCTURED: frozenset(range(len(schedule.updates)))}
    subsets, is_due = list(candidates.values()), StateVariable("is_due", len(candidates))
    builder.cost_correction, builder.divergence_count = builder.tape.allocate(1), builder.tape.allocate(1)
    sweep, costs = builder.begin_routine(), np.full(len(subsets), config.KERNEL_CALL_COST)
    memberships = [[k for k, subset in enumerate(subsets) if index in subset] for index in range(len(schedule.updates))]
    for members, group in itertools.groupby(zip(memberships, schedule.updates, strict=True), lambda pair: pair[0]):
        condition = add(*(gather(is_due, np.array([k])) for k in members))
        with builder.emit_if(condition, probability=1) if len(members) < len(subsets) else nullcontext():
            routine, initial_cost = builder.scope.routine, builder.scope.routine.cost
            for _, update in group:
                update.emit(builder)
            costs[members] += routine.cost - initial_cost

    # A sweep is at best as fast as its own updates. Those that all candidates share would slow each down equally.
    shared = frozenset.intersection(*subsets)
    best_times = np.array([max((schedule.updates[k].sweeps for k in x - shared), default=1.0) for x in subsets])
    structured = list(candidates).index(SweepName.STRUCTURED) if SweepName.STRUCTURED in candidates else 0
    is_reduced = np.array([subset < subsets[structured] for subset in subsets])
    handicaps = np.where(np.arange(len(subsets)) > 0, config.MIN_UNMEASURED_GAIN, 1.0)
    initial = int(np.where(is_reduced & (handicaps > 1), np.inf, handicaps * costs * best_times).argmin())
    sweep.cost = costs[initial]
    policy = _create_policy(schedule, subsets[initial], requested_count, sweep.cost, overhead)
    count = policy.choose_count(sweep.cost)
    if len(subsets) == 1 and policy.requested_count:
        return Sweeps(sweep, builder.get_storage(is_due), count)

    record = builder.begin_routine()
    history, is_discrete = _emit_monitor(builder, schedule)
    estimate, column_count = builder.begin_routine(), history.column_count
    estimates, work = builder.tape.allocate(2 * column_count), Workspace(2 * config.MAX_MONITORED_ROW_COUNT)
    times, spreads = estimates.get_slice(0, column_count), estimates.get_slice(column_count, column_count)
    builder.emit_call(estimate_autocorrelation_times, times, spreads, history.rows, history.row_count, work)
    builder.adapted += [builder.cost_correction, builder.divergence_count]
    controls = Controls(
        control=builder.allocate_adapted(kernels.CONTROL_SIZE),
        frequencies=builder.allocate_adapted(len(subsets)),
        cost_correction=builder.cost_correction,
        divergence_count=builder.divergence_count,
        history=history,
        estimate=estimate,
        estimates=estimates,
        state=builder.allocate_adapted(get_state_size(len(subsets), history.column_count)),
        is_discrete=is_discrete,
        costs=costs,
        best_times=best_times,
        is_reduced=is_reduced,
        initial=initial,
        structured=structured,
        policy=policy,
    )
    credits, flags = builder.allocate_adapted(len(subsets)), builder.get_storage(is_due)
    return Sweeps(
        sweep, flags, count, controls, (sweep, record, controls.control, controls.frequencies, credits, flags)
    )


def _create_policy(
    schedule: Schedule, first_candidate: frozenset[int], requested_count: int | None, cost: float, overhead: float
) -> SweepPolicy:
    first, *others = schedule.updates or [None]
    if first is None or (not others and first.kind is UpdateKind.EXACT and first.sweeps == 1 and not first.collapsed):
        requested_count = requested_count or 1  # its draws are independent
    min_count = 1
    if any(update.crosses_tail for update in schedule.updates):
        min_count = max(config.MIN_TAIL_SWEEPS, min(round(config.MAX_TAIL_SWEEPS_COST / cost), config.MAX_TAIL_SWEEPS))
    expected_time = max((schedule.updates[k].sweeps for k in first_candidate), default=1)
    is_partial = len(schedule.owned) < len(schedule.graph.free_variables)
    return SweepPolicy(requested_count, min_count, expected_time, overhead, is_partial)


def _emit_monitor(builder: TapeBuilder, schedule: Schedule) -> tuple[History, np.ndarray]:
    """Record evenly spaced elements of each variable's entry in a point. Also return which of them are discrete."""
    limit = config.MAX_MONITORED_ELEMENT_COUNT
    variables = [schedule.graph.free_variables[name] for name in schedule.owned]
    variables = [v for v in variables if v.state_variables and v.transformed_input.size] or variables
    variables = [variables[k] for k in _space_evenly(len(variables), limit)]
    elements, is_discrete = [], list[bool]()
    for rank, variable in enumerate(sorted(variables, key=lambda v: v.transformed_input.size)):
        quota = min((limit - len(is_discrete)) // (len(variables) - rank), limit // 2)
        elements.append(gather(variable.encoded, _space_evenly(variable.transformed_input.size, quota)))
        is_discrete += ["float" not in variable.point_dtype] * elements[-1].size
    history = History.allocate(builder, config.MAX_MONITORED_ROW_COUNT, len(is_discrete))
    history.emit_append(builder, concat(*elements, sizes=[x.size for x in elements]))
    return history, np.array(is_discrete)


def _space_evenly(size: int, max_count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(int)
