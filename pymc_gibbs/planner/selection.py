"""Selects a sweep from the candidates of the rules, and decides which variables are left to PyMC."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Rejection, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.planner.diffuse_scales import adjust_for_diffuse_scales
from pymc_gibbs.planner.rules import RULES, RuleStage
from pymc_gibbs.updates.base import Update, format_names


@dataclass(frozen=True)
class Selection:
    """One sweep, and the free variables that it does not sample well.

    Attributes
    ----------
    updates : tuple of Update
        In the order in which they run.
    rejections : dict
        For the name of each variable that has no update, the reason.
    """

    updates: tuple[Update, ...]
    rejections: dict[str, str]

    @property
    def fallbacks(self) -> dict[str, str]:
        """For the name of each variable that NUTS is expected to sample more efficiently, the reason."""
        return {
            name: update.fallback_reason.message
            for update in self.updates
            if update.fallback_reason
            for variable in update.variables
            for name in variable.names
        }


class _Cover:
    """Candidates with disjoint variables, in the order in which they were added."""

    def __init__(self) -> None:
        self._owners: dict[StateVariable, Candidate] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return list(dict.fromkeys(self._owners.values()))

    def add_if_disjoint(self, candidate: Candidate) -> bool:
        """Add `candidate` unless one of its variables is covered, and return whether it was added."""
        is_disjoint = not any(u in self._owners for u in candidate.update.variables)
        if is_disjoint:
            self._owners |= dict.fromkeys(candidate.update.variables, candidate)
        return is_disjoint

    def replace_if_cheaper(self, candidate: Candidate) -> None:
        """Replace the candidates that overlap `candidate`, if it has all their variables and a lower total cost.

        A block is never split, since the cost of its parts does not include their posterior correlation.
        """
        variables = set(candidate.update.variables)
        overlapping = dict.fromkeys(self._owners[u] for u in candidate.update.variables if u in self._owners)
        is_superset = all(variables.issuperset(other.update.variables) for other in overlapping)
        if is_superset and candidate.cost < sum(other.cost for other in overlapping):
            self._owners |= dict.fromkeys(candidate.update.variables, candidate)


def select_updates(context: PlanningContext) -> Selection:
    """Run the registered rules, and select one sweep that covers the variables of `context`.

    The first primary candidate of each variable, or else its default candidate, forms an initial cover. Each other
    primary candidate then replaces those that it overlaps if it is cheaper. The supplementary candidates are added,
    and all are sorted by phase.

    Parameters
    ----------
    context : PlanningContext

    Returns
    -------
    Selection
    """
    cover, alternatives, reasons = _Cover(), [], dict(context.reasons)
    for result in _run_rules(RuleStage.PRIMARY, context):
        if isinstance(result, Rejection):
            for variable in result.variables:
                reasons.setdefault(variable, result.reason)
        elif not cover.add_if_disjoint(result):
            alternatives.append(result)
    context = replace(context, reasons=reasons)

    default_reasons = _add_default_candidates(context, cover)
    if alternatives:
        for candidate in alternatives:
            cover.replace_if_cheaper(candidate)
        default_reasons |= _add_default_candidates(context, cover)  # a replaced update may have collapsed a variable

    candidates, context = cover.candidates, _record_selection(context, cover.candidates)
    candidates += [result for result in _run_rules(RuleStage.SUPPLEMENTARY, context) if isinstance(result, Candidate)]
    updates = [_attach_reason(context, update) for update in _build_sweep(context, candidates)]
    rejections = {name: default_reasons.get(u, "no update applies") for u in context.uncovered for name in u.names}
    return Selection(tuple(updates), rejections)


def _run_rules(stage: RuleStage, context: PlanningContext) -> Iterator[RuleResult]:
    for rule_stage, rule in RULES:
        if rule_stage is stage:
            yield from rule(context)


def _add_default_candidates(context: PlanningContext, cover: _Cover) -> dict[StateVariable, str]:
    """Extend `cover` by the candidates of the default rules, and return the reasons of their rejections."""
    reasons: dict[StateVariable, str] = {}
    for result in _run_rules(RuleStage.DEFAULT, _record_selection(context, cover.candidates)):
        if isinstance(result, Rejection):
            reasons |= dict.fromkeys(result.variables, result.reason)
        elif not cover.add_if_disjoint(result):
            cover.replace_if_cheaper(result)
    return reasons


def _record_selection(context: PlanningContext, candidates: Sequence[Candidate]) -> PlanningContext:
    """Return `context` with `selected` and `uncovered` set for `candidates`."""
    covered = {u for c in _include_supplements(candidates) if c.is_sufficient for u in c.update.changed_variables}
    uncovered = [u for u in context.variables if u not in covered]
    return replace(context, selected=_build_sweep(context, candidates), uncovered=uncovered)


def _include_supplements(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [part for candidate in candidates for part in (candidate, *candidate.supplements)]


def _build_sweep(context: PlanningContext, candidates: Sequence[Candidate]) -> list[Update]:
    """Return the updates of `candidates` and their supplements, in the order in which they run."""
    ordered = sorted(_include_supplements(candidates), key=lambda candidate: (candidate.phase, candidate.order))
    return adjust_for_diffuse_scales(context, ordered)


def _attach_reason(context: PlanningContext, update: Update) -> Update:
    """Explain why the variables that `update` slice samples under a marginal density have no exact draw."""
    sliced = update.variables if update.marginalized_labels else update.collapsed
    return replace(update, reason=context.join_reasons(sliced)) if sliced else update


def find_coupled_variables(graph: FactorGraph, unassigned: Collection[str]) -> dict[str, str]:
    """Find the continuous variables that NUTS must update jointly with those in `unassigned`.

    Alternating between two samplers mixes slowly where their variables are correlated: within one parameter of a
    distribution, and in the funnel between a large variable and the parameters of its prior.

    Parameters
    ----------
    graph : FactorGraph
    unassigned : collection of str
        The names of the variables that are left to PyMC.

    Returns
    -------
    dict
        For the name of each further variable to leave to PyMC, the reason.
    """
    coupled: dict[str, str] = {}
    stack = [name for name in unassigned if name in graph.free_variables]
    visited: set[StateVariable] = set()  # a merged variable has many names
    while stack:
        name = stack.pop()
        variables = [u for u in graph.free_variables[name].state_variables if not u.discrete and u not in visited]
        visited.update(variables)
        for factor in graph.get_dependent_factors(variables):
            operands = factor.origin.parameters.values() or factor.parts.values()
            neighbors = {u for x in operands if not x.variables.isdisjoint(variables) for u in x.variables}
            if not any(map(factor.is_prior_of, variables)):
                neighbors |= {u for u in factor.origin.value.variables if u.size > config.MAX_JOINT_DIMENSION}
            elif sum(u.size for u in variables) > config.MAX_JOINT_DIMENSION:
                neighbors |= factor.variables
            for other in sorted(n for u in neighbors if not u.discrete for n in u.names):
                if other not in unassigned and other not in coupled:
                    coupled[other] = f"it is coupled to {format_names(variables)} in `{factor.origin.name}`"
                    stack.append(other)
    return coupled
