"""Simulated models for `scaling.py`: large, slow-mixing under augmentation, or better suited to NUTS.

Here `size` is the number of rows.
"""

import numpy as np
import pymc as pm
from scipy.special import expit

from tests.benchmarks.case import Case, Cases

CASES = Cases()


@CASES.register()
def build_regression(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, 10))
    y = rng.normal(2 + X @ rng.normal(size=10), 1.5)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 2, shape=10)
        pm.Normal("y", a + X @ b, pm.HalfNormal("sigma", 2), observed=y)
    return Case(model, ["a", "b", "sigma"], 1000)


@CASES.register()
def build_crossed(size):
    """One level for every twenty rows."""
    rng = np.random.default_rng(0)
    n_users, n_items = size // 25, size // 100
    user, item = rng.integers(n_users, size=size), rng.integers(n_items, size=size)
    y = rng.normal(3 + rng.normal(0, 0.4, n_users)[user] + rng.normal(0, 0.6, n_items)[item], 1.2)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd_u", 1), shape=n_users)
        v = pm.Normal("v", 0, pm.HalfNormal("sd_v", 1), shape=n_items)
        pm.Normal("y", pm.Normal("a", 3, 2) + u[user] + v[item], pm.HalfNormal("sigma", 2), observed=y)
    return Case(model, ["a", "sd_u", "sd_v", "sigma"], 1000)


@CASES.register()
def build_ten_components(size):
    rng = np.random.default_rng(0)
    centers = 5.0 * np.arange(10)
    y = rng.normal(rng.choice(centers, size), 1.2)
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(10))
        mu, sd = pm.Normal("mu", centers, 2), pm.HalfNormal("sd", 3, shape=10)
        pm.NormalMixture("y", w, mu, sigma=sd, observed=y)
    return Case(model, ["w", "mu", "sd"], 1000)


@CASES.register()
def build_topics(size):
    """Ten topics over 500 words, in documents of 100 words."""
    rng = np.random.default_rng(0)
    document = np.arange(size) // 100
    n_documents = document[-1] + 1
    frequencies = rng.dirichlet(np.full(10, 0.5), n_documents) @ rng.dirichlet(np.full(500, 0.1), 10)
    words = np.concatenate([rng.choice(500, 100, p=p) for p in frequencies])[:size]
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", np.full(10, 0.5), shape=(n_documents, 10))
        phi = pm.Dirichlet("phi", np.full(500, 0.1), shape=(10, 500))
        topic = pm.Categorical("topic", theta[document])
        pm.Categorical("words", phi[topic], observed=words)
    return Case(model, ["theta"], 1000)


@CASES.register("plain")
def build_rare_events(size):
    """One success in 500."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, 2))
    risk = expit(-6 + X @ [0.6, -0.4])
    y = np.zeros(size, int)
    y[rng.choice(size, size // 500, replace=False, p=risk / risk.sum())] = 1
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 2.5, shape=2)
        pm.Bernoulli("y", logit_p=a + X @ b, observed=y)
    return Case(model, ["a", "b"], 2000)


@CASES.register("plain")
def build_large_counts(size):
    """Counts in the thousands."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, 2))
    y = rng.poisson(rng.gamma(5, np.exp(8 + X @ [0.4, -0.3]) / 5))
    with pm.Model() as model:
        a, b = pm.Normal("a", 5, 5), pm.Normal("b", 0, 2, shape=2)
        pm.NegativeBinomial("y", mu=pm.math.exp(a + X @ b), alpha=pm.Exponential("alpha", 0.2), observed=y)
    return Case(model, ["a", "b", "alpha"], 2000)


@CASES.register("plain")
def build_poisson_groups(size):
    rng = np.random.default_rng(0)
    group, x = rng.integers(40, size=size), rng.normal(size=size)
    y = rng.poisson(np.exp(1 + 0.3 * x + rng.normal(0, 0.5, 40)[group]))
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 3), pm.Normal("b", 0, 2)
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 1), shape=40)
        pm.Poisson("y", pm.math.exp(a + b * x + u[group]), observed=y)
    return Case(model, ["a", "b", "sd", "u"], 4000)


@CASES.register("plain")
def build_lkj(size):
    y = np.random.default_rng(0).multivariate_normal([1, -2, 0.5, 3], 0.8 * np.eye(4) + 0.7, size)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("cov", n=4, eta=2, sd_dist=pm.Exponential.dist(0.5))
        pm.MvNormal("y", pm.Normal("mu", 0, 5, shape=4), chol=chol, observed=y)
    return Case(model, ["mu", "cov"], 4000)


@CASES.register("plain")
def build_gaussian_process(size):
    x = np.linspace(0, 10, size)
    y = np.random.default_rng(0).normal(2 * np.sin(x), 0.4)
    with pm.Model() as model:
        length, height = pm.Gamma("length", 4, 2), pm.HalfNormal("height", 3)
        process = pm.gp.Marginal(cov_func=height**2 * pm.gp.cov.ExpQuad(1, length))
        process.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("sigma", 1))
    return Case(model, ["length", "height", "sigma"], 2000)
