"""`pg.sample`: keywords, initial points, and delegation to `pm.sample`."""

import inspect
import logging
import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from rich.theme import Theme
from scipy import stats

import pymc_gibbs as pg
from tests.workflow import (
    SHORT_RUN_OPTIONS,
    X,
    Y,
    apply_python_op,
    assert_moments,
    build_casella_george_model,
    build_model,
    build_python_op_model,
    build_regression_model,
    has_mean,
    has_same_draws,
    run_gibbs_on_all_variables,
    run_gibbs_sample,
    run_pymc_sample,
)

pytestmark = pytest.mark.filterwarnings("ignore:Found chain dimension")

NO_EFFECT_KEYWORDS = {
    "progressbar_theme": Theme(), "nuts_sampler": "pymc", "init": "adapt_diag", "jitter_max_retries": 3, "n_init": 10,
    "trace": None, "keep_warning_stat": True, "return_inferencedata": True, "nuts_sampler_kwargs": None,
    "callback": None, "mp_ctx": "spawn", "blas_cores": 2, "backend": "numba", "compile_kwargs": {},
    "target_accept": 0.95, "nuts": {"max_treedepth": 5}, "step_scale": 0.1,
}  # fmt: skip


@pytest.fixture
def mock_pymc_sample(monkeypatch):
    """Replace `pm.sample` with a function that returns its keyword arguments."""
    monkeypatch.setattr(pm, "sample", dict)


@pytest.mark.parametrize("build", [build_regression_model, build_python_op_model])
def test_seeded_draws_are_independent_of_cores(build):
    model = build()
    baseline = run_gibbs_on_all_variables(model, chains=3)
    assert has_same_draws(baseline, run_gibbs_on_all_variables(model, chains=3, cores=3))
    assert not has_same_draws(baseline, run_gibbs_on_all_variables(model, chains=3, random_seed=2))
    assert np.unique(baseline.posterior["b"]).size == 300


def test_random_seed_accepts_all_seed_types():
    model = build_regression_model()
    for seed in (np.random.default_rng(1), np.random.SeedSequence(1), np.int64(1), [1]):
        assert has_same_draws(run_gibbs_sample(model, random_seed=seed), run_gibbs_sample(model))
    assert not has_same_draws(run_gibbs_sample(model, random_seed=None), run_gibbs_sample(model, random_seed=None))


def test_default_arguments():
    with build_regression_model() as model:
        idata = pg.sample(random_seed=1)
        assert has_same_draws(idata, pg.sample(step=pg.Gibbs(), random_seed=1))
    assert idata.posterior.sizes["draw"] == idata.posterior.attrs["tuning_steps"] == 1000
    assert idata.posterior.sizes["chain"] >= 2
    assert idata.posterior.attrs["inference_library"] == "pymc_gibbs"
    assert set(idata.posterior) == {rv.name for rv in model.unobserved_RVs}


def test_all_pymc_keywords_are_accepted():
    pymc_parameters, gibbs_parameters = (
        set(inspect.signature(function).parameters) for function in (pm.sample, pg.sample)
    )
    assert pymc_parameters <= gibbs_parameters | set(NO_EFFECT_KEYWORDS)
    model = build_regression_model()
    assert has_same_draws(run_gibbs_sample(model, **NO_EFFECT_KEYWORDS), run_gibbs_sample(model))


def test_callback_delegates_to_pymc_with_gibbs_step():
    chain_indices = []
    idata = run_gibbs_sample(
        build_regression_model(), callback=lambda trace, draw: chain_indices.append(draw.chain), target_accept=0.9
    )
    assert chain_indices == [0] * 150 + [1] * 150
    assert not idata.sample_stats.data_vars  # NUTS would have recorded statistics


def test_pymc_rejects_nuts_keywords_without_nuts_step():
    with pytest.raises(ValueError, match="nuts"):
        run_pymc_sample(build_regression_model(), target_accept=0.9)


def test_return_inferencedata_false_returns_multitrace():
    with pytest.warns(FutureWarning, match="return_inferencedata"):
        assert run_gibbs_sample(build_regression_model(), return_inferencedata=False)["a"].shape == (200, 3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"draws": 0}, ValueError, "draws"),
        ({"draws": 10.5}, ValueError, "draws"),
        ({"tune": -1}, ValueError, "tune"),
        ({"chains": 0}, ValueError, "chains"),
        ({"cores": 0}, ValueError, "cores"),
        ({"var_names": ["b", "absent"]}, ValueError, "absent"),
        ({"var_names": []}, ValueError, "var_names"),
        ({"initvals": [{}] * 3}, ValueError, "3, but there are 2 chains"),
        ({"step": pg.Gibbs}, TypeError, r"such as `Gibbs\(\)`"),
        ({"drawz": 10}, ValueError, "drawz"),
        ({"drawz": 10, "callback": print}, ValueError, "drawz"),
        ({"draws": 0, "tune": 0, "discard_tuned_samples": False}, ValueError, "draws"),
        ({"metropolis": {"scaling": 2}}, ValueError, "metropolis"),
        ({"max_treedepth": 5, "nuts_sampler": "nutpie"}, ValueError, "max_treedepth"),
        ({"nuts": {"depth": 5}, "nuts_sampler": "pymc"}, TypeError, "depth"),
        ({"nuts": {"target_accept": 0.9}, "target_accept": 0.9}, ValueError, "twice"),
        ({"nuts": {}, "nuts_sampler_kwargs": {}}, ValueError, "both"),
        ({"target_accept": 1.5}, ValueError, "target_accept"),
        ({"nuts_sampler": "stan"}, ValueError, "stan"),
        ({"init": "zeros"}, ValueError, "zeros"),
        ({"progressbar": "wide"}, ValueError, "wide"),
        ({"blas_cores": "all"}, ValueError, "blas_cores"),
        ({"mp_ctx": "thread"}, ValueError, "mp_ctx"),
        ({"idata_kwargs": {"priors": {}}}, TypeError, "priors"),
        ({"random_seed": np.random.RandomState(0)}, TypeError, "Generator"),
    ],
)
def test_invalid_keywords_raise(options, error, message):
    with pytest.raises(error, match=message):
        run_gibbs_sample(build_regression_model(), **options)


def test_step_settings_are_forwarded_only_to_steps_that_run(mock_pymc_sample):
    model = build_casella_george_model()
    settings = {"metropolis": {"scaling": 2}, "target_accept": 0.9}
    assert has_same_draws(run_gibbs_sample(model, **settings), run_gibbs_sample(model))
    options = run_gibbs_sample(model, step=pg.Gibbs(["x"], model=model), **settings)
    assert options["nuts"] == {"target_accept": 0.9} and "metropolis" not in options
    options = run_gibbs_sample(model, step=pg.Gibbs(["y"], model=model), **settings)
    assert options["metropolis"] == {"scaling": 2} and "nuts" not in options
    model = build_regression_model()
    assert run_gibbs_sample(model, step=pg.Gibbs(["a"], model=model), max_treedepth=3)["nuts"] == {"max_treedepth": 3}


def test_zero_draws_returns_warmup():
    idata = run_gibbs_sample(
        build_regression_model(), draws=0, discard_tuned_samples=False, compute_convergence_checks=True
    )
    assert idata.warmup_posterior["b"].shape == (2, 50) and "posterior" not in idata.children


def test_idata_kwargs_add_groups():
    model = build_casella_george_model()
    groups = {"prior": {"y": np.ones(3)}, "posterior_predictive": {"z": np.zeros((2, 100))}, "model": model}
    idata = run_gibbs_sample(model, idata_kwargs=groups)
    assert idata.prior["y"].shape == (1, 3) and idata.posterior_predictive["z"].shape == (2, 100)


@pytest.mark.parametrize("initvals", [None, {"copy": 0.0}])
def test_prior_initval_is_drawn_per_chain_and_seed(initvals):
    with pm.Model() as model:
        pm.Normal("copy", pm.Normal("source", 0, 100, initval="prior"), 1e-6)
        steps = [pg.GaussianGibbs(["copy"]), pg.GaussianGibbs(["source"])]
    options = {"step": steps, "draws": 1, "tune": 0, "chains": 50, "initvals": initvals}
    first, second = (
        run_gibbs_sample(model, random_seed=seed, **options).posterior["copy"].values[:, 0] for seed in (1, 2)
    )
    assert stats.kstest(first, stats.norm(0, 100).cdf).pvalue > 1e-4
    assert stats.kstest(first - second, stats.norm(0, 100 * 2**0.5).cdf).pvalue > 1e-4


def test_compound_step_is_equivalent_to_step_list():
    with build_regression_model() as model:
        steps = [pg.GaussianGibbs(["a", "b"]), pg.Gibbs(["sigma"])]
    assert has_same_draws(
        run_gibbs_sample(model, step=pm.step_methods.CompoundStep(steps)), run_gibbs_sample(model, step=steps)
    )


def test_progress_bar_respects_quiet(capsys, caplog):
    model = build_regression_model()
    with caplog.at_level(logging.INFO):
        run_gibbs_sample(model, progressbar=True, quiet=True, compute_convergence_checks=True)
    assert capsys.readouterr() == ("", "") and not caplog.records
    run_gibbs_sample(model, progressbar=True)
    assert "300/300" in capsys.readouterr().out


def get_initial_values(sample, **options):
    """Return the initial `source` of each chain. `copy` is updated first, and equals `source` to within 1e-8."""
    with pm.Model() as model:
        source = pm.Gamma("source", 6, 2)
        pm.Normal("copy", source, 1e-9)
        steps = [pg.GaussianGibbs(["copy"]), pg.Gibbs(["source"])]
    if callable(options.get("initvals")):
        options["initvals"] = options["initvals"](model)
    return sample(model, step=steps, draws=1, tune=0, **options).posterior["copy"].values[:, 0]


def run_delegated_sample(model, **options):
    return run_gibbs_sample(model, callback=lambda trace, draw: None, **options)


parametrize_sampling_loops = pytest.mark.parametrize("sample", [run_gibbs_sample, run_delegated_sample])


@parametrize_sampling_loops
def test_initial_points_are_jittered(sample):
    initial_values = np.log(get_initial_values(sample, chains=20) / 3)
    assert np.abs(initial_values).max() < 1 and np.ptp(initial_values) > 1


def test_pymc_does_not_jitter_with_explicit_step():
    np.testing.assert_allclose(get_initial_values(run_pymc_sample), 3)


@parametrize_sampling_loops
@pytest.mark.parametrize(
    "initvals",
    [
        {"source": 7},
        {"source_log__": np.log(7)},
        lambda model: {model["source"]: 7.0},
        lambda model: {model.rvs_to_values[model["source"]]: np.log(7)},
    ],
)
def test_initvals_are_not_jittered(sample, initvals):
    np.testing.assert_allclose(get_initial_values(sample, initvals=initvals), 7)


@parametrize_sampling_loops
def test_initvals_per_chain(sample):
    initial_values = get_initial_values(
        sample, chains=4, initvals=[{"source": 20}, None, {"source": 30}, {"source": "prior"}]
    )
    np.testing.assert_allclose(initial_values[[0, 2]], [20, 30])
    assert not np.isclose(initial_values[[1, 3]], 3).any()


def test_scalar_initval_is_broadcast():
    model = build_regression_model()
    assert has_same_draws(
        run_gibbs_sample(model, initvals={"a": 2}), run_gibbs_sample(model, initvals={"a": [2.0, 2.0, 2.0]})
    )


@parametrize_sampling_loops
def test_jitter_stays_in_support(sample):
    with pm.Model() as model:
        b = pm.Normal("b", 0.5, 2)
        pm.Uniform("y", b - 0.01, b + 0.01, observed=0.5)
    assert np.abs(sample(model, step=pg.Gibbs([b], model=model), chains=6, tune=0).posterior["b"] - 0.5).max() <= 0.01


def test_many_short_chains_match_transient_means():
    with build_casella_george_model() as model, warnings.catch_warnings(action="error"):
        step = pg.BetaBinomialGibbs(["x", "y"])
        x = (
            run_gibbs_sample(model, step=step, chains=500, cores=2, draws=10, tune=0, initvals={"y": 0.187})
            .posterior["x"]
            .values
        )
    assert x.shape == (500, 10)
    for iteration in (0, 1, 9):
        expected = 16 / 3 + (16 * 0.187 - 16 / 3) * (16 / 22) ** iteration
        assert has_mean(x[None, :, iteration], expected)
    assert not has_mean(x[None, :, 0], 16 / 3)


def test_unassigned_variables_use_nuts():
    model = build_casella_george_model()
    idata = run_gibbs_sample(
        model, step=pg.BetaBinomialGibbs(["x"], model=model), draws=2000, tune=300, target_accept=0.9
    )
    assert "diverging" in idata.sample_stats
    assert_moments(idata.posterior["y"].values, stats.beta(2, 4).mean(), stats.beta(2, 4).std())


def build_opaque_regression_model():
    with pm.Model() as model:
        pm.Normal("y", apply_python_op(np.cumsum, pm.Uniform("b", -1, 1, shape=40)), observed=np.full(40, 2))
    return model


def test_sample_delegates_to_pymc_without_gibbs_updates(mock_pymc_sample, caplog):
    model = build_opaque_regression_model()
    with caplog.at_level(logging.INFO, "pymc.gibbs"):
        options = run_gibbs_sample(model, target_accept=0.9, initvals={"b": np.ones(40)})
    assert options["step"] is None and options["model"] is model and options["target_accept"] == 0.9
    assert SHORT_RUN_OPTIONS.items() <= options.items() and list(options["initvals"]) == ["b"]
    (line,) = (message for message in caplog.messages if "pm.sample" in message)
    assert "without Gibbs updates, since `b` has no update" in line and "no compiled form" in line


def test_sample_delegates_to_pymc_below_min_gibbs_ratio(mock_pymc_sample):
    with build_opaque_regression_model() as model:
        pm.Normal("z", pm.Normal("c", 0.5, 2) * X, 0.7, observed=Y)
        assert run_gibbs_sample(model)["step"] is None
        pm.Bernoulli("switch", 0.3)
    assert [value.name for value in run_gibbs_sample(model)["step"][0].vars] == ["c", "switch"]


def test_partial_plan_with_collapsed_scale_is_kept(mock_pymc_sample):
    with build_opaque_regression_model() as model:
        pm.Normal("z", pm.Normal("effects", 0.5, pm.HalfCauchy("sd", 2), shape=30), 7, observed=Y)
    assert [value.name for value in run_gibbs_sample(model)["step"][0].vars] == ["sd_log__", "effects"]
    assert run_gibbs_sample(model, nuts_sampler="nutpie")["step"] is None


def test_nuts_sampler_is_honored_if_plan_is_nuts(mock_pymc_sample):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(np.tri(40) @ pm.Uniform("b", -1, 1, shape=40)), observed=np.full(40, 2))
    assert pg.explain(model).kinds == {"b": "hamiltonian"} and run_gibbs_sample(model).sample_stats["n_steps"].any()
    options = run_gibbs_sample(model, nuts_sampler="nutpie")
    assert options["step"] is None and options["nuts_sampler"] == "nutpie"


def test_unused_nuts_sampler_is_logged(caplog):
    with caplog.at_level(logging.INFO, "pymc.gibbs"):
        run_gibbs_sample(build_regression_model(), nuts_sampler="nutpie")
    assert "nuts_sampler='nutpie' is not used, since the plan samples every variable" in caplog.text


def test_jittered_points_are_forwarded_for_any_transform():
    with pm.Model() as model:
        pm.Uniform("inner", 0, pm.Gamma("bound", 6, 2))
        pm.Dirichlet("w", [2, 3, 4])
    posterior = run_delegated_sample(model).posterior
    assert (posterior["inner"] < posterior["bound"]).all()


def test_delegation_supports_named_dimensions():
    with pm.Model(coords={"k": range(3)}) as model:
        pmd.HalfNormal("named", 2, dims="k")
    with pytest.raises(TypeError, match="without dims"):
        run_pymc_sample(model, initvals={"named": np.ones(3)})
    assert run_delegated_sample(model).posterior["named"].dims == ("chain", "draw", "k")


@pytest.mark.parametrize("initvals", [{"source": [7, 9]}, {"source_log__": np.log([7, 9])}])
def test_initvals_for_named_dimensions(initvals):
    with pm.Model(coords={"k": range(2)}) as model:
        pmd.Normal("copy", pmd.HalfNormal("source", 2, dims="k"), 1e-9)
        steps = [pg.GaussianGibbs(["copy"]), pg.Gibbs(["source"])]
    first = run_gibbs_sample(model, step=steps, draws=1, tune=0, initvals=initvals | {"copy": [1, 2]}).posterior["copy"]
    np.testing.assert_allclose(first[:, 0], [[7, 9], [7, 9]])


def test_model_without_free_variables_raises():
    with pytest.raises(pm.exceptions.SamplingError, match="free variables"):
        run_gibbs_sample(build_model(lambda: pm.Normal("y", observed=Y)))
