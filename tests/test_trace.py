"""Compatibility of the results of `pg.sample` and `pm.sample` with ArviZ and PyMC."""

import logging
import time

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.backends.zarr import ZarrTrace
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs import sampling
from tests.workflow import (
    GROUP,
    X,
    Y,
    apply_python_op,
    build_model,
    build_regression_model,
    has_same_draws,
    parametrize_entry_points,
    run_gibbs_sample,
    run_pymc_sample,
)


def build_mixed_dtype_model():
    with build_regression_model() as model:
        z = pm.Bernoulli("z", pm.Beta("p", 2, 3), shape=(2, 3))
        pm.Dirichlet("w", [2, 3, 4], dims="group")
        pm.Deterministic("any", z.any())
        pm.Deterministic("total", z.sum(axis=0), dims="group")
        pm.Deterministic("residual", model["y"] - model["mu"], dims="row")
        pm.Deterministic("fixed", pm.Data("unit", 2.5) * 2)
    return model


def get_layout(idata):
    return {
        group: (
            {name: (array.dims, array.shape, array.dtype) for name, array in node.data_vars.items()},
            {name: (array.dtype, array.values.tolist()) for name, array in node.coords.items()},
        )
        for group, node in idata.children.items()
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"discard_tuned_samples": False},
        {"discard_tuned_samples": False, "tune": 0},
        {"discard_tuned_samples": False, "idata_kwargs": {"save_warmup": False}},
        {"var_names": ["total", "sigma"]},
        {"idata_kwargs": {"include_transformed": True, "dims": {"z": ["k", "group"]}, "coords": {"k": [10, 20]}}},
    ],
)
def test_entry_points_return_same_layout(options):
    model = build_mixed_dtype_model()
    actual, expected = run_gibbs_sample(model, **options), run_pymc_sample(model, **options)
    assert get_layout(actual) == get_layout(expected)
    assert set(actual.posterior.attrs) == set(expected.posterior.attrs)
    xr.testing.assert_equal(actual.observed_data, expected.observed_data)
    xr.testing.assert_equal(actual.constant_data, expected.constant_data)


def test_deterministics_and_transformed_values_match_draws():
    posterior = run_gibbs_sample(build_mixed_dtype_model(), idata_kwargs={"include_transformed": True}).posterior
    mu = posterior["a"].values[..., GROUP] + posterior["b"].values[..., None] * X
    np.testing.assert_allclose(posterior["residual"], Y - mu, atol=1e-12)
    np.testing.assert_array_equal(posterior["total"], posterior["z"].values.sum(axis=2))
    np.testing.assert_array_equal(posterior["any"], posterior["z"].values.any(axis=(2, 3)))
    np.testing.assert_allclose(posterior["sigma_log__"], np.log(posterior["sigma"]))
    assert (posterior["fixed"] == 5).all()


@parametrize_entry_points
def test_deterministics_support_python_ops_and_nan(sample):
    with build_regression_model() as model:
        pm.Deterministic("own", apply_python_op(np.tanh, model["b"]))
        pm.Deterministic("undefined", pm.math.log(model["b"] - 2))
        pm.Deterministic("gaps", model["b"] * np.array([1, np.nan]))
    posterior = sample(model).posterior
    np.testing.assert_allclose(posterior["own"], np.tanh(posterior["b"]))
    np.testing.assert_array_equal(np.isnan(posterior["undefined"]), posterior["b"] < 2)
    np.testing.assert_allclose(posterior["gaps"], posterior["b"].values[..., None] * [1, np.nan])


@parametrize_entry_points
def test_var_names_and_saved_warmup_do_not_change_draws(sample):
    model = build_regression_model()
    full_result, filtered_result = sample(model), sample(model, var_names=["mu"], discard_tuned_samples=False)
    assert list(filtered_result.posterior) == ["mu"] and filtered_result.warmup_posterior["mu"].shape == (2, 50, 30)
    np.testing.assert_allclose(filtered_result.posterior["mu"], full_result.posterior["mu"])


@parametrize_entry_points
def test_arviz_and_pymc_accept_result(sample, tmp_path):
    model = build_regression_model()
    idata = sample(model, draws=500, discard_tuned_samples=False)
    summary = az.summary(idata, var_names=["a", "b", "sigma"], round_to="none")
    assert list(summary.index) == ["a[u]", "a[v]", "a[w]", "b", "sigma"] and (summary["r_hat"] < 1.02).all()

    az.plot_trace(idata, var_names=["b"], backend="matplotlib")
    np.testing.assert_array_equal(plt.gcf().axes[0].lines[1].get_ydata(), idata.posterior["b"][1])
    plt.close("all")

    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    expected = stats.norm.logpdf(Y, idata.posterior["mu"], idata.posterior["sigma"].values[..., None])
    np.testing.assert_allclose(idata.log_likelihood["y"], expected)
    assert 2 < az.loo(idata).p < 8  # five parameters

    pm.sample_posterior_predictive(idata, model=model, extend_inferencedata=True, random_seed=1, progressbar=False)
    noise = (idata.posterior_predictive["y"] - idata.posterior["mu"]) / idata.posterior["sigma"]
    assert stats.kstest(noise.values.ravel(), "norm").pvalue > 1e-3

    idata.to_netcdf(tmp_path / "trace.nc")
    with xr.open_datatree(tmp_path / "trace.nc") as loaded:
        xr.testing.assert_equal(loaded, idata)
        assert loaded.posterior.attrs["sampling_time"] == idata.posterior.attrs["sampling_time"]


@parametrize_entry_points
def test_convergence_warnings(sample, caplog):
    model = build_model(lambda: pm.MvNormal("x", [3, 2], [[2, 1.9999], [1.9999, 2]]))
    for elementwise in (False, True):
        caplog.clear()
        step = pg.GaussianGibbs(["x"], elementwise=elementwise, model=model)
        with caplog.at_level(logging.INFO):
            sample(model, step=step, draws=1000, compute_convergence_checks=True)
        assert ("rhat statistic" in caplog.text) == ("effective sample size" in caplog.text) == elementwise


@parametrize_entry_points
def test_zarr_trace_stores_draws(sample):
    model = build_regression_model()
    stored = sample(model, trace=ZarrTrace(), cores=2, mp_ctx="fork")
    assert has_same_draws(stored, sample(model, trace=ZarrTrace()))
    np.testing.assert_array_equal(stored.posterior["a"], sample(model, callback=lambda **_: None).posterior["a"])


def test_sampling_time_includes_all_phases_after_planning(monkeypatch):
    clock = [0.0]

    def add_duration(seconds, function):
        def call_and_advance_clock(*arguments):
            clock[0] += seconds
            return function(*arguments)

        return call_and_advance_clock

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    for name, seconds in {"Lowering": 1000, "create_chain_inits": 1, "run_chains": 10, "to_datatree": 100}.items():
        monkeypatch.setattr(sampling, name, add_duration(seconds, getattr(sampling, name)))
    assert run_gibbs_sample(build_regression_model()).posterior.attrs["sampling_time"] == 111
