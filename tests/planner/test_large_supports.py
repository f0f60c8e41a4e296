"""The choice between an exact draw and the integer slice, and the cost and the draws of either."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.planner.schedule import build_schedule
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules


def build_upper_bound(value_count, observed=(120, 130, 90)):
    with pm.Model() as model:
        pm.DiscreteUniform("y", 1, pm.DiscreteUniform("k", 1, value_count), observed=np.array(observed))
    return model


TIMES, COUNTS = np.array([0.1, 0.15, 0.4, 0.5, 0.8, 0.9]), np.array([5, 0, 0, 5, 6, 0])


def build_change_point(value_count):
    """Return a model whose posterior has one mode after the first row and one before the last."""
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", -3, value_count - 4)
        pm.Poisson("y", pt.switch(k >= np.round(TIMES * value_count), 3.0, 2.0), observed=COUNTS)
    return model


def get_sweep_cost(model):
    return compile_schedules([StageSpec(build_schedule(Lowering(model).graph), 1)]).stages[0].sweeps.sweep.cost


def assert_matches_pmf(model, support, log_weights):
    """Compare the draws of `k` with the exact CDF at five quantiles, within 4.5 Monte Carlo standard errors."""
    draws = pg.sample(model=model, chains=4, cores=1, random_seed=1, quiet=True).posterior["k"].values
    cdf = np.cumsum(np.exp(log_weights - log_weights.max()))
    cdf /= cdf[-1]
    for index in np.searchsorted(cdf, [0.05, 0.25, 0.5, 0.75, 0.95]):
        is_below = (draws <= support[index]).astype(float)
        ess = float(az.ess(is_below, method="mean"))
        assert ess > 1000
        assert abs(is_below.mean() - cdf[index]) < 4.5 * np.sqrt(cdf[index] * (1 - cdf[index]) / ess)


@pytest.mark.parametrize("build_model", [build_upper_bound, build_change_point])
def test_sweep_cost_does_not_grow_with_support(build_model):
    assert get_sweep_cost(build_model(1_000_000)) <= get_sweep_cost(build_model(1000))


def test_integer_slice_converges_from_middle_of_support():
    model, support = build_upper_bound(1_000_000), np.arange(130, 1_000_001)
    plan = pg.explain(model)
    assert plan.kinds == {"k": "slice"} and "1,000,000 values" in plan.rows[0].reason
    assert_matches_pmf(model, support, -3 * np.log(support))


def test_change_point_with_large_support_is_drawn_exactly():
    model, support = build_change_point(1_000_000), np.arange(-3, 999_997)
    step = pg.Gibbs(model=model)
    assert step.plan.kinds == {"k": "exact"}
    pg.verify(step)
    rates = np.where(support[:, None] >= np.round(TIMES * 1_000_000), 3.0, 2.0)
    assert_matches_pmf(model, support, stats.poisson.logpmf(COUNTS, rates).sum(axis=1))


def test_merged_runs_include_both_end_points():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 100_000)
        pm.Potential("window", pt.switch((k >= 49_998) & (k <= 50_001), 0.0, -np.inf))
    assert pg.explain(model).kinds == {"k": "exact"}
    draws = pg.sample(200, tune=0, model=model, chains=1, random_seed=1, quiet=True).posterior["k"].values
    assert set(draws.ravel()) == {49_998, 49_999, 50_000, 50_001}


@pytest.mark.parametrize(
    ("value_count", "observed"),
    [(20_000, [120, 130]), (30_000, np.arange(30_000) % 9000 + 1)],
    ids=["moderate", "rows"],
)
def test_support_that_is_moderate_or_no_larger_than_data_is_drawn_exactly(value_count, observed):
    assert pg.explain(build_upper_bound(value_count, observed)).kinds == {"k": "exact"}


@pytest.mark.parametrize(
    ("add_likelihood", "expected"),
    [
        (lambda k: pm.Normal("y", k, 30, observed=500), "slice"),
        (lambda k: pm.Normal("y", pt.abs(k - 20_000), 30, observed=500), "exact"),
        (lambda k: pm.Normal("y", pt.sin(k / 1000), pm.HalfNormal("sd"), observed=0.5), "exact"),
        (lambda k: pm.Normal("y", k * np.linspace(1, 2, 5) + pt.sqrt(k + np.arange(5)), observed=np.ones(5)), "slice"),
    ],
    ids=["one mode", "two modes", "periodic", "not a switch point"],
)
def test_integer_slice_competes_unless_multimodal(add_likelihood, expected):
    with pm.Model() as model:
        add_likelihood(pm.DiscreteUniform("k", 0, 50_000))
    assert pg.explain(model).kinds["k"] == expected


def test_discrete_gibbs_stays_exact():
    assert pg.DiscreteGibbs("k", model=build_upper_bound(100_000)).plan.kinds == {"k": "exact"}
