"""Counts that are tied by a sum, and other constraints that are too wide for elimination."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse, stats

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.updates.discrete.constraints import compute_lattice_basis
from tests.statistics import assert_geweke, assert_matches_distribution, build_verified_step, sample_chain
from tests.updates.enumerated import assert_exact_marginals, enumerate_states

RATES = np.array([0.7, 2.0, 1.2])


def add_margins():
    z = pm.Multinomial("z", [2, 3], [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
    pm.Potential("columns", pt.log(pt.eq(z.sum(0), [2, 1, 2])))


def add_counts():
    return pm.Poisson("z", RATES)


CONSTRAINTS = {
    "observed sum": (lambda: pm.DiracDelta("y", add_counts().sum(), observed=4), range(5)),
    "weighted sum": (
        lambda: pm.Potential("y", pt.switch(pt.eq(add_counts() @ np.array([2, 3, 5]), 13), 0, -np.inf)),
        range(7),
    ),
    "narrow Normal": (lambda: pm.Normal("y", add_counts().sum(), 0.05, observed=4), range(6)),
    "both margins": (add_margins, range(4)),
    "DirichletMultinomial": (
        lambda: pm.Poisson("y", 0.5 + pm.DirichletMultinomial("z", 6, RATES), observed=[3, 0, 1]),
        range(7),
    ),
    "parity": (
        lambda: pm.Bernoulli("y", pm.Bernoulli("z", RATES / 3).sum() % 2, observed=1),
        range(2),
    ),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_lattice_moves_match_enumeration(name, monkeypatch):
    monkeypatch.setattr(config, "MAX_ELIMINATION_INDICES", 0)
    add_variables, support = CONSTRAINTS[name]
    with pm.Model() as model:
        add_variables()
    draws = sample_chain(model, build_verified_step(model, None, "several elements at once"), 40_000)
    assert_exact_marginals([draws["z"]], *enumerate_states(model, {"z": support}))


def test_rows_with_random_totals_keep_prior():
    with pm.Model() as model:
        z = pm.Multinomial("z", pm.Poisson("total", [3, 8.5]), pm.Dirichlet("w", 2 * RATES))
        pm.Normal("y", z[:, 0] + z[::-1, 1], 2.5)
    assert_geweke(model, build_verified_step(model, {"z": "slice", "total": "slice", "w": "exact"}), draws=30_000)


def test_step_size_adapts_to_large_counts():
    with pm.Model() as model:
        pm.Multinomial("z", 1_000_000, [0.2, 0.5, 0.3], shape=(2, 3))
    assert_matches_distribution(sample_chain(model)["z"][:, 1, 2], stats.binom(1_000_000, 0.3))


def test_wide_or_gate_reaches_both_outcomes():
    with pm.Model() as model:
        either = pm.Bernoulli("either", 1.0 * (pm.Bernoulli("causes", 0.03, shape=20).sum() > 0))
        pm.Bernoulli("alarm", pt.constant([0.3, 0.8])[either], observed=1)
    prior = 1 - 0.97**20
    draws = sample_chain(model, build_verified_step(model, None, "several elements at once"), 20_000)
    assert_matches_distribution(draws["either"], stats.bernoulli(0.8 * prior / (0.8 * prior + 0.3 * (1 - prior))))


def test_one_hot_labels_are_enumerated():
    with pm.Model() as model:
        z = pm.Multinomial("z", 1, pm.Dirichlet("w", 2 * RATES), shape=(2, 3))
        pm.Normal("y", z @ np.array([-1, 0.5, 2]), pm.Gamma("s", 5, 4))
    assert_geweke(
        model, build_verified_step(model, {"z": "exact", "w": "exact"}, "Categorical over 3 values"), draws=25_000
    )
    with pytest.raises(pg.InvalidModelError, match="`z`"):
        sample_chain(model, initvals={"z": [[1, 1, 0], [0, 0, 1]]})


def test_discrete_gibbs_declines_fixed_sum():
    with pm.Model() as model:
        pm.Multinomial("z", 4, [0.2, 0.5, 0.3])
    with pytest.raises(pg.NotConjugateError, match="`z` have a fixed sum"):
        pg.DiscreteGibbs("z", model=model)


@pytest.mark.parametrize("seed", range(5))
def test_basis_spans_all_integer_solutions(seed):
    equalities = np.random.default_rng(seed).integers(-3, 4, (2, 5))
    basis = compute_lattice_basis(sparse.csr_array(equalities.astype(float))).toarray()
    grid = np.indices([9] * 5).reshape(5, -1) - 4
    solutions = grid[:, ~(equalities @ grid).any(axis=0)]
    assert len(basis) == 3 and not (equalities @ basis.T).any() and solutions.shape[1] > 1
    np.testing.assert_array_equal(basis.T @ np.linalg.lstsq(basis.T, solutions)[0].round(), solutions)


def test_basis_of_dense_equalities_has_bounded_entries():
    equalities = np.random.default_rng(0).integers(0, 3, (150, 200)).astype(float)
    basis = compute_lattice_basis(sparse.csr_array(equalities))
    assert 50 < basis.shape[0] < 200 and abs(basis).max() < 1e9 and not (basis @ equalities[0]).any()
