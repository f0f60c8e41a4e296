"""Every parameter is a free variable, so that no density term is absorbed by the additive constant."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import check_parameters

from pymc_gibbs.frontend.families import FAMILIES
from tests.frontend.oracle import assert_same_density

REALS, POSITIVES, FRACTIONS, COUNTS = [-1.3, 0.4, 2.2], [0.7, 1.9, 3.1], [0.15, 0.5, 0.8], [1, 0, 4]

NATIVE_FAMILIES = {
    "flat": (lambda m, s, r, p: (pm.Flat, {}), None),
    "half_flat": (lambda m, s, r, p: (pm.HalfFlat, {}), None),
    "uniform": (lambda m, s, r, p: (pm.Uniform, {"lower": m - 4, "upper": m + s + 4}), REALS),
    "normal": (lambda m, s, r, p: (pm.Normal, {"mu": m, "sigma": s}), REALS),
    "normal by tau": (lambda m, s, r, p: (pm.Normal, {"mu": m, "tau": s}), REALS),
    "halfnormal": (lambda m, s, r, p: (pm.HalfNormal, {"sigma": s}), POSITIVES),
    "lognormal": (lambda m, s, r, p: (pm.LogNormal, {"mu": m, "sigma": s}), POSITIVES),
    "truncated_normal": (
        lambda m, s, r, p: (pm.TruncatedNormal, {"mu": m, "sigma": s, "lower": -2 - r, "upper": 3 + p}),
        REALS,
    ),
    "truncated_normal below": (
        lambda m, s, r, p: (pm.TruncatedNormal, {"mu": m - 30, "sigma": s, "lower": -2 - r}),
        REALS,
    ),
    "truncated_normal above": (lambda m, s, r, p: (pm.TruncatedNormal, {"mu": m, "sigma": s, "upper": 3 + r}), REALS),
    "truncated_normal mixed": (
        lambda m, s, r, p: (
            pm.TruncatedNormal,
            {"mu": m, "sigma": s, "lower": [-np.inf, 0, 1], "upper": [0, np.inf, 3]},
        ),
        REALS,
    ),
    "t": (lambda m, s, r, p: (pm.StudentT, {"nu": r, "mu": m, "lam": s}), REALS),
    "cauchy": (lambda m, s, r, p: (pm.Cauchy, {"alpha": m, "beta": s}), REALS),
    "halfstudentt": (lambda m, s, r, p: (pm.HalfStudentT, {"nu": r, "sigma": s}), POSITIVES),
    "halfcauchy": (lambda m, s, r, p: (pm.HalfCauchy, {"beta": s}), POSITIVES),
    "laplace": (lambda m, s, r, p: (pm.Laplace, {"mu": m, "b": s}), REALS),
    "asymmetriclaplace": (lambda m, s, r, p: (pm.AsymmetricLaplace, {"mu": m, "b": s, "kappa": r}), REALS),
    "asymmetriclaplace by q": (lambda m, s, r, p: (pm.AsymmetricLaplace, {"mu": m, "b": s, "q": p}), REALS),
    "gamma": (lambda m, s, r, p: (pm.Gamma, {"alpha": r, "beta": s}), POSITIVES),
    "gamma by moments": (lambda m, s, r, p: (pm.Gamma, {"mu": r, "sigma": s}), POSITIVES),
    "gamma as chi-squared": (lambda m, s, r, p: (pm.ChiSquared, {"nu": s}), POSITIVES),
    "exponential": (lambda m, s, r, p: (pm.Exponential, {"lam": s}), POSITIVES),
    "invgamma": (lambda m, s, r, p: (pm.InverseGamma, {"alpha": r, "beta": s}), POSITIVES),
    "weibull": (lambda m, s, r, p: (pm.Weibull, {"alpha": r, "beta": s}), POSITIVES),
    "pareto": (lambda m, s, r, p: (pm.Pareto, {"alpha": s, "m": 0.7 * p}), POSITIVES),
    "beta": (lambda m, s, r, p: (pm.Beta, {"alpha": r, "beta": s}), FRACTIONS),
    "beta by mean": (lambda m, s, r, p: (pm.Beta, {"mu": p, "nu": s}), FRACTIONS),
    "bernoulli": (lambda m, s, r, p: (pm.Bernoulli, {"p": 0.6 * p}), [1, 0, 1]),
    "bernoulli by logit": (lambda m, s, r, p: (pm.Bernoulli, {"logit_p": m - s}), [1, 0, 1]),
    "binomial": (lambda m, s, r, p: (pm.Binomial, {"n": [3, 0, 4], "p": p}), COUNTS),
    "beta_binomial": (lambda m, s, r, p: (pm.BetaBinomial, {"n": 6, "alpha": r, "beta": s}), COUNTS),
    "negative_binomial": (lambda m, s, r, p: (pm.NegativeBinomial, {"n": s, "p": p}), COUNTS),
    "negative_binomial by mean": (lambda m, s, r, p: (pm.NegativeBinomial, {"mu": pt.exp(m), "alpha": s}), COUNTS),
    "geometric": (lambda m, s, r, p: (pm.Geometric, {"p": p}), [1, 2, 5]),
    "poisson": (lambda m, s, r, p: (pm.Poisson, {"mu": s * np.array([2.0, 0, 3])}), COUNTS),
    "discrete_uniform": (lambda m, s, r, p: (pm.DiscreteUniform, {"lower": -1, "upper": 4 + pt.floor(3 * r)}), COUNTS),
    "skewstudentt": (lambda m, s, r, p: (pm.SkewStudentT, {"a": r, "b": s, "mu": m, "sigma": p}), REALS),
    "triangular": (lambda m, s, r, p: (pm.Triangular, {"lower": -2 - r, "c": m, "upper": 3 + s}), REALS),
    "hypergeometric": (lambda m, s, r, p: (pm.HyperGeometric, {"N": 20, "k": 6 + pt.floor(3 * r), "n": 7}), COUNTS),
    "diracdelta": (lambda m, s, r, p: (pm.DiracDelta, {"c": np.array(COUNTS)}), COUNTS),
}

PYMC_FAMILIES = {
    "Logistic": (lambda m, s, r, p: (pm.Logistic, {"mu": m, "s": s}), REALS),
    "Gumbel": (lambda m, s, r, p: (pm.Gumbel, {"mu": m, "beta": s}), REALS),
    "SkewNormal": (lambda m, s, r, p: (pm.SkewNormal, {"mu": m, "sigma": s, "alpha": r}), REALS),
    "ExGaussian": (lambda m, s, r, p: (pm.ExGaussian, {"mu": m, "sigma": s, "nu": r}), REALS),
    "Moyal": (lambda m, s, r, p: (pm.Moyal, {"mu": m, "sigma": s}), REALS),
    "VonMises": (lambda m, s, r, p: (pm.VonMises, {"mu": m, "kappa": s}), REALS),
    "Wald": (lambda m, s, r, p: (pm.Wald, {"mu": r, "lam": s}), POSITIVES),
    "Rice": (lambda m, s, r, p: (pm.Rice, {"nu": r, "sigma": s}), POSITIVES),
    "Kumaraswamy": (lambda m, s, r, p: (pm.Kumaraswamy, {"a": r, "b": s}), FRACTIONS),
    "LogitNormal": (lambda m, s, r, p: (pm.LogitNormal, {"mu": m, "sigma": s}), FRACTIONS),
    "DiscreteWeibull": (lambda m, s, r, p: (pm.DiscreteWeibull, {"q": p, "beta": r}), COUNTS),
    "OrderedLogistic": (lambda m, s, r, p: (pm.OrderedLogistic, {"eta": m, "cutpoints": pt.stack([-r, p])}), [0, 2, 1]),
    "OrderedProbit": (lambda m, s, r, p: (pm.OrderedProbit, {"eta": m, "cutpoints": pt.stack([-r, p])}), [0, 2, 1]),
}


def add_parameters():
    return pm.Normal("m", 0.2, 2), pm.Gamma("s", 3, 2, shape=3), pm.Gamma("r", 4, 3), pm.Beta("p", 2, 3)


@pytest.mark.parametrize("name", NATIVE_FAMILIES | PYMC_FAMILIES)
def test_density_of_free_and_observed_variables(name):
    get_family_and_arguments, data = (NATIVE_FAMILIES | PYMC_FAMILIES)[name]
    with pm.Model() as model:
        family, arguments = get_family_and_arguments(*add_parameters())
        if name != "diracdelta":
            family("x", **arguments, shape=3)
        if data is not None:
            family("y", **arguments, observed=[data, data])
    graph = assert_same_density(model)
    if name in NATIVE_FAMILIES and name not in ("flat", "half_flat", "diracdelta"):
        assert {f.origin.family for f in graph.factors if f.origin.name == "y"} == {name.split()[0]}


def test_every_family_is_tested():
    assert {name.split()[0] for name in NATIVE_FAMILIES} == set(FAMILIES)


@pytest.mark.parametrize(
    "child",
    [
        lambda v: pm.Normal("y", 0, v, observed=REALS),
        lambda v: pm.Normal("y", 0, tau=v, observed=REALS),
        lambda v: pm.Normal("y", 0, pt.sqrt(v), observed=REALS),
        lambda v: pm.Poisson("y", v, observed=[0, 0]),
        lambda v: pm.Bernoulli("y", v, observed=[0, 0]),
        lambda v: pm.Gamma("y", 2, v, observed=POSITIVES),
        lambda v: pm.Uniform("y", -v, 1, observed=[0.0, 0.5]),
        lambda v: pm.Logistic("y", 0, v, observed=REALS),
        lambda v: pm.MvNormal("y", np.zeros(3), v * (np.eye(3) + 1), observed=REALS),
        lambda v: pm.NormalMixture("y", [0.4, 0.6], [0, 1], pt.stack([v, 1]), observed=REALS),
        lambda v: pm.Normal("y", check_parameters(v, v > 0, msg="v > 0"), observed=REALS),
    ],
)
def test_invalid_parameter_has_zero_density(child):
    with pm.Model() as model:
        child(pm.Normal("v", 0.3, 1))
    assert_same_density(model)


def test_potentials_and_custom_densities():
    with pm.Model() as model:
        m, s, r, _ = add_parameters()
        pm.Potential("soft", -((s - m) ** 2).sum() * r)
        pm.Potential("by row", pm.logp(pm.Gamma.dist(r, s), POSITIVES) * np.array([0.5, 2, 0]))
        pm.Potential("hard", pt.switch(m > -0.3, 0, -np.inf))
        pm.CustomDist("a", m, s, logp=lambda x, m, s: -abs(x - m) * s + pt.log(s), observed=REALS)
        pm.CustomDist(
            "b", m, r, dist=lambda m, r, size: pt.exp(pm.Normal.dist(m, r, size=size)) + 0.1, observed=POSITIVES
        )
    assert_same_density(model)
