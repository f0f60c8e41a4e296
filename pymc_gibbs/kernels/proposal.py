"""A center and a Cholesky factor, fitted to a chain's draws during tuning, and Metropolis proposals from that fit.

A fit is a flat array of four regions: the center and the row-major factor; the mean and the scatter matrix of each of
two overlapping windows of draws; and the skewness along each tuned direction. The log of a scale that may be near zero
has one long tail, in which a symmetric proposal is seldom accepted, so a Box-Cox transform symmetrizes that direction.
"""

import math

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels.abi import Floats, run_routine
from pymc_gibbs.kernels.dense import factorize_small
from pymc_gibbs.kernels.jit import inline, jit

_REFIT_INTERVAL = 8  # draws
_MIN_SKEWNESS_DRAW_COUNT = 64  # with fewer draws, the fit is too inaccurate to measure a skewness against
_MIN_SKEWNESS = 0.5  # about the sampling error of the estimate after a short warm-up


def get_fit_size(dim: int) -> int:
    return 3 * (dim + dim * dim) + dim


@inline
def get_center_and_factor(fit: Floats, dim: int) -> tuple[Floats, Floats]:
    return fit, fit[dim:]


@inline
def _get_mean_and_scatter(fit: Floats, dim: int, window: int) -> tuple[Floats, Floats]:
    start = (1 + window) * (dim + dim * dim)
    return fit[start:], fit[start + dim :]


@inline
def _get_skewness_start(dim: int) -> int:
    return 3 * (dim + dim * dim)


@inline
def whiten(whitened: Floats, x: Floats, fit: Floats, dim: int, count: int) -> float:
    """Write the first `count` coordinates of `x` along the tuned directions to `whitened`, and return the last."""
    center, factor = get_center_and_factor(fit, dim)
    for k in range(count):
        t = x[k] - center[k]
        for j in range(k):
            t -= factor[k * dim + j] * whitened[j]
        whitened[k] = t / factor[k * dim + k]
    return whitened[count - 1]


@jit
def adapt_proposal(fit: Floats, x: Floats, dim: int, draw_count: int) -> None:
    """Add the draw `x`. The windows restart in turn as `draw_count` doubles, and the older one determines the fit."""
    restart, newer = _REFIT_INTERVAL, 0
    while 2 * restart < draw_count:
        restart, newer = 2 * restart, 1 - newer
    length = 0
    for age in range(2):
        mean, scatter = _get_mean_and_scatter(fit, dim, (newer + age) % 2)
        start = restart >> age
        length = draw_count - start if draw_count > start else draw_count
        for i in range(dim):
            for j in range(i + 1):
                term = (x[i] - mean[i]) * (x[j] - mean[j]) * (length - 1) / length
                scatter[i * dim + j] = term + (scatter[i * dim + j] if length > 1 else 0.0)
        for i in range(dim):
            mean[i] += (x[i] - mean[i]) / length
    if draw_count % _REFIT_INTERVAL:
        return
    center, factor = get_center_and_factor(fit, dim)
    mean, scatter = _get_mean_and_scatter(fit, dim, 1 - newer)
    # Short windows overestimate correlations, and a coordinate that did not move must keep a positive variance.
    shrinkage = 1.0 - dim * dim / ((length + dim) * (length + dim))
    for i in range(dim):
        center[i], diagonal = mean[i], i * dim + i
        for j in range(i):
            factor[i * dim + j] = scatter[i * dim + j] / length * shrinkage
        factor[diagonal] = scatter[diagonal] / length + 1e-8 * factor[diagonal] * factor[diagonal]
    factorize_small(factor, factor, dim)


@inline
def adapt_skewness(fit: Floats, x: Floats, whitened: Floats, max_step: Floats, dim: int, draw_count: int) -> None:
    """Update the running mean of the third Hermite polynomial of each log coordinate, whose `max_step` is finite."""
    skewness = fit[_get_skewness_start(dim) :]
    whiten(whitened, x, fit, dim, dim)
    for k in range(dim):
        if draw_count > _MIN_SKEWNESS_DRAW_COUNT and max_step[k] < np.inf:
            t = max(-4.0, min(4.0, whitened[k]))
            skewness[k] += 2.0 * (t * (t * t - 3.0) - skewness[k]) / draw_count


@inline
def _fit_box_cox(skewness: float) -> tuple[float, float]:
    """Return λ and s such that log(1 + λ s z) / λ + λ s² / 2 has approximately `skewness`, mean 0 and variance 1."""
    power = max(-0.6, min(0.6, -skewness / 3.0))
    return power, 1.0 / math.sqrt(1.0 + 2.5 * power * power)


@jit
def run_metropolis_step(
    rng: Generator,
    position: Floats,
    density: Floats,
    body: int,
    max_step: Floats,
    fit: Floats,
    origin: Floats,
    whitened: Floats,
) -> tuple[int, bool]:
    """Make a Metropolis-Hastings step with an independent multivariate t proposal.

    Returns the status of `body`, and whether the proposal was accepted. A rejection restores `position` and `density`,
    but not the intermediate values of `body`.
    """
    dim, current_density, is_within_max_step = position.size, density[0], True
    half_degrees = 3 + dim  # of freedom, so that the radius is equally overdispersed in any dimension
    center, factor = get_center_and_factor(fit, dim)
    skewness, log_jacobian = fit[_get_skewness_start(dim) :], 0.0
    current_squared_norm = proposed_squared_norm = 0.0
    whiten(whitened, position, fit, dim, dim)
    for k in range(dim):
        origin[k], z = position[k], whitened[k]
        if abs(skewness[k]) > _MIN_SKEWNESS:
            power, scale = _fit_box_cox(skewness[k])
            log_slope = power * (z - 0.5 * power * scale * scale)
            z, log_jacobian = math.expm1(log_slope) / (power * scale), log_jacobian + log_slope
        current_squared_norm += z * z
    product = 1.0  # its negated log is a Gamma variate, which is quicker to compile than `rng.gamma`
    for _ in range(half_degrees):
        product *= 1.0 - rng.random()
    radial_scale = math.sqrt(-half_degrees / math.log(product))
    for k in range(dim):
        whitened[k], position[k] = radial_scale * rng.standard_normal(), center[k]
        proposed_squared_norm += whitened[k] * whitened[k]
        if abs(skewness[k]) > _MIN_SKEWNESS:
            power, scale = _fit_box_cox(skewness[k])
            log_slope = math.log1p(power * scale * whitened[k])  # NaN outside the transform's range, so rejected
            whitened[k], log_jacobian = log_slope / power + 0.5 * power * scale * scale, log_jacobian - log_slope
        for j in range(k + 1):
            position[k] += factor[k * dim + j] * whitened[j]
        is_within_max_step &= abs(position[k] - origin[k]) < max_step[k]
    if is_within_max_step:
        status = run_routine(body)
        if status:
            return status, False
        norm_ratio = (2 * half_degrees + proposed_squared_norm) / (2 * half_degrees + current_squared_norm)
        log_ratio = density[0] - current_density + log_jacobian + (half_degrees + 0.5 * dim) * math.log(norm_ratio)
        if math.log(rng.random()) < log_ratio and density[0] < np.inf:
            return 0, True
    for k in range(dim):
        position[k] = origin[k]
    density[0] = current_density
    return 0, False
