"""Centering and row compression preserve the density, and equivalent parameterizations get the same plan."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.passes.compression import compress_rows
from tests.frontend.oracle import assert_same_density

RNG = np.random.default_rng(0)
X, Y, GROUP = RNG.normal(size=(60, 3)), RNG.normal(size=60), np.arange(60) % 4
BINARY = (X[:, 0] + Y > 0).astype(int)


def apply_planner_rewrites(graph):
    return compress_rows(center_variables(graph, list(graph.free_variables)))


def get_verified_updates(build_mean):
    """Check the rewritten density, and return the plan's rows without their reasons."""
    with pm.Model() as model:
        pm.Normal("y", build_mean(), pm.HalfNormal("noise", 2), observed=Y)
    assert_same_density(model, apply_planner_rewrites)
    return [(sorted(row.variables), row.kind, row.update) for row in pg.explain(model).rows]


def add_scale():
    return pm.HalfNormal("s", 1.5)


def add_standard_normal(*shape):
    return pm.Normal("u", shape=shape)


def add_intercept():
    return pm.Normal("a", 1, 2)


def regularize_scale(sd):
    slab = pm.InverseGamma("slab", 3, 8)
    return sd * pt.sqrt(slab / (slab + sd**2))


def add_local_scales():
    return pm.HalfCauchy("local", 1, shape=60)


PARAMETERIZATIONS = {
    "regression": [
        lambda: X @ add_standard_normal(3),
        lambda: pt.dot(add_standard_normal(3), X.T),
        lambda: (X * add_standard_normal(3)).sum(axis=1),
        lambda: sum(b * x for b, x in zip(add_standard_normal(3), X.T, strict=True)),
        lambda: pt.einsum("ij,j->i", pm.Data("X", X), add_standard_normal(3)),
        lambda: pm.Deterministic("mean", (X @ add_standard_normal(3, 1))[:, 0]),
    ],
    "group effects": [
        lambda: add_intercept() + pm.Normal("u", 0, add_scale(), shape=4)[GROUP],
        lambda: add_intercept() + pm.Normal("u", 0, tau=add_scale() ** -2, shape=4)[GROUP],
        lambda: pm.Normal("u", add_intercept(), add_scale(), shape=4)[GROUP],
        lambda: (add_intercept() + add_scale() * add_standard_normal(4))[GROUP],
        lambda: add_intercept() + add_standard_normal(4)[GROUP] * add_scale(),
        lambda: add_intercept() + np.eye(4)[GROUP] @ (add_standard_normal(4) * add_scale()),
        lambda: add_intercept() + pt.tile(add_standard_normal(4) / add_scale() ** -1, 15),
    ],
    "horseshoe": [
        lambda: add_intercept() + pm.Normal("u", 0, add_scale() * add_local_scales()),
        lambda: add_intercept() + add_standard_normal(60) * add_scale() * add_local_scales(),
        lambda: add_intercept() + pm.Normal("u", 0, add_local_scales()) * add_scale(),
    ],
    "regularized horseshoe": [
        lambda: np.outer(Y, Y) @ pm.Normal("u", 0, regularize_scale(add_scale() * add_local_scales())),
        lambda: np.outer(Y, Y) @ (add_standard_normal(60) * regularize_scale(add_scale() * add_local_scales())),
    ],
    "wide horseshoe": [
        lambda: np.outer(Y, Y) @ pm.Normal("u", 0, add_scale() * add_local_scales()),
        lambda: np.outer(Y, Y) @ (add_standard_normal(60) * add_scale() * add_local_scales()),
        lambda: np.outer(Y, Y) @ pm.Normal("u", 0, pm.HalfCauchy("local", add_scale(), shape=60)),
        lambda: np.outer(Y, Y) @ (add_standard_normal(60) * pm.HalfCauchy("local", 0.7 * add_scale(), shape=60)),
    ],
    "random walk": [
        lambda: pm.GaussianRandomWalk("u", 0, s := add_scale(), init_dist=pm.Normal.dist(0, s), shape=60),
        lambda: pm.Normal("u", 0, add_scale(), shape=60).cumsum(),
        lambda: (add_standard_normal(60) * add_scale()).cumsum(),
        lambda: add_scale() * add_standard_normal(60).cumsum(),
    ],
    "random walk with initial value": [
        lambda: pt.concatenate([add_intercept()[None], pm.Normal("u", 0, add_scale(), shape=59)]).cumsum(),
        lambda: pt.concatenate([add_intercept()[None], add_scale() * add_standard_normal(59)]).cumsum(),
    ],
}


@pytest.mark.parametrize("name", PARAMETERIZATIONS)
def test_parameterizations_have_equal_plans(name):
    first, *others = map(get_verified_updates, PARAMETERIZATIONS[name])
    assert all(other == first for other in others)
    assert any("u" in variables and kind == "exact" for variables, kind, _ in first)


@pytest.mark.parametrize(
    "build_mean",
    [
        lambda: ((u := add_standard_normal(4)) * add_scale() + u)[GROUP],
        lambda: (add_standard_normal(4) * (add_intercept() > 1))[GROUP],
        lambda: (pm.Laplace("u", 0, 2, shape=4) * add_scale())[GROUP],
        lambda: (pm.AsymmetricLaplace("u", mu=0, b=2, kappa=0.6, shape=4) * add_scale())[GROUP],
        lambda: (pm.StudentT("u", nu=3, shape=4) * pt.exp(add_intercept() * add_scale()))[GROUP],
        lambda: (pm.ZeroSumNormal("u", shape=4) * add_scale())[GROUP],
        lambda: (add_standard_normal(4, 3) * pm.HalfNormal("s", shape=3))[GROUP, 1],
        lambda: add_standard_normal(4, 15).cumsum(axis=0).ravel(),
        lambda: add_standard_normal(4, 15).cumsum(axis=1).cumsum(axis=0).ravel(),
        lambda: (Y * add_standard_normal(60) + add_intercept()).cumsum()[::-1],
        lambda: (BINARY * add_standard_normal(60)).cumsum(),
        lambda: (u := add_standard_normal(60)).cumsum() + (2 * u).cumsum() + u,
        lambda: ((u := add_standard_normal(60)) + u**2).cumsum(),
        lambda: (add_standard_normal(60) + pm.Normal("v", shape=60)).cumsum(),
    ],
)
def test_irregular_parameterizations_preserve_density(build_mean):
    assert get_verified_updates(build_mean)


@pytest.mark.parametrize(
    "build_mean",
    [
        lambda: X @ add_standard_normal(3),
        lambda: add_intercept() + add_standard_normal(4)[GROUP],
        lambda: pt.exp(add_standard_normal(4))[GROUP] * Y[GROUP],
    ],
)
def test_compression_bounds_row_count_by_column_count(build_mean):
    with pm.Model() as model:
        pm.Normal("y", build_mean(), pm.HalfNormal("noise", 2) * (1 + GROUP), observed=Y)
    (gaussian_factor,) = [
        f for f in assert_same_density(model, compress_rows).factors if f.origin.name == "y" and "left" in f.parts
    ]
    assert gaussian_factor.row_count <= 6


LINKS = {
    "Pólya-Gamma": [
        pm.math.sigmoid,
        pm.math.invlogit,
        lambda x: 1 / (1 + pt.exp(-x)),
        lambda x: pt.exp(x) / (1 + pt.exp(x)),
        lambda x: 1 - pt.sigmoid(-x),
        lambda x: 1 - 1 / (1 + pt.exp(x)),
        lambda x: (1 + pt.exp(-x)) ** -1,
        lambda x: 0.5 * (1 + pt.tanh(x / 2)),
        lambda x: pt.exp(-pt.softplus(-x)),
        lambda x: pt.sigmoid(x[:4])[GROUP],
        lambda x: pm.Deterministic("p", pt.sigmoid(x)).reshape((6, 10)).ravel(),
    ],
    "latent Normals": [
        pm.math.invprobit,
        lambda x: 0.5 + 0.5 * pt.erf(x / pt.sqrt(2)),
        lambda x: (1 + pt.erf(x / np.sqrt(2))) / 2,
        lambda x: 0.5 * pt.erfc(-x / 2**0.5),
        lambda x: 1 - pm.math.invprobit(-x),
        lambda x: pm.math.invprobit(x[:4])[GROUP],
    ],
}


@pytest.mark.parametrize(("auxiliary", "link"), [(name, link) for name in LINKS for link in LINKS[name]])
def test_link_parameterizations_are_augmented(auxiliary, link):
    with pm.Model() as model:
        pm.Bernoulli("y", link(add_intercept() + X @ add_standard_normal(3)), observed=BINARY)
        assert auxiliary in str(pg.explain())
    assert_same_density(model)


@pytest.mark.parametrize(
    ("outcome", "family", "link", "auxiliary"),
    [
        ("y", "bernoulli", "logit", "Pólya-Gamma"),
        ("y", "bernoulli", "probit", "latent Normals"),
        ("p(y, 3)", "binomial", "logit", "Pólya-Gamma"),
        ("p(y, 3)", "binomial", "probit", "latent Normals"),
        ("y", "negativebinomial", "log", "Pólya-Gamma"),
    ],
)
def test_bambi_links_are_augmented(outcome, family, link, auxiliary):
    data = pd.DataFrame({"y": BINARY, "x": X[:, 0], "g": GROUP.astype(str)})
    model = bambi.Model(f"{outcome} ~ x + (1 | g)", data, family=family, link=link)
    model.build()
    assert auxiliary in str(pg.explain(model.backend.model))
    assert_same_density(model.backend.model, apply_planner_rewrites)
