"""A matrix parameter that is not symmetric or triangular is read as PyMC's compiled graph reads it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from tests.frontend.oracle import assert_same_density

ASYMMETRIC = np.array([[2.0, 0.9], [0.3, 1.5]])
ROWS = np.array([[0.3, -1.0], [1.0, 2.0], [0.5, 0.1]])

MATRICES = {
    "constant": lambda: ASYMMETRIC,
    "data": lambda: pm.Data("matrix", ASYMMETRIC),
    "scaled": lambda: pm.HalfNormal("scale") * ASYMMETRIC,
    "random": lambda: ASYMMETRIC + 0.3 * pm.Normal("noise", shape=(2, 2)),
}
OBSERVATIONS = {
    "cov": lambda mu, matrix: pm.MvNormal("y", mu, cov=matrix, observed=ROWS),
    "chol": lambda mu, matrix: pm.MvNormal("y", mu, chol=matrix, observed=ROWS),
    "upper chol": lambda mu, matrix: pm.MvNormal("y", mu, chol=matrix, lower=False, observed=ROWS),
    "tau": lambda mu, matrix: pm.MvNormal("y", mu, tau=matrix, observed=ROWS),
    "unbatched tau": lambda mu, matrix: pm.MvNormal("y", mu, tau=matrix, observed=ROWS[0]),
    "student scale": lambda mu, matrix: pm.MvStudentT("y", 4, mu=mu, scale=matrix, observed=ROWS),
    "student chol": lambda mu, matrix: pm.MvStudentT("y", 4, mu=mu, chol=matrix, observed=ROWS),
    "matrix normal": lambda mu, matrix: pm.MatrixNormal("y", mu + 0 * ROWS, np.eye(3), colchol=matrix, observed=ROWS),
    "wishart V": lambda mu, matrix: pm.Wishart("y", 4, V=pt.exp(mu) * matrix, observed=ASYMMETRIC),
    "wishart chol": lambda mu, matrix: pm.Wishart("y", 4, scale_chol=pt.exp(mu) * matrix, observed=ASYMMETRIC),
}


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_matrix_is_read_as_in_pymc(observation, matrix):
    with pm.Model() as model:
        OBSERVATIONS[observation](pm.Normal("mu"), MATRICES[matrix]())
    assert_same_density(model, optimizer="stabilize")


@pytest.mark.parametrize("observation", ["chol", "student chol", "wishart chol"])
def test_negative_cholesky_diagonal_is_impossible(observation):
    with pm.Model() as model:
        OBSERVATIONS[observation](0.0, pt.as_tensor(ASYMMETRIC)[1, 1].set(pm.Normal("diagonal", 0.1)))
    assert_same_density(model, optimizer="stabilize")


@pytest.mark.parametrize(
    "get_parameter",
    [
        lambda w: {"tau": w[1]},
        lambda w: {"tau": 2 * w[0]},
        lambda w: {"tau": w[pm.Categorical("label", [0.5, 0.5])]},
        lambda w: {"cov": pt.linalg.inv(w)[np.array([0, 1, 1])]},
        lambda w: {"cov": pt.linalg.inv(w)[pm.Categorical("label", [0.5, 0.5], shape=3)] / 2},
    ],
)
def test_wishart_precision_stays_conjugate(get_parameter):
    with pm.Model():
        w = pm.Wishart("w", 4, V=np.linalg.inv(ASYMMETRIC @ ASYMMETRIC.T), shape=(2, 2, 2))
        pm.MvNormal("y", 0, observed=ROWS, **get_parameter(w))
        pg.WishartGibbs([w])
