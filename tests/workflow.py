"""Small models with known posteriors, and wrappers that give `pg.sample` and `pm.sample` the same signature."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op

import pymc_gibbs as pg

SHORT_RUN_OPTIONS = {
    "draws": 100, "tune": 50, "chains": 2, "cores": 1, "random_seed": 1,
    "progressbar": False, "compute_convergence_checks": False,
}  # fmt: skip

_rng = np.random.default_rng(0)
X = _rng.normal(size=30)
GROUP = _rng.integers(3, size=30)
Y = 1 + 2 * X + GROUP + 0.7 * _rng.normal(size=30)


def run_gibbs_sample(model, **options):
    return pg.sample(model=model, **SHORT_RUN_OPTIONS | options)


def run_gibbs_on_all_variables(model, **options):
    """Run `pg.sample` with a Gibbs step for every variable, including those that `Gibbs()` would assign to PyMC."""
    return run_gibbs_sample(model, step=pg.Gibbs(model.free_RVs, model=model), **options)


def run_pymc_sample(model, step=None, **options):
    return pm.sample(model=model, step=step or pg.Gibbs(model=model), **SHORT_RUN_OPTIONS | options)


parametrize_entry_points = pytest.mark.parametrize("sample", [run_gibbs_sample, run_pymc_sample])


def build_model(build):
    with pm.Model() as model:
        build()
    return model


def build_regression_model():
    with pm.Model(coords={"group": ["u", "v", "w"], "row": range(len(X))}) as model:
        x, group = pm.Data("x", X, dims="row"), pm.Data("g", GROUP, dims="row")
        a, b = pm.Normal("a", 1, 3, dims="group"), pm.Normal("b", 0.5, 2)
        mu = pm.Deterministic("mu", a[group] + b * x, dims="row")
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=pm.Data("observed", Y, dims="row"), dims="row")
    return model


def build_casella_george_model():
    with pm.Model() as model:
        pm.Binomial("x", 16, pm.Beta("y", 2, 4))
    return model


def add_mixture_regression(has_explicit_labels=False):
    """Add a mixture whose outcome `y` is free. With explicit labels, its prior can be drawn in batches."""
    mu = pm.Normal("a", [-1, 1.5], 0.6) + pt.tanh(pm.Normal("b", 0.3, 0.7, shape=2))
    weights, sd = pm.Dirichlet("w", [3, 2]), pm.Gamma("sd", 12, 8)
    if has_explicit_labels:
        pm.Normal("y", pt.switch(pm.Bernoulli("labels", weights[1], shape=3), mu[1], mu[0]), sd)
    else:
        pm.NormalMixture("y", weights, mu, sigma=sd, shape=3)


def compute_slope_posterior(x, y, noise=0.7):
    """Return the posterior mean and standard deviation of b ~ Normal(0.5, 2), given y ~ Normal(b x, noise)."""
    precision = 1 / 4 + x @ x / noise**2
    return (0.5 / 4 + x @ y / noise**2) / precision, precision**-0.5


def has_mean(values, expected, error=0.0):
    """Return whether (chain, draw) `values` average within 4 standard errors of `expected`, whose own is `error`."""
    values = np.asarray(values, float)
    return abs(values.mean() - expected) < 4 * np.hypot(az.mcse(values, method="mean"), error)


def has_moments(values, mean, sd):
    return has_mean(values, mean) and has_mean((values - mean) ** 2, sd**2)


def assert_moments(values, mean, sd):
    """Assert that `values` have this `mean` and `sd`, and that shifted or rescaled values would fail."""
    assert has_moments(values, mean, sd)
    assert not has_moments(values + 0.5 * sd, mean, sd)
    assert not has_moments(mean + 1.5 * (values - mean), mean, sd)


def has_same_draws(left, right):
    return left.posterior.to_dataset().equals(right.posterior.to_dataset())


def assert_close_draws(left, right, names, tolerance=1e-7):
    for name in names:
        np.testing.assert_allclose(left.posterior[name], right.posterior[name], rtol=tolerance, atol=tolerance)


def apply_python_op(function, x):
    """Apply `function` to `x` through a user-defined Op. Its class is local, so it requires cloudpickle."""

    class Opaque(Op):
        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(function(inputs[0]))

        def infer_shape(self, *arguments):
            return arguments[-1]

    return Opaque()(pt.as_tensor(x))


def build_python_op_model(function=np.tanh):
    with pm.Model() as model:
        b = pm.Normal("b", 0.5, 2)
        pm.Normal("y", apply_python_op(function, b), 0.7, observed=[0.2, 0.5])
    return model
