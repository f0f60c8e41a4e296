"""The log CDF and log survival function of each family, for truncation and censoring.

Each tail has its own formula, so neither is the complement of a probability that rounds to 1. A function has the name
and the parameters of its family's Op, and assumes that `x` is inside the support, and an integer for a discrete family.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pymc_gibbs.frontend.families import (
    FAMILIES,
    clamp_concentration,
    clamp_negative_binomial,
    clamp_shape,
    compute_log_normal_mass,
    compute_skew_student_log_odds,
)
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, as_expr, const, switch
from pymc_gibbs.ir.functions import exp, log, log1mexp
from pymc_gibbs.ir.gamma_functions import log_beta_cdf, log_gamma_cdf, log_gamma_survival, log_polya_cdf
from pymc_gibbs.ir.op import Bounds
from pymc_gibbs.model.factor import log_complement

type LogTails = tuple[Expr, Expr]  # log P(X <= x) and log P(X > x)
type TailFunction = Callable[..., LogTails]

_LOG_2 = math.log(2)
_LOG_ZERO = const(-math.inf)
_MIN_LOG_HAZARD = -40.0  # below it, 1 - exp(-h) rounds to h


@dataclass(frozen=True)
class TailRule:
    """The log tail probabilities of a family.

    Attributes
    ----------
    function : callable
        Takes the value and the Op's parameters, and returns the log CDF and the log survival function.
    support : tuple of float
        The bounds of the value, for a family that is not in `FAMILIES`.
    positive : tuple of str
        The names of the parameters that must be positive, for a family that is not in `FAMILIES`.
    """

    function: TailFunction
    support: Bounds
    positive: tuple[str, ...]

    def get_parameter_names(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]

    def compute_tails(self, x: Expr, parameters: Sequence[Expr], is_discrete: bool) -> LogTails:
        """Return the log tails at any `x`, which can be infinite or outside the support."""
        family = FAMILIES.get(self.function.__name__)
        lower, upper = family.get_bounds(*parameters) if family else map(as_expr, self.support)
        x = f.floor(x) if is_discrete else x
        is_below = f.less(x, lower) if is_discrete else f.less_equal(x, lower)
        is_above = f.less_equal(upper, x)
        if x.is_finite:
            is_below = ZERO if lower.upper == -math.inf else is_below
            is_above = ZERO if upper.lower == math.inf else is_above
        log_cdf, log_survival = self.function(x, *parameters)
        return (
            switch(is_below, _LOG_ZERO, switch(is_above, ZERO, log_cdf)),
            switch(is_below, ZERO, switch(is_above, _LOG_ZERO, log_survival)),
        )


TAILS: dict[str, TailRule] = {}
SUMMED_FAMILIES = ("beta_binomial", "hypergeometric")  # their tails take O(n) operations


def register_tails(
    support: Bounds = (-math.inf, math.inf), positive: str = ""
) -> Callable[[TailFunction], TailFunction]:
    """Return a decorator that adds a `TailRule` to `TAILS` under its function's name, which is that of the Op."""

    def register(function: TailFunction) -> TailFunction:
        TAILS[function.__name__] = TailRule(function, support, tuple(positive.split()))
        return function

    return register


def _complete_survival(log_survival: Expr) -> LogTails:
    """Return both log tails, given the log survival function."""
    return log1mexp(log_survival), log_survival


def _compute_hazard_tails(log_hazard: Expr) -> LogTails:
    """Return the tails of a survival function exp(-exp(log_hazard)), whose cumulative hazard can underflow."""
    log_survival = -exp(log_hazard)
    return switch(f.less(log_hazard, const(_MIN_LOG_HAZARD)), log_hazard, log1mexp(log_survival)), log_survival


def _complete_outer_tail(is_left: Expr, log_tail: Expr) -> LogTails:
    """Return the tails from `log_tail`, which is the log CDF where `is_left` and the log survival elsewhere."""
    return switch(is_left, log_tail, log1mexp(log_tail)), switch(is_left, log1mexp(log_tail), log_tail)


def _swap_tails(tails: LogTails) -> LogTails:
    return tails[1], tails[0]


def _compute_gamma_tails(shape: Expr, x: Expr) -> LogTails:
    return log_gamma_cdf(shape, x, log(x)), log_gamma_survival(shape, x, log(x))


def _compute_beta_tails(a: Expr, b: Expr, log_odds: Expr) -> LogTails:
    return log_beta_cdf(a, b, log_odds), log_beta_cdf(b, a, -log_odds)


def _compute_log_odds(p: Expr) -> Expr:
    return f.match_logit(p) or log(p) - log_complement(p)


@register_tails()
def uniform(x: Expr, lower: Expr, upper: Expr) -> LogTails:
    return log(x - lower) - log(upper - lower), log(upper - x) - log(upper - lower)


def _compute_triangular_log_cdf(x: Expr, lower: Expr, c: Expr, upper: Expr) -> Expr:
    rising_area = (x - lower) ** 2 / (c - lower)
    falling_area = (x - c) * (1 + (upper - x) / (upper - c))
    return log(switch(f.less(x, c), rising_area, (c - lower) + falling_area)) - log(upper - lower)


@register_tails()
def triangular(x: Expr, lower: Expr, c: Expr, upper: Expr) -> LogTails:
    return _compute_triangular_log_cdf(x, lower, c, upper), _compute_triangular_log_cdf(-x, -upper, -c, -lower)


@register_tails()
def normal(x: Expr, mu: Expr, sigma: Expr) -> LogTails:
    return f.log_ndtr((x - mu) / sigma), f.log_ndtr((mu - x) / sigma)


@register_tails()
def halfnormal(x: Expr, loc: Expr, sigma: Expr) -> LogTails:
    z = (x - loc) / sigma
    return log(f.erf(z / math.sqrt(2))), _LOG_2 + f.log_ndtr(-z)


@register_tails()
def lognormal(x: Expr, mu: Expr, sigma: Expr) -> LogTails:
    return normal(log(x), mu, sigma)


@register_tails()
def truncated_normal(x: Expr, mu: Expr, sigma: Expr, lower: Expr, upper: Expr) -> LogTails:
    log_mass = compute_log_normal_mass(mu, sigma, lower, upper)
    log_below, log_above = (compute_log_normal_mass(mu, sigma, *ends) for ends in ((lower, x), (x, upper)))
    return log_below - log_mass, log_above - log_mass


@register_tails()
def t(x: Expr, nu: Expr, mu: Expr, sigma: Expr) -> LogTails:
    nu = clamp_shape(nu)
    log_odds = log(nu) - 2 * (log(f.absolute(x - mu)) - log(sigma))
    log_tail = log_beta_cdf(nu / 2, const(0.5), log_odds) - _LOG_2
    return _complete_outer_tail(f.less(x, mu), log_tail)


@register_tails()
def halfcauchy(x: Expr, beta: Expr) -> LogTails:
    log_scale = math.log(2 / math.pi)
    return log_scale + log(f.arctan(x / beta)), log_scale + log(f.arctan(beta / x))


@register_tails()
def cauchy(x: Expr, alpha: Expr, beta: Expr) -> LogTails:
    log_tail = halfcauchy(f.absolute(x - alpha), beta)[1] - _LOG_2
    return _complete_outer_tail(f.less(x, alpha), log_tail)


@register_tails()
def laplace(x: Expr, mu: Expr, b: Expr) -> LogTails:
    log_tail = -f.absolute(x - mu) / b - _LOG_2
    return _complete_outer_tail(f.less(x, mu), log_tail)


@register_tails()
def gamma(x: Expr, alpha: Expr, scale: Expr) -> LogTails:
    return exponential(x, scale) if alpha is ONE else _compute_gamma_tails(alpha, x / scale)


@register_tails()
def exponential(x: Expr, scale: Expr) -> LogTails:
    return _complete_survival(-x / scale)


@register_tails()
def invgamma(x: Expr, alpha: Expr, beta: Expr) -> LogTails:
    return _swap_tails(_compute_gamma_tails(alpha, beta / x))


@register_tails()
def weibull(x: Expr, alpha: Expr, beta: Expr) -> LogTails:
    x = f.maximum(x, ZERO)
    return _compute_hazard_tails(alpha * log(x / beta))[0], -f.elementwise_power(x / beta, alpha)


@register_tails()
def pareto(x: Expr, alpha: Expr, m: Expr) -> LogTails:
    return _complete_survival(alpha * (log(m) - log(x)))


@register_tails()
def beta(x: Expr, alpha: Expr, beta: Expr) -> LogTails:
    return _compute_beta_tails(alpha, beta, _compute_log_odds(x))


@register_tails(positive="s")
def logistic(x: Expr, mu: Expr, s: Expr) -> LogTails:
    return -f.softplus((mu - x) / s), -f.softplus((x - mu) / s)


@register_tails(positive="beta")
def gumbel(x: Expr, mu: Expr, beta: Expr) -> LogTails:
    return _swap_tails(_compute_hazard_tails((mu - x) / beta))


@register_tails(positive="sigma")
def moyal(x: Expr, mu: Expr, sigma: Expr) -> LogTails:
    return _swap_tails(_compute_gamma_tails(const(0.5), exp((mu - x) / sigma - _LOG_2)))


@register_tails((0, 1), positive="a b")
def kumaraswamy(x: Expr, a: Expr, b: Expr) -> LogTails:
    log_power = a * log(x)
    log_cdf, log_survival = _complete_survival(b * log1mexp(log_power))
    is_tiny = f.less(log_power + f.log1p(b), const(_MIN_LOG_HAZARD))
    return switch(is_tiny, log(b) + log_power, log_cdf), log_survival


@register_tails(positive="mu lam")
def wald(x: Expr, mu: Expr, lam: Expr, alpha: Expr) -> LogTails:
    shifted = f.maximum(x - alpha, ZERO)
    z, reflected_z = ((lam / shifted) ** 0.5 * (shifted / mu + sign) for sign in (-1, 1))
    # exp(2 lam / mu) Φ(-reflected_z), whose two exponents would cancel.
    log_reflected = log(f.erfcx(reflected_z / math.sqrt(2))) - 0.5 * z**2 - _LOG_2
    log_survival = f.log_ndtr(-z) + log1mexp(log_reflected - f.log_ndtr(-z))
    is_inside = f.less(alpha, x)
    log_cdf = f.logaddexp(f.log_ndtr(z), log_reflected)
    return switch(is_inside, log_cdf, _LOG_ZERO), switch(is_inside, log_survival, ZERO)


@register_tails(positive="sigma nu")
def exgaussian(x: Expr, mu: Expr, sigma: Expr, nu: Expr) -> LogTails:
    z, ratio = (x - mu) / sigma, sigma / nu
    # exp(ratio² / 2 - z ratio) Φ(z - ratio), whose two exponents would cancel where z < ratio.
    log_scaled = log(f.erfcx((ratio - z) / math.sqrt(2))) - 0.5 * z**2 - _LOG_2
    log_excess = switch(f.less(z, ratio), log_scaled, ratio * (0.5 * ratio - z) + f.log_ndtr(z - ratio))
    return f.log_ndtr(z) + log1mexp(log_excess - f.log_ndtr(z)), f.logaddexp(f.log_ndtr(-z), log_excess)


@register_tails()
def skewstudentt(x: Expr, a: Expr, b: Expr, mu: Expr, sigma: Expr) -> LogTails:
    a, b = clamp_concentration(a, b)
    return _compute_beta_tails(a, b, compute_skew_student_log_odds((x - mu) / sigma, a + b))


@register_tails()
def bernoulli(x: Expr, p: Expr) -> LogTails:
    return log_complement(p), log(p)


@register_tails()
def binomial(x: Expr, n: Expr, p: Expr) -> LogTails:
    if x is ZERO:
        return _swap_tails(_complete_survival(n * log_complement(p)))
    return _compute_beta_tails(n - x, x + 1, -_compute_log_odds(p))


def _compute_polya_tails(x: Expr, n: Expr, a: Expr, b: Expr) -> LogTails:
    return log_polya_cdf(x, n, a, b), log_polya_cdf(n - x - 1, n, b, a)


@register_tails()
def beta_binomial(x: Expr, n: Expr, alpha: Expr, beta: Expr) -> LogTails:
    return _compute_polya_tails(x, n, *clamp_concentration(alpha, beta))


@register_tails()
def hypergeometric(x: Expr, good: Expr, bad: Expr, n: Expr) -> LogTails:
    return _compute_polya_tails(x, n, -good, -bad)


@register_tails()
def negative_binomial(x: Expr, n: Expr, p: Expr) -> LogTails:
    n, p = clamp_negative_binomial(n, p)
    if x is ZERO:
        return _swap_tails(_complete_survival(n * log(p)))
    return _compute_beta_tails(n, x + 1, _compute_log_odds(p))


@register_tails()
def geometric(x: Expr, p: Expr) -> LogTails:
    return _complete_survival(x * log_complement(p))


@register_tails()
def poisson(x: Expr, mu: Expr) -> LogTails:
    return _swap_tails(_compute_hazard_tails(log(mu)) if x is ZERO else _compute_gamma_tails(x + 1, mu))


@register_tails()
def discrete_uniform(x: Expr, lower: Expr, upper: Expr) -> LogTails:
    return uniform(x, lower - 1, upper)


@register_tails((0, math.inf), positive="q beta")
def discrete_weibull(x: Expr, q: Expr, beta: Expr) -> LogTails:
    return _complete_survival(f.elementwise_power(x + 1, beta) * log(q))
