"""The matrix operators against NumPy, and their pullbacks against finite differences."""

import itertools

import numpy as np
import pytest

from pymc_gibbs.analysis.matrix_products import find_matrix_product
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir import linalg
from pymc_gibbs.ir.autodiff import compute_gradients
from pymc_gibbs.ir.expr import StateVariable, gather
from pymc_gibbs.ir.functions import log
from pymc_gibbs.ir.linalg import Product, System
from pymc_gibbs.ir.linear import convert_to_sparse, linear, reduce_sum
from tests.frontend.oracle import build_evaluator

BATCH_SIZE = 2


def mirror(x):
    return np.tril(x) + np.tril(x, -1).mT


def draw_matrices(rng, order):
    """Return matrices whose lower triangles are positive definite and differ from their upper ones."""
    return np.diag(np.linspace(2, 4, order)) + rng.uniform(-1, 1, (BATCH_SIZE, order, order)) / order


def assert_value_and_gradients(build, expected, *values):
    rng = np.random.default_rng(1)
    variables = [StateVariable(f"x{k}", x.size) for k, x in enumerate(values)]
    result = build(*variables)
    outputs = [reduce_sum(weights * result, result.size) for weights in (rng.normal(size=result.size), 1.5)]
    gradients = [(g, u.size) for y in outputs for g, u in zip(compute_gradients(y, variables), variables, strict=True)]
    evaluate = build_evaluator([(result, result.size), *((y, 1) for y in outputs), *gradients], variables)
    actual, _, _, *actual_gradients = evaluate(*values)
    np.testing.assert_allclose(actual, np.ravel(expected), rtol=1e-9, atol=1e-11)
    for index, value in enumerate(values):
        direction = rng.normal(size=value.shape)
        upper, lower = (
            np.ravel(evaluate(*values[:index], value + step * direction, *values[index + 1 :])[1:3])
            for step in (1e-6, -1e-6)
        )
        slopes = [gradient @ direction.ravel() for gradient in actual_gradients[index :: len(values)]]
        np.testing.assert_allclose(slopes, (upper - lower) / 2e-6, rtol=1e-5, atol=1e-6)


SQUARE_FUNCTIONS = {
    linalg.cholesky: lambda x: np.linalg.cholesky(mirror(x)),
    linalg.inverse: np.linalg.inv,
    linalg.symmetric_inverse: lambda x: np.linalg.inv(mirror(x)),
    linalg.log_determinant: lambda x: np.linalg.slogdet(mirror(x))[1],
}


@pytest.mark.parametrize("order", [1, 3, 21])
@pytest.mark.parametrize("op", SQUARE_FUNCTIONS, ids=lambda op: op.name)
def test_square_function(op, order):
    x = draw_matrices(np.random.default_rng(0), order)
    assert_value_and_gradients(lambda u: op(u, order), SQUARE_FUNCTIONS[op](x), x)


@pytest.mark.parametrize("order", [1, 3, 21])
def test_eigh_up_to_signs(order):
    x = draw_matrices(np.random.default_rng(0), order)
    values, vectors = np.linalg.eigh(x)
    rows = np.concatenate([values[:, None], vectors.mT], axis=1)
    first = np.arange(rows.size) // order * order
    assert_value_and_gradients(
        lambda u: linalg.eigh(u, order) * gather(linalg.eigh(u, order), first), rows * rows[..., :1], x
    )


@pytest.mark.parametrize("order", [1, 4, 21])
def test_signed_log_determinant(order):
    x = np.random.default_rng(0).normal(size=(8, order, order))
    signs, logs = np.linalg.slogdet(x)
    assert set(signs) == {-1, 1}
    assert_value_and_gradients(lambda u: linalg.signed_log_determinant(u, order), np.stack([signs, logs], -1), x)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 5), (1, 4, 5), (3, 1, 5), (3, 4, 1), (1, 4, 1)])
def test_matmul(m, k, n):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(BATCH_SIZE, m, k)), rng.normal(size=(BATCH_SIZE, k, n))
    for flags in itertools.product([False, True], repeat=2):
        stored = [x.mT if flag else x for x, flag in zip((left, right), flags, strict=True)]
        shape = Product(BATCH_SIZE, m, k, n, *flags)
        assert_value_and_gradients(lambda a, b, shape=shape: linalg.matmul(a, b, shape), left @ right, *stored)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("by_rows", [False, True])
def test_triangular_solve(count, transposed, by_rows):
    rng, shape = np.random.default_rng(0), System(BATCH_SIZE, 4, count)
    factor, x = draw_matrices(rng, 4), rng.normal(size=(BATCH_SIZE, 4, count))
    expected = np.linalg.solve(np.tril(factor).mT if transposed else np.tril(factor), x)
    x, expected = (x.mT, expected.mT) if by_rows else (x, expected)
    assert_value_and_gradients(
        lambda a, b: linalg.solve_triangular(a, b, shape, transposed, by_rows), expected, factor, x
    )


@pytest.mark.parametrize("count", [1, 3])
def test_solve_and_squared_mahalanobis(count):
    rng, shape = np.random.default_rng(0), System(BATCH_SIZE, 4, count)
    matrix, x = draw_matrices(rng, 4), rng.normal(size=(BATCH_SIZE, count, 4))
    assert_value_and_gradients(lambda a, b: linalg.solve(a, b, shape), np.linalg.solve(matrix, x.mT).mT, matrix, x)
    distances = (x @ np.linalg.inv(mirror(matrix)) * x).sum(-1)
    assert_value_and_gradients(lambda a, b: linalg.squared_mahalanobis(a, b, shape), distances, matrix, x)


@pytest.mark.parametrize("is_left", [False, True])
def test_constant_times_random_matrix_calls_blas(is_left):
    rng, x = np.random.default_rng(0), StateVariable("x", 20 * 7)
    constant, value = rng.normal(size=(30, 20)), rng.normal(size=x.size)
    matrix = np.kron(constant, np.eye(7)) if is_left else np.kron(np.eye(7), constant)
    product = find_matrix_product(linear(x, convert_to_sparse(matrix)))
    assert product.op is linalg.matmul
    np.testing.assert_allclose(build_evaluator([(product, 30 * 7)], [x])(value)[0], matrix @ value)
    for other in (matrix[:, rng.permutation(x.size)], matrix * np.linspace(1, 2, x.size)):
        assert find_matrix_product(linear(x, convert_to_sparse(other))) is None


def test_every_operator_has_pullback():
    assert all(op.pullback for op in linalg.EVALUATORS)


@pytest.mark.parametrize("op", [linalg.symmetric_inverse, linalg.log_determinant, linalg.eigh], ids=lambda op: op.name)
def test_invalid_matrix_gives_nan_only_in_its_own_result(op):
    x, values = StateVariable("x", BATCH_SIZE * 9), draw_matrices(np.random.default_rng(0), 3)
    values[0, 1, 1] = np.nan if op is linalg.eigh else -1.0
    (actual,) = build_evaluator([(op(x, 3), op(x, 3).size)], [x])(values)
    assert np.isnan(actual).reshape(BATCH_SIZE, -1).any(axis=1).tolist() == [True, False]


def test_function_of_diagonal_skips_other_elements():
    factor = linalg.cholesky(StateVariable("x", 100), 10)
    assert log(linalg.extract_diagonals(factor, 10)).args[0].size == 10


def test_modeled_cost_is_cubic():
    costs = []
    for order in (1000, 2000):
        builder = TapeBuilder()
        routine = builder.begin_routine()
        builder.emit_expression(linalg.log_determinant(StateVariable("x", order**2), order), 1)
        costs.append(routine.cost)
    assert 6 < costs[1] / costs[0] <= 8
