import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import ZERO
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.updates import bilinear, symmetry
from tests.frontend.oracle import assert_same_density
from tests.statistics import assert_geweke, build_verified_step, sample_chain

PHRASE = "ridges of their product"
_RNG = np.random.default_rng(0)
MASK = _RNG.random((20, 15)) < 0.7
MASK[3] = False
ROWS, COLUMNS = np.nonzero(MASK)
DATA = _RNG.normal(_RNG.normal(size=(20, 2)) @ _RNG.normal(size=(2, 15)), 0.05)[MASK]
MEANS = {
    "summed": lambda u, v: (u[ROWS] * v[COLUMNS]).sum(-1),
    "masked": lambda u, v: (u @ v.T)[MASK],
    "transposed": lambda u, v: (v @ u.T).T[ROWS, COLUMNS],
    "shifted": lambda u, v: (2 * (u @ v.T) + pm.Normal("bias", shape=15))[MASK],
}


def build_factorization(compute_mean):
    with pm.Model() as model:
        mean = compute_mean(pm.Normal("u", 0, 1.5, shape=(20, 2)), pm.Normal("v", 0, 0.7, shape=(15, 2)))
        pm.Normal("y", mean, 0.05, observed=DATA)
    return model


@pytest.mark.parametrize("uses_blas", [False, True])
@pytest.mark.parametrize("name", MEANS)
def test_selected_product_computes_only_its_elements(name, uses_blas, monkeypatch):
    if uses_blas:
        monkeypatch.setattr(config, "MAX_MATRIX_PRODUCT_TERMS", 2 * DATA.size)
    model = build_factorization(MEANS[name])
    graph = assert_same_density(model)
    assert max(x.size for x in walk(factor.density for factor in graph.factors)) == 2 * DATA.size
    plan = pg.explain(model)
    assert plan.kinds["u"] == plan.kinds["v"] == "exact" and PHRASE in str(plan)


def test_chain_crosses_the_ridges_under_precise_data():
    model = build_factorization(MEANS["masked"])
    u = sample_chain(model, build_verified_step(model, None, PHRASE), draws=2000)["u"]
    assert az.ess(u[None, :, 0, 0]) > 400
    assert az.ess((u**2).sum(axis=(1, 2))[None]) > 200


def run_geweke_test(monkeypatch):
    """The priors are not isotropic. The moves are repeated, so that the other updates cannot hide their error."""
    monkeypatch.setattr(bilinear, "emit_attempts", lambda *args: symmetry.emit_attempts(*args[:-1], count=12))
    with pm.Model() as model:
        u, v = pm.Normal("u", [0.3, 0], [0.6, 0.8], shape=(7, 2)), pm.Normal("v", 0.2, [0.7, 0.5], shape=(2, 2))
        pm.Normal("y", u @ v.T, 1.5)
    assert_geweke(model, build_verified_step(model, None, PHRASE), draws=30_000)


def test_geweke(monkeypatch):
    run_geweke_test(monkeypatch)


def test_geweke_detects_missing_jacobian(monkeypatch):
    monkeypatch.setattr(bilinear, "_compute_log_jacobian", lambda *args: ZERO)
    with pytest.raises(AssertionError, match="standard errors"):
        run_geweke_test(monkeypatch)


@pytest.mark.parametrize(
    "compute_mean",
    [
        lambda u, v: (u @ v.T)[MASK] + u[ROWS, 0],
        lambda u, v: (u[ROWS] * v[COLUMNS]).sum(-1) * u[0, 0],
        lambda u, v: (u.ravel()[ROWS[:, None] + np.arange(2)] * v[COLUMNS]).sum(-1) + (u[ROWS] * v[COLUMNS])[:, 0],
    ],
)
def test_likelihood_that_changes_along_the_ridge_gets_no_move(compute_mean):
    assert PHRASE not in str(pg.explain(build_factorization(compute_mean)))


def test_columns_with_unequal_weights_are_only_rescaled_together():
    model = build_factorization(lambda u, v: (u[ROWS] * v[COLUMNS] * np.array([1, 3])).sum(-1))
    graph = Lowering(model).graph
    assert {product.rank for product in bilinear.find_bilinear_products(graph, graph.positions)} == {1}
    build_verified_step(model, None, PHRASE)
