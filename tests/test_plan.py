"""`explain`, as text and as HTML."""

from xml.etree import ElementTree

import numpy as np
import pymc as pm
import pytest

import pymc_gibbs as pg
from tests.workflow import X, Y, apply_python_op, build_casella_george_model, build_regression_model


def build_model_with_all_kinds(name="halved"):
    with pm.Model() as model:
        pm.Binomial("hits", 9, pm.Beta("p", 2, 3), observed=4)
        pm.Binomial("rare", 9, pm.Beta(name, 2, 3) / 2, observed=2)
        pm.StudentT("heavy", nu=4, mu=pm.Normal("b", 0.5, 2) * np.tile(X, 10), sigma=2, observed=np.tile(Y, 10))
        pm.Normal("odd", apply_python_op(np.tanh, pm.Normal("c", 1, 2)), 0.7, observed=0.5)
    return model


def test_plan_reports_update_kinds():
    assert pg.explain(build_model_with_all_kinds()).kinds == {
        "p": "exact",
        "halved": "slice",
        "b": "augmented",
        "c": "pymc",
    }


def test_text_lists_updates_and_reasons():
    plan = pg.explain(build_model_with_all_kinds())
    lines = str(plan).splitlines()
    assert lines[0].split() == ["variables", "kind", "update"]
    assert any(line.split(maxsplit=2) == ["p", "exact", "Beta(α + Σy, β + Σ(n − y))"] for line in lines)
    assert "`halved` enters `rare` through" in str(plan) and "Opaque(c)" in str(plan)
    assert lines[-1].startswith(f"{plan.sweeps} sweep")


def test_html_escapes_variable_names():
    name = "<b>R&amp;D"
    plan = pg.explain(build_model_with_all_kinds(name))
    table = ElementTree.fromstring(plan._repr_html_())
    rows = [[cell.text or "" for cell in row] for row in table.find("tbody")]
    assert rows == [[*row.cells, row.reason] for row in plan.rows]
    assert name in [row[0] for row in rows] and table.find(".//b") is None


def test_model_and_step_have_equal_plans():
    with build_model_with_all_kinds() as model:
        assert pg.explain() == pg.explain(model) == pg.explain(pg.Gibbs())


def test_step_plan_lists_unassigned_variables():
    with build_casella_george_model():
        plan = pg.explain(pg.Gibbs(["y"], sweeps=3))
    assert plan.kinds == {"y": "exact", "x": "pymc"} and plan.sweeps == 3
    assert "not given to this step" in str(plan)


def test_reasons_persist_after_set_data():
    with build_model_with_all_kinds():
        pm.Normal("more", pm.Normal("d", 1, 2) * pm.Data("x", X), 2, observed=Y)
        step = pg.Gibbs()
        pm.set_data({"x": 2 * X})
    assert "Opaque(c)" in str(step.plan)


def test_explain_rejects_other_types():
    with pytest.raises(TypeError, match="model or one of this package's steps"):
        pg.explain(build_regression_model()["a"])
