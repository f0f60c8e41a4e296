"""Truncated, censored and hurdle densities: against PyMC in the bulk, and against mpmath in the far tails."""

import arviz as az
import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.tails import TAILS
from pymc_gibbs.model.factor import FactorKind
from tests.frontend.log_density import assert_log_density
from tests.frontend.oracle import assert_same_density

REALS, POSITIVES, FRACTIONS, COUNTS = [-0.8, 0.4, 1.3], [0.8, 1.2, 2.1], [0.15, 0.5, 0.8], [1, 2, 4]

BASES = {
    "uniform": (lambda m, s: pm.Uniform.dist(m - 4, s + 3), REALS),
    "triangular": (lambda m, s: pm.Triangular.dist(-2 - s, 3 + s, c=pt.tanh(m)), REALS),
    "normal": (lambda m, s: pm.Normal.dist(m, s), REALS),
    "halfnormal": (lambda m, s: pm.HalfNormal.dist(s), POSITIVES),
    "lognormal": (lambda m, s: pm.LogNormal.dist(m, s), POSITIVES),
    "truncated_normal": (lambda m, s: pm.TruncatedNormal.dist(m, s, lower=-2, upper=3), REALS),
    "t": (lambda m, s: pm.StudentT.dist(3 * s, mu=m, sigma=s), REALS),
    "cauchy": (lambda m, s: pm.Cauchy.dist(m, s), REALS),
    "halfcauchy": (lambda m, s: pm.HalfCauchy.dist(s), POSITIVES),
    "laplace": (lambda m, s: pm.Laplace.dist(m, s), REALS),
    "gamma": (lambda m, s: pm.Gamma.dist(pt.exp(m), s), POSITIVES),
    "exponential": (lambda m, s: pm.Exponential.dist(s), POSITIVES),
    "invgamma": (lambda m, s: pm.InverseGamma.dist(pt.exp(m), s), POSITIVES),
    "weibull": (lambda m, s: pm.Weibull.dist(pt.exp(m), s), POSITIVES),
    "pareto": (lambda m, s: pm.Pareto.dist(s, 0.7 * pt.sigmoid(m)), POSITIVES),
    "beta": (lambda m, s: pm.Beta.dist(pt.exp(m), s), FRACTIONS),
    "logistic": (lambda m, s: pm.Logistic.dist(m, s), REALS),
    "gumbel": (lambda m, s: pm.Gumbel.dist(m, s), REALS),
    "moyal": (lambda m, s: pm.Moyal.dist(m, s), REALS),
    "kumaraswamy": (lambda m, s: pm.Kumaraswamy.dist(pt.exp(m), s), FRACTIONS),
    "wald": (lambda m, s: pm.Wald.dist(pt.exp(m), s, alpha=0.1), POSITIVES),
    "exgaussian": (lambda m, s: pm.ExGaussian.dist(m, s, nu=0.9), REALS),
    "skewstudentt": (lambda m, s: pm.SkewStudentT.dist(2 * s, 3, mu=m, sigma=s), REALS),
    "bernoulli": (lambda m, s: pm.Bernoulli.dist(logit_p=m), [0, 1, 1]),
    "binomial": (lambda m, s: pm.Binomial.dist(6, logit_p=m), COUNTS),
    "negative_binomial": (lambda m, s: pm.NegativeBinomial.dist(mu=pt.exp(m), alpha=s), COUNTS),
    "geometric": (lambda m, s: pm.Geometric.dist(pt.sigmoid(m)), COUNTS),
    "poisson": (lambda m, s: pm.Poisson.dist(s), COUNTS),
    "discrete_uniform": (lambda m, s: pm.DiscreteUniform.dist(0, 5 + pt.floor(3 * s)), COUNTS),
    "discrete_weibull": (lambda m, s: pm.DiscreteWeibull.dist(pt.sigmoid(m + 2), 0.5 * s), COUNTS),
}

# PyMC's log CDF of these takes only a scalar. Each has its base and its unnormalized probability mass function.
SUMMED_BASES = {
    "beta_binomial": (
        lambda v: pm.BetaBinomial.dist(v, 90 * v, 60),
        lambda v, k: mp.binomial(60, k) * mp.beta(v + k, 90 * v + 60 - k),
    ),
    "hypergeometric": (
        lambda v: pm.HyperGeometric.dist(150 + pt.floor(300 * v), 70, 60),
        lambda v, k: mp.binomial(70, k) * mp.binomial(80 + int(300 * v), 60 - k),
    ),
}


def create_parameters():
    return pm.Normal("m", 0.2, 2), pm.Gamma("s", 3, 2)


def test_every_family_is_tested():
    assert {*BASES, *SUMMED_BASES} == set(TAILS)


@pytest.mark.parametrize("name", BASES)
def test_density_matches_pymc(name):
    create_base, data = BASES[name]
    with pm.Model() as model:
        base = create_base(*create_parameters())
        pm.Censored("censored", base, data[0], data[-1], observed=data)
        if name != "truncated_normal":
            pm.Truncated("both", base, data[0], data[-1], observed=data)
            pm.Truncated("left", base, lower=data[0], observed=data)
    graph = assert_same_density(model)
    assert any(factor.origin.family == f"censored {name}" for factor in graph.factors)


@pytest.mark.parametrize("name", ["normal", "gamma", "logistic", "poisson"])
def test_variable_and_partially_infinite_bounds(name):
    create_base, data = BASES[name]
    with pm.Model() as model:
        m, s = create_parameters()
        base = create_base(m, s)
        lower, upper = np.array([data[0], -np.inf, -1]), np.array([np.inf, data[1], 9])
        pm.Censored("censored", base, lower, upper, observed=data)
        pm.Censored("variable_limit", base, None, data[-1] + pt.floor(pt.abs(2 * m)), observed=data)
        pm.Truncated("variable_bound", base, data[0] - pt.floor(2 * s), data[-1] + pt.floor(3 * s), observed=data)
        if name != "poisson":
            pm.Truncated("truncated", base, lower, upper, observed=data)
    assert_same_density(model)


def test_hurdles_and_mixtures_of_compound_components():
    with pm.Model() as model:
        m, s = create_parameters()
        pm.HurdlePoisson("poisson", pt.sigmoid(m), s, observed=[0, 3, 1])
        pm.HurdleNegativeBinomial("negative_binomial", 0.4, mu=pt.exp(m), alpha=s, observed=[0, 3, 1])
        pm.HurdleGamma("gamma", pt.sigmoid(m), 2, s, observed=[0, 0.3, 1])
        components = [
            pm.Censored.dist(pm.Normal.dist(m, s), None, 2),
            pm.Censored.dist(pm.Exponential.dist(s), None, 2),
        ]
        pm.Mixture("censored", [0.3, 0.7], components, observed=[0.5, 2, 1])
        pm.Mixture(
            "truncated", [0.3, 0.7], pm.Truncated.dist(pm.Weibull.dist(2.0, s * [1, 2]), 0.2), observed=POSITIVES
        )
    assert_same_density(model)


def test_censored_truncations_and_mixtures():
    with pm.Model() as model:
        m, s = create_parameters()
        weights = pt.stack([pt.sigmoid(m), pt.sigmoid(-m)])
        bases = {
            "truncated": pm.Truncated.dist(pm.Gamma.dist(2, s), 0.5, 7),
            "list": pm.Mixture.dist(weights, [pm.Exponential.dist(s), pm.LogNormal.dist(m, 1)]),
            "logistic_batch": pm.Mixture.dist(weights, pm.Logistic.dist(m * [1, 2], s)),
            "batch": pm.NormalMixture.dist(weights, m * [1, 2], s),
        }
        for name, base in bases.items():
            pm.Censored(name, base, POSITIVES[0], POSITIVES[-1], observed=POSITIVES)
        pm.Censored("counts", pm.Truncated.dist(pm.Poisson.dist(s), 1, 6), 2, 4, observed=[2, 3, 4])
    assert_same_density(model)


def test_free_truncated_variables():
    with pm.Model() as model:
        m, s = create_parameters()
        pm.Truncated("count", pm.Poisson.dist(4 * s), 2, 9, shape=2, initval=[4, 6])
        pm.Truncated("real", pm.StudentT.dist(4, mu=m, sigma=s), -1, 3, shape=2)
    assert_same_density(model)


def compute_student_tail(nu, x):
    return mp.betainc(nu / 2, 0.5, 0, nu / (nu + x**2), regularized=True) / 2


# The base as a function of a positive parameter, a point in a far tail, the side of that tail, and its probability.
FAR_TAILS = {
    "exponential": (pm.Exponential.dist, 900, "upper", lambda v, x: mp.exp(-v * x)),
    "gamma upper": (lambda v: pm.Gamma.dist(v, 1), 900, "upper", lambda v, x: mp.gammainc(v, x, regularized=True)),
    "gamma lower": (lambda v: pm.Gamma.dist(400, v), 1, "lower", lambda v, x: mp.gammainc(400, 0, v, regularized=True)),
    "invgamma": (lambda v: pm.InverseGamma.dist(9, v), 1e60, "upper", lambda v, x: (v / x) ** 9),
    "weibull lower": (lambda v: pm.Weibull.dist(90, v), 1e-9, "lower", lambda v, x: (x / v) ** 90),
    "weibull upper": (lambda v: pm.Weibull.dist(2, v), 90, "upper", lambda v, x: mp.exp(-((x / v) ** 2))),
    "truncated": (
        lambda v: pm.Truncated.dist(pm.Exponential.dist(v), lower=800),
        2000,
        "upper",
        lambda v, x: mp.exp(-v * (x - 800)),
    ),
    "mixture": (
        lambda v: pm.Mixture.dist([0.3, 0.7], pm.Exponential.dist(v * [1, 1.001])),
        900,
        "upper",
        lambda v, x: 0.3 * mp.exp(-v * x) + 0.7 * mp.exp(-1.001 * v * x),
    ),
    "triangular": (lambda v: pm.Triangular.dist(-3, 0, c=-v), -1e-12, "upper", lambda v, x: 1 / v),
    "halfnormal": (pm.HalfNormal.dist, 90, "upper", lambda v, x: mp.ncdf(-x / v)),
    "lognormal": (lambda v: pm.LogNormal.dist(v, 0.1), 900, "upper", lambda v, x: mp.ncdf(10 * (v - mp.log(x)))),
    "t": (lambda v: pm.StudentT.dist(300 * v), 900, "upper", lambda v, x: compute_student_tail(300 * v, x)),
    "cauchy": (lambda v: pm.Cauchy.dist(0, v), -1e20, "lower", lambda v, x: v),
    "laplace": (lambda v: pm.Laplace.dist(0, v), 2000, "upper", lambda v, x: mp.exp(-x / v)),
    "logistic": (lambda v: pm.Logistic.dist(0, v), 2000, "upper", lambda v, x: mp.exp(-x / v)),
    "gumbel": (lambda v: pm.Gumbel.dist(0, v), 2000, "upper", lambda v, x: mp.exp(-x / v)),
    "beta": (lambda v: pm.Beta.dist(1, 900 * v), 0.9, "upper", lambda v, x: (1 - x) ** (900 * v)),
    "poisson": (pm.Poisson.dist, 300, "upper", lambda v, x: mp.gammainc(x, 0, v, regularized=True)),
    "binomial": (lambda v: pm.Binomial.dist(900, v / 9), 900, "upper", lambda v, x: v**900),
    "negative_binomial": (
        lambda v: pm.NegativeBinomial.dist(mu=v, alpha=1),
        2000,
        "upper",
        lambda v, x: (v / (1 + v)) ** x,
    ),
}


@pytest.mark.parametrize("name", FAR_TAILS)
def test_censoring_in_far_tail(name):
    create_base, limit, side, compute_tail = FAR_TAILS[name]
    with pm.Model() as model:
        pm.Censored("y", create_base(pm.HalfFlat("v")), **{side: limit}, observed=[limit])
    assert_log_density(model, lambda v: mp.log(compute_tail(v, mp.mpf(limit))), [0.7, 1, 1.9])


@pytest.mark.parametrize(("lower", "upper"), [(900, 901), (1e-200, 2e-200), (1, 1 + 1e-13)])
def test_two_sided_truncation_in_far_tail_or_narrow_interval(lower, upper):
    with pm.Model() as model:
        pm.Truncated("y", pm.Gamma.dist(3, pm.HalfFlat("v")), lower, upper, observed=[upper])

    def compute_expected(v):
        return 3 * mp.log(v) - v * upper - mp.log(mp.gammainc(3, v * lower, v * upper))

    assert_log_density(model, compute_expected, [0.7, 1, 1.9])


def test_truncated_normal_with_huge_scale_is_uniform():
    with pm.Model() as model:
        pm.TruncatedNormal("y", 0.3, pm.HalfFlat("v"), lower=0, upper=1, observed=[0.9])
    assert_log_density(model, lambda v: 0, [1e5, 1e7, 1e9, 1e14, 1e30], tolerance=1e-7)


def test_censored_and_truncated_exponentials_remain_conjugate():
    with pm.Model() as model:
        base = pm.Exponential.dist(pm.Gamma("rate", 2, 2))
        pm.Censored("censored", base, upper=[60, 60, np.inf], observed=[1, 60, 70])
        pm.Truncated("truncated", base, lower=[30, -np.inf], observed=[31, 2])
    assert "Gamma(" in str(pg.explain(model))


def test_censored_normal_is_augmented():
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Normal("m")), -1, 1, observed=[-1, 0, 1])
    assert FactorKind.CENSORED in {factor.kind for factor in Lowering(model).graph.factors}


def test_incomplete_gamma_and_beta_ops():
    with pm.Model() as model:
        v = pm.HalfFlat("v")
        pm.Potential("y", pt.log(pt.gammainc(v, 2)) + pt.log(pt.gammaincc(3, 900 * v)) + pt.betainc(v, 2, 0.3))

    def compute_expected(v):
        product = mp.gammainc(v, 0, 2, regularized=True) * mp.gammainc(3, 900 * v)
        return mp.log(product) + mp.betainc(v, 2, 0, 0.3, regularized=True)

    assert_log_density(model, compute_expected, [0.7, 1, 1.9])


@pytest.mark.parametrize("name", SUMMED_BASES)
def test_summed_tails(name):
    create_base, compute_weight = SUMMED_BASES[name]
    with pm.Model() as model:
        base = create_base(pm.HalfFlat("v"))
        for value in (2, 7, 58):
            pm.Censored(f"censored_{value}", base, 2, 58, observed=value)
        for value in (56, 59):
            pm.Truncated(f"truncated_{value}", base, 55, 59, observed=value)

    def compute_expected(v):
        weights = [compute_weight(v, k) for k in range(61)]
        censored = sum(weights[:3]) * weights[7] * sum(weights[58:]) / sum(weights) ** 3
        return mp.log(censored * weights[56] * weights[59] / sum(weights[55:60]) ** 2)

    assert_log_density(model, compute_expected, [0.701, 1.001, 1.901])
    pg.explain(model)  # the autouse fixture fails the test if the guard rejects the density


def test_hypergeometric_support_that_excludes_zero():
    with pm.Model() as model:
        pm.Censored("y", pm.HyperGeometric.dist(10, pt.floor(pm.HalfFlat("v")), 8), lower=6, observed=6)

    def compute_expected(v):
        return mp.log(sum(mp.binomial(int(v), k) * mp.binomial(10 - int(v), 8 - k) for k in range(7)))

    assert_log_density(model, compute_expected, [5.5, 7.5, 8.5])


COMPLEMENTS = {
    "log1mexp": lambda log_cdf: pm.math.log1mexp(log_cdf),
    "log": lambda log_cdf: pt.log(1 - pt.exp(log_cdf)),
}


@pytest.mark.parametrize("complement", COMPLEMENTS)
@pytest.mark.parametrize(
    "name", ["exponential", "gamma upper", "invgamma", "weibull upper", "halfnormal", "lognormal", "logistic", "beta"]
)
def test_explicit_complement_of_log_cdf(name, complement):
    create_base, limit, _, compute_tail = FAR_TAILS[name]
    with pm.Model() as model:
        pm.Potential("y", COMPLEMENTS[complement](pm.logcdf(create_base(pm.HalfFlat("v")), float(limit))))
    assert_log_density(model, lambda v: mp.log(compute_tail(v, mp.mpf(limit))), [0.7, 1, 1.9])


def test_explicit_complement_of_incomplete_gamma_and_beta():
    with pm.Model() as model:
        v = pm.HalfFlat("v")
        pm.Potential("y", pt.log(1 - pt.gammainc(3, 900 * v)) + pt.log1p(-pt.betainc(1, 900 * v, 0.9)))
    assert_log_density(model, lambda v: mp.log(mp.gammainc(3, 900 * v)) - 900 * v * mp.log(10), [0.7, 1, 1.9])


def test_sampling_with_explicit_censoring_in_far_tail():
    with pm.Model():
        rate = pm.Gamma("rate", 400, 300)
        pm.Potential("y", pm.math.log1mexp(pm.logcdf(pm.Gamma.dist(2, rate), 2000.0)))
        draws = pg.sample(chains=2, cores=1, random_seed=0, progressbar=False).posterior["rate"].values
    # The survival function is (1 + 2000 rate) exp(-2000 rate), so the posterior is nearly Gamma(401, 2300).
    assert abs(draws.mean() - 401 / 2300) < 5 * np.sqrt(401) / 2300 / np.sqrt(az.ess(draws))
