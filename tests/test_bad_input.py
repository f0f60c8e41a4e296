"""Invalid input raises an error that names the variable and the cause, from both `pg.sample` and `pm.sample`."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytest

import pymc_gibbs as pg
from pymc_gibbs import config
from tests.workflow import (
    X,
    Y,
    build_casella_george_model,
    build_model,
    build_regression_model,
    parametrize_entry_points,
    run_gibbs_sample,
    run_pymc_sample,
)


def replace_element(values, replacement):
    return np.r_[values[:3], replacement, values[4:]]


def add_regression(x=X, y=Y, scale=2, **options):
    pm.Normal("y", pm.Normal("b", 0.5, scale) * x, 0.7, observed=y, **options)


OTHER_MODEL = build_regression_model()
INVALID_MODELS = {
    "NaN predictor": (lambda: add_regression(replace_element(X, np.nan)), "`y`.*NaN"),
    "infinite predictor": (lambda: add_regression(pm.Data("x", replace_element(X, np.inf))), "`y`.*infinite"),
    "NaN in a design matrix": (
        lambda: pm.Bernoulli(
            "y", logit_p=np.c_[X, replace_element(X, np.nan)] @ pm.Normal("b", shape=2), observed=Y > 1
        ),
        "`y`.*NaN",
    ),
    "infinite observation": (lambda: add_regression(y=replace_element(Y, np.inf)), "`y`.*infinite"),
    "too many successes": (lambda: pm.Binomial("y", 5, pm.Beta("p", 2, 3), observed=[2, 7]), "`y`.*support"),
    "negative count": (lambda: pm.Poisson("y", pm.Gamma("r", 2, 3), observed=[2, -7]), "`y`.*support"),
    "negative time": (lambda: pm.Exponential("y", pm.Gamma("r", 2, 3), observed=[2, -0.5]), "`y`.*support"),
    "unknown category": (lambda: pm.Categorical("y", pm.Dirichlet("w", [2, 3]), observed=[0, 2]), "`y`.*support"),
    "count with no exposure": (
        lambda: pm.Poisson("y", pm.Gamma("r", 2, 3) * np.array([0, 2]), observed=[1, 3]),
        "`y` is impossible",
    ),
    "negative scale": (lambda: add_regression(scale=-2), "`b`.*sigma is not positive"),
    "NaN scale": (lambda: add_regression(scale=np.nan), "`b`"),
    "negative shape": (lambda: pm.Binomial("y", 5, pm.Beta("p", -1, 3), observed=2), "`p`"),
    "zero rate": (lambda: pm.Poisson("y", pm.Gamma("r", 2, 0), observed=2), "`r`"),
    "indefinite covariance": (lambda: pm.MvNormal("v", [0, 1], [[1, 2], [2, 1]]), "`v`.*positive"),
    "collinear": (lambda: pm.Normal("y", pm.Flat("b", shape=2).sum(), 2, observed=Y), "`b` is improper"),
    "no likelihood": (lambda: pm.HalfFlat("s"), "`s` is improper"),
    "another model": (
        lambda: add_regression(OTHER_MODEL["sigma"] * X),
        "`y` depends on `sigma`, a variable of another model",
    ),
    "same name in another model": (
        lambda: add_regression(OTHER_MODEL["b"] * X),
        "`y` depends on `b`, a variable of another model",
    ),
    "minibatch": (lambda: add_regression(*pm.Minibatch(X, Y, batch_size=5), total_size=30), "`y` uses a Minibatch"),
    "total size": (lambda: add_regression(total_size=300), "`y` uses a Minibatch or total_size"),
}


@parametrize_entry_points
@pytest.mark.parametrize("case", INVALID_MODELS)
def test_invalid_model_raises(sample, case):
    build, message = INVALID_MODELS[case]
    model = build_model(build)
    with pytest.raises(pg.InvalidModelError, match=message):
        sample(model)


@parametrize_entry_points
def test_invalid_data_set_after_step_construction_raises(sample):
    with build_regression_model() as model:
        step = pg.Gibbs()
        pm.set_data({"x": replace_element(X, np.inf)})
    with pytest.raises(pg.InvalidModelError, match=r"`y`.*infinite"):
        sample(model, step=step)


@parametrize_entry_points
@pytest.mark.parametrize(
    ("build", "initvals", "message"),
    [
        (build_casella_george_model, {"y": 2.0}, "initial.*`y`.*support"),
        (build_casella_george_model, {"x": 17}, "initial.*`x`.*support"),
        (build_casella_george_model, [{"x": 3}, {"x": -1}], "initial.*`x`.*support"),
        (build_regression_model, {"b": np.nan}, "initial.*`b`.*not finite"),
        (build_regression_model, {"sigma_log__": np.inf}, "initial.*`sigma`"),
        (build_regression_model, {"a": np.ones(5)}, r"initial.*`a`.*\(5,\)"),
    ],
)
def test_invalid_initvals_raise(sample, build, initvals, message):
    with pytest.raises(pg.InvalidModelError, match=message):
        sample(build(), initvals=initvals)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("absent", "`absent` is not in this model"),
        ("mu", "`mu` is not a free"),
        ("b_log__", "`b_log__`"),
        (OTHER_MODEL["b"], "`b`"),
    ],
)
def test_initvals_key_must_be_free_variable(key, message):
    with pytest.raises(pg.InvalidModelError, match=message):
        run_gibbs_sample(build_regression_model(), initvals={key: 1.0})


@parametrize_entry_points
def test_default_initial_point_with_zero_likelihood_is_repaired(sample):
    model = build_model(lambda: pm.Binomial("y", pm.Poisson("n", 3), 0.4, observed=[900, 800]))
    assert (sample(model).posterior["n"] >= 900).all()
    with pytest.raises(pg.InvalidModelError, match=r"`y` is impossible.*`initvals`"):
        run_gibbs_sample(model, initvals={"n": 3})


def test_variable_or_step_of_other_model_raises():
    with pytest.raises(pg.InvalidModelError, match="`b` is not in this model"):
        pg.GaussianGibbs([OTHER_MODEL["b"]], model=build_regression_model())
    with pytest.raises(pg.InvalidModelError, match="`a` was built for another model"):
        run_gibbs_sample(build_regression_model(), step=pg.Gibbs(model=OTHER_MODEL))


@parametrize_entry_points
@pytest.mark.parametrize("family", [lambda v: pm.Gamma.dist(v, 2), lambda v: pm.Weibull.dist(v, 2)])
def test_invalid_conditional_parameter_raises_with_variable_name(sample, family):
    with pm.Model() as model:
        shape, rate = pm.Normal("shape", 5, 2), pm.Gamma("rate", 2, 3)
        steps = [pg.GaussianGibbs([shape]), pg.CustomGibbs(rate, family(shape))]
    sample(model, step=steps, draws=2, tune=0)
    with pytest.raises(pg.InvalidModelError, match=r"`rate`.*not valid"):
        sample(model, step=steps, draws=5000)


def test_error_propagates_from_worker_process():
    with pytest.raises(Exception, match="`y` is not finite, or is outside its support"):
        run_pymc_sample(build_casella_george_model(), initvals={"y": 2.0}, cores=2, mp_ctx="fork")


@contextmanager
def assert_peak_memory_below(max_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{}, {"callback": print}])
def test_oversized_trace_raises_before_allocation(options):
    model = build_regression_model()
    with assert_peak_memory_below(1e8), pytest.raises(pg.InvalidModelError, match=r"GB, more than.*`mu`.*var_names"):
        run_gibbs_sample(model, draws=10**12, **options)


def test_oversized_dense_block_raises_before_allocation():
    size = config.MAX_DENSE_ORDER + 1
    with pm.Model() as model:
        b = pm.Normal("b", 0.5, 2, shape=size)
        for k in range(2, config.MAX_RANK_ONE_UPDATE_COUNT + 4):  # each likelihood couples all elements of b
            pm.Normal(f"y{k}", (np.linspace(1, k, size) * b).sum(), 0.7, observed=k)
    with assert_peak_memory_below(8 * size**2 / 4), pytest.raises(pg.NotConjugateError, match=r"`b`.*\d,\d\d\d"):
        pg.GaussianGibbs([b], model=model)
