import math

import numba
import numpy as np
import pytest
from scipy import special, stats

from pymc_gibbs.kernels import draws as kernels
from pymc_gibbs.kernels.variates import gamma, gamma_and_log, inverse_gaussian_reciprocal
from tests.kernels.kernels import draw_variates

DRAW_COUNT = 200_000
SHAPES = [0.03, 0.4, 1.0, 1.01, 2.7, 45.0, 1e9]


@numba.njit
def draw_gammas(rng, shape):
    out = np.empty((3, DRAW_COUNT))
    for i in range(DRAW_COUNT):
        out[0, i] = gamma(rng, shape)
        out[1, i], out[2, i] = gamma_and_log(rng, shape)
    return out


@numba.njit
def draw_reciprocals(rng, inv_mean, shape):
    out = np.empty(DRAW_COUNT)
    for i in range(DRAW_COUNT):
        out[i] = inverse_gaussian_reciprocal(rng, inv_mean, shape)
    return out


def is_uniform(u):
    """Return whether `u` passes the Kolmogorov-Smirnov test of uniformity at significance level 1e-5."""
    return stats.kstest(u, "uniform", method="asymp").pvalue > 1e-5


def compute_log_gamma_cdf(log_x, shape):
    leading_term = np.exp(shape * np.minimum(log_x, -40) - special.gammaln(shape + 1))
    return np.where(log_x < -40, leading_term, special.gammainc(shape, np.exp(log_x)))


def compute_reciprocal_cdf(r, inv_mean, shape):
    below, above = np.sqrt(shape / r) * (r - inv_mean), np.sqrt(shape / r) * (r + inv_mean)
    return special.ndtr(below) - 0.5 * np.exp(-0.5 * below**2) * special.erfcx(above / math.sqrt(2))


@pytest.mark.parametrize("shape", SHAPES)
def test_gamma(shape):
    draws = draw_gammas(np.random.default_rng(1), shape)[0]
    assert is_uniform(special.gammainc(shape, draws))
    assert not is_uniform(special.gammainc(shape + 0.05 * min(shape, math.sqrt(shape)), draws))


@pytest.mark.parametrize("shape", [0.001, *SHAPES])
def test_gamma_and_log(shape):
    _, draws, logs = draw_gammas(np.random.default_rng(2), shape)
    np.testing.assert_allclose(np.exp(logs), draws, rtol=1e-13, atol=1e-320)
    assert np.isfinite(logs).all()
    assert is_uniform(compute_log_gamma_cdf(logs, shape))
    assert not is_uniform(compute_log_gamma_cdf(logs, shape + 0.05 * min(shape, math.sqrt(shape))))


@pytest.mark.parametrize("kernel", [kernels.gamma, kernels.log_of_gamma])
def test_vector_gamma_kernels(kernel):
    shapes = np.append(np.tile(SHAPES, DRAW_COUNT), [-1, 0, math.inf, math.nan])
    out = draw_variates(kernel, shapes.size, shapes, seed=5, needs_workspace=True)
    assert np.isnan(out[-4:]).all()
    with np.errstate(divide="ignore"):
        logs = np.log(out[:-4]) if kernel is kernels.gamma else out[:-4]
    for shape, shape_logs in zip(SHAPES, logs.reshape(DRAW_COUNT, -1).T, strict=True):
        assert is_uniform(compute_log_gamma_cdf(shape_logs, shape))
        assert not is_uniform(compute_log_gamma_cdf(shape_logs, shape + 0.05 * min(shape, math.sqrt(shape))))


@pytest.mark.parametrize("inv_mean", [0.0, 1e-12, 0.3, 7.0, 1e12])
@pytest.mark.parametrize("shape", [1e-6, 2.5])
def test_inverse_gaussian_reciprocal(inv_mean, shape):
    draws = draw_reciprocals(np.random.default_rng(3), inv_mean, shape)
    assert (draws > 0).all()
    assert is_uniform(compute_reciprocal_cdf(draws, inv_mean, shape))
    assert not is_uniform(compute_reciprocal_cdf(draws, inv_mean, 1.1 * shape))


@pytest.mark.parametrize("invalid_value", [-1.0, 0.0, math.inf, math.nan])
def test_invalid_parameters_give_nan(invalid_value):
    rng = np.random.default_rng(4)
    assert np.isnan(draw_gammas(rng, invalid_value)).all()
    assert math.isnan(inverse_gaussian_reciprocal(rng, 2.0, invalid_value))
    assert math.isnan(inverse_gaussian_reciprocal(rng, invalid_value, 2.0)) == (invalid_value != 0.0)
