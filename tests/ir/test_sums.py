"""Rewrites that reduce the cost of evaluating large sums."""

import numpy as np
import pytest
from scipy import sparse, special

from pymc_gibbs.analysis.repeated_rows import merge_repeated_rows
from pymc_gibbs.analysis.squares import expand_squared_residuals
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import StateVariable, const, gather
from pymc_gibbs.ir.linear import Matrix, compute_lower_gram, linear, reduce_sum
from tests.frontend.oracle import build_evaluator

U, V, B = StateVariable("u", 40), StateVariable("v", 30), StateVariable("b", 1)


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("weighted", [False, True])
def test_squared_residuals_preserve_precision(offset, weighted):
    rng, row_count = np.random.default_rng(0), 3000
    i, j, x = rng.integers(40, size=row_count), rng.integers(30, size=row_count), rng.normal(size=row_count)
    y, weights = rng.normal(offset, 2, row_count), rng.uniform(0, 3, row_count) ** weighted
    squares = reduce_sum(weights * (y - gather(U, i) - gather(V, j) - B * x) ** 2, row_count)
    u, v, b = rng.normal(offset, 1, 40), rng.normal(size=30), 0.7
    actual, has_cancellation = build_evaluator([(squares, 1), (expand_squared_residuals(squares)[1], 1)], [U, V, B])(
        u, v, b
    )
    assert has_cancellation == bool(offset)
    assert actual == pytest.approx(weights @ (y - u[i] - v[j] - b * x) ** 2, rel=1e-8 if offset else 1e-12)


@pytest.mark.parametrize("repeated_fraction", [0.5, 0.9, 1])
def test_sparse_product_with_repeated_entries(repeated_fraction):
    rng, x = np.random.default_rng(0), StateVariable("x", 2000)
    matrix = sparse.random_array((1500, 2000), density=0.02, format="csr", rng=rng)
    matrix.data[rng.random(matrix.nnz) < repeated_fraction] = -2.5
    value = rng.normal(size=2000)
    np.testing.assert_allclose(build_evaluator([(linear(x, matrix), 1500)], [x])(value)[0], matrix @ value, atol=1e-12)


def test_duplicate_rows_are_merged():
    rng, row_count = np.random.default_rng(0), 500
    counts, group, dummies = (
        rng.integers(4, size=row_count),
        rng.integers(3, size=row_count),
        rng.integers(2, size=(row_count, 2)),
    )
    design, weights = sparse.csr_array(np.pad(dummies, ((0, 0), (0, 28))).astype(float)), rng.uniform(0, 2, row_count)
    lower_bound = np.where(counts > 0, -np.inf, 0.5)
    terms = f.maximum(f.log_gamma(counts + f.exp(B + gather(U, group) + linear(V, design))), const(lower_bound))
    (merged_terms,), merged_weights, unique_count = merge_repeated_rows([terms], const(weights), row_count)
    assert unique_count == 4 * 3 * 4
    u, v, b = rng.normal(size=40), rng.normal(size=30), 0.7
    expected = weights @ np.maximum(special.gammaln(counts + np.exp(b + u[group] + design @ v)), lower_bound)
    assert build_evaluator([(reduce_sum(merged_weights * merged_terms, unique_count), 1)], [U, V, B])(u, v, b)[
        0
    ] == pytest.approx(expected)


@pytest.mark.parametrize("density", [0.0, 0.1, 0.9])
def test_lower_gram_matches_dense_product(density):
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(40, 14)) * (rng.random((40, 14)) < density), rng.gamma(2, size=40)
    actual = compute_lower_gram(Matrix(design), weights).toarray()
    np.testing.assert_allclose(actual, np.tril(design.T * weights @ design), atol=1e-12)
