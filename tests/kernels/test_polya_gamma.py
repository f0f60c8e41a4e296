import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from pymc_gibbs.kernels import draws as kernels
from pymc_gibbs.kernels import polya_gamma as module
from pymc_gibbs.kernels.polya_gamma import polya_gamma
from tests.kernels.kernels import draw_variates

DRAW_COUNT = 200_000
# In standard errors. Each comparison has a false positive rate of about 1e-6.
MAX_Z_SCORE = 5.0


def draw_polya_gamma(h, z, n=DRAW_COUNT):
    return draw_variates(kernels.polya_gamma, n, h, z, seed=1)


def compute_cumulant(order, h, z):
    """Sum the defining series of Gammas, with an integral for the remainder."""
    term_count = 100_000
    rates = 2 * np.pi**2 * (np.arange(term_count) + 0.5) ** 2 + z * z / 2
    remainder = 1 / (2 * np.pi**2 * term_count) if order == 1 else 0.0
    return h * math.factorial(order - 1) * (np.sum(rates**-order) + remainder)


def compute_log_laplace(s, h, z):
    def log_cosh(w):
        return w + np.log1p(np.exp(-2 * w))

    return h * (log_cosh(abs(z) / 2) - log_cosh(np.sqrt(z * z / 4 + s / 2)))


def compute_max_z_score(draws, h, z):
    """Return the largest error, in standard errors, of the mean, the variance and the Laplace transform."""
    mean, variance, fourth = (compute_cumulant(order, h, z) for order in (1, 2, 4))
    errors = [
        (draws.mean() - mean) / math.sqrt(variance),
        (np.mean((draws - mean) ** 2) - variance) / math.sqrt(fourth + 2 * variance**2),
    ]
    for s in np.array([0.3, 1.0, 1.5]) * max(1 / math.sqrt(variance), 2 / mean):
        log_transform, log_transform_at_double = compute_log_laplace(s, h, z), compute_log_laplace(2 * s, h, z)
        errors.append(
            (np.mean(np.exp(-s * draws - log_transform)) - 1)
            / math.sqrt(math.expm1(log_transform_at_double - 2 * log_transform))
        )
    return np.max(np.abs(errors)) * math.sqrt(len(draws))


@pytest.mark.parametrize("z", [0.0, -1.2, 3.7, 8.0, 40.0, 1000.0])
@pytest.mark.parametrize("h", [0.1, 0.5, 1, 1.5, 3, 9, 27.3, 63.9, 64, 300.5, 10_000])
def test_mean_variance_and_laplace_transform(h, z):
    draws = draw_polya_gamma(h, z)
    assert (draws > 0).all()
    assert compute_max_z_score(draws, h, z) < MAX_Z_SCORE
    assert compute_max_z_score(draws, 1.04 * h, z) > MAX_Z_SCORE


@pytest.mark.parametrize("z", [0.0, 0.24, 2.49, 7.99, 8.0])
def test_unit_distribution_matches_density_including_tails(z):
    def compute_density(x):
        odd = 2 * np.arange(200) + 1
        series = np.sum((-1) ** np.arange(200) * odd * np.exp(-(odd**2) / (8 * x)))
        return math.cosh(z / 2) * math.exp(-z * z * x / 2) * series / math.sqrt(2 * math.pi * x**3)

    draws = draw_polya_gamma(1, z, 2_000_000)
    edges = np.concatenate([[0], np.quantile(draws[:200_000], special.ndtr(np.linspace(-3.7, 3.7, 60)))])
    cdf = np.cumsum([integrate.quad(compute_density, edges[i], edges[i + 1])[0] for i in range(60)])
    for scale in (1.0, 1.01):
        counts = np.histogram(scale * draws[200_000:], [*edges, math.inf])[0]
        p = stats.chisquare(counts, counts.sum() * np.diff([0, *cdf, 1])).pvalue
        assert (p > 1e-5) == (scale == 1.0)


@pytest.mark.parametrize(("h", "z"), [(40.5, 0.6), (64, 0.6), (1000, 3.0)])
def test_skewness_matches_third_cumulant(h, z):
    draws = draw_polya_gamma(h, z, 1_000_000)
    error = math.sqrt(6 / len(draws))
    assert abs(stats.skew(draws) - compute_cumulant(3, h, z) / compute_cumulant(2, h, z) ** 1.5) < MAX_Z_SCORE * error
    assert stats.skew(draws) > MAX_Z_SCORE * error


@pytest.mark.parametrize(("h", "z"), [(5e11, 0.5), (1e13, 0.5), (1e20, 2.5), (100, 1e9), (100, 1e12), (0.5, 1e12)])
def test_huge_parameters(h, z):
    mean = h * math.tanh(z / 2) / (2 * z)
    variance = compute_cumulant(2, h, z) if z < 10 else h / (2 * z**3)
    assert stats.kstest((draw_polya_gamma(h, z) - mean) / math.sqrt(variance), "norm", method="asymp").pvalue > 1e-5


def test_levy_density_decomposition_is_exact_and_bounded():
    x = np.linspace(1e-3, 60, 60_000)
    fraction = np.array([module._compute_residual_fraction(value) for value in x])
    assert ((fraction > 0) & (fraction < 1)).all()
    tabulated = x < module._RESIDUAL_TABLE_END
    cells = (x[tabulated] * module._RESIDUAL_CELLS_PER_UNIT).astype(int)
    assert np.max(abs(fraction[tabulated] - module._RESIDUAL_FRACTIONS[cells])) < module._RESIDUAL_TOLERANCE
    rate = np.pi**2 / 8
    parts = 1 + rate * x * (np.exp(-module._BULK_DECAY * x) + module._RESIDUAL_BOUND * x * fraction)
    levy = sum(np.exp(-rate * (2 * k + 1) ** 2 * x) for k in range(100)) / x
    np.testing.assert_allclose(parts * np.exp(-rate * x) / np.sqrt(2 * np.pi * x**3), levy, rtol=1e-13)


@pytest.mark.parametrize("z", [0.0, 1e-5, 1.99, 2.01, 9.0, 60.0])
@pytest.mark.parametrize("h", [64.0, 500.0])
def test_large_h_density_satisfies_bounds(h, z):
    mean, deviation = compute_cumulant(1, h, z), math.sqrt(compute_cumulant(2, h, z))
    skewness = compute_cumulant(3, h, z) / deviation**3
    expected = [4 * mean / h, deviation / mean * math.sqrt(h), skewness * math.sqrt(h)]
    np.testing.assert_allclose(module._compute_moments(z / 2), expected, rtol=1e-12)

    y, t = np.linspace(-7, 10, 171), np.arange(0.025, 20, 0.05)
    exponent = compute_log_laplace(-1j * t / deviation, h, z) - 1j * t * (mean / deviation + y[:, None])
    density = np.exp(exponent).real.sum(axis=1) * 0.05 / np.pi
    edgeworth = stats.norm.pdf(y) * (1 + skewness / 6 * y * (y * y - 3))
    assert (density < module._ENVELOPE * np.exp(-abs(y))).all()
    assert np.max(abs(density - edgeworth)) < module._EDGEWORTH_ERROR / h
    for point, density_value in zip(y, density, strict=True):
        for shift in (-1e-3, -1e-11, 1e-11, 1e-3):
            assert module._is_density_above(density_value + shift, point, h, z / 2, 4 * mean, 4 * deviation) == (
                shift < 0
            )


def test_vector_kernel_matches_scalar_function():
    h = np.tile([0.0, 1.0, 1.0, 2.0, 0.3, 80.0, -1.0], 30)
    z = np.linspace(-12, 12, len(h))
    out = draw_variates(kernels.polya_gamma, len(h), h, z, seed=2)
    rng = np.random.default_rng(2)
    np.testing.assert_array_equal(out, [polya_gamma(rng, *row) for row in zip(h, z, strict=True)])


def test_unit_kernel_matches_general_kernel():
    z = np.append(np.linspace(-200, 200, 999), [np.inf, np.nan])
    general = draw_variates(kernels.polya_gamma, len(z), 1, z, seed=3)
    np.testing.assert_array_equal(draw_variates(kernels.unit_polya_gamma, len(z), z, seed=3), general)


def test_extreme_parameters_give_finite_draws_and_invalid_give_nan():
    for h in [0.0, 5e-324, 1e-300, 1e-8, 1.0, 2.5, 64.0, 1e300]:
        for z in [0.0, 1e-300, 710.0, -1e30, 1e160, 1e308]:
            draws = draw_polya_gamma(h, z, 1000)
            assert (np.isfinite(draws) & (draws >= 0)).all(), (h, z)
            assert h > 0 or not draws.any()
        for z in [math.inf, -math.inf, math.nan]:
            assert np.isnan(draw_polya_gamma(h, z, 1))
    for h in [-1.0, -1e-300, math.inf, math.nan]:
        assert np.isnan(draw_polya_gamma(h, 0.5, 1))
