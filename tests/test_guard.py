"""The run-time comparison with PyMC's density, tested by injecting faults into the lowering."""

import logging
import pickle
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import ImputationWarning

import pymc_gibbs as pg
from pymc_gibbs.frontend import reference, scalar_ops
from pymc_gibbs.frontend.families import FAMILIES
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import const, switch
from pymc_gibbs.runtime import guard
from tests.workflow import (
    SHORT_RUN_OPTIONS,
    assert_moments,
    build_regression_model,
    parametrize_entry_points,
    run_gibbs_sample,
    run_pymc_sample,
)


def build_location_model(observed=1.4):
    """`abs` is the identity here, so the posterior of `x` is Normal, with the moments of `get_location_moments`."""
    with pm.Model() as model:
        pm.Normal("y", pt.abs(pm.Normal("x", 0.5, 2) + 500) - 500, 0.1, observed=observed)
    return model


def get_location_moments(observed=1.4):
    precision = 1 / 4 + 100
    return (0.5 / 4 + 100 * observed) / precision, precision**-0.5


def inject_wrong_op_rule(monkeypatch):
    monkeypatch.setitem(scalar_ops.ARITHMETIC, "Abs", lambda x: f.absolute(x) + 0.3)


def inject_wrong_family(monkeypatch):
    def write_density(terms, x, mu, sigma):
        terms.add_gaussian(x - mu, 2 * sigma)

    monkeypatch.setitem(FAMILIES, "normal", replace(FAMILIES["normal"], density=write_density))


def inject_truncated_support(monkeypatch):
    """No draw of the wrong sampler is below 1.4, so only a dispersed point can show the fault."""
    monkeypatch.setitem(FAMILIES, "normal", replace(FAMILIES["normal"], support=lambda **_: (1.4, np.inf)))


def inject_fault_beyond_dispersed_points(monkeypatch):
    def evaluate_abs(x):
        return switch(f.less(x, const(530)), f.absolute(x), x + 0.3)

    monkeypatch.setitem(scalar_ops.ARITHMETIC, "Abs", evaluate_abs)


pytestmark = pytest.mark.injects_mismatch
FAULTS = [inject_wrong_op_rule, inject_wrong_family, inject_truncated_support]


def disable_guard(monkeypatch):
    monkeypatch.setattr(guard.DensityGuard, "_check", lambda *args, **kwargs: None)


@parametrize_entry_points
@pytest.mark.parametrize("inject_fault", FAULTS)
def test_injected_fault_falls_back_to_pymc(sample, inject_fault, monkeypatch, caplog):
    inject_fault(monkeypatch)
    model = build_location_model()
    plan = pg.explain(model)
    assert plan.kinds == {"x": "pymc"} and "disagrees with PyMC's" in plan.rows[0].reason
    with caplog.at_level(logging.WARNING, "pymc"):
        draws = sample(model, draws=1500, tune=300, nuts_sampler="pymc").posterior["x"].values
    assert "disagrees with PyMC's" in caplog.text
    assert_moments(draws, *get_location_moments())


@pytest.mark.parametrize("inject_fault", FAULTS)
def test_injected_fault_changes_posterior_without_guard(inject_fault, monkeypatch):
    inject_fault(monkeypatch)
    disable_guard(monkeypatch)
    draws = run_gibbs_sample(build_location_model(), draws=1500, initvals={"x": 1.5}).posterior["x"].values
    with pytest.raises(AssertionError):
        assert_moments(draws, *get_location_moments())


@parametrize_entry_points
def test_fault_detected_only_at_draws_falls_back_to_pymc(sample, monkeypatch):
    inject_fault_beyond_dispersed_points(monkeypatch)
    model = build_location_model(observed=60.0)
    assert pg.explain(model).kinds == {"x": "slice"}
    draws = sample(model, draws=1500, tune=300, nuts_sampler="pymc").posterior["x"].values
    assert_moments(draws, *get_location_moments(60.0))


def test_step_raises_if_only_its_last_draw_reveals_fault(monkeypatch):
    inject_fault_beyond_dispersed_points(monkeypatch)
    monkeypatch.setattr(pg.Gibbs, "_run_pilot", lambda self, lowering: [])
    model = build_location_model(observed=60.0)
    step = pg.Gibbs(model=model)
    with pytest.raises(pg.VerificationError, match="`y` disagrees"):
        run_pymc_sample(model, step)
    assert step.plan.kinds == {"x": "pymc"}


def test_named_step_raises_on_mismatch(monkeypatch):
    inject_wrong_family(monkeypatch)
    with pytest.raises(pg.NotConjugateError, match="disagrees with PyMC's"):
        pg.GaussianGibbs(["b"], model=build_regression_model())


def test_truncated_discrete_support_falls_back_to_pymc(monkeypatch):
    monkeypatch.setitem(FAMILIES, "binomial", replace(FAMILIES["binomial"], support=lambda n, **_: (0, n - 1)))
    with pm.Model():
        pm.Binomial("count", 9, 0.3)
        assert pg.explain().kinds == {"count": "pymc"}


def test_support_wrongly_cut_at_zero(monkeypatch):
    """The variable is then stored with its log, which is NaN at the points that reveal the fault."""
    monkeypatch.setitem(FAMILIES, "laplace", replace(FAMILIES["laplace"], support=lambda **_: (0, np.inf)))
    with pm.Model():
        pm.Laplace("x", 0.5, 2, shape=3)
        assert pg.explain().kinds == {"x": "pymc"}


def test_missing_values_are_compared_with_observed_ones():
    with pm.Model(), pytest.warns(ImputationWarning):
        weights, observed = pm.Dirichlet("w", [2.0, 3.0]), np.array([0.5, np.nan, 2.2])
        pm.NormalMixture("y", weights, pm.Normal("mu", [0, 2], 0.5), 0.7, observed=observed)
        assert "pymc" not in pg.explain().kinds.values()


def test_wrong_deterministic_is_recorded_by_pymc(monkeypatch, caplog):
    monkeypatch.setitem(scalar_ops.ARITHMETIC, "Cos", f.sin)
    with pm.Model() as model:
        pm.Deterministic("cosine", pt.cos(pm.Normal("angle", 0.5, 2)))
    with caplog.at_level(logging.WARNING, "pymc"):
        posterior = run_gibbs_sample(model).posterior
    assert "value of `cosine` disagrees" in caplog.text
    np.testing.assert_allclose(posterior["cosine"], np.cos(posterior["angle"]))


def test_fault_in_single_looped_term_is_detected(monkeypatch):
    inject_wrong_op_rule(monkeypatch)
    with pm.Model():
        x = pm.Normal("x", 0.5, 2)
        for index in range(guard.MAX_CHECKED_COUNT + 10):
            pm.Normal(f"y{index}", pt.abs(x) if index == 33 else x, 0.7, observed=0.1 * index)
        assert "`y33` disagrees" in pg.explain().rows[0].reason


def build_saturated_occupancy():
    day = np.array([60.0, 120, 180])
    pm.Bernoulli("y", pm.Bernoulli("z", 0.6) * pt.sigmoid(pm.Normal("slope", 0, 2) * day), observed=[0, 1, 0])


def build_canceling_potential():
    x = pm.Normal("x", 0.5, 2)
    pm.Potential("difference", pt.log(pt.sigmoid(10 * x + 1) - pt.sigmoid(10 * x)))


@pytest.mark.parametrize("build", [build_saturated_occupancy, build_canceling_potential])
def test_pymc_rounding_error_is_not_reported_as_mismatch(build, monkeypatch):
    with pm.Model():
        build()
        assert "pymc" not in pg.explain().kinds.values()
        monkeypatch.setattr(reference, "_PERTURBATION_ULPS", 0)
        assert "pymc" in pg.explain().kinds.values()


def test_parent_simplified_out_of_term_is_not_reported_as_mismatch():
    with pm.Model():
        shift = pt.cumprod(pt.clip(2 + pm.Bernoulli("flag", 0.5, shape=3), -3, 2))
        pm.Potential("constant", shift.astype("float64"))
        assert "pymc" not in pg.explain().kinds.values()


@pytest.mark.parametrize("function", [lambda x: pt.sign(x**2), lambda x: pt.switch(x**2 > 0, x, 5.0)])
def test_tie_at_initial_point_is_not_reported_as_mismatch(function):
    with pm.Model():
        pm.Potential("tie", function(pm.Normal("x")))
        assert "pymc" not in pg.explain().kinds.values()


def test_fault_in_narrow_untransformed_variable_is_detected(monkeypatch):
    monkeypatch.setitem(scalar_ops.ARITHMETIC, "Cos", f.sin)
    with pm.Model():
        x = pm.Uniform("x", 0, 1e-6, shape=20, default_transform=None)
        pm.Potential("wave", pt.cos(1e6 * x))
        assert "`wave` disagrees" in pg.explain().rows[0].reason


def test_fault_in_variable_of_large_magnitude_is_detected(monkeypatch):
    monkeypatch.setitem(scalar_ops.ARITHMETIC, "Cos", f.sin)
    with pm.Model():
        pm.Potential("wave", pt.cos(1e-9 * pm.Normal("x", 1e9, 1e9)))
        assert "`wave` disagrees" in pg.explain().rows[0].reason


def test_term_whose_density_pymc_cannot_build_is_skipped():
    with pm.Model() as model:
        precision = pm.Wishart("w", 4, V=pm.HalfNormal("s") * np.eye(2))
        pm.MvNormal("y", 0, tau=precision, observed=np.ones((3, 2)))
    assert list(reference.build_log_densities(model, model.basic_RVs)) == ["s"]
    posterior = run_gibbs_sample(model).posterior
    assert posterior["s"].std() > 0 and (np.linalg.eigvalsh(posterior["w"]) > 0).all()


def test_numerically_singular_wishart_is_not_reported_as_mismatch(monkeypatch):
    with pm.Model():
        pm.Wishart("w", 8, V=np.eye(6))
        monkeypatch.setattr(guard, "_RADII", (0.5, *[12.0] * 10))
        assert "pymc" not in pg.explain().kinds.values()
        monkeypatch.setattr(guard, "_count_ill_conditioned", lambda *args: const(0))
        assert "pymc" in pg.explain().kinds.values()


def test_zero_times_nan_falls_back_to_pymc():
    """The algebra takes the product for zero, and PyMC's NaN truncates the support."""
    with pm.Model():
        pm.Potential("masked", pm.Data("mask", np.zeros(2)) * pt.log(pm.Normal("x", 1.0)))
        assert "`masked` disagrees" in pg.explain().rows[0].reason


def test_guard_runs_once_for_all_chains(monkeypatch):
    calls, check = [], guard.DensityGuard._check
    monkeypatch.setattr(guard.DensityGuard, "_check", lambda *args, **kwargs: calls.append(1) or check(*args, **kwargs))
    pg.sample(model=build_regression_model(), **SHORT_RUN_OPTIONS | {"chains": 5})
    assert len(calls) == 2  # the dispersed points, and the draws
    calls.clear()
    run_pymc_sample(build_regression_model(), chains=5)
    assert len(calls) == 3  # the pilot chain too


def test_guard_is_picklable():
    step = pg.Gibbs(model=build_regression_model())
    copy = pickle.loads(pickle.dumps(step._guard))
    assert copy.check_dispersed_points() is None


def test_fault_in_long_sum_is_detected(monkeypatch):
    with pm.Model():
        x = pm.Normal("x")
        pm.Potential("waves", pt.add(*(pt.cos(x + index) for index in range(40))))
        assert "pymc" not in pg.explain().kinds.values()
        monkeypatch.setitem(scalar_ops.ARITHMETIC, "Cos", f.sin)
        assert "`waves` disagrees" in pg.explain().rows[0].reason
