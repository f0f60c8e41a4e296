import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

import pymc_gibbs as pg
from tests.statistics import assert_same_distribution, build_verified_step, sample_chain

V = np.array([[0.8, 0.3, -0.2], [0.3, 0.5, 0.1], [-0.2, 0.1, 1.2]])
DATA, MEAN = np.random.default_rng(0).normal(0.5, 1.3, (4, 3)), np.array([0.3, -0.4, 1.0])


def draw_posterior(rows):
    scale = linalg.inv(linalg.inv(V) + (rows - MEAN).T @ (rows - MEAN))
    return stats.wishart.rvs(5 + len(rows), scale, 50_000, np.random.default_rng(len(rows)))


@pytest.mark.parametrize("parameterization", [lambda w: {"tau": w}, lambda w: {"cov": pt.linalg.inv(w)}])
def test_precision_matrix_matches_closed_form_posterior(parameterization):
    with pm.Model() as model:
        pm.MvNormal("y", MEAN, **parameterization(pm.Wishart("W", 5, V)), observed=DATA)
    build_verified_step(model, {"W": "exact"})
    assert_same_distribution(sample_chain(model, pg.WishartGibbs(["W"], model=model)), {"W": draw_posterior(DATA)})


def test_indexed_precision_matrices_including_unused():
    with pm.Model() as model:
        pm.MvNormal("y", MEAN, tau=pm.Wishart("W", 5, V, size=3)[[0, 2, 2, 2]], observed=DATA)
    expected = np.stack([draw_posterior(DATA[:1]), draw_posterior(DATA[:0]), draw_posterior(DATA[1:])], axis=1)
    assert_same_distribution(sample_chain(model, pg.WishartGibbs(["W"], model=model)), {"W": expected})


def test_mean_and_precision_updates_preserve_joint_distribution():
    with pm.Model() as model:
        precision = pm.Wishart("W", 5, V)
        pm.MvNormal("y", pm.MvNormal("mu", MEAN, tau=1.5 * precision), tau=precision, shape=(2, 3))
    rng, matrices = np.random.default_rng(1), draw_posterior(DATA[:0])
    noise = np.einsum("nij,knj->kni", np.linalg.cholesky(np.linalg.inv(matrices)), rng.normal(size=(3, 50_000, 3)))
    mu = MEAN + noise[0] / 1.5**0.5
    steps = [build_verified_step(model, {"W": "exact", "mu": "exact"}), pg.GaussianGibbs(["y"], model=model)]
    assert_same_distribution(
        sample_chain(model, steps), {"W": matrices, "mu": mu, "y": (mu + noise[1:]).swapaxes(0, 1)}
    )
