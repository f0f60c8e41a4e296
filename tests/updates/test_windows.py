"""Scales so steep in their variable that an unbounded step would reach a density dominated by rounding error."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs.ir.expr import ZERO
from pymc_gibbs.updates import slice as slice_updates
from tests.statistics import assert_same_distribution, sample_chain

RNG = np.random.default_rng(0)
Y, NOISE = RNG.normal(0, 1.4, 40), 0.3
TRIALS = RNG.integers(20, 60, 18)
HITS = RNG.binomial(TRIALS, RNG.beta(8, 22, 18))
SCALES = {
    "exponential": lambda x: pt.exp(3 * x),
    "softplus": lambda x: pt.softplus(3 * x),
    "power": lambda x: (x / 2 + pt.sqrt(1 + x**2 / 4)) ** 8,
    "logistic": lambda x: 9 * pt.sigmoid(3 * x),
}


def assert_posterior_of_x(model, log_likelihood):
    """Compare x with a grid posterior, from its Normal(0.5, 1.5) prior and the marginal `log_likelihood`."""
    x, grid = sample_chain(model, draws=90_000)["x"], np.linspace(-6, 6, 200_000)
    assert x.min() > -6 and x.max() < 6
    grid = np.random.default_rng(0).permutation(grid)
    logs = stats.norm.logpdf(grid, 0.5, 1.5) + log_likelihood(grid[:, None]).sum(axis=1)
    assert_same_distribution({"x": x}, {"x": grid}, np.exp(logs - logs.max()))


def assert_correct_scale(scale, centered):
    with pm.Model() as model:
        sd = scale(pm.Normal("x", 0.5, 1.5))
        effects = pm.Normal("u", 0, sd, shape=40) if centered else sd * pm.Normal("u", shape=40)
        pm.Normal("y", effects, NOISE, observed=Y)
    assert_posterior_of_x(model, lambda x: stats.norm.logpdf(Y, 0, np.hypot(scale(pt.constant(x)).eval(), NOISE)))


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("name", SCALES)
def test_steep_scale_of_gaussian_block(name, centered):
    assert_correct_scale(SCALES[name], centered)


def test_posterior_is_incorrect_without_step_bounds(monkeypatch):
    monkeypatch.setattr(slice_updates, "draw_windows", lambda bounded_logs: ({}, ZERO))
    with pytest.raises(AssertionError):
        assert_correct_scale(SCALES["exponential"], centered=True)


def test_steep_beta_concentration():
    with pm.Model() as model:
        kappa = pt.exp(3 * pm.Normal("x", 0.5, 1.5))
        pm.Binomial("y", TRIALS, pm.Beta("p", 0.25 * kappa, 0.75 * kappa, shape=18), observed=HITS)
    assert_posterior_of_x(
        model, lambda x: stats.betabinom.logpmf(HITS, TRIALS, 0.25 * np.exp(3 * x), 0.75 * np.exp(3 * x))
    )


def test_log_scale_with_range_above_max_step():
    with pm.Model() as model:
        effects = pm.Normal("z", shape=8) * pm.LogNormal("sd", -3, 30, initval=1.0)
        pm.Normal("y", pm.Normal("mu", 0, 10) + effects, 9, observed=6 * Y[:8])
    draws = sample_chain(model, pg.Gibbs(sweeps=20, model=model), draws=100_000)
    logs = np.random.default_rng(0).normal(-3, 30, 200_000).clip(max=30)
    variance, residual = 81 + np.exp(2 * logs), 6 * Y[:8] - 6 * Y[:8].mean()
    within_log_likelihood = -3.5 * np.log(variance) - residual @ residual / (2 * variance)
    weights = np.exp(within_log_likelihood + stats.norm.logpdf(6 * Y[:8].mean(), 0, np.sqrt(100 + variance / 8)))
    assert np.abs(draws["z"]).max() < stats.norm.isf(1e-4 / draws["z"].size)
    assert_same_distribution({"x": np.log(draws["sd"])}, {"x": logs}, weights)
