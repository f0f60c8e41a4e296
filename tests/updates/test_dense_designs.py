"""Gaussian blocks whose design is a dense matrix, or a Kronecker product, that changes at run time."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.updates.gaussian import kronecker
from tests.statistics import assert_geweke, build_verified_step

GRIDS = [np.array([[0.0], [0.7], [2.0]]), np.array([[0.0], [1.1]]), np.array([[0.3], [0.9]])]
POINTS = np.array([[0.0], [0.4], [1.1], [1.5], [2.6], [3.0]])
WEIGHTS = np.random.default_rng(0).normal(size=(6, 6))


@pytest.fixture(autouse=True)
def use_blas_for_small_matrices(monkeypatch):
    for name in ("MAX_SMALL_PRODUCT_TERMS", "MIN_BLAS_INNER_LENGTH", "MIN_BLAS_PRECISION_PRODUCTS"):
        monkeypatch.setattr(config, name, 0)
    monkeypatch.setattr(config, "MAX_MEAN_PRECISION_ORDER", 1)


def add_scale(name, **kwargs):
    return pm.Gamma(name, 8, 6, **kwargs)


def build_factor(points, length):
    return pt.linalg.cholesky(pt.exp(-abs(points - points.T) / length))


def add_process(name="f", **kwargs):
    kernel = add_scale(f"{name}_amplitude") * pm.gp.cov.Matern32(1, add_scale(f"{name}_length"))
    return pm.gp.Latent(cov_func=kernel).prior(name, POINTS, **kwargs)


def add_grid_process(grids=GRIDS[:2]):
    kernels = [pm.gp.cov.Matern32(1, add_scale(f"length_{k}")) for k in range(len(grids))]
    return pm.gp.LatentKron(cov_funcs=kernels).prior("f", grids, jitter=0.01)


def add_whitened_values():
    return pm.Normal("f_rotated_", 0.3, 1.4, shape=6)


def build_model(add_mean, sigma=0.7):
    with pm.Model() as model:
        mean = add_mean()
        pm.Normal("y", mean, sigma, observed=np.cos(1.0 + np.arange(mean.size.eval())).reshape(mean.shape.eval()))
    return model


DENSE_MEANS = {
    "with an intercept": lambda: add_process() + pm.Normal("a", 1, 2),
    "repeated points": lambda: add_process()[[0, 0, 2, 5, 5, 3, 1]] * np.linspace(1, 2, 7),
    "sum of two": lambda: add_process() + add_process("g") + WEIGHTS @ pm.Normal("b", shape=6),
    "transposed": lambda: add_whitened_values()[::-1] @ build_factor(POINTS, add_scale("length")),
    "of a dense map": lambda: build_factor(POINTS, add_scale("length")) @ (WEIGHTS @ add_whitened_values()),
    "nested": lambda: add_process() @ build_factor(POINTS, add_scale("length")),
}
GRID_MEANS = {
    "three axes": lambda: add_scale("amplitude") * add_grid_process(GRIDS) + pm.Normal("a", 1, 2),
    "permuted": lambda: add_grid_process()[[3, 0, 5, 1, 2, 4]],
    "several outputs": lambda: add_process(n_outputs=2),
    "transposed": lambda: build_factor(GRIDS[0], add_scale("length")).T @ add_whitened_values().reshape((2, 3)).T,
}


@pytest.mark.parametrize("name", DENSE_MEANS)
def test_dense_design_is_block(name):
    build_verified_step(build_model(DENSE_MEANS[name]), {"f_rotated_": "exact"}, "integrated out", "Cholesky")


def test_centered_process_is_block():
    model = build_model(lambda: add_process(reparameterize=False))
    build_verified_step(model, {"f": "exact"}, "integrated out")


@pytest.mark.parametrize("name", GRID_MEANS)
def test_grid_is_kronecker_block(name):
    build_verified_step(build_model(GRID_MEANS[name]), {"f_rotated_": "exact"}, "integrated out", "for each axis")


@pytest.mark.parametrize("lengths", [(3, 40), (40, 2), (5, 5, 5)])
def test_large_grid_is_kronecker_block_whatever_its_axes(lengths, monkeypatch):
    monkeypatch.undo()
    grids = [np.arange(float(length))[:, None] for length in lengths]
    model = build_model(lambda: add_grid_process(grids))
    assert "for each axis" in str(pg.explain(model))


def multiply_two_axes(transform):
    factors = [build_factor(grid, add_scale(f"length_{k}")) for k, grid in enumerate(GRIDS[:2])]
    return (factors[1] @ transform(factors[0] @ add_whitened_values().reshape((3, 2)))).ravel()


@pytest.mark.parametrize(
    ("add_mean", "sigma"),
    [
        (add_grid_process, np.linspace(1, 2, 6)),
        (lambda: add_grid_process() * np.linspace(1, 2, 6), 0.7),
        (lambda: add_grid_process()[:5], 0.7),
        (lambda: add_grid_process()[[0, 0, 1, 2, 3, 4]], 0.7),
        (lambda: pt.tanh(add_grid_process()), 0.7),
        (lambda: multiply_two_axes(lambda rows: rows.reshape((2, 3))), 0.7),
        (lambda: multiply_two_axes(lambda rows: rows.T * np.sign(WEIGHTS[:2, :3])), 0.7),
    ],
)
def test_other_precisions_are_not_kronecker_blocks(add_mean, sigma):
    graph = Lowering(build_model(add_mean, sigma)).graph
    assert kronecker.find_kronecker_block(graph, *graph.get_state_variables(["f_rotated_"])) is None


def build_geweke_model(is_grid):
    with pm.Model() as model:
        length, values = add_scale("length"), add_whitened_values()
        if is_grid:
            rows = build_factor(GRIDS[0], length) @ values.reshape((3, 2))
            mean = (build_factor(GRIDS[1], 2 * length) @ rows.T).ravel()
        else:
            mean = build_factor(POINTS, length) @ values
        pm.Normal("y", add_scale("amplitude") * mean, add_scale("sigma"), shape=6)
    return model


@pytest.mark.parametrize(("is_grid", "phrase"), [(False, "Cholesky"), (True, "for each axis")])
def test_geweke(is_grid, phrase):
    model = build_geweke_model(is_grid)
    assert_geweke(model, build_verified_step(model, None, phrase, "integrated out"))


def test_geweke_detects_wrong_kronecker_draw(monkeypatch):
    draw = kronecker.draw
    monkeypatch.setattr(kronecker, "draw", lambda *args: 0.9 * draw(*args))
    model = build_geweke_model(is_grid=True)
    with pytest.raises(AssertionError):
        assert_geweke(model, pg.Gibbs(model.free_RVs[:-1], sweeps=1, model=model))
