"""Models with other data and parameterizations. All were chosen before any was timed, and none is excluded."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.interpolate import BSpline

from tests.benchmarks.case import Case, Cases, encode_groups, load_dataset, standardize

CASES = Cases()


@CASES.register("nutpie", "lowrank", name="few_trials")
def build_small_sample_binomial(size=1):
    """A hierarchical beta-binomial with few trials per group."""
    rng = np.random.default_rng(1)
    trials = rng.integers(10, 30, 70 * size)
    tumors = rng.binomial(trials, rng.beta(2.4, 14, len(trials)))
    with pm.Model() as model:
        alpha, beta = pm.HalfNormal("alpha", 10), pm.HalfNormal("beta", 50)
        rate = pm.Beta("rate", alpha, beta, shape=len(trials))
        pm.Binomial("tumours", n=trials, p=rate, observed=tumors)
    return Case(model, ["alpha", "beta", "rate"], 8000)


@CASES.register("nutpie", "lowrank", "jags", "pymc")
def build_stopping_distance(size=1):
    """A small regression in the style of BUGS: precisions, diffuse priors, an unscaled predictor."""
    rows = load_dataset("datasets", "cars", size)
    x, y = rows.speed.to_numpy(float), rows.dist.to_numpy(float)
    with pm.Model() as model:
        b = pm.Normal("b", 0, tau=1e-4, shape=2)
        precision = pm.Gamma("precision", 0.01, 0.01)
        pm.Normal("y", b[0] + b[1] * x, tau=precision, observed=y)
    bugs = """for (j in 1:2) { b[j] ~ dnorm(0, 0.0001) }\n precision ~ dgamma(0.01, 0.01)
    for (i in 1:length(y)) { y[i] ~ dnorm(b[1] + b[2] * x[i], precision) }"""
    return Case(model, ["b", "precision"], 20_000, bugs=bugs, data={"x": x, "y": y})


@CASES.register("nutpie")
def build_nested_schools(size=1):
    """Pupils in schools in districts, non-centered."""
    rows = load_dataset("mlmRev", "Chem97", size).query("lea <= 80")
    (district, n_d), (school, n_s) = encode_groups(rows, "lea"), encode_groups(rows, "school")
    district_of_school = pd.Series(district).groupby(school).first().to_numpy()
    with pm.Model() as model:
        mean, slope = pm.Normal("mean", 5, 5), pm.Normal("slope", 0, 5)
        sd_district, sd_school = pm.HalfNormal("sd_district", 1), pm.HalfNormal("sd_school", 2)
        by_district = mean + sd_district * pm.Normal("z_district", shape=n_d)
        by_school = by_district[district_of_school] + sd_school * pm.Normal("z_school", shape=n_s)
        mu = pm.Deterministic("by_school", by_school)[school] + slope * rows.gcsecnt.to_numpy()
        pm.Normal("score", mu, pm.HalfStudentT("sigma", nu=4, sigma=3), observed=rows.score)
    return Case(model, ["mean", "slope", "sd_district", "sd_school", "sigma", "by_school"], 4000)


@CASES.register("nutpie", "lowrank")
def build_correlated_slopes(size=1):
    """Varying intercepts and slopes with an LKJ prior."""
    rows = load_dataset("lme4", "sleepstudy", size)
    (subject, n), days = encode_groups(rows, "Subject"), rows.Days.to_numpy(float)
    with pm.Model() as model:
        b = pm.Normal("b", [250, 0], [100, 25])
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1 / 25))
        u = pm.Deterministic("u", (chol @ pm.Normal("z", shape=(2, n))).T)
        mu = b[0] + u[subject, 0] + (b[1] + u[subject, 1]) * days
        pm.Normal("reaction", mu, pm.HalfNormal("sigma", 50), observed=rows.Reaction)
    return Case(model, ["b", "cov", "u", "sigma"], 4000)


@CASES.register("nutpie", "lowrank", "pymc")
def build_autoregression(size=1):
    y = np.sqrt(load_dataset("datasets", "sunspot.year", size).value.to_numpy())
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", 0, 2, shape=4), pm.HalfNormal("sigma", 3)
        pm.AR("y", rho, sigma=sigma, constant=True, init_dist=pm.Normal.dist(5, 10, shape=3), observed=y)
    return Case(model, ["rho", "sigma"], 8000)


@CASES.register("nutpie", "lowrank", "pymc")
def build_spline(size=1):
    """A cubic spline with a random-walk prior on its weights."""
    rows = load_dataset("MASS", "mcycle", size)
    knots = np.pad(np.linspace(2, 58, 28), 3, mode="edge")
    basis = BSpline.design_matrix(rows.times.to_numpy(), knots, 3).toarray()
    with pm.Model() as model:
        roughness = pm.HalfNormal("roughness", 50)
        w = pm.GaussianRandomWalk("w", sigma=roughness, init_dist=pm.Normal.dist(0, 50), shape=basis.shape[1])
        pm.Normal("y", pm.math.dot(basis, w), pm.HalfCauchy("sigma", 25), observed=rows.accel)
    return Case(model, ["roughness", "w", "sigma"], 8000)


def _load_crime_data(size):
    rows = load_dataset("MASS", "UScrime", size)
    return standardize(rows.drop(columns=["rownames", "y", "copy"])), standardize(np.log(rows.y))


@CASES.register("nutpie", "lowrank", "pymc")
def build_lasso(size=1):
    X, y = _load_crime_data(size)
    with pm.Model() as model:
        a, scale = pm.Normal("a", 0, 2), pm.HalfCauchy("scale", 1)
        b = pm.Laplace("b", 0, scale, shape=X.shape[1])
        pm.Normal("y", a + X @ b, pm.Exponential("sigma", 1), observed=y)
    return Case(model, ["a", "scale", "b", "sigma"], 8000)


@CASES.register("jags", "pymc")
def build_spike_and_slab(size=1):
    X, y = _load_crime_data(size)
    with pm.Model() as model:
        inclusion_probability = pm.Beta("share", 2, 2)
        included = pm.Bernoulli("included", inclusion_probability, shape=X.shape[1])
        b = pm.Deterministic("b", included * pm.Normal("slab", 0, 0.5, shape=X.shape[1]))
        pm.Normal("y", X @ b, pm.HalfNormal("sigma", 1), observed=y)
    bugs = """share ~ dbeta(2, 2)\n sigma ~ dnorm(0, 1) T(0,)
    for (j in 1:P) { included[j] ~ dbern(share)\n slab[j] ~ dnorm(0, 4)\n b[j] <- included[j] * slab[j] }
    for (i in 1:length(y)) { y[i] ~ dnorm(inprod(X[i,], b), pow(sigma, -2)) }"""
    return Case(model, ["share", "b", "sigma"], 5000, bugs=bugs, data={"X": X, "y": y, "P": X.shape[1]})


@CASES.register("nutpie", "lowrank")
def build_ordered_mixture(size=1):
    """Three components, no labels in the model, and ordered means."""
    rng = np.random.default_rng(2)
    component = rng.choice(3, 600 * size, p=[0.3, 0.5, 0.2])
    y = rng.normal(np.array([-4.0, 0.5, 5])[component], np.array([1, 1.3, 0.8])[component])
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.full(3, 2.0))
        mu = pm.Normal("mu", 0, 5, shape=3, transform=pm.distributions.transforms.ordered, initval=[-3, 0, 3])
        pm.NormalMixture("y", w=w, mu=mu, sigma=pm.LogNormal("sd", 0, 0.5, shape=3), observed=y)
    return Case(model, ["w", "mu", "sd"], 4000)


@CASES.register("nutpie", "lowrank")
def build_zero_inflated(size=1):
    """Articles by doctoral students, with a rate for each sex and marital state."""
    rows = load_dataset("pscl", "bioChemists", size)
    group, n = encode_groups(rows, "fem", "mar")
    with pm.Model() as model:
        psi, rate = pm.Beta("psi", 2, 2), pm.Gamma("rate", 2, 1, shape=n)
        pm.ZeroInflatedPoisson("articles", psi=psi, mu=rate[group], observed=rows.art)
    return Case(model, ["psi", "rate"], 5000)


@CASES.register("nutpie", "lowrank", "pymc")
def build_logistic(size=1):
    rows = load_dataset("MASS", "Pima.tr", size)
    X = standardize(rows[["npreg", "glu", "bp", "skin", "bmi", "ped", "age"]])
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 2.5, shape=X.shape[1])
        pm.Bernoulli("diabetic", p=pm.math.sigmoid(a + pm.math.dot(X, b)), observed=rows.type == "Yes")
    return Case(model, ["a", "b"], 10_000)


@CASES.register("nutpie", "lowrank", "pymc")
def build_negative_binomial(size=1):
    rows = load_dataset("MASS", "quine", size)
    X = pd.get_dummies(rows[["Eth", "Sex", "Age", "Lrn"]], drop_first=True).to_numpy(float)
    with pm.Model() as model:
        a, b = pm.Normal("a", 2, 3), pm.Normal("b", 0, 1, shape=X.shape[1])
        alpha = pm.Exponential("alpha", 0.5)
        pm.NegativeBinomial("days", mu=pm.math.exp(a + X @ b), alpha=alpha, observed=rows.Days)
    return Case(model, ["a", "b", "alpha"], 6000)


@CASES.register("nutpie", "lowrank", "pymc")
def build_quantile(size=1):
    """The upper quartile of spending on food, by income."""
    rows = load_dataset("quantreg", "engel", size)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 2)
        mu = a + b * rows.income.to_numpy() / 100
        pm.AsymmetricLaplace("food", mu=mu, b=pm.HalfNormal("rate", 3), q=0.75, observed=rows.foodexp / 100)
    return Case(model, ["a", "b", "rate"], 10_000)


@CASES.register("nutpie", "lowrank")
def build_tobit(size=1):
    """Three quarters of the outcomes are censored at zero."""
    rows = load_dataset("AER", "Affairs", size)
    X = standardize(rows[["age", "yearsmarried", "religiousness", "occupation", "rating"]])
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 5, shape=X.shape[1])
        latent = pm.Normal.dist(a + X @ b, pm.HalfNormal("sigma", 10))
        pm.Censored("y", latent, lower=0, upper=None, observed=rows.affairs)
    return Case(model, ["a", "b", "sigma"], 4000)


@CASES.register("nutpie")
def build_dirichlet_multinomial(size=1):
    rng = np.random.default_rng(3)
    totals = rng.integers(30, 120, 40 * size)
    counts = rng.multinomial(totals, rng.dirichlet(15 * np.array([0.4, 0.25, 0.15, 0.12, 0.08]), len(totals)))
    with pm.Model() as model:
        mean, concentration = pm.Dirichlet("mean", np.ones(5)), pm.LogNormal("concentration", 2, 1)
        proportions = pm.Dirichlet("shares", concentration * mean, shape=counts.shape)
        pm.Multinomial("counts", totals, proportions, observed=counts)
    return Case(model, ["mean", "concentration", "shares"], 4000)
