"""The planner's choice of updates, and the estimated cost of a sweep."""

import numpy as np
import pymc as pm
import pytest

import pymc_gibbs as pg


def estimate_sweep_cost(model):
    """Return the estimated cost of one sweep, which depends on the lengths of the arrays that it reads."""
    return pg.Gibbs(model=model).chain.compiled.stages[0].sweeps.sweep.cost


def build_linear_model(row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 4))
    with pm.Model() as model:
        mu = pm.Normal("a", 1, 3) + X @ pm.Normal("b", 0, 2, shape=4)
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=rng.normal(size=row_count))
    return model


def build_crossed_model(level_count, centered=True):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mu = pm.Normal("a", 1, 3)
        for name in "uv":
            sd = pm.HalfNormal(f"sd_{name}", 2)
            effects = pm.Normal(name, 0, sd, shape=level_count) if centered else sd * pm.Normal(name, shape=level_count)
            mu += effects[rng.integers(level_count, size=10 * level_count)]
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=rng.normal(size=10 * level_count))
    return model


def build_mixture_model(row_count):
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.full(6, 2)), pm.Normal("mu", np.arange(6), 2)
        pm.NormalMixture("y", w, mu, sigma=pm.HalfNormal("sd", 2, shape=6), observed=np.linspace(0, 5, row_count))
    return model


def build_switch_point_model(row_count):
    with pm.Model() as model:
        is_early = pm.DiscreteUniform("k", 0, row_count) >= np.arange(row_count)
        rate = pm.math.switch(is_early, pm.Exponential("early", 2), pm.Exponential("late", 2))
        pm.Poisson("y", rate, observed=np.arange(row_count) % 5)
    return model


def test_regression_sweep_cost_is_independent_of_row_count():
    assert estimate_sweep_cost(build_linear_model(50_000)) == estimate_sweep_cost(build_linear_model(500))


@pytest.mark.parametrize("build", [build_crossed_model, build_mixture_model, build_switch_point_model])
def test_sweep_cost_is_linear_in_size(build):
    assert estimate_sweep_cost(build(5000)) <= 11 * estimate_sweep_cost(build(500))


@pytest.mark.parametrize(("level_count", "description"), [(8, "jointly"), (500, "grouping by grouping")])
def test_centered_and_noncentered_models_have_equal_plans(level_count, description):
    models = build_crossed_model(level_count), build_crossed_model(level_count, centered=False)
    centered_rows, noncentered_rows = ([row.cells for row in pg.explain(model).rows] for model in models)
    assert (
        centered_rows == noncentered_rows
        and description in str(centered_rows)
        and "integrated out" in str(centered_rows)
    )
    assert estimate_sweep_cost(models[1]) == pytest.approx(estimate_sweep_cost(models[0]), rel=0.1)


def test_wide_design_uses_woodbury_factorization():
    X = np.random.default_rng(0).normal(size=(20, 400))
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("b", 0, pm.HalfNormal("sd", 2), shape=400), 0.7, observed=X[:, 0])
        assert "n × n" in str(pg.explain())


def test_only_coupled_variables_are_assigned_to_nuts():
    group = np.arange(90) % 30
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=30)
        pm.Poisson("y", pm.math.exp(pm.Normal("a", 0, 3) + u[group]), observed=group % 4)
        pm.Binomial("hits", 9, pm.Beta("p", 2, 3), observed=4)
        assert pg.explain().kinds == {"sd": "slice", "u": "hamiltonian", "a": "hamiltonian", "p": "exact"}
        assert not any("p" in row.variables and row.kind == "hamiltonian" for row in pg.explain().rows)


def test_oversized_support_uses_slice_update():
    with pm.Model():
        pm.Normal("y", pm.DiscreteUniform("k", 0, 10**9), 30, observed=[500, 520])
        plan = pg.explain()
    assert plan.kinds == {"k": "slice"} and "too large to enumerate" in str(plan)


def test_multiple_sweeps_require_autocorrelated_chain():
    with pm.Model():
        p = pm.Beta("p", 2, 3)
        pm.Binomial("hits", 9, p, observed=4)
        assert pg.explain().sweeps == 1
        pm.Binomial("latent", 16, p)
        assert pg.explain().sweeps > 1
