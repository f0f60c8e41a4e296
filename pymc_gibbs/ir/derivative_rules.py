"""The pullbacks of the nonlinear operators, and of the kernels that densities invoke."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir import gamma_functions as g
from pymc_gibbs.ir.autodiff import define_pullback
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, add, const, gather, multiply, power, switch, take
from pymc_gibbs.ir.linear import segment_sum
from pymc_gibbs.ir.op import Op
from pymc_gibbs.kernels import arrays, elementwise, sparse

_MIN_ASYMPTOTIC_ERFCX_ARGUMENT = 100.0  # beyond it the series is exact, and the closed form loses over 4 digits


def _scale_cotangent(cotangent: Expr, derivative: Expr, x: Expr) -> Expr:
    """Return `cotangent * derivative`, cancelling the negative powers of `x` in each term before they can overflow."""
    terms = cotangent.args if cotangent.op is add else (cotangent,)

    def has_power(term: Expr) -> bool:
        return any(y.op is power and y.args[0] is x for y in (term.args if term.op is multiply else (term,)))

    if not any(map(has_power, terms)):
        return cotangent * derivative
    rest = add(*itertools.filterfalse(has_power, terms))
    return add(*(term * derivative for term in filter(has_power, terms)), rest * derivative)


def define_derivatives(op: Op, *derivatives: Callable[..., Expr] | None) -> None:
    """Set the pullback of a pointwise `op` from its partial derivatives.

    Each is a function of the node and its operands, or None for a derivative of zero.
    """

    @define_pullback(op)
    def pull_back(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
        return [
            _scale_cotangent(cotangent, derivative(x, *x.args), x) if derivative and arg.variables else None
            for arg, derivative in zip(x.args, derivatives, strict=True)
        ]


@define_pullback(multiply)
def _pull_back_product(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    prefixes = itertools.accumulate(x.args[:-1], multiply, initial=ONE)
    suffixes = list(itertools.accumulate(x.args[:0:-1], lambda suffix, arg: arg * suffix, initial=ONE))
    return [
        multiply(cotangent, prefix, suffix) if arg.variables else None
        for arg, prefix, suffix in zip(x.args, prefixes, reversed(suffixes), strict=True)
    ]


def _differentiate_power(y: Expr, x: Expr) -> Expr:
    exponent = y.data["exponent"]
    return 2 * f.parenthesize(x) if exponent == 2 else exponent * x ** (exponent - 1)  # so that the value is reused


def _differentiate_erfcx(y: Expr, x: Expr) -> Expr:
    t = x**-2
    series = -t * (1 - t * (3 / 2 - t * (15 / 4 - t * 105 / 8))) / math.sqrt(math.pi)
    return switch(f.less(const(_MIN_ASYMPTOTIC_ERFCX_ARGUMENT), x), series, 2 * x * y - 2 / math.sqrt(math.pi))


define_derivatives(power, _differentiate_power)
define_derivatives(f.exp, lambda y, x: y)
define_derivatives(f.expm1, lambda y, x: f.exp(x))
define_derivatives(f.log, lambda y, x: 1 / x)
define_derivatives(f.log1p, lambda y, x: 1 / (1 + x))
define_derivatives(f.log1mexp, lambda y, x: -1 / f.expm1(-x))
define_derivatives(
    f.logaddexp,
    lambda y, a, b: f.sigmoid(f.compute_log_odds(a, b)),
    lambda y, a, b: f.sigmoid(-f.compute_log_odds(a, b)),
)
define_derivatives(f.exact_power, lambda y, x, p: p * f.exact_power(x, p - 1), lambda y, x, p: y * f.log(x))
define_derivatives(f.divide, lambda y, a, b: 1 / b, lambda y, a, b: -y / b)
define_derivatives(f.remainder, lambda y, a, b: ONE, lambda y, a, b: -f.floor_divide(a, b))
define_derivatives(f.exact_log, lambda y, x, base: 1 / (x * f.log(base)), None)
define_derivatives(f.parenthesize, lambda y, x: ONE)
define_derivatives(f.nonnegative, lambda y, x: ONE)
define_derivatives(f.discard_nan, lambda y, x: ONE)
define_derivatives(f.require, None)
define_derivatives(f.absolute, lambda y, x: f.sign(x))
define_derivatives(f.maximum, lambda y, a, b: f.less_equal(b, a), lambda y, a, b: f.less(a, b))
define_derivatives(f.sigmoid, lambda y, x: y * f.sigmoid(-x))
define_derivatives(f.softplus, lambda y, x: f.sigmoid(x))
define_derivatives(f.tanh, lambda y, x: 4 * f.sigmoid(2 * x) * f.sigmoid(-2 * x))
define_derivatives(f.erf, lambda y, x: 2 / math.sqrt(math.pi) * f.exp(-(x**2)))
define_derivatives(f.erfcx, _differentiate_erfcx)
define_derivatives(f.ndtr, lambda y, x: f.exp(-(x**2) / 2) / math.sqrt(2 * math.pi))
define_derivatives(f.log_ndtr, lambda y, x: math.sqrt(2 / math.pi) / f.erfcx(-x / math.sqrt(2)))
define_derivatives(f.sin, lambda y, x: f.cos(x))
define_derivatives(f.cos, lambda y, x: -f.sin(x))
define_derivatives(f.tan, lambda y, x: 1 + y**2)
define_derivatives(f.arctan, lambda y, x: 1 / (1 + x**2))

define_derivatives(f.log_gamma, lambda y, x: g.digamma(x))
define_derivatives(g.log_abs_gamma, lambda y, x: g.digamma(x))
define_derivatives(g.digamma, lambda y, x: g.polygamma(ONE, x))
define_derivatives(g.polygamma, None, lambda y, n, x: g.polygamma(n + 1, x))
define_derivatives(
    g.digamma_difference,
    lambda y, a, n: g.polygamma(ONE, a + n) - g.polygamma(ONE, a),
    lambda y, a, n: g.polygamma(ONE, a + n),
)
define_derivatives(g.log_rising_factorial, lambda y, a, n: g.digamma_difference(a, n), lambda y, a, n: g.digamma(a + n))
define_derivatives(g.log_beta, lambda y, a, b: -g.digamma_difference(a, b), lambda y, a, b: -g.digamma_difference(b, a))
define_derivatives(g.log_gamma_density, lambda y, a, x: g.gamma_shape_score(a, x), lambda y, a, x: (a - x) / x)
define_derivatives(g.gamma_shape_score, lambda y, a, x: -g.polygamma(ONE, a), lambda y, a, x: 1 / x)
define_derivatives(
    g.logit_beta_density,
    lambda y, a, b, t: g.beta_shape_score(a, b, t),
    lambda y, a, b, t: g.beta_shape_score(b, a, -t),
    lambda y, a, b, t: a * f.sigmoid(-t) - b * f.sigmoid(t),
)
define_derivatives(
    g.beta_shape_score,
    lambda y, a, b, t: g.polygamma(ONE, a + b) - g.polygamma(ONE, a),
    lambda y, a, b, t: g.polygamma(ONE, a + b),
    lambda y, a, b, t: f.sigmoid(-t),
)
# The log of a tail is ∓softplus of the logit of the CDF, so its derivative is the other tail times the logit's.
define_derivatives(
    g.log_beta_cdf,
    lambda y, a, b, t: -f.expm1(y) * g.beta_logit_derivative(a, b, t),
    lambda y, a, b, t: f.expm1(y) * g.beta_logit_derivative(b, a, -t),
    lambda y, a, b, t: g.beta_hazard(a, b, t, y),
)
define_derivatives(
    g.log_gamma_cdf,
    lambda y, a, x, log_x: -f.expm1(y) * g.gamma_logit_derivative(a, x, log_x),
    None,
    lambda y, a, x, log_x: g.gamma_hazard(a, x, log_x, y),
)
define_derivatives(
    g.log_gamma_survival,
    lambda y, a, x, log_x: f.expm1(y) * g.gamma_logit_derivative(a, x, log_x),
    None,
    lambda y, a, x, log_x: -g.gamma_hazard(a, x, log_x, y),
)
define_derivatives(
    g.log_polya_cdf,
    None,
    None,
    lambda y, x, n, a, b: -f.expm1(y) * g.polya_logit_derivative(x, n, a, b),
    lambda y, x, n, a, b: f.expm1(y) * g.polya_logit_derivative(n - x - 1, n, b, a),
)


@define_pullback(elementwise.log_of_sums)
def _pull_back_log_of_sums(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    sums, logs = x.args
    terms = sums.args[0]
    operands, lengths = (cotangent, x, sums, terms, logs), [x.size, None, None, None, terms.size]
    kernel = elementwise.pull_back_log_of_sums
    return [None, invoke(*operands, kernel=kernel, size=terms.size, lengths=lengths, extras=x.data["extras"])]


@define_pullback(arrays.segment_max)
def _pull_back_segment_max(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    length = x.data["lengths"][0] // x.size
    segment = np.arange(x.size).repeat(length)
    is_maximal = f.equal(x.args[0], gather(x, segment))
    return [is_maximal * gather(cotangent / segment_sum(is_maximal, x.size, length), segment)]


@define_pullback(arrays.scatter)
def _pull_back_scatter(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    index = x.args[1]
    return [take(cotangent, index) * f.less_equal(ZERO, index) * f.less(index, const(x.size)), None]


@define_pullback(sparse.solve_lower)
def _pull_back_sparse_solve(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    factor, (starts, columns), lengths = x.args[0], x.data["extras"], x.data["lengths"]
    adjoint = invoke(
        factor, cotangent, kernel=sparse.solve_upper, size=x.size, lengths=lengths, extras=x.data["extras"]
    )
    if not factor.variables:
        return [None, adjoint]
    padding = (0, lengths[0] - columns.size)  # the kernel does not read the diagonal, which follows the entries
    rows = np.arange(x.size).repeat(np.diff(starts))
    products = gather(adjoint, np.pad(rows, padding)) * gather(x, np.pad(columns, padding))
    return [products * np.pad(np.full(columns.size, -1.0), padding), adjoint]
