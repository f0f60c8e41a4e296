import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs import config
from tests.statistics import assert_correct_posterior, assert_geweke, build_verified_step

X = np.array([[1, -0.8], [1, 0.3], [1, 1.4], [1, 0.9]])
TRIALS, GROUP = np.array([3, 0, 5, 1]), [0, 1, 1, 2]

OUTCOMES = {
    "Bernoulli logit": (lambda eta, **y: pm.Bernoulli("y", logit_p=eta, **y), [0, 1, 1, 1]),
    "Binomial logit": (lambda eta, **y: pm.Binomial("y", TRIALS, logit_p=eta, **y), [1, 0, 5, 0]),
    "NegativeBinomial": (lambda eta, **y: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=1.7, **y), [0, 3, 6, 1]),
    "Geometric logit": (lambda eta, **y: pm.Geometric("y", pt.sigmoid(eta), **y), [4, 1, 1, 2]),
    "Bernoulli probit": (lambda eta, **y: pm.Bernoulli("y", pm.math.invprobit(eta), **y), [0, 1, 1, 1]),
    "StudentT": (lambda eta, **y: pm.StudentT("y", nu=3.5, mu=eta, sigma=1.4, **y), [-1, 0.4, 7, 1.1]),
    "Cauchy": (lambda eta, **y: pm.Cauchy("y", eta, 1.4, **y), [-1, 0.4, 7, 1.1]),
    "Laplace": (lambda eta, **y: pm.Laplace("y", eta, 1.4, **y), [-1, 0.4, 7, 0.0]),
    "AsymmetricLaplace": (lambda eta, **y: pm.AsymmetricLaplace("y", mu=eta, b=0.8, q=0.75, **y), [-1, 0.4, 3, 1.1]),
}
# These are recognized only when observed.
OBSERVED_ONLY = {
    "Binomial probit": (lambda eta, **y: pm.Binomial("y", TRIALS, pm.math.invprobit(eta), **y), [1, 0, 5, 0]),
    "censored": (lambda eta, **y: pm.Censored("y", pm.Normal.dist(eta, 1.4), -1, 2, **y), [-1, 0.4, 2, 2]),
    "censored LogNormal": (
        lambda eta, **y: pm.Censored("y", pm.LogNormal.dist(eta, 1.4), None, 2, **y),
        [0.3, 2, 2, 1],
    ),
    "zero-inflated logit": (
        lambda eta, **y: pm.ZeroInflatedBinomial("y", 0.7, TRIALS, pt.sigmoid(eta), **y),
        [0, 0, 4, 0],
    ),
}


def build_regression_predictor():
    return X @ pm.Normal("b", [0.3, -0.2], [0.9, 0.7])


def build_group_predictor():
    return pm.Normal("b", pm.Normal("a", 0.3, 0.7), pm.HalfNormal("s", 0.8), shape=3)[GROUP]


@pytest.mark.parametrize("name", OUTCOMES)
def test_conjugate_update_preserves_joint_distribution(name):
    with pm.Model() as model:
        OUTCOMES[name][0](build_regression_predictor())
        step = pg.GaussianGibbs(["b"])
    assert step.plan.kinds["b"] == "augmented"
    assert_geweke(model, step)


@pytest.mark.parametrize("predictor", [build_regression_predictor, build_group_predictor])
@pytest.mark.parametrize("name", OUTCOMES | OBSERVED_ONLY)
def test_automatic_plan_samples_posterior(name, predictor):
    outcome, data = (OUTCOMES | OBSERVED_ONLY)[name]
    with pm.Model() as model:
        outcome(predictor(), observed=data)
    assert_correct_posterior(model, build_verified_step(model, {"b": "augmented"}))


@pytest.mark.parametrize("name", OBSERVED_ONLY)
def test_conjugate_update_samples_posterior(name):
    outcome, data = OBSERVED_ONLY[name]
    with pm.Model() as model:
        outcome(build_regression_predictor(), observed=data)
    assert_correct_posterior(model, pg.GaussianGibbs(["b"], model=model))


@pytest.mark.parametrize("name", ["Bernoulli logit", "Bernoulli probit", "StudentT"])
def test_over_relaxation_preserves_joint_distribution(name, monkeypatch):
    """The block exceeds the dimension limit of joint proposals, so no other move can mask an error."""
    monkeypatch.setattr(config, "LATENT_SWEEP_COUNT", math.inf)
    with pm.Model() as model:
        OUTCOMES[name][0](np.random.default_rng(0).normal(size=(5, 25)) @ pm.Normal("b", 0.1, 0.35, shape=25))
    step = build_verified_step(model, {"b": "augmented"}, "over-relaxed")
    assert "slice" not in str(step.plan)
    assert_geweke(model, step)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda eta, r: pm.StudentT("y", nu=pm.Gamma("nu", 4, 1), mu=eta, sigma=r, observed=[-1, 0.4, 5, 1.1]),
        lambda eta, r: pm.Laplace("y", eta, r, observed=[-1, 0.4, 3, 1.1]),
        lambda eta, r: pm.AsymmetricLaplace("y", mu=eta, b=r, kappa=pm.Gamma("k", 6, 4), observed=[-1, 0.4, 3, 1.1]),
        lambda eta, r: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=r, observed=[0, 3, 6, 1]),
        lambda eta, r: pm.Censored("y", pm.Normal.dist(eta, r), -1, 2, observed=[-1, 0.4, 2, 2]),
        lambda eta, r: pm.Bernoulli("y", logit_p=r * eta, observed=[0, 1, 1, 1]),
    ],
)
def test_unknown_scales_and_shapes(outcome):
    with pm.Model() as model:
        outcome(build_group_predictor(), pm.Gamma("r", 4, 3))
    assert_correct_posterior(model, build_verified_step(model, {"b": "augmented"}))


@pytest.mark.parametrize("link", [pm.math.sigmoid, pm.math.invprobit])
def test_separated_data_with_wide_prior(link):
    with pm.Model() as model:
        pm.Bernoulli("y", link(X @ pm.Normal("b", 0, [3, 8])), observed=[0, 0, 1, 1])
    with pm.Model() as reference_model:
        pm.Potential("y", pt.log(link(X @ pm.Normal("b", 0, [3, 8]) * [-1, -1, 1, 1])))
    assert_correct_posterior(model, reference_model=reference_model)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda a: pm.Bernoulli("y", logit_p=a - 6, observed=np.arange(500) == 0),
        lambda a: pm.NegativeBinomial("y", mu=pt.exp(a + 8), alpha=2.5, observed=[1200, 4100, 2600]),
    ],
)
def test_rare_events_and_large_counts_mix(outcome):
    with pm.Model() as model:
        outcome(pm.Normal("a", 0.3, 1.5))
    assert_correct_posterior(model, count=10_000, draws=5000)


def test_blocks_sharing_likelihood_redraw_auxiliary_variables():
    with pm.Model() as model:
        mean = pm.Normal("a", 0.8, 0.5) * pm.Normal("b", 0.3, 0.9, shape=2)[[0, 1, 1, 0]]
        pm.StudentT("y", nu=1.5, mu=mean, sigma=pm.Gamma("s", 3, 4), observed=[-1, 0.4, 5, 1.1])
    assert_correct_posterior(
        model, build_verified_step(model, {"a": "augmented", "b": "augmented"}), draws=100_000, count=400_000
    )
