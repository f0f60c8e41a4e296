"""The package's step methods inside `pm.sample`."""

import copy

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import digamma, polygamma

import pymc_gibbs as pg
from tests.workflow import (
    GROUP,
    X,
    Y,
    assert_close_draws,
    assert_moments,
    build_casella_george_model,
    build_model,
    build_python_op_model,
    build_regression_model,
    compute_slope_posterior,
    has_same_draws,
    parametrize_entry_points,
    run_gibbs_sample,
    run_pymc_sample,
)

NONCONJUGATE_MODELS = {
    pg.BetaBinomialGibbs: (lambda: pm.Binomial("child", 9, pm.Beta("v", 2, 3) / 2, observed=2), r"0\.5 \* v|v / 2"),
    pg.GaussianGibbs: (lambda: pm.Normal("child", pm.math.exp(pm.Normal("v", 1, 2)), 3, observed=2), r"exp\(v\)"),
    pg.GammaGibbs: (lambda: pm.Poisson("child", pm.Gamma("v", 2, 3) + 4, observed=2), r"4 \+ v|v \+ 4"),
    pg.DirichletGibbs: (
        lambda: pm.Categorical("child", pm.Dirichlet("v", [2, 3, 4]) / 2 + 1 / 6, observed=[0, 2]),
        r"0\.5 \* v|v / 2",
    ),
    pg.WishartGibbs: (
        lambda: pm.MvNormal("child", 0, tau=pm.Wishart("v", 4, 2 * np.eye(2)) + np.eye(2), observed=np.ones((3, 2))),
        r"\+ v|v \+",
    ),
    pg.DiscreteGibbs: (lambda: pm.Normal("child", pm.math.sqrt(pm.Poisson("v", 3)), 2, observed=2), r"v"),
}


@pytest.mark.parametrize("step", NONCONJUGATE_MODELS)
def test_nonconjugacy_error_names_variable_child_and_expression(step):
    build, expression = NONCONJUGATE_MODELS[step]
    model = build_model(build)
    with pytest.raises(pg.NotConjugateError, match=rf"`v`.*`child`.*`[^`]*({expression})"):
        step([model["v"]], model=model)


@pytest.mark.parametrize("step", [s for s in NONCONJUGATE_MODELS if s is not pg.GaussianGibbs])
def test_named_step_rejects_other_family(step):
    model = build_regression_model()
    with pytest.raises(pg.NotConjugateError, match="`b`"):
        step([model["b"]], model=model)


def test_vars_accepts_variables_values_and_names():
    model = build_regression_model()
    sigma, value = model["sigma"], model.rvs_to_values[model["sigma"]]
    for variables in (sigma, [sigma], (value,), {sigma}, "sigma", ["sigma_log__"], [sigma, value]):
        assert pg.Gibbs(variables, model=model).vars == [value]
    with model:
        assert pg.Gibbs(vars=None).vars == pg.Gibbs().vars == model.value_vars


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"vars": ["y"]}, pg.InvalidModelError, "`y` is not a free variable"),
        ({"vars": ["mu"]}, pg.InvalidModelError, "`mu` is not a free variable"),
        ({"vars": ["absent"]}, pg.InvalidModelError, "`absent` is not in this model"),
        ({"vars": []}, ValueError, "No free random variables"),
        ({"sweeps": 0}, ValueError, "sweeps"),
        ({"sweeps": 1.5}, ValueError, "sweeps"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        pg.Gibbs(model=build_regression_model(), **options)


def test_gibbs_reports_reasons_when_no_variable_is_assigned():
    model = build_python_op_model()
    with pytest.raises(pg.NotConjugateError, match=r"plain `pm.sample`.\n- `b`: \S"):
        pg.Gibbs(model=model)


def test_step_returns_valid_pymc_point():
    model = build_regression_model()
    step, point = pg.Gibbs(["sigma", "a"], model=model, rng=1), model.initial_point()
    for value in point.values():
        value.flags.writeable = False
    first, stats = step.step(point)
    snapshot = copy.deepcopy(first)
    step.step(first)
    assert list(first) == list(point) and stats == [{}]
    for name, value in first.items():
        assert type(value) is np.ndarray and (value.shape, value.dtype) == (point[name].shape, point[name].dtype)
        np.testing.assert_array_equal(value, snapshot[name])
        assert (value == point[name]).all() == (name == "b")


def test_step_reads_values_updated_by_other_steps():
    model = build_casella_george_model()
    step, point = pg.BetaBinomialGibbs(["y"], model=model, rng=1), model.initial_point()
    draws = {0: [], 16: []}
    for x in [0, 16] * 1000:
        point, _ = step.step(point | {"x": np.array(x)})
        draws[x].append(1 / (1 + np.exp(-point["y_logodds__"])))
    for x, values in draws.items():
        exact = stats.beta(2 + x, 20 - x)
        assert_moments(np.array([values]), exact.mean(), exact.std())


@parametrize_entry_points
def test_compound_steps_sample_joint_distribution(sample):
    with build_casella_george_model() as model:
        steps = [pg.DiscreteGibbs(["x"]), pg.BetaBinomialGibbs(["y"])]
    exact = stats.betabinom(16, 2, 4)
    assert_moments(sample(model, step=steps, draws=3000).posterior["x"].values, exact.mean(), exact.std())


@pytest.mark.parametrize("other_step_class", [pm.NUTS, pg.Gibbs])
def test_step_preserves_variable_with_dependent_transform(other_step_class):
    with pm.Model() as model:
        bound = pm.Gamma("bound", 6, 2)
        x = pm.Uniform("x", 0, bound)
        gibbs_step = pg.Gibbs([bound])
        steps = [gibbs_step, other_step_class([x])]
    posterior = run_pymc_sample(model, steps, draws=2500, tune=300).posterior
    assert_moments(posterior["bound"].values, 3, 1.5**0.5)
    assert_moments(posterior["x"].values, 1.5, (10.5 / 3 - 1.5**2) ** 0.5)

    def compute_untransformed_x(point):
        return np.exp(point["bound_log__"]) / (1 + np.exp(-point["x_interval__"]))

    before = model.initial_point()
    after, _ = gibbs_step.step(before)
    assert after["bound_log__"] != before["bound_log__"]
    assert compute_untransformed_x(after) == pytest.approx(compute_untransformed_x(before))


def test_transformed_draws_are_not_clipped_at_bounds():
    with pm.Model() as model:
        steps = [pg.GammaGibbs([pm.Gamma("rate", 0.001, 2)]), pg.BetaBinomialGibbs([pm.Beta("p", 0.01, 0.02)])]
    posterior = run_pymc_sample(model, steps, draws=2000, idata_kwargs={"include_transformed": True}).posterior
    assert (posterior["rate"] == 0).any() and (posterior["p"] == 1).any()
    assert_moments(posterior["rate_log__"].values, digamma(0.001) - np.log(2), polygamma(1, 0.001) ** 0.5)
    assert_moments(
        posterior["p_logodds__"].values, digamma(0.01) - digamma(0.02), polygamma(1, [0.01, 0.02]).sum() ** 0.5
    )


@pytest.mark.parametrize("context", ["fork", "forkserver", "spawn"])
def test_worker_processes_give_same_draws(context):
    with build_regression_model() as model:
        c = pm.Gamma("c", 3, 2)
        steps = [pg.Gibbs(["a", "sigma"]), pg.GaussianGibbs(["b"]), pg.CustomGibbs(c, pm.Gamma.dist(3, 2))]
        pm.set_data({"x": 2 * X})
    parallel = run_pymc_sample(model, steps, cores=2, mp_ctx=context)
    assert has_same_draws(parallel, run_pymc_sample(model, steps))


def test_pymc_progress_bar_does_not_change_draws(capsys):
    model = build_regression_model()
    with_progress_bar = run_pymc_sample(model, progressbar=True)
    assert "Progress" in "".join(capsys.readouterr())
    assert has_same_draws(with_progress_bar, run_pymc_sample(model))


def test_step_state_is_reset_between_chains():
    model = build_regression_model()
    step = pg.Gibbs(model=model)
    first = run_pymc_sample(model, step)
    run_pymc_sample(model, step, tune=0, random_seed=2)
    assert has_same_draws(first, run_pymc_sample(model, step))
    assert not np.isin(first.posterior["b"][0], first.posterior["b"][1]).any()


def test_step_adapts_only_during_tuning():
    model = build_regression_model()
    step, point = pg.Gibbs(model=model), model.initial_point()
    step.setup_chain(np.random.default_rng(1), 10, 10)
    states = []
    for iteration in range(20):
        if iteration == 10:
            step.stop_tuning()
        point, _ = step.step(point)
        states.append(step.sampling_state.adaptation)
    assert (states[0] != states[9]).any()
    np.testing.assert_array_equal(states[10], states[19])


def build_mixture_model():
    with pm.Model() as model:
        pm.NormalMixture("y", [0.3, 0.7], pm.Normal("mu", [0, 3], 2), pm.HalfNormal("sigma", 2), observed=Y)
    return model


@pytest.mark.parametrize("build", [build_regression_model, build_mixture_model, build_python_op_model])
@pytest.mark.parametrize("tuning", [True, False])
def test_sampling_state_resumes_chain_in_copy(build, tuning):
    def run_steps(step, point):
        for _ in range(30):
            point, _ = step.step(point)
        return point

    model = build()
    step = pg.Gibbs(model.free_RVs, model=model, rng=1)
    step_copy = cloudpickle.loads(cloudpickle.dumps(step))
    point = run_steps(step, model.initial_point())
    step.tune = tuning
    step_copy.sampling_state = step.sampling_state
    np.testing.assert_equal(run_steps(step_copy, point), run_steps(step, point))


@parametrize_entry_points
@pytest.mark.parametrize("row_count", [30, 12])
def test_set_data_updates_previously_used_step(sample, row_count):
    with pm.Model() as model:
        x, y = pm.Data("x", X), pm.Data("data", Y)
        pm.Normal("y", pm.Normal("b", 0.5, 2) * x, 0.7, observed=y, shape=x.shape)
        step = pg.Gibbs()
        sample(model, step=step)
        pm.set_data({"x": 3 * X[:row_count], "data": -Y[:row_count]})
    draws = sample(model, step=step, draws=1000).posterior["b"].values
    assert_moments(draws, *compute_slope_posterior(3 * X[:row_count], -Y[:row_count]))


@parametrize_entry_points
def test_set_data_resizes_free_variable(sample):
    with pm.Model(coords={"group": range(3)}) as model:
        group = pm.Data("g", GROUP)
        a = pm.Normal("a", 1, pm.HalfNormal("scale", 2), dims="group")
        pm.Normal("y", a[group], 0.7, observed=Y)
        step = pg.Gibbs()
        model.set_dim("group", 5, coord_values=range(5))
        pm.set_data({"g": np.arange(30) % 5})
    resized = sample(model, step=step)
    assert resized.posterior["a"].shape == (2, 100, 5)
    assert has_same_draws(resized, sample(model))


@parametrize_entry_points
def test_set_data_updates_deterministic(sample):
    with build_regression_model() as model:
        pm.Deterministic("prediction", model["b"] * pm.Data("new_x", [1.0, 2.0]))
        step = pg.Gibbs()
        sample(model, step=step)
        pm.set_data({"new_x": [3.0, 4.0, 5.0]})
    posterior = sample(model, step=step).posterior
    np.testing.assert_allclose(posterior["prediction"], posterior["b"].values[..., None] * [3, 4, 5])


@parametrize_entry_points
def test_step_includes_observation_added_after_construction(sample):
    with pm.Model() as model:
        b = pm.Normal("b", 0.5, 2)
        step = pg.Gibbs()
        pm.Normal("y", b * X, 0.7, observed=Y)
    assert_moments(sample(model, step=step, draws=1000).posterior["b"].values, *compute_slope_posterior(X, Y))


def test_sweeps_is_equivalent_to_thinning():
    model = build_casella_george_model()
    initial_options = {"initvals": {"x": 3, "y": 0.187}, "tune": 0}
    unthinned = run_gibbs_sample(model, step=pg.Gibbs(sweeps=1, model=model), draws=300, **initial_options)
    thinned = run_gibbs_sample(model, step=pg.Gibbs(sweeps=3, model=model), **initial_options)
    assert_close_draws(unthinned.isel(draw=slice(2, None, 3)), thinned, ["x", "y"])
