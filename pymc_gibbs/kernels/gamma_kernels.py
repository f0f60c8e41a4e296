"""Elementwise kernels of the gamma and beta functions. An argument of length one is broadcast."""

import math

import numpy as np

from pymc_gibbs.kernels import incomplete, special
from pymc_gibbs.kernels.abi import Floats, kernel
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.mapping import binary, quaternary, ternary

_MAX_DIRECT_SHAPE = 1e4  # below it, subtracting log Γ(a) adds an absolute error of at most 1e-10


@kernel(cost=2.8)
def log_abs_gamma(out: Floats, x: Floats) -> None:
    for i in range(out.size):
        out[i] = special.accurate_log_gamma(x[i])
    for i in range(out.size):  # a separate loop, so that the first is vectorized
        if x[i] < 0.0:
            out[i] = math.lgamma(x[i])


@kernel(cost=2.5)
def log_rising_factorial(out: Floats, a: Floats, n: Floats) -> None:
    first_a, first_n = a[0], n[0]
    if n.size == 1:
        for i in range(out.size):
            out[i] = special.log_rising_factorial(a[i], first_n)
    elif a.size > 1:
        for i in range(out.size):
            out[i] = special.log_rising_factorial(a[i], n[i])
    elif 0.0 < first_a < _MAX_DIRECT_SHAPE:  # the plain difference is faster
        offset = special.log_gamma(first_a)
        for i in range(out.size):
            out[i] = special.log_gamma(first_a + n[i]) - offset
    else:
        for i in range(out.size):
            out[i] = special.log_rising_factorial(first_a, n[i])


@binary(cost=4.7)
def log_beta(a: float, b: float) -> float:
    return special.log_beta(a, b)


@kernel(cost=1.5)
def digamma(out: Floats, x: Floats) -> None:
    for i in range(out.size):
        out[i] = special.digamma(x[i])
    for i in range(out.size):
        if x[i] < 0.0:
            fraction = x[i] - np.rint(x[i])
            out[i] = special.digamma(1.0 - x[i]) - math.pi / math.tan(math.pi * fraction) if fraction else math.nan


@binary(cost=22)
def polygamma(order: float, x: float) -> float:
    return special.polygamma(order, x)


@binary(cost=2)
def digamma_difference(a: float, n: float) -> float:
    return special.digamma_difference(a, n)


@ternary(cost=80)
def log_beta_cdf(a: float, b: float, log_odds: float) -> float:
    return incomplete.compute_beta_tails(a, b, log_odds)[0]


@ternary(cost=80)
def log_gamma_cdf(a: float, x: float, log_x: float) -> float:
    return incomplete.compute_gamma_tails(a, x, log_x)[0]


@ternary(cost=80)
def log_gamma_survival(a: float, x: float, log_x: float) -> float:
    return incomplete.compute_gamma_tails(a, x, log_x)[1]


@quaternary(cost=300)
def log_polya_cdf(x: float, n: float, a: float, b: float) -> float:
    return -special.softplus(-incomplete.compute_polya_logit(x, n, a, b)[0])


@quaternary(cost=30)
def beta_hazard(a: float, b: float, log_odds: float, log_tail: float) -> float:
    return incomplete.compute_beta_hazard(a, b, log_odds, log_tail)


@quaternary(cost=30)
def gamma_hazard(a: float, x: float, log_x: float, log_tail: float) -> float:
    return incomplete.compute_gamma_hazard(a, x, log_x, log_tail)


@ternary(cost=160)
def beta_logit_derivative(a: float, b: float, log_odds: float) -> float:
    return incomplete.compute_beta_logit_derivative(a, b, log_odds)


@ternary(cost=160)
def gamma_logit_derivative(a: float, x: float, log_x: float) -> float:
    return incomplete.compute_gamma_logit_derivative(a, x, log_x)


@quaternary(cost=300)
def polya_logit_derivative(x: float, n: float, a: float, b: float) -> float:
    return incomplete.compute_polya_logit(x, n, a, b)[1]


@kernel(cost=3)
def logit_beta_density(out: Floats, a: Floats, b: Floats, log_odds: Floats) -> None:
    first_a, first_b = a[0], b[0]
    if a.size == 1 and b.size == 1 and min(first_a, first_b) < _MAX_DIRECT_SHAPE:  # this loop is vectorized
        normalizer = special.log_beta(first_a, first_b)
        for i in range(out.size):
            linear_term = special.select(log_odds[i] < 0.0, first_a, -first_b) * log_odds[i]
            out[i] = linear_term - (first_a + first_b) * special.softplus(-abs(log_odds[i])) - normalizer
    else:
        for i in range(out.size):
            out[i] = incomplete.compute_logit_beta_density(
                get_broadcast_element(a, i), get_broadcast_element(b, i), get_broadcast_element(log_odds, i)
            )


@binary(cost=6)
def log_gamma_density(a: float, x: float) -> float:
    ratio = x / a
    deviance = special.select(ratio < 0.5, ratio - 1.0 - special.log(ratio), special.log1p_remainder((x - a) / a))
    stirling = 0.5 * special.log(a / (2.0 * math.pi)) - special.stirling_remainder(a) - a * deviance
    return special.select(a < _MAX_DIRECT_SHAPE, a * special.log(x) - x - special.log_gamma(a), stirling)


@kernel(cost=3)
def beta_shape_score(out: Floats, a: Floats, b: Floats, log_odds: Floats) -> None:
    first_a, first_b = a[0], b[0]
    if a.size == 1 and b.size == 1 and min(first_a, first_b) < _MAX_DIRECT_SHAPE:  # this loop is vectorized
        offset = special.digamma_difference(first_a, first_b)
        for i in range(out.size):
            out[i] = offset - special.softplus(-log_odds[i])
    else:
        for i in range(out.size):
            out[i] = incomplete.compute_beta_score(
                get_broadcast_element(a, i), get_broadcast_element(b, i), get_broadcast_element(log_odds, i)
            )


@binary(cost=3)
def gamma_shape_score(a: float, x: float) -> float:
    log_ratio = special.select(abs(x - a) < 0.5 * a, special.log1p((x - a) / a), special.log(x) - special.log(a))
    return log_ratio + special.digamma_remainder(a)
