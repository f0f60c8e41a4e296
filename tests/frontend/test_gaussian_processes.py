"""Every form of `pm.gp` is lowered to kernels, with PyMC's density and a gradient."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.gp import cov

from pymc_gibbs import config
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir import functions, linalg
from pymc_gibbs.ir.calls import is_python_callback
from pymc_gibbs.ir.traversal import walk
from tests.frontend.oracle import assert_same_density
from tests.frontend.test_gradients import assert_same_gradient

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(0, 3, 36), RNG.integers(3, size=36)])
Y = RNG.normal(size=36)
GRIDS = [np.linspace(0, 9, 18)[:, None], np.array([[0.0], [1.3]])]


def add_scale(name="ls", **kwargs):
    return pm.Gamma(name, 5, 5, **kwargs)


def add_matern():
    return add_scale("amplitude") ** 2 * cov.Matern52(2, add_scale())


def add_grid_kernels():
    return [cov.Matern32(1, add_scale()), add_scale("amplitude") * cov.ExpQuad(1, add_scale("other"))]


def add_normal_likelihood(f):
    pm.Normal("y", f, add_scale("sigma"), observed=Y)


def find_nodes(graph):
    return list(walk(factor.density for factor in graph.factors))


KERNELS = {
    "ExpQuad with relevance determination": lambda: cov.ExpQuad(2, add_scale(shape=2)),
    "Matern12 by inverse length": lambda: cov.Matern12(2, ls_inv=add_scale()),
    "sum": lambda: cov.Matern32(2, add_scale()) + cov.Exponential(2, add_scale("other")) + cov.Constant(add_scale("c")),
    "RatQuad": lambda: cov.RatQuad(2, add_scale("alpha"), add_scale()),
    "product": lambda: cov.Cosine(2, add_scale(), active_dims=[0]) * cov.Matern52(2, 1.5) ** 2,
    "Periodic": lambda: cov.Periodic(2, add_scale("period"), add_scale()),
    "WrappedPeriodic": lambda: cov.WrappedPeriodic(cov.Matern32(2, add_scale()), add_scale("period")),
    "Circular": lambda: cov.Circular(2, 3.0, 4 + add_scale("tau"), active_dims=[0]),
    "Polynomial": lambda: cov.Polynomial(2, pm.Normal("c", shape=2), 2, add_scale()) + cov.Linear(2, 1.0),
    "WarpedInput": lambda: cov.WarpedInput(2, cov.ExpQuad(2, 0.7), lambda x, a: pt.tanh(a * x), add_scale()),
    "Gibbs": lambda: cov.Gibbs(2, lambda x, a: a + x**2, add_scale(), active_dims=[0]),
    "ScaledCov": lambda: cov.ScaledCov(2, add_matern(), lambda x, a: pt.exp(-a * x[:, 0]), add_scale("a")),
    "Coregion": lambda: (
        cov.ExpQuad(2, add_scale(), active_dims=[0])
        * cov.Coregion(2, pm.Normal("W", shape=(3, 2)), add_scale("kappa", shape=3), active_dims=[1])
    ),
    "Kron": lambda: cov.Kron(add_grid_kernels()),
}
PROCESSES = {
    "Marginal with a mean and data": lambda: pm.gp.Marginal(
        mean_func=pm.gp.mean.Linear(pm.Normal("b", shape=2), pm.Normal("a")), cov_func=add_matern()
    ).marginal_likelihood("y", pm.Data("X", X), Y, add_scale("sigma")),
    "Marginal with replicates": lambda: pm.gp.Marginal(cov_func=add_matern()).marginal_likelihood(
        "y", X[:9], np.random.default_rng(1).normal(size=(12, 9)), add_scale("sigma")
    ),
    "Latent": lambda: add_normal_likelihood(pm.gp.Latent(cov_func=add_matern()).prior("f", X)),
    "Latent centered": lambda: pm.gp.Latent(cov_func=add_matern()).prior("f", X, reparameterize=False, jitter=1e-2),
    "Latent with outputs": lambda: add_normal_likelihood(pm.gp.Latent(cov_func=add_matern()).prior("f", X, 2)[1]),
    "TP": lambda: add_normal_likelihood(pm.gp.TP(scale_func=add_matern(), nu=add_scale("nu")).prior("f", X)),
    "TP centered": lambda: pm.gp.TP(scale_func=add_matern(), nu=4).prior("f", X, reparameterize=False, jitter=1e-2),
    **{
        approx: lambda approx=approx: pm.gp.MarginalApprox(approx, cov_func=add_matern()).marginal_likelihood(
            "y", X, X[:14], Y, add_scale("sigma")
        )
        for approx in ("FITC", "VFE", "DTC")
    },
    "random inducing points": lambda: pm.gp.MarginalApprox(cov_func=add_matern()).marginal_likelihood(
        "y", X, pm.Normal("Xu", X[:5]), Y, 0.7
    ),
    "LatentKron": lambda: add_normal_likelihood(pm.gp.LatentKron(cov_funcs=add_grid_kernels()).prior("f", GRIDS)),
    "MarginalKron": lambda: pm.gp.MarginalKron(cov_funcs=add_grid_kernels()).marginal_likelihood(
        "y", GRIDS, Y, add_scale("sigma")
    ),
    "HSGP": lambda: add_normal_likelihood(pm.gp.HSGP([4, 3], c=1.5, cov_func=add_matern()).prior("f", X)),
    "HSGP by RatQuad": lambda: add_normal_likelihood(
        pm.gp.HSGP([4, 3], c=1.5, cov_func=cov.RatQuad(2, 2 + add_scale("alpha"), add_scale())).prior("f", X)
    ),
    "HSGPPeriodic": lambda: add_normal_likelihood(
        pm.gp.HSGPPeriodic(5, add_scale("scale"), cov_func=cov.Periodic(1, 2.0, add_scale())).prior("f", X[:, :1])
    ),
    "HSGP centered": lambda: pm.gp.HSGP(
        [4, 3], c=4.0, parametrization="centered", cov_func=cov.ExpQuad(2, add_scale(shape=2))
    ).prior("f", X),
    "MatrixNormal": lambda: pm.MatrixNormal(
        "y",
        pm.Normal("mu"),
        (add_matern() + cov.WhiteNoise(0.1))(X[:18]),
        colcov=np.eye(2) + add_scale("c"),
        observed=Y.reshape(18, 2),
    ),
    "MvNormal by a factor": lambda: pm.MvNormal("y", pm.Normal("mu"), chol=add_matern()(X) + np.eye(36), observed=Y),
    "MvNormal by a precision": lambda: pm.MvNormal("y", 0.3, tau=add_matern()(X) + np.eye(36), observed=Y),
    "batch of MvNormals": lambda: pm.MvNormal(
        "y",
        0.3,
        add_matern()(X) + add_scale("c", shape=(2, 1, 1)) * np.eye(36),
        observed=np.outer(Y[:6], Y).reshape(3, 2, 36),
    ),
}


def assert_lowered(model):
    assert not any(map(is_python_callback, find_nodes(assert_same_density(model, optimizer="stabilize"))))


@pytest.mark.filterwarnings("ignore:Only . column")
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_is_lowered(name):
    with pm.Model() as model:
        pm.gp.Marginal(cov_func=KERNELS[name]()).marginal_likelihood("y", X, Y, add_scale("sigma"))
    assert_lowered(model)


@pytest.mark.parametrize("name", PROCESSES)
def test_process_is_lowered(name):
    with pm.Model() as model:
        PROCESSES[name]()
    assert_lowered(model)


@pytest.mark.parametrize(
    "name", ["Marginal with a mean and data", "Latent centered", "FITC", "LatentKron", "MarginalKron"]
)
def test_process_gradient(name):
    with pm.Model() as model:
        PROCESSES[name]()
    assert_same_gradient(model)


@pytest.mark.parametrize(
    ("inputs", "max_count"), [(3 + 0.1 * np.arange(200), 1000), (RNG.normal(size=200), 200 * 201 // 2)]
)
def test_kernel_is_evaluated_once_for_each_distance(inputs, max_count):
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=add_scale("amplitude") * cov.Matern52(1, add_scale()))
        gp.marginal_likelihood("y", inputs[:, None], np.sin(inputs), add_scale("sigma"))
    nodes = find_nodes(Lowering(model).graph)
    assert 200 <= max(x.size for x in nodes if x.op is functions.exp) <= max_count
    assert not any(x.op in (linalg.inverse, linalg.symmetric_inverse) for x in nodes)


def test_products_of_factors_have_no_cubic_index():
    with pm.Model() as model:
        PROCESSES["FITC"]()
    assert max(x.size for x in find_nodes(Lowering(model).graph)) == 14 * 36


@pytest.mark.parametrize("name", ["Latent", "Marginal with a mean and data", "MvNormal by a precision", "MarginalKron"])
def test_order_past_limit_is_declined(name, monkeypatch):
    monkeypatch.setattr(config, "MAX_MATRIX_ORDER", 17)
    with pm.Model() as model:
        PROCESSES[name]()
    assert "and the limit is 17" in Lowering(model).graph.unsupported_reasons["ls"]
