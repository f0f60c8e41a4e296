"""Planning visits each node of a graph a bounded number of times, at any depth."""

import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_gibbs.analysis.affine import compute_affine_form, find_nonlinear_subexpression, linearize
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir import expr, gamma_functions
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ZERO, StateVariable, const, gather, switch
from pymc_gibbs.ir.formatting import format_expression
from pymc_gibbs.ir.op import POSITIVE, Op
from pymc_gibbs.ir.traversal import create_substitution, fold, postorder, walk

X, S = StateVariable("x", 3), StateVariable("s", 1, POSITIVE)
DEPTH = 1500


@pytest.fixture(autouse=True)
def restore_default_recursion_limit():
    """Importing PyMC raises the limit to 10,000."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(limit)


def build_shared_chain(depth):
    """Each level reads the one below twice, so the expression has 2 ** `depth` paths."""
    x = X
    for _ in range(depth):
        x = f.sin(x) * S + f.cos(x)
    return x


def test_postorder_yields_each_node_after_its_operands():
    positions = {x: index for index, x in enumerate(postorder([build_shared_chain(DEPTH)]))}
    assert len(positions) == 4 * DEPTH + 2
    assert all(positions[arg] < index for x, index in positions.items() for arg in x.args)


def test_fold_combines_shared_node_once():
    calls = []

    def count_paths(x, counts):
        calls.append(x)
        return sum(counts) if counts else int(x is X)

    assert fold([build_shared_chain(200)], lambda x: x.args, count_paths) == [2**200]
    assert len(calls) == len(set(calls))


def test_analyses_accept_deep_shared_expression():
    x = build_shared_chain(DEPTH)
    assert create_substitution({S: const(2.0)})(x).variables == {X}
    assert find_nonlinear_subexpression(x, frozenset([X])).op is f.sin
    assert f.less(ZERO, x * x).op is f.less and len(format_expression(x)) < 1000
    statistics = SufficientStatistics([X])
    statistics.add_term(x, 3)
    assert len(statistics.weights) == 2 and compute_coloring(statistics, X).count == 1
    assert statistics.compute_total().variables == {X, S}


def test_linear_recurrence_has_matrix_of_its_steps():
    x, expected, weights, index = X, np.eye(3), np.array([0.3, 0.5, 0.6]), np.array([1, 2, 0])
    for _ in range(DEPTH // 5):
        x = weights * x + (1 - weights) * gather(x, index)
        expected = weights[:, None] * expected + (1 - weights)[:, None] * expected[index]
    (term,) = linearize(x, 3, {X: 0})
    np.testing.assert_allclose(term.matrix.toarray(), expected)
    np.testing.assert_allclose(compute_affine_form(x, 3)[1].toarray(), expected)
    statistics = SufficientStatistics([X])
    statistics.add_term(x, 3)
    np.testing.assert_allclose(statistics.weights[X].value, expected.sum(0))


def test_simplification_stops_in_nested_selections():
    left, right = f.exp(X), f.sigmoid(X)
    for index in range(DEPTH // 5):
        condition = f.less(X, const(index))
        left, right = switch(condition, left, right), switch(condition, right, left)
    assert len(list(walk([f.log(1 + left**2)]))) < 10 * DEPTH


def build_epidemic_model(step_count):
    with pm.Model() as model:
        contact, recovery = pm.HalfNormal("contact", 0.8), pm.HalfNormal("recovery", 0.3)
        susceptible, infected, trajectory = 0.99, 0.01, []
        for _ in range(step_count):
            incidence = contact * susceptible * infected
            susceptible, infected = susceptible - incidence, infected + incidence - recovery * infected
            trajectory.append(infected)
        pm.Normal("y", pt.stack(trajectory), 0.1, observed=np.full(step_count, 0.05))
    return model


def test_lowering_of_recurrence_grows_linearly(monkeypatch):
    operand_counts, intern_node = [], expr.intern_node

    def count_operands(op, args, *rest, **data):
        operand_counts[-1] += 1 + len(args)
        return intern_node(op, args, *rest, **data)

    monkeypatch.setattr(expr, "intern_node", count_operands)
    for step_count in (60, 240):
        operand_counts.append(0)
        assert not Lowering(build_epidemic_model(step_count)).graph.unsupported_reasons
    assert operand_counts[1] < 5 * operand_counts[0]


def test_operator_names_match_their_attributes():
    modules = (expr, f, gamma_functions)
    ops = {name: op for module in modules for name, op in vars(module).items() if isinstance(op, Op) and name[0] != "_"}
    assert len(ops) > 40 and all(op.name == name for name, op in ops.items())
    assert all(op.is_pointwise for op in ops.values() if op.kernel is not None)
