"""The rule for continuous variables whose full conditional is a standard distribution."""

from collections.abc import Iterator

from pymc_gibbs.model.factor_graph import Constraint
from pymc_gibbs.planner.candidates import Candidate, Phase, Rejection, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.conjugate import build_conjugate_update
from pymc_gibbs.updates.wishart import build_wishart_update


def propose_conjugate_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose an exact draw of each continuous variable outside the Gaussian blocks. Locations run before scales."""
    graph = context.graph
    for variable in context.variables:
        if variable.discrete or variable in context.block_members:
            continue
        try:
            if graph.constraints.get(variable, (None,))[0] is Constraint.POSITIVE_DEFINITE:
                update = build_wishart_update(graph, variable)
            else:
                update = build_conjugate_update(graph, variable, collapsible=context.collapsible)
        except NotApplicableError as error:
            yield Rejection([variable], str(error))
        else:
            yield Candidate(update, Phase.CONJUGATE, order=int(variable.lower >= 0))
