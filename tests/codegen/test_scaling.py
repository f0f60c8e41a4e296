"""Emission takes work proportional to the size of the program, at Python's default recursion limit."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_gibbs.ir.expr import StateVariable, add, const
from pymc_gibbs.ir.functions import cos, less, sin
from tests.codegen.tapes import create_builder, run_tape


@pytest.fixture(autouse=True)
def default_recursion_limit():
    limit = sys.getrecursionlimit()  # PyTensor raises it
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(limit)


def count_events(function):
    """Return the number of Python lines and calls that `function` executes."""
    event_count, previous = 0, sys.gettrace()

    def trace(*_):
        nonlocal event_count
        event_count += 1
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)
    return event_count


def build_deep_program(size):
    x = y = StateVariable("x", 1)
    expected = 0.5
    for _ in range(size):
        y, expected = sin(y) + 0.01 * cos(y), np.sin(expected) + 0.01 * np.cos(expected)
    return x, lambda builder: builder.assign({x: y}, ""), expected


def build_long_sum(size):
    x = StateVariable("x", 1)
    total = add(*(sin(x + index) for index in range(size)))
    return x, lambda builder: builder.assign({x: total}, ""), np.sin(0.5 + np.arange(size)).sum()


def build_many_assignments(size):
    """Each assignment leaves one more expression in the cache."""
    x, others = StateVariable("x", 1), [StateVariable("other", 1) for _ in range(size)]

    def emit(builder):
        for other in others:
            with builder.emit_if(less(const(0), cos(other)), 0.5):
                builder.assign({x: x + cos(other)}, "")

    return x, emit, 0.5 + size


PROGRAMS = [build_deep_program, build_long_sum, build_many_assignments]


@pytest.mark.parametrize("build_program", PROGRAMS)
def test_large_program_evaluates_correctly(build_program):
    x, emit, expected = build_program(5000)
    builder, routine = create_builder({x: 0.5})
    emit(builder)
    assert_allclose(run_tape(builder, routine)(x), expected)


@pytest.mark.parametrize("build_program", PROGRAMS)
def test_emission_work_is_linear(build_program):
    def count_emission_events(size):
        emit, (builder, _) = build_program(size)[1], create_builder({})
        return count_events(lambda: (emit(builder), builder.finish()))

    assert count_emission_events(800) < 4.4 * count_emission_events(200)
