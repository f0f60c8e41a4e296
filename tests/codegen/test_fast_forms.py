"""The layouts, shared passes and rewrites that make a density faster, against the direct formulas."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse, special

from pymc_gibbs.analysis.softmax import simplify_softmax
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import StateVariable, concat, const, gather
from pymc_gibbs.ir.linear import linear, reduce_sum
from pymc_gibbs.ir.log_sum_exp import log_sum_exp
from pymc_gibbs.updates.base import collect_statistics
from tests.codegen.tapes import get_kernel_names
from tests.frontend.oracle import assert_same_density, build_evaluator

RNG = np.random.default_rng(0)
EXTREMES = np.array([-np.inf, -800, -40, -1e-20, 0, 1e-20, 0.5, 40, 800, np.inf, np.nan] * 2)
X, Y = StateVariable("x", EXTREMES.size), StateVariable("y", EXTREMES.size)
BLOCKS, TILES = np.kron(np.eye(5), np.ones(30)), np.tile(np.eye(30), 5)
PATTERNS = {
    "add_row_runs": BLOCKS,
    "add_column_runs": BLOCKS.T,
    "add_diagonal_runs": TILES,
    "wide_matvec": np.ones((7, 9)),
    "tall_matvec": np.ones((9, 7)),
    "sparse_matvec": RNG.random((6, 200)) < 0.1,
    "coordinate_matvec": RNG.random((40, 30)) < 0.05,
    "dot": np.ones((1, 9)),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def list_kernels(*exprs):
    builder = TapeBuilder()
    routine = builder.begin_routine()
    for x in exprs:
        builder.emit_expression(x)
    return get_kernel_names(routine)


def evaluate(exprs, values):
    return build_evaluator([(x, x.size) for x in exprs], list(values))(*values.values())


@pytest.mark.parametrize("is_uniform", [True, False])
@pytest.mark.parametrize("kernel", PATTERNS)
def test_layout_matches_sparse_product(kernel, is_uniform):
    pattern, rng = PATTERNS[kernel], np.random.default_rng(1)
    matrix = sparse.csr_array(pattern * (2.5 if is_uniform else rng.normal(size=pattern.shape)))
    x, values = StateVariable("x", pattern.shape[1]), rng.normal(size=pattern.shape[1])
    assert kernel in list_kernels(linear(x, matrix))
    np.testing.assert_allclose(evaluate([linear(x, matrix)], {x: values})[0], matrix @ values, rtol=1e-12)


@pytest.mark.parametrize("shape", [(1, 9), (7, 9), (9, 7)])
def test_zero_entry_of_dense_matrix_masks_nan(shape):
    matrix, x = RNG.normal(size=shape), StateVariable("x", shape[1])
    matrix[:, 1], values = 0, np.arange(shape[1], dtype=float)
    (actual,) = evaluate([linear(x, sparse.csr_array(matrix))], {x: np.where(values == 1, np.nan, values)})
    np.testing.assert_allclose(actual, matrix @ values)


@pytest.mark.parametrize("index", [BLOCKS.argmax(0), TILES.argmax(0)])
def test_repeated_and_tiled_vectors_are_added_in_runs(index):
    x, start = StateVariable("x", index.max() + 1), StateVariable("start", index.size)
    values = {x: RNG.normal(size=x.size), start: RNG.normal(size=start.size)}
    result = start + 3 * gather(x, index)
    assert list_kernels(result)[-1].endswith("_runs")
    np.testing.assert_allclose(evaluate([result], values)[0], values[start] + 3 * values[x][index])


def test_logistic_functions_share_one_exponential():
    exprs = [f.softplus(X), f.softplus(-X), f.sigmoid(-X), f.sigmoid(X)]
    assert list_kernels(*exprs).count("decay") == list_kernels(*exprs).count("log1p_of_fraction") == 1
    expected = np.logaddexp(0, EXTREMES), np.logaddexp(0, -EXTREMES), special.expit(-EXTREMES), special.expit(EXTREMES)
    np.testing.assert_allclose(evaluate(exprs, {X: EXTREMES}), expected, rtol=1e-14)


@pytest.mark.parametrize("mean", [0, -3, -60, 900, np.inf, -np.inf, np.nan])
def test_softplus_sum_keeps_relative_accuracy(mean):
    x, values = StateVariable("x", 2500), RNG.normal(mean, 0.01 + (mean != 0), 2500)
    sums = [reduce_sum(f.softplus(sign * x), x.size) for sign in (1, -1)]
    assert list_kernels(*sums) == ["decay", "sum_softplus", "sum_softplus"]
    expected = [np.logaddexp(0, sign * values).sum() for sign in (1, -1)]
    np.testing.assert_allclose(np.ravel(evaluate(sums, {x: values})), expected, rtol=1e-13)


@pytest.mark.parametrize("shift", [0, 1, 9])
def test_log_sum_exp_at_extreme_arguments(shift):
    values = {X: EXTREMES, Y: np.roll(EXTREMES, shift)}
    actual = evaluate([log_sum_exp(X, Y), log_sum_exp(X, const(-3)), log_sum_exp(X, Y, 2 * X)], values)
    pair = np.logaddexp(*values.values())
    np.testing.assert_allclose(actual, [pair, np.logaddexp(EXTREMES, -3), np.logaddexp(pair, 2 * EXTREMES)], atol=1e-14)


@pytest.mark.parametrize("exponent", [-8, -3, -2.5, -1.5, 1.5, 4, 7])
def test_small_power_is_multiplied_out(exponent):
    values = np.where(np.isinf(EXTREMES), np.inf, EXTREMES)
    assert "power" not in list_kernels(X**exponent)
    np.testing.assert_allclose(evaluate([X**exponent], {X: values})[0], values**exponent, rtol=1e-14)


def test_concatenation_evaluates_segments_into_result():
    values, product = {X: RNG.normal(size=X.size), Y: RNG.normal(size=X.size)}, X * Y
    result = concat(product, f.exp(product), product, sizes=[X.size] * 3)
    assert list_kernels(result, 3 * Y * f.exp(product) * X) == ["multiply", "exp", "copy", "add_scaled_product"]
    expected = values[X] * values[Y]
    np.testing.assert_allclose(evaluate([result], values)[0], np.concatenate([expected, np.exp(expected), expected]))


def test_bernoulli_potential_has_one_softplus():
    with pm.Model() as model:
        pm.Potential("y", pm.logp(pm.Bernoulli.dist(logit_p=pm.Normal("x", shape=4)), np.array([0, 1, 1, 0])))
    kernels = list_kernels(*(factor.density for factor in assert_same_density(model).factors))
    assert kernels.count("softplus") == 1


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("form", ["categorical", "logsumexp", "first axis"])
def test_simplified_softmax_has_same_differences_and_no_maximum(form, class_count):
    rng = np.random.default_rng(2)
    with pm.Model() as model:
        gains = pm.Normal("x", shape=class_count - 1) * rng.normal(size=(9, 1)) + rng.normal(size=(9, class_count - 1))
        logits = pt.concatenate([pt.zeros((9, 1)), gains.cumsum(1)], axis=1)
        if form == "categorical":
            pm.Categorical("y", logit_p=logits, observed=rng.integers(class_count, size=9))
        else:
            pm.Potential("y", pt.sin(pt.logsumexp(logits, 1) if form == "logsumexp" else pt.logsumexp(logits.T, 0)))
    graph = Lowering(model).graph
    (x,) = graph.get_state_variables(["x"])
    density = collect_statistics(graph.get_dependent_factors([x]), [x]).compute_total()
    simplified = simplify_softmax(density, [x])
    assert "segment_max" in list_kernels(density) and "segment_max" not in list_kernels(simplified)
    differences = [np.subtract(*evaluate([density, simplified], {x: rng.normal(0, s, x.size)})) for s in (1, 3, 900)]
    np.testing.assert_allclose(np.ravel(differences), differences[0].item(), atol=1e-9)
