"""The work of planning grows at most linearly with a model, and large arrays are declined before they are allocated."""

import numpy as np
import pymc as pm
import pytest
from pytensor.graph import FunctionGraph

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.frontend import initial_point, reference
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.tensor import Constant, Tensor, UnsupportedError, index_tensor, matmul
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.planner.schedule import build_schedule
from pymc_gibbs.runtime import guard
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules
from tests.passes.looped_models import LOOPED_MODELS


@pytest.mark.parametrize("name", ["centered", "noncentered_ragged", "random_walk", "beta_binomial", "stacked"])
def test_sweep_length_is_independent_of_loop_length(name):
    def count_calls(count):
        schedule = build_schedule(Lowering(LOOPED_MODELS[name](count)).graph)
        return len(compile_schedules([StageSpec(schedule, 1)]).stages[0].sweeps.sweep.calls)

    assert count_calls(120) <= count_calls(40) + 5


@pytest.mark.parametrize("name", ["random_walk", "gamma_poisson", "dirichlet", "labels"])
def test_initial_point_of_large_model_equals_pymc_without_compilation(name, monkeypatch):
    model = LOOPED_MODELS[name](config.MIN_VECTORIZED_COUNT)
    overrides = {"x1": np.array([0.2, 0.3, 0.5]) if name == "dirichlet" else 1}
    expected = initial_point.make_initial_point_fn(model=model, overrides=overrides)(0)
    monkeypatch.delattr(initial_point, "make_initial_point_fn")
    actual = initial_point.compile_initial_point(model, overrides)(0)
    assert list(actual) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, atol=1e-12, strict=True)


def test_random_initial_value_of_large_model_depends_on_seed():
    compute_point = initial_point.compile_initial_point(LOOPED_MODELS["centered"](40), {"x1": "prior"})
    assert compute_point(0)["x1"] != compute_point(1)["x1"]


def test_reference_density_is_derived_for_selected_terms_only(monkeypatch):
    model, calls = LOOPED_MODELS["random_walk"](70), []
    terms = [model[name] for name in ("sd", "x5", "x6", "y6", "y69")]
    point = {value.name: np.array(np.sin(index)) for index, value in enumerate(model.value_vars)}
    expected = reference.ReferenceGraph(model, model.logp(terms, jacobian=False, sum=False)).evaluate(point)
    monkeypatch.setattr(model, "logp", lambda *args, **kwargs: calls.append(args))
    densities = reference.build_log_densities(model, terms)
    np.testing.assert_allclose(reference.ReferenceGraph(model, list(densities.values())).evaluate(point), expected)
    assert not calls


@pytest.mark.parametrize("name", ["stacked", "summed", "potential"])
def test_guard_rewrites_graphs_with_a_bounded_input_count(name, monkeypatch):
    """A `FunctionGraph` takes quadratic time in its input count."""
    lowering = Lowering(model := LOOPED_MODELS[name](150))
    schedule, input_counts, import_node = build_schedule(lowering.graph), set(), FunctionGraph.import_node

    def count_inputs(graph, *args, **kwargs):
        input_counts.add(len(graph.inputs))
        import_node(graph, *args, **kwargs)

    monkeypatch.setattr(FunctionGraph, "import_node", count_inputs)
    monkeypatch.setattr(guard, "MAX_CHECKED_COUNT", 8)
    assert guard.DensityGuard(lowering, [schedule]).check_dispersed_points() is None
    assert max(input_counts) < 100

    term = model["y"]
    point = {value.name: np.array(np.sin(index)) for index, value in enumerate(model.value_vars)}
    actual = reference.ReferenceGraph(model, list(reference.build_log_densities(model, [term]).values()))
    monkeypatch.setattr(config, "MAX_REWRITTEN_INPUT_COUNT", np.inf)
    expected = reference.ReferenceGraph(model, model.logp([term], jacobian=False, sum=False))
    np.testing.assert_allclose(actual.evaluate(point), expected.evaluate(point))


def test_kronecker_process_is_declined_past_product_limit(monkeypatch):
    monkeypatch.setattr(config, "MAX_PRECISION_PRODUCTS", 10_000)
    monkeypatch.setattr(config, "MIN_BLAS_PRECISION_PRODUCTS", 100_000)
    with pm.Model() as model:
        covs = [pm.gp.cov.Matern52(1, ls=pm.Gamma(name, 2, 2)) for name in "ab"]
        f = pm.gp.LatentKron(cov_funcs=covs).prior("f", Xs=[np.arange(6.0)[:, None], np.arange(5.0)[:, None]])
        pm.Normal("y", f, 0.5, observed=np.zeros(30))
    with pytest.raises(pg.NotConjugateError, match="27,000 products a sweep, and the limit is 10,000"):
        pg.GaussianGibbs([model["f_rotated_"]], model=model)


def test_large_results_are_declined_before_allocation():
    x, index = Tensor(StateVariable("x", 10**6), (10, 10**5)), np.zeros(10**5, int)
    with pytest.raises(UnsupportedError, match="the limit is 100,000,000 elements"):
        matmul(Constant(np.ones((10**4, 10))), x)
    with pytest.raises(UnsupportedError, match="the limit is 100,000,000 elements"):
        index_tensor(x, [index[:2000]], [])
