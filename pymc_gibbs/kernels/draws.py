"""Kernels that fill an array with random variates. An invalid parameter gives NaN."""

import math

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels import polya_gamma as pg
from pymc_gibbs.kernels import special, truncated, variates
from pymc_gibbs.kernels.abi import Floats, Scratch, kernel
from pymc_gibbs.kernels.arrays import get_broadcast_element

_MAX_COUNT = 2.0**53


@kernel(cost=2)
def uniform(out: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = rng.random()


@kernel(cost=2)
def normal(out: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = rng.standard_normal()


@kernel(cost=7)
def gamma(out: Floats, shape: Floats, rng: Generator, workspace: Scratch) -> None:
    """Draw standard Gamma variates. `shape` and `workspace` are as long as `out`."""
    variates.fill_shifted_gamma(rng, shape, out, workspace)
    for i in range(out.size):
        if shape[i] < 1.0:
            out[i] *= math.exp(-rng.standard_exponential() / shape[i])


@kernel(cost=8)
def log_of_gamma(out: Floats, shape: Floats, rng: Generator, workspace: Scratch) -> None:
    """Draw the logs of standard Gamma variates, which are accurate where the variates would underflow."""
    variates.fill_shifted_gamma(rng, shape, out, workspace)
    for i in range(out.size):
        out[i] = special.log(out[i])
    for i in range(out.size):
        if shape[i] < 1.0:
            out[i] -= rng.standard_exponential() / shape[i]


@kernel(cost=40)
def binomial(out: Floats, trials: Floats, p: Floats, rng: Generator) -> None:
    for i in range(out.size):
        is_valid = 0 <= get_broadcast_element(trials, i) < _MAX_COUNT and 0 <= get_broadcast_element(p, i) <= 1
        out[i] = (
            rng.binomial(int(get_broadcast_element(trials, i)), get_broadcast_element(p, i)) if is_valid else np.nan
        )


@kernel(cost=30, _nrt=True)  # Numba's sampler allocates
def poisson(out: Floats, rate: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = (
            rng.poisson(get_broadcast_element(rate, i)) if 0 <= get_broadcast_element(rate, i) < _MAX_COUNT else np.nan
        )


@kernel(cost=15)
def inverse_gaussian_reciprocal(out: Floats, inverse_mean: Floats, shape: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = variates.inverse_gaussian_reciprocal(
            rng, get_broadcast_element(inverse_mean, i), get_broadcast_element(shape, i)
        )


@kernel(cost=5)
def normal_above(out: Floats, lower: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = truncated.normal_above(rng, get_broadcast_element(lower, i))


@kernel(cost=12)
def unit_polya_gamma(out: Floats, z: Floats, rng: Generator) -> None:
    """Draw PG(1, z). It is a separate kernel so that Bernoulli models need not compile the general sampler."""
    for i in range(out.size):
        out[i] = pg.unit_polya_gamma(rng, get_broadcast_element(z, i))


@kernel(cost=40)
def polya_gamma(out: Floats, h: Floats, z: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = pg.polya_gamma(rng, get_broadcast_element(h, i), get_broadcast_element(z, i))


@kernel(cost=30)
def normal_between(out: Floats, shift: Floats, precision: Floats, lower: Floats, upper: Floats, rng: Generator) -> None:
    """Draw from the density exp(shift x − precision x² / 2) on [lower, upper]. `precision` may be 0."""
    for i in range(out.size):
        slope, root, low, high = (
            get_broadcast_element(shift, i),
            math.sqrt(get_broadcast_element(precision, i)),
            get_broadcast_element(lower, i),
            get_broadcast_element(upper, i),
        )
        if root != 0.0:
            mean = slope / get_broadcast_element(precision, i)
            value = mean + truncated.normal_between(rng, (low - mean) * root, (high - mean) * root) / root
        elif slope != 0.0:
            distance = -math.log1p(rng.random() * math.expm1(-abs(slope) * (high - low))) / abs(slope)
            value = high - distance if slope > 0.0 else low + distance
        else:
            value = low + (high - low) * rng.random()
        out[i] = value


@kernel(cost=150)
def log_gamma_between(out: Floats, shape: Floats, rate: Floats, lower: Floats, upper: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = truncated.log_gamma_between(
            rng,
            get_broadcast_element(shape, i),
            get_broadcast_element(rate, i),
            get_broadcast_element(lower, i),
            get_broadcast_element(upper, i),
        )


@kernel(cost=200)
def logit_beta_between(out: Floats, a: Floats, b: Floats, lower: Floats, upper: Floats, rng: Generator) -> None:
    for i in range(out.size):
        out[i] = truncated.logit_beta_between(
            rng,
            get_broadcast_element(a, i),
            get_broadcast_element(b, i),
            get_broadcast_element(lower, i),
            get_broadcast_element(upper, i),
        )
