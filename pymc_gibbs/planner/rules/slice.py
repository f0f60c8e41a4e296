"""The default rule: slice updates of the variables that have no other update."""

from collections.abc import Iterator, Sequence

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Phase, Rejection, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError, collect_statistics
from pymc_gibbs.updates.gaussian.analysis import find_connected_components
from pymc_gibbs.updates.slice import build_slice_update, get_dimension


def propose_slice_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a slice update of each large or discrete uncovered variable, then of each group of small ones."""
    for variable in context.uncovered:
        if variable not in context.small:
            yield _propose_group(context, [variable], order=context.variables[variable])
    for group in _group_variables(context.graph, [u for u in context.uncovered if u in context.small]):
        yield _propose_group(context, group, order=len(context.variables))


def _propose_group(context: PlanningContext, group: Sequence[StateVariable], order: int) -> RuleResult:
    try:
        return Candidate(build_slice_update(context.graph, group, context.join_reasons(group)), Phase.SLICE, order)
    except NotApplicableError as error:
        return Rejection(group, str(error))


def _group_variables(graph: FactorGraph, variables: Sequence[StateVariable]) -> list[list[StateVariable]]:
    """Group the variables that share a term, up to MAX_JOINT_DIMENSION coordinates per group."""
    if not variables:
        return []
    functions = collect_statistics(graph.get_dependent_factors(variables), variables).functions
    groups: list[list[StateVariable]] = []
    for component in find_connected_components(variables, [function.variables for function in functions]):
        groups.append([])
        for variable in component:
            if sum(get_dimension(graph, u) for u in (*groups[-1], variable)) > config.MAX_JOINT_DIMENSION:
                groups.append([])
            groups[-1].append(variable)
    return groups
