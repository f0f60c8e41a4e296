"""A looped model keeps its density, and gets the plan of its vectorized form."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import add
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.passes.vectorization import vectorize_loops
from tests.frontend.oracle import build_evaluator
from tests.passes.looped_models import LOOPED_MODELS
from tests.statistics import assert_matches_distribution

COUNT = config.MIN_VECTORIZED_COUNT


def evaluate_graph(graph, points):
    """Return the log density and the natural values at each point."""
    variables = graph.free_variables.values()
    density = add(*(reduce_sum(factor.density, factor.row_count) for factor in graph.factors))
    outputs = [(density, 1), *((x.natural, int(np.prod(x.shape))) for x in variables)]
    evaluate = build_evaluator(outputs, [x.transformed_input for x in variables], graph.decoding)
    return np.array([np.concatenate(evaluate(*point)) for point in points])


@pytest.mark.parametrize("name", LOOPED_MODELS)
def test_vectorization_preserves_density_and_values(name):
    graph, rng = Lowering(LOOPED_MODELS[name](COUNT)).graph, np.random.default_rng(0)
    vectorized = vectorize_loops(graph, graph.free_variables)
    assert len(vectorized.factors) < 16 and len(vectorized.get_state_variables(graph.free_variables)) <= 3
    points = [
        [
            (rng.normal if "float" in x.dtype else rng.integers)(0, 2, x.transformed_input.size)
            for x in graph.free_variables.values()
        ]
        for _ in range(3)
    ]
    expected = evaluate_graph(graph, points)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(evaluate_graph(vectorized, points), expected, rtol=1e-11)


@pytest.mark.parametrize("name", [name for name in LOOPED_MODELS if name != "logit"])
def test_merged_variables_get_one_verified_exact_update(name):
    step = pg.Gibbs(model=LOOPED_MODELS[name](COUNT))
    names = {f"x{i}" for i in range(COUNT)}
    assert {step.plan.kinds[name] for name in names} == {"exact"}
    assert any(names <= set(row.variables) for row in step.plan.rows) and len(step.plan.rows) <= 4
    pg.verify(step, sweeps=2)


def test_only_large_classes_of_owned_variables_are_merged():
    graph = Lowering(LOOPED_MODELS["centered"](COUNT - 1)).graph
    assert vectorize_loops(graph, graph.free_variables) is graph
    graph = Lowering(LOOPED_MODELS["centered"](COUNT + 1)).graph
    owned = [f"x{i}" for i in range(COUNT)]
    vectorized = vectorize_loops(graph, owned)
    assert [x.names for x in vectorized.get_state_variables(owned)] == [tuple(owned)]
    assert vectorized.get_state_variables([f"x{COUNT}"]) == graph.get_state_variables([f"x{COUNT}"])


def test_coupled_gamma_variables_keep_their_exact_updates():
    with pm.Model() as model:
        x = 1.0
        for i in range(COUNT + 2):
            x = pm.Gamma(f"x{i}", 2, x)
            pm.Poisson(f"y{i}", x, observed=1 + i % 3)
    assert set(pg.explain(model).kinds.values()) == {"exact"}


def test_named_step_draws_each_variable_from_its_own_conditional():
    with pm.Model():
        rates = [pm.Gamma(f"x{i}", 2, 1) for i in range(COUNT)]
        for i, rate in enumerate(rates):
            pm.Poisson(f"y{i}", rate, observed=i)
        trace = pg.sample(30_000, step=pg.GammaGibbs(rates), chains=1, random_seed=1, compute_convergence_checks=False)
    for i in (0, 7, COUNT - 1):
        assert_matches_distribution(trace.posterior[f"x{i}"].values[0], stats.gamma(2 + i, scale=0.5))


def test_impossible_merged_term_is_named():
    with pm.Model():
        upper = pm.Uniform("upper", 0, 5, default_transform=None)
        for i in range(COUNT):
            pm.Potential(f"y{i}", pm.math.log(pm.math.sin(upper) - 2 - i))
        with pytest.raises(pg.InvalidModelError, match=f"`y0`, …, `y{COUNT - 1}` is impossible"):
            pg.sample(5, step=pg.Gibbs([upper]), chains=1)
