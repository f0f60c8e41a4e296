"""Discrete variables and the latent labels of mixtures."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms

import pymc_gibbs as pg
from tests.statistics import assert_correct_posterior, assert_geweke, build_verified_step

Y = np.array([-1.2, 0.3, 2.1, 1.7])
COV = np.array([[1.5, 0.5], [0.5, 0.9]])


def add_markov_chain():
    z = pm.Bernoulli("z", 0.4, shape=4)
    pm.Potential("ties", 0.9 * pt.eq(z[1:], z[:-1]))
    return pm.Normal("y", 1.5 * z, 1.2, observed=Y)


LABELS = {
    "Bernoulli": lambda: pm.Normal("y", 2 * pm.Bernoulli("z", [0.2, 0.5, 0.6, 0.9]), 1.3, observed=Y),
    "Categorical": lambda: pm.Normal(
        "y", pt.constant([-1, 0.5, 2.0])[pm.Categorical("z", [0.2, 0.0, 0.8], shape=4)], 1.3, observed=Y
    ),
    "DiscreteUniform": lambda: pm.Normal("y", pm.DiscreteUniform("z", -2, 3), 2.5, observed=Y),
    "different ranges": lambda: pm.Normal("y", pm.DiscreteUniform("z", [-2, 0, 1, 1], [0, 3, 1, 4]), 1.5, observed=Y),
    "Binomial": lambda: pm.Poisson("y", 0.5 + pm.Binomial("z", [6, 2], 0.3), observed=[4, 0]),
    "thinned Binomial": lambda: pm.Binomial("y", pm.Binomial("z", 9, 0.6), 0.4, observed=[3, 1]),
    "neighbors": add_markov_chain,
    "all coupled": lambda: pm.Normal("y", pm.Bernoulli("z", 0.4, shape=4).sum(), 0.9, observed=2.7),
    "nested labels": lambda: pm.Normal(
        "y",
        pm.Categorical("z", pt.constant([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])[pm.Bernoulli("g", 0.3, shape=4)]),
        1.1,
        observed=Y,
    ),
    "Poisson size": lambda: pm.Binomial("y", pm.Poisson("z", [6.5, 2], initval=[9, 9]), [0.3, 0.6], observed=[4, 0]),
}


@pytest.mark.parametrize("name", LABELS)
def test_discrete_variables(name):
    with pm.Model() as model:
        LABELS[name]()
    build_verified_step(model, {"z": "exact"})
    assert_correct_posterior(model, pg.DiscreteGibbs(model.free_RVs, model=model))


def test_childless_count_uses_centered_parents():
    with pm.Model() as model:
        eta = pm.Normal("a", 0.3, 0.7) + pm.HalfNormal("s", 0.8) * pm.Normal("z", shape=2)
        pm.Poisson("count", pt.exp(eta))
        pm.Binomial("share", 6, pt.sigmoid(eta))
    assert_correct_posterior(model, build_verified_step(model, {"count": "exact", "share": "exact"}), draws=100_000)


def test_dynamically_indexed_components_including_empty():
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", [0.7, 1, 2, 1.5, 0.8]), shape=3)
        pm.Normal("y", pm.Normal("mu", 0.5, 1.3, shape=5)[z], tau=pm.Gamma("tau", 3, 4, shape=5)[z])
    assert_geweke(model, build_verified_step(model, dict.fromkeys(["z", "w", "mu", "tau"], "exact")))


def test_dynamically_indexed_regressions():
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("p", 2, 3), shape=4)
        pm.Normal("y", pm.Normal("a", 0.5, 1.3, shape=2)[z] + pm.Normal("b", 0, 0.8, shape=2)[z] * Y, 1.4)
    assert_geweke(model, build_verified_step(model, dict.fromkeys("zpab", "exact")))


def add_means(*shape):
    return pm.Normal("x", 0.5, 1.3, shape=shape)


def add_binary_weights():
    return pt.stack([p := pm.Beta("w", 2, 3), 1 - p])


MIXTURES = {
    "NormalMixture": lambda: pm.NormalMixture(
        "y", pm.Dirichlet("w", [1, 2, 1.5]), add_means(3), tau=pm.Gamma("tau", 3, 3, shape=3), observed=Y
    ),
    "[p, 1 - p]": lambda: pm.Mixture(
        "y", add_binary_weights(), [pm.Normal.dist(add_means(), 0.8), pm.Normal.dist(0, 2)], observed=Y
    ),
    "components of different families": lambda: pm.Mixture(
        "y",
        add_binary_weights(),
        [pm.Normal.dist(add_means(), 0.8), pm.Exponential.dist(pm.Gamma("r", 2, 3))],
        observed=Y,
    ),
    "StudentT components": lambda: pm.Mixture(
        "y", add_binary_weights(), pm.StudentT.dist(4, mu=add_means(2), sigma=0.8), observed=Y
    ),
    "Poissons": lambda: pm.Mixture(
        "y", add_binary_weights(), pm.Poisson.dist(pm.Gamma("x", 2, [1, 0.5])), observed=[0, 6, 1]
    ),
    "MvNormals": lambda: pm.Mixture(
        "y", add_binary_weights(), pm.MvNormal.dist(add_means(2, 2), COV), observed=Y.reshape(2, 2)
    ),
    "list of MvNormals": lambda: pm.Mixture(
        "y",
        add_binary_weights(),
        [pm.MvNormal.dist(add_means(2), COV), pm.MvNormal.dist(np.ones(2), 2 * COV)],
        observed=Y.reshape(2, 2),
    ),
    "ZeroInflatedPoisson": lambda: pm.ZeroInflatedPoisson(
        "y", pm.Beta("w", 2, 3), pm.Gamma("x", 2, 1.5), observed=[0, 3, 0, 1]
    ),
    "ZeroInflatedBinomial": lambda: pm.ZeroInflatedBinomial(
        "y", pm.Beta("w", 2, 3), 4, pm.Beta("x", 2, 1.5), observed=[0, 3, 0, 1]
    ),
    "ZeroInflatedNegativeBinomial": lambda: pm.ZeroInflatedNegativeBinomial(
        "y", pm.Beta("w", 2, 3), mu=pt.exp(add_means()), alpha=2.5, observed=[0, 3, 0, 1]
    ),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_mixture_matches_marginal_likelihood(name):
    with pm.Model() as model:
        MIXTURES[name]()
    assert_correct_posterior(model, build_verified_step(model))
    assert_correct_posterior(model, [pg.Gibbs([rv], sweeps=1, model=model) for rv in model.free_RVs])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_value_moves_between_disjoint_components():
    with pm.Model() as model:
        pm.Mixture(
            "y",
            add_binary_weights(),
            pm.Uniform.dist([0, 1], [1, 3]),
            observed=np.array([0.5, np.nan]),
            default_transform=None,
        )
    with pm.Model() as reference_model:
        pm.Categorical("first", w := add_binary_weights(), observed=0)
        z = pm.Categorical("z", w, shape=1)
        pm.Uniform("y_unobserved", z, 1 + 2 * z)
    assert_correct_posterior(model, reference_model=reference_model)


def test_mixture_prior():
    centers, scales = pt.constant([-1.0, 2.0]), pt.constant([0.6, 1.5])
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("x", add_binary_weights(), centers, scales, shape=2), 1.2, observed=Y[1:3])
    with pm.Model() as reference_model:
        z = pm.Categorical("z", add_binary_weights(), shape=2)
        pm.Normal("y", pm.Normal("x", centers[z], scales[z]), 1.2, observed=Y[1:3])
    assert_correct_posterior(model, build_verified_step(model), reference_model)


MARGINALIZED = {
    "implicit labels": lambda: pm.Mixture(
        "y", add_binary_weights(), pm.Poisson.dist(pm.Gamma("x", 3, [2, 0.7])), observed=[0, 6, 1]
    ),
    "explicit labels": lambda: pm.Normal(
        "y", add_means(2)[pm.Categorical("z", add_binary_weights(), shape=4)], pm.Gamma("s", 5, 4), observed=Y
    ),
}


@pytest.mark.parametrize("name", MARGINALIZED)
def test_parameters_with_labels_marginalized(name):
    with pm.Model() as model:
        MARGINALIZED[name]()
    assert_correct_posterior(
        model,
        build_verified_step(model, None, "with z integrated" if "z" in model else "of y integrated"),
        count=200_000,
    )


def test_marginal_includes_unlabeled_rows():
    with pm.Model() as model:
        mu = add_means(2)
        labeled = pt.concatenate([mu[pm.Bernoulli("z", 0.4, shape=2)], mu])
        pm.Normal("y", labeled, pm.Gamma("s", 5, 4), observed=[0.4, 1.6, -1.2, 2.3])
    assert_correct_posterior(model, build_verified_step(model, None, "with z integrated"), count=200_000)


def test_mixture_with_ordered_means():
    def build(**ordering):
        with pm.Model() as model:
            mu = pm.Normal("mu", 0.5, 1.5, shape=2, **ordering)
            pm.NormalMixture("y", pm.Dirichlet("w", [1.5, 2.5]), mu, pm.Gamma("s", 4, 3), observed=Y)
            if not ordering:
                pm.Potential("order", pt.log(1.0 * (mu[0] < mu[1])))
        return model

    model = build(transform=transforms.ordered, initval=[-1, 1])
    assert_correct_posterior(model, build_verified_step(model, {"mu": "augmented"}), build())
