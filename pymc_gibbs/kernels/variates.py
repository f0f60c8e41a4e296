"""Gamma and inverse Gaussian draws that are accurate at extreme parameters. Invalid parameters give NaN."""

import math

from numpy.random import Generator

from pymc_gibbs.kernels import special
from pymc_gibbs.kernels.abi import Floats
from pymc_gibbs.kernels.jit import inline, jit
from pymc_gibbs.kernels.special import select


@inline
def _propose_gamma(shape: float, normal: float, uniform: float) -> float:
    """Propose a standard Gamma of shape >= 1 (Marsaglia and Tsang, 2000). Return -1 if it is rejected."""
    d = shape - 1.0 / 3.0
    y = normal / (3.0 * math.sqrt(d))
    # At a large shape the logs cancel to rounding error, and the remainder of log1p's series must decide.
    passes_squeeze = uniform * min(1.0 + y, 1.0) > 0.75 * d * (y * y) * (y * y)
    passes_log_test = special.log(1.0 - uniform) < 3.0 * d * (special.log1p(y) - y + y * y * (0.5 - y / 3.0))
    return select(passes_squeeze | passes_log_test, d * (1.0 + y) * (1.0 + y) * (1.0 + y), -1.0)


@inline
def _shift_shape(shape: float) -> float:
    return select(shape < 1.0, shape + 1.0, shape)


@jit
def _draw_gamma_by_rejection(rng: Generator, shape: float) -> float:
    while True:
        draw = _propose_gamma(shape, rng.standard_normal(), rng.random())
        if draw >= 0.0:
            return draw


@jit
def fill_shifted_gamma(rng: Generator, shape: Floats, out: Floats, workspace: Floats) -> None:
    """Draw standard Gammas, with 1 added to each shape below 1. The first proposals are made in one vectorized loop."""
    for i in range(out.size):
        out[i], workspace[i] = rng.standard_normal(), rng.random()
    for i in range(out.size):
        out[i] = _propose_gamma(_shift_shape(shape[i]), out[i], workspace[i])
    for i in range(out.size):
        if not 0.0 < shape[i] < math.inf:
            out[i] = math.nan
        elif out[i] < 0.0:
            out[i] = _draw_gamma_by_rejection(rng, _shift_shape(shape[i]))


@inline
def gamma(rng: Generator, shape: float) -> float:
    """Draw a standard Gamma (Marsaglia and Tsang, 2000). A tiny shape can give 0: see `gamma_and_log`."""
    if not 0.0 < shape < math.inf:
        return math.nan
    if shape == 1.0:
        return rng.standard_exponential()
    draw = _draw_gamma_by_rejection(rng, _shift_shape(shape))
    return draw if shape > 1.0 else draw * math.exp(-rng.standard_exponential() / shape)


@inline
def gamma_and_log(rng: Generator, shape: float) -> tuple[float, float]:
    """Draw a standard Gamma and return it with its log, which is accurate even when the draw underflows.

    Below shape 1 this takes the log of Gamma(shape + 1) U**(1 / shape) term by term (Stuart, 1962).
    """
    if not 0.0 < shape < math.inf:
        return math.nan, math.nan
    draw = _draw_gamma_by_rejection(rng, _shift_shape(shape))
    if shape >= 1.0:
        return draw, math.log(draw)
    log_draw = math.log(draw) - rng.standard_exponential() / shape
    return math.exp(log_draw), log_draw


@inline
def inverse_gaussian_reciprocal(rng: Generator, inv_mean: float, shape: float) -> float:
    """Draw 1 / X for X ~ InverseGaussian(1 / inv_mean, shape). An `inv_mean` of 0 gives the Lévy limit.

    This is the method of Michael, Schucany and Haas (1976), solved for the reciprocal, where nothing cancels.
    """
    if not (0.0 <= inv_mean < math.inf and 0.0 < shape < math.inf):
        return math.nan
    a = abs(rng.standard_normal()) * math.sqrt(0.5 / shape)
    root = inv_mean + a * (a + math.sqrt(a * a + 2.0 * inv_mean))
    return select(rng.random() * (root + inv_mean) > root, inv_mean * (inv_mean / root), root)
