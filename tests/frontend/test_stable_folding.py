"""A formula of `pm.Data` keeps the accuracy that PyTensor's rewrites give it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_gibbs.frontend.translation import Translator
from tests.frontend.differential import find_mismatch

VALUES = np.array([-800.0, -50.0, -1e-20, 2.0, 50.0, 800.0])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: 1 - pt.sigmoid(x), special.expit(-VALUES)),
        (lambda x: pt.log(1 - pt.sigmoid(x)), special.log_expit(-VALUES)),
        (lambda x: pt.log(pt.sigmoid(x)), special.log_expit(VALUES)),
        (lambda x: pt.log(1 + pt.exp(x)), np.logaddexp(0, VALUES)),
        (lambda x: pt.exp(-abs(x)) - 1, np.expm1(-abs(VALUES))),
        (lambda x: pt.exp(x) / (1 + pt.exp(x)), special.expit(VALUES)),
    ],
)
def test_formula_of_data_is_accurate(formula, expected):
    with pm.Model():
        actual = Translator()(formula(pm.Data("x", VALUES))).array
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("offset", [-800.0, 800.0])
def test_log_sum_exp_with_data_does_not_overflow(offset):
    with pm.Model() as model:
        exponent = pm.Normal("x", shape=2) + offset
        pm.Deterministic("total", pt.log(pt.exp(pm.Data("data", offset)) + pt.exp(exponent)))
    assert find_mismatch(model) is None
