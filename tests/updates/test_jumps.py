"""Joint moves of a model indicator and the parameters that it switches."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.statistics import assert_geweke, assert_matches_distribution, build_verified_step, sample_chain


def test_indicator_mixes_between_regressions_with_wide_priors():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(60, 3))
    designs = [design, design + rng.normal(0, 0.03, design.shape), 2 * design[:, ::-1]]
    y, prior = rng.normal(design @ [1, -2, 0.5], 0.7), np.array([0.1, 0.2, 0.7])
    with pm.Model() as model:
        means = pt.stack([x @ pm.Normal(f"b{k}", 0, 100, shape=3) for k, x in enumerate(designs)])
        pm.Normal("y", means[pm.Categorical("m", prior)], 0.7, observed=y)
    evidences = [stats.multivariate_normal(cov=100**2 * x @ x.T + 0.7**2 * np.eye(60)).logpdf(y) for x in designs]
    expected = stats.rv_discrete(values=(range(3), special.softmax(np.log(prior) + evidences)))
    assert_matches_distribution(sample_chain(model, draws=10_000)["m"], expected())


def test_jumps_between_constrained_parameters_keep_prior():
    with pm.Model() as model:
        m = pm.DiscreteUniform("m", 1, 2)
        scale, weights = pm.Gamma("scale", 3 * m, 4), pm.Dirichlet("weights", [2, 1.5, 3])
        effect = pm.Normal("effect", 0.5, scale * m)
        pm.Normal("y", pt.switch(m > 1, effect, 3 * weights[0]), 0.9, shape=2)
    assert_geweke(model, build_verified_step(model, None, "for each value of m"))
