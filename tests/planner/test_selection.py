"""The rule registry, the costs of candidates, and the selection among them."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import pymc_gibbs as pg
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.planner import schedule, selection
from pymc_gibbs.planner.candidates import Candidate, Phase, Rejection
from pymc_gibbs.planner.context import create_context
from pymc_gibbs.planner.rules import RULES, RuleStage
from pymc_gibbs.updates.base import FallbackCause, Update, UpdateKind, build_assignment
from tests.workflow import apply_python_op


@pytest.fixture
def register_rule(monkeypatch):
    return lambda stage, rule: monkeypatch.setattr(selection, "RULES", [*RULES, (stage, rule)])


def build_toy_update(variables, sweeps=1):
    """Return independent standard Normal draws, which are cheaper than any update that reads data."""
    moves = [build_assignment({x: draw(draws.normal, x.size)}, reduce_sum(-(x**2) / 2, x.size)) for x in variables]
    return Update(tuple(variables), UpdateKind.EXACT, "toy", tuple(moves), sweeps=sweeps)


def create_toy_rule(names, sweeps=1):
    def propose_toy_update(context):
        yield Candidate(build_toy_update(context.graph.get_state_variables(names), sweeps), Phase.CONJUGATE)

    return propose_toy_update


def build_regression():
    """Return a model with a block of `a` and `b`, over which `sd` is collapsed."""
    x = np.linspace(0, 1, 6)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sd"), observed=np.sin(9 * x))
    return model


def select_updates(model):
    graph = Lowering(model).graph
    return selection.select_updates(create_context(graph, list(graph.free_variables), {}))


def get_toy_variables(model):
    return [[u.name for u in update.variables] for update in select_updates(model).updates if update.text == "toy"]


@pytest.mark.parametrize(
    ("names", "sweeps", "is_selected"),
    [(["a", "b"], 1, True), (["a", "b"], 1000, False), (["a", "b", "sd"], 1, True), (["a"], 1, False)],
    ids=["cheaper", "slower to mix", "replaces several updates", "would split a block"],
)
def test_registered_rule_is_selected_if_cheaper(register_rule, names, sweeps, is_selected):
    register_rule(RuleStage.PRIMARY, create_toy_rule(names, sweeps))
    assert get_toy_variables(build_regression()) == ([names] if is_selected else [])


def test_variable_collapsed_by_replaced_update_gets_default_update(register_rule):
    model = build_regression()
    assert [u.name for update in select_updates(model).updates for u in update.collapsed] == ["sd"]
    register_rule(RuleStage.PRIMARY, create_toy_rule(["a", "b"]))
    assert [update.text for update in select_updates(model).updates] == ["toy", "slice"]


def test_registered_rule_reaches_plan_and_draws(register_rule):
    with pm.Model() as model:
        pm.Normal("x", shape=3)
    register_rule(RuleStage.PRIMARY, create_toy_rule(["x"], sweeps=0.01))
    step = pg.Gibbs(model=model)
    assert [row.update for row in step.plan.rows] == ["toy"] and repr(step.plan.kinds) == "{'x': 'exact'}"
    pg.verify(step)


def test_supplementary_candidate_runs_in_its_phase_whatever_its_cost(register_rule):
    def propose_toy_update(context):
        assert context.selected and not context.uncovered
        yield Candidate(build_toy_update(context.graph.get_state_variables(["a"]), sweeps=1000), Phase.DISCRETE)

    register_rule(RuleStage.SUPPLEMENTARY, propose_toy_update)
    first, *others = select_updates(build_regression()).updates
    assert first.text == "toy" and len(others) == 1


def test_cost_is_proportional_to_sweeps_and_includes_supplements():
    update = build_toy_update(Lowering(build_regression()).graph.get_state_variables(["a"]))
    candidate = Candidate(update, Phase.SLICE)
    assert candidate.cost > 0
    assert Candidate(replace(update, sweeps=3), Phase.SLICE).cost == pytest.approx(3 * candidate.cost)
    assert replace(candidate, supplements=(candidate,)).cost == pytest.approx(2 * candidate.cost)


def test_costs_are_not_computed_without_competition(monkeypatch):
    monkeypatch.setattr(Candidate, "cost", property(lambda _: pytest.fail("a cost was computed")))
    assert select_updates(build_regression()).updates


def test_variable_without_candidate_gets_nuts(monkeypatch):
    def reject_all(context):
        yield Rejection(context.uncovered, "a toy reason")

    monkeypatch.setattr(selection, "RULES", [(RuleStage.DEFAULT, reject_all)])
    plan = pg.explain(build_regression())
    assert set(plan.kinds.values()) == {"hamiltonian"} and [row.reason for row in plan.rows] == ["a toy reason"]


def add_poisson_effects(name):
    effects = pm.Normal(f"u_{name}", shape=30)
    pm.Poisson(f"y_{name}", pm.math.exp(pm.math.floor(pm.Normal(f"a_{name}") + effects)), observed=np.arange(30) % 4)


def test_fallback_reason_has_cause():
    with pm.Model() as model:
        add_poisson_effects("first")
    result = select_updates(model)
    causes = [update.fallback_reason.cause for update in result.updates if update.fallback_reason]
    assert causes == [FallbackCause.CORRELATED_VARIABLES] and list(result.fallbacks) == ["u_first"]


def test_all_fallbacks_are_removed_in_one_round(monkeypatch):
    contexts = []
    monkeypatch.setattr(schedule, "select_updates", lambda x: contexts.append(x) or selection.select_updates(x))
    with pm.Model() as model:
        pm.Beta("p", 2, 3)
        for index in range(6):
            pm.Normal(f"y{index}", apply_python_op(np.tanh, pm.Normal(f"a{index}")), observed=0.3)
    assert schedule.build_schedule(Lowering(model).graph).owned == ("p",)
    assert len(contexts) == 2
