import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.tensor import Constant
from pymc_gibbs.planner.schedule import build_schedule
from pymc_gibbs.runtime.guard import DensityGuard
from tests.frontend.oracle import assert_same_density, build_evaluator, compile_reference, generate_points
from tests.statistics import assert_correct_posterior, assert_matches_distribution, sample_chain

INCREASING = [0.2, 0.4, 0.7]
TRANSFORMED = {
    "none": lambda r: pm.Gamma("x", 3, r, default_transform=None, initval=0.5),
    "log": lambda r: pm.Normal("x", 1, r, transform=tr.log, initval=1.0),
    "softplus": lambda r: pm.Gamma("x", 3, r, default_transform=tr.log_exp_m1),
    "logodds": lambda r: pm.Normal("x", 0.4, r, transform=tr.logodds),
    "interval": lambda r: pm.Normal("x", 0.4, r, transform=tr.Interval(-1, 2), shape=2),
    "lower bound": lambda r: pm.Normal("x", 0.4, r, transform=tr.Interval(-1, None)),
    "upper bound": lambda r: pm.Normal("x", 0.4, r, transform=tr.Interval(None, 2)),
    "variable bounds": lambda r: pm.Uniform("x", -r, r * np.array([1, 2])),
    "ordered": lambda r: pm.Normal("x", 0, r, transform=tr.ordered, initval=[INCREASING, INCREASING], shape=(2, 3)),
    "positive ordered": lambda r: pm.Normal(
        "x", 0, r, transform=tr.Ordered(positive=True), initval=INCREASING, shape=3
    ),
    "log, ordered": lambda r: pm.Gamma("x", 3, r, transform=tr.ordered, initval=INCREASING, shape=3),
    "logodds, ordered": lambda r: pm.Beta("x", 3, r, transform=tr.ordered, initval=INCREASING, shape=3),
    "interval, ordered": lambda r: pm.Uniform("x", -r, 2, transform=tr.ordered, initval=INCREASING, shape=3),
    "descending": lambda r: pm.Normal(
        "x", [1, 0, 2], r, transform=tr.Ordered(ascending=False), initval=INCREASING[::-1], shape=3
    ),
}


class Sinh(tr.Transform):
    """A user's transform, which reads the scale of a Normal distribution."""

    name, ndim_supp = "sinh", 0

    def forward(self, value, *inputs):
        return pt.arcsinh(value / inputs[-1])

    def backward(self, value, *inputs):
        return inputs[-1] * pt.sinh(value)

    def log_jac_det(self, value, *inputs):
        return pt.log(inputs[-1] * pt.cosh(value))


# The transform's range differs from the set that bounds and an increasing order can describe.
SAMPLED_TRANSFORMED = {
    "sum to 1": lambda r: pm.Normal("x", 0, r, transform=tr.simplex, initval=[0.2, 0.3, 0.5], shape=3),
    "sum to 0": lambda r: pm.Normal("x", 0, r, transform=tr.ZeroSumTransform([-1]), shape=(2, 3)),
    "log of a log": lambda r: pm.Gamma("x", 3, r, transform=tr.log, initval=2.0),
    "ordered below a random bound": lambda r: pm.TruncatedNormal(
        "x", upper=r, transform=tr.ordered, initval=INCREASING[::-1], shape=3
    ),
    "ordered in different intervals": lambda r: pm.Uniform(
        "x", -r, [3, 2, 1], transform=tr.ordered, initval=INCREASING
    ),
    "ordered simplex": lambda r: pm.Dirichlet("x", r * np.ones(3), transform=tr.ordered, initval=[0.2, 0.3, 0.5]),
    "correlation": lambda r: pm.LKJCorr("x", n=3, eta=r),
    "batch of correlations": lambda r: pm.LKJCorr("x", n=2, eta=r, size=2),
    "custom": lambda r: pm.Normal("x", 1, r, transform=Sinh(), shape=2),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_transform_round_trips_and_preserves_density(name):
    with pm.Model() as model:
        pm.Normal("y", TRANSFORMED[name](pm.Gamma("r", 4, 3)).sum(), 1.5, observed=0.3)
    assert_same_density(model)
    pg.verify(pg.Gibbs(model.free_RVs, model=model))


@pytest.mark.parametrize("name", SAMPLED_TRANSFORMED)
def test_other_transform_has_the_density_of_the_transformed_value(name):
    with pm.Model() as model:
        pm.Normal("y", SAMPLED_TRANSFORMED[name](pm.Gamma("r", 4, 3)).ravel()[-1], 1.5, observed=0.3)
    graph = assert_same_density(model)
    r, x = graph.free_variables.values()
    evaluate = build_evaluator([(graph.log_jacobian, 1)], [r.transformed_input, x.transformed_input], graph.decoding)
    evaluate_expected = compile_reference(model, model.logp(model["x"]) - model.logp(model["x"], jacobian=False))
    for point in generate_points(model, model.initial_point()):
        np.testing.assert_allclose(evaluate(*point.values())[0], evaluate_expected(point), atol=1e-10)
    step = pg.Gibbs(model.free_RVs, model=model)
    assert step.plan.kinds["x"] != "pymc"
    pg.verify(step, sweeps=3)


def test_posterior_under_transform_that_reads_a_parent():
    def build_model(**options):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("x", 1, pm.Gamma("r", 4, 3), shape=2, **options), 1.5, observed=[0.3, 3])
        return model

    assert_correct_posterior(build_model(transform=Sinh()), reference_model=build_model())


def test_correlation_has_its_beta_marginal():
    with pm.Model() as model:
        root = pm.LKJCorr("root", n=3, eta=2.5)
        pm.Deterministic("correlation", (root @ root.T)[2, 1])
    assert_matches_distribution(sample_chain(model)["correlation"], stats.beta(3, 3, loc=-1, scale=2))


def test_guard_compares_the_jacobian():
    with pm.Model() as model:
        pm.Normal("x", 1, 2, transform=Sinh())
    lowering = Lowering(model)
    schedules, (jacobian,) = [build_schedule(lowering.graph, ["x"])], lowering.jacobian_graphs
    assert DensityGuard(lowering, schedules).check_dispersed_points() is None
    lowering.translate.known[jacobian] = Constant(0.0)
    assert DensityGuard(lowering, schedules).check_dispersed_points().in_density


def test_constraint_without_a_transform_is_assigned_to_pymc():
    with pm.Model():
        pm.ZeroSumNormal("x", shape=3, default_transform=None)
        assert pg.explain().kinds == {"x": "pymc"}


def test_named_dimensions():
    rng = np.random.default_rng(0)
    with pm.Model(coords={"group": range(3), "row": range(5), "column": range(2)}) as model:
        x = pmd.Data("x", rng.normal(size=(2, 5)), dims=("column", "row"))
        group = pmd.Data("index", np.array([0, 2, 1, 1, 2]), dims="row")
        scale = pmd.HalfNormal("scale", 2.0)
        effect = pmd.ZeroSumNormal("effect", scale, core_dims="group")
        slope = pmd.Normal("slope", 0.5, 2, dims=("column", "group"))
        fraction = pmd.Beta("share", 2, 3, dims="column")
        weights = pmd.Dirichlet("weights", pmd.as_xtensor(np.full(3, 1.5), dims=("group",)), core_dims="group")
        mean = (effect * weights).isel(group=group) + (x * fraction * slope.isel(group=group)).sum("column")
        pmd.Normal("y", mean, pmd.Gamma("noise", 3, 2), observed=pmd.as_xtensor(rng.normal(size=5), dims=("row",)))
        pmd.Normal("z", x * fraction, scale, observed=pmd.as_xtensor(rng.normal(size=(5, 2)), dims=("row", "column")))
        pmd.Gamma("turned", 2 + x**2, scale, dims=("row", "group", "column"))
        pmd.Weibull("symbolic", 2 + x**2, scale, dims=("row", "column"))
        pmd.HalfStudentT("tailed", nu=2 + x**2, sigma=scale, dims=("row", "column"))
    assert_same_density(model)
    assert pg.explain(model).kinds["slope"] == "exact"
