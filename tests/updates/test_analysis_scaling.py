"""The recognizers' work is linear in the size of the graph."""

import pymc as pm
import pytensor.tensor as pt

from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.ir.op import POSITIVE
from pymc_gibbs.updates.gaussian import analysis
from pymc_gibbs.updates.shrinkage import interweaving


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_bilinear_model_is_partitioned_in_one_pass(monkeypatch):
    count = 40
    with pm.Model() as model:
        pairs = [(pm.Normal(f"u{k}"), pm.Normal(f"v{k}")) for k in range(count)]
        left, right = (pt.stack(side) for side in zip(*pairs, strict=True))
        pm.Normal("y", left * right, observed=range(count))
    graph = Lowering(model).graph
    variables = graph.get_state_variables(graph.free_variables)
    calls = count_calls(monkeypatch, analysis, "is_affine_node")
    gaussian = analysis.GaussianAnalysis(graph, variables)
    for variable in variables:
        gaussian.check_gaussian(variable)
    assert [[x.name[0] for x in block] for block in gaussian.find_blocks(variables)] == [["u"] * count, ["v"] * count]
    assert 0 < len(calls) < 6 * len(variables)


def test_leading_term_of_deep_shared_expression_visits_each_node_once(monkeypatch):
    depth, g = 1200, StateVariable("g", 3, POSITIVE)
    x = 1 + g
    for _ in range(depth):
        x = 1 + g * x * (g + x)
    calls = count_calls(monkeypatch, interweaving, "_combine_leading_terms")
    assert interweaving._find_leading_term(g**2 * x, g, 1)[1] == 2
    assert len(calls) < 4 * depth
