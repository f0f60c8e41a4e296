"""Decides whether `sample` runs compiled chains or delegates to `pm.sample`, and says why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pymc_gibbs import config
from pymc_gibbs.planner.alternatives import SweepName
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.runtime.keywords import find_loop_keywords
from pymc_gibbs.steps import CompiledStep


@dataclass(frozen=True)
class Route:
    """How a call of `sample` runs.

    Attributes
    ----------
    is_compiled : bool
        Whether whole chains run in compiled code. Otherwise the call goes to `pm.sample`.
    uses_plan : bool
        Whether our updates run at all.
    causes : sequence of str
        The variables, steps and keywords that need `pm.sample`.
    message : str
        The line to log, or "".
    """

    is_compiled: bool
    uses_plan: bool
    causes: Sequence[str] = ()
    message: str = ""


def choose_route(
    model: Any, schedules: Sequence[Schedule], steps: Sequence[Any], untranslated: Sequence[str], options: Mapping
) -> Route:
    """Choose the route of a call of `sample`.

    Parameters
    ----------
    model : Model
    schedules : sequence of Schedule
        Those of `steps`, or the default one if there are no steps.
    steps : sequence of steps
        The user's.
    untranslated : sequence of str
        The Deterministics to record that have no compiled form.
    options : mapping
        The keywords of the call.

    Returns
    -------
    Route
    """
    owned = {name for schedule in schedules for name in schedule.owned}
    unassigned = [rv.name for rv in model.free_RVs if rv.name not in owned]
    # The first reason is a variable's own. Later ones may say only that another variable is coupled to it.
    reasons = [] if steps else [f"`{name}` has no update: {x}" for name, x in schedules[0].unassigned_reasons.items()]
    causes = {name: reasons[0] if reasons else f"no given step samples `{name}`" for name in unassigned}
    for step in steps:
        if not isinstance(step, CompiledStep) or step.fallback is not None:
            causes[type(step).__name__] = f"the step `{type(step).__name__}` needs it"
    causes |= {name: f"`{name}` has no compiled form" for name in untranslated}
    causes |= {keyword: f"the keyword `{keyword}` needs it" for keyword in find_loop_keywords(options)}

    sampler, uses_plan = options.get("nuts_sampler"), bool(steps) or should_use_gibbs(schedules[0])
    if sampler is not None and not steps and not model.discrete_value_vars:
        is_nuts = next(iter(schedules[0].candidates), None) is SweepName.NUTS
        if is_nuts or (unassigned and sampler != "pymc"):
            causes, uses_plan = {"nuts_sampler": f"nuts_sampler={sampler!r} was given"} | causes, False
    if not causes and owned:
        note = f"nuts_sampler={sampler!r} is not used, since the plan samples every variable. `pm.sample` would use it."
        return Route(True, True, message=note if sampler is not None else "")
    reason = next(iter(causes.values()), "the model has no free variable")
    message = f"`pm.sample` runs{'' if uses_plan else ' without Gibbs updates'}, since {reason}."
    if uses_plan and sampler not in (None, "pymc"):
        message += f" It cannot run nuts_sampler={sampler!r} beside other steps."
    return Route(False, uses_plan, list(causes), message)


def should_use_gibbs(schedule: Schedule) -> bool:
    """Return whether a partial plan outweighs losing nutpie, which any `step=` or discrete variable disables.

    It does if it has far more elements than it leaves, or if it integrates out or non-centers effects, whose funnel
    NUTS alone may not cross.
    """
    graph = schedule.graph
    owned_variables = graph.get_state_variables(schedule.owned)
    unassigned = sum(u.size for u in graph.get_state_variables(set(graph.free_variables) - set(schedule.owned)))
    return bool(owned_variables) and (
        any(u.discrete for u in graph.get_state_variables(graph.free_variables))
        or any(update.collapsed or update.crosses_tail for update in schedule.updates)
        or sum(u.size for u in owned_variables) > config.MIN_GIBBS_SIZE_RATIO * unassigned
    )
