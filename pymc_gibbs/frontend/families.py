"""Log densities of the univariate families that have their own lowering. Other families use PyMC's `logp`.

Each function has the name and the parameters of its family's Op. It adds the log density at `x` to `writer` as a sum
of separate terms, from which the planner detects conjugacy.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pymc_gibbs import config
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, Operand, as_expr, const, multiply, switch
from pymc_gibbs.ir.functions import log, log_gamma
from pymc_gibbs.ir.gamma_functions import (
    log_beta,
    log_gamma_density,
    log_multiset_coefficient,
    log_rising_factorial,
    logit_beta_density,
)
from pymc_gibbs.model.factor import Factor, FactorKind, Origin, build_square_parts, log_complement

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Above this shape, StudentT equals its Normal limit and NegativeBinomial its Poisson limit to rounding error.
MAX_SHAPE = 1e100
_MIN_LOG_RATIO = 1e-8  # below this log ratio, the difference of two probabilities loses over half of its digits
type Support = Callable[..., tuple[Operand, Operand]]


@dataclass
class FactorWriter:
    """Appends factors that have the same origin, row count and mask to a list.

    Attributes
    ----------
    factors : list of Factor
        The output list.
    origin : Origin
        The distribution that the factors belong to.
    row_count : int
        The length to which each expression is broadcast.
    mask : Expr
        1 in the rows that contribute to the log density, and 0 in the others.
    """

    factors: list[Factor]
    origin: Origin
    row_count: int
    mask: Expr = ONE

    def add(self, kind: FactorKind, condition: str = "", /, **parts: Expr) -> None:
        """Append a factor of this `kind`. `condition` is the error message for when its log density is -inf."""
        if self.row_count:
            self.factors.append(Factor(self.origin, self.row_count, kind, parts, self.mask, condition, self.row_count))

    def add_density(self, density: Expr) -> None:
        """Append a log density term that has no special structure."""
        if density is not ZERO:
            self.add(FactorKind.PLAIN, density=density)

    def require(self, condition: Expr, message: str, kind: FactorKind = FactorKind.PLAIN) -> None:
        """Append a factor that is -inf where `condition` is 0. `message` describes the violation."""
        if condition is not ONE:
            self.add(kind, message, density=f.require(condition))

    def require_within(self, x: Expr, lower: Expr, upper: Expr) -> None:
        """Require `lower <= x <= upper`."""
        for condition in (f.less_equal(lower, x), f.less_equal(x, upper)):
            self.require(condition, "a value is outside the support")

    def add_gaussian(self, residual: Expr, scale: Expr) -> None:
        """Append the log density of Normal(0, `scale`) at `residual`."""
        self.add(FactorKind.SQUARE, **build_square_parts(residual, scale**-2))
        self.add_density(-log(scale) - _LOG_ROOT_TWO_PI)

    def add_binary(self, successes: Expr, failures: Expr, p: Expr) -> None:
        """Append `successes * log(p) + failures * log(1 - p)`, and require `0 <= p <= 1`."""
        if (log_odds := f.match_logit(p)) is not None:
            p = p if p.upper <= 1 else f.sigmoid(log_odds)
        elif (log_odds := f.match_logit(1 - p)) is not None:
            p = f.sigmoid(-log_odds)
        self.require(f.less_equal(ZERO, p) * f.less_equal(p, ONE), "p is not between 0 and 1")
        self.add(FactorKind.BINARY, successes=successes, failures=failures, p=p)


@dataclass(frozen=True)
class Family:
    """The lowering of a univariate distribution.

    Attributes
    ----------
    density : callable
        Takes a `FactorWriter`, the value and the parameters, and appends the log density.
    parameters : tuple of str
        The parameter names, in the order of the Op's inputs.
    support : callable
        Takes the parameters by keyword, and returns the lower and upper bound of the value.
    positive : tuple of str
        The names of the parameters that must be positive.
    """

    density: Callable[..., None]
    parameters: tuple[str, ...]
    support: Support
    positive: tuple[str, ...]

    def get_bounds(self, *parameters: Expr) -> tuple[Expr, Expr]:
        """Return the lower and upper bound of the support."""
        lower, upper = self.support(**dict(zip(self.parameters, parameters, strict=True)))
        return as_expr(lower), as_expr(upper)

    def write(self, writer: FactorWriter, x: Expr, *parameters: Expr) -> None:
        """Append the parameter checks, the support check and the log density at `x`."""
        for name, parameter in zip(self.parameters, parameters, strict=True):
            if name in self.positive:
                writer.require(f.less(ZERO, parameter), f"{name} is not positive")
        writer.require_within(x, *self.get_bounds(*parameters))
        self.density(writer, x, *parameters)


FAMILIES: dict[str, Family] = {}


def _get_real_support(**_: Expr) -> tuple[float, float]:
    return -math.inf, math.inf


def _get_positive_support(**_: Expr) -> tuple[float, float]:
    return 0, math.inf


def _get_unit_support(**_: Expr) -> tuple[float, float]:
    return 0, 1


def _get_interval_support(lower: Expr, upper: Expr, **_: Expr) -> tuple[Expr, Expr]:
    return lower, upper


def register_family(support: Support = _get_real_support, positive: str = "") -> Callable[[Any], Any]:
    """Return a decorator that adds a density to `FAMILIES` under its function's name, which is that of the Op.

    Parameters
    ----------
    support : callable
        Takes the parameters by keyword, and returns the lower and upper bound of the value.
    positive : str
        The space-separated names of the parameters that must be positive.
    """

    def register(density: Callable[..., None]) -> Callable[..., None]:
        parameters = tuple(inspect.signature(density).parameters)[2:]
        FAMILIES[density.__name__] = Family(density, parameters, support, tuple(positive.split()))
        return density

    return register


@register_family()
def flat(writer: FactorWriter, x: Expr) -> None:
    pass


@register_family(_get_positive_support)
def half_flat(writer: FactorWriter, x: Expr) -> None:
    pass


@register_family(_get_interval_support)
def uniform(writer: FactorWriter, x: Expr, lower: Expr, upper: Expr) -> None:
    writer.add_density(-log(upper - lower))


@register_family(_get_interval_support)
def triangular(writer: FactorWriter, x: Expr, lower: Expr, c: Expr, upper: Expr) -> None:
    writer.require(f.less_equal(lower, c) * f.less_equal(c, upper), "c is not between lower and upper")
    height = switch(f.less(x, c), (x - lower) / (c - lower), (upper - x) / (upper - c))
    writer.add_density(log(2 * height / (upper - lower)))


@register_family(positive="sigma")
def normal(writer: FactorWriter, x: Expr, mu: Expr, sigma: Expr) -> None:
    writer.add_gaussian(x - mu, sigma)


@register_family(lambda loc, **_: (loc, math.inf), "sigma")
def halfnormal(writer: FactorWriter, x: Expr, loc: Expr, sigma: Expr) -> None:
    writer.add_density(0.5 * math.log(2 / math.pi) - log(sigma) - 0.5 * ((x - loc) / sigma) ** 2)


@register_family(_get_positive_support, "sigma")
def lognormal(writer: FactorWriter, x: Expr, mu: Expr, sigma: Expr) -> None:
    writer.add_gaussian(log(x) - mu, sigma)
    writer.add_density(-log(x))


def subtract_log_probabilities(larger: Expr, smaller: Expr, narrow_mass: Expr | None) -> Expr:
    """Return log(exp(larger) - exp(smaller)), or the midpoint rule `narrow_mass` where that difference cancels."""
    difference = larger + f.log1mexp(smaller - larger)
    if narrow_mass is None:
        return difference
    return switch(f.less(const(-_MIN_LOG_RATIO), smaller - larger), narrow_mass, difference)


def compute_log_normal_mass(mu: Expr, sigma: Expr, lower: Expr, upper: Expr) -> Expr:
    """Return the log probability that a Normal variable is between `lower` and `upper`."""
    below, above = (lower - mu) / sigma, (upper - mu) / sigma
    if upper.lower == math.inf or lower.upper == -math.inf:
        return f.log_ndtr(-below if upper.lower == math.inf else above)
    # Reflected into the lower tail, where Φ keeps its precision.
    larger, smaller = f.log_ndtr(f.minimum(above, -below)), f.log_ndtr(f.minimum(below, -above))
    narrow_mass = log(upper - lower) - log(sigma) - 0.125 * (below + above) ** 2 - _LOG_ROOT_TWO_PI
    return subtract_log_probabilities(larger, smaller, narrow_mass)


@register_family(_get_interval_support, "sigma")
def truncated_normal(writer: FactorWriter, x: Expr, mu: Expr, sigma: Expr, lower: Expr, upper: Expr) -> None:
    writer.add_gaussian(x - mu, sigma)
    writer.add_density(-compute_log_normal_mass(mu, sigma, lower, upper))


def clamp_shape(shape: Expr) -> Expr:
    """Return min(shape, MAX_SHAPE), so that a shape that overflows gives the limiting distribution."""
    return f.minimum(shape, const(MAX_SHAPE))


def clamp_concentration(*shapes: Expr) -> list[Expr]:
    """Return `shapes` with their common factor clamped at MAX_SHAPE, which preserves their ratios."""
    factors = [x.args if x.op is multiply else (x,) for x in shapes]
    common = [x for x in factors[0] if x.lower >= 0 and x.upper > MAX_SHAPE and all(x in others for others in factors)]
    concentration = clamp_shape(multiply(ONE, *common))
    return [multiply(concentration, *(x for x in product if x not in common)) for product in factors]


def compute_student_normalizer(nu: Expr, dimension: int = 1) -> Expr:
    """Return the log density at 0 of a standard Student t distribution."""
    return log_rising_factorial(nu / 2, const(dimension / 2)) - dimension / 2 * log(math.pi * nu)


@register_family(positive="nu sigma")
def t(writer: FactorWriter, x: Expr, nu: Expr, mu: Expr, sigma: Expr) -> None:
    nu = clamp_shape(nu)
    writer.add(FactorKind.STUDENT, residual=x - mu, scale=sigma, nu=nu)
    writer.add_density(compute_student_normalizer(nu) - log(sigma))


def compute_skew_student_log_odds(z: Expr, shape_sum: Expr) -> Expr:
    """Return 2 asinh(z / √(a + b)), which is the logit of a Beta(a, b) variable if `z` is SkewStudentT(a, b)."""
    ratio = f.absolute(z) * shape_sum**-0.5
    magnitude = 2 * f.log1p(ratio + ratio**2 / (1 + (1 + ratio**2) ** 0.5))
    return switch(f.less(z, ZERO), -magnitude, magnitude)


@register_family(positive="a b sigma")
def skewstudentt(writer: FactorWriter, x: Expr, a: Expr, b: Expr, mu: Expr, sigma: Expr) -> None:
    z, (a, b) = (x - mu) / sigma, clamp_concentration(a, b)
    writer.add_density(logit_beta_density(a, b, compute_skew_student_log_odds(z, a + b)))
    writer.add_density(math.log(2) - 0.5 * log(a + b + z**2) - log(sigma))


@register_family(positive="beta")
def cauchy(writer: FactorWriter, x: Expr, alpha: Expr, beta: Expr) -> None:
    t(writer, x, ONE, alpha, beta)


@register_family(_get_positive_support, "nu sigma")
def halfstudentt(writer: FactorWriter, x: Expr, nu: Expr, sigma: Expr) -> None:
    t(writer, x, nu, ZERO, sigma)
    writer.add_density(const(math.log(2)))


@register_family(_get_positive_support, "beta")
def halfcauchy(writer: FactorWriter, x: Expr, beta: Expr) -> None:
    halfstudentt(writer, x, ONE, beta)


@register_family(positive="b")
def laplace(writer: FactorWriter, x: Expr, mu: Expr, b: Expr) -> None:
    writer.add(FactorKind.LAPLACE, residual=x - mu, scale=b, kappa=ONE)
    writer.add_density(-log(2 * b))


@register_family(positive="b kappa")
def asymmetriclaplace(writer: FactorWriter, x: Expr, b: Expr, kappa: Expr, mu: Expr) -> None:
    writer.add(FactorKind.LAPLACE, residual=x - mu, scale=1 / b, kappa=kappa)
    writer.add_density(log(b) - log(kappa + 1 / kappa))


def _has_large_shape(shape: Expr, data: Expr) -> bool:
    """Return whether `data`, on the log or logit scale, imply a `shape` at which the density's terms cancel."""
    is_concentrated = data.op is const and 0 < data.upper - data.lower < config.MIN_SEPARABLE_DATA_RANGE
    return is_concentrated and shape.upper > config.MAX_SEPARABLE_SHAPE


@register_family(_get_positive_support, "alpha scale")
def gamma(writer: FactorWriter, x: Expr, alpha: Expr, scale: Expr) -> None:
    if _has_large_shape(alpha, log(x)):
        writer.add_density(log_gamma_density(alpha, x / scale) - log(x))
    else:
        writer.add_density((alpha - 1) * log(x) - x / scale - alpha * log(scale) - log_gamma(alpha))


@register_family(_get_positive_support, "scale")
def exponential(writer: FactorWriter, x: Expr, scale: Expr) -> None:
    writer.add_density(-x / scale - log(scale))


@register_family(_get_positive_support, "alpha beta")
def invgamma(writer: FactorWriter, x: Expr, alpha: Expr, beta: Expr) -> None:
    if _has_large_shape(alpha, log(x)):
        writer.add_density(log_gamma_density(alpha, beta / x) - log(x))
    else:
        writer.add_density(alpha * log(beta) - log_gamma(alpha) - (alpha + 1) * log(x) - beta / x)


@register_family(_get_positive_support, "alpha beta")
def weibull(writer: FactorWriter, x: Expr, alpha: Expr, beta: Expr) -> None:
    writer.add_density(log(alpha) + (alpha - 1) * log(x) - alpha * log(beta) - f.elementwise_power(x / beta, alpha))


@register_family(lambda m, **_: (m, math.inf), "alpha m")
def pareto(writer: FactorWriter, x: Expr, alpha: Expr, m: Expr) -> None:
    writer.add_density(log(alpha) + alpha * log(m) - (alpha + 1) * log(x))


@register_family(_get_unit_support, "alpha beta")
def beta(writer: FactorWriter, x: Expr, alpha: Expr, beta: Expr) -> None:
    log_odds = log(x) - log_complement(x)
    if _has_large_shape(f.minimum(alpha, beta), log_odds):
        writer.add_density(logit_beta_density(alpha, beta, log_odds) - log(x) - log_complement(x))
    else:
        writer.add_density((alpha - 1) * log(x) + (beta - 1) * log_complement(x))
        writer.add_density(-log_beta(alpha, beta))


@register_family(_get_unit_support)
def bernoulli(writer: FactorWriter, x: Expr, p: Expr) -> None:
    writer.add_binary(x, 1 - x, p)


@register_family(lambda n, **_: (0, n))
def binomial(writer: FactorWriter, x: Expr, n: Expr, p: Expr) -> None:
    writer.add_binary(x, n - x, p)
    writer.add_density(log_multiset_coefficient(n - x + 1, x))


@register_family(lambda n, **_: (0, n), "alpha beta")
def beta_binomial(writer: FactorWriter, x: Expr, n: Expr, alpha: Expr, beta: Expr) -> None:
    alpha, beta = clamp_concentration(alpha, beta)
    writer.add_density(log_multiset_coefficient(alpha, x) + log_multiset_coefficient(beta, n - x))
    writer.add_density(-log_multiset_coefficient(alpha + beta, n))


@register_family(lambda good, bad, n: (f.maximum(ZERO, n - bad), f.minimum(good, n)))
def hypergeometric(writer: FactorWriter, x: Expr, good: Expr, bad: Expr, n: Expr) -> None:
    writer.require(f.less_equal(f.maximum(ZERO, n - bad), f.minimum(good, n)), "k or n is not between 0 and N")
    writer.add_density(log_multiset_coefficient(good - x + 1, x) + log_multiset_coefficient(bad - n + x + 1, n - x))
    writer.add_density(-log_multiset_coefficient(good + bad - n + 1, n))


def clamp_negative_binomial(n: Expr, p: Expr) -> tuple[Expr, Expr]:
    """Return the parameters with `n` clamped at the same mean, if `p` is computed from `n` and a mean."""
    log_odds = f.match_logit(p)
    if log_odds is None or n.upper <= MAX_SHAPE or not n.variables <= log_odds.variables:
        return n, p
    return clamp_shape(n), f.sigmoid(log_odds - log(n) + f.minimum(log(n), const(math.log(MAX_SHAPE))))


@register_family(_get_positive_support, "n")
def negative_binomial(writer: FactorWriter, x: Expr, n: Expr, p: Expr) -> None:
    n, p = clamp_negative_binomial(n, p)
    writer.add_binary(n, x, p)
    writer.add_density(log_multiset_coefficient(n, x))


@register_family(lambda **_: (1, math.inf))
def geometric(writer: FactorWriter, x: Expr, p: Expr) -> None:
    writer.add_binary(ONE, x - 1, p)


@register_family(_get_positive_support)
def poisson(writer: FactorWriter, x: Expr, mu: Expr) -> None:
    writer.require(f.less_equal(ZERO, mu), "mu is negative")
    writer.add_density(x * log(mu) - mu - log_gamma(x + 1))


@register_family(_get_interval_support)
def discrete_uniform(writer: FactorWriter, x: Expr, lower: Expr, upper: Expr) -> None:
    writer.add_density(-log(upper - lower + 1))


@register_family(lambda c: (c, c))
def diracdelta(writer: FactorWriter, x: Expr, c: Expr) -> None:
    pass
