"""Adds a joint move and NUTS to the structured sweep, and groups the updates into the candidates that warm-up measures.

Structure cannot tell how correlated a posterior is, but it can tell where a correlation may slow a sweep down. Only
there are the general moves offered, so a conjugate model needs no gradient.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.planner.selection import Selection
from pymc_gibbs.updates.base import FallbackCause, NotApplicableError, Update, UpdateKind
from pymc_gibbs.updates.gaussian.analysis import find_connected_components
from pymc_gibbs.updates.hamiltonian.nuts import build_nuts_update
from pymc_gibbs.updates.joint import build_joint_update
from pymc_gibbs.updates.slice import get_dimension

_CORRELATION_REASON = "the separate updates of these variables may mix slowly"


class SweepName(StrEnum):
    """The candidate sweeps."""

    STRUCTURED = "structured"  # the updates that the rules selected
    JOINT = "joint"  # joint moves in place of the updates that they cover
    NUTS = "NUTS"  # NUTS in place of the updates that it covers


@dataclass(frozen=True)
class Alternatives:
    """All updates of a schedule, and the subsets of them that each sample the whole posterior.

    Attributes
    ----------
    updates : tuple of Update
        In the order in which they run.
    candidates : dict from SweepName to frozenset of int
        The indices of each candidate's updates. The first is expected to be the most efficient.
    rejections : dict
        For the name of each variable that has no update, the reason.
    fallbacks : dict
        For the name of each variable that PyMC is expected to sample more efficiently, the reason.
    """

    updates: tuple[Update, ...]
    candidates: dict[SweepName, frozenset[int]]
    rejections: dict[str, str]
    fallbacks: dict[str, str]


def add_alternatives(context: PlanningContext, selection: Selection) -> Alternatives:
    """Extend the sweep of `selection` by the general moves, wherever they may be more efficient.

    Parameters
    ----------
    context : PlanningContext
    selection : Selection

    Returns
    -------
    Alternatives
    """
    structured, rejections, fallbacks = selection.updates, selection.rejections, selection.fallbacks
    weak = [u for update in structured if update.fallback_reason for u in update.variables]
    uncovered = [u for u in context.variables if not rejections.keys().isdisjoint(u.names)]
    primary = [update for update in structured if not update.follows_symmetry]
    doubtful = _find_doubtful_variables(context, primary)
    row_count = sum(factor.row_count for factor in context.graph.factors)
    seeds = {*weak, *uncovered, *(doubtful if row_count <= config.MAX_ALTERNATIVE_ROW_COUNT else ())}
    # NUTS cannot cross the tail of a diffuse prior.
    excluded = {u for update in structured if update.crosses_tail for u in update.changed_variables} & context.diffuse
    excluded |= {u for update in structured if _calls_python(update) for u in update.changed_variables}
    components = _find_components(context, [u for u in context.variables if not u.discrete and u not in excluded])

    nuts = None
    if variables := [u for group in components if seeds.intersection(group) for u in group]:
        reasons = [rejections[u.names[0]] for u in uncovered] + [fallbacks[u.names[0]] for u in weak if u.names]
        with suppress(NotApplicableError):
            reason = "; ".join(dict.fromkeys(reasons)) or _CORRELATION_REASON
            nuts = build_nuts_update(context.graph, context.sort_variables(variables), reason)
    covered = {name for u in (nuts.variables if nuts else ()) for name in u.names}
    rejections, fallbacks = ({k: v for k, v in x.items() if k not in covered} for x in (rejections, fallbacks))

    joint = [] if uncovered else _build_joint_updates(context, primary, doubtful, components)
    updates = _order_updates(context, [*structured, *joint, *filter(None, [nuts])])
    members = {SweepName.STRUCTURED: [*structured, nuts] if nuts and uncovered else list(structured)}
    if not uncovered:
        proposers = [(update, move.proposed) for update in (*structured, *joint) for move in update.moves]
        members[SweepName.JOINT] = _drop_covered_updates(context, [*structured, *joint], proposers)
    if nuts:
        members[SweepName.NUTS] = _drop_covered_updates(context, [*structured, nuts], [(nuts, set(nuts.variables))])

    indices = {id(update): index for index, update in enumerate(updates)}
    names = sorted(members, key=lambda name: not (name is SweepName.NUTS and (weak or uncovered)))
    candidates: dict[SweepName, frozenset[int]] = {}
    for name in names:
        if (subset := frozenset(indices[id(update)] for update in members[name])) not in candidates.values():
            candidates[name] = subset
    return Alternatives(tuple(updates), candidates, rejections, fallbacks)


def _calls_python(update: Update) -> bool:
    return update.fallback_reason is not None and update.fallback_reason.cause is FallbackCause.PYTHON_CALLBACK


def _find_components(context: PlanningContext, variables: Sequence[StateVariable]) -> list[list[StateVariable]]:
    """Group the `variables` that are connected by factors, directly or through latent labels."""
    if not variables:
        return []
    graph = context.graph
    nodes = [*variables, *graph.find_labels(variables)]
    components = find_connected_components(nodes, [factor.variables for factor in graph.get_dependent_factors(nodes)])
    return [[u for u in component if not u.discrete] for component in components]


def _find_doubtful_variables(context: PlanningContext, updates: Sequence[Update]) -> set[StateVariable]:
    """Return the continuous variables that `updates` may move slowly, whatever their cost.

    Those are the variables of an inexact update in many dimensions, and variables that move separately although they
    may form a ridge within one parameter of a distribution, or a funnel between a large variable and its prior.
    """
    doubtful: set[StateVariable] = set()
    groups: dict[StateVariable, list[frozenset[StateVariable]]] = defaultdict(list)
    for update in updates:
        changed = frozenset(u for u in update.changed_variables if u in context.variables and not u.discrete)
        for u in changed:
            groups[u].append(changed)
        if update.kind is UpdateKind.EXACT:
            is_slow = update.sweeps > config.ELEMENTWISE_SWEEP_COUNT
        elif update.kind is UpdateKind.HAMILTONIAN:  # a trial of NUTS may cost more than the whole run
            is_slow = update.sweeps > config.LATENT_SWEEP_COUNT
        else:
            is_slow = sum(get_dimension(context.graph, u) for u in changed) > config.MAX_UNRIVALED_SLICE_DIMENSION
        doubtful |= changed if is_slow else set()
    for factor in context.graph.get_dependent_factors(groups):
        for variables in _find_correlated_sets(factor):
            moved = [u for u in variables if u in groups]
            if len(moved) > 1 and not any(group.issuperset(moved) for group in groups[moved[0]]):
                doubtful.update(moved)
    return doubtful


def _find_correlated_sets(factor: Factor) -> Iterable[Collection[StateVariable]]:
    operands = factor.origin.parameters.values() or factor.parts.values()
    yield from (x.variables for x in operands)
    for u in factor.origin.value.variables:
        if u.size > config.MAX_JOINT_DIMENSION and factor.is_prior_of(u):
            yield from (x.variables | {u} for x in operands)


def _build_joint_updates(
    context: PlanningContext,
    structured: Sequence[Update],
    doubtful: Collection[StateVariable],
    components: Sequence[list[StateVariable]],
) -> list[Update]:
    """Return a joint move of each of `components` that is small, and whose separate updates may mix slowly."""
    inexact = {u for update in structured if update.kind is not UpdateKind.EXACT for u in update.variables}
    together: dict[StateVariable, list[set[StateVariable]]] = defaultdict(list)
    for update in structured:
        is_joint = update.kind is UpdateKind.EXACT
        for variables in [set(update.changed_variables)] * is_joint + [set(move.proposed) for move in update.moves]:
            for u in variables:
                together[u].append(variables)
    return [
        build_joint_update(context.graph, group, _CORRELATION_REASON)
        for group in components
        if len(group) > 1
        and context.small.issuperset(group)
        and sum(get_dimension(context.graph, u) for u in group) <= config.MAX_PROPOSAL_DIMENSION
        and any(u in doubtful or u in inexact for u in group)
        and not any(variables.issuperset(group) for variables in together[group[0]])
    ]


def _order_updates(context: PlanningContext, updates: Sequence[Update]) -> list[Update]:
    """Move the updates that leave latent labels stale to the end. Those that still read other labels come first."""

    def get_rank(update: Update) -> tuple[bool, bool]:
        is_marginalized = bool(update.marginalized_labels)
        return is_marginalized, is_marginalized and not _find_read_labels(context, update)

    return sorted(updates, key=get_rank)


def _find_read_labels(context: PlanningContext, update: Update) -> set[StateVariable]:
    return set(context.graph.find_labels(update.changed_variables)).difference(update.marginalized_labels)


def _drop_covered_updates(
    context: PlanningContext, updates: Sequence[Update], covers: Sequence[tuple[Update, Collection[StateVariable]]]
) -> list[Update]:
    """Return `updates` without those whose variables another one moves jointly, and without unread latent labels.

    Parameters
    ----------
    context : PlanningContext
    updates : sequence of Update
    covers : sequence of (Update, collection of StateVariable)
        Each joint move's update and variables. Of two equal ones, the later is kept.
    """
    covering: dict[StateVariable, list[tuple[Update, Collection[StateVariable]]]] = defaultdict(list)
    for cover in covers:
        for u in cover[1]:
            covering[u].append(cover)
    dropped: set[int] = set()
    for update in updates:
        if not (update.crosses_tail or update.follows_symmetry) and any(
            owner is not update and id(owner) not in dropped and all(u in variables for u in update.changed_variables)
            for owner, variables in covering[update.variables[0]]
        ):
            dropped.add(id(update))
    labels = set(context.graph.labels)
    kept = [update for update in updates if id(update) not in dropped and update.variables[0] not in labels]
    read = {label for update in kept for label in _find_read_labels(context, update)}
    read.update(context.graph.find_labels(read))
    return [update for update in updates if update.variables[0] in read] + kept
