"""Random models against PyMC. `DIFFERENTIAL_SEED_COUNT` in the environment sets how many."""

import math
import os
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import ancestors
from pytensor.tensor.elemwise import Elemwise

from pymc_gibbs.analysis import coloring
from pymc_gibbs.frontend import op_rules, scalar_ops, translation
from pymc_gibbs.frontend.densities import RULES, Distribution
from pymc_gibbs.frontend.families import FAMILIES
from pymc_gibbs.ir import functions, linear_rules
from tests.frontend import differential
from tests.frontend.random_graphs import DISTRIBUTIONS, EXPRESSION_COUNT, OPS, build_random_model
from tests.workflow import run_gibbs_sample

SEED_COUNT = int(os.environ.get("DIFFERENTIAL_SEED_COUNT", len(DISTRIBUTIONS)))
OP_SEED_COUNT = math.ceil(len(OPS) / EXPRESSION_COUNT)  # after which each Op has been the root of an expression

pytestmark = pytest.mark.filterwarnings("ignore")


def get_expression_count(seed):
    """The seeds that only complete the first cycle of distributions have no expressions, which saves time."""
    return 0 if OP_SEED_COUNT <= seed < len(DISTRIBUTIONS) else EXPRESSION_COUNT


def get_op_seeds(name):
    """Yield the first seeds whose models have the Op `name` as the root of an expression."""
    return ((list(OPS).index(name) + cycle * len(OPS)) // EXPRESSION_COUNT for cycle in range(5))


def get_distribution_seeds(name):
    return (list(DISTRIBUTIONS).index(name) + cycle * len(DISTRIBUTIONS) for cycle in range(5))


def detects_mismatch(seeds):
    return any(differential.find_mismatch(build_random_model(seed), seed) for seed in seeds)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_model_matches_pymc(seed):
    assert differential.check_seed(seed, expression_count=get_expression_count(seed)) is None


@pytest.mark.parametrize("seed", range(0, SEED_COUNT, len(DISTRIBUTIONS)))
def test_random_model_matches_default_compiled_mode(seed):
    assert differential.check_seed(seed, compiled=True) is None


def test_regrouping_keeps_infinite_constant_term():
    with pm.Model() as model:
        pm.Potential("impossible", pt.log2(pt.concatenate([pm.HalfNormal("x", shape=2), np.zeros(1)])))
    assert differential.find_mismatch(model) is None
    with pytest.raises(ValueError, match="impossible"):
        run_gibbs_sample(model)


def test_generator_covers_rule_tables():
    models = [build_random_model(seed, get_expression_count(seed)) for seed in range(len(DISTRIBUTIONS))]
    variables = ancestors([x for model in models for x in model.deterministics])
    ops = {x.owner.op for x in variables if x.owner}
    op_names = {op_rules.get_op_name(op.scalar_op if isinstance(op, Elemwise) else op) for op in ops}
    tables = [scalar_ops.ARITHMETIC, scalar_ops.LOGIC, scalar_ops.EXACT, scalar_ops.STEP_FUNCTIONS]
    tables += [
        op_rules.TENSOR_RULES,
        op_rules.EXACT_TENSOR_RULES,
        translation._REARRANGING_OPS,
        translation._INDEXING_OPS,
    ]
    assert set().union(*tables) - op_names == set()
    families = {Distribution(rv).family for model in models for rv in model.basic_RVs}
    assert {*FAMILIES, *RULES} - families == set()


@pytest.mark.parametrize(
    ("name", "wrong_rule"),
    [("Softplus", functions.exp), ("Trunc", functions.floor), ("Tanh", lambda x: 1.001 * functions.tanh(x))],
)
def test_wrong_op_rule_is_detected(monkeypatch, name, wrong_rule):
    monkeypatch.setitem(scalar_ops.ARITHMETIC, name, wrong_rule)
    assert detects_mismatch(get_op_seeds(name))


def test_wrong_family_is_detected(monkeypatch):
    def omit_normalizer(writer, x, scale):
        writer.add_density(-x / scale)

    monkeypatch.setitem(FAMILIES, "exponential", replace(FAMILIES["exponential"], density=omit_normalizer))
    assert detects_mismatch(get_distribution_seeds("Exponential"))


def test_wrong_support_is_detected(monkeypatch):
    def cut_support(alpha, **_):
        return alpha, np.inf

    monkeypatch.setitem(FAMILIES, "cauchy", replace(FAMILIES["cauchy"], support=cut_support))
    assert detects_mismatch(get_distribution_seeds("Cauchy"))


def test_wrong_sufficient_statistic_is_detected(monkeypatch):
    monkeypatch.setattr(linear_rules, "reversed_cumsum", linear_rules.cumsum)
    assert detects_mismatch(get_op_seeds("CumOp"))


def test_wrong_coloring_is_detected(monkeypatch):
    monkeypatch.setattr(coloring, "_color_greedily", lambda rows: np.zeros(rows.shape[1], int))
    assert detects_mismatch(range(5))
