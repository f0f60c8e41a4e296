"""Densities with differences of log-gamma values, at shapes where those differences cancel."""

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import ZERO
from pymc_gibbs.updates.marginals import compute_marginal
from tests.frontend.log_density import assert_log_density, assert_same_differences
from tests.frontend.oracle import assert_same_density, build_evaluator

SHAPES = [1.0, 1e-8, 30, 1e9, 1e14, 1e18, 1e40, 1e150]
COUNTS = [3, 0, 7]


def compute_log_rising(a, n):
    return mp.loggamma(a + n) - mp.loggamma(a)


def compute_student(nu, distance=2.25, dimension=1):
    normalizer = compute_log_rising(nu / 2, dimension / 2) - dimension / 2 * mp.log(nu)
    return normalizer - (nu + dimension) / 2 * mp.log1p(distance / nu)


def compute_negative_binomial(v):
    return sum(compute_log_rising(v, y) - v * mp.log1p(4 / v) - y * mp.log(v + 4) for y in COUNTS)


def compute_beta_binomial(v, n=9):
    return sum(
        compute_log_rising(v, y) + compute_log_rising(2 * v, n - y) - compute_log_rising(3 * v, n) for y in COUNTS
    )


def compute_dirichlet_multinomial(v):
    return sum(compute_log_rising(v, y) for y in COUNTS) - compute_log_rising(3 * v, sum(COUNTS))


def compute_skew_student(a, b, z=1.5):
    u = z / mp.sqrt(a + b + z**2)
    normalizer = (a + b) * mp.log(2) + mp.loggamma(a) - compute_log_rising(b, a) + mp.log(a + b) / 2
    return (a + 0.5) * mp.log1p(u) + (b + 0.5) * mp.log1p(-u) - normalizer


def add_explicit_negative_binomial(v):
    y = np.array(COUNTS)
    pm.Potential("y", pt.gammaln(y + v) - pt.gammaln(v) + v * pt.log(v / (v + 4)) + y * pt.log(4 / (v + 4)))


def add_explicit_beta_binomial(v):
    y, a, b = np.array(COUNTS), v, 2 * v
    posterior = pt.gammaln(y + a) + pt.gammaln(9 - y + b) - pt.gammaln(9 + a + b)
    pm.Potential("y", posterior - (pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b)))


CASES = {
    "SkewStudentT": (lambda v: pm.SkewStudentT("y", v, v, observed=1.5), lambda v: compute_skew_student(v, v)),
    "explicit NegativeBinomial": (add_explicit_negative_binomial, compute_negative_binomial),
    "explicit BetaBinomial": (add_explicit_beta_binomial, compute_beta_binomial),
    "StudentT": (lambda v: pm.StudentT("y", v, observed=1.5), compute_student),
    "HalfStudentT": (lambda v: pm.HalfStudentT("y", v, 1, observed=1.5), compute_student),
    "MvStudentT": (
        lambda v: pm.MvStudentT("y", v, mu=np.zeros(3), scale=np.eye(3), observed=np.ones(3)),
        lambda v: compute_student(v, 3, 3),
    ),
    "NegativeBinomial": (lambda v: pm.NegativeBinomial("y", mu=4, alpha=v, observed=COUNTS), compute_negative_binomial),
    "BetaBinomial": (lambda v: pm.BetaBinomial("y", v, 2 * v, 9, observed=COUNTS), compute_beta_binomial),
    "DirichletMultinomial": (
        lambda v: pm.DirichletMultinomial("y", 10, v * np.ones(3), observed=COUNTS),
        compute_dirichlet_multinomial,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_density_at_large_shapes(name):
    create_likelihood, compute_expected = CASES[name]
    with pm.Model() as model:
        create_likelihood(pm.HalfFlat("v"))
    assert_log_density(model, compute_expected, SHAPES)


@pytest.mark.parametrize(
    "name", ["StudentT", "SkewStudentT", "NegativeBinomial", "BetaBinomial", "DirichletMultinomial"]
)
def test_overflowing_shape_gives_limiting_density(name):
    create_likelihood, compute_expected = CASES[name]
    with pm.Model() as model:
        create_likelihood(pm.HalfFlat("v") ** -2)
    assert_log_density(model, lambda v: compute_expected(max(v, mp.mpf(1e-100)) ** -2), [1, 1e-9, 1e-200])


def test_beta_with_one_large_shape():
    with pm.Model() as model:
        pm.Beta("y", 2.5, pm.HalfFlat("v"), observed=1e-18)
    assert_log_density(model, lambda v: compute_log_rising(v, 2.5) + (v - 1) * mp.log1p(-1e-18), [1, 1e17, 1e18])


def test_binomial_with_large_trial_count():
    with pm.Model() as model:
        pm.Binomial("y", pt.floor(pm.HalfFlat("v")), 1e-15, observed=3)
    points = [1e14, 1e15, 3e15]
    assert_log_density(model, lambda n: compute_log_rising(n - 2, 3) + n * mp.log1p(-1e-15), points)


def test_beta_binomial_with_large_trial_count():
    with pm.Model() as model:
        v = pm.HalfFlat("v")
        pm.BetaBinomial("y", v, 2 * v, 10**14, observed=COUNTS)
    assert_log_density(model, lambda v: compute_beta_binomial(v, 10**14), [0.1, 1, 30])


def test_multivariate_densities_match_pymc():
    with pm.Model() as model:
        nu, a = pm.Gamma("nu", 4, 1), pm.Gamma("a", 3, 2, shape=3)
        pm.DirichletMultinomial("counts", [10, 4], a, observed=[COUNTS, [1, 1, 2]])
        pm.MvStudentT("free", nu, mu=a, scale=np.eye(3) + 0.5)
        pm.MvStudentT("observed", nu, mu=a, scale=pt.diag(a) + 0.5, observed=[COUNTS, [1, 1, 2]])
    assert_same_density(model)


HIERARCHIES = {
    "Beta": (lambda v: pm.Binomial("y", 9, pm.Beta("x", v, 2 * v, shape=3), observed=COUNTS), compute_beta_binomial),
    "Gamma": (lambda v: pm.Poisson("y", 4 * pm.Gamma("x", v, v, shape=3), observed=COUNTS), compute_negative_binomial),
    "InverseGamma": (
        lambda v: pm.Normal("y", 0, pm.InverseGamma("x", v / 2, v / 2, shape=2) ** 0.5, observed=[1.5, -1.5]),
        lambda v: 2 * compute_student(v),
    ),
    "Dirichlet": (
        lambda v: pm.Multinomial("y", 10, pm.Dirichlet("x", v * np.ones(3)), observed=COUNTS),
        compute_dirichlet_multinomial,
    ),
}


@pytest.mark.parametrize("name", HIERARCHIES)
def test_collapsed_density_at_large_shapes(name):
    create_hierarchy, compute_expected = HIERARCHIES[name]
    with pm.Model() as model:
        create_hierarchy(pm.HalfFlat("v"))
    graph = Lowering(model).graph
    (x,), (v,) = graph.get_state_variables(["x"]), graph.get_state_variables(["v"])
    decoding = [(variable, value) for variable, value in graph.decoding if variable is v]
    evaluate = build_evaluator(
        [(compute_marginal(graph, x, [v], ZERO), 1)], [graph.free_variables["v"].transformed_input], decoding
    )
    assert_same_differences([evaluate(np.log(shape))[0][0] for shape in SHAPES], compute_expected, SHAPES)


def test_skew_student_with_unequal_shapes():
    with pm.Model() as model:
        v = pm.HalfFlat("v")
        pm.SkewStudentT("y", v, v + pt.sqrt(v) * np.array([1, -0.5]), observed=[1.5, -40])

    def compute_expected(v):
        return compute_skew_student(v, v + mp.sqrt(v)) + compute_skew_student(v, v - mp.sqrt(v) / 2, -40)

    assert_log_density(model, compute_expected, [1, 30, 1e6, 1e14], tolerance=1e-5)


CONCENTRATED_DATA = 0.25 + 1e-8 * np.array([-1.0, 0.3, 2])
CONCENTRATED_CASES = {
    "Gamma": (pm.Gamma, 4, lambda a, b, x: a * mp.log(b * x) - b * x - mp.loggamma(a)),
    "InverseGamma": (pm.InverseGamma, 0.25, lambda a, b, x: a * mp.log(b / x) - b / x - mp.loggamma(a)),
    "Beta": (pm.Beta, 3, lambda a, b, x: a * mp.log(x) + b * mp.log1p(-x) + compute_log_rising(b, a) - mp.loggamma(a)),
}


@pytest.mark.parametrize("name", CONCENTRATED_CASES)
def test_nearly_constant_data(name):
    family, ratio, compute_density = CONCENTRATED_CASES[name]
    with pm.Model() as model:
        v = pm.HalfFlat("v")
        family("y", v, ratio * v, observed=CONCENTRATED_DATA)

    def compute_expected(v):
        return sum(compute_density(v, ratio * v, mp.mpf(x)) for x in CONCENTRATED_DATA)

    assert_log_density(model, compute_expected, [1, 1e-3, 30, 1e5, 1e12, 1e15, 1e16], tolerance=1e-5)


def test_gamma_rate_remains_conjugate_with_an_unknown_shape():
    with pm.Model():
        rate = pm.Gamma("rate", 2, 2)
        pm.Gamma("y", pm.HalfNormal("s") ** -2, rate, observed=[1.0, 1.01])
        pm.Gamma("concentrated", 3, rate, observed=CONCENTRATED_DATA)
        assert "Gamma(" in str(pg.explain())


@pytest.mark.parametrize("name", ["SkewStudentT", "explicit NegativeBinomial"])
def test_no_chain_reaches_a_false_mode(name):
    """Rounding error would create modes below s = 1e-7, where the posterior has a probability of about 1e-6."""
    with pm.Model():
        CASES[name][0](pm.HalfNormal("s") ** -2)
        draws = pg.sample(chains=32, cores=1, random_seed=0, progressbar=False).posterior["s"].values
    assert (draws < 1e-7).sum() <= 2


@pytest.mark.parametrize("residual", [-1e9, 1e9])
def test_asymmetric_laplace_at_extreme_kappa(residual):
    with pm.Model() as model:
        pm.AsymmetricLaplace("y", kappa=pm.HalfFlat("v") ** -np.sign(residual), mu=0, b=1, observed=residual)
    assert_log_density(model, lambda v: -abs(residual) / v - mp.log(v + 1 / v), [1e8, 1e9, 1e12])
