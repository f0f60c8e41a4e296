import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import pymc_gibbs as pg
from tests.statistics import (
    assert_correct_posterior,
    assert_geweke,
    assert_matches_distribution,
    assert_same_distribution,
    build_verified_step,
    sample_chain,
    sample_weighted_prior,
)

Y, POSITIVE, COUNTS = np.array([-0.7, 1.9, 0.4]), np.array([0.6, 2.3, 1.4]), np.array([2, 1, 5])
EXPOSURE = np.array([0.5, 2.0, 3.0])


def truncate(distribution, lower, upper):
    def rvs(size, random_state):
        return distribution.ppf(random_state.uniform(*distribution.cdf([lower, upper]), size))

    return type("Truncated", (), {"rvs": staticmethod(rvs)})


def add_beta():
    return pm.Beta("x", 2.5, 1.5)


def add_gamma():
    return pm.Gamma("x", 2.5, 1.5)


def add_inverse_gamma():
    return pm.InverseGamma("x", 2.5, 1.5)


def build_gamma_posterior(shape, rate):
    return stats.gamma(2.5 + shape, scale=1 / (1.5 + rate))


def build_inverse_gamma_posterior(shape, rate):
    return stats.invgamma(2.5 + shape, scale=1.5 + rate)


SQUARES, LOG_SQUARES = ((Y - 0.2) ** 2).sum() / 2, ((np.log(POSITIVE) - 0.2) ** 2).sum() / 2
NORMAL = stats.norm((0.5 / 4 + Y.sum() / 2.25) / (1 / 4 + 3 / 2.25), (1 / 4 + 3 / 2.25) ** -0.5)
BETA, GAMMA, GAUSSIAN = pg.BetaBinomialGibbs, pg.GammaGibbs, pg.GaussianGibbs
PAIRS = {
    "Beta, Bernoulli": (BETA, lambda: pm.Bernoulli("y", add_beta(), observed=[1, 0, 0]), stats.beta(3.5, 3.5)),
    "Beta, Binomial of 1 - p": (
        BETA,
        lambda: pm.Binomial("y", 7, 1 - add_beta(), observed=COUNTS),
        stats.beta(15.5, 9.5),
    ),
    "Beta, NegativeBinomial": (
        BETA,
        lambda: pm.NegativeBinomial("y", n=1.5, p=add_beta(), observed=COUNTS),
        stats.beta(7, 9.5),
    ),
    "Beta, Geometric": (BETA, lambda: pm.Geometric("y", add_beta(), observed=COUNTS), stats.beta(5.5, 6.5)),
    "Uniform, Binomial": (BETA, lambda: pm.Binomial("y", 7, pm.Uniform("x"), observed=COUNTS), stats.beta(9, 14)),
    "Betas by index": (
        BETA,
        lambda: pm.Binomial("y", [7, 0, 5], pm.Beta("x", 2.5, 1.5, shape=3)[[2, 1, 2]], observed=[2, 0, 5]),
        stats.beta([2.5, 2.5, 9.5], [1.5, 1.5, 6.5]),
    ),
    "Beta, two children": (
        BETA,
        lambda: [pm.Geometric("y", x := add_beta(), observed=4), pm.Bernoulli("z", 1 - x, observed=0)],
        stats.beta(4.5, 4.5),
    ),
    "Gamma, Poisson": (
        GAMMA,
        lambda: pm.Poisson("y", add_gamma() * EXPOSURE, observed=COUNTS),
        build_gamma_posterior(8, 5.5),
    ),
    "Gamma, Poisson with an offset": (
        GAMMA,
        lambda: pm.Poisson("y", pt.exp(pt.log(add_gamma()) + np.log(EXPOSURE)), observed=COUNTS),
        build_gamma_posterior(8, 5.5),
    ),
    "Exponential, Poisson": (
        GAMMA,
        lambda: pm.Poisson("y", pm.Exponential("x", 1.5), observed=COUNTS),
        build_gamma_posterior(6.5, 3),
    ),
    "ChiSquared, Poisson": (
        GAMMA,
        lambda: pm.Poisson("y", pm.ChiSquared("x", 5), observed=COUNTS),
        build_gamma_posterior(8, 2),
    ),
    "Gamma, Gamma": (
        GAMMA,
        lambda: pm.Gamma("y", 1.7, 2 * add_gamma(), observed=POSITIVE),
        build_gamma_posterior(5.1, 8.6),
    ),
    "Gamma, Exponential": (
        GAMMA,
        lambda: pm.Exponential("y", add_gamma(), observed=POSITIVE),
        build_gamma_posterior(3, 4.3),
    ),
    "Gamma, Normal": (
        GAMMA,
        lambda: pm.Normal("y", 0.2, tau=add_gamma(), observed=Y),
        build_gamma_posterior(1.5, SQUARES),
    ),
    "Gamma, Normal by sigma": (
        GAMMA,
        lambda: pm.Normal("y", 0.2, 1 / pt.sqrt(add_gamma()), observed=Y),
        build_gamma_posterior(1.5, SQUARES),
    ),
    "Gamma, MvNormal": (
        GAMMA,
        lambda: pm.MvNormal("y", 0.2, tau=add_gamma() * np.diag([2.0, 2, 2]), observed=Y),
        build_gamma_posterior(1.5, 2 * SQUARES),
    ),
    "Gamma, LogNormal": (
        GAMMA,
        lambda: pm.LogNormal("y", 0.2, tau=add_gamma(), observed=POSITIVE),
        build_gamma_posterior(1.5, LOG_SQUARES),
    ),
    "Gamma, Laplace": (GAMMA, lambda: pm.Laplace("y", 0.2, 1 / add_gamma(), observed=Y), build_gamma_posterior(3, 2.8)),
    "Gamma, InverseGamma": (
        GAMMA,
        lambda: pm.InverseGamma("y", 1.7, add_gamma(), observed=POSITIVE),
        build_gamma_posterior(5.1, (1 / POSITIVE).sum()),
    ),
    "Gamma, Weibull": (
        GAMMA,
        lambda: pm.Weibull("y", 1.7, add_gamma() ** (-1 / 1.7), observed=POSITIVE),
        build_gamma_posterior(3, (POSITIVE**1.7).sum()),
    ),
    "Gamma, Pareto": (
        GAMMA,
        lambda: pm.Pareto("y", add_gamma(), 0.5, observed=POSITIVE),
        build_gamma_posterior(3, np.log(2 * POSITIVE).sum()),
    ),
    "InverseGamma, Normal": (
        GAMMA,
        lambda: pm.Normal("y", 0.2, pt.sqrt(add_inverse_gamma()), observed=Y),
        build_inverse_gamma_posterior(1.5, SQUARES),
    ),
    "InverseGamma, LogNormal": (
        GAMMA,
        lambda: pm.LogNormal("y", 0.2, add_inverse_gamma() ** 0.5, observed=POSITIVE),
        build_inverse_gamma_posterior(1.5, LOG_SQUARES),
    ),
    "InverseGamma, Laplace": (
        GAMMA,
        lambda: pm.Laplace("y", 0.2, add_inverse_gamma(), observed=Y),
        build_inverse_gamma_posterior(3, 2.8),
    ),
    "InverseGamma, Exponential": (
        GAMMA,
        lambda: pm.Exponential("y", scale=add_inverse_gamma(), observed=POSITIVE),
        build_inverse_gamma_posterior(3, 4.3),
    ),
    "InverseGamma, Gamma": (
        GAMMA,
        lambda: pm.Gamma("y", 1.7, 1 / add_inverse_gamma(), observed=POSITIVE),
        build_inverse_gamma_posterior(5.1, 4.3),
    ),
    "InverseGamma, Weibull": (
        GAMMA,
        lambda: pm.Weibull("y", 1.7, add_inverse_gamma() ** (1 / 1.7), observed=POSITIVE),
        build_inverse_gamma_posterior(3, (POSITIVE**1.7).sum()),
    ),
    "Normal, Normal": (GAUSSIAN, lambda: pm.Normal("y", pm.Normal("x", 0.5, 2), 1.5, observed=Y), NORMAL),
    "Normal, LogNormal": (GAUSSIAN, lambda: pm.LogNormal("y", pm.Normal("x", 0.5, 2), 1.5, observed=np.exp(Y)), NORMAL),
    "Flat, Normal": (
        GAUSSIAN,
        lambda: pm.Normal("y", 2 * pm.Flat("x") - 1, 1.5, observed=Y),
        stats.norm((Y.mean() + 1) / 2, 0.75 / 3**0.5),
    ),
    "truncated Normal": (
        GAUSSIAN,
        lambda: pm.Normal("y", pm.TruncatedNormal("x", 0.5, 2, lower=0.8, upper=2), 1.5, observed=Y),
        truncate(NORMAL, 0.8, 2),
    ),
    "Normal in an Interval": (
        GAUSSIAN,
        lambda: pm.Normal("y", pm.Normal("x", 0.5, 2, transform=transforms.Interval(None, 0.7)), 1.5, observed=Y),
        truncate(NORMAL, -np.inf, 0.7),
    ),
    "Normal by Uniform": (
        GAUSSIAN,
        lambda: pm.Normal("y", pm.Uniform("x", -3, -1), 1.5, observed=Y),
        truncate(stats.norm(Y.mean(), 1.5 / 3**0.5), -3, -1),
    ),
    "HalfNormal mean": (
        GAUSSIAN,
        lambda: pm.Normal("y", pm.HalfNormal("x", 2) + 0.5, 1.5, observed=Y),
        truncate(stats.norm(NORMAL.mean() - 0.5, NORMAL.std()), 0, np.inf),
    ),
    "truncated Gamma": (
        GAMMA,
        lambda: pm.Poisson("y", pm.Truncated("x", pm.Gamma.dist(2.5, 1.5), 2.5, 4, initval=3), observed=COUNTS),
        truncate(build_gamma_posterior(8, 3), 2.5, 4),
    ),
    "Gamma by Uniform": (
        GAMMA,
        lambda: pm.Poisson("y", pm.Uniform("x", 0, 2), observed=COUNTS),
        truncate(build_gamma_posterior(6.5, 1.5), 0, 2),
    ),
    "Gamma in an Interval": (
        GAMMA,
        lambda: pm.Poisson("y", pm.Gamma("x", 2.5, 1.5, default_transform=transforms.Interval(1, 2)), observed=COUNTS),
        truncate(build_gamma_posterior(8, 3), 1, 2),
    ),
    "truncated InverseGamma": (
        GAMMA,
        lambda: pm.Laplace("y", 0.2, pm.Truncated("x", pm.InverseGamma.dist(2.5, 1.5), upper=0.9), observed=Y),
        truncate(build_inverse_gamma_posterior(3, 2.8), 0, 0.9),
    ),
    "truncated Beta": (
        BETA,
        lambda: pm.Binomial("y", 7, pm.Truncated("x", pm.Beta.dist(2.5, 1.5), lower=0.5), observed=COUNTS),
        truncate(stats.beta(10.5, 14.5), 0.5, 1),
    ),
    "Beta by Uniform": (
        BETA,
        lambda: pm.Binomial("y", 7, pm.Uniform("x", 0.1, 0.4), observed=COUNTS),
        truncate(stats.beta(9, 14), 0.1, 0.4),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_conjugate_pair_matches_closed_form_posterior(name):
    step, build, posterior = PAIRS[name]
    with pm.Model() as model:
        build()
    build_verified_step(model, {"x": "exact"})
    assert_matches_distribution(sample_chain(model, step(["x"], model=model))["x"], posterior)


@pytest.mark.parametrize("prior", [pm.HalfNormal, pm.Exponential, pm.HalfCauchy, lambda n, b: pm.Uniform(n, 0, 3 * b)])
def test_scale_with_nonconjugate_prior(prior):
    with pm.Model() as model:
        pm.Normal("y", 0.2, prior("x", 1.5), observed=np.tile(Y, 6))
    assert_correct_posterior(model)


def test_casella_george_chain_matches_marginals_and_autocorrelation():
    with pm.Model() as model:
        y = pm.Beta("y", 2, 4)
        x = pm.Binomial("x", 16, y)
        draws = sample_chain(model, pg.BetaBinomialGibbs([x, y]), 100_000)
    assert_matches_distribution(draws["x"], stats.betabinom(16, 2, 4))
    assert_matches_distribution(draws["y"], stats.beta(2, 4))
    correlations = [np.corrcoef(batch[1:], batch[:-1])[0, 1] for batch in np.split(draws["x"], 50)]
    assert abs(np.mean(correlations) - 16 / 22) < 4.5 * stats.sem(correlations)


def add_weights(*shape):
    return pm.Dirichlet("w", np.broadcast_to([0.6, 1.5, 2.5], (*shape, 3)))


def add_explicit_stick_breaking():
    v = pm.Beta("w", 1, 1.7, shape=3)
    probabilities = pt.concatenate([v, [1.0]]) * pt.concatenate([[1.0], pt.cumprod(1 - v)])
    return pm.Categorical("y", probabilities, observed=[0, 3, 1, 0])


def add_topic_model():
    z = pm.Categorical("z", pm.Dirichlet("share", [0.8, 1.4], shape=(2, 2))[[0, 0, 1, 1]])
    return pm.Categorical("y", add_weights(2)[z], observed=[0, 2, 2, 1])


SIMPLICES = {
    "Categorical": lambda: pm.Categorical("y", add_weights(), observed=[0, 2, 0, 0]),
    "Multinomial": lambda: pm.Multinomial("y", [3, 0], add_weights(), observed=[[2, 0, 1], [0, 0, 0]]),
    "rows by index": lambda: pm.Categorical("y", add_weights(3)[[0, 2, 2, 0]], observed=[0, 2, 1, 0]),
    "Multinomial rows": lambda: pm.Multinomial(
        "y", 2, add_weights(2)[[1, 1, 0]], observed=[[2, 0, 0], [0, 1, 1], [1, 0, 1]]
    ),
    "StickBreakingWeights": lambda: pm.Categorical("y", pm.StickBreakingWeights("w", 1.7, 3), observed=[0, 3, 1, 0]),
    "explicit stick breaking": add_explicit_stick_breaking,
    "topics": add_topic_model,
}


@pytest.mark.parametrize("name", SIMPLICES)
def test_simplex_weights_are_exact(name):
    with pm.Model() as model:
        SIMPLICES[name]()
    step = build_verified_step(model, {rv.name: "exact" for rv in model.free_RVs})
    pg.verify(pg.DirichletGibbs(["w"], model=model), sweeps=2)
    assert_correct_posterior(model, step, count=40_000)


def test_ordered_means():
    def build(**ordering):
        with pm.Model() as model:
            mu = pm.Normal("mu", [0.5, 0, 1], 1.5, **ordering)
            pm.Normal("y", mu[[0, 2, 2]], 1.2, observed=Y)
            if not ordering:
                pm.Potential("order", pt.log(1.0 * (mu[:-1] < mu[1:])))
        return model

    model = build(transform=transforms.ordered, initval=[-1, 0, 1])
    assert_correct_posterior(model, build_verified_step(model, {"mu": "exact"}), build(), 300_000)


def test_variable_upper_bound():
    with pm.Model() as model:
        pm.Poisson("y", pm.Uniform("x", 0, pm.Gamma("b", 4, 1.5)), observed=COUNTS)
    assert_correct_posterior(model, build_verified_step(model, {"x": "exact"}))


COLLAPSED = {
    "beta-binomial": lambda a, b: pm.Binomial("y", [4, 7, 0], pm.Beta("x", a, b, shape=3)),
    "gamma-Poisson": lambda a, b: pm.Poisson("y", pm.Gamma("x", a, b, shape=3) * EXPOSURE),
    "variances": lambda a, b: pm.Normal("y", 0.3, pt.sqrt(pm.InverseGamma("x", 1 + a, b, shape=3))),
    "Dirichlet": lambda a, b: pm.Categorical(
        "y", pm.Dirichlet("x", pt.stack([a, b, a + 1]), shape=(2, 3))[[0, 0, 1, 1, 1]]
    ),
    "StickBreakingWeights": lambda a, b: pm.Categorical("y", pm.StickBreakingWeights("x", a + b, 3), shape=4),
}


@pytest.mark.parametrize("name", COLLAPSED)
def test_hyperparameters_with_rates_integrated_out(name):
    with pm.Model() as model:
        COLLAPSED[name](pm.Gamma("a", 5, 2), pm.LogNormal("b", 0.5, 0.5))
    assert_geweke(model, build_verified_step(model, {"x": "exact"}, "with x integrated out"))


@pytest.mark.parametrize(
    ("prior", "name", "draw_transformed"),
    [
        (lambda: pm.Gamma("x", 0.001, 2.0), "x_log__", lambda draw: draw(0.001) - np.log(2)),
        (lambda: pm.Beta("x", 0.01, 0.01), "x_logodds__", lambda draw: draw(0.01) - draw(0.01)),
        (lambda: pm.Dirichlet("x", [0.01, 0.02]), "x_simplex__", lambda draw: (draw(0.01) - draw(0.02)) / 2),
    ],
)
def test_tiny_shapes_preserve_tails(prior, name, draw_transformed):
    with pm.Model() as model:
        prior()
    rng = np.random.default_rng(0)
    expected = draw_transformed(lambda shape: stats.loggamma.rvs(shape, size=100_000, random_state=rng))
    assert_same_distribution(sample_chain(model, idata_kwargs={"include_transformed": True}), {name: expected})


@pytest.mark.parametrize("error", [(0.4, 0), (0, 0.15)])
def test_comparison_detects_small_error_in_conditional(error):
    with pm.Model() as model:
        pm.Poisson("y", add_gamma() * EXPOSURE, observed=COUNTS)
        step = pg.CustomGibbs("x", pm.Gamma.dist(10.5 + error[0], 7 + 2 * error[1]))
    with pytest.raises(AssertionError, match="standard errors"):
        assert_same_distribution(sample_chain(model, step), *sample_weighted_prior(model))
