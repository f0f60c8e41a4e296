"""The gamma and beta kernels against mpmath."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy import special

from pymc_gibbs.kernels import gamma_kernels
from pymc_gibbs.kernels.interpreter import run_kernel


def evaluate_kernel(kernel, *arguments):
    arrays = [np.array(argument, float, ndmin=1) for argument in arguments]
    out = np.zeros(max(array.size for array in arrays))
    run_kernel(kernel, out, *arrays)
    return out


def evaluate_reference(function, *arguments, digits=60):
    with mpmath.workdps(digits):
        return np.array([float(function(*map(mpmath.mpf, row))) for row in zip(*arguments, strict=True)])


def test_log_abs_gamma_has_small_relative_error():
    offsets = np.geomspace(1e-15, 0.9, 80)
    x = np.r_[np.geomspace(1e-320, 1e305, 300), np.linspace(0.01, 12, 300), 1, 2, 1 + offsets, 1 - offsets]
    x = np.r_[x, 2 + offsets, 2 - offsets, -offsets, -3 - offsets, -np.geomspace(1e-300, 1e12, 100) * math.pi]
    expected = evaluate_reference(lambda x: mpmath.loggamma(x).real, x)
    np.testing.assert_allclose(evaluate_kernel(gamma_kernels.log_abs_gamma, x), expected, rtol=3e-14)


def test_log_abs_gamma_at_poles_and_nan():
    actual = evaluate_kernel(gamma_kernels.log_abs_gamma, [0, -1, -2, -1e20, math.inf, math.nan])
    np.testing.assert_array_equal(actual, [*[math.inf] * 5, math.nan])


SHAPES = [1e-290, 1e-20, 1e-3, 0.5, 1, 2.5, 7.99, 8, 30, 1e4, 1e9, 1e14, 1e30, 1e290]


def test_log_rising_factorial():
    a, n = np.array([(a, n) for a in SHAPES for n in [0, -0.4 * a, *SHAPES]]).T
    expected = evaluate_reference(lambda a, n: mpmath.loggamma(a + n) - mpmath.loggamma(a), a, n, digits=340)
    actual = evaluate_kernel(gamma_kernels.log_rising_factorial, a, n)
    np.testing.assert_allclose(actual, expected, rtol=1e-14, atol=1e-14)
    for shape in SHAPES:
        rows = a == shape
        broadcast_a = evaluate_kernel(gamma_kernels.log_rising_factorial, shape, n[rows])
        np.testing.assert_allclose(broadcast_a, expected[rows], rtol=1e-14, atol=1e-10)
    broadcast_n = evaluate_kernel(gamma_kernels.log_rising_factorial, a[n == 0.5], 0.5)
    np.testing.assert_allclose(broadcast_n, expected[n == 0.5], rtol=1e-14, atol=1e-14)


def test_log_beta():
    a, b = np.array(list(itertools.product(SHAPES, SHAPES))).T
    log_gamma = mpmath.loggamma
    expected = evaluate_reference(lambda a, b: log_gamma(a) + log_gamma(b) - log_gamma(a + b), a, b, digits=340)
    np.testing.assert_allclose(evaluate_kernel(gamma_kernels.log_beta, a, b), expected, rtol=1e-12, atol=1e-14)


def compute_log_probability(probability, complement):
    return mpmath.log(probability) if 1 - probability > 1e-20 else mpmath.log1p(-complement)


@pytest.mark.parametrize("a", [1e-30, 1e-9, 9e-5, 2e-4, 0.3, 1, 7.5, 8, 120, 3000])
def test_gamma_tails(a):
    x = np.r_[
        1e-300, 1e-20, 0.01, 0.9, 1.1, 30, 2000, 1e9, 1e200, 1e300, a * np.array([0.4, 0.97, 1, 1.03, 3]), a + 0.5
    ]

    def compute_tails(x):
        upper = mpmath.gammainc(a, x, mpmath.inf, regularized=True)
        return (mpmath.gammainc(a, 0, x, regularized=True) if x < a else 1 - upper), upper

    for kernel, order in [(gamma_kernels.log_gamma_cdf, 1), (gamma_kernels.log_gamma_survival, -1)]:
        expected = evaluate_reference(lambda x, order=order: compute_log_probability(*compute_tails(x)[::order]), x)
        np.testing.assert_allclose(evaluate_kernel(kernel, a, x, np.log(x)), expected, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("a", [1e6, 9e9, 2e10, 1e18])
def test_gamma_tails_at_large_shapes(a):
    x = a + math.sqrt(a) * np.array([-3.5, -2, -0.01, 0, 0.01, 2, 3.5])
    for kernel, reference in [
        (gamma_kernels.log_gamma_cdf, special.gammainc),
        (gamma_kernels.log_gamma_survival, special.gammaincc),
    ]:
        np.testing.assert_allclose(evaluate_kernel(kernel, a, x, np.log(x)), np.log(reference(a, x)), rtol=1e-6)


@pytest.mark.parametrize("a", [1e-12, 2e-4, 0.5, 1, 9, 400])
@pytest.mark.parametrize("b", [1e-12, 0.5, 3, 9, 400])
def test_beta_cdf(a, b):
    log_odds = np.r_[-2000, -50, -3, 0, 3, 50, math.log(a / b) + np.array([-0.3, 0, 0.3])]

    def compute_expected(log_odds):
        lower = mpmath.betainc(a, b, 0, 1 / (1 + mpmath.exp(-log_odds)), regularized=True)
        return compute_log_probability(lower, mpmath.betainc(b, a, 0, 1 / (1 + mpmath.exp(log_odds)), regularized=True))

    actual = evaluate_kernel(gamma_kernels.log_beta_cdf, a, b, log_odds)
    np.testing.assert_allclose(actual, evaluate_reference(compute_expected, log_odds), rtol=1e-9, atol=1e-300)


def test_beta_cdf_at_limits_and_invalid_arguments():
    a, log_odds = [2, 2, 2, -math.inf, -1, math.nan], [-math.inf, math.inf, math.nan, 0, 0, 0]
    for b in (3, 30):
        actual = evaluate_kernel(gamma_kernels.log_beta_cdf, np.multiply(a, b), b, log_odds)
        np.testing.assert_array_equal(actual, [-math.inf, 0, *[math.nan] * 4])


def test_tails_at_zero_and_infinite_shapes_match_scipy():
    values = [-1, 0, 1.5, 1e300, math.inf]
    a, x = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        log_x = np.log(x)
    for kernel, reference in [
        (gamma_kernels.log_gamma_cdf, special.gammainc),
        (gamma_kernels.log_gamma_survival, special.gammaincc),
    ]:
        np.testing.assert_allclose(np.exp(evaluate_kernel(kernel, a, x, log_x)), reference(a, x))
    shapes = [-1, 0, 1.5, math.inf]
    a, b, x = (grid.ravel() for grid in np.meshgrid(shapes, shapes, [0, 0.3, 1]))
    actual = evaluate_kernel(gamma_kernels.log_beta_cdf, a, b, special.logit(x))
    np.testing.assert_allclose(np.exp(actual), special.betainc(a, b, x))
