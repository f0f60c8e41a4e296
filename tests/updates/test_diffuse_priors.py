"""Priors whose tails exceed the range of float64, and sampling without warm-up."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs.updates import interweaving
from pymc_gibbs.updates.shrinkage import coefficients
from tests.statistics import assert_matches_distribution, assert_same_distribution, sample_chain

SHAPE = 0.001
TRANSFORMED = {"idata_kwargs": {"include_transformed": True}}


def draw_log_gamma(shape, rate, count):
    return stats.loggamma(shape).rvs(count, random_state=np.random.default_rng(0)) - np.log(rate)


@pytest.mark.parametrize("is_centered", [True, False])
def test_standard_deviation_mixes_across_prior_tail(is_centered):
    y = np.array([3.5, -1.0, 0.5, 5.0, -2.0])
    with pm.Model() as model:
        sd = pm.Gamma("sd", SHAPE, SHAPE)
        pm.Normal("y", pm.Normal("b", 1, sd, shape=5) if is_centered else 1 + sd * pm.Normal("b", shape=5), observed=y)
    draws = sample_chain(model, pg.Gibbs(model=model), 6000, **TRANSFORMED)["sd_log__"]
    logs = draw_log_gamma(SHAPE, SHAPE, 2_000_000)
    weights = stats.norm.pdf(y[:, None], 1, np.hypot(1, np.exp(logs))).prod(axis=0)
    assert_same_distribution({"x": draws}, {"x": logs}, weights)


def assert_joint_distribution(likelihood):
    """Run Geweke's test. The outcome has its own step, so the effects are decoded from a point in each draw."""
    with pm.Model() as model:
        effects = pm.Normal("b", 0.5, pm.Gamma("sd", 0.045, 1.5), shape=3)
        likelihood(effects)
        steps = [pg.Gibbs(["sd", "b"], sweeps=1), pg.Gibbs(["y"], sweeps=1)]
    draws = sample_chain(model, steps, 100_000, **TRANSFORMED)
    logs = draw_log_gamma(0.045, 1.5, 100_000)
    expected_effects = 0.5 + np.exp(logs)[:, None] * np.random.default_rng(1).normal(size=(logs.size, 3))

    def summarize(log_sd, b):
        return {"log_sd": log_sd, "upper_tail": np.maximum(log_sd, -3), "b": np.round(b, 6)}

    assert_same_distribution(summarize(draws["sd_log__"], draws["b"]), summarize(logs, expected_effects))


def add_poisson(effects):
    pm.Poisson("y", 5 * pt.exp(effects))


@pytest.mark.parametrize("likelihood", [add_poisson, lambda effects: pm.Normal("y", effects, 0.5)])
def test_moves_preserve_joint_distribution(likelihood):
    assert_joint_distribution(likelihood)


def test_interweaving_without_its_jacobian_is_detected(monkeypatch):
    monkeypatch.setattr(interweaving, "log", lambda x: 0 * x)
    with pytest.raises((AssertionError, pg.InvalidModelError)):
        assert_joint_distribution(add_poisson)


@pytest.mark.parametrize("has_effects", [True, False])
def test_variance_of_empty_group_follows_prior(has_effects):
    with pm.Model() as model:
        sd, group = pm.InverseGamma("variance", SHAPE, SHAPE, shape=3) ** 0.5, [0, 0, 1, 1]
        parameters = (pm.Normal("b", 1, sd)[group], 1) if has_effects else (0, sd[group])
        pm.Normal("y", *parameters, observed=[1.0, 2, 1, 3])
    draws = sample_chain(model, draws=5000, **TRANSFORMED)
    assert np.isinf(draws["variance"][:, 2]).any()
    assert_matches_distribution(np.log(SHAPE) - draws["variance_log__"][:, 2], stats.loggamma(SHAPE))


@pytest.mark.parametrize("group", [None, np.arange(8), np.arange(8) // 4])
def test_gamma_gibbs_declines_scale_of_effects_without_data(group):
    with pm.Model():
        precision = pm.Gamma("precision", SHAPE, SHAPE, shape=() if group is None else int(group.max()) + 1)
        b = pm.Normal("b", 0, tau=precision if group is None else precision[group], shape=8)
        pm.Normal("y", pm.Normal("a") if group is None else b[0], observed=[1.0, 2])
        with pytest.raises(pg.NotConjugateError, match=r"`precision` has a diffuse prior.*`b`.*`Gibbs`"):
            pg.GammaGibbs(["precision"])


def test_gamma_gibbs_accepts_scales_that_each_have_an_effect_with_data():
    with pm.Model():
        b = pm.Normal("b", 0, tau=pm.Gamma("precision", SHAPE, SHAPE, shape=2)[np.arange(8) // 4])
        pm.Normal("y", b[[0, 4]], observed=[1.0, 2])
        pg.verify(pg.GammaGibbs(["precision"]), sweeps=3)


def assert_local_scales_follow_prior():
    """Run Geweke's test on local scales whose prior is diffuse enough to get the tail proposal."""
    with pm.Model() as model:
        b = pm.Normal("b", 0, pm.Gamma("local", 0.045, 1.5, shape=13))
        pm.Normal("y", np.random.default_rng(0).normal(0, 0.4, (6, 13)) @ b, 1.3)
        steps = [pg.Gibbs(["local", "b"], sweeps=1), pg.Gibbs(["y"], sweeps=1)]
    logs = sample_chain(model, steps, 20_000, **TRANSFORMED)["local_log__"]
    assert_same_distribution({"x": logs}, {"x": draw_log_gamma(0.045, 1.5, (50_000, 13))})


def test_tail_proposal_preserves_joint_distribution():
    assert_local_scales_follow_prior()


def test_tail_proposal_without_its_density_is_detected(monkeypatch):
    class WithoutSlope(coefficients.AsinhLog):
        def compute_log_slope(self, coordinates):
            return 0 * coordinates

    monkeypatch.setattr(coefficients, "AsinhLog", WithoutSlope)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_local_scales_follow_prior()


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1.0), (0.0, 1e-6), (0.0, 1e6)])
@pytest.mark.parametrize("size", [1, 20])
def test_no_tuning_at_any_location_and_scale(offset, scale, size):
    with pm.Model() as model:
        pm.Logistic("y", pm.Flat("mu", initval=np.full(size, offset), shape=size), scale, observed=[offset] * size)
    draws = (sample_chain(model, draws=8000, tune=0)["mu"] - offset) / scale
    assert_matches_distribution(draws[:, 0], stats.logistic())
    assert az.ess(draws[None, :, 0]) > 2000


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1.0), (0.0, 1e-6), (0.0, 1e6)])
def test_no_tuning_of_joint_move_at_any_location_and_scale(offset, scale):
    with pm.Model() as model:
        a, b = pm.Flat("a", initval=offset), pm.Flat("b", initval=offset)
        pm.Logistic("y", pt.stack([a, a + b]), scale, observed=[offset, 2 * offset])
        step = pg.Gibbs()
    assert "2 tuned directions" in str(step.plan)
    draws = sample_chain(model, step, 8000, tune=0)
    residuals = np.column_stack([draws["a"] - offset, draws["a"] + draws["b"] - 2 * offset]) / scale
    assert_matches_distribution(residuals, stats.logistic())


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1.0), (0.0, 1e-6), (0.0, 1e6)])
def test_no_tuning_of_collapsed_move_at_any_location_and_scale(offset, scale):
    y = np.array([3.5, -1.0, 0.5, 5.0, -2.0])
    with pm.Model() as model:
        b = pm.Normal("b", offset, pm.HalfNormal("sd", 3 * scale), shape=5)
        pm.Normal("y", b, scale, observed=offset + scale * y)
        step = pg.Gibbs()
    assert "integrated out" in str(step.plan)
    sd = stats.halfnorm(scale=3).rvs(200_000, random_state=np.random.default_rng(0))
    weights = stats.norm.pdf(y[:, None], 0, np.hypot(1, sd)).prod(axis=0)
    assert_same_distribution({"x": sample_chain(model, step, 8000, tune=0)["sd"] / scale}, {"x": sd}, weights)


WALK_DATA = np.array([3.0, 5.5, 4.0, 9.5, 6.0, 11.0, 12.5])
STEP_COUNTS = np.arange(WALK_DATA.size)


@pytest.mark.parametrize("has_drift", [True, False])
@pytest.mark.parametrize("is_decoded", [True, False])
def test_centered_random_walk_mixes_across_prior_tail(has_drift, is_decoded):
    """With a second step, the walk is decoded from a point in each draw."""
    with pm.Model() as model:
        drift = pm.Normal("drift", 0.3, 0.4) if has_drift else 0.5
        sd, initial = pm.Gamma("sd", SHAPE, SHAPE), pm.Normal.dist(4, 2)
        pm.Normal("y", pm.GaussianRandomWalk("x", drift, sd, init_dist=initial, shape=7), 1.1, observed=WALK_DATA)
        steps = [pg.Gibbs(), *([pg.Gibbs([pm.Normal("other")])] if is_decoded else [])]
    draws = sample_chain(model, steps, 8000, **TRANSFORMED)["sd_log__"]
    logs, grid = draw_log_gamma(SHAPE, SHAPE, 2_000_000), np.linspace(-15, 10, 500)
    mean = 4 + (0.3 if has_drift else 0.5) * STEP_COUNTS
    fixed = 4 + 1.21 * np.eye(7) + has_drift * 0.16 * np.outer(STEP_COUNTS, STEP_COUNTS)
    covariances = [fixed + np.exp(2 * x) * np.minimum.outer(STEP_COUNTS, STEP_COUNTS) for x in grid]
    log_likelihoods = [stats.multivariate_normal.logpdf(WALK_DATA, mean, x) for x in covariances]
    assert_same_distribution({"x": draws}, {"x": logs}, np.exp(np.interp(logs, grid, log_likelihoods)))


def test_effects_that_cannot_be_noncentered_are_left_to_pymc():
    with pm.Model():
        sd, rho = pm.Gamma("sd", SHAPE, SHAPE), pm.Normal("rho", 0.3, 0.4, shape=1)
        pm.Normal("y", pm.AR("x", rho, sd, init_dist=pm.Normal.dist(4, 2), shape=7), 1.1, observed=WALK_DATA)
        plan = pg.explain()
    assert plan.kinds["x"] == "pymc" and "cannot be non-centered" in str(plan).replace("\n", " ")
