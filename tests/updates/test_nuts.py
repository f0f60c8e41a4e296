"""The NUTS update alone: its invariance, its adaptation, its settings and its statistics."""

import logging

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.ir.expr import ZERO
from pymc_gibbs.kernels import nuts
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.updates.discrete.enumeration import build_enumeration_update
from pymc_gibbs.updates.hamiltonian.adaptation import fit_directions
from pymc_gibbs.updates.hamiltonian.nuts import build_nuts_update
from pymc_gibbs.updates.hamiltonian.standardization import Standardization
from tests.statistics import assert_correct_posterior, assert_geweke, assert_same_distribution, sample_chain
from tests.workflow import add_mixture_regression, build_model, has_mean, parametrize_entry_points, run_gibbs_sample

GROUP = np.array([0, 0, 1, 2, 2])


class NutsStep(pg.Gibbs):
    """Moves all variables but `y` by one NUTS transition for each draw."""

    def __init__(self, model, **settings):
        super().__init__([rv for rv in model.free_RVs if rv.name != "y"], sweeps=1, model=model, **settings)

    def find_schedule(self, lowering):
        names = [rv.name for rv in self.model.free_RVs if rv.name != "y"]
        graph = center_variables(lowering.graph, names)
        variables = graph.get_state_variables(names)
        labels = [build_enumeration_update(graph, x) for x in graph.find_labels(variables)]
        return Schedule(graph, tuple(names), (*labels, build_nuts_update(graph, variables, "")))


def add_nested_effects():
    outer = pm.Normal("outer", pm.Normal("mu", 0.5, 0.7), pm.Gamma("outer_sd", 6, 9), shape=3)
    inner = pm.StudentT("inner", nu=7, mu=outer[GROUP], sigma=pm.Gamma("inner_sd", 5, 8), shape=5)
    pm.Normal("y", inner, 1.6)


def add_lognormal_effects():
    rate = pm.LogNormal("rate", pm.Normal("mu", 0.4, 0.3), pm.Gamma("sd", 5, 12), shape=3)
    pm.Poisson("y", 0.8 * rate)


def add_noncentered_walk():
    innovations = pm.Normal("z", shape=4) * pm.Gamma("sd", 5, 8)
    pm.Normal("y", pt.tanh(innovations.cumsum()) + pm.Normal("a", 0.3, 0.6), 1.2)


def add_zero_sum_effects():
    pm.Normal("y", pm.ZeroSumNormal("u", pm.Gamma("sd", 6, 8), shape=4) * np.array([1, 2, -1, 0.5]), 1.7)


def add_constrained_variables():
    upper = pm.Gamma("upper", 8, 3)
    pm.Normal("y", pm.Uniform("x", 0.2, upper + 0.2, shape=3) * pm.Dirichlet("w", [2, 3, 4]), 0.9)


GEWEKE_MODELS = [
    add_nested_effects,
    add_lognormal_effects,
    add_noncentered_walk,
    add_zero_sum_effects,
    add_constrained_variables,
]


@pytest.mark.parametrize("add_variables", GEWEKE_MODELS)
def test_geweke(add_variables):
    model = build_model(add_variables)
    step = NutsStep(model)
    pg.verify(step, sweeps=3)
    assert_geweke(model, step, draws=40_000)


def test_geweke_with_labels_summed_out():
    model, reference_model = (build_model(lambda x=x: add_mixture_regression(has_explicit_labels=x)) for x in (0, 1))
    step = NutsStep(model)
    assert "with the labels of y integrated out" in step.plan.rows[1].update
    pg.verify(step, sweeps=3)
    assert_geweke(model, step, reference_model=reference_model, draws=40_000)


def test_geweke_detects_missing_jacobian(monkeypatch):
    monkeypatch.setattr(Standardization, "log_jacobian", ZERO)
    model = build_model(add_lognormal_effects)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_geweke(model, NutsStep(model), draws=20_000)


def test_geweke_with_poor_step_size():
    """At this acceptance rate, the weights of a trajectory's points differ widely and many subtrees are rejected."""
    model = build_model(add_lognormal_effects)
    assert_geweke(model, NutsStep(model, target_accept=0.35, max_treedepth=3), draws=80_000)


def assert_quantiles(draws, distribution):
    for probability in (0.01, 0.1, 0.5, 0.9, 0.99):
        assert has_mean(draws[None] < distribution.ppf(probability), probability)
    assert not has_mean(draws[None] < 1.3 * distribution.ppf(0.1), 0.1)


def test_centered_funnel_has_right_quantiles():
    with pm.Model() as model:
        pm.Normal("x", 0.5, pt.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    draws = sample_chain(model, NutsStep(model), 20_000)
    assert_quantiles(draws["v"], stats.norm(0, 3))
    assert_quantiles((draws["x"][:, 0] - 0.5) / np.exp(draws["v"] / 2), stats.norm())


def test_heavy_tails_have_right_quantiles():
    with pm.Model() as model:
        pm.StudentT("x", nu=1.5, mu=0, sigma=2.5, shape=2)
    assert_quantiles(sample_chain(model, NutsStep(model), 60_000)["x"][:, 1], stats.t(1.5, 0, 2.5))


def test_centering_adapts_to_each_effect():
    """Half of the effects have precise data and half have almost none, so neither parameterization suits all."""
    noise = np.repeat([0.02, 30.0], 10)
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mu", 1, 2), pm.HalfNormal("sd", 2), shape=20)
        pm.Normal("y", x, noise, observed=np.random.default_rng(0).normal(1, np.hypot(0.5, noise)))
    idata = run_gibbs_sample(model, step=NutsStep(model), draws=1000, tune=500)
    assert not idata.sample_stats["diverging"].any() and idata.sample_stats["n_steps"].mean() < 9
    expected = sample_chain(model, pg.Gibbs(model=model))
    assert_same_distribution(sample_chain(model, NutsStep(model), 10_000), expected)


@pytest.mark.parametrize("size", [12, 300], ids=["dense", "low rank"])
def test_metric_removes_correlation(size):
    """The posterior is 100 times narrower along three directions, so a diagonal metric needs over 100 steps."""
    design = np.random.default_rng(0).normal(size=(3, size)) / size**0.5
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Logistic("x", 0.3, 0.6, shape=size), 0.01, observed=[0.4, -0.2, 0.1])
    idata = run_gibbs_sample(model, step=NutsStep(model), draws=200, tune=500, chains=1)
    assert idata.sample_stats["n_steps"].mean() < 32


def test_noise_gives_no_direction():
    positions = np.random.default_rng(0).logistic(size=(90, 400))
    gradients = -np.tanh(positions / 2)
    scales = np.sqrt(positions.std(0) / gradients.std(0))
    assert not fit_directions(positions / scales, gradients * scales, 50)[1].size


def build_poisson_model():
    with pm.Model() as model:
        u = pm.Gumbel("u", 0.2, 0.5, shape=20)
        pm.Poisson("y", pt.exp(u + u[::-1] ** 2 / 9), observed=np.arange(20) % 4)
    return model


@pytest.mark.parametrize("target_accept", [0.6, 0.95])
def test_target_accept_is_honored(target_accept):
    model = build_poisson_model()
    idata = run_gibbs_sample(model, step=NutsStep(model), draws=500, tune=600, target_accept=target_accept)
    assert abs(idata.sample_stats["acceptance_rate"].mean() - target_accept) < 0.05


@pytest.mark.parametrize("options", [{"max_treedepth": 2}, {"nuts": {"max_treedepth": 2}}])
def test_max_treedepth_is_honored(options):
    model = build_poisson_model()
    statistics = run_gibbs_sample(model, step=NutsStep(model), target_accept=0.99, **options).sample_stats
    assert statistics["tree_depth"].max() == 2 and statistics["n_steps"].max() == 3
    assert statistics["reached_max_treedepth"].mean() > 0.5


@pytest.mark.parametrize("settings", [{"target_accept": 1}, {"max_treedepth": 0}, {"max_treedepth": 2.5}])
def test_invalid_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        pg.Gibbs(model=build_poisson_model(), **settings)


def add_wall():
    x = pm.Normal("x", 0.5, 1.5, shape=2)
    pm.Potential("wall", pt.switch(x.sum() < 2, 0, -np.inf))


@parametrize_entry_points
def test_divergences_are_reported(sample, caplog):
    model = build_model(add_wall)
    with caplog.at_level(logging.WARNING, "pymc"):
        idata = sample(model, step=NutsStep(model), draws=200, compute_convergence_checks=True)
    assert idata.sample_stats["diverging"].dtype == bool and 0 < idata.sample_stats["diverging"].mean() < 1
    assert "divergences" in caplog.text


def test_divergent_trajectories_keep_posterior():
    model = build_model(add_wall)
    assert_correct_posterior(model, NutsStep(model), draws=40_000)


def test_stop_interrupts_trajectory(monkeypatch):
    """With this step size the trajectory would not turn for 2⁴⁰ steps."""
    monkeypatch.setattr(config, "POLL_COST", 1e5)
    model = build_poisson_model()
    step = NutsStep(model, max_treedepth=40)
    step.step(model.initial_point())
    step.stop_tuning()
    (state,) = (buffer for buffer in step.chain.compiled.adapted if buffer.size == nuts.STATE_SIZE)
    step.chain.interpreter[state][nuts.LOG_STEP_SIZE] = -40
    step.chain.interpreter.stop.set()
    with pytest.raises(KeyboardInterrupt):
        step.chain.advance()
