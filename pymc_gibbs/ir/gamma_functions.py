"""Elementwise gamma and beta functions, in forms that do not cancel at large shapes or underflow in the tails."""

import math

from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.calls import create_pointwise_node, create_pointwise_op
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, apply_before_selection, gather, take
from pymc_gibbs.ir.op import define_op
from pymc_gibbs.kernels import gamma_kernels

_LOG_PROBABILITY = (-math.inf, 0.0)
_MAX_DIRECT_COUNT = 1e6  # up to this count, subtracting log(count!) leaves an error below 1e-8


def _is_repeated(x: Expr) -> bool:
    return x.op in (gather, take) and x.args[0].size < x.size


@define_op(gamma_kernels.log_abs_gamma)
def log_abs_gamma(x: Expr) -> Expr:
    """log |Γ(x)| for every real x, with a small relative error near 1 and 2."""
    inside = apply_before_selection(log_abs_gamma, x) if _is_repeated(x) else None
    return inside or create_pointwise_node(log_abs_gamma, x)


@define_op(gamma_kernels.log_rising_factorial)
def log_rising_factorial(a: Expr, n: Expr) -> Expr:
    """log Γ(a + n) - log Γ(a), for a > 0 and a + n > 0."""
    if n is ZERO:
        return ZERO
    if n is ONE and a.lower >= 0:
        return f.log(a)
    inside = (
        apply_before_selection(lambda x: log_rising_factorial(x, n), a) if n.size == 1 and _is_repeated(a) else None
    )
    return inside or create_pointwise_node(log_rising_factorial, a, n)


@define_op(gamma_kernels.log_beta)
def log_beta(a: Expr, b: Expr) -> Expr:
    """log B(a, b), for a > 0 and b > 0."""
    if _is_repeated(a) and a.op is b.op and a.args[0].size == b.args[0].size:
        has_same_index = a.args[1:] == b.args[1:] and a.data.get("index") is b.data.get("index")
        if has_same_index:
            return a.op(log_beta(a.args[0], b.args[0]), *a.args[1:], **a.data)
    return create_pointwise_node(log_beta, a, b)


def log_multiset_coefficient(a: Expr, count: Expr) -> Expr:
    """log Γ(a + count) - log Γ(a) - log Γ(count + 1): the log of the binomial coefficient (a + count - 1, count)."""
    if count.upper <= _MAX_DIRECT_COUNT:
        return log_rising_factorial(a, count) - f.log_gamma(count + 1)
    return -log_beta(a, count + 1) - f.log(f.absolute(a + count))


@define_op(gamma_kernels.log_beta_cdf, bounds=_LOG_PROBABILITY)
def log_beta_cdf(a: Expr, b: Expr, log_odds: Expr) -> Expr:
    """The log CDF of Beta(a, b) at sigmoid(log_odds). The log survival function is that of (b, a, -log_odds)."""
    return create_pointwise_node(log_beta_cdf, a, b, log_odds)


@define_op(gamma_kernels.log_gamma_cdf, bounds=_LOG_PROBABILITY)
def log_gamma_cdf(a: Expr, x: Expr, log_x: Expr) -> Expr:
    """The log CDF of Gamma(a, 1) at x. `log_x` is log(x), which stays exact where x underflows."""
    return create_pointwise_node(log_gamma_cdf, a, x, log_x)


@define_op(gamma_kernels.log_gamma_survival, bounds=_LOG_PROBABILITY)
def log_gamma_survival(a: Expr, x: Expr, log_x: Expr) -> Expr:
    """The log survival function of Gamma(a, 1), with the arguments of `log_gamma_cdf`."""
    return create_pointwise_node(log_gamma_survival, a, x, log_x)


@define_op(gamma_kernels.log_polya_cdf, bounds=_LOG_PROBABILITY)
def log_polya_cdf(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    """The log CDF of BetaBinomial(n, a, b) at an integer x. Negative a and b give a hypergeometric distribution."""
    return create_pointwise_node(log_polya_cdf, x, n, a, b)


@define_op(gamma_kernels.logit_beta_density)
def logit_beta_density(a: Expr, b: Expr, log_odds: Expr) -> Expr:
    """The log density of the logit of a Beta(a, b) variable, without cancellation at large a and b."""
    return create_pointwise_node(logit_beta_density, a, b, log_odds)


@define_op(gamma_kernels.log_gamma_density)
def log_gamma_density(a: Expr, x: Expr) -> Expr:
    """a log x - x - log Γ(a), without cancellation: the log density of the log of a Gamma(a, 1) variable at log x."""
    return create_pointwise_node(log_gamma_density, a, x)


@define_op(gamma_kernels.digamma, has_poles=True)
def digamma(x: Expr) -> Expr:
    """ψ(x), the derivative of log |Γ(x)|."""
    inside = apply_before_selection(digamma, x) if _is_repeated(x) else None
    return inside or create_pointwise_node(digamma, x)


# The derivative of ψ of a positive integer order: (order, x).
polygamma = create_pointwise_op(gamma_kernels.polygamma, has_poles=True)
# ψ(a + n) - ψ(a): (a, n).
digamma_difference = create_pointwise_op(gamma_kernels.digamma_difference)
# The derivatives of `log_gamma_density` and `logit_beta_density` in their first operand.
gamma_shape_score = create_pointwise_op(gamma_kernels.gamma_shape_score)
beta_shape_score = create_pointwise_op(gamma_kernels.beta_shape_score)
# The derivatives of the logits of the CDFs in the shape a.
gamma_logit_derivative = create_pointwise_op(gamma_kernels.gamma_logit_derivative)
beta_logit_derivative = create_pointwise_op(gamma_kernels.beta_logit_derivative)
polya_logit_derivative = create_pointwise_op(gamma_kernels.polya_logit_derivative)
# The absolute derivative of a log tail in `log_x` or `log_odds`: (the tail's operands, the log tail).
gamma_hazard = create_pointwise_op(gamma_kernels.gamma_hazard)
beta_hazard = create_pointwise_op(gamma_kernels.beta_hazard)

f.LOG_COMPLEMENTS.update(
    {
        log_beta_cdf: lambda a, b, log_odds: log_beta_cdf(b, a, -log_odds),
        log_gamma_cdf: log_gamma_survival,
        log_gamma_survival: log_gamma_cdf,
    }
)
