import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse

from tests.frontend.oracle import assert_same_density

COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.5, 0.4], [-0.3, 0.4, 0.8]])
DATA = np.random.default_rng(0).normal(size=(4, 3))
MISSING = np.where([[0, 1, 0], [0, 0, 0], [1, 0, 1], [0, 0, 0]], np.nan, DATA)
PROPORTIONS = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
ADJACENCY = np.roll(np.eye(5, dtype=int), 1, axis=0) + np.roll(np.eye(5, dtype=int), -1, axis=0)
ADJACENCY[0, 2] = ADJACENCY[2, 0] = 1


def add_lkj_cholesky(n=3):
    return pm.LKJCholeskyCov("L", n=n, eta=2.5, sd_dist=pm.Exponential.dist(0.7))[0]


def add_simplex(*shape):
    return pm.Dirichlet("w", np.full(shape, 1.7))


def build_normal_dist(mu=0.5, sigma=2.0, **kwargs):
    return pm.Normal.dist(mu, sigma, **kwargs)


# m is a real vector, s a positive vector, and r a positive scalar.
CASES = {
    "MvNormal by cov": lambda m, s, r: pm.MvNormal("y", m, COV, observed=DATA),
    "MvNormal by scaled cov": lambda m, s, r: pm.MvNormal("y", m, r**2 * COV, shape=(2, 3)),
    "MvNormal by tau": lambda m, s, r: pm.MvNormal("y", m, tau=r * COV, observed=DATA),
    "MvNormal by chol": lambda m, s, r: pm.MvNormal("y", m[0], chol=r * np.linalg.cholesky(COV), observed=DATA),
    "MvNormal by upper chol": lambda m, s, r: pm.MvNormal("y", m, chol=np.linalg.cholesky(COV).T, lower=False),
    "MvNormal by random cov": lambda m, s, r: pm.MvNormal("y", m, COV + pt.diag(s), observed=DATA),
    "MvNormal of order 1": lambda m, s, r: pm.MvNormal("y", m[:1], r * np.eye(1), observed=DATA[:, :1]),
    "MvNormal with a batch of covs": lambda m, s, r: pm.MvNormal("y", m, s[:, None, None] * COV, observed=DATA[:3]),
    "MvNormal with fixed covs": lambda m, s, r: pm.MvNormal("y", m, np.stack([COV, 2 * COV]), observed=DATA[:2]),
    "MvNormal by LKJ": lambda m, s, r: pm.MvNormal("y", m, chol=add_lkj_cholesky(), shape=(2, 3)),
    "MvNormal with missing values": lambda m, s, r: pm.MvNormal("y", m, r * COV, observed=MISSING),
    "Normal with missing values": lambda m, s, r: pm.Normal("y", m, s, observed=MISSING),
    "non-centered LKJ": lambda m, s, r: pm.Normal("y", add_lkj_cholesky() @ m, s, observed=DATA),
    "Wishart precision": lambda m, s, r: pm.MvNormal("y", m, tau=pm.Wishart("W", 4, COV), observed=DATA),
    "Wishart covariance": lambda m, s, r: pm.MvNormal("y", m, pm.Wishart("W", 5, COV), observed=DATA),
    "Wishart batch": lambda m, s, r: pm.MvNormal("y", m, pm.Wishart("W", 5, COV, size=2)[[0, 1, 1, 0]], observed=DATA),
    "Wishart observed": lambda m, s, r: pm.Wishart("y", 3 + r, r * COV, observed=DATA.T @ DATA),
    "random walk": lambda m, s, r: pm.GaussianRandomWalk("y", m[0], r, init_dist=build_normal_dist(m[1]), steps=4),
    "random walks": lambda m, s, r: pm.GaussianRandomWalk("y", m, s, init_dist=build_normal_dist(m, r), shape=(3, 4)),
    "random walks with square shape": lambda m, s, r: pm.GaussianRandomWalk(
        "y", m, s, init_dist=build_normal_dist(m), shape=(3, 3)
    ),
    "random walk observed": lambda m, s, r: pm.GaussianRandomWalk(
        "y", m, s, init_dist=build_normal_dist(), observed=DATA.T
    ),
    "Student random walk": lambda m, s, r: pm.RandomWalk(
        "y", init_dist=build_normal_dist(), innovation_dist=pm.StudentT.dist(r, sigma=s[0]), steps=3
    ),
    "multivariate random walk": lambda m, s, r: pm.MvGaussianRandomWalk(
        "y", m, cov=r * COV, init_dist=pm.MvNormal.dist(m, COV), shape=(2, 4, 3)
    ),
    "AR": lambda m, s, r: pm.AR("y", m[:2], r, init_dist=build_normal_dist(m[2], shape=2), shape=6),
    "AR with a constant": lambda m, s, r: pm.AR(
        "y", m, r, constant=True, init_dist=build_normal_dist(), observed=DATA.ravel()
    ),
    "ARs": lambda m, s, r: pm.AR("y", m[:, None], s, init_dist=build_normal_dist(), shape=(3, 4)),
    "AR with multivariate init_dist": lambda m, s, r: pm.AR("y", m, r, init_dist=pm.MvNormal.dist(m, COV), shape=6),
    "ZeroSumNormal": lambda m, s, r: pm.ZeroSumNormal("y", r, shape=4),
    "ZeroSumNormals": lambda m, s, r: pm.ZeroSumNormal("y", s[:, None], shape=(3, 4)),
    "ZeroSumNormal on two axes": lambda m, s, r: pm.ZeroSumNormal("y", r, n_zerosum_axes=2, shape=(2, 3, 4)),
    "ZeroSumNormal observed": lambda m, s, r: pm.ZeroSumNormal("y", r, observed=np.array([1.0, -3, 2])),
    "CAR": lambda m, s, r: pm.CAR("y", m[0] * np.arange(5), ADJACENCY, pm.Beta("a", 2, 2), r),
    "CAR with a sparse W": lambda m, s, r: pm.CAR("y", np.zeros(5), sparse.csr_matrix(1.0 * ADJACENCY), 0.7, r),
    "CARs": lambda m, s, r: pm.CAR("y", np.zeros(5), ADJACENCY, 0.7, r, shape=(2, 5)),
    "ICAR": lambda m, s, r: pm.ICAR("y", ADJACENCY, r, zero_sum_stdev=0.3),
    "Dirichlet": lambda m, s, r: pm.Dirichlet("y", s, shape=(2, 3)),
    "Dirichlet observed": lambda m, s, r: pm.Dirichlet("y", r * add_simplex(3), observed=PROPORTIONS),
    "StickBreakingWeights": lambda m, s, r: pm.StickBreakingWeights("y", r, 3),
    "StickBreakingWeights batch": lambda m, s, r: pm.StickBreakingWeights("y", s, 2),
    "Categorical": lambda m, s, r: pm.Categorical("y", add_simplex(3), observed=[0, 2, 2, 1]),
    "Categorical by logit": lambda m, s, r: pm.Categorical("y", logit_p=m * s, shape=4),
    "Categorical rows": lambda m, s, r: pm.Categorical("y", add_simplex(2, 3)[[0, 1, 1]], observed=[0, 2, 1]),
    "Categorical by label": lambda m, s, r: pm.Categorical(
        "y", add_simplex(2, 3)[pm.Bernoulli("z", 0.3, shape=3)], observed=[[0, 2, 1], [1, 1, 0]]
    ),
    "Categorical by two labels": lambda m, s, r: pm.Categorical(
        "y", add_simplex(2, 2, 3)[pm.Bernoulli("z", 0.3), [0, 1]]
    ),
    "Categorical with missing values": lambda m, s, r: pm.Categorical(
        "y", add_simplex(3), observed=np.ma.masked_less([0, -1, 2], 0)
    ),
    "Multinomial": lambda m, s, r: pm.Multinomial("y", [5, 0], add_simplex(3), observed=[[1, 0, 4], [0, 0, 0]]),
    "DirichletMultinomial": lambda m, s, r: pm.DirichletMultinomial("y", 5, s, observed=[[1, 0, 4], [2, 2, 1]]),
    "MvStudentT": lambda m, s, r: pm.MvStudentT("y", nu=r, mu=m, scale=COV + pt.diag(s), observed=DATA),
    "MatrixNormal": lambda m, s, r: pm.MatrixNormal(
        "y", m * np.ones((3, 1)), rowcov=r * COV, colcov=COV, observed=DATA[:3]
    ),
    "NormalMixture": lambda m, s, r: pm.NormalMixture("y", add_simplex(3), m, s, observed=DATA[0]),
    "NormalMixture with one scale": lambda m, s, r: pm.NormalMixture("y", PROPORTIONS, m, r, shape=2),
    "NormalMixture by row": lambda m, s, r: pm.NormalMixture(
        "y", add_simplex(2), m[:, None] * [1, -2], s[:, None], observed=DATA[0]
    ),
    "list of Normals": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), [build_normal_dist(m, r), build_normal_dist(1.0, s)], observed=DATA[0]
    ),
    "components of different families": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), [pm.Exponential.dist(s), build_normal_dist(m, r)], observed=DATA[0]
    ),
    "components from PyMC": lambda m, s, r: pm.Mixture("y", add_simplex(3), pm.Gumbel.dist(m, s), observed=DATA[:, 0]),
    "list of components from PyMC": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), [pm.Gumbel.dist(m[0], r), build_normal_dist()], observed=DATA[0]
    ),
    "mixture of MvNormals": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), pm.MvNormal.dist(pt.stack([m, s]), r * COV), observed=DATA
    ),
    "list of MvNormals": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), [pm.MvNormal.dist(m, r * COV), pm.MvNormal.dist(s, chol=add_lkj_cholesky())], observed=DATA
    ),
    "mixture of Categoricals": lambda m, s, r: pm.Mixture(
        "y", [0.3, 0.7], pm.Categorical.dist(add_simplex(2, 3)), observed=[0, 2, 1]
    ),
    "mixture of Multinomials": lambda m, s, r: pm.Mixture(
        "y", [0.3, 0.7], pm.Multinomial.dist(3, add_simplex(2, 3)), observed=[[0, 2, 1], [3, 0, 0]]
    ),
    "mixture of Dirichlets": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), [pm.Dirichlet.dist(s), pm.Dirichlet.dist(r * s)], observed=PROPORTIONS
    ),
    "mixture of mixtures": lambda m, s, r: pm.Mixture(
        "y", add_simplex(2), [pm.NormalMixture.dist(PROPORTIONS[0], m, s), build_normal_dist()], observed=DATA[0]
    ),
    "mixture of truncated": lambda m, s, r: pm.Mixture(
        "y",
        add_simplex(2),
        [pm.Truncated.dist(pm.Exponential.dist(r), upper=2), pm.HalfNormal.dist(s[0])],
        observed=[0.5, 3.0],
    ),
    "free mixture of Gammas": lambda m, s, r: pm.Mixture("y", add_simplex(3), pm.Gamma.dist(s, r), shape=2),
    "mixture with missing values": lambda m, s, r: pm.ZeroInflatedPoisson(
        "y", 0.6, r, observed=np.ma.masked_less([0, -1, 2], 0)
    ),
    "ZeroInflatedPoisson": lambda m, s, r: pm.ZeroInflatedPoisson("y", pt.sigmoid(m), s, observed=[0, 3, 0]),
    "ZeroInflatedBinomial": lambda m, s, r: pm.ZeroInflatedBinomial("y", 0.6, 5, pt.sigmoid(m), observed=[0, 3, 5]),
    "ZeroInflatedNegativeBinomial": lambda m, s, r: pm.ZeroInflatedNegativeBinomial(
        "y", 0.6, mu=s, alpha=r, observed=[0, 3, 0]
    ),
    "HurdlePoisson": lambda m, s, r: pm.HurdlePoisson("y", pt.sigmoid(m), s, observed=[0, 3, 1]),
    "HurdleGamma": lambda m, s, r: pm.HurdleGamma("y", pt.sigmoid(m), s, r, observed=[0, 3.2, 1]),
    "Truncated": lambda m, s, r: pm.Truncated("y", pm.Gamma.dist(2.5, s), 0.1 * r, 6),
    "Truncated above": lambda m, s, r: pm.Truncated("y", pm.Laplace.dist(m, r), upper=3, observed=DATA),
    "Truncated below": lambda m, s, r: pm.Truncated("y", pm.Exponential.dist(r), lower=[0.2, 0.5, 1]),
    "Truncated counts": lambda m, s, r: pm.Truncated("y", pm.Poisson.dist(s), 1, 6, observed=[1, 6, 2]),
    "Truncated from PyMC": lambda m, s, r: pm.Truncated("y", pm.Logistic.dist(m, s), -3, 3),
    "Censored": lambda m, s, r: pm.Censored("y", build_normal_dist(m, s), -0.5, 0.6, observed=DATA.clip(-0.5, 0.6)),
    "Censored by row": lambda m, s, r: pm.Censored(
        "y", build_normal_dist(m, r), None, [np.inf, 1, 2], observed=[0.3, 1, 2]
    ),
    "Censored in no row": lambda m, s, r: pm.Censored("y", build_normal_dist(m, r), None, 9, observed=DATA),
    "Censored LogNormal": lambda m, s, r: pm.Censored("y", pm.LogNormal.dist(m, r), 0.5, 2, observed=[0.5, 1.2, 2]),
    "Censored Weibull": lambda m, s, r: pm.Censored("y", pm.Weibull.dist(r, s), None, 2, observed=[0.5, 1.2, 2]),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", CASES)
def test_density(name):
    with pm.Model() as model:
        CASES[name](pm.Normal("m", 0.2, 2, shape=3), pm.Gamma("s", 3, 2, shape=3), pm.Gamma("r", 4, 3))
    assert_same_density(model)
