"""The marginal likelihood of a Beta, Dirichlet or Gamma variable, without cancellation at large prior shapes.

The log normalizers of the prior and of the conditional grow with the shapes, and their difference does not. That
difference is written here with rising factorials of the likelihood's sufficient statistics.
"""

from collections.abc import Collection

from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable
from pymc_gibbs.ir.functions import log, softplus
from pymc_gibbs.ir.gamma_functions import log_rising_factorial
from pymc_gibbs.ir.linear import reduce_sum, segment_sum
from pymc_gibbs.model.factor import KnownFamily
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import collect_statistics

type Weights = dict[Expr, Expr]


def _integrate_beta(x: StateVariable, prior: Weights, likelihood: Weights) -> Expr:
    a, b = (prior.get(function, ZERO) + 1 for function in (log(x), log(1 - x)))
    successes, failures = (likelihood.get(function, ZERO) for function in (log(x), log(1 - x)))
    numerator = log_rising_factorial(a, successes) + log_rising_factorial(b, failures)
    return reduce_sum(numerator - log_rising_factorial(a + b, successes + failures), x.size)


def _integrate_dirichlet(x: StateVariable, a: Expr, counts: Expr, length: int) -> Expr:
    row_count = x.size // length
    denominator = log_rising_factorial(segment_sum(a, row_count, length), segment_sum(counts, row_count, length))
    return reduce_sum(log_rising_factorial(a, counts), x.size) - reduce_sum(denominator, row_count)


def _integrate_gamma(x: StateVariable, prior: Weights, likelihood: Weights, exponent: int) -> Expr | None:
    shape, rate = (prior.get(log(x), ZERO) + 1) / exponent, -prior.get(x**exponent, ZERO)
    count, exposure = likelihood.get(log(x), ZERO) / exponent, -likelihood.get(x**exponent, ZERO)
    if exposure.lower < 0:
        return None
    log_rate_ratio = softplus(log(exposure) - log(rate))
    return reduce_sum(log_rising_factorial(shape, count) - count * log(rate) - (shape + count) * log_rate_ratio, x.size)


def compute_marginal(
    graph: FactorGraph, x: StateVariable, parents: Collection[StateVariable], log_normalizer: Expr
) -> Expr:
    """Return the terms of the log density that depend on `parents`, with `x` integrated out.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    x : StateVariable
        A variable with a Beta, Dirichlet or Gamma conditional.
    parents : collection of StateVariable
        Hyperparameters of `x`.
    log_normalizer : Expr
        The log normalizer of the conditional of `x`, used if its prior is not an unmodified named family.

    Returns
    -------
    Expr
        The marginal log density, up to a constant.
    """
    factors = graph.get_dependent_factors(parents)
    prior_factors = [factor for factor in graph.factors if factor.is_prior_of(x)]
    integral = None
    if all(factor.origin.value is x and not factor.mask.variables for factor in prior_factors):
        prior = collect_statistics(prior_factors, [x]).weights
        likelihood = collect_statistics(graph.get_likelihood_factors(x), [x]).weights
        match sorted({factor.origin.family for factor in prior_factors}):
            case [KnownFamily.BETA]:
                integral = _integrate_beta(x, prior, likelihood)
            case [KnownFamily.DIRICHLET]:
                a, counts = prior.get(log(x), ZERO) + 1, likelihood.get(log(x), ZERO)
                integral = _integrate_dirichlet(x, a, counts, graph.constraints[x][1])
            case [KnownFamily.GAMMA | KnownFamily.INVERSE_GAMMA as family]:
                integral = _integrate_gamma(x, prior, likelihood, 1 if family == KnownFamily.GAMMA else -1)
    if integral is not None:
        factors = [factor for factor in factors if factor.condition or factor not in prior_factors]
    terms = SufficientStatistics(parents)
    terms.add_term(log_normalizer if integral is None else integral, 1)
    return collect_statistics(factors, [x]).compute_remainder(parents) + terms.compute_total()
