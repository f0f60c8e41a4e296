"""Compiles schedules to a tape. The result is plain data, which any process can run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.frontend.lowering import describe_impossible_factor
from pymc_gibbs.frontend.tensor import IndexCheck, Tensor
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, const, sort_variables
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.abi import repeat_routine
from pymc_gibbs.kernels.interpreter import Buffer, Routine, Tape
from pymc_gibbs.model.factor import FactorKind
from pymc_gibbs.model.factor_graph import Shape
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.runtime.sweeps import Sweeps, compile_sweeps
from pymc_gibbs.updates.base import format_names

# The cost of a draw besides its sweeps, in nanoseconds: per draw, and per recorded element.
_PYMC_OVERHEAD = 8000.0, 1.0
_COMPILED_LOOP_OVERHEAD = 300.0, 1.0


@dataclass(frozen=True)
class StageSpec:
    """A schedule, with the user's options for it.

    Attributes
    ----------
    schedule : Schedule
    sweep_count : int or None
        The sweeps per draw, or None to let warm-up choose.
    settings : mapping from str to float
        As in `TapeBuilder`.
    """

    schedule: Schedule
    sweep_count: int | None = None
    settings: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Slot:
    """The buffer through which one value of a point is read and written."""

    buffer: Buffer
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Stage:
    """The routines of one schedule. `decode` converts a point to state variables, and `encode` converts them back."""

    decode: Routine
    validate: Routine  # fails if a value is outside its variable's support
    check: Routine  # fails if the density is not finite
    sweeps: Sweeps
    encode: Routine


@dataclass(frozen=True)
class CompiledSchedules:
    """A tape, with the routines and buffers that a `Chain` needs to run it."""

    tape: Tape
    stages: tuple[Stage, ...]
    advance: Routine  # one draw
    advance_and_record: Routine
    slots: Mapping[str, Slot]
    written: tuple[str, ...]  # the slots that a draw changes
    cursors: Mapping[str, Buffer]  # the address of the next row of each recorded value
    statistics_cursor: Buffer  # that of the recorded statistics, which share a row
    tuning: Buffer
    tuning_draw_count: Buffer  # the draws of warm-up so far
    adapted: tuple[Buffer, ...]
    statistics: Mapping[str, Buffer]  # that the moves declared; `advance` resets them before each draw
    failures: Sequence[str]


def compile_schedules(
    specs: Sequence[StageSpec],
    recorded: Mapping[str, Tensor] | None = None,
    integers: Collection[str] = (),
    index_checks: Sequence[IndexCheck] = (),
) -> CompiledSchedules:
    """Compile schedules that run in turn to one tape.

    Parameters
    ----------
    specs : sequence of StageSpec
    recorded : mapping from names to Tensor, optional
        The values to append to a trace. If given, the state stays on the tape between draws. Otherwise every draw
        reads its point from the slots and writes it back.
    integers : collection of str
        The names in `recorded` that are written as int64 and not as float64.
    index_checks : sequence of IndexCheck
        A draw that fails one of these stops the run.

    Returns
    -------
    CompiledSchedules
    """
    schedules = [spec.schedule for spec in specs]
    builder, variables = TapeBuilder(), schedules[0].graph.free_variables.values()
    overhead_per_draw, overhead_per_element = _PYMC_OVERHEAD if recorded is None else _COMPILED_LOOP_OVERHEAD
    overhead = overhead_per_draw + overhead_per_element * sum(variable.transformed_input.size for variable in variables)
    stages = tuple(_compile_stage(builder, spec, overhead) for spec in specs)

    advance = builder.begin_routine()
    for statistics in builder.statistics.values():
        builder.emit_call(arrays.copy, statistics, ZERO.value)
    for stage in stages:
        uses_slots = recorded is None or len(stages) > 1
        if uses_slots:
            builder.emit_call(repeat_routine, stage.decode, 1, cost=stage.decode.cost)
        stage.sweeps.emit_draw(builder)
        if uses_slots:
            builder.emit_call(repeat_routine, stage.encode, 1, cost=stage.encode.cost)
    for check in index_checks:
        in_range = schedules[-1].graph.apply_rewrites(check.in_range)
        message = f"An index computed from {format_names(sort_variables(check.in_range.variables))} is out of range"
        builder.emit_check(f.require(in_range), f"{message} for an axis of length {check.length}.")

    advance_and_record = builder.begin_routine()
    builder.emit_call(repeat_routine, advance, 1, cost=advance.cost)
    cursors = {name: builder.tape.allocate(1) for name, tensor in (recorded or {}).items() if tensor.size}
    for name, tensor in (recorded or {}).items():
        if tensor.size:
            value = builder.emit_expression(schedules[-1].graph.apply_rewrites(tensor.expr), tensor.size)
            builder.emit_call(arrays.append_to_trace, cursors[name], value, int(name in integers))
    statistics_cursor = builder.tape.allocate(1)
    for statistics in builder.statistics.values():
        builder.emit_call(arrays.append_to_trace, statistics_cursor, statistics, 0)

    is_adaptive = any(stage.sweeps.controls for stage in stages)
    tuning_draw_count = (builder.allocate_adapted if is_adaptive else builder.tape.allocate)(1)
    slots = {
        v.point_name: Slot(builder.get_storage(v.transformed_input), v.point_shape, v.point_dtype) for v in variables
    }
    written = tuple(
        dict.fromkeys(s.graph.free_variables[name].point_name for s in schedules for name in _find_changed_names(s))
    )
    return CompiledSchedules(
        tape=builder.finish(),
        stages=stages,
        advance=advance,
        advance_and_record=advance_and_record,
        slots=slots,
        written=written,
        cursors=cursors,
        statistics_cursor=statistics_cursor,
        tuning=builder.tuning,
        tuning_draw_count=tuning_draw_count,
        adapted=tuple(builder.adapted),
        statistics={
            name: buffer.get_slice(k, 1) for names, buffer in builder.statistics.items() for k, name in enumerate(names)
        },
        failures=builder.failures,
    )


def _find_changed_names(schedule: Schedule) -> list[str]:
    """Return the names of the owned variables, and of those whose transform depends on one of them."""
    owned = set(schedule.graph.get_state_variables(schedule.owned))
    return [name for name, variable in schedule.graph.free_variables.items() if variable.encoded.variables & owned]


def _compile_stage(builder: TapeBuilder, spec: StageSpec, overhead: float) -> Stage:
    schedule, graph, builder.settings = spec.schedule, spec.schedule.graph, spec.settings
    decode = builder.begin_routine()
    for state_variable, value in (*graph.decoding, *schedule.redraws.items()):
        builder.assign(
            {state_variable: value},
            f"The value of {format_names([state_variable])} is not finite, or is outside its support.",
        )

    validate = builder.begin_routine()
    for state_variable, value in graph.decoding:
        if (
            isinstance(value, StateVariable)
            and (support_check := _build_support_check(value, state_variable)) is not ZERO
        ):  # it has no transform
            builder.emit_check(
                support_check, f"The initial value of {format_names([state_variable])} is outside its support."
            )

    check, labels = builder.begin_routine(), set(graph.labels)
    for update in schedule.updates:
        if update.variables[0] in labels:
            update.moves[-1].emit(builder)
    owned = set(graph.get_state_variables(schedule.owned))
    marginalized_labels = labels.difference(*(update.variables for update in schedule.updates))
    factors = [
        f
        for f in graph.factors
        if not f.variables & marginalized_labels and (f.kind is FactorKind.START or f.variables & owned)
    ]
    for factor in sorted(factors, key=lambda factor: not factor.condition):
        builder.emit_check(reduce_sum(factor.density, factor.row_count), describe_impossible_factor(factor))

    sweeps = compile_sweeps(builder, schedule, spec.sweep_count, overhead)

    encode = builder.begin_routine()
    for name in _find_changed_names(schedule):
        variable = graph.free_variables[name]
        builder.assign(
            {variable.transformed_input: variable.encoded}, f"A draw of `{name}` is too near the edge of its support."
        )
    return Stage(decode, validate, check, sweeps, encode)


def _build_support_check(value: Expr, support: Expr) -> Expr:
    return f.require(f.less_equal(const(support.lower), value) * f.less_equal(value, const(support.upper)))
