import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr

from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import StateVariable, add
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.model.smooth_bijectors import LogCholesky, select_smooth_bijector
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.passes.vectorization import vectorize_loops
from tests.frontend.oracle import build_evaluator

ORDERED = {"transform": tr.ordered, "initval": [[0.2, 0.4, 0.7]] * 2, "shape": (2, 3)}
# Each prior, given a real variable `a` and a positive variable `b`.
PRIORS = {
    "constant bounds": lambda a, b: pm.Beta("x", 2, 3),
    "random upper bound": lambda a, b: pm.Uniform("x", 0, b, shape=2),
    "random lower bound": lambda a, b: pm.TruncatedNormal("x", 1, 2, lower=a, shape=2),
    "upper bound alone": lambda a, b: pm.TruncatedNormal("x", 1, 2, upper=a * b),
    "vector bounds": lambda a, b: pm.Uniform("x", [0, -2, 5], [1, 3, 6]),
    "infinite elements": lambda a, b: pm.TruncatedNormal(
        "x", 1, 2, lower=[0, -np.inf, -1, -np.inf], upper=[np.inf, 2, 3, np.inf]
    ),
    "random and infinite elements": lambda a, b: pm.TruncatedNormal("x", 1, 2, lower=pt.stack([a, -np.inf])),
    "Pareto": lambda a, b: pm.Pareto("x", 3, b, shape=2),
    "Triangular": lambda a, b: pm.Triangular("x", lower=a - b, c=a, upper=a + 2 * b),
    "Truncated": lambda a, b: pm.Truncated("x", pm.Gamma.dist(3, 2), upper=b, shape=2),
    "Interval": lambda a, b: pm.Normal("x", a, 2, transform=tr.Interval(bounds_fn=lambda *x: (x[2] - 1, None))),
    "loop": lambda a, b: pt.stack([pm.Uniform(f"x{k}", a - k, a + b) for k in range(2, 42)]),
    "cumulative sum": lambda a, b: pm.Uniform("x", -b, b, shape=3).cumsum() ** 2,
    "ordered": lambda a, b: pm.Normal("x", a, b, **ORDERED),
    "positive ordered": lambda a, b: pm.Gamma("x", 3, b, **ORDERED),
    "bounded ordered": lambda a, b: pm.Beta("x", 3, b, **ORDERED),
    "ordered above a random bound": lambda a, b: pm.TruncatedNormal("x", 1, 2, lower=-b, **ORDERED),
    "ordered below a random bound": lambda a, b: pm.TruncatedNormal(
        "x", 1, 2, upper=b + 1, default_transform=None, **ORDERED
    ),
    "ordered between random bounds": lambda a, b: pm.Uniform("x", -b, b + 1, **ORDERED),
    "Wishart": lambda a, b: pm.Wishart("x", nu=5, V=b * np.eye(3)),
    "batch of Wisharts": lambda a, b: pm.Wishart("x", nu=5, V=np.eye(2), shape=(2, 2, 2)),
}


@pytest.mark.parametrize("name", PRIORS)
def test_coordinates_cover_the_support_with_an_exact_jacobian(name):
    with pm.Model() as model:
        pm.Normal("y", PRIORS[name](pm.Normal("a", 0.5, 2), pm.Gamma("b", 4, 3)).sum(), 1.5, observed=0.3)
    graph = Lowering(model).graph
    graph = center_variables(vectorize_loops(graph, graph.free_variables), graph.free_variables)
    a, b, x = graph.positions
    bijector = select_smooth_bijector(graph, x)
    u = StateVariable("u", bijector.dimension)
    density = add(*(reduce_sum(factor.density, factor.row_count) for factor in graph.factors))
    exprs = [(x, x.size), (bijector.forward(x), u.size), (bijector.log_jacobian(u), x.size), (density, 1)]
    b_input = StateVariable("b", 1)  # an assignment also stores the log of `b`
    evaluate = build_evaluator(exprs, [u, a, b_input], [(b, b_input), (x, bijector.inverse(u))])
    is_free = np.ones(x.size, bool)
    if isinstance(bijector, LogCholesky):
        is_free = np.tril(is_free.reshape(-1, bijector.order, bijector.order)).ravel()

    rng, differences = np.random.default_rng(0), []
    for _ in range(8):
        coordinates, parents = rng.uniform(-2, 1.5, u.size), (rng.normal(), rng.uniform(0.5, 3))
        _, round_trip, log_jacobian, log_density = evaluate(coordinates, *parents)
        assert np.isfinite(log_density).all()
        np.testing.assert_allclose(round_trip, coordinates, atol=1e-7)
        jacobian = [
            (evaluate(coordinates + step, *parents)[0] - evaluate(coordinates - step, *parents)[0])[is_free] / 2e-5
            for step in 1e-5 * np.eye(u.size)
        ]
        differences.append(log_jacobian.sum() - np.linalg.slogdet(jacobian).logabsdet)
    assert np.ptp(differences) < 1e-5


def test_bound_that_reads_the_variable_itself_is_not_absorbed():
    with pm.Model() as model:
        previous = pm.Normal("start")
        for k in range(40):
            previous = pm.TruncatedNormal(f"x{k}", 1, 2, lower=previous)
    graph = Lowering(model).graph
    graph = vectorize_loops(graph, graph.free_variables)
    for x in graph.positions:
        assert x not in select_smooth_bijector(graph, x).inverse(StateVariable("u", x.size)).variables
