"""A Metropolis move that exchanges two adjacent components of a mixture whose locations are ordered.

Without the order, one location could pass another while each component keeps its weight and scale. With it, that path
is cut, and the two arrangements become separate modes. The move joins them: it swaps all other parameters of the two
components, and shifts both locations by s times their gap, for a random s that is symmetric about 0. At s = ±1 one
component stays where it is, and the other is reflected about it. The same move with −s reverses it.

The graph only suggests which elements to swap. The acceptance ratio is that of the model's own density.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, concat, const, gather, sort_variables, take
from pymc_gibbs.ir.functions import floor, maximum, minimum
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.op import REAL, UNIT
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.bijectors import Bijector, StickBreaking, select_bijector
from pymc_gibbs.model.factor import KnownFamily
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.passes.noncentering import find_unused_elements
from pymc_gibbs.updates.base import (
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    format_names,
)
from pymc_gibbs.updates.joint import compute_joint_density
from pymc_gibbs.updates.slice import find_callback_fallback
from pymc_gibbs.updates.symmetry import emit_attempts

_SHARED = -1  # the owner of an element that belongs to no single component


@dataclass
class _Proposal:
    """The proposed values for one pair of components, and the log Jacobian of the map to them.

    Attributes
    ----------
    pair : Expr
        The index of the pair, which is that of its lower location.
    permutations : ndarray
        For each pair, the component that replaces each component.
    """

    pair: Expr
    permutations: np.ndarray
    values: dict[StateVariable, Expr] = field(default_factory=dict)
    log_jacobian: Expr = ZERO

    def select_row(self, table: np.ndarray) -> Expr:
        """Return the row of `table` that belongs to the pair."""
        return take(const(table), table.shape[1] * self.pair + np.arange(table.shape[1]))

    def permute_elements(self, variables: Sequence[StateVariable], sources: np.ndarray) -> None:
        """Propose the elements `sources[pair]` of the concatenated `variables`."""
        sizes = [u.size for u in variables]
        for u, table in zip(variables, np.split(sources, np.cumsum(sizes)[:-1], axis=1), strict=True):
            self.values[u] = take(concat(*variables, sizes=sizes), self.select_row(table))


def build_exchange_update(
    graph: FactorGraph, x: StateVariable, component_count: int, owned: Collection[StateVariable]
) -> Update:
    """Build a Metropolis move that exchanges a random pair of adjacent components.

    Latent labels are summed out, and the model's own labels are exchanged with the components. Warm-up makes the move
    rare if it is rarely accepted.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    x : StateVariable
        The locations, or any other ordered parameter, in rows of `component_count` elements.
    component_count : int
    owned : collection of StateVariable
        The variables that may change.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If no labels select the columns of `x`, if the components have no other parameters, or if the density calls
        Python.
    """
    discrete = (u for u in graph.get_neighbors([x]) if u.discrete and (u in owned or u in graph.labels))
    labels = sort_variables(u for u in discrete if u.upper - u.lower + 1 == component_count)
    if not labels:
        raise NotApplicableError(f"no labels select from {format_names([x])}")
    parameters = sort_variables(u for u in graph.get_neighbors(labels) if u in owned and not u.discrete)
    owners = _find_owners(graph, labels, parameters, component_count)
    columns = owners.pop(x).reshape(-1, component_count)
    if (np.sort(columns[0]) != np.arange(component_count)).any() or (columns != columns[0]).any():
        raise NotApplicableError(f"the columns of {format_names([x])} do not each belong to one component")

    pair, shift = StateVariable("pair", 1, (0, component_count - 2), discrete=True), StateVariable("shift", 1)
    permutations = np.tile(np.arange(component_count), (component_count - 1, 1))
    for permutation, left, right in zip(permutations, columns[0], columns[0, 1:], strict=False):
        permutation[[left, right]] = right, left
    proposal = _Proposal(pair if component_count > 2 else ZERO, permutations)
    weights = _find_weight_parameters(graph, labels)
    for u, (constraint, length) in graph.constraints.items():
        if u in owners and u not in weights and constraint is Constraint.SIMPLEX:  # the data may not read a whole row
            owners[u] = owners[u].reshape(-1, length).max(axis=1).repeat(length)
    _swap_parameters(proposal, graph, owners)
    _swap_weights(proposal, graph, [u for u in owners if u in weights and u not in proposal.values])
    if not proposal.values:
        raise NotApplicableError(f"the components differ only in {format_names([x])}")
    _shift_locations(proposal, select_bijector(graph, x), x, shift)
    for z in (z for z in labels if z in owned):
        proposal.values[z] = take(const(z.lower + permutations), component_count * proposal.pair + z - z.lower)

    changed = sort_variables(proposal.values)
    joint = compute_joint_density(graph, changed)
    if fallback := find_callback_fallback([joint.marginal], changed):
        raise NotApplicableError(fallback.message)
    log_ratio = create_substitution(proposal.values)(joint.marginal) - joint.marginal + proposal.log_jacobian
    random_values = {
        pair: floor((component_count - 1) * draw(draws.uniform, 1)),
        shift: minimum(maximum(4 * draw(draws.uniform, 1) - 2, -ONE), ONE),  # ±1 half of the time
    }
    move = Move(lambda builder: emit_attempts(builder, random_values, proposal.values, log_ratio), joint.log_density)
    return Update(
        tuple(changed),
        UpdateKind.SLICE,
        "Metropolis, exchanging two components",
        (move,),
        f"the order of {format_names([x])} keeps one component from passing another",
        marginalized_labels=joint.labels,
        follows_symmetry=True,
    )


def _find_owners(
    graph: FactorGraph, labels: Sequence[StateVariable], parameters: Sequence[StateVariable], component_count: int
) -> dict[StateVariable, np.ndarray]:
    """Return for each element of each parameter the only component whose density reads it, or `_SHARED`."""
    factors = [factor for factor in graph.get_dependent_factors(labels) if not factor.condition]
    is_read: dict[StateVariable, list[np.ndarray]] = {u: [] for u in parameters}
    for component in range(component_count):
        rewrite = create_substitution({z: const(z.lower + component) for z in labels})
        case = replace(graph, factors=tuple(factor.apply_rewrite(rewrite, factor.origin) for factor in factors))
        for u in parameters:
            is_read[u].append(~find_unused_elements(case, u))
    return {u: np.where(np.sum(rows, axis=0) == 1, np.argmax(rows, axis=0), _SHARED) for u, rows in is_read.items()}


def _find_weight_parameters(graph: FactorGraph, labels: Sequence[StateVariable]) -> set[StateVariable]:
    """Return the variables of the labels' prior."""
    return {
        u
        for factor in graph.get_dependent_factors(labels)
        if factor.origin.has_family(KnownFamily.MIXTURE) or any(map(factor.is_prior_of, labels))
        for u in factor.variables
    }


def _swap_parameters(proposal: _Proposal, graph: FactorGraph, owners: Mapping[StateVariable, np.ndarray]) -> None:
    """Swap the elements that the components own, within each group of variables that have the same support."""
    groups: dict[tuple[Any, ...], list[StateVariable]] = defaultdict(list)
    for u, owner in owners.items():
        if (owner != _SHARED).any():
            groups[u.lower, u.upper, *graph.constraints.get(u, (None, 1))].append(u)
    count = proposal.permutations.shape[1]
    for (_, _, constraint, length), variables in groups.items():
        owner = np.concatenate([owners[u] for u in variables])
        elements = [np.flatnonzero(owner == component) for component in range(count)]
        sources = np.tile(np.arange(owner.size), (count - 1, 1))
        for row, permutation in zip(sources, proposal.permutations, strict=True):
            left, right = (elements[k] for k in np.flatnonzero(permutation != np.arange(count)))
            if left.size == right.size:
                row[left], row[right] = right, left
        # The density does not enforce these constraints, so a row or a matrix must move as a whole.
        blocks = sources.reshape(-1, length**2 if constraint is Constraint.POSITIVE_DEFINITE else length)
        is_intact = (
            np.diff(blocks) == 1 if constraint is Constraint.POSITIVE_DEFINITE else np.diff(blocks // length) == 0
        )
        if is_intact.all():
            proposal.permute_elements(variables, sources)


def _swap_weights(proposal: _Proposal, graph: FactorGraph, variables: Sequence[StateVariable]) -> None:
    """Swap parameters of the labels' prior that several components read, as far as their sizes tell how."""
    count, permutations = proposal.permutations.shape[1], proposal.permutations
    for u in variables:
        constraint, length = graph.constraints.get(u, (None, count))
        if constraint is Constraint.SIMPLEX and (length, u.size) == (count, count**2):  # a transition matrix
            sources = count * permutations[:, :, None] + permutations[:, None, :]
            proposal.permute_elements([u], sources.reshape(count - 1, -1))
        elif constraint is None and u.size % count == 0:  # logits, or weights before they are normalized
            indices = np.arange(u.size).reshape(-1, count)
            proposal.permute_elements([u], np.array([indices[:, order].ravel() for order in permutations]))
        elif constraint is None and (u.lower, u.upper) == UNIT and u.size == count - 1:
            bijector = StickBreaking(count, count)
            proposal.values[u] = bijector.forward(take(bijector.inverse(u), proposal.select_row(permutations)))
            proposal.log_jacobian += _compute_jacobian_change(bijector, proposal.values[u], u)
        elif constraint is None and (u.lower, u.upper) == REAL and count == 2:  # a coefficient of the log odds
            proposal.values[u] = -u


def _shift_locations(proposal: _Proposal, bijector: Bijector, x: StateVariable, shift: Expr) -> None:
    """Add `shift` times their gap to the unconstrained coordinates of the pair's two columns of `x`."""
    count, old = proposal.permutations.shape[1], bijector.forward(x)
    rows, columns = np.divmod(np.arange(x.size), count)
    left = proposal.pair + count * np.arange(x.size // count)
    gap = gather(take(old, left + 1) - take(old, left), rows)
    is_in_pair = proposal.select_row(np.isin(columns - np.arange(count - 1)[:, None], (0, 1)))
    new = old + is_in_pair * shift * gap
    proposal.values[x] = bijector.inverse(new)
    proposal.log_jacobian += _compute_jacobian_change(bijector, old, new)


def _compute_jacobian_change(bijector: Bijector, start: Expr, end: Expr) -> Expr:
    return reduce_sum(bijector.log_jacobian(end) - bijector.log_jacobian(start), bijector.size)
