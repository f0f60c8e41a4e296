"""Labels with their Dirichlet and Beta weights integrated out."""

import itertools

import numpy as np
import pymc as pm
from scipy import special

import pymc_gibbs as pg
from pymc_gibbs import config
from tests.statistics import assert_correct_posterior, build_verified_step, sample_chain
from tests.updates.enumerated import assert_exact_marginals

DOCUMENTS, WORDS = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([0, 1, 0, 2, 1, 3, 0])


def test_sparse_topic_model_matches_enumeration():
    topic_prior, word_prior = np.array([0.3, 0.8]), 0.002
    with pm.Model() as model:
        topic = pm.Categorical("topic", pm.Dirichlet("theta", topic_prior, shape=(3, 2))[DOCUMENTS])
        pm.Categorical("word", pm.Dirichlet("phi", np.full((2, 200), word_prior))[topic], observed=WORDS)
    states = np.array(list(itertools.product([0, 1], repeat=WORDS.size)))
    one_hot = np.eye(2)[states]
    tables = topic_prior + np.eye(3)[DOCUMENTS].T @ one_hot, word_prior + one_hot.mT @ np.eye(200)[WORDS]
    log_weights = sum((special.gammaln(x).sum(-1) - special.gammaln(x.sum(-1))).sum(-1) for x in tables)
    draws = sample_chain(model, draws=10_000, var_names=["topic"])["topic"]
    assert_exact_marginals([draws], states, special.softmax(log_weights))


def test_binary_classes_match_enumeration(monkeypatch):
    monkeypatch.setattr(config, "MAX_MARGINALIZED_SUPPORT", 0)
    y = np.array([[3, 0], [2, 1], [0, 2], [3, 1]])
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 2, 0.7), shape=4)
        pm.Binomial("y", 3, pm.Beta("p", 0.8, 1.5, shape=(2, 2))[z], observed=y)
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    members = np.eye(2)[states].mT
    log_weights = special.betaln(2 + states.sum(1), 4.7 - states.sum(1))
    log_weights += special.betaln(0.8 + members @ y, 1.5 + members @ (3 - y)).sum((1, 2))
    draws = sample_chain(model, build_verified_step(model, {"z": "exact"}, "values, with"), 10_000)
    assert_exact_marginals([draws["z"]], states, special.softmax(log_weights))


def test_classes_with_hyperparameter_match_importance_sampling(monkeypatch):
    def build_model(add_weights):
        with pm.Model() as model:
            z = pm.Categorical("z", [0.2, 0.5, 0.3], shape=3)
            pm.Categorical("y", add_weights(pm.Gamma("a", 6, 3))[z], observed=[2, 2, 0])
        return model

    def add_normalized_gammas(a):  # whose prior is much quicker to draw
        gammas = pm.Gamma("gammas", a, 1, shape=(3, 3))
        return pm.Deterministic("p", gammas / gammas.sum(1, keepdims=True))

    monkeypatch.setattr(config, "MAX_MARGINALIZED_SUPPORT", 0)
    model = build_model(lambda a: pm.Dirichlet("p", a * np.ones((3, 3))))
    step = build_verified_step(model, {"z": "exact"}, "values, with")
    assert_correct_posterior(model, step, build_model(add_normalized_gammas), count=50_000, draws=15_000)


def test_weights_with_many_counts_are_not_integrated_out():
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=500)
        pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=(3, 10))[z], observed=np.eye(500, 10))
    assert "integrated" not in str(pg.explain(model))
