"""The rules for discrete variables that are coupled to each other, or to their rates."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable, const
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Phase, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError, Update, UpdateKind, collect_statistics
from pymc_gibbs.updates.discrete.constraints import Nodes, find_constraints, find_tied_variables
from pymc_gibbs.updates.discrete.elimination import build_elimination_update
from pymc_gibbs.updates.discrete.enumeration import find_collapsible_neighbors
from pymc_gibbs.updates.discrete.jumps import build_jump_update
from pymc_gibbs.updates.discrete.lattice import build_lattice_update
from pymc_gibbs.updates.gaussian.analysis import find_connected_components


def build_joint_updates(context: PlanningContext, variables: Sequence[StateVariable]) -> list[Update]:
    """Return updates of disjoint groups of the discrete `variables`, which replace their single-site updates.

    Each connected group is drawn by elimination. If it is too wide, each subgroup that constraints tie is drawn given
    the others. Remaining variables that equalities tie, which no single-site update could move, get lattice moves.
    """
    graph, updates = context.graph, []
    for group in _group_by_factors(graph, [x for x in variables if math.isfinite(x.upper - x.lower)]):
        if update := _try_elimination(context, group):
            updates.append(update)
        elif len(group) > 1 and len(subgroups := _group_by_constraints(graph, group)) > 1:
            updates += filter(None, (_try_elimination(context, subgroup) for subgroup in subgroups))
    drawn = {x for update in updates for x in update.variables}
    for group in _group_by_constraints(graph, [x for x in variables if x not in drawn]):
        if tied := find_tied_variables(graph, group):
            with suppress(NotApplicableError):
                updates.append(build_lattice_update(graph, tied, find_constraints(graph, tied, only_strict=True)))
    return updates


def propose_lattice_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose lattice moves for each group that constraints tie, unless a selected update already moves it jointly."""
    graph, joint = (
        context.graph,
        {x: update for update in context.selected if update.is_joint for x in update.variables},
    )
    for group in _group_by_constraints(graph, [x for x in context.variables if x.discrete]):
        update = joint.get(group[0])
        is_covered = update is not None and all(joint.get(x) is update for x in group)
        if update and is_covered and update.kind is UpdateKind.EXACT:
            continue
        # Moves that keep the equality of a narrow Normal cannot replace those that are free to violate it.
        strict, constraints = find_constraints(graph, group, only_strict=True), find_constraints(graph, group)
        for selected in (strict * (not is_covered), constraints * (len(constraints) > len(strict))):
            with suppress(NotApplicableError):
                yield Candidate(build_lattice_update(graph, group, selected), Phase.DISCRETE)


def propose_trial_count_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a move of the rates of latent trial counts, with the counts summed over their likely values."""
    graph, collapsed = context.graph, {x for update in context.selected if update.collapsed for x in update.variables}
    for group in _group_by_factors(graph, [x for x in context.variables if x.discrete]):
        value_count = _choose_window_size(context, group)
        if value_count and collapsed.isdisjoint(group) and all(x.lower > -math.inf for x in group):
            with suppress(NotApplicableError):
                update = build_elimination_update(graph, group, context.small, value_count)
                yield Candidate(update, Phase.DISCRETE)


def propose_jump_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a joint move of each scalar indicator with the small variables in the terms that it selects."""
    graph = context.graph
    for x in context.variables:
        if x.discrete and x.size == 1 and 1 <= x.upper - x.lower < config.MAX_MARGINALIZED_SUPPORT:
            switched = {u for factor in graph.get_likelihood_factors(x) for u in factor.variables} & context.small
            if parameters := find_collapsible_neighbors(graph, [x], switched):
                yield Candidate(build_jump_update(graph, x, parameters), Phase.DISCRETE)


def _group_by_factors(graph: FactorGraph, variables: Sequence[StateVariable]) -> list[list[StateVariable]]:
    return find_connected_components(variables, [factor.variables for factor in graph.get_dependent_factors(variables)])


def _group_by_constraints(graph: FactorGraph, variables: Sequence[StateVariable]) -> list[list[StateVariable]]:
    return find_connected_components(variables, [x.function.variables for x in find_constraints(graph, variables)])


def _try_elimination(context: PlanningContext, group: Sequence[StateVariable]) -> Update | None:
    """Return a joint draw of `group`, if it is affordable and improves on enumeration."""
    graph, first = context.graph, group[0]
    if len(group) == 1 and not config.MAX_MARGINALIZED_SUPPORT <= first.upper - first.lower < _choose_window_size(
        context, group
    ):
        functions = collect_statistics(graph.get_dependent_factors(group), group).functions
        if first.size == 1 or not Nodes(group).find_shared_rows(functions).nnz:
            return None
    with suppress(NotApplicableError):
        return build_elimination_update(graph, group, context.small)
    return None


def _choose_window_size(context: PlanningContext, group: Sequence[StateVariable]) -> int:
    """Return the number of values to sum over if `group` has trial counts with collapsible rates, or else 0."""
    observed_counts = [
        origin.value.upper
        for origin in {factor.origin for factor in context.graph.get_dependent_factors(group)}
        if origin.value.op is const and "n" in origin.parameters and origin.parameters["n"].variables & set(group)
    ]
    if not observed_counts or not find_collapsible_neighbors(context.graph, group, context.small):
        return 0
    size = sum(x.size for x in group)
    count = max(config.TRIAL_WINDOW_RATIO * (max(observed_counts) + 2), config.MIN_TRIAL_WINDOW_WEIGHTS // size)
    count = min(count, config.MAX_TRIAL_WINDOW_WEIGHTS // size)
    return int(count) if count > 2 * max(observed_counts) else 0
