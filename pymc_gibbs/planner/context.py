"""The read-only input of the rules."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import decompose_index
from pymc_gibbs.ir.expr import Expr, StateVariable, take
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.passes.noncentering import find_unused_elements, get_tail_direction
from pymc_gibbs.updates.base import NotApplicableError, Update
from pymc_gibbs.updates.conjugate import build_conjugate_update
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.slice import can_move_jointly


@dataclass(frozen=True)
class PlanningContext:
    """A rewritten model, a classification of the variables to update, and the selection so far.

    Attributes
    ----------
    graph : FactorGraph
    variables : mapping from StateVariable to int
        The variables to update, in the model's order, each with its index.
    analysis : GaussianAnalysis
    noncentered_scales : mapping from StateVariable to Expr
        The scale of each variable that the non-centering pass rewrote.
    block_members : frozenset of StateVariable
        The variables to draw in Gaussian blocks.
    small : frozenset of StateVariable
        The continuous variables that can take part in a joint slice move.
    diffuse : frozenset of StateVariable
        The scales that have a diffuse prior.
    collapsible : frozenset of StateVariable
        The small variables, other than block members, that may move with a block or a child integrated out.
    reasons : mapping from StateVariable to str
        The first reason why a variable has no exact draw.
    selected : sequence of Update
        The updates that earlier stages selected.
    uncovered : sequence of StateVariable
        The variables that none of those updates is sufficient for.
    """

    graph: FactorGraph
    variables: Mapping[StateVariable, int]
    analysis: GaussianAnalysis
    noncentered_scales: Mapping[StateVariable, Expr]
    block_members: frozenset[StateVariable]
    small: frozenset[StateVariable]
    diffuse: frozenset[StateVariable]
    collapsible: frozenset[StateVariable]
    reasons: Mapping[StateVariable, str] = field(default_factory=dict)
    selected: Sequence[Update] = ()
    uncovered: Sequence[StateVariable] = ()

    def sort_variables(self, variables: Iterable[StateVariable]) -> list[StateVariable]:
        """Return `variables`, which must be among those to update, in the model's order."""
        return sorted(variables, key=self.variables.__getitem__)

    def join_reasons(self, variables: Iterable[StateVariable]) -> str:
        """Return the distinct reasons why `variables` have no exact draw, separated by semicolons."""
        return "; ".join(dict.fromkeys(self.reasons[u] for u in variables if u in self.reasons))


def create_context(
    graph: FactorGraph, owned: Collection[str], noncentered_scales: Mapping[str, Expr]
) -> PlanningContext:
    """Classify the variables of a model for the rules.

    Parameters
    ----------
    graph : FactorGraph
        The model, after the rewrite passes.
    owned : collection of str
        The names of the free variables to update.
    noncentered_scales : mapping from str to Expr
        The scale of each free variable that the non-centering pass rewrote.

    Returns
    -------
    PlanningContext
    """
    variables = graph.get_state_variables(owned)
    analysis = GaussianAnalysis(graph, variables)
    continuous = [u for u in variables if not u.discrete]
    members, reasons = _find_block_members(analysis, continuous)
    small = frozenset(u for u in continuous if can_move_jointly(graph, u))
    diffuse = frozenset(u for u in continuous if u not in members and get_tail_direction(graph, u))
    # An element that only its prior reads must cross the whole tail, which a collapsed move cannot.
    partly_unused = {u for u in diffuse if u.size > 1 and find_unused_elements(graph, u).any()}
    # Nor can it follow a scale up to its clamp, where auxiliaries and Cholesky factors lose all precision.
    clamped = diffuse & {u for x in noncentered_scales.values() if x.upper < math.inf for u in x.variables}
    return PlanningContext(
        graph=graph,
        variables={variable: index for index, variable in enumerate(variables)},
        analysis=analysis,
        noncentered_scales={graph.free_variables[name].state_variables[0]: x for name, x in noncentered_scales.items()},
        block_members=members,
        small=small,
        diffuse=diffuse,
        collapsible=small - members - partly_unused - clamped,
        reasons=reasons,
        uncovered=variables,
    )


def _find_block_members(
    analysis: GaussianAnalysis, variables: Sequence[StateVariable]
) -> tuple[frozenset[StateVariable], dict[StateVariable, str]]:
    """Return the variables to draw in Gaussian blocks, and why each other real-valued variable is not Gaussian."""
    graph = analysis.graph

    @functools.cache
    def find_lookups(factor: Factor) -> list[Expr]:
        return [x for x in walk(factor.parts.values()) if x.op is take]

    @functools.cache
    def couples_candidates(factor: Factor) -> bool:
        return any(len(part.variables & analysis.candidates) > 1 for part in factor.parts.values())

    def is_cheaper_alone(variable: StateVariable) -> bool:
        """Return whether a run-time index selects from `variable`, so that an elementwise draw is cheaper."""
        factors = graph.get_dependent_factors([variable])
        lookups = [x for factor in factors for x in find_lookups(factor) if variable in x.args[0].variables]
        indices = [decompose_index(x.args[1])[2] for x in lookups]
        has_many_values = any(index.upper - index.lower >= config.MAX_BLOCK_INDEX_VALUES for index in indices)
        if has_many_values or (indices and not any(map(couples_candidates, factors))):
            with suppress(NotApplicableError):
                build_conjugate_update(graph, variable, ["Normal"])
                return True
        return False

    members, reasons = set(), {}
    for variable in variables:
        try:
            analysis.check_gaussian(variable)
        except NotApplicableError as error:
            if variable.lower < 0 and variable not in graph.constraints:
                reasons[variable] = str(error)
        else:
            if not is_cheaper_alone(variable):
                members.add(variable)
    return frozenset(members), reasons
