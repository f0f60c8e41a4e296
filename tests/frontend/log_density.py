"""The lowered log density of a model with one positive variable, against a reference in high precision."""

import mpmath
import numpy as np

from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import add
from pymc_gibbs.ir.linear import reduce_sum
from tests.frontend.oracle import build_evaluator


def assert_same_differences(actual, compute_expected, points, tolerance=1e-8):
    with mpmath.workdps(350):
        expected = [compute_expected(mpmath.mpf(point)) for point in points]
        differences = [float(x - expected[0]) for x in expected]
    np.testing.assert_allclose(np.subtract(actual, actual[0]), differences, rtol=1e-11, atol=tolerance)


def assert_log_density(model, compute_expected, points, tolerance=1e-8):
    """The density equals `compute_expected(v)` plus a constant, at these values of the model's variable `v`."""
    graph = Lowering(model).graph
    assert graph.unsupported_reasons == {}
    density = add(*(reduce_sum(factor.density, factor.row_count) for factor in graph.factors))
    evaluate = build_evaluator([(density, 1)], [graph.free_variables["v"].transformed_input], graph.decoding)
    assert_same_differences([evaluate(np.log(point))[0][0] for point in points], compute_expected, points, tolerance)
