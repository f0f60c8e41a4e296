"""One model of independent submodels, so that NUTS compiles only once."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms

from tests.statistics import assert_same_distribution, sample_chain

SUBMODELS = ["rates", "pumps", "slopes", "binary", "robust", "mixture"]


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=24), np.arange(24) % 4
    y = 0.5 + x * np.array([0.2, 1, -0.5, 1.5])[group] + rng.normal(0, 0.8, 24)
    with pm.Model() as model:
        with pm.Model("rates"):
            p = pm.Beta("p", pm.Gamma("a", 5, 2), pm.Gamma("b", 6, 1.5), shape=4)
            pm.Binomial("y", 12, p, observed=[2, 5, 7, 3])
        with pm.Model("pumps"):
            rate = pm.Gamma("rate", 2.5, pm.Gamma("b", 3, 2), shape=3)
            pm.Poisson("y", rate * np.array([0.5, 2, 4]), observed=[2, 1, 9])
        with pm.Model("slopes"):
            root = pm.LKJCholeskyCov("root", n=2, eta=3, sd_dist=pm.Gamma.dist(4, 5), compute_corr=False)
            effects = pm.Normal("z", shape=(4, 2)) @ pm.math.expand_packed_triangular(2, root).T
            pm.Normal("y", effects[group, 0] + effects[group, 1] * x, pm.HalfNormal("noise", 1.5), observed=y)
        with pm.Model("binary"):
            b = pm.Normal("b", 0.2, 1.5, shape=2)
            pm.Bernoulli("logit", logit_p=b[0] + b[1] * x, observed=y > 0.5)
            pm.Bernoulli("probit", pm.math.invprobit(b[1] * x), observed=y > 1)
        with pm.Model("robust"):
            mean = pm.Normal("b", 0.2, 1.5) * x
            pm.StudentT("y", nu=pm.Gamma("nu", 4, 0.8), mu=mean, sigma=pm.Exponential("s", 0.7), observed=y)
        with pm.Model("mixture"):
            mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
            w = pm.Beta("w", 3, 4)
            pm.NormalMixture("y", pt.stack([w, 1 - w]), mu, pm.Gamma("s", 6, 6), observed=y + 3 * (group > 1))
        # NUTS is slow to cross into the mixture's minor mode, and its draws differ between cold and warm caches.
        nuts = pm.sample(32_000, chains=1, random_seed=0, quiet=True, nuts_sampler="pymc", target_accept=0.85)
    return sample_chain(model, draws=20_000), {name: x.values[0] for name, x in nuts.posterior.items()}


@pytest.mark.parametrize("submodel", SUBMODELS)
def test_posterior_matches_nuts(samples, submodel):
    actual, expected = samples
    assert_same_distribution(actual, {name: x for name, x in expected.items() if name.startswith(submodel)})
