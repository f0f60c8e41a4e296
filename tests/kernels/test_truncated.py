import itertools
import math

import numba
import numpy as np
import pytest
from scipy import integrate, special, stats

from pymc_gibbs.kernels import draws as kernels
from pymc_gibbs.kernels import truncated
from pymc_gibbs.kernels.truncated import log_gamma_between, logit_beta_between, normal_above, normal_between
from tests.kernels.kernels import draw_variates

DRAW_COUNT = 100_000
INF = math.inf


def build_sampler(function):
    @numba.njit
    def draw_all(rng, parameters):
        out = np.empty(DRAW_COUNT)
        for i in range(DRAW_COUNT):
            out[i] = function(rng, *parameters)
        return out

    return lambda *parameters: draw_all(np.random.default_rng(1), tuple(map(float, parameters)))


draw_normals, draw_log_gammas, draw_logit_betas = map(
    build_sampler, [normal_between, log_gamma_between, logit_beta_between]
)


def draw_normals_above(lower):
    return draw_variates(kernels.normal_above, lower.size, lower, seed=2)


def is_uniform(u):
    """Test uniformity by Kolmogorov-Smirnov and by a binomial test of each tail, each at significance level 1e-5."""
    tails = [stats.binomtest(int(np.sum(side < 1e-3)), len(u), 1e-3).pvalue for side in (u, 1 - u)]
    return min(stats.kstest(u, "uniform", method="asymp").pvalue, *tails) > 1e-5


def assert_matches_density(draws, log_density, lower, upper):
    """Assert that the draws follow the density, and that they would fail against a slightly tilted one."""
    assert ((lower <= draws) & (draws <= upper)).all()
    sd = draws.std()
    grid = np.linspace(max(lower, draws.min() - 10 * sd), min(upper, draws.max() + 10 * sd), 200_001)
    for tilt in (0.0, 0.06):
        with np.errstate(over="ignore"):
            log_values = log_density(grid) + tilt * (grid - draws.mean()) / sd
        cdf = integrate.cumulative_trapezoid(np.exp(log_values - log_values.max()), grid, initial=0)
        assert is_uniform(np.interp(draws, grid, cdf / cdf[-1])) == (tilt == 0.0)


@pytest.mark.parametrize("lower", [-INF, -6.0, -3.4, -1.3, 0.0, 0.7, 2.2499, 2.25, 5.0, 40.0, 1e5])
def test_normal_above(lower):
    assert_matches_density(draw_normals_above(np.full(DRAW_COUNT, lower)), lambda x: -0.5 * x * x, lower, INF)


def test_normal_above_with_per_row_bounds():
    lower = np.random.default_rng(3).uniform(-4.5, 3.0, 2_000_000)
    draws = draw_normals_above(lower)
    assert (draws > lower).all()
    assert is_uniform(special.ndtr(-draws) / special.ndtr(-lower))
    assert not is_uniform(special.ndtr(-draws) / special.ndtr(0.01 - lower))


def test_normal_above_beyond_tabulated_strips():
    draws = draw_normals_above(np.full(4_000_000, -INF))
    edge = truncated._STRIPS[-1, 0]
    for side in (draws, -draws):
        assert stats.binomtest(int(np.sum(side > edge)), len(side), special.ndtr(-edge)).pvalue > 1e-5
        assert is_uniform(special.ndtr(-side[side > edge]) / special.ndtr(-edge))


def test_normal_above_when_ulp_exceeds_scale():
    ulp = np.spacing(1e8)
    steps = (draw_normals_above(np.full(DRAW_COUNT, 1e8)) - 1e8) / ulp
    assert steps.min() == 0
    for k in (1, 2, 3):
        assert stats.binomtest(int(np.sum(steps >= k)), DRAW_COUNT, math.exp(-1e8 * ulp * (k - 0.5))).pvalue > 1e-5


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        (-INF, INF),
        (-INF, -7.0),
        (-0.4, INF),
        (-1.4, 1.3),
        (-0.2, 1.5),
        (-3.0, 0.5),
        (0.3, 0.3 + 1e-9),
        (2.0, 2.4),
        (-50.03, -50.0),
        (1e4, 1e4 + 5e-5),
    ],
)
def test_normal_between(lower, upper):
    assert_matches_density(draw_normals(lower, upper), lambda x: -0.5 * x * x, lower, upper)


@pytest.mark.parametrize(
    ("shape", "rate", "lower", "upper"),
    [
        (3.5, 0.7, -INF, INF),
        (3.5, 0.7, 1.2, 1.9),
        (3.5, 0.7, 7.0, INF),
        (3.5, 0.7, -INF, -900.0),
        (3.5, 0.0, -INF, 2.0),
        (1e-3, 2.5, -INF, -1.0),
        (1e-3, 2.5, -20.0, INF),
        (1e-3, 2.5, 0.5, INF),
        (1e7, 3.0, 15.0194, 15.0198),
        (1e7, 3.0, 15.1, INF),
        (1e7, 3.0, -INF, 3.0),
        (0.0, 0.0, -2.0, 5.0),
        (0.0, 0.4, -900.0, INF),
        (-0.5, 0.0, 1.5, INF),
        (-0.01, 1e-30, -3.0, INF),
        (-6.0, 4.0, 0.3, 0.5),
    ],
)
def test_log_gamma_between(shape, rate, lower, upper):
    log_rate = math.log(rate) if rate else -INF
    assert_matches_density(
        draw_log_gammas(shape, rate, lower, upper), lambda t: shape * t - np.exp(t + log_rate), lower, upper
    )


@pytest.mark.parametrize(
    ("a", "b", "lower", "upper"),
    [
        (2.5, 6.0, -INF, INF),
        (2.5, 6.0, -1.2, -0.3),
        (2.5, 6.0, 900.0, INF),
        (6.0, 2.5, -INF, -4.0),
        (6.0, 2.5, 0.5, 3.0),
        (1e-3, 2e-3, -30.0, INF),
        (1e-3, 1e7, -25.0, INF),
        (1e7, 1e-3, 10.0, 60.0),
        (1e7, 1e-3, -INF, -2.0),
        (1e7, 3e6, 1.2035, 1.2045),
        (1e7, 3e6, 1.3, INF),
    ],
)
def test_logit_beta_between(a, b, lower, upper):
    draws = draw_logit_betas(a, b, lower, upper)
    assert_matches_density(draws, lambda t: a * special.log_expit(t) + b * special.log_expit(-t), lower, upper)


def test_extreme_parameters_give_bounded_draws_and_invalid_give_nan():
    rng = np.random.default_rng(4)
    bounds = [-INF, -1e300, -800.0, -1.0, 0.0, 1e-300, 3.0, 800.0, 1e300, INF, math.nan]
    parameter_values = [-INF, -1e7, -1e-3, 0.0, 1e-30, 1e-3, 2.0, 1e7, 1e15, INF, math.nan]

    def assert_in_bounds_or_nan(valid, draw, *case):
        assert (math.isfinite(draw) and case[-2] <= draw <= case[-1]) if valid else math.isnan(draw), case

    for lower, upper in itertools.product(bounds, bounds):
        interval = lower <= upper and lower < INF and upper > -INF
        assert_in_bounds_or_nan(lower < INF, normal_above(rng, lower), lower, INF)
        assert_in_bounds_or_nan(interval, normal_between(rng, lower, upper), lower, upper)
        for a, b in itertools.product(parameter_values, parameter_values):
            valid = interval and math.isfinite(a) and math.isfinite(b)
            proper = b >= 0 and (a > 0 or lower > -INF) and (a < 0 or b > 0 or upper < INF)
            assert_in_bounds_or_nan(valid and proper, log_gamma_between(rng, a, b, lower, upper), a, b, lower, upper)
            assert_in_bounds_or_nan(
                valid and a > 0 and b > 0, logit_beta_between(rng, a, b, lower, upper), a, b, lower, upper
            )
