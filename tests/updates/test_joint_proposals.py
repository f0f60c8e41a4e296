"""Chains whose joint proposals are usually accepted, so that warm-up may skip the updates that they cover."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.runtime import warmup
from tests.statistics import assert_same_distribution, build_verified_step, sample_chain, sample_weighted_prior
from tests.workflow import build_model, has_mean

X = np.random.default_rng(0).normal(size=(6, 13))


def build_predictor():
    return X @ pm.Normal("b", 0.1, 0.3, shape=13)


def add_zero_inflated_poisson():
    rate = pm.Gamma("b", 9, 3, shape=2)
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 6, 4), rate[np.arange(40) % 2], observed=np.tile([0, 3, 2, 0, 4], 8))


def add_gamma_poisson():
    rate = pm.Gamma("rate", pm.Gamma("shape", 9, 3), pm.Gamma("b", 6, 4), shape=3)
    pm.Poisson("y", 0.7 * rate, observed=[0, 3, 2])


MODELS = {
    "logit": lambda: pm.Bernoulli("y", logit_p=build_predictor(), observed=[0, 1, 1, 0, 1, 1]),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(build_predictor()), observed=[0, 1, 1, 0, 1, 1]),
    "counts": lambda: pm.NegativeBinomial(
        "y", mu=pt.exp(build_predictor()), alpha=pm.Gamma("alpha", 8, 3), observed=[0, 2, 1, 0, 3, 1]
    ),
    "implicit labels": add_zero_inflated_poisson,
    "rates": add_gamma_poisson,
}


@pytest.mark.parametrize("name", MODELS)
def test_posterior_with_skipped_updates(monkeypatch, disable_split_hmc, name):
    monkeypatch.setattr(config, "MIN_TRIAL_GAIN", 1e-9)
    monkeypatch.setattr(warmup, "choose_cost_fractions", lambda rates, risks: np.eye(len(rates))[1])
    with pm.Model() as model:
        MODELS[name]()
    draws = sample_chain(model, build_verified_step(model, None, "[structured, joint"), 60_000, tune=2000)
    # Exact draws never repeat, so a repeated value implies a skipped update and a rejected proposal.
    assert 0 < np.mean(draws["b"][1:] == draws["b"][:-1]) < 0.3
    assert_same_distribution(draws, *sample_weighted_prior(model, 200_000))


def add_heavy_tails():
    x = pm.StudentT("x", nu=2.5, mu=0.4, sigma=0.7, shape=2)
    pm.Normal("y", pt.tanh(x.sum()), 1.5)


def test_tail_steps_pass_geweke_test():
    """The thresholds lie on both sides of the boundary of the region in which the chain makes further slice steps."""
    model = build_model(add_heavy_tails)
    draws = sample_chain(model, [build_verified_step(model), pg.Gibbs(["y"], model=model)], 200_000)["x"]
    for threshold in (1.0, 2.5, 5.0, 12.0):
        assert has_mean(abs(draws[None, :, 1] - 0.4) > threshold, 2 * stats.t(2.5, 0, 0.7).sf(threshold))


def test_pilot_run_adapts_without_tuning(disable_split_hmc):
    with pm.Model() as model:
        MODELS["logit"]()
    step = build_verified_step(model)
    step.setup_chain(np.random.default_rng(0), 0, 2)
    step.step(model.initial_point())
    assert np.count_nonzero(step.adaptation) > 13 * 13


def test_cached_density_is_invalidated_by_other_step():
    with pm.Model() as model:
        add_gamma_poisson()
        steps = [build_verified_step(model), pg.GammaGibbs(["b"])]
    assert_same_distribution(sample_chain(model, steps, 60_000), *sample_weighted_prior(model))


def test_labels_are_not_skipped_when_dependent_update_always_runs():
    with pm.Model() as model:
        means = pm.Normal("mu", 0.5, 1.2, shape=2) + np.array([-1, 2]) * pm.DiscreteUniform("shift", 0, 2)
        pm.NormalMixture("y", pm.Dirichlet("w", [2, 3]), means, sigma=0.9, observed=[-1.2, 0.4, 2.5])
    step = build_verified_step(model, None, "with the labels of y integrated out")
    assert not step.plan.rows[0].candidates
    assert_same_distribution(sample_chain(model, step, 60_000), *sample_weighted_prior(model))
