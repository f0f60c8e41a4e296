"""Logs of the regularized incomplete beta and gamma functions, accurate in both tails and where they underflow.

Each `compute_*_tails` function returns the pair (log lower tail, log upper tail). A shape of zero or infinity gives the
limit, and an invalid argument gives NaN.
"""

import math

import numpy as np

from pymc_gibbs.kernels import special
from pymc_gibbs.kernels.jit import jit

_TOLERANCE = 4e-16
_MAX_ITERATIONS = 100_000
_MAX_SERIES_SHAPE = 1e-4  # below it, the complement of the continued fraction loses more than 4 digits
_MIN_NORMAL_SHAPE = 1e10  # the error of the skew-corrected Normal limit is about 1 / shape
_MAX_NORMAL_DEVIANCE = 4.5  # beyond 3 standard deviations the continued fraction converges quickly at any shape
_GAMMA_LIMIT_RATIO = 1e20  # b Beta(a, b) is Gamma(a) to rounding error where b exceeds a and x by this factor
_MAX_GAMMA_ARGUMENT = 1e280
_RELATIVE_STEP = 1e-4  # of a central difference: its square is the truncation error
_MIN_DIRECT_LOG_TAIL = -1e8  # below it, a hazard is closer to its limit than to the rounded density over the tail


@jit
def _compute_complement(log_p: float) -> float:
    return math.log(-math.expm1(log_p)) if log_p > -0.5 else math.log1p(-math.exp(log_p))


@jit
def _evaluate_fraction(a: float, b: float, x: float, distance: float) -> float:
    """Return xᵃ (1 - x)ᵇ / (a B(a, b) I(x; a, b)), by Lentz's method.

    This is the even part of the usual continued fraction. It reads `distance` = a - (a + b) x, which the caller
    computes without cancellation, so it stays accurate where x rounds to 1.
    """
    first = (distance + 1.0) / (a + 1.0)
    result, forward, backward = first, a * first, 0.0
    for m in range(1, _MAX_ITERATIONS):
        width = a + (2 * m - 1)
        shared = m * ((b - m) * x / width)
        numerator = shared * ((a + (m - 1)) / width) * ((a + b + (m - 1)) * x)
        denominator = m + shared + (a + m) / (width + 2.0) * (distance + 1.0 + m * (2.0 - x))
        backward = 1.0 / (denominator + numerator * backward)
        forward = denominator + numerator / forward
        result *= forward * backward
        if not abs(forward * backward - 1.0) > _TOLERANCE:
            break
    return result


@jit
def _compute_gamma_increment(x: float, step: float) -> float:
    """Return log Γ(x + step) - log Γ(x) with a small relative error, for step < _MAX_SERIES_SHAPE."""
    result = 0.0
    while x < special.MIN_STIRLING_ARGUMENT:
        result -= math.log1p(step / x)
        x += 1.0
    return result + step * special.digamma(x + 0.5 * step)


@jit
def _sum_power_series(a: float, b: float, x: float, log_x: float) -> float:
    """Return log I(x; a, b) for a tiny `a`. Every term is of order `a`, so the complement is accurate too."""
    term, series = 1.0, 0.0
    for k in range(1, _MAX_ITERATIONS):
        term *= (k - b) * x / k
        series += term / (a + k)
        if not abs(term) > _TOLERANCE * abs(series):
            break
    return a * log_x + _compute_gamma_increment(b, a) - _compute_gamma_increment(1.0, a) + math.log1p(a * series)


@jit
def _compute_deviance(a: float, b: float, log_x: float, distance: float) -> float:
    """Return a (r - 1 - log r), for the ratio r = 1 - distance / a of x to the mean a / (a + b)."""
    if distance < 0.5 * a:
        return a * special.log1p_remainder(-distance / a)
    return -distance - a * (log_x + math.log1p(b / a))


@jit
def _compute_log_prefactor(a: float, b: float, log_x: float, log_y: float, distance: float) -> float:
    """Return log(xᵃ yᵇ / B(a, b)), for y = 1 - x and `distance` = a y - b x."""
    if min(a, b) < special.MIN_STIRLING_ARGUMENT:
        return a * log_x + b * log_y - special.log_beta(a, b)
    deviance = _compute_deviance(a, b, log_x, distance) + _compute_deviance(b, a, log_y, -distance)
    remainder = special.stirling_remainder(a + b) - special.stirling_remainder(a) - special.stirling_remainder(b)
    return 0.5 * math.log(a * (b / (a + b)) / (2.0 * math.pi)) - deviance + remainder


@jit
def _compute_lower_tail(a: float, b: float, x: float, log_x: float, log_y: float, distance: float) -> float:
    """Return log I(x; a, b), for x <= (a + 1/2) / (a + b + 1) and y = 1 - x."""
    if a < _MAX_SERIES_SHAPE:
        return _sum_power_series(a, b, x, log_x)
    variance = a * (b / (a + b))
    if variance > _MIN_NORMAL_SHAPE:
        deviance = _compute_deviance(a, b, log_x, distance) + _compute_deviance(b, a, log_y, -distance)
        if deviance < _MAX_NORMAL_DEVIANCE:
            skew = (b - a) / (a + b) / (3.0 * math.sqrt(variance))
            return special.log_ndtr(skew - math.copysign(math.sqrt(2.0 * deviance), distance))
    return _compute_log_prefactor(a, b, log_x, log_y, distance) - math.log(a * _evaluate_fraction(a, b, x, distance))


@jit
def _compute_tails(
    a: float, b: float, x: float, y: float, log_x: float, log_y: float, distance: float
) -> tuple[float, float]:
    if not (a >= 0.0 and b >= 0.0 and log_x <= 0.0 and a + b > 0.0 and min(a, b) < math.inf):
        return math.nan, math.nan
    if min(a, b) == 0.0 or max(a, b) == math.inf:  # a point mass at 0 if a < b, and otherwise at 1
        is_below = log_x == -math.inf or (a > b and log_y > -math.inf)
        return (-math.inf, 0.0) if is_below else (0.0, -math.inf)
    if distance >= 0.5 * (x - y):  # so that distance + 1 >= 1/2 in either branch
        log_lower = _compute_lower_tail(a, b, x, log_x, log_y, distance)
        return log_lower, _compute_complement(log_lower)
    log_upper = _compute_lower_tail(b, a, y, log_y, log_x, -distance)
    return _compute_complement(log_upper), log_upper


@jit
def _compute_distance(a: float, b: float, log_odds: float) -> float:
    """Return a (1 - x) - b x for x = sigmoid(log_odds), accurately even where x rounds to 1/2."""
    if abs(log_odds) < 1.0:
        return 0.5 * ((a - b) - (a + b) * math.tanh(0.5 * log_odds))
    return a * special.sigmoid(-log_odds) - b * special.sigmoid(log_odds)


@jit
def compute_logit_beta_density(a: float, b: float, log_odds: float) -> float:
    """Return the log density of the logit of a Beta(a, b) variable, at `log_odds`."""
    log_x, log_y = -special.softplus(-log_odds), -special.softplus(log_odds)
    return _compute_log_prefactor(a, b, log_x, log_y, _compute_distance(a, b, log_odds))


@jit
def compute_beta_tails(a: float, b: float, log_odds: float) -> tuple[float, float]:
    """Return the log tails of Beta(a, b) at sigmoid(log_odds)."""
    x, y = special.sigmoid(log_odds), special.sigmoid(-log_odds)
    log_x, log_y = -special.softplus(-log_odds), -special.softplus(log_odds)
    return _compute_tails(a, b, x, y, log_x, log_y, _compute_distance(a, b, log_odds))


@jit
def compute_gamma_tails(a: float, x: float, log_x: float) -> tuple[float, float]:
    """Return the log tails of Gamma(a, 1) at x, as a limit of the Beta. `log_x` is exact where x underflows."""
    if not (a >= 0.0 and x >= 0.0) or (a == x and (a == 0.0 or a == math.inf)):
        return math.nan, math.nan
    if max(a, x) > _MAX_GAMMA_ARGUMENT:  # the standard deviation is below the spacing of floats
        if a == x:
            return -math.log(2.0), -math.log(2.0)
        return (0.0, -x) if x > a else (-math.inf, 0.0)
    b = _GAMMA_LIMIT_RATIO * max(a, x, 1.0)
    return _compute_tails(a, b, x / b, 1.0, log_x - math.log(b), -x / b, a - x)


@jit
def compute_polya_logit(x: float, n: float, a: float, b: float) -> tuple[float, float]:
    """Return the logit of the CDF of BetaBinomial(n, a, b) at the integer `x`, and its derivative in `a`, in O(n).

    Negative `a` and `b` give the hypergeometric distribution of `n` draws from -a successes and -b failures.
    """
    first, last = (max(0.0, n + b), min(n, -a)) if a + b < 0.0 else (0.0, n)
    if not (math.isfinite(n) and first <= last and a * b >= 0.0) or math.isnan(x):
        return math.nan, math.nan
    if not first <= x < last:
        return -math.inf if x < first else math.inf, 0.0
    log_weight, log_lower, log_upper = 0.0, 0.0, -math.inf
    score, lower_score, upper_score = 0.0, 0.0, 0.0  # the derivatives of those three
    for k in range(int(first), int(last)):
        log_weight += math.log((n - k) / (k + 1.0) * ((k + a) / ((n - k - 1.0) + b)))
        score += 1.0 / (k + a)
        if k < x:
            log_lower = np.logaddexp(log_lower, log_weight)
            lower_score += (score - lower_score) * special.exp(log_weight - log_lower)
        else:
            log_upper = np.logaddexp(log_upper, log_weight)
            upper_score += (score - upper_score) * special.exp(log_weight - log_upper)
    return log_lower - log_upper, lower_score - upper_score


@jit
def compute_beta_score(a: float, b: float, log_odds: float) -> float:
    """Return the derivative in `a` of `compute_logit_beta_density`."""
    distance = _compute_distance(a, b, log_odds)
    log_ratio = math.log1p(-distance / a) if distance < 0.5 * a else math.log1p(b / a) - special.softplus(-log_odds)
    return log_ratio + (special.digamma_remainder(a) - special.digamma_remainder(a + b))


@jit
def _compute_hazard(log_density: float, log_tail: float, distance: float) -> float:
    if log_tail < _MIN_DIRECT_LOG_TAIL:
        return abs(distance)
    return math.exp(log_density - log_tail) if log_density > -math.inf else 0.0


@jit
def compute_beta_hazard(a: float, b: float, log_odds: float, log_tail: float) -> float:
    """Return the absolute derivative in `log_odds` of `log_tail`, which is one of `compute_beta_tails`."""
    return _compute_hazard(compute_logit_beta_density(a, b, log_odds), log_tail, _compute_distance(a, b, log_odds))


@jit
def compute_gamma_hazard(a: float, x: float, log_x: float, log_tail: float) -> float:
    """Return the absolute derivative in `log_x` of `log_tail`, which is one of `compute_gamma_tails`."""
    b = _GAMMA_LIMIT_RATIO * max(a, x, 1.0)
    return _compute_hazard(_compute_log_prefactor(a, b, log_x - math.log(b), -x / b, a - x), log_tail, a - x)


@jit
def _bracket_shape(a: float, variance: float) -> tuple[float, float]:
    """Return the points of a central difference in the shape `a`, where a change of sqrt(`variance`) moves a tail."""
    step = max(_RELATIVE_STEP * min(a, math.sqrt(variance)), 1e-15 * a)
    return a - step, a + step


@jit
def _compute_logit_slope(start: tuple[float, float], end: tuple[float, float], step: float) -> float:
    start_logit, end_logit = start[0] - start[1], end[0] - end[1]
    return 0.0 if start_logit == end_logit else (end_logit - start_logit) / step


@jit
def compute_beta_logit_derivative(a: float, b: float, log_odds: float) -> float:
    """Return the derivative in `a` of the logit of the Beta CDF, by a central difference.

    Unlike the log of either tail, the logit is nearly quadratic in both tails, so about 8 digits are right.
    """
    start, end = _bracket_shape(a, a * (1.0 + a / b))
    return _compute_logit_slope(
        compute_beta_tails(start, b, log_odds), compute_beta_tails(end, b, log_odds), end - start
    )


@jit
def compute_gamma_logit_derivative(a: float, x: float, log_x: float) -> float:
    """Like `compute_beta_logit_derivative`, for the Gamma CDF."""
    start, end = _bracket_shape(a, a)
    return _compute_logit_slope(compute_gamma_tails(start, x, log_x), compute_gamma_tails(end, x, log_x), end - start)
