"""Adjusts the expected mixing of the updates that involve a scale with a diffuse prior."""

from collections.abc import Sequence
from dataclasses import replace

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.planner.candidates import Candidate, Phase
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import FallbackReason, Update
from pymc_gibbs.updates.slice import find_callback_fallback


def adjust_for_diffuse_scales(context: PlanningContext, candidates: Sequence[Candidate]) -> list[Update]:
    """Return the updates of `candidates`, with `crosses_tail`, `fallback_reason` and `sweeps` adjusted.

    NUTS cannot cross the tail of a diffuse prior, so an update of non-centered effects or their scale falls back to it
    only if the density is not compiled. Where a diffuse scale alternates with centered effects, those mix slowly.
    """
    graph = context.graph
    tail_fallbacks: dict[StateVariable, FallbackReason | None] = {}
    for effects, scale in context.noncentered_scales.items():
        fallback = find_callback_fallback([f.density for f in graph.get_dependent_factors([effects])], [effects])
        tail_fallbacks |= {u: fallback or tail_fallbacks.get(u) for u in (effects, *scale.variables)}
    collapsed = {x for candidate in candidates for x in candidate.update.collapsed}
    factors = graph.get_dependent_factors(context.diffuse - collapsed)
    centered_effects = {u for factor in factors for u in factor.variables if factor.is_prior_of(u)} - context.diffuse

    def adjust_update(update: Update) -> Update:
        if fallbacks := [tail_fallbacks[u] for u in update.variables if u in tail_fallbacks]:
            update = replace(update, fallback_reason=next(filter(None, fallbacks), None), crosses_tail=True)
        if not centered_effects.isdisjoint(update.changed_variables):
            update = replace(update, sweeps=max(update.sweeps, config.FUNNEL_SWEEP_COUNT))
        return update

    # Later phases only accelerate variables whose main update is already adjusted.
    return [adjust_update(c.update) if c.phase <= Phase.INTERWEAVING else c.update for c in candidates]
