import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr

import pymc_gibbs as pg
from pymc_gibbs.ir.expr import ZERO
from pymc_gibbs.updates import exchange, symmetry
from tests.statistics import assert_geweke, build_verified_step, sample_chain

PHRASE = "exchanging two components"
_HALF = np.random.default_rng(0).normal(0, np.repeat([0.5, 4], 60))
DATA = np.r_[_HALF, -_HALF]  # by symmetry, the narrow component is the first with probability 0.5


def create_locations(count=2, transform=tr.ordered):
    return pm.Normal("mu", 0, 10, shape=count, transform=transform, initval=np.linspace(-1, 1, count))


def create_scales(count=2):
    return pm.Gamma("sigma", 2, 1, shape=count)


def define_separate_scales():
    p, sigma = pm.Beta("p", 2, 2), pm.Deterministic("sigma", pt.stack([pm.HalfNormal(name, 5) for name in "ab"]))
    components = [pm.Normal.dist(mu, scale) for mu, scale in zip(create_locations(), sigma, strict=True)]
    pm.Mixture("y", [p, 1 - p], components, observed=DATA)


def define_softmax():
    weights = pm.math.softmax(pm.Normal("logits", 0, 2, shape=2))
    pm.NormalMixture("y", weights, create_locations(), sigma=create_scales(), observed=DATA)


def define_categorical():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(2)), shape=DATA.size)
    pm.Normal("y", create_locations()[z], create_scales()[z], observed=DATA)


def define_bernoulli():
    z, mu, sigma = pm.Bernoulli("z", logit_p=pm.Normal("a"), shape=DATA.size), create_locations(), create_scales()
    pm.Normal("y", pt.switch(z, mu[1], mu[0]), pt.switch(z, sigma[1], sigma[0]), observed=DATA)


def define_descending():
    mu = pm.Normal("mu", 0, 10, shape=2, transform=tr.Ordered(ascending=False), initval=[1, -1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sigma=create_scales(), observed=DATA)


def define_potential():
    mu = create_locations(transform=None)
    pm.Potential("order", pt.switch(mu[1] < mu[0], -np.inf, 0))
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sigma=create_scales(), observed=DATA)


@pytest.mark.parametrize(
    "define",
    [define_separate_scales, define_softmax, define_categorical, define_bernoulli, define_descending, define_potential],
)
def test_chain_alternates_between_arrangements(define):
    with pm.Model() as model:
        define()
    sigma = sample_chain(model, build_verified_step(model, None, PHRASE), draws=2000)["sigma"]
    is_narrow_first = sigma[:, 0] < sigma[:, 1]
    batch_means = is_narrow_first.reshape(20, -1).mean(axis=1)
    assert np.count_nonzero(np.diff(is_narrow_first)) > 200
    assert abs(batch_means.mean() - 0.5) < 4.5 * batch_means.std(ddof=1) / 20**0.5


def build_geweke_model(has_labels, is_reference=False):
    """The priors of the components differ, except those of the locations, which the reference model sorts."""
    with pm.Model() as model:
        if is_reference:
            mu = pm.Deterministic("mu", pt.sort(pm.Gamma("unsorted", 2, 1.5, shape=3)))
        else:
            mu = pm.Gamma("mu", 2, 1.5, shape=3, transform=tr.ordered, initval=[1, 2, 3])
        sigma = pm.Gamma("sigma", [3, 4, 6], 3)
        if has_labels:
            v = pm.Beta("v", [1.5, 3], 2)
            z = pm.Categorical("z", pt.stack([v[0], (1 - v[0]) * v[1], (1 - v[0]) * (1 - v[1])]), shape=2)
            pm.Normal("y", mu[z], sigma[z])
        elif is_reference:
            z = pm.Categorical("z", pm.Dirichlet("w", [1, 2, 3.5]), shape=2)
            pm.Normal("y", mu[z], sigma[z])
        else:
            pm.NormalMixture("y", pm.Dirichlet("w", [1, 2, 3.5]), mu, sigma=sigma, shape=2)
    return model


def run_geweke_test(has_labels):
    """Repeat the exchange, so that the other updates cannot hide its error."""
    model = build_geweke_model(has_labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exchange, "emit_attempts", lambda *args: symmetry.emit_attempts(*args, count=6))
        step = build_verified_step(model, None, PHRASE)
        assert_geweke(model, step, reference_model=build_geweke_model(has_labels, is_reference=True))


@pytest.mark.parametrize("has_labels", [False, True])
def test_geweke(has_labels):
    run_geweke_test(has_labels)


def test_geweke_detects_missing_jacobian(monkeypatch):
    monkeypatch.setattr(exchange, "_compute_jacobian_change", lambda *args: ZERO)
    with pytest.raises(AssertionError, match="standard errors"):
        run_geweke_test(has_labels=True)


def test_constrained_parameters_move_as_a_whole():
    with pm.Model() as model:
        transitions, z = pm.Dirichlet("transitions", np.ones((2, 2))), [pm.Bernoulli("z0", 0.5)]
        for k in range(1, 4):
            z.append(pm.Categorical(f"z{k}", transitions[z[-1]]))
        z = pt.stack(z)
        pm.Normal("y", create_locations()[z], 3, observed=DATA[:4])
        pm.Categorical("x", pm.Dirichlet("emissions", np.ones((2, 3)))[z], observed=[0, 2, 2, 0])
    step = build_verified_step(model, None, PHRASE)
    assert {"transitions", "emissions"} < set(next(row for row in step.plan.rows if PHRASE in row.update).variables)
    draws = sample_chain(model, step, draws=300)
    for name in ("transitions", "emissions"):
        np.testing.assert_allclose(draws[name].sum(axis=-1), 1)


def test_ordered_cutpoints_get_no_exchange():
    with pm.Model():
        pm.OrderedLogistic("y", pm.Normal("eta") * pm.Bernoulli("z", 0.5), create_locations(), observed=[0, 1, 2, 2])
        assert PHRASE not in str(pg.explain())
