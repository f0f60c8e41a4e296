"""Models and data in the formats that users supply."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
import xarray as xr
from pymc.model.transform import freeze_dims_and_data, freeze_model
from scipy import special, stats

import pymc_gibbs as pg
from tests.workflow import (
    GROUP,
    SHORT_RUN_OPTIONS,
    X,
    Y,
    assert_close_draws,
    assert_moments,
    build_regression_model,
    compute_slope_posterior,
    has_mean,
    parametrize_entry_points,
    run_gibbs_sample,
)


def build_slope_model(x=X, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0.5, 2) * x, 0.7, observed=y)
    return model


def build_named_dimensions_model():
    with pm.Model(coords={"row": range(30)}) as model:
        mu = pmd.Deterministic("mu", pmd.Normal("b", 0.5, 2) * pmd.Data("x", X, dims="row"))
        pmd.Normal("y", mu, 0.7, observed=xr.DataArray(Y, dims="row"))
    return model


def build_data_container_model():
    with pm.Model(coords={"row": pd.date_range("2020-01-01", periods=30)}) as model:
        mu = pm.Deterministic("mu", pm.Normal("b", 0.5, 2) * pm.Data("x", X, dims="row"), dims="row")
        pm.Normal("y", mu, 0.7, observed=pm.Data("data", Y, dims="row"), dims="row")
    return model


def build_potential_model():
    with pm.Model() as model:
        pm.Potential("likelihood", pm.logp(pm.Normal.dist(pm.Normal("b", 0.5, 2) * X, 0.7), Y))
    return model


def build_nested_model():
    with pm.Model():
        b = pm.Normal("b", 0.5, 2)
        pm.Normal("y", b * X[:10], 0.7, observed=Y[:10])
        with pm.Model("inner") as inner:
            pm.Normal("y", b * X[10:], 0.7, observed=Y[10:])
    return inner.root


def build_generative_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0.5, 2) * X, pm.HalfNormal("sigma", 3))
    return model


PARAMETERIZATIONS = {
    "pymc.dims": build_named_dimensions_model,
    "data": build_data_container_model,
    "potential": build_potential_model,
    "nested": build_nested_model,
    "frozen data": lambda: freeze_dims_and_data(build_data_container_model()),
    "frozen model": lambda: freeze_model(build_data_container_model()),
    "do and observe": lambda: pm.observe(pm.do(build_generative_model(), {"sigma": 0.7}), {"y": Y}),
    "observe a parent": lambda: pm.observe(build_generative_model(), {"sigma": 0.7, "y": Y}),
}


@parametrize_entry_points
@pytest.mark.parametrize("parameterization", PARAMETERIZATIONS)
def test_equivalent_models_have_same_posterior(sample, parameterization):
    model = PARAMETERIZATIONS[parameterization]()
    assert pg.explain(model).kinds == {"b": "exact"}
    assert_moments(sample(model, draws=1000).posterior["b"].values, *compute_slope_posterior(X, Y))


def test_step_in_nested_model_uses_root_model():
    with build_slope_model() as outer, pm.Model("inner") as inner:
        pm.Normal("y", outer["b"] * X, 0.7, observed=-Y)
        pm.Gamma("rate", 2, 3)
        step = pg.Gibbs()
    posterior = run_gibbs_sample(inner, step=step, draws=1000).posterior
    assert set(posterior) == {"b", "inner::rate"}
    assert_moments(posterior["b"].values, *compute_slope_posterior(np.r_[X, X], np.r_[Y, -Y]))


@parametrize_entry_points
def test_transposed_named_dimensions(sample):
    means = xr.DataArray([[1.0, 2, 3], [40, 50, 60]], dims=("site", "kind"))
    with pm.Model(coords={"site": ["p", "q"], "kind": ["u", "v", "w"]}) as model:
        a = pmd.Normal("a", pmd.as_xtensor(means), 2, dims=("kind", "site"))
        pmd.Normal("y", a, 2, observed=-3 * means)
    draws = sample(model, draws=500).posterior["a"]
    assert draws.dims == ("chain", "draw", "kind", "site")
    assert_moments(draws.sel(site="q", kind="u").values, -40, 2**0.5)


@parametrize_entry_points
def test_float32_model(sample):
    with pytensor.config.change_flags(floatX="float32"):
        with build_slope_model() as model:
            pm.Poisson("count", pm.Gamma("rate", 2, 3), observed=[3, 5])
        pg.verify(pg.Gibbs(model=model))
        posterior = sample(model, draws=1000).posterior
    assert posterior["b"].dtype == posterior["rate"].dtype == "float32"
    assert_moments(posterior["b"].values, *compute_slope_posterior(X, Y))
    assert_moments(posterior["rate"].values, 2, 10**0.5 / 5)


DATA_FORMATS = {
    "pandas": lambda values: pd.Series(values, index=np.arange(len(values))[::-1]),
    "list": lambda values: values.tolist(),
    "int": lambda values: values.astype(int),
    "int8": lambda values: values.astype("int8"),
    "bool": lambda values: values.astype(bool),
    "float32": lambda values: values.astype("float32"),
    "masked": lambda values: np.ma.masked_array(values, False),
    "strided": lambda values: np.repeat(values, 2)[::2],
}


@pytest.mark.parametrize("data_format", DATA_FORMATS)
@pytest.mark.parametrize("shared", [False, True])
def test_supported_data_formats_give_same_draws(data_format, shared):
    def sample_with_format(data_format):
        x, y = data_format(np.tile(X > 0, 20).astype(float)), data_format(np.tile(Y > 1, 20).astype(float))
        if np.ma.isMaskedArray(x) and not shared:
            x = x.data  # PyTensor's arithmetic does not accept masked arrays
        with pm.Model() as model:
            x, y = (pm.Data("x", x), pm.Data("data", y)) if shared else (x, y)
            pm.Normal("y", pm.Normal("b", 0.5, 2) * x, tau=pm.Gamma("t", 2, 3), observed=y)
            pm.Bernoulli("hit", pm.Beta("p", 2, 3), observed=y)
            pm.Poisson("count", pm.Gamma("rate", 2, 3) * (1 + pm.math.abs(x)), observed=y)
        return run_gibbs_sample(model)

    assert_close_draws(
        sample_with_format(DATA_FORMATS[data_format]), sample_with_format(np.asarray), ["b", "t", "p", "rate"]
    )


@parametrize_entry_points
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("data_format", [np.ma.masked_invalid, pd.Series])
def test_missing_observations(sample, data_format):
    posterior = sample(build_slope_model(y=data_format(np.r_[np.nan, np.nan, Y[2:]])), draws=1000).posterior
    mean, sd = compute_slope_posterior(X[2:], Y[2:])
    assert_moments(posterior["b"].values, mean, sd)
    assert_moments(posterior["y"].values[..., 1], mean * X[1], np.hypot(sd * X[1], 0.7))
    assert (posterior["y"].values[..., 2:] == Y[2:]).all()


@parametrize_entry_points
def test_empty_data_gives_prior(sample):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0.5, 2) * X[:0], pm.Gamma("sigma", 6, 2), observed=Y[:0])
        pm.Binomial("hits", 9, pm.Beta("p", 2, 4), observed=np.zeros(0, int))
    posterior = sample(model, draws=1000).posterior
    assert_moments(posterior["b"].values, 0.5, 2)
    assert_moments(posterior["sigma"].values, 3, 1.5**0.5)
    assert_moments(posterior["p"].values, 1 / 3, stats.beta(2, 4).std())


@parametrize_entry_points
def test_empty_groups_follow_prior(sample):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 1, 3, shape=7)[2 * GROUP], pm.HalfNormal("sigma", 2), observed=Y)
        pm.Poisson("count", pm.Gamma("rate", 6, 2, shape=7)[2 * GROUP], observed=GROUP)
    posterior = sample(model, draws=1000).posterior
    for empty_group in (1, 6):
        assert_moments(posterior["a"].values[..., empty_group], 1, 3)
        assert_moments(posterior["rate"].values[..., empty_group], 3, 1.5**0.5)


def test_zero_size_variable():
    with build_regression_model() as model:
        pm.Gamma("none", 2, 3, shape=0)
    assert run_gibbs_sample(model, compute_convergence_checks=True).posterior["none"].shape == (2, 100, 0)


DATA = pd.DataFrame({"x": X, "g": pd.Categorical(np.array(["u", "v", "w"])[GROUP]), "y": Y})
DATA["z"] = (Y + 2 * np.random.default_rng(1).normal(size=30) > 2).astype(int)
PRIORS = {
    "Intercept": bmb.Prior("Normal", mu=0.5, sigma=1.5),
    "x": bmb.Prior("Normal", mu=1, sigma=0.7),
    "1|g": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=0.8)),
    "sigma": bmb.Prior("HalfStudentT", nu=4, sigma=2),
}


def sample_weighted_slopes(formula, link):
    """Return prior draws of the slope and their normalized importance weights. No Markov chain is involved."""
    rng, n = np.random.default_rng(1), 200_000
    slopes = rng.normal(1, 0.7, (n, 1))
    effects = ("|" in formula) * np.abs(rng.normal(0, 0.8, (n, 1))) * rng.normal(size=(n, 3))
    eta = rng.normal(0.5, 1.5, (n, 1)) + slopes * (X - X.mean()) + effects[:, GROUP]
    if link == "identity":
        log_weights = stats.norm.logpdf(Y, eta, 2 * np.abs(rng.standard_t(4, (n, 1))))
    else:
        log_weights = {"logit": special.log_expit, "probit": special.log_ndtr}[link]((2 * DATA["z"].values - 1) * eta)
    return slopes[:, 0], special.softmax(log_weights.sum(axis=1))


@pytest.mark.filterwarnings("ignore:DataTree.ds")
@pytest.mark.parametrize(
    ("formula", "family", "link", "kind"),
    [
        ("y ~ x + (1|g)", "gaussian", "identity", "exact"),
        ("z ~ x + (1|g)", "bernoulli", "logit", "augmented"),
        ("z ~ x", "bernoulli", "probit", "augmented"),
    ],
)
def test_bambi_model_matches_importance_sampling(formula, family, link, kind):
    prior_names = {"Intercept", "x", *(["1|g"] * ("|" in formula)), *(["sigma"] * (family == "gaussian"))}
    model = bmb.Model(formula, DATA, family=family, link=link, priors={name: PRIORS[name] for name in prior_names})
    model.build()
    step = pg.Gibbs(model=model.backend.model)
    assert step.plan.kinds["x"] == kind and "pymc" not in step.plan.kinds.values()
    pg.verify(step)

    slopes, weights = sample_weighted_slopes(formula, link)
    mean = weights @ slopes
    error = np.linalg.norm(weights * (slopes - mean))
    fitted = model.fit(step=step, **SHORT_RUN_OPTIONS | {"draws": 1000})
    for idata in (fitted, run_gibbs_sample(model.backend.model, draws=1000)):
        draws = idata.posterior["x"].values
        assert has_mean(draws, mean, error) and not has_mean(draws + draws.std(), mean, error)
    predicted = model.predict(fitted, kind="response", inplace=False, random_seed=1)
    assert predicted.posterior_predictive[formula[0]].shape == (2, 1000, 30)
