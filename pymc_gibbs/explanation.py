"""`explain`: the plan of a model or a step."""

from typing import Any

from pymc import modelcontext
from pymc.model.core import BaseModel

from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.plan import Plan
from pymc_gibbs.planner import schedule as planning
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules
from pymc_gibbs.runtime.guard import DensityGuard
from pymc_gibbs.steps import CompiledStep


def explain(model_or_step: Any = None) -> Plan:
    """Return the plan of a step, or the one that `Gibbs()` would make for a model.

    Parameters
    ----------
    model_or_step : Model or step, optional
        By default, the model of the current context.

    Returns
    -------
    Plan
        It prints as a table.

    Raises
    ------
    InvalidModelError
        If the model or its data are not valid.
    """
    if isinstance(model_or_step, CompiledStep):
        return model_or_step.plan
    if not isinstance(model_or_step, BaseModel | None):
        raise TypeError(f"explain takes a PyMC model or one of this package's steps, not {model_or_step!r}.")
    model = modelcontext(model_or_step).root
    lowering = Lowering(model)
    schedule = planning.build_schedule(lowering.graph)
    if schedule.owned and (mismatch := DensityGuard(lowering, [schedule]).check_dispersed_points()):
        return Plan.from_reasons(
            [rv.name for rv in model.free_RVs],
            schedule.unassigned_reasons | dict.fromkeys(schedule.owned, str(mismatch)),
        )
    sweeps = compile_schedules([StageSpec(schedule)]).stages[0].sweeps.count
    return Plan.from_schedule(schedule, [rv.name for rv in model.free_RVs], sweeps)
