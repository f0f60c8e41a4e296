"""The batched kernels, at orders on both sides of their switch to LAPACK."""

import numpy as np
import pytest

from pymc_gibbs.kernels import dense
from pymc_gibbs.kernels.interpreter import run_kernel

ORDERS = [2, 15, 16, 19, 20, 32]


@pytest.mark.parametrize("order", ORDERS)
def test_cholesky_reads_lower_triangle_and_marks_indefinite_matrix(order):
    roots = np.random.default_rng(0).normal(size=(3, order, order + 3))
    matrices = roots @ roots.mT
    matrices[1, -1, -1] = -1
    actual = np.ones_like(matrices)
    run_kernel(dense.small_cholesky, actual.ravel(), np.tril(matrices).ravel(), order, dense.POTRF)
    np.testing.assert_allclose(actual[::2], np.linalg.cholesky(matrices[::2]), atol=1e-10)
    assert np.isnan(actual[1, -1, -1])


@pytest.mark.parametrize("order", ORDERS)
def test_inverse_pivots_and_marks_singular_matrix(order):
    matrices = np.random.default_rng(0).normal(size=(3, order, order))
    matrices[0, 0, 0], matrices[1, -1] = 0, 0
    actual, work = np.ones_like(matrices), np.zeros(order * (order + 1))
    run_kernel(dense.small_inverse, actual.ravel(), matrices.ravel(), order, work, dense.GESV)
    np.testing.assert_allclose(actual[::2], np.linalg.inv(matrices[::2]), atol=1e-9)
    assert not np.isfinite(actual[1]).all()
