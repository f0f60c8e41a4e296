"""The schedule that warm-up chooses: its estimates, its choices, its invariance and its reproducibility."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import signal

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.kernels.autocorrelation import estimate_autocorrelation_times
from pymc_gibbs.kernels.interpreter import run_kernel
from pymc_gibbs.kernels.nuts import run_nuts_transition
from pymc_gibbs.runtime.warmup import SweepPolicy, choose_cost_fractions
from tests.statistics import assert_geweke, build_verified_step
from tests.workflow import (
    add_mixture_regression,
    build_model,
    build_regression_model,
    has_same_draws,
    parametrize_entry_points,
)


def estimate_times(rows, offset=0):
    """Return the times and the spreads of `rows`, stored in a ring buffer whose oldest row is at `offset`."""
    times, spreads = np.zeros((2, rows.shape[1]))
    history, row_count = np.roll(rows, offset, axis=0).ravel(), np.array([float(len(rows) + offset)])
    run_kernel(estimate_autocorrelation_times, times, spreads, history, row_count, np.zeros(2 * len(rows)))
    return times, spreads


@pytest.mark.parametrize("time", [1, 4, 19])
def test_autocorrelation_time_of_autoregression(time):
    rows = signal.lfilter([1], [1, (1 - time) / (1 + time)], np.random.default_rng(0).normal(size=(4000, 30)), axis=0)
    times, _ = estimate_times(1e6 + 3 * rows, offset=1500)
    assert np.median(times) == pytest.approx(time, rel=0.2)


def test_sticky_tail_is_slow_and_constant_has_no_spread():
    rows = np.column_stack([np.random.default_rng(0).normal(size=(800, 2)), np.full(800, 0.1)])
    rows[300:330, 1] = -1.7
    times, spreads = estimate_times(rows)
    assert times[0] < 1.5 and times[1] > 8 and spreads[2] == 0


@pytest.mark.parametrize(
    ("rates", "expected"),
    [([[1, 1], [1.1, 1.1]], [0.5, 0.5]), ([[1, 1], [9, 6]], [0, 1]), ([[9, 0.01], [0.01, 3]], [0.25, 0.75])],
    ids=["similar", "faster", "complementary"],
)
def test_cost_fractions(rates, expected):
    np.testing.assert_array_equal(choose_cost_fractions(np.array(rates), risks=np.eye(2, dtype=bool)), expected)


def tune_step(step, tune=1000):
    """Run warm-up, and return the frequency of each candidate and the sweeps per draw."""
    step.setup_chain(np.random.default_rng(1), tune, 1)
    point = step.model.initial_point()
    for _ in range(tune):
        point, _ = step.step(point)
    step.stop_tuning()
    (warmup,) = step.chain.warmups
    return dict(zip(step.plan.candidates, warmup.frequencies, strict=False)), warmup.sweep_count


def add_power_law():
    """`a` has a Gamma conditional, but is strongly correlated with `b`."""
    exposure = np.geomspace(3e3, 2e5, 9)
    counts = np.random.default_rng(0).poisson(2 * exposure**0.3)
    pm.Poisson("y", pm.Exponential("a", 0.5) * exposure ** pm.Exponential("b", 2), observed=counts)


def add_collinear_regression():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(60, 1)) + 0.05 * rng.normal(size=(60, 30))
    mean = sum(design[:, k : k + 10] @ pm.Uniform(f"b{k}", -2, 2, shape=10) for k in (0, 10, 20))
    pm.Gumbel("y", mean, 0.3, observed=rng.gumbel(design[:, 0], 0.3))


@pytest.mark.parametrize(("add_variables", "expected"), [(add_power_law, "joint"), (add_collinear_regression, "NUTS")])
def test_general_move_is_chosen_beside_slow_structured_sweep(add_variables, expected):
    frequencies, _ = tune_step(pg.Gibbs(model=build_model(add_variables)))
    assert next(iter(frequencies)) == "structured"
    assert frequencies[expected] > 0.25 and frequencies["structured"] > 0


def test_fast_structured_sweep_is_kept():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("p", 2, 3, shape=40) * pm.Beta("q", 900, 100), observed=np.arange(40) % 15)
    frequencies, _ = tune_step(pg.Gibbs(model=model))
    assert frequencies == {"structured": 1, "NUTS": 0}


@parametrize_entry_points
@pytest.mark.parametrize("add_variables", [add_power_law, add_collinear_regression])
def test_correlated_posterior_converges_at_default_settings(sample, add_variables):
    posterior = sample(build_model(add_variables), draws=1000, tune=1000).posterior
    assert az.ess(posterior).to_dataset().to_dataarray().min() > 400


def add_slow_chain():
    """The exact draws of `p` and `count` have an autocorrelation time of about 100 sweeps."""
    pm.Binomial("count", 300, pm.Beta("p", 2, 4))


def test_slow_cheap_model_gets_more_sweeps():
    model = build_model(add_slow_chain)
    assert az.ess(pg.sample(model=model, chains=2, random_seed=1, quiet=True).posterior)["p"] > 400


@pytest.mark.parametrize(
    ("cost", "is_partial", "expected"),
    [(1e3, False, 100), (5e4, False, 24), (5e5, False, 4), (5e4, True, 2), (1e9, False, 1)],
)
def test_sweeps_per_draw_are_capped(cost, is_partial, expected):
    policy = SweepPolicy(requested_count=None, min_count=1, expected_time=1, overhead=300, is_partial=is_partial)
    assert policy.choose_count(cost, time=1e6) == expected


def test_requested_sweep_count_is_kept():
    assert tune_step(pg.Gibbs(model=build_model(add_power_law), sweeps=7))[1] == 7
    model = build_model(add_slow_chain)
    idata = pg.sample(model=model, step=pg.Gibbs(model=model, sweeps=1), chains=2, random_seed=1, quiet=True)
    assert az.ess(idata.posterior)["p"] < 100


def test_seed_repeats_whatever_the_core_count():
    model = build_model(add_collinear_regression)
    runs = [pg.sample(50, model=model, tune=400, chains=2, cores=n, random_seed=3, quiet=True) for n in (1, 2)]
    assert has_same_draws(*runs)


def test_saved_state_resumes_during_trial():
    model = build_model(add_collinear_regression)
    steps, point = [pg.Gibbs(model=model), pg.Gibbs(model=model)], model.initial_point()
    for step in steps:
        step.setup_chain(np.random.default_rng(1), 400, 1)
    for _ in range(170):
        point, _ = steps[0].step(point)
    steps[1].sampling_state = steps[0].sampling_state
    for step in steps:
        step.step(point)
    np.testing.assert_allclose(steps[1].adaptation[-100:], steps[0].adaptation[-100:], rtol=1e-6)
    assert steps[1].chain.warmups[0].frequencies.tolist() == steps[0].chain.warmups[0].frequencies.tolist() != [1, 0]


def add_ridge_with_indicator():
    scale = pm.Gamma("a", 6, 3) * pt.exp(pm.Logistic("b", 0.1, 0.2, shape=2).sum() * pm.Bernoulli("is_active", 0.6))
    pm.Poisson("y", scale * pm.Gamma("u", 20, 20, shape=2))


@pytest.mark.parametrize(
    ("add_variables", "add_reference"),
    [
        (add_ridge_with_indicator, add_ridge_with_indicator),
        (add_mixture_regression, lambda: add_mixture_regression(has_explicit_labels=True)),
    ],
    ids=["indicator", "mixture"],
)
@pytest.mark.parametrize("fractions", [None, [0.3, 0.3, 0.4]], ids=["chosen", "all candidates"])
def test_adapted_schedule_passes_geweke_test(monkeypatch, add_variables, add_reference, fractions):
    if fractions:
        monkeypatch.setattr(config, "MIN_TRIAL_GAIN", 1e-9)
        monkeypatch.setattr("pymc_gibbs.runtime.warmup.choose_cost_fractions", lambda *_, **__: np.array(fractions))
    model = build_model(add_variables)
    step = build_verified_step(model)
    assert step.plan.candidates == ("structured", "joint", "NUTS")
    assert_geweke(model, step, reference_model=build_model(add_reference), draws=40_000)


def add_beta_binomial():
    pm.Binomial("y", 20, pm.Beta("p", pm.Gamma("a", 2, 1), pm.Gamma("b", 2, 1), shape=40), observed=np.arange(40) % 15)


def add_random_effects():
    u = pm.Normal("u", pm.Normal("mu", 0, 3), pm.HalfNormal("sd", 2), shape=30)
    pm.Normal("y", u[np.arange(300) % 30], pm.HalfNormal("sigma", 2), observed=np.sin(np.arange(300)))


@pytest.mark.parametrize(
    "model", [build_regression_model(), build_model(add_beta_binomial), build_model(add_random_effects)]
)
def test_conjugate_model_needs_no_gradient(model):
    tape = pg.Gibbs(model=model).chain.compiled.tape
    assert run_nuts_transition not in {kernel for routine in tape.routines for kernel, _ in routine.calls}
