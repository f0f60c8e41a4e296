"""The shapes of a mixture component's parameters, and the scope of its parameter checks."""

import numpy as np
import pymc as pm
import pytest

from pymc_gibbs.passes.compression import compress_rows
from tests.frontend.oracle import assert_same_density

DATA = np.array([0.3, 1.2, 2.0])


@pytest.mark.parametrize(
    "create_component",
    [
        lambda scale: pm.Weibull.dist(2.0, scale),
        lambda scale: pm.HalfStudentT.dist(3.0, scale),
        lambda scale: pm.Weibull.dist(scale[0], scale[1], shape=2),
        lambda scale: pm.Kumaraswamy.dist(2.0, scale),
    ],
)
def test_batched_component_with_scalar_parameter(create_component):
    with pm.Model() as model:
        pm.Mixture("y", [0.4, 0.6], create_component(pm.Gamma("scale", 2, 1, shape=2)), observed=DATA / 3)
    assert_same_density(model)


@pytest.mark.parametrize(
    "create_component",
    [
        lambda v: pm.Wald.dist(mu=v, lam=1),
        lambda v: pm.Exponential.dist(v),
        lambda v: pm.Normal.dist(0, v),
        lambda v: pm.Normal.dist(0, v + np.array([0, 2, 2])),
        lambda v: pm.Gamma.dist(2, v + np.array([0, 2, 2])),
        lambda v: pm.Logistic.dist(0, v + np.array([0, 2, 2])),
        lambda v: pm.Truncated.dist(pm.Laplace.dist(0, v + np.array([0, 2, 2])), lower=0),
    ],
)
def test_invalid_parameter_excludes_only_its_component(create_component):
    with pm.Model() as model:
        v = pm.Normal("v", 0.1, 1)
        pm.Mixture("y", [0.4, 0.6], [create_component(v), pm.Normal.dist(v, 1)], observed=DATA)
    assert_same_density(model)


def test_compression_keeps_mask_of_hurdle():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=60), rng.lognormal(size=60) * (rng.random(60) < 0.7)
    with pm.Model() as model:
        mean = pm.Normal("a", 0.5, 2) + pm.Normal("b", 0.3, 2) * x
        pm.HurdleLogNormal("y", pm.Beta("psi", 2, 3), mean, pm.HalfNormal("sigma", 2), observed=y)
    graph = assert_same_density(model, compress_rows)
    assert any(factor.row_count == 3 for factor in graph.factors)
