"""Compares draws of discrete variables with the probabilities of all their joint values under PyMC's `logp`."""

import itertools

import numpy as np
from scipy import special, stats

from pymc_gibbs.frontend.pymc_model import compile_log_density
from tests.statistics import BATCH_COUNT, FALSE_POSITIVE_RATE


def enumerate_states(model, supports):
    """Return every state (row) of the flattened variables named in `supports`, and its posterior probability."""
    logp, point = compile_log_density(model), model.initial_point()
    states = np.array(list(itertools.product(*(supports[name] for name in supports for _ in range(point[name].size)))))
    stops = np.cumsum([point[name].size for name in supports])

    def build_point(state):
        return {name: x.reshape(point[name].shape) for name, x in zip(supports, np.split(state, stops), strict=False)}

    with np.errstate(all="ignore"):
        return states, special.softmax(np.fmax([logp(build_point(state)) for state in states], -np.inf))


def assert_exact_marginals(draws, states, probabilities):
    """Assert that each draw is possible, and compare the frequency of each value and of each pair of values."""
    draws = np.column_stack([np.reshape(x, (len(x), -1)) for x in draws])
    states, probabilities = states[probabilities > 0], probabilities[probabilities > 0]
    assert set(map(tuple, np.unique(draws, axis=0))) <= set(map(tuple, states))
    columns, values = np.array([(k, value) for k, column in enumerate(states.T) for value in np.unique(column)]).T
    indicators = 1.0 * (states[:, columns] == values)
    expected = (indicators.T * probabilities) @ indicators
    batches = np.array([x.T @ x / len(x) for x in np.array_split(1.0 * (draws[:, columns] == values), BATCH_COUNT)])
    # The second term is a floor for rare events, whose counts are far from Normal.
    errors = np.sqrt(batches.var(axis=0, ddof=1) / BATCH_COUNT + (expected + 4 / len(draws)) / len(draws))
    scores = abs(batches.mean(axis=0) - expected) / errors
    assert scores.max() < stats.t.isf(FALSE_POSITIVE_RATE / scores.size, BATCH_COUNT - 1)
    assert errors.max() < 0.02, "too few effective draws"
