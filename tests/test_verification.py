"""`CustomGibbs`, and `verify` on custom and automatic steps."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from tests.workflow import (
    GROUP,
    X,
    Y,
    assert_moments,
    build_casella_george_model,
    build_regression_model,
    compute_slope_posterior,
    parametrize_entry_points,
)


def build_slope_step(model, precision):
    """Return a custom step that draws b from its conditional, given the noise `precision`."""
    posterior_precision = 1 / 4 + precision * (X @ X)
    return pg.CustomGibbs(
        model["b"],
        pm.Normal.dist((0.5 / 4 + precision * (X @ Y)) / posterior_precision, tau=posterior_precision),
        model=model,
    )


@parametrize_entry_points
def test_custom_conditional_is_sampled(sample):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0.5, 2) * X, 0.7, observed=Y)
    draws = sample(model, step=build_slope_step(model, 0.7**-2), draws=1000).posterior["b"].values
    assert_moments(draws, *compute_slope_posterior(X, Y))


@parametrize_entry_points
def test_custom_conditionals_read_current_values(sample):
    with build_casella_george_model() as model:
        x, y = model["x"], model["y"]
        steps = [pg.CustomGibbs(x, pm.Binomial.dist(16, y)), pg.CustomGibbs(y, pm.Beta.dist(2 + x, 20 - x))]
    assert_moments(sample(model, step=steps, draws=3000).posterior["y"].values, 1 / 3, (8 / 36 / 7) ** 0.5)


@parametrize_entry_points
def test_custom_conditional_reflects_set_data(sample):
    with pm.Model() as model:
        counts = pm.Data("counts", [3, 5])
        rate = pm.Gamma("rate", 2, 3)
        pm.Poisson("y", rate, observed=counts)
        step = pg.CustomGibbs(rate, pm.Gamma.dist(2 + counts.sum(), 3 + counts.shape[0]))
        pm.set_data({"counts": [10, 20, 13]})
    pg.verify(step)
    assert_moments(sample(model, step=step, draws=1000).posterior["rate"].values, 45 / 6, 45**0.5 / 6)


# For each kind of parent: the noise precision, and a constant equal to it at the initial point.
PARENTS = {
    "gamma": lambda: (pm.Gamma("t", 4, 2), 2.0),
    "bernoulli": lambda: (2 + pm.Bernoulli("t", 0.01), 2.0),
    "poisson": lambda: (2 + pm.Poisson("t", 300), 302.0),
    "one category": lambda: (2 + pt.eq(pm.Categorical("t", [0.7, 0.1, 0.1, 0.1]), 3), 2.0),
    "many counts": lambda: (2 + pm.Binomial("t", np.arange(1, 41), 0.001).sum(), 2.0),
}


@pytest.mark.parametrize("parent", PARENTS)
def test_verify_detects_ignored_parent(parent):
    with pm.Model() as model:
        precision, initial = PARENTS[parent]()
        pm.Normal("y", pm.Normal("b", 0.5, 2) * X, tau=precision, observed=Y)
    pg.verify(build_slope_step(model, precision))
    with pytest.raises(pg.VerificationError, match=r"`b`.*not the model's conditional"):
        pg.verify(build_slope_step(model, initial))


@pytest.mark.parametrize(
    ("name", "conditional"),
    [
        ("y", lambda x, y: pm.Beta.dist(2 + x, 20.01 - x)),
        ("y", lambda x, y: pm.Beta.dist(20 - x, 2 + x)),
        ("y", lambda x, y: pm.Normal.dist(5, 0.1)),
        ("y", lambda x, y: pm.Beta.dist(-2 - x, 20 - x)),
        ("y", lambda x, y: pm.Truncated.dist(pm.Beta.dist(2 + x, 20 - x), upper=0.4)),
        ("x", lambda x, y: pm.Binomial.dist(15, y)),
        ("x", lambda x, y: pm.Binomial.dist(16, 1e-12)),
        ("x", lambda x, y: pm.Poisson.dist(16 * y)),
    ],
)
def test_verify_names_incorrect_conditional(name, conditional):
    with build_casella_george_model() as model:
        step = pg.CustomGibbs(model[name], conditional(model["x"], model["y"]))
    with pytest.raises(pg.VerificationError, match=f"update of `{name}`"):
        pg.verify(step)


def test_verify_checks_vector_conditional():
    with build_regression_model() as model:
        indicators = np.eye(3)[GROUP].T
        precision = 1 / 9 + indicators.sum(1) / model["sigma"] ** 2
        mean = (1 / 9 + indicators @ (Y - model["b"] * X) / model["sigma"] ** 2) / precision
        pg.verify(pg.CustomGibbs(model["a"], pm.Normal.dist(mean, precision**-0.5)))
        with pytest.raises(pg.VerificationError, match="`a`"):
            pg.verify(pg.CustomGibbs(model["a"], pm.Normal.dist(mean, 1 / precision)))


@pytest.mark.parametrize(
    ("conditional", "error", "message"),
    [
        (lambda model: 3.0, TypeError, "`a` must be an unnamed distribution"),
        (lambda model: model["b"], TypeError, "`a` must be an unnamed distribution"),
        (lambda model: pm.Normal.dist(shape=4), pg.InvalidModelError, r"`a` has shape \(3,\)"),
        (lambda model: pm.Normal.dist(model["a"]), pg.InvalidModelError, "`a` itself"),
        (lambda model: pm.Normal.dist(build_regression_model()["b"]), pg.InvalidModelError, "`a`"),
    ],
)
def test_invalid_conditional_raises(conditional, error, message):
    model = build_regression_model()
    conditional = conditional(model)
    with pytest.raises(error, match=message):
        pg.CustomGibbs(model["a"], conditional, model=model)


def build_model_with_many_kinds():
    with build_regression_model() as model:
        pm.Bernoulli("passed", logit_p=model["b"] * X, observed=Y > 2)
        pm.NormalMixture("mixed", pm.Dirichlet("w", [2, 3]), pm.Normal("centers", [0, 3], 2), 0.8, observed=Y)
        pm.Poisson("count", pm.Gamma("rate", 2, 3) * (1 + pm.Bernoulli("doubled", 0.3)), observed=GROUP)
    return model


class DoubledDensityGibbs(pg.Gibbs):
    """Reports twice the correct log density for the update of `rate`."""

    def find_schedule(self, lowering):
        schedule = super().find_schedule(lowering)
        updates = [
            replace(update, moves=tuple(replace(move, log_density=2 * move.log_density) for move in update.moves))
            if "rate" in update.variables[0].names
            else update
            for update in schedule.updates
        ]
        return replace(schedule, updates=tuple(updates))


def test_verify_checks_all_updates_of_step():
    model = build_model_with_many_kinds()
    step = pg.Gibbs(model=model)
    assert set(step.plan.kinds.values()) == {"exact", "augmented", "slice"}
    pg.verify(step)
    with pytest.raises(pg.VerificationError, match="update of `rate`"):
        pg.verify(DoubledDensityGibbs(model=model))


def test_verify_supports_components_with_zero_density_rows():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 3)
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 3), rate, observed=[0, 0, 3, 1, 0, 2])
        for step in (pg.Gibbs(), pg.GammaGibbs([rate])):
            pg.verify(step)
    with pytest.raises(pg.VerificationError, match="not the model's conditional"):
        pg.verify(DoubledDensityGibbs(model=model))


def test_verify_raises_when_nothing_is_checked():
    with build_casella_george_model() as model:
        with pytest.raises(ValueError, match="sweeps"):
            pg.verify(pg.Gibbs(), sweeps=0)
        with pytest.raises(TypeError, match="steps"):
            pg.verify(model)
        pm.Potential("never", pt.switch(model["y"] > 1 - 1e-9, 0, -np.inf))
        with pytest.raises(pg.VerificationError, match=r"`x`.*could not be checked"):
            pg.verify(pg.BetaBinomialGibbs(["x"]))
