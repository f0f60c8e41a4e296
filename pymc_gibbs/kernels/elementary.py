"""Elementary functions that keep their relative accuracy near 0 and in their tails, without branches."""

import math

from pymc_gibbs.kernels.jit import inline
from pymc_gibbs.kernels.special import compute_scaled_normal_tail, exp, expm1, log1p_of_fraction, log_or_log1p, select

_LOG_HALF = math.log(0.5)
_SQRT_2 = math.sqrt(2.0)


@inline
def start_log1mexp(x: float) -> float:
    """Return the argument of the logarithm in `finish_log1mexp`."""
    return -select(x > _LOG_HALF, expm1(x), exp(x))


@inline
def finish_log1mexp(x: float, argument: float) -> float:
    """Return log(1 - e**x) for x <= 0."""
    return log_or_log1p(argument, x <= _LOG_HALF)


@inline
def finish_logaddexp(x: float, y: float, log1p_decay: float) -> float:
    """Return log(e**x + e**y), given log(1 + e**-|x - y|), which is NaN for equal infinities."""
    return select(x > y, x, y) + select(x == y, -_LOG_HALF, log1p_decay)


@inline
def logaddexp(x: float, y: float) -> float:
    """Return log(e**x + e**y)."""
    return finish_logaddexp(x, y, log1p_of_fraction(exp(-abs(x - y))))


@inline
def tanh(x: float) -> float:
    decay = expm1(-2.0 * abs(x))
    return select(x < 0.0, decay, -decay) / (2.0 + decay)


@inline
def start_erfcx(x: float) -> float:
    return 2.0 * compute_scaled_normal_tail(_SQRT_2 * x)


@inline
def finish_erfcx(x: float, tail: float) -> float:
    """Return exp(x**2) erfc(x)."""
    return select(x < 0.0, 2.0 * exp(x * x) - tail, tail)
