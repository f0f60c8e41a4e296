"""Models that a Python loop builds, each as a function of its iteration count."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

LOOPED_MODELS = {}


def register_model(define):
    def build_model(count):
        with pm.Model() as model:
            define(np.random.default_rng(0).normal(size=count).round(1))
        return model

    LOOPED_MODELS[define.__name__.removeprefix("define_")] = build_model
    return define


@register_model
def define_centered(data):
    mu, sd = pm.Normal("mu"), pm.HalfNormal("sd")
    for i, y in enumerate(data):
        pm.Normal(f"y{i}", pm.Normal(f"x{i}", mu, sd), 1, observed=y)


@register_model
def define_noncentered_ragged(data):
    mu, sd = pm.Normal("mu"), pm.HalfNormal("sd")
    for i, y in enumerate(data):
        pm.Normal(f"y{i}", mu + sd * pm.Normal(f"x{i}"), 1 + i % 2, observed=y + data[: 1 + i % 3])


@register_model
def define_random_walk(data):
    x, sd = pm.Normal("start"), pm.HalfNormal("sd")
    for i, y in enumerate(data):
        x = pm.Normal(f"x{i}", x, sd)
        pm.Normal(f"y{i}", x, 1, observed=y)


@register_model
def define_beta_binomial(data):
    a, b = pm.Exponential("a", 1), pm.Exponential("b", 1)
    for i in range(data.size):
        pm.Binomial(f"y{i}", 5, pm.Beta(f"x{i}", a, b), observed=i % 6)


@register_model
def define_gamma_poisson(data):
    rate = pm.Gamma("rate", 2, 1)
    for i in range(data.size):
        pm.Poisson(f"y{i}", pm.Gamma(f"x{i}", 1.8, rate) * (1 + i % 3), observed=i % 4)


@register_model
def define_logit(data):
    beta = pm.Normal("beta", shape=2)
    for i, x in enumerate(data):
        pm.Bernoulli(f"y{i}", logit_p=pt.dot(np.array([1, x]), beta), observed=i % 2)


@register_model
def define_stacked(data):
    x = pt.stack([pm.Beta(f"x{i}", 2 + i % 3, 2) for i in range(data.size)])
    pm.Binomial("y", 4, x[np.arange(2 * data.size) % data.size], observed=np.arange(2 * data.size) % 5)


@register_model
def define_summed(data):
    sd = pm.HalfNormal("sd")
    mu = sum(pm.Normal(f"x{i}", 0, sd) * np.cos(i + np.arange(5)) for i in range(data.size))
    pm.Normal("y", mu, 1, observed=data[:5])


@register_model
def define_potential(data):
    x = pt.stack([pm.Normal(f"x{i}", 1, 2) for i in range(data.size)])
    pm.Potential("y", -((x - data) ** 2).sum())


@register_model
def define_bilinear(data):
    for i, y in enumerate(data):
        pm.Normal(f"y{i}", pm.Normal(f"x{i}") * pm.Normal(f"w{i}"), 1, observed=y)


@register_model
def define_labels(data):
    mu = pm.Normal("mu", [-1, 1], 1)
    for i, y in enumerate(data):
        pm.Normal(f"y{i}", mu[pm.Categorical(f"x{i}", [0.3, 0.7])], 1, observed=y)


@register_model
def define_dirichlet(data):
    for i in range(data.size):
        pm.Multinomial(f"y{i}", 4, pm.Dirichlet(f"x{i}", np.full(3, 2.0 + i % 2)), observed=[i % 3, 1, 3 - i % 3])


@register_model
def define_diffuse_scale(data):
    tau = pm.Gamma("tau", 0.001, 0.001)
    for i, y in enumerate(data):
        pm.Normal(f"y{i}", pm.Normal(f"x{i}", 0, tau=tau), 1, observed=y)
