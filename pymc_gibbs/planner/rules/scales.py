"""Supplementary rules for scales that are strongly correlated with the effects or coefficients that they scale."""

from collections.abc import Iterator
from contextlib import suppress

from pymc_gibbs import config
from pymc_gibbs.planner.candidates import Candidate, Phase, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.interweaving import build_interweaving_update
from pymc_gibbs.updates.shrinkage.coefficients import build_local_scale_update


def propose_interweaving_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a joint move of non-centered effects and each diffuse scale of theirs that is not collapsed over them."""
    collapsed_pairs = {(x, u) for update in context.selected for x in update.collapsed for u in update.variables}
    for effects, scale in context.noncentered_scales.items():
        for x in context.sort_variables(scale.variables & context.diffuse):
            if (x, effects) not in collapsed_pairs:
                with suppress(NotApplicableError):
                    yield Candidate(build_interweaving_update(context.graph, x, effects, scale), Phase.INTERWEAVING)


def propose_local_scale_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose Metropolis moves of each large vector of local scales, with its coefficients integrated out."""
    if any(update.fallback_reason for update in context.selected):
        return  # a slower update limits the mixing, or the model is planned again without it
    members, scalars = context.sort_variables(context.block_members), context.sort_variables(context.collapsible)
    for x in context.variables:
        if x.size > config.MAX_JOINT_DIMENSION and not x.discrete and x not in context.block_members:
            with suppress(NotApplicableError):
                yield Candidate(build_local_scale_update(context.analysis, x, members, scalars), Phase.LOCAL_SCALES)
