import math

import mpmath
import numba
import numpy as np
import pytest
from scipy import special as reference

from pymc_gibbs.kernels import arrays, gamma_kernels, special
from pymc_gibbs.kernels.interpreter import run_kernel

EDGE_CASES = [
    0.0,
    5e-324,
    1e-310,
    2.0**-1022,
    1e-17,
    0.5,
    1.0,
    2.0,
    709.78,
    709.79,
    745.1,
    745.2,
    1e3,
    1.79e308,
    math.inf,
]


def compile_elementwise(function):
    @numba.njit(error_model="numpy")
    def apply_elementwise(x, out):
        for i in range(len(x)):
            out[i] = function(x[i])
        return out

    return apply_elementwise


@pytest.fixture(scope="module")
def points():
    rng = np.random.default_rng(1)
    n = 50_000
    positive = np.concatenate(
        [
            EDGE_CASES,
            rng.uniform(0, 3, n),
            rng.uniform(0, 40, n),
            rng.uniform(0, 750, n),
            np.exp(rng.uniform(-744, 709, n)),
        ]
    )
    return np.concatenate([positive, -positive, 1 + rng.normal(size=n) * 1e-6, [math.nan]])


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        (special.exp, np.exp, 2),
        (special.log, np.log, 2),
        (special.log1p, np.log1p, 2),
        (special.softplus, lambda x: np.logaddexp(0, x), 4),
        (special.sigmoid, lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))), 4),
    ],
    ids=["exp", "log", "log1p", "softplus", "sigmoid"],
)
def test_elementary_functions_meet_ulp_bounds(function, exact, ulps, points):
    actual = compile_elementwise(function)(points, np.empty_like(points))
    with np.errstate(all="ignore"):
        extended_precision = exact(points.astype(np.longdouble))
        expected = extended_precision.astype(float)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert np.max(abs(actual[finite] - extended_precision[finite]) / np.spacing(abs(expected[finite]))) <= ulps


def test_log_gamma(points):
    actual = compile_elementwise(special.log_gamma)(points, np.empty_like(points))
    expected = np.where(points <= 0, math.inf, reference.gammaln(points))
    # SciPy overflows at subnormal arguments.
    tiny = (points > 0) & (points < 1e-300)
    expected[tiny] = -np.log(points[tiny])
    np.testing.assert_allclose(actual, expected, rtol=2e-15, atol=1e-14)


def test_ndtr(points):
    actual = compile_elementwise(special.ndtr)(points, np.empty_like(points))
    np.testing.assert_allclose(actual, reference.ndtr(points), rtol=1e-12, atol=1e-305)


def test_log_ndtr(points):
    actual = compile_elementwise(special.log_ndtr)(points, np.empty_like(points))
    expected = reference.log_ndtr(points)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-305)
    np.testing.assert_allclose(actual[points < 0], expected[points < 0], rtol=1e-14)


def test_log1p_remainder():
    magnitudes = np.geomspace(1e-100, 0.999, 500)
    x = np.r_[magnitudes, -magnitudes, np.linspace(-0.9, 9, 200)]
    with mpmath.workdps(250):
        expected = [float(value - mpmath.log1p(value)) for value in x.tolist()]
    np.testing.assert_allclose(compile_elementwise(special.log1p_remainder)(x, np.empty_like(x)), expected, rtol=1e-14)


def test_digamma_at_large_arguments():
    x = np.geomspace(special.MIN_STIRLING_ARGUMENT, 1e300, 1000)
    np.testing.assert_allclose(
        compile_elementwise(special.digamma)(x, np.empty_like(x)), reference.digamma(x), rtol=2e-15
    )


@pytest.mark.skipif(bool(numba.config.BOUNDSCHECK), reason="Bounds checks can prevent vectorization.")
@pytest.mark.parametrize(
    "name", ["exp", "log", "log1p", "softplus", "sigmoid", "log_gamma", "accurate_log_gamma", "ndtr", "log_ndtr"]
)
def test_loops_are_vectorized(name):
    apply_elementwise = compile_elementwise(getattr(special, name))
    apply_elementwise(np.ones(1), np.ones(1))
    assert " x double>" in apply_elementwise.inspect_llvm(apply_elementwise.signatures[0])


@pytest.mark.parametrize("order", [0, 1, 2, 7])
def test_polygamma(order):
    x = np.concatenate([np.geomspace(1e-20, 1e20, 200), np.linspace(0.1, 30, 100), [-0.3, -2.75, -11.1]])
    out = np.empty_like(x)
    run_kernel(
        *((gamma_kernels.polygamma, out, np.full(1, float(order))) if order else (gamma_kernels.digamma, out)), x
    )
    np.testing.assert_allclose(out, [float(mpmath.psi(order, value)) for value in x], rtol=1e-12)


@pytest.mark.parametrize("length", [1, 2, 7, 100])
def test_argsort_is_stable_and_puts_nan_last(length):
    x = np.random.default_rng(0).choice([np.nan, -np.inf, *range(8)], (20, length))
    out = np.empty(x.size)
    run_kernel(arrays.argsort, out, x.ravel(), length)
    np.testing.assert_array_equal(out, np.argsort(x, kind="stable").ravel())
