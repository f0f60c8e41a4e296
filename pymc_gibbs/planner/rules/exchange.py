"""The supplementary rule for mixtures whose components are identified by an ordered parameter."""

from collections.abc import Iterator
from contextlib import suppress

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.ir.functions import less, less_equal
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Phase, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.exchange import build_exchange_update


def propose_exchange_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose an exchange of adjacent components for each ordered variable that labels select from."""
    for x in context.variables:
        if 1 < (length := _get_ordered_length(context.graph, x)) <= config.MAX_EXCHANGED_COMPONENTS:
            with suppress(NotApplicableError):
                update = build_exchange_update(context.graph, x, length, context.variables)
                # The other update of this phase may read labels that this one leaves stale.
                yield Candidate(update, Phase.MARGINALIZED if update.marginalized_labels else Phase.SLICE, order=1)


def _get_ordered_length(graph: FactorGraph, x: StateVariable) -> int:
    """Return the length of the rows of `x` that a transform orders or a Potential compares, or 0 if there are none."""
    constraint, length = graph.constraints.get(x, (None, x.size))
    if constraint is not None or x.discrete or x.size == 1:
        return length if constraint is Constraint.ORDERED else 0
    potentials = [f.density for f in graph.get_likelihood_factors(x) if f.variables == {x} and not f.origin.parameters]
    return length if any(node.op in (less, less_equal) for node in walk(potentials)) else 0
