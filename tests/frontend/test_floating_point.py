"""Rewrites that exact arithmetic allows and floating point does not, against values computed with 60 digits."""

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scalar.basic import UnaryScalarOp
from pytensor.tensor.elemwise import Elemwise

import pymc_gibbs as pg
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.frontend.tensor import Tensor
from pymc_gibbs.frontend.translation import Translator
from pymc_gibbs.ir.calls import is_python_callback
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.ir.op import REAL
from pymc_gibbs.ir.traversal import walk
from tests.frontend.oracle import assert_same_density, build_evaluator
from tests.workflow import parametrize_entry_points, run_gibbs_sample

MAGNITUDES = np.concatenate([10.0 ** np.arange(-300, 0, 7.3), np.linspace(0.05, 25, 120), [37.0, 90, 400, 700]])
SIGNED = np.concatenate([-MAGNITUDES, MAGNITUDES])
MODERATE = SIGNED[abs(SIGNED) < 26]
WIDE = np.array([-2000.0, -800, -40, -1, 0.3, 40, 800, 2000])


def evaluate(function, values, bounds=REAL, discrete=False):
    """Evaluate the translation of `function` at the vector `values`, and assert that it has no Python callback."""
    x = pt.vector("x", dtype="int64" if discrete else "float64")
    variable, input_variable = StateVariable("x", len(values), bounds, discrete), StateVariable("given", len(values))
    result = Translator({x: Tensor(variable, [len(values)])}).translate_exactly(function(x))
    assert not any(map(is_python_callback, walk([result.expr])))
    return build_evaluator([(result.expr, result.size)], [input_variable], [(variable, input_variable)])(values)[0]


def compute_sigmoid(x):
    return 1 / (1 + mp.exp(-x))


FUNCTIONS = {
    "expm1": (pt.expm1, mp.expm1, SIGNED),
    "exp minus 1": (lambda x: pt.exp(x) - 1, mp.expm1, SIGNED),
    "log1mexp": (pt.log1mexp, lambda x: mp.log(-mp.expm1(x)), -MAGNITUDES),
    "log of 1 minus exp": (lambda x: pt.log(1 - pt.exp(x)), lambda x: mp.log(-mp.expm1(x)), -MAGNITUDES),
    "log1mexp twice": (lambda x: pt.log1mexp(pt.log1mexp(x)), lambda x: x, -abs(WIDE)),
    "tanh": (pt.tanh, mp.tanh, SIGNED),
    "1 minus tanh": (lambda x: 1 - pt.tanh(x), lambda x: 2 * compute_sigmoid(-2 * x), MODERATE),
    "erf": (pt.erf, mp.erf, SIGNED),
    "erfc": (pt.erfc, mp.erfc, MODERATE),
    "1 minus erfc": (lambda x: 1 - pt.erfc(x), mp.erf, SIGNED),
    "1 plus erf": (lambda x: 1 + pt.erf(x), lambda x: mp.erfc(-x), MODERATE),
    "erfcx": (pt.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), np.concatenate([MODERATE, [1e3, 1e6, 1e12]])),
    "sinh": (pt.sinh, mp.sinh, SIGNED),
    "cosh": (pt.cosh, mp.cosh, SIGNED),
    "log cosh": (lambda x: pt.log(pt.cosh(x)), lambda x: mp.log(mp.cosh(x)), WIDE),
    "cos": (pt.cos, mp.cos, np.append(SIGNED, [np.pi / 2, 1e15])),
    "tan": (pt.tan, mp.tan, np.append(SIGNED, [np.pi / 2, 1e15])),
    "sigmoid minus half": (lambda x: pt.sigmoid(x) - 0.5, lambda x: mp.tanh(x / 2) / 2, SIGNED),
    "1 minus sigmoid": (lambda x: 1 - pt.sigmoid(x), lambda x: compute_sigmoid(-x), SIGNED),
    "logistic ratio": (lambda x: pt.exp(x) / (1 + pt.exp(x)), compute_sigmoid, WIDE),
    "sum of exps": (
        lambda x: pt.log(0.25 * pt.exp(x) + 0.75 * pt.exp(2 * x)),
        lambda x: mp.log(0.25 * mp.exp(x) + 0.75 * mp.exp(2 * x)),
        WIDE,
    ),
    "reduction of exps": (
        lambda x: pt.log(pt.exp(x[:, None] * np.array([1.0, 2, 3])).sum(1)),
        lambda x: mp.log(sum(mp.exp(k * x) for k in (1, 2, 3))),
        WIDE,
    ),
    "difference of exps": (
        lambda x: pt.log(pt.exp(x) - pt.exp(x - 2)),
        lambda x: x + mp.log(1 - mp.exp(-2)),
        WIDE,
    ),
    "difference of links": (
        lambda x: pt.log(pt.sigmoid(x + 1) - pt.sigmoid(x)),
        lambda x: mp.log(compute_sigmoid(x + 1) - compute_sigmoid(x)),
        WIDE / 4,
    ),
    "masked link": (
        lambda x: pt.log(1 - (x > -1e9) * pt.sigmoid(x)),
        lambda x: mp.log(compute_sigmoid(-x)),
        WIDE,
    ),
    "masked probit": (
        lambda x: pt.log(1 - np.arange(1, 9).astype(bool) * pm.math.invprobit(x)),
        lambda x: mp.log(mp.ncdf(-x)),
        abs(WIDE),
    ),
    "product of links": (
        lambda x: pt.log(1 - pt.sigmoid(x) * pt.sigmoid(2 * x)),
        lambda x: mp.log(1 - compute_sigmoid(x) * compute_sigmoid(2 * x)),
        WIDE / 8,
    ),
    "link with guessing": (
        lambda x: pt.log(1 - (0.25 + 0.75 * pt.sigmoid(x))),
        lambda x: mp.log(0.75 * compute_sigmoid(-x)),
        WIDE,
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_relative_error(name):
    function, compute_expected, values = FUNCTIONS[name]
    with mp.workdps(400):
        expected = [float(compute_expected(mp.mpf(x))) for x in values]
    # PyMC's `invprobit` holds a float32 constant, and the argument of erfc is rounded once more than in libm.
    np.testing.assert_allclose(evaluate(function, values), expected, rtol=1e-6 if "probit" in name else 5e-13, atol=0)


@pytest.mark.parametrize("function", [lambda x: pt.sqrt(x) ** 2, lambda x: pt.exp(pt.log(x)), lambda x: (x**1.5) ** 2])
def test_simplification_keeps_domain(function):
    np.testing.assert_array_equal(np.isnan(evaluate(function, [-2.0, 3.0])), [True, False])


INTEGER_FUNCTIONS = {
    "power": lambda k, xp: 3 ** (k % 30),
    "float power": lambda k, xp: xp.floor(10.0 ** (k % 15)),
    "exp2": lambda k, xp: xp.exp2(k % 50),
    "cube": lambda k, xp: (k + 1) ** 3,
    "quotient": lambda k, xp: xp.floor((k + 1) / 49),
    "ceiling": lambda k, xp: xp.ceil((3 * k + 2) / 7),
    "cast": lambda k, xp: (k / 49).astype("int64"),
    "comparison": lambda k, xp: k / 10 <= 0.3,
    "remainder": lambda k, xp: (k / 49) % 1,
    "root": lambda k, xp: xp.floor(xp.sqrt(2 * k)),
    "log2": lambda k, xp: xp.floor(xp.log2(k)),
    "log10": lambda k, xp: xp.floor(xp.log10(k)),
    "product": lambda k, xp: (k.reshape((-1, 4)) - 7).prod(1),
    "running product": lambda k, xp: k.reshape((-1, 4)).cumprod(1).ravel(),
    "mean": lambda k, xp: xp.floor(k[:980].reshape((-1, 49)).mean(1)),
    "index": lambda k, xp: k[(k / 49).astype("int64")],
    "zero product": lambda k, xp: (k % 2).reshape((-1, 2)).prod(1) > 0,
}


@pytest.mark.parametrize("name", INTEGER_FUNCTIONS)
def test_discrete_values_are_exact(name):
    values, function = np.arange(1, 1001), INTEGER_FUNCTIONS[name]
    actual = evaluate(lambda k: function(k, pt), values, (1, 1000), discrete=True)
    np.testing.assert_array_equal(actual, function(values, np))


@pytest.mark.parametrize(
    "build_penalty",
    [
        lambda z: pt.switch(z, 0.0, -1e20),
        lambda z: -1e20 * (1 - z),
        lambda z: 1e20 * (z - 1),
        lambda z: -1e20 * pt.neq(z, 1),
        lambda z: -1e20 * (2 - z.sum()),
    ],
)
def test_large_penalty_leaves_other_terms_exact(build_penalty):
    x, z = pt.vector("x"), pt.lvector("z")
    variables = StateVariable("x", 2), StateVariable("z", 2, (0, 1), discrete=True)
    translate = Translator({x: Tensor(variables[0], [2]), z: Tensor(variables[1], [2])})
    density, terms = translate(build_penalty(z) - 0.3 * x).expr, SufficientStatistics(variables)
    terms.add_term(density, 2)
    rows, regrouped = build_evaluator([(density, 2), (terms.compute_total(), 1)], variables)([1.5, 2.5], [1, 1])
    np.testing.assert_allclose([*rows, *regrouped], [-0.45, -0.75, -1.2], rtol=1e-14)


@pytest.mark.parametrize(("dtype", "max_value"), [("int8", 100), ("uint8", 200), ("int16", 3000), ("int32", 90_000)])
def test_narrow_integer_data_does_not_wrap(dtype, max_value):
    with pm.Model() as model:
        x = pytensor.shared(np.array([3, max_value], dtype))
        pm.Deterministic("mean", pm.Normal("b", 0.5, 2) * (x * x))
    posterior = run_gibbs_sample(model).posterior
    np.testing.assert_allclose(posterior["mean"][..., 1], posterior["b"] * float(max_value) ** 2)


@pytest.mark.parametrize(
    "build_potential",
    [
        lambda x: pt.switch(x > 0, pm.logp(pm.Exponential.dist(x), 1.3), -1.0),
        lambda x: pt.logaddexp(pm.logp(pm.Normal.dist(0.4, x), 1.3), -1.0),
        lambda x: pt.switch(x[0] > 0.1, pm.logp(pm.Gamma.dist(x, 2), 1.3)[0], -1.0),
        lambda x: pm.logp(pm.Poisson.dist(x + 0.5), 0).sum(),
    ],
)
def test_parameter_check_applies_to_its_own_term(build_potential):
    with pm.Model() as model:
        pm.Potential("term", build_potential(pm.Normal("x", 0.1, 2, shape=2)))
    assert_same_density(model)


def test_op_named_like_builtin_uses_its_own_code():
    class Exp(UnaryScalarOp):
        def output_types(self, types):
            return types

        def impl(self, x):
            return 3.0 * x

    with pm.Model() as model:
        pm.Deterministic("triple", Elemwise(Exp())(pm.Normal("x", 0.5, 2)))
    posterior = run_gibbs_sample(model).posterior
    np.testing.assert_allclose(posterior["triple"], 3 * posterior["x"])


def test_ifelse_is_lazy():
    prices = pt.constant([10.0, 20.0])
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 3)
        pm.Deterministic("price", pytensor.ifelse(k < 2, prices[k], np.float64(-1)))
        pm.Deterministic("fixed", pytensor.ifelse(pm.Data("flag", 0), 2.0 * k, 3.0 * k))
    posterior = run_gibbs_sample(model).posterior
    np.testing.assert_array_equal(posterior["price"], np.array([10, 20, -1, -1])[posterior["k"]])
    np.testing.assert_array_equal(posterior["fixed"], 3 * posterior["k"])


@parametrize_entry_points
@pytest.mark.parametrize(
    "select", [lambda table, k: table[0, k], lambda table, k: table[k, 1], lambda table, k: table[1, -1 - k]]
)
def test_index_out_of_range_names_variable(sample, select):
    with pm.Model() as model:
        mean = select(pm.Normal("table", 0.5, 2, shape=(2, 2)), pm.Categorical("choice", [0.4, 0.3, 0.3]))
        pm.Normal("y", mean, 0.7, observed=1.2)
    with pytest.raises(pg.InvalidModelError, match="`choice` is out of range for an axis of length 2"):
        sample(model)


def test_index_that_density_keeps_in_range():
    with pm.Model() as model:
        k = pm.Poisson("k", 1.5)
        pm.Potential("bound", pt.switch(k < 3, 0, -np.inf))
        pm.Normal("y", pt.constant([0.2, 1.1, 1.9])[k], 0.7, observed=1.2)
    assert set(np.unique(run_gibbs_sample(model).posterior["k"])) == {0, 1, 2}


def test_float_deterministic_of_discrete_variable_is_exact():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 1, 30)
        pm.Deterministic("power", 2.0**k)
        pm.Deterministic("fraction", k / 10)
    posterior = run_gibbs_sample(model).posterior
    np.testing.assert_array_equal(posterior["power"], 2.0 ** posterior["k"])
    np.testing.assert_array_equal(posterior["fraction"], posterior["k"] / 10)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda k: pt.log(pt.exp(900.0 * k) + pt.exp(k)), [900, 1800]),
        (lambda k: pt.log(1 - pt.sigmoid(900.0 * k)), [-900, -1800]),
        (lambda k: pt.log(pt.erfc(40.0 * k)), [float(mp.log(mp.erfc(x))) for x in (40, 80)]),
    ],
)
def test_log_of_discrete_value_keeps_stable_form(function, expected):
    np.testing.assert_allclose(evaluate(function, np.array([1.0, 2]), discrete=True), expected)
