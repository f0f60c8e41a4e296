"""Exact draws of a discrete vector, from the log density of each value that an element can take."""

import math
from collections.abc import Collection, Sequence

from pymc_gibbs import config
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.repeated_rows import merge_repeated_rows
from pymc_gibbs.codegen.builder import BufferRef, TapeBuilder
from pymc_gibbs.ir.calls import Workspace
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, const, sort_variables
from pymc_gibbs.ir.functions import discard_nan
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.log_sum_exp import log_sum_exp
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.kernels import discrete
from pymc_gibbs.kernels.interpreter import Rng, Routine
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import (
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    collect_statistics,
    describe_nonconjugacy,
    format_names,
)
from pymc_gibbs.updates.slice import build_collapsed_moves, find_callback_fallback, get_dimension


def get_support_size(x: StateVariable, max_weight_count: float = math.inf) -> int:
    """Return the support size of one element of `x`. Raise if it times `x.size` exceeds `max_weight_count`."""
    if not x.discrete:
        raise NotApplicableError(f"{format_names([x])} is not discrete")
    if not math.isfinite(x.upper - x.lower):
        raise NotApplicableError(f"{format_names([x])} has no finite support to enumerate")
    value_count = math.floor(x.upper) - math.ceil(x.lower) + 1
    if value_count * x.size > max_weight_count:
        raise NotApplicableError(f"{format_names([x])} has a support too large to enumerate ({value_count:,} values)")
    return value_count


def find_collapsible_neighbors(
    graph: FactorGraph, variables: Collection[StateVariable], collapsible: Collection[StateVariable]
) -> list[StateVariable]:
    """Return the `collapsible` neighbors of `variables`, or [] if they cannot share one compiled move."""
    neighbors = sort_variables(u for u in graph.get_neighbors(variables) if u in collapsible)
    if sum(get_dimension(graph, u) for u in neighbors) > config.MAX_PROPOSAL_DIMENSION:
        return []
    densities = [factor.density for factor in graph.get_dependent_factors(neighbors)]
    return [] if find_callback_fallback(densities, neighbors) else neighbors


def build_enumeration_update(
    graph: FactorGraph,
    x: StateVariable,
    max_weight_count: float = config.MAX_ENUMERATED_WEIGHTS,
    collapsible: Collection[StateVariable] = (),
) -> Update:
    """Build a draw of each element of `x` from the Categorical whose log weights are its log densities at all values.

    Conditionally independent elements are drawn in one pass.

    Parameters
    ----------
    graph : FactorGraph
    x : StateVariable
    max_weight_count : float
        The limit on the number of elements times the support size.
    collapsible : collection of StateVariable
        If these include all continuous variables that share a factor with `x`, and those have few coordinates, they
        are slice sampled first with `x` summed out.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `x` is continuous, or its support is infinite or exceeds `max_weight_count`.
    """
    try:
        value_count = get_support_size(x, max_weight_count)
    except NotApplicableError as error:
        if likelihood := graph.get_likelihood_factors(x):
            raise NotApplicableError(f"{error}, and {describe_nonconjugacy(x, likelihood[0])}") from None
        raise
    terms = collect_statistics(graph.get_dependent_factors([x]), [x])
    colors = compute_coloring(terms, x)
    candidate, labels = StateVariable("candidate", 1), StateVariable(x.name, x.size)
    density = create_substitution({x: candidate if colors.count == 1 else labels})(colors.density)

    def emit(builder: TapeBuilder) -> None:
        def emit_kernel(body: Routine, result: BufferRef) -> None:
            builder.emit_call(
                discrete.enumerate_labels,
                Rng,
                builder.get_storage(labels),
                builder.get_storage(candidate),
                result,
                body,
                math.ceil(x.lower),
                value_count,
                colors.starts,
                colors.members,
                Workspace(2 * value_count * x.size),
                Workspace(2 * x.size),
                cost=value_count * (colors.count * body.cost + x.size) + 3 * x.size,
            )

        failure_message = f"No value of {format_names([x])} is possible, given the other variables."
        if colors.count > 1:
            builder.assign({labels: x}, failure_message)
        builder.emit_loop(density, [candidate, labels], emit_kernel)
        builder.assign({x: labels}, failure_message)

    text = f"Categorical over {value_count} values" + (f", in {colors.count} passes" if colors.count > 1 else "")
    fallback_reason = find_callback_fallback(terms.functions, [x])
    continuous = [u for u in graph.get_neighbors([x]) if not u.discrete]
    neighbors = find_collapsible_neighbors(graph, [x], collapsible)
    can_collapse = 0 < len(neighbors) == len(continuous)
    if fallback_reason or not can_collapse or colors.count > 1 or value_count > config.MAX_MARGINALIZED_SUPPORT:
        sweeps = config.DISCRETE_VECTOR_SWEEP_COUNT if x.size > 1 and (continuous or colors.count > 1) else 1
        return Update(
            (x,),
            UpdateKind.EXACT,
            text,
            (Move(emit, terms.compute_total()),),
            sweeps=sweeps,
            fallback_reason=fallback_reason,
        )
    normalizer = compute_log_normalizer(colors.density, x)
    remainder = create_substitution({x: const(math.ceil(x.lower))})(colors.remainder)
    marginal = (
        collect_statistics(graph.get_dependent_factors(neighbors), [x]).compute_remainder(neighbors)
        + remainder
        + normalizer
    )
    moves = build_collapsed_moves(
        graph, neighbors, marginal, Move(emit, reduce_sum(colors.density, x.size) - normalizer)
    )
    return Update((x,), UpdateKind.EXACT, text, tuple(moves), collapsed=tuple(neighbors))


def build_marginalized_update(
    graph: FactorGraph, labels: StateVariable, collapsible: Collection[StateVariable]
) -> Update | None:
    """Return a slice update of the neighbors of the latent `labels` with those summed out, or None if none applies."""
    update = build_enumeration_update(graph, labels, math.inf, collapsible)
    if not update.collapsed:
        return None
    return Update(
        update.collapsed,
        UpdateKind.SLICE,
        f"slice, with {labels.name} integrated out",
        update.moves[:1],
        marginalized_labels=(labels,),
    )


def compute_log_normalizer(density: Expr, x: StateVariable) -> Expr:
    """Return the log normalizer of the conditionally independent elements of `x`, whose log densities are `density`."""
    cases = [create_substitution({x: const(k)})(density) for k in range(math.ceil(x.lower), math.floor(x.upper) + 1)]
    cases, counts, row_count = merge_repeated_rows(cases, ONE, x.size)
    return reduce_sum(counts * log_sum_exp(*map(discard_nan, cases)), row_count)


def sum_out_labels(factors: Sequence[Factor], labels: Collection[StateVariable]) -> Expr:
    """Return the log density of `factors` with the latent `labels` summed out. No factor may read two of them."""
    terms = [reduce_sum(factor.density, factor.row_count) for factor in factors if factor.variables.isdisjoint(labels)]
    for label in sort_variables({u for factor in factors for u in factor.variables}.intersection(labels)):
        terms_of_label = collect_statistics([factor for factor in factors if label in factor.variables], [label])
        colors, variables = compute_coloring(terms_of_label, label), {u for factor in factors for u in factor.variables}
        terms += [
            compute_log_normalizer(colors.density, label),
            create_substitution({label: ZERO})(colors.remainder),
            terms_of_label.compute_remainder(variables),
        ]
    return add(*terms)
