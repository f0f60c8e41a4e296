import numpy as np
import pytest

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.kernels.interpreter import Interpreter
from pymc_gibbs.model import bijectors
from tests.frontend.oracle import build_evaluator

ALL, ALL_BUT_LAST = np.s_[:], [0, 1, 2, 4, 5, 6]
# Each bijector, a test of its support, and the elements of a value that determine the others.
CASES = {
    "identity": (bijectors.Identity(3), np.isfinite, ALL),
    "log": (bijectors.Log(3), lambda x: x > 0, ALL),
    "lower bound": (bijectors.Log(3, 2.5), lambda x: x > 2.5, ALL),
    "upper bound": (bijectors.Log(3, -1.5, is_upper_bound=True), lambda x: x < -1.5, ALL),
    "logit": (bijectors.Logit(3), lambda x: (x > 0) & (x < 1), ALL),
    "interval": (bijectors.Logit(3, 2, 7), lambda x: (x > 2) & (x < 7), ALL),
    "asinh log": (bijectors.AsinhLog(3), lambda x: x > 0, ALL),
    "simplex": (bijectors.Simplex(8, 4), lambda x: np.isclose(x.reshape(2, 4).sum(1), 1), ALL_BUT_LAST),
    "stick breaking": (bijectors.StickBreaking(8, 4), lambda x: np.isclose(x.reshape(2, 4).sum(1), 1), ALL_BUT_LAST),
    "zero sum": (bijectors.PartialSums(8, (4,)), lambda x: np.isclose(x.reshape(2, 4).sum(1), 0), ALL_BUT_LAST),
    "zero sum on two axes": (
        bijectors.PartialSums(12, (3, 4)),
        lambda x: np.isclose([*x.reshape(3, 4).sum(0), *x.reshape(3, 4).sum(1)], 0),
        ALL_BUT_LAST,
    ),
    "packed Cholesky": (bijectors.PackedCholesky(6), np.isfinite, ALL),
}


def compile_method(method, input_size, output_size):
    x = StateVariable("x", input_size)
    evaluate = build_evaluator([(method(x), output_size)], [x])
    return lambda value: evaluate(value)[0]


def draw_coordinates(bijector):
    low, high = (0.05, 0.95) if isinstance(bijector, bijectors.StickBreaking) else (-2, 2)
    return np.random.default_rng(0).uniform(low, high, (4, bijector.dimension))


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name):
    bijector, is_in_support, _ = CASES[name]
    inverse = compile_method(bijector.inverse, bijector.dimension, bijector.size)
    forward = compile_method(bijector.forward, bijector.size, bijector.dimension)
    for coordinates in draw_coordinates(bijector):
        assert is_in_support(inverse(coordinates)).all()
        np.testing.assert_allclose(forward(inverse(coordinates)), coordinates, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_log_jacobian_matches_finite_differences_up_to_constant(name):
    bijector, _, free_elements = CASES[name]
    inverse = compile_method(bijector.inverse, bijector.dimension, bijector.size)
    log_jacobian = compile_method(bijector.log_jacobian, bijector.dimension, bijector.size)
    steps, differences = 1e-6 * np.eye(bijector.dimension), []
    for u in draw_coordinates(bijector):
        jacobian = [(inverse(u + step) - inverse(u - step))[free_elements] / 2e-6 for step in steps]
        differences.append(log_jacobian(u).sum() - np.linalg.slogdet(jacobian).logabsdet)
    assert np.ptp(differences) < 1e-6


def test_packed_cholesky_lists_diagonal_first():
    forward = compile_method(bijectors.PackedCholesky(6).forward, 6, 6)
    np.testing.assert_array_equal(forward(np.arange(6)), [0, 2, 5, 1, 3, 4])


def test_dequantization_adds_fraction_and_is_flat_on_support():
    bijector, value = bijectors.Dequantization(4, -1, 2), np.array([-1, 0, 1, 2])
    x, u, builder = StateVariable("x", 4), StateVariable("u", 4), TapeBuilder()
    routine, source, target = builder.begin_routine(), builder.get_storage(x), builder.get_storage(u)
    builder.assign({u: bijector.forward(x)}, "u is not finite")
    interpreter = Interpreter(builder.tape)
    interpreter.set_generator(np.random.default_rng(0))
    interpreter[source][:] = value
    assert not interpreter.run(routine)
    assert (interpreter[target] > value).all()
    np.testing.assert_array_equal(compile_method(bijector.inverse, 4, 4)(interpreter[target]), value)
    log_jacobian = compile_method(bijector.log_jacobian, 4, 4)
    np.testing.assert_array_equal(log_jacobian([-1.01, -1, 2.99, 3]), [-np.inf, 0, 0, -np.inf])
