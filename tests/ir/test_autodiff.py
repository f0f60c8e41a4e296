"""Each pullback against finite differences, and the properties that `compute_gradients` promises."""

import gc

import mpmath
import numpy as np
import pytest
from mpmath import exp
from scipy import sparse

from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir import gamma_functions as g
from pymc_gibbs.ir import special_functions as special
from pymc_gibbs.ir.autodiff import NotDifferentiableError, compute_gradients
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import ZERO, StateVariable, add, concat, const, gather, multiply, switch, take
from pymc_gibbs.ir.linear import cumsum, linear, reduce_sum, scatter, segment_max, segment_sum
from pymc_gibbs.ir.log_sum_exp import log_sum_exp
from pymc_gibbs.ir.op import Op
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.kernels.interpreter import PythonCallback
from pymc_gibbs.kernels.sparse import solve_lower
from tests.frontend.oracle import build_evaluator

SIZE = 6
X, Y, S = StateVariable("x", SIZE), StateVariable("y", SIZE), StateVariable("s", 1)
VARIABLES = [X, Y, S]
POINT = [np.array([0.3, 1.7, 0.9, 2.4, 0.6, 1.2]), np.array([1.1, 0.4, 2.2, 1.9, 0.8, 2.7]), np.array([1.4])]
INDEX = np.array([2, 2, 0, 5, 1, 2, 4])
MATRIX = sparse.csr_array(np.arange(4.0 * SIZE).reshape(4, SIZE) % 5)
PATTERN = np.array([0, 0, 1, 1, 3, 4, 5], np.uint32), np.array([0, 0, 2, 3, 1], np.uint32)
UNARY_OPS = [
    *(f.exp, f.expm1, f.log, f.log1p, f.sigmoid, f.softplus, f.tanh, f.erf, f.erfcx, f.ndtr, f.log_ndtr, f.sin, f.cos),
    *(f.tan, f.arctan, f.nonnegative, f.discard_nan, f.log_gamma, g.log_abs_gamma, g.digamma),
    *(special.arcsinh, special.gamma, special.j0, special.j1),
]
BINARY_OPS = [
    *(f.logaddexp, f.exact_power, f.divide, f.remainder, f.maximum, g.log_rising_factorial, g.log_beta),
    *(g.digamma_difference, g.log_gamma_density, g.gamma_shape_score),
    *(special.arctan2, special.jv, special.ive, special.kve, special.owens_t),
]
TERNARY_OPS = [g.logit_beta_density, g.beta_shape_score, g.log_beta_cdf]
CASES = {
    **{op.name: op(X) for op in UNARY_OPS},
    **{op.name: op(X, Y) + 2 * op(S, Y) + 3 * op(X, S) for op in BINARY_OPS},
    **{op.name: op(X, Y, S - X) + 2 * op(S, 2 * S, Y - 1) for op in TERNARY_OPS},
    **{op.name: op(X, Y, f.log(Y)) + op(9 * S, 7 * X, f.log(7 * X)) for op in (g.log_gamma_cdf, g.log_gamma_survival)},
    **{op.name: op(X / 3) for op in (special.arcsin, special.arccos, special.arctanh, special.erfinv, special.erfcinv)},
    **{op.name: op(X - 1) for op in (special.i0e, special.i1e)},
    **{op.name: op(X, Y / 3) for op in (special.gammaincinv, special.gammainccinv)},
    "betaincinv": special.betaincinv(X, S, Y / 3),
    "hyp2f1": special.hyp2f1(X, S, Y, -X / 4),
    "arccosh": special.arccosh(1 + X),
    "ndtri_exp": special.ndtri_exp(-X),
    "log_polya_cdf": g.log_polya_cdf(const(np.arange(SIZE)), const(5), X, S),
    "polygamma": g.polygamma(const([1, 2, 3, 1, 2, 3]), X),
    "negative_gamma_argument": g.log_abs_gamma(-X),
    "log1mexp": f.log1mexp(-X),
    "exact_log": f.exact_log(X, const(10)),
    "absolute": f.absolute(X - Y),
    "parenthesize": f.parenthesize(X + Y) * S,
    "power": X**2 + Y**-1.5 + (X - S) ** 3,
    "multiply": X * Y * S * np.arange(SIZE),
    "long_product": multiply(*(f.cos(0.01 * k * S + 0.1 * X) for k in range(80))),
    "check": f.apply_check(X * S, f.require(f.less(ZERO, Y))) + f.require(f.less(ZERO, X)),
    "step_functions": f.floor(X) * Y + f.floor_divide(Y, S) + f.equal(X, Y) + f.less_equal(X, S) * S,
    "switch": switch(f.less(X, Y), X * Y, S),
    "gather": f.sin(gather(X, INDEX) * S) + gather(Y, INDEX[:1]),
    "take": f.sin(take(X, f.floor(Y))),
    "concat": f.sin(concat(X, S, Y * S, sizes=[SIZE, 3, SIZE])),
    "linear": f.sin(linear(X * Y, MATRIX)),
    "cumsum": f.sin(cumsum(X, SIZE, 3) + cumsum(f.sin(S) + 1, SIZE, 2)),
    "scatter": f.sin(scatter(X, f.floor(Y), 2) + scatter(f.sin(S) + 1, f.floor(Y), 2)),
    "segment_max": segment_max(X * Y, 2, 3) + segment_max(gather(X, np.array([3, 3, 1, 0])), 2, 2),
    "log_of_sums": f.log(linear(f.exp(X) * f.exp(Y * S), MATRIX)),
    "log_of_underflowing_sums": f.log(segment_sum(f.exp(X * S - 800), 2, 3)),
    "log_sum_exp": log_sum_exp(X * S, Y, S, const(-np.inf)),
    "solve_lower": invoke(Y, X, kernel=solve_lower, size=SIZE, lengths=[SIZE, SIZE], extras=PATTERN),
}


def evaluate_gradient(output, variables, *point):
    gradients = compute_gradients(output, variables)
    return build_evaluator([(x, u.size) for x, u in zip(gradients, variables, strict=True)], variables)(*point)


def compute_finite_differences(evaluate, point, step=1e-4):
    """Return the fourth-order central differences of a scalar function of the arrays in `point`."""
    flat, sections = np.concatenate(point), np.cumsum([x.size for x in point])[:-1]
    weights = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
    return [
        sum(weight * evaluate(*np.split(flat + k * step * direction, sections)) for k, weight in weights.items()) / step
        for direction in np.eye(flat.size)
    ]


@pytest.mark.parametrize("name", CASES)
def test_pullback_matches_finite_differences(name):
    x = CASES[name]
    output = reduce_sum(x * np.linspace(0.5, 2, x.size), x.size)
    evaluate = build_evaluator([(output, 1)], VARIABLES)
    expected = compute_finite_differences(lambda *point: evaluate(*point)[0].item(), POINT)
    actual = np.concatenate(evaluate_gradient(output, VARIABLES, *POINT))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


def test_every_op_has_tested_pullback():
    ops = {op for op in gc.get_objects() if type(op) is Op and not op.is_step}
    # These appear only in gradients, which then have no second derivative.
    derivative_ops = {g.gamma_hazard, g.beta_hazard, g.gamma_logit_derivative, g.beta_logit_derivative}
    exempt = {const, X.op, invoke, g.polya_logit_derivative, *derivative_ops}
    assert not {op for op in ops - exempt if op.pullback is None}
    assert not {op for op in ops - exempt if op.is_pointwise} - {x.op for x in walk(CASES.values())}


@pytest.mark.parametrize("name", [name for name, x in CASES.items() if x.size == SIZE and X in x.variables])
def test_unselected_branch_contributes_zero(name):
    output = reduce_sum(switch(f.less(S, ZERO), CASES[name], 3 * Y), SIZE)
    gradients = evaluate_gradient(output, VARIABLES, np.full(SIZE, np.nan), POINT[1], POINT[2])
    np.testing.assert_array_equal(np.concatenate(gradients), np.repeat([0, 3, 0], [SIZE, SIZE, 1]))


def test_masked_row_contributes_zero():
    output = reduce_sum(f.log(X - S) * (POINT[0] > 1.4), SIZE)
    _, gradient = evaluate_gradient(output, [X, S], POINT[0], POINT[2])
    np.testing.assert_allclose(gradient, -1 / 0.3 - 1 / 1.0)


def compute_log_gamma_tail(a, start, stop):
    return mpmath.log(mpmath.gammainc(a, start, stop, regularized=True))


E = f.exp(S)
# For each case: the expression, the same function in arbitrary precision, and the points.
EXTREME_CASES = {
    "log_ndtr": (f.log_ndtr(S), lambda u: mpmath.log(mpmath.ncdf(u)), [-1e8, -50, 25]),
    "log_erfcx": (f.log(f.erfcx(S)), lambda u: mpmath.log(mpmath.erfc(u)) + u**2, [-20, 99, 101, 1e9]),
    "precision": (E**-2 + 3 / E + f.sin(E), lambda u: exp(-2 * u) + 3 * exp(-u) + mpmath.sin(exp(u)), [-340]),
    "cloglog": (f.log1mexp(-E), lambda u: mpmath.log(-mpmath.expm1(-exp(u))), [-700, 5]),
    "tanh": (f.tanh(S), mpmath.tanh, [-100, 30]),
    "log_gamma": (f.log_gamma(E), lambda u: mpmath.loggamma(exp(u)), [-700, 0.3, 2.1, 600]),
    "log_rising_factorial": (
        g.log_rising_factorial(E, const(7)),
        lambda u: mpmath.log(mpmath.rf(exp(u), 7)),
        [-600, 1, 30, 300],
    ),
    "log_beta": (g.log_beta(E, const(2.5)), lambda u: mpmath.log(mpmath.beta(exp(u), 2.5)), [-600, 1, 30, 300]),
    "log_gamma_density": (
        g.log_gamma_density(E, E),
        lambda u: exp(u) * (u - 1) - mpmath.loggamma(exp(u)),
        [-300, 1, 40],
    ),
    "logit_beta_density": (
        g.logit_beta_density(E, 2 * E, const(0.25)) + g.logit_beta_density(E, E, ZERO),
        lambda u: mpmath.log(
            exp(0.25 * exp(u))
            / (1 + exp(0.25)) ** (3 * exp(u))
            / mpmath.beta(exp(u), 2 * exp(u))
            / 4 ** exp(u)
            / mpmath.beta(exp(u), exp(u))
        ),
        [-300, 1, 20],
    ),
    "gamma_cdf_argument": (
        g.log_gamma_cdf(const(2.5), E, S),
        lambda u: compute_log_gamma_tail(2.5, 0, exp(u)),
        [-2000, 0, 5],
    ),
    "gamma_survival_argument": (
        g.log_gamma_survival(const(2.5), E, S),
        lambda u: compute_log_gamma_tail(2.5, exp(u), mpmath.inf),
        [-20, 8, 17, 50],
    ),
    "gamma_cdf_shape": (
        g.log_gamma_cdf(E, const(40), const(np.log(40))),
        lambda u: compute_log_gamma_tail(exp(u), 0, 40),
        [-30, 0, 3.7, 12],
    ),
    "gamma_survival_shape": (
        g.log_gamma_survival(E, const(900), const(np.log(900))),
        lambda u: compute_log_gamma_tail(exp(u), 900, mpmath.inf),
        [-30, 0, 6.8, 7.2],
    ),
    "beta_cdf_shapes": (
        g.log_beta_cdf(E, 2 * E, const(-0.75)),
        lambda u: mpmath.log(mpmath.betainc(exp(u), 2 * exp(u), 0, 1 / (1 + exp(0.75)), regularized=True)),
        [-3, 1, 6],
    ),
    "beta_cdf_argument": (
        g.log_beta_cdf(const(30), const(4), S),
        lambda u: mpmath.log(mpmath.betainc(30, 4, 0, 1 / (1 + exp(-u)), regularized=True)),
        [-1e9, -900, 2, 20],
    ),
}


@pytest.mark.parametrize("name", EXTREME_CASES)
def test_gradient_is_accurate_at_extreme_arguments(name):
    x, compute_reference, points = EXTREME_CASES[name]
    evaluate = build_evaluator([(compute_gradients(x, [S])[0], 1)], [S])
    with mpmath.workdps(200):
        expected = [float(mpmath.diff(compute_reference, mpmath.mpf(u), h=mpmath.mpf(1e-20))) for u in points]
    np.testing.assert_allclose([evaluate(u)[0].item() for u in points], expected, rtol=1e-6)


def test_callback_raises_only_if_gradient_passes_through_it():
    result = invoke(X, kernel=PythonCallback(lambda out, x: out.fill(2.5), "Simulator"), size=1)
    with pytest.raises(NotDifferentiableError, match=r"Simulator\(x\)"):
        compute_gradients(f.sin(result) * S, [X, S])
    assert compute_gradients(result * S, [S]) == [result]
    assert compute_gradients(f.floor(result) * S, [X, S]) == [ZERO, f.floor(result)]


def test_vector_output_is_rejected():
    with pytest.raises(ValueError, match="must have size 1, got 6"):
        compute_gradients(X, [X])


def test_gradient_of_deep_shared_graph_has_linear_size():
    x, depth = S, 1500
    for _ in range(depth):
        x = f.sin(x) + f.cos(x) * x
    assert len(list(walk(compute_gradients(x, [S])))) < 15 * depth


def test_gradient_of_loop_over_elements_has_linear_size():
    x, values = StateVariable("x", 300), np.linspace(-2, 2, 300)
    output = add(reduce_sum(x, x.size), *(f.sin(gather(x, np.array([k]))) for k in range(1, x.size)))
    assert sum(y.size for y in walk(compute_gradients(output, [x]))) < 10 * x.size
    np.testing.assert_allclose(evaluate_gradient(output, [x], values)[0], 1 + np.append(0, np.cos(values[1:])))
