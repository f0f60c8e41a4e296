import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

import pymc_gibbs as pg
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.steps import CompiledStep
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.gaussian.block import GaussianBlock
from tests.statistics import (
    assert_correct_posterior,
    assert_geweke,
    assert_same_distribution,
    build_verified_step,
    sample_chain,
)

RNG = np.random.default_rng(3)
X, WIDE, Y = RNG.normal(0.5, 1, (6, 3)), RNG.normal(0, 0.6, (3, 7)), RNG.normal(1, 1.5, 6)
ROW, COLUMN = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 2, 0, 1, 1])
MEAN, COV = np.array([3.0, 2.0]), np.array([[1, -0.6], [-0.6, 1]])
ADJACENCY = np.array([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]])
LAPLACIAN = np.diag(ADJACENCY.sum(0)) - ADJACENCY
METHODS = {"dense": "dense Cholesky", "sparse": "sparse Cholesky", "woodbury": "n × n", "groupings": "by grouping"}


class FixedFactorizationStep(CompiledStep):
    """Updates all real variables as one block by `method`, and the positive scales with that block integrated out."""

    def __init__(self, vars, method, model):
        self.method = method
        super().__init__(vars, model=model)
        assert METHODS[method] in str(self.plan)

    def find_schedule(self, lowering):
        names = [rv.name for rv in self.model.free_RVs if rv.name != "y"]
        variables = lowering.graph.get_state_variables(names)
        block, scales = [u for u in variables if u.lower < 0], tuple(u for u in variables if u.lower == 0)
        update = GaussianBlock(GaussianAnalysis(lowering.graph, block), block).build_update(scales, method=self.method)
        assert set(update.collapsed) == set(scales)
        return Schedule(lowering.graph, tuple(names), (update,))


def draw_regression_posterior(design, y, noise, prior_root, count=100_000):
    """Draw by least squares from the posterior of a regression with prior precision `prior_root.T @ prior_root`."""
    q, r = linalg.qr(np.vstack([design / noise, prior_root]), mode="economic")
    center = q[: len(y)].T @ y / noise
    return linalg.solve_triangular(r, center[:, None] + np.random.default_rng(0).normal(size=(len(r), count))).T


def build_crossed_model(build_u_scale, build_v_scale, **outcome):
    with pm.Model() as model:
        a, u, v = (
            pm.Normal("a", 0, 2),
            pm.Normal("u", 0, build_u_scale(), shape=3),
            pm.Normal("v", 0, build_v_scale(), shape=3),
        )
        pm.Normal("y", a + u[ROW] + v[COLUMN], 1.3, **outcome)
    return model


def build_wide_model(build_u_scale, build_v_scale, **outcome):
    with pm.Model() as model:
        a, u, v = (
            pm.Normal("a", 0, 2),
            pm.Normal("u", 0, build_u_scale(), shape=3),
            pm.Normal("v", 0, build_v_scale(), shape=3),
        )
        pm.Normal("y", WIDE[:, 0] * a + WIDE[:, 1:4] @ u + WIDE[:, 4:] @ v, 1.3, **outcome)
    return model


@pytest.mark.parametrize("method", METHODS)
def test_factorization_matches_least_squares_posterior(method):
    build, design = (
        (build_wide_model, WIDE)
        if method == "woodbury"
        else (build_crossed_model, np.c_[np.ones(6), np.eye(3)[ROW], np.eye(3)[COLUMN]])
    )
    y = Y[: len(design)]
    model = build(lambda: 0.7, lambda: 1.6, observed=y)
    step = FixedFactorizationStep(model.free_RVs, method, model)
    pg.verify(step, sweeps=2)
    exact = draw_regression_posterior(design, y, 1.3, np.diag(1 / np.repeat([2, 0.7, 1.6], [1, 3, 3])))
    assert_same_distribution(sample_chain(model, step), {"a": exact[:, 0], "u": exact[:, 1:4], "v": exact[:, 4:]})


@pytest.mark.parametrize("method", METHODS)
def test_collapsed_scales_for_each_factorization(method):
    model = (build_wide_model if method == "woodbury" else build_crossed_model)(
        lambda: pm.HalfNormal("s", 1.4), lambda: pm.Gamma("t", 3, 2)
    )
    step = FixedFactorizationStep(["a", "u", "v", "s", "t"], method, model)
    pg.verify(step, sweeps=2)
    assert_geweke(model, step, draws=150_000)


def assert_matches_coordinate_chain(x):
    assert_same_distribution({"x": x}, {"x": np.random.default_rng(0).multivariate_normal(MEAN, COV, 100_000)})
    correlations = [np.corrcoef(batch[1:], batch[:-1])[0, 1] for batch in np.split(x[:, 0], 50)]
    assert abs(np.mean(correlations) - 0.36) < 4.5 * stats.sem(correlations)


def test_elementwise_bivariate_normal_matches_coordinate_chain():
    with pm.Model() as model:
        step = pg.GaussianGibbs([pm.MvNormal("x", MEAN, COV)], elementwise=True)
    assert_matches_coordinate_chain(sample_chain(model, step, 50_000)["x"])


def simulate_coordinate_chain(sd, uses_stale_state):
    x, path = [0.0, 0.0], []
    for first, second in sd * np.random.default_rng(1).normal(size=(50_000, 2)):
        new = -0.6 * x[1] + first
        x = [new, -0.6 * (x[0] if uses_stale_state else new) + second]
        path.append(x)
    return MEAN + np.array(path)


def test_coordinate_chain_check_detects_wrong_variance_and_stale_state():
    assert_matches_coordinate_chain(simulate_coordinate_chain(0.8, uses_stale_state=False))
    for faulty_chain in (
        simulate_coordinate_chain(0.64, uses_stale_state=False),
        simulate_coordinate_chain(0.8, uses_stale_state=True),
    ):
        with pytest.raises(AssertionError, match="standard errors"):
            assert_matches_coordinate_chain(faulty_chain)


def add_scale():
    return pm.HalfNormal("s", 1.3)


def add_normal_outcome(mean):
    return pm.Normal("y", mean, 1.4)


def add_horseshoe():
    b = pm.Deterministic(
        "b", pm.Normal("z", shape=3) * add_scale() * pm.HalfStudentT("local", nu=4, sigma=0.7, shape=3)
    )
    return add_normal_outcome(0.4 * X @ b)


def add_regularized_horseshoe():
    sd = add_scale() * pm.HalfStudentT("local", nu=4, sigma=0.7, shape=3)
    return add_normal_outcome(0.4 * X @ (pm.Normal("z", shape=3) * sd / pt.sqrt(1 + sd**2 / pm.Gamma("slab", 4, 2))))


def add_factor_model():
    return add_normal_outcome(pm.Normal("scores", shape=(3, 2)) @ pm.Normal("loadings", 0.3, add_scale(), shape=(2, 2)))


def add_missing_predictor():
    x = pm.Normal("x", pm.Normal("center", 0.5, 1.5), add_scale(), shape=2)
    return add_normal_outcome(pm.Normal("a", 1, 2) + pm.Normal("b", 0.5, 0.8) * pt.concatenate([x, X[:2, 0]]))


HIERARCHIES = {
    "centered": lambda: add_normal_outcome(pm.Normal("u", pm.Normal("a", 1, 2), add_scale(), shape=3)[ROW]),
    "non-centered": lambda: add_normal_outcome((pm.Normal("a", 1, 2) + add_scale() * pm.Normal("z", shape=3))[ROW]),
    "non-centered with nonzero mean": lambda: add_normal_outcome(
        (add_scale() * pm.Normal("z", 0.7, 1.2, shape=3))[ROW]
    ),
    "slopes and noise": lambda: pm.Normal(
        "y", pm.Normal("u", 0.5, add_scale(), shape=3)[ROW] * X[:, 0], pm.Gamma("noise", 4, 3)
    ),
    "scale shared with the noise": lambda: pm.Normal(
        "y", X[:3] @ pm.Normal("b", 0.2, 0.6 * (s := pm.Gamma("s", 4, 3)), shape=3), s
    ),
    "scales by group": lambda: add_normal_outcome(pm.Normal("u", 0, pm.HalfNormal("s", [1, 2])[[0, 1, 1]])[ROW]),
    "cumsum": lambda: add_normal_outcome(pm.Normal("a", 1, 2) + (add_scale() * pm.Normal("z", shape=4)).cumsum()),
    "cumsum with initial value and drift": lambda: add_normal_outcome(
        pt.concatenate(
            [pm.Normal("a", 1, 2, shape=1), pm.Normal("d", 0, 0.5) + pm.Normal("e", 0, add_scale(), shape=3)]
        ).cumsum()
    ),
    "Laplace prior": lambda: add_normal_outcome(0.3 * X @ pm.Laplace("b", 0.2, add_scale(), shape=3)),
    "StudentT prior": lambda: add_normal_outcome((add_scale() * pm.StudentT("z", nu=4, shape=3))[ROW]),
    "horseshoe": add_horseshoe,
    "regularized horseshoe": add_regularized_horseshoe,
    "factors": add_factor_model,
    "missing predictor": add_missing_predictor,
    "scale that can be zero": lambda: add_normal_outcome(
        pm.Normal("z", shape=3) * pt.maximum(pm.Normal("s", 0.3, 1), 0)
    ),
}


@pytest.mark.parametrize("name", HIERARCHIES)
def test_hierarchies(name):
    with pm.Model() as model:
        HIERARCHIES[name]()
    assert_geweke(model, build_verified_step(model, None, "Normal(Q⁻¹b, Q⁻¹)"), draws=120_000)


def subtract_means(x, axes):
    for axis in axes:
        x = x - x.mean(axis, keepdims=True)
    return x


def add_white_noise(*shape):
    return pm.Normal("white", shape=shape)


def build_autoregression(rho, s):
    x, e = [], add_white_noise(5)
    for t in range(5):
        x.append(1.5 * e[t] if t < 2 else rho[0] + rho[1] * x[-1] + rho[2] * x[-2] + s * e[t])
    return pt.stack(x)


def build_from_precision(precision):
    return linalg.cholesky(linalg.inv(precision), lower=True) @ add_white_noise(4)


def build_car(s, alpha):
    root = np.sqrt(ADJACENCY.sum(0))
    spectrum, vectors = linalg.eigh(ADJACENCY / np.outer(root, root))
    return 0.5 + s * (vectors @ (add_white_noise(4) / pt.sqrt(1 - alpha * spectrum))) / root


def add_rho():
    return pm.Normal("rho", 0.2, 0.4, shape=3)


# Each prior, and its equivalent as a function of white noise.
STRUCTURED = {
    "random walk": (
        lambda s: pm.GaussianRandomWalk("x", 0.3, s, init_dist=pm.Normal.dist(1, 2), steps=3),
        lambda s: (np.array([1, 0.3, 0.3, 0.3]) + pt.stack([2, s, s, s]) * add_white_noise(4)).cumsum(),
    ),
    "AR": (
        lambda s: pm.AR("x", add_rho(), s, constant=True, init_dist=pm.Normal.dist(0, 1.5), shape=5),
        lambda s: build_autoregression(add_rho(), s),
    ),
    "ZeroSumNormal": (
        lambda s: pm.ZeroSumNormal("x", s, shape=3),
        lambda s: s * subtract_means(add_white_noise(3), [0]),
    ),
    "ZeroSumNormal on two axes": (
        lambda s: pm.ZeroSumNormal("x", s, n_zerosum_axes=2, shape=(3, 3)),
        lambda s: s * subtract_means(add_white_noise(3, 3), [0, 1]),
    ),
    "CAR": (
        lambda s: pm.CAR("x", np.full(4, 0.5), ADJACENCY, pm.Beta("a", 2, 2), s**-2),
        lambda s: build_car(s, pm.Beta("a", 2, 2)),
    ),
    "MvNormal": (
        lambda s: pm.MvNormal("x", np.full(4, 0.5), tau=(LAPLACIAN + np.eye(4)) / s**2),
        lambda s: 0.5 + s * build_from_precision(LAPLACIAN + np.eye(4)),
    ),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_structured_priors(name):
    prior, build_from_noise = STRUCTURED[name]
    with pm.Model() as model:
        add_normal_outcome(prior(add_scale()))
    with pm.Model() as reference_model:
        add_normal_outcome(pm.Deterministic("x", build_from_noise(add_scale())))
    assert_geweke(model, build_verified_step(model, {"x": "exact"}, "integrated out"), reference_model=reference_model)


@pytest.mark.parametrize("scale", [1.0, 1e5])
@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_icar_constraint_is_rank_one_update(method, scale):
    """Under the flat intercept, the precision is singular without the constraint."""
    ring = np.roll(np.eye(40, dtype=int), 1, axis=1)
    y = scale * np.random.default_rng(0).normal(2, 1, 40)
    with pm.Model() as model:
        field = pm.ICAR("x", ring + ring.T, 0.7 * scale, zero_sum_stdev=0.02 * scale)
        pm.Normal("y", pm.Flat("a") + field, 1.4 * scale, observed=y)
    step = FixedFactorizationStep(model.free_RVs, method, model)
    pg.verify(step, sweeps=3)
    root = np.column_stack([np.vstack([(np.eye(40) - ring) / 0.7, np.ones(40) / 0.8]), np.zeros(41)]) / scale
    expected = draw_regression_posterior(np.column_stack([np.eye(40), np.ones(40)]), y, 1.4 * scale, root)
    draws = sample_chain(model, step, 10_000)
    assert_same_distribution(draws, {"x": expected[:, :40], "a": expected[:, 40]})


def test_icar_factor_is_sparse_and_its_scale_is_collapsed():
    def build_model(size):
        ring = np.roll(np.eye(size, dtype=int), 1, axis=1)
        with pm.Model() as model:
            field = pm.HalfNormal("s", 2) * pm.ICAR("x", ring + ring.T)
            pm.Normal("y", pm.Normal("a", 0, 3) + field, 1.4, observed=np.sin(np.arange(size)))
        return model

    small, large = (build_verified_step(build_model(size), {"x": "exact"}, "integrated out") for size in (100, 1000))
    assert large.chain.compiled.advance.cost < 11 * small.chain.compiled.advance.cost


def test_costly_collapsed_move_prefers_nuts():
    with pm.Model() as model:
        neighbors = np.random.default_rng(0).integers(600, size=(600, 8))
        x = pm.Normal("x", 0, pm.HalfNormal("s", 2), shape=600)
        pm.Normal("y", x[neighbors].sum(axis=1), 1.4, observed=np.sin(np.arange(600)))
    assert "each value of `s` takes a factorization of order 600" in str(pg.explain(model))


def test_icar_density_omits_log_sigma_as_in_pymc():
    with pm.Model() as model:
        pm.Normal("y", pm.ICAR("x", ADJACENCY, pm.Gamma("s", 2, 2.5), zero_sum_stdev=0.1), 1.4, observed=Y[:4])
    with pm.Model() as reference_model:
        s = pm.Gamma("s", 2 + 3, 2.5)  # the three free dimensions each give a factor of sigma
        x = s * subtract_means(build_from_precision(LAPLACIAN + 1), [0]) + pm.Normal("level", 0, 0.1)
        pm.Normal("y", pm.Deterministic("x", x), 1.4, observed=Y[:4])
    assert_correct_posterior(model, build_verified_step(model, {"x": "exact"}), reference_model)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_multivariate_normal_outcomes():
    data = np.array([[1.0, np.nan], [2.5, 0.3], [np.nan, np.nan]])
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("mu", 1, 2, shape=2), pm.Gamma("v", 4, 3) * COV, observed=data)
    with pm.Model() as reference_model:
        mu, v = pm.Normal("mu", 1, 2, shape=2), pm.Gamma("v", 4, 3)
        pm.Normal("first", mu[0], v**0.5, observed=data[:2, 0])
        pm.Normal("second", mu[1] - 0.6 * (2.5 - mu[0]), 0.8 * v**0.5, observed=0.3)
        e = add_white_noise(3) * v**0.5
        missing = [mu[1] - 0.6 * (1 - mu[0]) + 0.8 * e[0], mu[0] + e[1], mu[1] - 0.6 * e[1] + 0.8 * e[2]]
        pm.Deterministic("y_unobserved", pt.stack(missing))
    assert_correct_posterior(model, build_verified_step(model, {"y_unobserved": "exact"}), reference_model)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_outcomes_and_predictors():
    x, y = np.array([0.4, np.nan, -1.1]), np.array([1.5, 2.0, np.nan])
    with pm.Model() as model:
        imputed = pm.Normal("x", pm.Normal("center", 0.5, 1.5), 1.2, observed=x)
        pm.Normal("y", pm.Normal("b", 0.5, 0.8) * imputed, pm.Gamma("noise", 5, 4), observed=y)
    with pm.Model() as reference_model:
        center, b, noise = pm.Normal("center", 0.5, 1.5), pm.Normal("b", 0.5, 0.8), pm.Gamma("noise", 5, 4)
        pm.Normal("seen", center, 1.2, observed=x[[0, 2]])
        pm.Normal("y_seen", b * pt.stack([x[0], pm.Normal("x_unobserved", center, 1.2)]), noise, observed=y[:2])
        pm.Normal("y_unobserved", b * x[2], noise)
    assert_correct_posterior(
        model, build_verified_step(model, {"x_unobserved": "exact", "y_unobserved": "exact"}), reference_model
    )


@pytest.mark.parametrize("weight", [lambda: np.array([0.7, 0, 0]), lambda: pm.Bernoulli("g", 0.4, shape=3)])
def test_wide_block_with_nondiagonal_prior(weight):
    def build(build_walk):
        with pm.Model() as model:
            pm.Potential("pull", -add_scale() * weight() * build_walk()[[2, 1, 0]] ** 2)
        return model

    model = build(lambda: pm.GaussianRandomWalk("x", 0.3, 0.8, init_dist=pm.Normal.dist(0.3, 0.8), steps=2))
    assert_correct_posterior(
        model, reference_model=build(lambda: pm.Deterministic("x", (0.3 + 0.8 * add_white_noise(3)).cumsum()))
    )


@pytest.mark.parametrize("row_count", [6, 600])
@pytest.mark.parametrize(("x_offset", "y_offset"), [(2000, 0), (1e8, 0), (0, 1e8), (1e8, 1e8)])
def test_data_with_large_offset(x_offset, y_offset, row_count):
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 10, row_count).astype(float)
    y = 0.3 * x + rng.normal(0, 1.5, row_count)
    with pm.Model() as model:
        a, b, variance = pm.Flat("a"), pm.Flat("b"), pm.InverseGamma("variance", 2.5, 4)
        pm.Normal("y", a + b * (x + x_offset), pt.sqrt(variance), observed=y + y_offset)
    draws = sample_chain(model)
    draws["a"] = draws["a"] + draws["b"] * x_offset - y_offset

    design = np.c_[np.ones(row_count), x]
    fit, squares = linalg.lstsq(design, y)[:2]
    variances = stats.invgamma.rvs(1.5 + row_count / 2, scale=4 + squares / 2, size=100_000, random_state=rng)
    exact = fit + np.sqrt(variances)[:, None] * draw_regression_posterior(design, 0 * y, 1, np.zeros((0, 2)))
    assert_same_distribution(draws, {"a": exact[:, 0], "b": exact[:, 1], "variance": variances})


@pytest.mark.parametrize(
    "mean",
    [
        lambda: pm.Flat("a") * X[:, 0] + pm.Flat("b") * 2.5 * X[:, 0] + pm.Flat("c"),
        lambda: pm.Flat("a") + pm.Flat("b", shape=3)[ROW] + pm.Normal("c") * X[:, 0],
        lambda: pm.Normal("u", pm.Flat("a"), add_scale(), shape=3)[ROW] + pm.Flat("b"),
    ],
)
def test_collinear_flat_priors_raise_with_variable_names(mean):
    with pm.Model():
        pm.Normal("y", mean(), 1.4, observed=Y)
        with pytest.raises(pg.InvalidModelError, match=r"`a`.*`b` is improper"):
            pg.Gibbs()


def test_row_compression_preserves_posterior():
    rng = np.random.default_rng(0)
    design, noise = rng.normal(1, 1, (300, 3)), rng.uniform(0.5, 3, 300)
    y = rng.normal(design @ [1, -2, 0.5], noise)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("b", 0, 0.3, shape=3), noise, observed=y)
    exact = draw_regression_posterior(design / noise[:, None], y / noise, 1, np.eye(3) / 0.3)
    assert_same_distribution(sample_chain(model), {"b": exact})
