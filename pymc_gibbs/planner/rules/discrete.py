"""The rules for discrete variables and for the latent labels of mixtures."""

import math
from collections.abc import Iterator
from contextlib import suppress

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor import KnownFamily
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Phase, Rejection, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.planner.rules.coupled_discrete import build_joint_updates
from pymc_gibbs.updates.base import NotApplicableError, Update, format_names
from pymc_gibbs.updates.discrete.collapsed_labels import build_collapsed_label_update
from pymc_gibbs.updates.discrete.counts import build_count_update
from pymc_gibbs.updates.discrete.enumeration import (
    build_enumeration_update,
    build_marginalized_update,
    get_support_size,
)
from pymc_gibbs.updates.discrete.modality import may_be_multimodal
from pymc_gibbs.updates.discrete.switch_point import build_switch_point_update
from pymc_gibbs.updates.shrinkage.coefficients import build_spike_and_slab_update
from pymc_gibbs.updates.slice import build_slice_update


def propose_label_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a draw of each vector of latent labels, and a move with the last of them summed out."""
    all_labels = context.graph.find_labels(context.variables)
    for labels in all_labels:
        update = build_enumeration_update(context.graph, labels, math.inf)
        # Summing labels out leaves them stale, which is valid only in the last update of a sweep.
        marginalized = labels is all_labels[-1] and build_marginalized_update(context.graph, labels, context.small)
        supplements = (Candidate(marginalized, Phase.MARGINALIZED),) if marginalized else ()
        yield Candidate(update, Phase.LABELS, supplements=supplements)


def propose_discrete_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose joint updates of coupled discrete variables, and an exact draw of each other one.

    Where the support is large, the integer slice competes.
    """
    variables = [x for x in context.variables if x.discrete]
    updates = {x: update for x in variables if (update := _try_spike_and_slab(context, x))}
    joint_updates = build_joint_updates(context, [x for x in variables if x not in updates])
    updates |= {x: update for update in joint_updates for x in update.variables}
    for variable in variables:
        if variable in updates:
            if variable is updates[variable].variables[0]:
                yield Candidate(updates[variable], Phase.DISCRETE)
            continue
        try:
            update, allows_slice = _build_exact_update(context, variable)
        except NotApplicableError as error:
            yield Rejection([variable], str(error))
            continue
        yield Candidate(update, Phase.DISCRETE)
        if allows_slice:
            reason = f"{format_names([variable])} has {get_support_size(variable):,} values, so enumeration costs more"
            slice_update = build_slice_update(context.graph, [variable], reason)
            yield Candidate(slice_update, Phase.SLICE, order=context.variables[variable])


def _try_spike_and_slab(context: PlanningContext, x: StateVariable) -> Update | None:
    coefficients = context.sort_variables(context.graph.get_neighbors([x]) & context.block_members)
    with suppress(NotApplicableError):
        return build_spike_and_slab_update(context.analysis, x, coefficients)
    return None


def _build_exact_update(context: PlanningContext, x: StateVariable) -> tuple[Update, bool]:
    """Return the most specialized exact draw of `x`, and whether the integer slice may replace it."""
    graph = context.graph
    with suppress(NotApplicableError):
        return build_count_update(graph, x, context.small), False
    with suppress(NotApplicableError):
        update = build_switch_point_update(graph, x)
        # This draw is linear in rows plus values, so it is kept unless the values dominate and there is one mode.
        row_count = max((factor.row_count for factor in graph.get_dependent_factors([x])), default=0)
        is_large = _has_large_ordered_support(graph, x) and get_support_size(x) > row_count
        return update, is_large and not may_be_multimodal(graph, x)
    update = build_enumeration_update(graph, x, collapsible=context.small)
    if x.size > 1 and not update.collapsed:
        with suppress(NotApplicableError):
            return build_collapsed_label_update(graph, x, context.variables), False
    return update, _has_large_ordered_support(graph, x)


def _has_large_ordered_support(graph: FactorGraph, x: StateVariable) -> bool:
    value_count = get_support_size(x)
    return (
        value_count > config.MAX_SMALL_SUPPORT
        and value_count * x.size > config.MAX_ORDERED_SUPPORT_WEIGHTS
        and not any(factor.origin.has_family(KnownFamily.CATEGORICAL) for factor in graph.get_prior_factors(x))
    )
