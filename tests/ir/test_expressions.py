"""Random expressions, each built twice: in normal form, and as an unsimplified NumPy function."""

import numpy as np
import pytest
from scipy import sparse, special

from pymc_gibbs.analysis.affine import compute_affine_form, find_nonlinear_subexpression, linearize
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import StateVariable, concat, const, gather, switch, take
from pymc_gibbs.ir.linear import cumsum, linear
from pymc_gibbs.ir.op import POSITIVE
from tests.frontend.oracle import build_evaluator

ROW_COUNT = 12
X, S, Z = StateVariable("x", 5), StateVariable("s", 1, POSITIVE), StateVariable("z", ROW_COUNT, (0, 4), discrete=True)
parametrize_seeds = pytest.mark.parametrize("seed", range(60))


def draw_point(rng):
    return rng.normal(0.3, 0.7, 5), rng.uniform(0.5, 1.7, 1), rng.integers(5, size=ROW_COUNT)


def draw_leaf(rng):
    index, c = rng.integers(5, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    matrix = rng.normal(size=(ROW_COUNT, 5)) * (rng.random((ROW_COUNT, 5)) < rng.choice([0.15, 1]))
    return [
        (gather(X, index), lambda x, s, z: x[index]),
        (take(X, Z), lambda x, s, z: x[z]),
        (linear(X, sparse.csr_array(matrix)), lambda x, s, z: matrix @ x),
        (S, lambda x, s, z: s.repeat(ROW_COUNT)),
        (const(c), lambda x, s, z: c),
        (const(c[0]), lambda x, s, z: c[:1].repeat(ROW_COUNT)),
        (concat(X, S, sizes=[5, ROW_COUNT - 5]), lambda x, s, z: np.append(x, s.repeat(ROW_COUNT - 5))),
    ][rng.integers(7)]


def draw_expression(rng, depth=3, rule_count=12):
    """Return a random expression and its NumPy function. With `rule_count` <= 7, it is affine in x."""
    if not depth:
        return draw_leaf(rng)
    (a, evaluate_left), (b, evaluate_right) = (draw_expression(rng, rng.integers(depth), rule_count) for _ in range(2))
    index, c = rng.integers(ROW_COUNT, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    return [
        (a + b, lambda *p: evaluate_left(*p) + evaluate_right(*p)),
        (a - 0.4 * b, lambda *p: evaluate_left(*p) - 0.4 * evaluate_right(*p)),
        (c * a + b / S, lambda *p: c * evaluate_left(*p) + evaluate_right(*p) / p[1]),
        (gather(a, index) + b, lambda *p: evaluate_left(*p)[index] + evaluate_right(*p)),
        (cumsum(a, ROW_COUNT, 4), lambda *p: evaluate_left(*p).reshape(3, 4).cumsum(1).ravel()),
        (switch(f.less(Z, const(2)), a, b), lambda *p: np.where(p[2] < 2, evaluate_left(*p), evaluate_right(*p))),
        (S * a, lambda *p: p[1] * evaluate_left(*p)),
        (a * b, lambda *p: evaluate_left(*p) * evaluate_right(*p)),
        ((a - b) ** 2, lambda *p: (evaluate_left(*p) - evaluate_right(*p)) ** 2),
        (f.log(1 - f.sigmoid(a)), lambda *p: special.log_expit(-evaluate_left(*p))),
        (f.log(S * f.exp(0.1 * a)), lambda *p: np.log(p[1]) + 0.1 * evaluate_left(*p)),
        (f.maximum(f.absolute(a), b), lambda *p: np.maximum(abs(evaluate_left(*p)), evaluate_right(*p))),
    ][rng.integers(rule_count)]


def evaluate_at(x, length, point):
    scale_input = StateVariable("given", 1)  # s is assigned from it, which stores its log as well
    return build_evaluator([(x, length)], [X, scale_input, Z], [(S, scale_input)])(*point)[0]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@parametrize_seeds
def test_normal_form_preserves_value_and_bounds(seed):
    rng = np.random.default_rng(seed)
    (x, evaluate_numpy), point = draw_expression(rng), draw_point(rng)
    assert_close(evaluate_at(x, ROW_COUNT, point), evaluate_numpy(*point))
    assert x.lower - 1e-9 <= evaluate_numpy(*point).min() and evaluate_numpy(*point).max() <= x.upper + 1e-9


@parametrize_seeds
def test_collected_terms_preserve_sum_differences(seed):
    rng = np.random.default_rng(seed)
    (x, evaluate_numpy), old_point, terms = (
        draw_expression(rng),
        draw_point(rng),
        SufficientStatistics([X], expand_squares=seed % 2),
    )
    terms.add_term(x, ROW_COUNT)
    new_point = draw_point(rng)[0], *old_point[1:]
    change = evaluate_at(terms.compute_total(), 1, new_point) - evaluate_at(terms.compute_total(), 1, old_point)
    assert_close(change, evaluate_numpy(*new_point).sum() - evaluate_numpy(*old_point).sum())


@parametrize_seeds
def test_elements_of_same_color_have_separable_density(seed):
    rng = np.random.default_rng(seed)
    (x, evaluate_numpy), old_point, terms = draw_expression(rng), draw_point(rng), SufficientStatistics([Z])
    terms.add_term(x, ROW_COUNT)
    colors = compute_coloring(terms, Z)
    for members in np.split(colors.members, colors.starts[1:-1]):
        new_point = *old_point[:2], np.where(np.isin(np.arange(ROW_COUNT), members), draw_point(rng)[2], old_point[2])
        change = evaluate_at(colors.density, ROW_COUNT, new_point) - evaluate_at(colors.density, ROW_COUNT, old_point)
        assert_close(change[members].sum(), evaluate_numpy(*new_point).sum() - evaluate_numpy(*old_point).sum())


@parametrize_seeds
def test_linearization_reproduces_affine_expression(seed):
    rng = np.random.default_rng(seed)
    (x, evaluate_numpy), point = draw_expression(rng, rule_count=7), draw_point(rng)
    assert find_nonlinear_subexpression(x, frozenset([X])) is None
    linear_terms = linearize(x, ROW_COUNT, {X: 0})
    actual = sum(
        p.matrix @ (evaluate_at(p.coefficient, p.columns.size, point) * point[0][p.columns]) for p in linear_terms
    )
    assert_close(actual, evaluate_numpy(*point) - evaluate_numpy(np.zeros(5), *point[1:]))
    atoms, matrix, offset = compute_affine_form(x, ROW_COUNT)
    assert_close(
        matrix @ np.concatenate([[], *(evaluate_at(a, a.size, point) for a in atoms)]) + offset, evaluate_numpy(*point)
    )


def test_nonlinear_part_returns_nonaffine_subexpression():
    assert find_nonlinear_subexpression(S * X + 3 * f.exp(X), frozenset([X])) is f.exp(X)


def test_positivity_is_proved_only_where_it_holds():
    """The step windows of a collapsed move exist only for scales that are proved positive."""
    positive = [(X + (1 + X**2) ** 0.5) ** 8, f.exp(3 * f.absolute(X)), f.exp(-f.absolute(X))]
    can_be_zero = [(X - f.absolute(X)) ** 2, (X - gather(X, np.zeros(5, int))) ** 2, f.exp(f.log(Z) + S)]
    assert [f.less(const(0), x) is const(1) for x in positive + can_be_zero] == [True] * 3 + [False] * 3
