"""A rule applies to a built-in distribution or transform, and never to another class with its name."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.logprob.abstract import _logcdf, _logprob
from pytensor.tensor.random.basic import LaplaceRV, NormalRV

from pymc_gibbs.frontend.densities import Distribution
from pymc_gibbs.frontend.lowering import Lowering
from tests.frontend.oracle import assert_same_density


def compute_tempered_logp(value, mu, sigma):
    return -0.05 * ((value - mu) / sigma) ** 2


class TemperedRV(NormalRV):
    pass


class Tempered(pm.Normal):
    rv_op = TemperedRV()
    logp = compute_tempered_logp


@pytest.mark.parametrize("class_name", ["normal", "gamma", "binomial", "MixtureRV", "ordered"])
def test_custom_dist_with_builtin_name_uses_its_own_logp(class_name):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), 2.0, logp=compute_tempered_logp, class_name=class_name, observed=[5.0, 6])
    assert class_name not in {f.origin.family for f in assert_same_density(model).factors if f.origin.name == "y"}


@pytest.mark.parametrize(
    "observe",
    [
        lambda mu: Tempered("y", mu, 1, observed=[10.0]),
        lambda mu: pm.Mixture("y", [0.4, 0.6], [Tempered.dist(mu, 1), pm.Normal.dist(mu, 1)], observed=[1.0]),
        lambda mu: pm.Censored("y", Tempered.dist(mu, 1), lower=0, observed=[0.0, 2.0]),
        lambda mu: pm.RandomWalk("y", init_dist=pm.Normal.dist(), innovation_dist=Tempered.dist(mu), observed=[0.0, 2]),
    ],
)
def test_subclass_of_builtin_op_uses_its_own_logp(observe):
    with pm.Model() as model:
        observe(pm.Normal("mu"))
    assert_same_density(model)


def test_subclass_uses_builtin_rule_until_cdf_is_registered():
    class RenamedRV(NormalRV):
        name = "gamma"

    rv = RenamedRV()(0, 1, rng=pt.random.shared_rng(seed=0), return_next_rng=True)[1]
    assert Distribution(rv).family == "normal"
    _logcdf.register(RenamedRV)(lambda op, value, *inputs: -value)
    assert Distribution(rv).family == "custom gamma"


@pytest.mark.parametrize("replacement", [compute_tempered_logp, pm.Normal.logp])
def test_overridden_builtin_logp_is_used(replacement):
    original = _logprob.dispatch(LaplaceRV)
    try:

        class Replaced(pm.Laplace):
            rv_op = pm.Laplace.rv_op
            logp = replacement

        with pm.Model() as model:
            pm.Laplace("y", pm.Normal("mu"), 1, observed=[3.0])
        assert_same_density(model)
    finally:
        _logprob.register(LaplaceRV)(original)


class LogTransform(transforms.LogTransform):
    def backward(self, value, *inputs):
        return 1 + pt.exp(value)

    def forward(self, value, *inputs):
        return pt.log(value - 1)


class Ordered(transforms.Ordered):
    def log_jac_det(self, value, *inputs):
        return pt.zeros(())


@pytest.mark.parametrize("transform", [LogTransform(), Ordered(), transforms.Chain([transforms.log, Ordered()])])
def test_transform_with_overridden_method_uses_its_own_methods(transform):
    with pm.Model() as model:
        pm.Normal("x", shape=2, default_transform=transform, initval=[2.0, 3.0])
    assert len(Lowering(model).jacobian_graphs) == 1
    assert_same_density(model)


def test_transform_subclass_with_builtin_methods_keeps_its_rule():
    class UnitInterval(transforms.Interval):
        def __init__(self):
            super().__init__(0, 1)

    with pm.Model() as model:
        pm.Normal("x", default_transform=UnitInterval(), initval=0.5)
    assert_same_density(model)


BROADCAST_OBSERVATIONS = {
    "normal": lambda a: pm.Normal("y", a, observed=[2.0], shape=3),
    "dims": lambda a: pm.Poisson("y", pt.exp(a), observed=[[2], [1]], dims=("pair", "triple")),
    "no rule": lambda a: pm.Gumbel("y", a, 1, observed=[2.0], size=3),
    "custom": lambda a: pm.CustomDist("y", a, 2.0, logp=compute_tempered_logp, observed=[2.0], shape=3),
    "mvnormal": lambda a: pm.MvNormal("y", a, np.eye(2) + 1, observed=[[2.0, 1]], size=3),
    "dirichlet": lambda a: pm.Dirichlet("y", pt.exp(a) * np.ones(2), observed=[[0.2, 0.8]], size=3),
    "multinomial": lambda a: pm.Multinomial("y", 3, pm.math.softmax(a * np.arange(2)), observed=[[2, 1]], size=3),
    "wishart": lambda a: pm.Wishart("y", 4, pt.exp(a) * np.eye(2), observed=[np.eye(2)], size=3),
    "mixture": lambda a: pm.NormalMixture("y", [0.3, 0.7], a * np.arange(2), observed=[2.0], shape=3),
    "zero-inflated": lambda a: pm.ZeroInflatedPoisson("y", 0.3, pt.exp(a), observed=[0], shape=3),
    "hurdle": lambda a: pm.HurdleGamma("y", 0.3, pt.exp(a), 1, observed=[1.0], shape=3),
    "truncated": lambda a: pm.Truncated("y", pm.Laplace.dist(a, 1), lower=0, observed=[2.0], shape=3),
    "censored": lambda a: pm.Censored("y", pm.Normal.dist(a, 1), upper=2, observed=[2.0], shape=3),
    "walk": lambda a: pm.GaussianRandomWalk("y", a, init_dist=pm.Normal.dist(a), observed=[[1.0, 3]], shape=(3, 2)),
    "ar": lambda a: pm.AR("y", a[None], init_dist=pm.Normal.dist(a), observed=[[1.0, 3]], shape=(3, 2)),
}


@pytest.mark.parametrize("name", BROADCAST_OBSERVATIONS)
def test_observed_value_is_broadcast_as_in_pymc(name):
    with pm.Model(coords={"pair": range(2), "triple": range(3)}) as model:
        BROADCAST_OBSERVATIONS[name](pm.Normal("a"))
    assert_same_density(model)
