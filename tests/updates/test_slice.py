import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from scipy import stats

from tests.statistics import (
    assert_correct_posterior,
    assert_geweke,
    assert_matches_distribution,
    assert_same_distribution,
    build_verified_step,
    sample_chain,
    sample_weighted_prior,
)


@wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar], infer_shape=lambda *_: [()])
def python_arcsinh(x):
    return np.asarray(np.arcsinh(x))


X = np.array([-0.8, 0.3, 1.4])


def add_poisson_outcome(log_rate):
    return pm.Poisson("y", pt.exp(log_rate))


def add_coupled_neighbors():
    x = pm.Normal("x", 0.1, 0.5, shape=14)
    return add_poisson_outcome(x[1:] - 0.8 * x[:-1])


MOVES = {
    "real": (lambda: add_poisson_outcome(pm.Normal("x", 0.4, 0.8) * X), "slice"),
    "positive": (lambda: pm.Gamma("y", pm.LogNormal("x", 0.6, 0.5), 1.5, shape=2), "slice"),
    "interval": (lambda: add_poisson_outcome(pm.Uniform("x", -1, 2) * X), "slice"),
    "bounded above": (lambda: add_poisson_outcome(pm.TruncatedNormal("x", 0.4, 0.8, upper=0.7) * X), "slice"),
    "circular": (lambda: pm.Normal("y", pt.cos(pm.VonMises("x", 2.5, 1.3)), 0.7), "slice"),
    "Python callback": (lambda: pm.Normal("y", python_arcsinh(pm.Normal("x", 0.4, 1.8)), 1.2), "slice"),
    "tuned directions": (
        lambda: add_poisson_outcome(pm.Normal("x", 0.2, 0.7) + pm.Gamma("b", 3, 5) * X),
        "2 tuned directions",
    ),
    "elementwise": (lambda: add_poisson_outcome(pm.Normal("x", 0.2, np.linspace(0.2, 1, 14))), "element by element"),
    "graph coloring": (add_coupled_neighbors, "element by element"),
    "integer": (lambda: pm.Normal("y", pm.Poisson("x", 3.5), 2.2), "integer slice"),
    "integers": (lambda: pm.Poisson("y", 0.5 * pm.Geometric("x", [0.3, 0.6])), "integer slice, element by element"),
    "large integer range": (lambda: pm.Normal("y", pm.DiscreteUniform("x", -(10**8), 10**8), 5e7), "too large"),
    "simplex": (lambda: pm.Normal("y", pm.Dirichlet("x", [0.7, 2, 1.4]) @ X, 0.4), "2 tuned directions"),
    "rows of simplices": (lambda: pm.Normal("y", pm.Dirichlet("x", [0.7, 2, 1.4], shape=(2, 3)) @ X, 0.4), "4 tuned"),
}


@pytest.mark.parametrize("name", MOVES)
def test_slice_moves_preserve_joint_distribution(disable_nuts, disable_split_hmc, name):
    build, text = MOVES[name]
    with pm.Model() as model:
        build()
    assert_geweke(
        model, build_verified_step(model, {"x": "slice"}, text), draws=16_000 if name == "Python callback" else 40_000
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.Uniform("y", 0, pm.Pareto("x", 2.5, 1.5, initval=3), observed=[0.6, 2.3]),
        lambda: pm.Poisson("y", pm.Normal("x", 0.5, 1.5), observed=[0, 1]),
        lambda: pm.Binomial("y", pm.Poisson("x", 5.5, initval=9), pm.Beta("p", 2, 3), observed=[4, 1, 2]),
        lambda: pm.TruncatedNormal("y", pm.Normal("x", 0.5, 1.5), pm.Gamma("s", 4, 3), lower=0, observed=[0.2, 1.4]),
    ],
)
def test_support_bounded_by_data(build):
    with pm.Model() as model:
        build()
    assert_correct_posterior(model, build_verified_step(model, None, "slice"))


def test_fitted_proposals_on_skewed_posterior():
    """Long tuning on a nearly Gaussian target of several dimensions enables the independence proposals."""
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("x", 0.2, 0.8, shape=3) @ np.vander(X).T) + pm.Gamma("floor", 3, 4)
        pm.Poisson("y", rate, observed=[0, 2, 5])
    step = build_verified_step(model, None, "4 tuned directions")
    assert_same_distribution(sample_chain(model, step, 100_000, tune=3000), *sample_weighted_prior(model, 400_000))


def test_narrow_target_with_large_offset():
    with pm.Model() as model:
        pm.Logistic("x", 1e4, 1e-4)
    x = (sample_chain(model)["x"] - 1e4) / 1e-4
    assert_matches_distribution(x, stats.logistic())


def test_joint_proposals_for_scales_near_zero():
    with pm.Model() as model:
        first_scale, second_scale = pm.HalfNormal("one", 0.7), pm.Exponential("other", 1.6)
        pm.Normal("y", 0, pm.math.sqrt(1.3 + first_scale**2 + second_scale**2), observed=[0.4, -1.1, 0.9])
    assert_correct_posterior(model, build_verified_step(model, None, "slice along 2 tuned directions"))
