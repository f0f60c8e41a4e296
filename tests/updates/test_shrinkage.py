import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_gibbs.ir.expr import ZERO
from pymc_gibbs.ir.functions import log
from pymc_gibbs.updates.shrinkage import coefficients as shrinkage
from pymc_gibbs.updates.shrinkage import interweaving
from tests.statistics import assert_correct_posterior, assert_geweke, build_verified_step

pytestmark = pytest.mark.usefixtures("disable_nuts")

X = np.random.default_rng(2).normal(0.4, 0.7, (5, 3))
EFFECTS = {
    "product": lambda g: g * pm.Normal("b", 0.4, 1.3, shape=3),
    "switch": lambda g: pt.switch(g, pm.Normal("b", 0.4, 1.3, shape=3), 0),
    "prior scale": lambda g: pm.Normal("b", 0, pt.switch(g, 1.5, 0.1)),
    "prior mean and scale": lambda g: pm.Normal("b", 0.8 * g, 0.2 + g * pm.Gamma("slab", 4, 3)),
    "non-centered": lambda g: g * pm.Normal("b", shape=3) * pm.HalfNormal("slab", 1.3),
    "Laplace slab": lambda g: g * pm.Laplace("b", 0, 0.9, shape=3),
}
OUTCOMES = {
    "Normal": lambda eta, **y: pm.Normal("y", eta, pm.Gamma("noise", 6, 4), **y),
    "logit": lambda eta, **y: pm.Bernoulli("y", logit_p=eta, **y),
    "probit": lambda eta, **y: pm.Bernoulli("y", pm.math.invprobit(eta), **y),
    "StudentT": lambda eta, **y: pm.StudentT("y", nu=pm.Gamma("nu", 9, 2), mu=eta, sigma=pm.Gamma("noise", 6, 4), **y),
}


def build_selection_model_and_step(effects, outcome, **y):
    with pm.Model() as model:
        g = pm.Bernoulli("g", pm.Beta("p", 2, 3), shape=3)
        OUTCOMES[outcome](pm.Normal("a", 0.2, 0.8) + X @ EFFECTS[effects](g), **y)
    return model, build_verified_step(model, None, "Bernoulli, each with its element of b integrated out")


@pytest.mark.parametrize("effects", EFFECTS)
def test_selection_parameterizations_preserve_joint_distribution(effects):
    assert_geweke(*build_selection_model_and_step(effects, "Normal"))


@pytest.mark.parametrize("outcome", ["Normal", "logit", "StudentT"])
def test_local_scales_with_coefficients_integrated_out(outcome):
    design = np.random.default_rng(0).normal(0, 0.4, (6, 13))
    with pm.Model() as model:
        b = pm.Normal("z", shape=13) * pm.Gamma("overall", 5, 6) * pm.HalfStudentT("local", nu=5, sigma=0.8, shape=13)
        OUTCOMES[outcome](design @ b)
    assert_geweke(model, build_verified_step(model, None, "each with its element of z integrated out"))


SCALE_PRIORS = {
    "sd times sd": lambda s: pm.Normal("b", 0, s * pm.Gamma("local", 4, 5, shape=13)),
    "sd times variance": lambda s: pm.Normal("b", 0, s * pm.Gamma("local", 4, 5, shape=13) ** 0.5),
    "sd over precision": lambda s: pm.Normal("b", 0, tau=pm.Gamma("local", 4, 3, shape=13) / s**2),
    "scale of the sds": lambda s: pm.Normal("b", 0, pm.HalfNormal("local", 1.4 * s, shape=13)),
    "rate of the variances": lambda s: pm.Normal("b", 0, pm.Exponential("local", 2 * s**2, shape=13) ** 0.5),
    "Laplace": lambda s: pm.Laplace("b", 0, s * pm.Gamma("local", 4, 5, shape=13)),
    "also in a potential": lambda s: pm.Normal("b", 0, s * pm.Gamma("local", 4, 5, shape=13)) + add_linear_potential(s),
    "regularized": lambda s: pm.Normal("b", 0, regularize_scale(s * pm.Gamma("local", 4, 5, shape=13))),
    "nonzero mean": lambda s: pm.Normal("b", 0.7, s * pm.Gamma("local", 4, 5, shape=13)),
    "with a column of zeros": lambda s: pm.Normal("b", 0, s * pm.Gamma("local", 4, 5, shape=13)) * np.arange(13) / 6,
}


def regularize_scale(sd):
    slab = pm.InverseGamma("slab", 5, 6)
    return sd * pt.sqrt(slab / (slab + sd**2))


def add_linear_potential(s):
    pm.Potential("tilt", -0.7 * s)
    return 0


def build_shrinkage_model_and_step(scale_prior):
    with pm.Model() as model:
        b = SCALE_PRIORS[scale_prior](pm.Gamma("overall", 5, 6))
        pm.Normal("y", np.random.default_rng(0).normal(0, 0.4, (6, 13)) @ b, 1.3)
    return model, build_verified_step(model, None, "interwoven with overall")


@pytest.mark.parametrize("scale_prior", SCALE_PRIORS)
def test_local_and_global_scales_are_interwoven(scale_prior):
    assert_geweke(*build_shrinkage_model_and_step(scale_prior))


def test_interweaving_without_jacobian_is_detected(monkeypatch):
    monkeypatch.setattr(interweaving, "log", lambda x: ZERO)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_geweke(*build_shrinkage_model_and_step("sd times sd"))


def test_interweaving_with_rescaling_jacobian_is_detected(monkeypatch):
    monkeypatch.setattr(interweaving, "_compute_log_jacobian", lambda local, scale, root: log(local) + log(scale))
    with pytest.raises(AssertionError, match="standard errors"):
        assert_geweke(*build_shrinkage_model_and_step("sd times sd"))


def test_metropolis_step_without_proposal_density_is_detected(monkeypatch):
    metropolis = shrinkage._build_metropolis_move
    monkeypatch.setattr(
        shrinkage, "_build_metropolis_move", lambda structure, proposal, *_: metropolis(structure, proposal)
    )
    with pytest.raises(AssertionError, match="standard errors"):
        assert_geweke(*build_shrinkage_model_and_step("sd times sd"))


def test_local_scales_without_power_law_are_sampled():
    with pm.Model() as model:
        b = pm.Normal("b", 0, pm.Gamma("overall", 5, 6) * pt.log1p(pm.Gamma("local", 4, 3, shape=13)))
        pm.Normal("y", np.random.default_rng(0).normal(0, 0.4, (6, 13)) @ b, 1.3)
    assert_geweke(model, build_verified_step(model, None, "each with its element of b integrated out"))


def test_scale_shared_with_likelihood_is_not_interwoven():
    with pm.Model() as model:
        noise = pm.HalfNormal("noise", 1.5)
        b = pm.Normal("b", 0, noise * pm.HalfCauchy("local", 0.6, shape=13))
        pm.Normal("y", np.random.default_rng(0).normal(0, 0.4, (6, 13)) @ b, noise)
    assert "interwoven" not in str(build_verified_step(model, None, "each with its element of b integrated out").plan)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_selection_posterior_for_each_likelihood(outcome):
    assert_correct_posterior(
        *build_selection_model_and_step("product", outcome, observed=[1, 0, 1, 1, 0]), count=300_000, draws=60_000
    )
