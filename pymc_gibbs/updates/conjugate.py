"""Exact draws of a vector whose elements are conditionally independent, in a family recognized from its terms.

With the log density of x collected as a weighted sum of functions of x, the conditional is:

- Beta for log x and log(1 − x), and Dirichlet for log x on a simplex;
- Gamma in xᵏ for log x and one power xᵏ, which is InverseGamma for k = −1;
- Normal for x and x².

Bounds on x truncate the conditional.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.calls import draw, draw_gamma
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, const, gather, power, sort_variables, switch
from pymc_gibbs.ir.functions import exp, log, log_gamma
from pymc_gibbs.ir.gamma_functions import log_beta
from pymc_gibbs.ir.linear import reduce_sum, segment_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.bijectors import log_softmax
from pymc_gibbs.model.factor import Factor, KnownFamily
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.passes.noncentering import find_unused_elements, get_tail_direction
from pymc_gibbs.updates.base import (
    NotApplicableError,
    Update,
    UpdateKind,
    build_assignment,
    collect_statistics,
    describe_nonconjugacy,
    format_names,
)
from pymc_gibbs.updates.marginals import compute_marginal
from pymc_gibbs.updates.slice import build_collapsed_moves, get_dimension

type Limits = tuple[Expr, Expr]


@dataclass(frozen=True)
class _Conditional:
    """A full conditional distribution. `draw` takes the truncation limits, or None."""

    text: str
    draw: Callable[[Limits | None], Expr]
    log_kernel: Expr  # of each element
    log_normalizer: Expr | None = None  # of the whole vector, untruncated
    can_truncate: bool = True


def _build_beta_conditional(x: StateVariable, weights: dict[Expr, Expr], length: int) -> _Conditional:
    a, b = weights.get(log(x), ZERO) + 1, weights.get(log(1 - x), ZERO) + 1

    def sample(limits: Limits | None) -> Expr:
        if limits is None:
            return f.sigmoid(draw_gamma(x.size, a, log=True) - draw_gamma(x.size, b, log=True))
        return f.sigmoid(
            draw(draws.logit_beta_between, x.size, a, b, *(log(limit) - log(1 - limit) for limit in limits))
        )

    normalizer = reduce_sum(log_beta(a, b), x.size)
    kernel = (a - 1) * log(x) + (b - 1) * log(1 - x)
    return _Conditional("Beta(α + Σy, β + Σ(n − y))", sample, kernel, normalizer, a.lower >= 0 and b.lower >= 0)


def _build_dirichlet_conditional(x: StateVariable, weights: dict[Expr, Expr], length: int) -> _Conditional:
    a, row_count = weights.get(log(x), ZERO) + 1, x.size // length
    normalizer = reduce_sum(log_gamma(a), x.size) - reduce_sum(log_gamma(segment_sum(a, row_count, length)), row_count)
    logs = log_softmax(draw_gamma(x.size, a, log=True), x.size, length)
    return _Conditional("Dirichlet(α + counts)", lambda _: exp(logs), (a - 1) * log(x), normalizer, can_truncate=False)


def _get_exponent(x: StateVariable, function: Expr) -> float | None:
    """Return k if `function` is x ** k, and None otherwise."""
    if function is x:
        return 1
    return function.data["exponent"] if function.op is power and function.args[0] is x else None


def _build_gamma_conditional(x: StateVariable, weights: dict[Expr, Expr], length: int) -> _Conditional:
    k = next((k for function in weights if (k := _get_exponent(x, function))), 1)
    shape, rate = (weights.get(log(x), ZERO) + 1) / k, -weights.get(x**k, ZERO)

    def sample(limits: Limits | None) -> Expr:
        if limits is None:
            return exp((draw_gamma(x.size, shape, log=True) - log(rate)) / k)
        log_limits = [k * log(limit) for limit in limits]
        return exp(draw(draws.log_gamma_between, x.size, shape, rate, *(log_limits if k > 0 else log_limits[::-1])) / k)

    name = {1.0: "Gamma", -1.0: "InverseGamma"}.get(k, f"{x.name} ** {k:g} is Gamma")
    normalizer = reduce_sum(log_gamma(shape) - shape * log(rate), x.size)
    kernel = (k * shape - 1) * log(x) - rate * x**k
    return _Conditional(f"{name}(α + Σ shapes, β + Σ rates)", sample, kernel, normalizer, rate.lower >= 0)


def _build_normal_conditional(x: StateVariable, weights: dict[Expr, Expr], length: int) -> _Conditional:
    shift, precision = weights.get(x, ZERO), -2 * weights.get(x**2, ZERO)

    def sample(limits: Limits | None) -> Expr:
        if limits is None:
            return shift / precision + draw(draws.normal, x.size) * precision**-0.5
        return draw(draws.normal_between, x.size, shift, precision, *limits)

    kernel = shift * x - 0.5 * precision * x**2
    return _Conditional("Normal(Σ τ·y / Σ τ, precision Σ τ)", sample, kernel, None, precision.lower >= 0)


def _fits_gamma(x: StateVariable, functions: Collection[Expr]) -> bool:
    powers = [function for function in functions if function is not log(x)]
    return len(powers) < 2 and all(_get_exponent(x, function) for function in powers)


@dataclass(frozen=True)
class _Family:
    """A family of conditionals: its support, a test of the functions of x, and a constructor from their weights."""

    support: tuple[float, float]
    fits: Callable[[StateVariable, Collection[Expr]], bool]
    conditional: Callable[[StateVariable, dict[Expr, Expr], int], _Conditional]


FAMILIES = {
    "Beta": _Family((0, 1), lambda x, functions: set(functions) <= {log(x), log(1 - x)}, _build_beta_conditional),
    "Gamma": _Family((0, math.inf), _fits_gamma, _build_gamma_conditional),
    "Normal": _Family(
        (-math.inf, math.inf), lambda x, functions: set(functions) <= {x, x**2}, _build_normal_conditional
    ),
    "Dirichlet": _Family((0, 1), lambda x, functions: set(functions) <= {log(x)}, _build_dirichlet_conditional),
}


def _separate_limits(x: StateVariable, terms: SufficientStatistics) -> tuple[dict[Expr, Expr], Limits]:
    """Return the weights of the terms that do not bound `x`, and the limits that the other terms impose."""
    weights, lower, upper = {}, const(x.lower), const(x.upper)
    for function, weight in terms.weights.items():
        is_bound = function.op is f.require and function.args[0].op in (f.less_equal, f.less) and weight.lower > 0
        below, above = function.args[0].args if is_bound and function.size == x.size else (None, None)
        if above is x and below and x not in below.variables:
            lower = f.maximum(lower, below)
        elif below is x and above and x not in above.variables:
            upper = f.minimum(upper, above)
        else:
            weights[function] = weight
    return weights, (lower, upper)


def build_conjugate_update(
    graph: FactorGraph,
    x: StateVariable,
    names: Collection[str] = tuple(FAMILIES),
    collapsible: Collection[StateVariable] = (),
) -> Update:
    """Build an exact draw of `x` from its full conditional.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    x : StateVariable
        The variable to draw.
    names : collection of str
        The keys of `FAMILIES` to try.
    collapsible : collection of StateVariable
        Hyperparameters that may move before the draw, with `x` integrated out.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If the conditional is in none of the families. The message names the first nonconjugate factor.
    """
    constraint, length = graph.constraints.get(x, (None, 1))
    factors = [
        factor for factor in graph.get_dependent_factors([x]) if not factor.origin.has_family(KnownFamily.ORDERED)
    ]
    candidates = [
        name
        for name, family in FAMILIES.items()
        if name in names
        and family.support[0] <= x.lower <= x.upper <= family.support[1]
        and (name == "Dirichlet") == (constraint is Constraint.SIMPLEX)
    ]
    if not candidates or x.discrete or constraint is Constraint.POSITIVE_DEFINITE:
        raise NotApplicableError(f"{format_names([x])} does not have the support of a {' or '.join(names)} variable")

    for name in candidates:
        terms = collect_statistics(factors, [x], expand_squares=name == "Normal")
        weights, limits = _separate_limits(x, terms)
        if not FAMILIES[name].fits(x, weights):
            continue
        conditional = FAMILIES[name].conditional(x, weights, length)
        is_bounded = (limits[0].upper, limits[1].lower) != FAMILIES[name].support
        if is_bounded or constraint is Constraint.ORDERED:
            if conditional.can_truncate:
                return _build_truncated_update(
                    x, conditional, limits, length if constraint is Constraint.ORDERED else 1
                )
            continue
        return _build_untruncated_update(graph, x, conditional, factors, collapsible)
    raise NotApplicableError(describe_nonconjugacy(x, find_nonconjugate_factor(x, factors, candidates)))


def _build_untruncated_update(
    graph: FactorGraph,
    x: StateVariable,
    conditional: _Conditional,
    factors: list[Factor],
    collapsible: Collection[StateVariable],
) -> Update:
    log_kernel, normalizer = reduce_sum(conditional.log_kernel, x.size), conditional.log_normalizer
    priors = [factor for factor in factors if factor.is_prior_of(x)]
    parents = sort_variables({u for factor in priors for u in factor.variables if u is not x and u in collapsible})
    if (
        normalizer is None
        or x.size == 1
        or not 0 < sum(get_dimension(graph, u) for u in parents) <= config.MAX_JOINT_DIMENSION
    ):
        _check_effects_are_representable(graph, x)
        value = conditional.draw(None)
        return Update((x,), UpdateKind.EXACT, conditional.text, (build_assignment({x: value}, log_kernel),))
    marginal = compute_marginal(graph, x, parents, normalizer)
    moves = build_collapsed_moves(
        graph, parents, marginal, build_assignment({x: conditional.draw(None)}, log_kernel - normalizer)
    )
    return Update((x,), UpdateKind.EXACT, conditional.text, tuple(moves), collapsed=tuple(parents))


def _check_effects_are_representable(graph: FactorGraph, x: StateVariable) -> None:
    """Raise `NotApplicableError` if `x` has a diffuse prior, and an element of it scales only effects with no data.

    The posterior of that element is its prior, under which the centered effects exceed the range of float64. Draws
    conditional on the effects would either overflow or truncate the support.
    """
    if not x.is_scale or not get_tail_direction(graph, x):
        return
    factors, effects = graph.get_dependent_factors([x]), set()
    children = {f.origin.name: u for f in factors for u in f.variables if u is not x and f.is_prior_of(u)}
    unused = {name: find_unused_elements(graph, child) for name, child in children.items() if not child.discrete}
    for index, factor in enumerate(factors):  # remove the prior terms of the effects that have no data
        is_unused = unused.get(factor.origin.name, np.zeros(1, bool))
        if is_unused.all() or (is_unused.any() and factor.row_count == is_unused.size):
            effects.add(children[factor.origin.name])
            factors[index] = replace(factor, mask=ZERO if is_unused.all() else factor.mask * const(~is_unused))
    if not effects:
        return
    has_no_data = find_unused_elements(replace(graph, factors=tuple(factors)), x)
    if (has_no_data & ~find_unused_elements(graph, x)).any():
        names = format_names(sort_variables(effects))
        raise NotApplicableError(
            f"{format_names([x])} has a diffuse prior and scales elements of {names} that have no data, which would "
            "overflow float64 under centered draws (one `Gibbs` step for both variables avoids this)"
        )


def _build_truncated_update(x: StateVariable, conditional: _Conditional, limits: Limits, segment_length: int) -> Update:
    """Draw between `limits`. Elements ordered within segments are drawn between their neighbors, even indices first."""
    log_kernel, text = reduce_sum(conditional.log_kernel, x.size), f"truncated {conditional.text}"
    if segment_length == 1:
        return Update((x,), UpdateKind.EXACT, text, (build_assignment({x: conditional.draw(limits)}, log_kernel),))
    indices = np.arange(x.size)
    lower = switch(const(indices % segment_length > 0), f.maximum(limits[0], gather(x, np.roll(indices, 1))), limits[0])
    upper = switch(
        const(indices % segment_length < segment_length - 1),
        f.minimum(limits[1], gather(x, np.roll(indices, -1))),
        limits[1],
    )
    halves = [switch(const(indices % segment_length % 2 == odd), conditional.draw((lower, upper)), x) for odd in (0, 1)]
    return Update(
        (x,), UpdateKind.EXACT, text, tuple(build_assignment({x: half}, log_kernel) for half in halves), sweeps=2
    )


def find_nonconjugate_factor(x: StateVariable, factors: Sequence[Factor], names: Collection[str]) -> Factor:
    """Return the first of `factors`, priors first, with which the terms so far fit none of the families `names`."""
    ordered = sorted(factors, key=lambda factor: not factor.is_prior_of(x))
    for count, factor in enumerate(ordered, 1):
        family_weights = {
            name: _separate_limits(x, collect_statistics(ordered[:count], [x], name == "Normal"))[0] for name in names
        }
        if not any(FAMILIES[name].fits(x, weights) for name, weights in family_weights.items()):
            return factor
    return ordered[-1]
