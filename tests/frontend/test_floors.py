import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs.planner import schedule as planning
from tests.statistics import assert_same_distribution, sample_chain

SHAPE, COUNT = 0.004, 13
Y = np.full(COUNT, 0.4)  # the elements are exchangeable, so their chains can be pooled


def build_normal_gamma_model(centered):
    with pm.Model() as model:
        sd = pm.Gamma("variance", SHAPE, 0.2, shape=COUNT) ** 0.5
        b = pm.Normal("b", 0, sd) if centered else sd * pm.Normal("b", shape=COUNT)
        pm.Normal("y", b, 0.6, observed=Y)
    return model


def assert_correct_variances(centered):
    draws = sample_chain(build_normal_gamma_model(centered), draws=200_000, idata_kwargs={"include_transformed": True})[
        "variance_log__"
    ]
    logs = stats.loggamma(SHAPE).rvs(400_000, random_state=np.random.default_rng(0)) - np.log(0.2)
    weights = stats.norm.pdf(Y[0], 0, np.sqrt(0.36 + np.exp(logs)))
    assert_same_distribution({"x": draws.T.ravel()}, {"x": logs}, weights)
    assert draws.min() < -1000


@pytest.mark.parametrize("centered", [True, False])
def test_variances_below_float64_range_are_sampled(centered):
    assert_correct_variances(centered)


def test_tiny_variances_fail_without_scale_clamping(monkeypatch):
    monkeypatch.setattr(planning, "clamp_scales", lambda graph, owned: graph)
    with pytest.raises((AssertionError, pg.InvalidModelError)):
        assert_correct_variances(centered=True)


def test_diffuse_precision_prior_remains_conjugate():
    with pm.Model():
        b = pm.Normal("b", 0, tau=pm.Gamma("precision", 0.001, 0.001, shape=COUNT))
        pm.Normal("y", b, 0.6, observed=Y)
        assert pg.explain().kinds["precision"] == "exact"


def test_laplace_scales_are_clamped():
    with pm.Model() as model:
        b = pm.Laplace("b", 0, pm.HalfCauchy("overall", 0.3) * pm.Gamma("local", SHAPE, 0.5, shape=COUNT))
        pm.Normal("y", b, 0.6, observed=Y)
    draws = sample_chain(model, draws=10_000)
    assert draws["local"].min() == 0 and np.isfinite(draws["b"]).all()
