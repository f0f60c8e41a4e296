import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from tests.statistics import assert_correct_posterior, build_verified_step

YEARS, COUNTS = np.arange(1990, 1996), [3, 4, 1, 2, 0, 1]
RATES = {
    "greater or equal": lambda k, rate: pt.switch(k >= YEARS, rate[0], rate[1]),
    "less": lambda k, rate: pt.switch(k < YEARS, rate[1], rate[0]),
    "by index": lambda k, rate: rate[(k < YEARS).astype(int)],
    "shuffled and tied": lambda k, rate: pt.switch(k > YEARS[[3, 0, 3, 5, 1, 2]] + 0.5, rate[0], rate[1]),
    "negative coefficient": lambda k, rate: pt.switch(-2 * k <= -2 * YEARS, rate[0], rate[1]),
    "interval": lambda k, rate: pt.switch((k <= YEARS) & (k + 2 > YEARS), rate[0], rate[1]),
    "two points": lambda k, rate: pt.switch((k <= YEARS) & (pm.DiscreteUniform("end", 1991, 1996) > YEARS), *rate),
}


@pytest.mark.parametrize("name", RATES)
def test_switch_point_between_rates(name):
    with pm.Model() as model:
        k, rate = pm.DiscreteUniform("k", 1988, 1996), pm.Gamma("rate", 2, [0.8, 1.4])
        pm.Poisson("y", RATES[name](k, rate), observed=COUNTS)
    assert_correct_posterior(model, build_verified_step(model, {"k": "exact", "rate": "exact"}))


@pytest.mark.parametrize(
    "mean",
    [
        lambda k, b: pt.switch(k >= np.arange(6), b[0], b[1]),
        lambda k, b: b[0] + b[1] * (np.arange(6) >= k),
        lambda k, b: b[0] + b[1] * pt.maximum(np.arange(6) - k, 0) / 3,
    ],
)
def test_switch_point_between_means_with_nonuniform_prior(mean):
    with pm.Model() as model:
        k, b = pm.Binomial("k", 6, 0.4), pm.Normal("b", [1.5, 0], 1.3)
        pm.Normal("y", mean(k, b), pt.switch(k > np.arange(6), 1.7, 1.2), observed=COUNTS)
    assert_correct_posterior(model, build_verified_step(model, {"k": "exact", "b": "exact"}))
