"""Draws of counts whose conditional is Binomial or Poisson, which need no enumeration."""

from collections.abc import Collection

from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable
from pymc_gibbs.ir.functions import log, log_gamma
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor import KnownFamily, Origin
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import NotApplicableError, Update, UpdateKind, build_assignment, format_names
from pymc_gibbs.updates.discrete.enumeration import find_collapsible_neighbors
from pymc_gibbs.updates.slice import build_collapsed_moves


def build_count_update(graph: FactorGraph, x: StateVariable, collapsible: Collection[StateVariable] = ()) -> Update:
    """Build a closed-form draw of a count.

    A Binomial or Poisson variable with no children is drawn from its prior. For x ~ Poisson(λ) and
    y ~ Binomial(x, p), the conditional is x − y ~ Poisson(λ(1 − p)).

    Parameters
    ----------
    graph : FactorGraph
    x : StateVariable
    collapsible : collection of StateVariable
        Variables that may move first with a trial count summed out. Given `x`, λ and p move slowly along their ridge.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `x` matches neither model.
    """
    factors = graph.get_dependent_factors([x])
    origins: dict[Origin, int] = {factor.origin: factor.row_count for factor in factors if factor.mask is ONE}
    prior = next((factor.origin for factor in graph.get_prior_factors(x) if factor.origin.value is x), None)
    children = [origin for origin in origins if origin is not prior]
    if prior is not None and all(factor.mask is ONE for factor in factors):
        if prior.has_family(KnownFamily.BINOMIAL) and not children:
            n, p = prior.parameters.values()
            density = x * log(p) + (n - x) * log(1 - p) - log_gamma(x + 1) - log_gamma(n - x + 1)
            move = build_assignment({x: draw(draws.binomial, x.size, n, p)}, reduce_sum(density, x.size))
            return Update((x,), UpdateKind.EXACT, "Binomial(n, p)", (move,))
        if prior.has_family(KnownFamily.POISSON) and (not children or _is_trial_count(x, children, origins)):
            return _build_poisson_update(
                graph, x, prior.parameters["mu"], children[0] if children else None, collapsible
            )
    raise NotApplicableError(f"{format_names([x])} has no closed-form conditional")


def _build_poisson_update(
    graph: FactorGraph, x: StateVariable, mean: Expr, child: Origin | None, collapsible: Collection[StateVariable]
) -> Update:
    successes, rate = (child.value, mean * (1 - child.parameters["p"])) if child else (ZERO, mean)
    density = (x - successes) * log(rate) - rate - log_gamma(x - successes + 1)
    moves = [build_assignment({x: successes + draw(draws.poisson, x.size, rate)}, reduce_sum(density, x.size))]
    if neighbors := find_collapsible_neighbors(graph, [x], collapsible) if child else []:
        # The marginal is the joint density over the conditional, at any value: here at no failures.
        terms, substitute = SufficientStatistics(neighbors), create_substitution({x: successes})
        for factor in graph.get_dependent_factors(neighbors):
            terms.add_term(substitute(factor.density), factor.row_count)
        terms.add_term(rate, x.size)
        moves = build_collapsed_moves(graph, neighbors, terms.compute_total(), moves[0])
    text = "y + Poisson(λ(1 − p))" if child else "Poisson(λ)"
    return Update((x,), UpdateKind.EXACT, text, tuple(moves), collapsed=tuple(neighbors))


def _is_trial_count(x: StateVariable, children: list[Origin], row_counts: dict[Origin, int]) -> bool:
    child = children[0]
    if len(children) > 1 or not child.has_family(KnownFamily.BINOMIAL) or row_counts[child] != x.size:
        return False
    return child.parameters["n"] is x and x not in child.parameters["p"].variables | child.value.variables
