"""Each Op's rule against PyTensor's own evaluation."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from scipy import sparse

from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.frontend.translation import Translator
from pymc_gibbs.ir.calls import is_python_callback
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.ir.op import POSITIVE, REAL
from pymc_gibbs.ir.traversal import walk
from tests.frontend.oracle import build_evaluator

a, v, s, p = pt.tensor("a", shape=(3, 4)), pt.vector("v"), pt.scalar("s"), pt.vector("p")
cube, i, k = pt.tensor3("cube"), pt.lvector("i"), pt.lscalar("k")
SHAPES = {a: (3, 4), v: (4,), s: (), p: (4,), cube: (3, 3, 4), i: (4,), k: ()}
BOUNDS = {p: POSITIVE, i: (-3, 2), k: (-3, 2)}
C = np.random.default_rng(0).normal(size=(4, 4))
MASK = np.array([True, False, True, True])
SPARSE = ps.as_sparse_variable(sparse.csr_matrix(C * (C > 0)))
definite = a @ a.T + np.eye(3)
skewed = definite + 0.05 * pt.tanh(a[:, :3])  # its two triangles differ

COMPILED = {
    "arithmetic": [a + v, a - s, a * v * s, v / p, -a, 1 / v, v**2, v**3, p**s, p**-1.5, 2**v, pt.sqr(v), pt.sqrt(p)],
    "signs": [abs(v), pt.sign(v), abs(v * s), pt.sqrt(v**2), (v**2) ** 1.5, pt.sqrt(v**2 * p), pt.log(v**2), v**i],
    "logs": [pt.exp(v), pt.exp2(v), pt.expm1(v), pt.log(p), pt.log2(p), pt.log10(p), pt.log1p(p), pt.log1mexp(-p)],
    "logs of products": [
        pt.log(p * pt.exp(v)), pt.exp(pt.log(p) + v), pt.log(1 + pt.exp(v)), pt.log(1 - pt.sigmoid(v)),
    ],
    "gamma": [pt.gamma(v), pt.gamma(p), pt.digamma(v), pt.tri_gamma(v), pt.polygamma([0, 2, 5, 1], p)],
    "scipy": [pt.i0(v), pt.i1(v), pt.iv(s, p), pt.kv(p, 2), pt.jv(2, v), pt.erfinv(pt.tanh(v)), pt.arctan2(v, s)],
    "nearest integer": [pt.round(3 * v), pt.round(i / 2), pt.round(i / 2 - 1, mode="half_away_from_zero")],
    "sorting": [pt.sort(v), pt.sort(a, axis=0), pt.sort(a), pt.sort(a, axis=None), v[pt.argsort(p)], pt.argsort(a, 0)],
    "special": [pt.sigmoid(v), pt.softplus(v), pt.tanh(v), pt.erf(v), pt.erfc(v), pt.erfcx(v), pt.gammaln(p)],
    "trigonometric": [pt.sin(v), pt.cos(v), pt.arctan(v), pt.sinh(v), pt.cosh(v), pt.tan(v)],
    "rounding": [pt.floor(v), pt.ceil(v), pt.trunc(3 * v), (3 * v).astype("int64"), v.astype(bool), i.astype(bool)],
    "remainders": [v % 0.7, v // 0.7, v % -p, i % 2.5],
    "extrema": [pt.maximum(v, s), pt.minimum(a, v), pt.clip(v, -0.5, p), pt.logaddexp(v, s), pt.clip(v, 0.5, s)],
    "comparisons": [v < s, i <= k, a > v, i >= 0, pt.eq(i, k), pt.neq(i, 0), pt.isnan(pt.log(v)), pt.isinf(1 / i)],
    "logic": [
        (v > 0) & (i > 0), (v > 0) | (i > 0), (v > 0) ^ (i > 0), ~(v > 0), (v > 0) * (i > 0),
        pt.switch((v > 0) + (i > -2), v, p), ~((v > 0) + (i > -2)),
    ],
    "integers": [
        i + k, i * k, i / 2, i**2, abs(i), i // 2, i % 3, i // -2, (49 * i) // 49, (i > 0).sum(), 1 - (i > 0), 2.0**i,
    ],
    "switches": [
        pt.switch(v > 0, pt.log(v), s), pt.switch(i, a, 2), pt.switch(MASK, v, -np.inf), pt.switch(k > 0, v, a),
    ],
    "sums": [
        a.sum(), a.sum(0), cube.sum((0, -1)), a.mean(1, keepdims=True), a.var(0), p.prod(), pt.ones_like(a).sum() * s,
    ],
    "reductions": [
        a.max(), a.max(0), cube.min((0, 2)), (a > 0).any(0), (a > -1).all(1), i.all(), pt.full((3,), s).max(),
    ],
    "cumulative": [
        a.cumsum(0), a.cumsum(1), a.cumsum(), cube.cumsum(-2), p.cumprod(), pt.full((3,), s).cumsum(), pt.diff(a),
    ],
    "softmax": [
        pt.special.softmax(a, axis=-1), pt.special.softmax(a, axis=0), pt.special.log_softmax(v, axis=0),
        pt.logsumexp(a, axis=1),
    ],
    "shapes": [
        a.T, a.reshape((2, -1)), cube.dimshuffle(2, "x", 0, 1), pt.broadcast_to(v, (2, 4)), a.flatten(), v * v.shape[0],
    ],
    "copies": [
        pt.tile(v, (2, 2)), pt.repeat(v, 2), pt.repeat(v, [1, 0, 2, 1]), pt.roll(a, 1, 1), pt.split(v, [1, 3])[1],
    ],
    "triangles": [pt.diag(v), pt.diagonal(a), pt.tril(a), pt.trace(a), pm.math.expand_packed_triangular(2, v[:3])],
    "joins": [pt.concatenate([v, [1.0], p]), pt.concatenate([a, a**2], -1), pt.stack([s, 2, k]), pt.stack([v, p], 1)],
    "slices": [a[1], a[-1, ::-1], a[:, None, 1:3], cube[..., -2], v[5:], v[1:][::2], pt.concatenate([v[:0], p])],
    "fixed indices": [v[[0, -1, 0]], a[[2, 0], [1, -1]], cube[[0, 1], :, [3, 2]], a[np.array([[0, 1], [2, 2]])]],
    "masks": [v[MASK], a[:, MASK], a[C[:3] > 0], a.T[MASK, k], cube[k, :, MASK], v[np.zeros(4, bool)].sum()],
    "run-time indices": [v[i], v[k], a[i], a[:, i], a[k, i], a[i, np.arange(4)], a[k, 1:], a[i[:, None], i], v[i[i]]],
    "more run-time indices": [
        cube[i, :, k], cube[:, i, i], cube[1, k], a[None, k], a[:, None, i], pt.constant(C)[i, k],
        v[(v > 0).astype(int)],
    ],
    "set": [
        v[1].set(s), a[:, 1:3].set(s), a[[0, 2]].set(p), v[MASK].set(0), pt.zeros((2, 4))[1].set(v),
        a[[0, 1], [3, 2]].set(v[:2]),
    ],
    "increment": [v[1].inc(s), a[1:].inc(v), v[[0, 0, 2, -1]].inc(p), pt.zeros(3)[[1, 1, 0, 2]].inc(v), v[MASK].inc(s)],
    "products": [
        C @ v, v @ C, a @ v, v @ p, a @ C, C @ a.T, a @ a.T, pt.dot(C[0], v), pt.outer(v, p), cube @ v, cube @ a.T,
    ],
    "batched products": [
        cube @ C, C[:3, :3] @ cube, cube @ cube.mT, (s * C) @ (k * C), pt.tensordot(cube, a, 2), pt.linalg.kron(a, C),
    ],
    "einsum": [
        pt.einsum("ij,j->i", a, v), pt.einsum("bij,ij->b", cube, a), pt.einsum("ij,jk,k->i", a, pt.constant(C), v),
    ],
    "sparse": [
        ps.structured_dot(SPARSE, a.T), ps.dot(SPARSE, v), ps.dot(a, SPARSE), ps.structured_dot(SPARSE, v[:, None]),
    ],
    "matrices": [
        pt.linalg.inv(definite), pt.linalg.cholesky(definite), pt.linalg.inv(a[:, :3]), pt.linalg.inv(cube @ cube.mT),
        pt.linalg.cholesky(skewed, lower=False), pt.linalg.cholesky(skewed), pt.linalg.det(a[:, :3]),
        pt.linalg.det(cube[..., 1:]), *pt.linalg.slogdet(cube[..., :3]), pt.linalg.eigh(skewed)[0],
        pt.linalg.eigh(skewed)[1] ** 2,
    ],
    "triangular solves": [
        pt.linalg.solve_triangular(matrix, right_side, lower=lower, unit_diagonal=unit, b_ndim=b_ndim)
        for matrix in (skewed, s * (C[:3, :3] + 4 * np.eye(3)), skewed + 0.1 * cube[..., :3])
        for right_side, b_ndim in [(v[:3], 1), (a, 2), (cube, 2), (cube[:, :, 0], 1), (a.T[:, None], 1)]
        for lower, unit in [(True, False), (False, False), (False, True)]
    ],
    "solves": [
        *(pt.linalg.solve(skewed, a, assume_a=kind, lower=x) for kind in ("gen", "sym", "pos") for x in (True, False)),
        pt.linalg.solve(cube[..., :3], v[:3], b_ndim=1), pt.linalg.solve(C[:3, :3], a),
        pt.linalg.solve(skewed, cube, b_ndim=2),
        pt.linalg.cho_solve((skewed, True), v[:3]), pt.linalg.cho_solve((skewed, False), a),
    ],
}  # fmt: skip
PYTHON_CALLBACKS = {
    "elementwise": [i & 1],
    "reductions": [v.prod(), v.cumprod(), pt.argmax(a, axis=1)],
    "assignments": [v[k].set(s), v[i].inc(p), a[k].inc(v)],
    "matrices": [pt.linalg.pinv(a), pt.linalg.expm(definite), pt.linalg.eigh(definite, lower=False)[0]],
    "batches": [
        pt.vectorize(lambda x, j: x[j], "(n),()->()")(a.T, i),
        pt.vectorize(lambda x: x[[0, 0]].inc(x[1:3]), "(n)->(n)")(a),
        pt.vectorize(pt.diag, "(n)->(n,n)")(a),
    ],
    "scan": [pytensor.scan(lambda x, y: 0.5 * y + x, v, [s], return_updates=False)],
}


def translate_outputs(outputs):
    variables = {
        x: StateVariable(x.name, int(np.prod(shape)), BOUNDS.get(x, REAL), x in (i, k)) for x, shape in SHAPES.items()
    }
    inputs = [StateVariable(x.name, variable.size) for x, variable in variables.items()]
    translate = Translator({x: Tensor(variable, SHAPES[x]) for x, variable in variables.items()})
    tensors = list(map(translate, outputs))
    return tensors, build_evaluator(
        [(t.expr, t.size) for t in tensors], inputs, list(zip(variables.values(), inputs, strict=True))
    )


def assert_same_values(outputs):
    tensors, evaluate_actual = translate_outputs(outputs)
    evaluate_expected = pytensor.function(list(SHAPES), outputs, mode=Mode("py", None), on_unused_input="ignore")
    rng = np.random.default_rng(1)
    for _ in range(6):
        values = [rng.integers(-3, 3, shape) if x in (i, k) else rng.normal(size=shape) for x, shape in SHAPES.items()]
        values[3] = np.exp(values[3])
        with np.errstate(all="ignore"):
            results = zip(tensors, evaluate_actual(*values), evaluate_expected(*values), strict=True)
        for index, (tensor, actual, expected) in enumerate(results):
            assert tensor.shape == expected.shape, index
            np.testing.assert_allclose(actual, expected.ravel(), rtol=1e-9, atol=1e-12, err_msg=str(index))
            assert not ((actual < tensor.expr.lower) | (actual > tensor.expr.upper)).any(), index
    return [any(map(is_python_callback, walk([tensor.expr]))) for tensor in tensors]


@pytest.mark.parametrize("name", COMPILED)
def test_ops_with_rule_are_compiled(name):
    uses_callback = assert_same_values(COMPILED[name])
    assert uses_callback == [False] * len(uses_callback)


@pytest.mark.parametrize("name", PYTHON_CALLBACKS)
def test_ops_without_rule_use_python_callback(name):
    assert all(assert_same_values(PYTHON_CALLBACKS[name]))


@pytest.mark.parametrize("output", [v[:k], v[v > 0], pt.zeros(k + 4), pt.arange(k), pm.Normal.dist(v)])
def test_dynamic_shape_or_random_variable_is_unsupported(output):
    with pytest.raises(UnsupportedError):
        translate_outputs([output])
