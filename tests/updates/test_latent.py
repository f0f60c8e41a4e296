"""A Gaussian block under any smooth likelihood."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.ir.expr import const
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.steps import CompiledStep
from pymc_gibbs.updates.gaussian import factorizations
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.latent import surrogate
from pymc_gibbs.updates.latent.block import LatentBlock
from tests.statistics import (
    assert_correct_posterior,
    assert_geweke,
    assert_same_distribution,
    build_verified_step,
    sample_chain,
)

ROW, COLUMN = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 2, 0, 1, 1])
GROUP, X = np.array([0, 0, 1, 5, 12, 12]), np.array([-0.8, 0.3, 1.4, 0.9, -0.2, 0.5])
COUNTS, POSITIVE = np.array([0, 3, 6, 1, 0, 2]), np.array([0.3, 2.1, 4.0, 1.1, 0.6, 1.7])


@pytest.fixture(autouse=True)
def disable_nuts(monkeypatch):
    """NUTS would mask a fault in the update."""
    monkeypatch.setattr(config, "MAX_ALTERNATIVE_ROW_COUNT", 0)


class LatentStep(CompiledStep):
    """Updates all real variables as one block by `method`, and the positive ones with the whitened block fixed."""

    def __init__(self, model, method=None):
        self.method = method
        super().__init__([rv for rv in model.free_RVs if rv.name != "y"], model=model)

    def find_schedule(self, lowering):
        names = [rv.name for rv in self.model.free_RVs if rv.name != "y"]
        variables = lowering.graph.get_state_variables(names)
        block, scales = [u for u in variables if u.lower < 0], [u for u in variables if u.lower == 0]
        update = LatentBlock(GaussianAnalysis(lowering.graph, block), block, scales, self.method).build_update()
        return Schedule(lowering.graph, tuple(names), (update,))


def build_crossed_model():
    """One grouping is centered and one is not, and the outcome is not log-concave in its predictor."""
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.Gamma("u_sd", 4, 5), shape=3)
        v = pm.Gamma("v_sd", 3, 5) * pm.Normal("v", shape=3)
        pm.Bernoulli("y", 0.1 + 0.85 * pt.sigmoid(2.5 * (pm.Normal("a", 0.3, 0.7) + u[ROW] + v[COLUMN])))
    return model


def distort_surrogate(monkeypatch, weight, slope):
    fit_line = surrogate._PredictorFit.fit_line

    def fit_distorted_line(fit, max_weight):
        return fit_line(fit, max_weight) | {fit.weight: const(weight), fit.slope: const(slope)}

    monkeypatch.setattr(surrogate._PredictorFit, "fit_line", fit_distorted_line)


@pytest.mark.parametrize("method", ["dense", "sparse", "groupings"])
def test_update_preserves_joint_distribution(method):
    step = LatentStep(model := build_crossed_model(), method)
    assert method.removesuffix("s") in str(step.plan)
    assert_geweke(model, step)


@pytest.mark.parametrize(("weight", "slope"), [(2.0, 1.0), (0.01, -0.7)])
def test_poor_surrogate_preserves_joint_distribution(monkeypatch, weight, slope):
    distort_surrogate(monkeypatch, weight, slope)
    model = build_crossed_model()
    assert_geweke(model, LatentStep(model), draws=200_000)


def test_geweke_detects_wrong_jacobian(monkeypatch):
    initialize = factorizations.Dense.__init__

    def initialize_with_wrong_jacobian(self, quadratic):
        initialize(self, quadratic)
        self.half_log_determinant = 0.8 * self.half_log_determinant

    monkeypatch.setattr(factorizations.Dense, "__init__", initialize_with_wrong_jacobian)
    model = build_crossed_model()
    with pytest.raises(AssertionError, match="standard errors"):
        assert_geweke(model, LatentStep(model, "dense"))


def build_shape():
    return pm.Gamma("shape", 6, 3)


OUTCOMES = {
    "Poisson": lambda eta: pm.Poisson("y", 1.5 * pt.exp(eta), observed=COUNTS),
    "Gamma": lambda eta: pm.Gamma("y", (shape := build_shape()), shape / pt.exp(eta), observed=POSITIVE),
    "Weibull": lambda eta: pm.Weibull("y", build_shape(), pt.exp(eta), observed=POSITIVE),
    "zero-inflated": lambda eta: pm.ZeroInflatedPoisson("y", pm.Beta("psi", 5, 2), pt.exp(eta), observed=COUNTS),
    "softmax": lambda eta: pm.Categorical("y", logit_p=2 * eta.reshape((2, 3)), observed=[2, 0]),
    "mean and log scale": lambda eta: pm.Normal("y", eta[:3], pt.exp(eta[3:]), observed=POSITIVE[:3]),
    "bounded support": lambda eta: pm.Poisson("y", 1 + eta, observed=COUNTS),
    "Potential": lambda eta: pm.Potential("y", -pt.log1p((POSITIVE - eta) ** 4) / 2),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_automatic_plan_samples_posterior(name):
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a", 0.3, 0.4), pm.Gamma("sd", 4, 8), shape=13)
        OUTCOMES[name](u[GROUP] + pm.StudentT("b", nu=5, mu=0.2, sigma=0.3) * X)
    step = build_verified_step(model, {"u": "hamiltonian", "b": "hamiltonian", "a": "exact"}, "with a, u, b whitened")
    assert_correct_posterior(model, step, draws=20_000)


def draw_by_quadrature(compute_log_density, grid):
    """Return draws from a density on a fine grid."""
    return np.random.default_rng(0).choice(grid, 100_000, p=special.softmax(compute_log_density(grid)))


@pytest.mark.parametrize("tune", [0, 10, 400])
@pytest.mark.parametrize("initial_value", [0.0, 60.0])
def test_zero_and_huge_counts_from_distant_start(tune, initial_value):
    counts = np.tile([0, 1_000_000], 7)
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("x", 1, 6, shape=14, initval=np.full(14, initial_value))), observed=counts)
    step = build_verified_step(model, {"x": "hamiltonian"})
    draws = sample_chain(model, step, tune=tune, draws=20_000)["x"]

    def draw_expected(count, grid):
        return draw_by_quadrature(lambda x: stats.norm.logpdf(x, 1, 6) + count * x - np.exp(x), grid)

    zero = draw_expected(0, np.linspace(-35, 5, 40_001))
    huge = draw_expected(1e6, np.log(1e6) + np.linspace(-0.007, 0.007, 40_001))
    expected = {"zero": zero, "huge": np.random.default_rng(1).permutation(huge)}
    assert_same_distribution({"zero": draws[:, 0], "huge": draws[:, 1]}, expected)


def build_grouped_model(build_outcome, mean, row_count=400, group_count=25):
    rng = np.random.default_rng(2)
    group = rng.integers(group_count, size=row_count)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=group_count)
        build_outcome(pm.Normal("a", 0, 20) + u[group], mean + rng.normal(0, 0.7, group_count)[group], rng)
    return model


def build_dispersed_outcome(eta, true_eta, rng):
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(true_eta)))
    pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=pm.Exponential("alpha", 0.2), observed=counts)


def build_binary_outcome(eta, true_eta, rng):
    pm.Bernoulli("y", logit_p=eta, observed=rng.logistic(true_eta) > 0)


def build_softmax_outcome(eta, true_eta, rng):
    pm.Categorical("y", logit_p=eta.reshape((-1, 4)), observed=rng.gumbel(true_eta).reshape(-1, 4).argmax(axis=1))


def build_ordinal_outcome(eta, true_eta, rng):
    cutpoints = pm.Normal("cutpoints", [-1, 1], 2, transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", eta, cutpoints, observed=np.digitize(rng.logistic(true_eta), [-1, 1]), compute_p=False)


@pytest.mark.parametrize(
    ("build_outcome", "mean", "row_count"),
    [
        (build_dispersed_outcome, 4, 400),
        (build_binary_outcome, -4, 3000),
        (build_softmax_outcome, 0, 1200),
        (build_ordinal_outcome, 0, 400),
    ],
)
def test_every_variable_mixes(build_outcome, mean, row_count):
    model = build_grouped_model(build_outcome, mean, row_count)
    draws = sample_chain(model, build_verified_step(model, {"u": "hamiltonian"}), draws=1000)
    assert min(az.ess(column[None]) for x in draws.values() for column in x.reshape(1000, -1).T) > 200


def test_balanced_binary_outcome_keeps_augmentation():
    person, item = np.divmod(np.arange(6000), 20)
    with pm.Model():
        u, v = (pm.Normal(name, 0, pm.HalfNormal(f"{name}_sd"), shape=size) for name, size in (("u", 300), ("v", 20)))
        pm.Bernoulli("y", logit_p=u[person] + v[item], observed=(person + item) % 2)
        assert pg.explain().kinds["u"] == "augmented"


def test_small_model_keeps_joint_slice_move():
    model = build_grouped_model(lambda eta, *_: pm.Poisson("y", pt.exp(eta), observed=np.ones(400)), 0, group_count=10)
    assert set(pg.explain(model).kinds.values()) == {"slice"}


def test_small_log_scales_of_gaussian_block_get_no_surrogate():
    with pm.Model() as model:
        log_sd = pm.Normal("log_sd", pm.Normal("center", -0.5, 0.5), pm.HalfNormal("spread", 0.5), shape=11)
        pm.Normal("y", pm.Normal("u", 0, pt.exp(log_sd), shape=(6, 11)), 1.4, observed=np.ones((6, 11)))
    assert "split HMC" not in str(pg.explain(model))


def test_wide_layer_of_network_gets_no_surrogate():
    inputs = np.random.default_rng(0).normal(size=(300, 60))
    with pm.Model() as model:
        hidden = pt.tanh(inputs @ pm.Normal("first", 0, 0.2, shape=(60, 14)))
        pm.Poisson("y", pt.exp(hidden @ pm.Normal("second", 0, 0.5, shape=14)), observed=np.arange(300) % 3)
    assert not any("first" in row.variables and "split HMC" in row.update for row in pg.explain(model).rows)


@pytest.mark.parametrize("is_separable", [True, False])
def test_nuts_competes_unless_likelihood_is_separable(monkeypatch, is_separable):
    monkeypatch.undo()
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=20))
        pm.Poisson("y", rate if is_separable else rate + rate[::-1] / 3, observed=np.arange(20) % 4)
    plan = str(pg.explain(model))
    assert "split HMC" in plan and ("NUTS" in plan) != is_separable


def test_log_scale_of_block_is_hyperparameter():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pt.exp(pm.Normal("log_sd", -0.5, 0.5)), shape=13)
        pm.Poisson("y", pt.exp(u[GROUP]), observed=COUNTS)
    build_verified_step(model, {"u": "hamiltonian", "log_sd": "slice"}, "with u whitened")
