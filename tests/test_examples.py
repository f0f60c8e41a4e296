"""Run each example as a script, and compare its results with an exact posterior, NUTS, or the true parameters."""

import runpy
import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special, stats

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example_globals(request, tmp_path, monkeypatch, capsys):
    """Run the example that the requesting test is named after, and return its globals."""
    name = request.node.originalname.removeprefix("test_")
    plt.switch_backend("agg")
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "figures")])
    result = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.close("all")
    output = capsys.readouterr().out
    assert "for each draw" in output and "ess_bulk" in output
    assert plt.imread(tmp_path / "figures" / f"{name}.png").std() > 0
    return result


def compute_mean_and_mcse(idata, name):
    return idata.posterior[name].mean(("chain", "draw")).values, az.mcse(idata, var_names=[name])[name].values


def assert_mean(idata, name, expected, expected_mcse=0.0):
    mean, error = compute_mean_and_mcse(idata, name)
    np.testing.assert_array_less(np.abs(mean - expected), 4.5 * np.hypot(error, expected_mcse))


def assert_recovers_parameters(idata, **true_values):
    for name, true_value in true_values.items():
        draws = idata.posterior[name]
        np.testing.assert_array_less(abs(draws.mean(("chain", "draw")) - true_value), 4 * draws.std(("chain", "draw")))
        assert az.ess(idata, var_names=[name])[name].min() > 400


def test_every_example_is_tested():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= set(globals())


def test_casella_george(example_globals):
    assert_mean(example_globals["idata"], "x", 16 / 3)
    # Each iteration multiplies the expected deviation of x from its mean by 16/22.
    expected = 16 / 3 + (16 * 0.187 - 16 / 3) * (16 / 22) ** np.arange(10)
    x = example_globals["short_chains"].posterior["x"].values
    np.testing.assert_array_less(np.abs(x.mean(axis=0) - expected), 4.5 * stats.sem(x))
    assert example_globals["entropy"][0] < min(example_globals["entropy"][1:])


def test_bivariate_normal(example_globals):
    for name, lag_one in (("elementwise", 0.36), ("blocked", 0)):
        x = example_globals["draws"][name][..., 0] - 3
        products = x[:, 1:] * x[:, :-1]
        assert abs(products.mean() - lag_one) < 4.5 * az.mcse(products)


def test_beta_binomial(example_globals):
    for name in ("mean", "strength", "rate"):
        assert_mean(example_globals["idata"], name, *compute_mean_and_mcse(example_globals["nuts"], name))


def test_regression(example_globals):
    for name in ("intercept", "b", "sigma"):
        assert_mean(example_globals["idata"], name, *compute_mean_and_mcse(example_globals["nuts"], name))


def test_eight_schools(example_globals):
    taus = stats.halfcauchy(scale=5).ppf(np.linspace(0, 1, 2001)[1::2])
    covariances = [25 + np.diag(example_globals["error"] ** 2 + tau**2) for tau in taus]
    weights = special.softmax(
        [stats.multivariate_normal(cov=cov).logpdf(example_globals["effect"]) for cov in covariances]
    )
    assert_mean(example_globals["idata"], "tau", weights @ taus)


def test_varying_slopes(example_globals):
    assert_recovers_parameters(
        example_globals["idata"],
        a=example_globals["true_a"],
        b=example_globals["true_b"],
        sd_a=0.8,
        sd_b=0.4,
        sigma=0.6,
    )


def test_local_level(example_globals):
    assert_recovers_parameters(example_globals["idata"], drift=0.25, sigma=1.2, level=example_globals["true_level"])


def test_gaussian_process(example_globals):
    assert_recovers_parameters(example_globals["idata"], sigma=0.3, f=example_globals["true_f"])


def test_change_point(example_globals):
    counts, lengths = example_globals["explosions"].cumsum(), np.arange(1, len(example_globals["years"]) + 1)
    segments = (counts, lengths), (counts[-1] - counts, lengths[-1] - lengths)
    weights = special.softmax(sum(special.gammaln(1 + y) - (1 + y) * np.log(0.5 + n) for y, n in segments))
    assert_mean(example_globals["idata"], "switch", weights @ example_globals["years"])
    assert_mean(example_globals["idata"], "early", weights @ ((1 + counts) / (0.5 + lengths)))


def test_gaussian_mixture(example_globals):
    assert_recovers_parameters(
        example_globals["idata"],
        w=example_globals["true_w"],
        mu=example_globals["true_mu"],
        sd=example_globals["true_sd"],
    )


def test_variable_selection(example_globals):
    np.testing.assert_array_equal(example_globals["inclusion"] > 0.5, example_globals["true_b"] != 0)


def test_multilevel_logistic(example_globals):
    assert_recovers_parameters(example_globals["idata"], intercept=-0.4, slope=1.2, sd=0.9, u=example_globals["true_u"])


def test_robust_regression(example_globals):
    assert_recovers_parameters(example_globals["idata"], intercept=1, slope=0.8)
    slope = example_globals["idata"].posterior["slope"]
    assert example_globals["least_squares"][0] < slope.min()


def test_poisson_mixed_model(example_globals):
    assert_recovers_parameters(
        example_globals["idata"], intercept=1.2, slope=0.5, group_sd=0.8, row_sd=0.4, u=example_globals["true_u"]
    )


def test_disease_map(example_globals):
    assert_recovers_parameters(example_globals["idata"], sd=0.5, spatial_fraction=0.9)
    observed, estimated, true_risk = example_globals["maps"].values()
    assert np.std(estimated - true_risk) < 0.8 * np.std(observed - true_risk)


def test_stochastic_volatility(example_globals):
    assert_recovers_parameters(
        example_globals["idata"], step_sd=0.06, nu=6, log_scale=example_globals["true_log_scale"]
    )


def test_hidden_markov(example_globals):
    idata = example_globals["idata"]
    assert_recovers_parameters(idata, rate=example_globals["true_rates"], transition=example_globals["true_transition"])
    assert ((example_globals["probability"] > 0.5) == example_globals["true_states"]).mean() > 0.9


def test_capture_recapture(example_globals):
    assert_recovers_parameters(example_globals["idata"], survival=0.8, detection=0.45)


def test_topic_model(example_globals):
    distances = abs(example_globals["estimates"][:, None] - example_globals["true_topics"]).sum(-1) / 2
    assert distances.min(axis=0).max() < 0.15


def test_growth_curves(example_globals):
    true_values = {name: example_globals[f"true_{name}"] for name in ("height", "midpoint")}
    assert_recovers_parameters(example_globals["idata"], rate=0.15, sigma=3, **true_values)


def test_outlier_detection(example_globals):
    assert_recovers_parameters(example_globals["idata"], sigma=0.05, decay=example_globals["true_decay"])
    probability, residual = example_globals["probability"], example_globals["residual"]
    assert probability[abs(residual) > 2].min() > 0.9 and probability[~example_globals["is_corrupted"]].mean() < 0.05
    assert example_globals["idata"].sample_stats["n_steps"].any()
