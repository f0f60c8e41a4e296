"""Whole gradients of lowered densities against PyMC's."""

import itertools

import numpy as np
import pymc as pm
import pytest

from pymc_gibbs.ir import functions
from tests.frontend.gradients import compare_gradients, find_gradient_mismatches
from tests.frontend.random_graphs import DISTRIBUTIONS
from tests.frontend.test_differential import SEED_COUNT, get_expression_count
from tests.frontend.test_families import NATIVE_FAMILIES, PYMC_FAMILIES, add_parameters

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES = NATIVE_FAMILIES | PYMC_FAMILIES
ROWS = np.array([-1.3, 0.4, 2.2, 0.4])


def assert_same_gradient(model):
    match_count, mismatches = compare_gradients(model)
    assert mismatches == []
    assert match_count > 0


@pytest.mark.parametrize("names", list(itertools.batched(FAMILIES, 7, strict=False)), ids=", ".join)
def test_family_gradients(names):
    """Several families share a model, since PyTensor takes most of the time to differentiate their parameters."""
    with pm.Model() as model:
        parameters = add_parameters()
        for name in names:
            get_family_and_arguments, data = FAMILIES[name]
            family, arguments = get_family_and_arguments(*parameters)
            family(name, **arguments, shape=3, observed=data)
    assert_same_gradient(model)


def build_mixture_model():
    with pm.Model() as model:
        m, s, r, p = add_parameters()
        pm.NormalMixture("x", pm.Dirichlet("w", s), m * np.arange(3), s, observed=ROWS)
        pm.ZeroInflatedNegativeBinomial("y", p, mu=r, alpha=s[0], observed=[0, 3, 0, 1])
    return model


def test_gradient_with_labels_summed_out():
    assert_same_gradient(build_mixture_model())


@pytest.mark.parametrize("seed", range(0, SEED_COUNT, 1 if len(DISTRIBUTIONS) < SEED_COUNT else 12))
def test_random_model_gradient(seed):
    assert find_gradient_mismatches(seed, get_expression_count(seed))[1] == []


def test_wrong_pullback_is_detected(monkeypatch):
    monkeypatch.setattr(functions.exp, "pullback", lambda x, cotangent: [1.001 * cotangent * x])
    assert compare_gradients(build_mixture_model())[1]
