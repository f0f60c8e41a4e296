"""Detects whether the conditional of a discrete scalar may have modes that a slice move would rarely cross."""

import math

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable, broadcast_constant, const
from pymc_gibbs.ir.functions import require
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import collect_statistics
from pymc_gibbs.updates.discrete.enumeration import get_support_size


def may_be_multimodal(graph: FactorGraph, k: StateVariable) -> bool:
    """Return whether the conditional of a switch point shows a sign of several modes.

    The signs are a row whose likelihood changes at a threshold, a local minimum in the sum of the terms that depend
    on `k` alone, and a function of `k` inside another term that has both a local minimum and a local maximum. This is a
    heuristic: it affects which update runs, never the target.

    Parameters
    ----------
    graph : FactorGraph
    k : StateVariable
        A scalar that `build_switch_point_update` accepts.

    Returns
    -------
    bool
    """
    weights, value_count = collect_statistics(graph.get_dependent_factors([k]), [k]).weights, get_support_size(k)
    if any(function.size > 1 and function.op is not require for function in weights):
        return True
    substitute_support = create_substitution({k: const(math.ceil(k.lower) + np.arange(value_count))})
    terms = [weight * function for function, weight in weights.items() if function.size == 1]
    total = np.zeros(value_count)
    for term in terms:
        if term.variables == {k}:
            total += broadcast_constant(substitute_support(term), value_count)
    inner_values = (
        broadcast_constant(substitute_support(operand), value_count)
        for x in walk(terms)
        if len(x.variables) > 1
        for operand in x.args
        if operand.variables == {k}
    )
    return _has_local_minimum(total) or any(_has_local_minimum(x) and _has_local_minimum(-x) for x in inner_values)


def _has_local_minimum(values: np.ndarray) -> bool:
    """Return whether some value is more than MAX_UNIMODAL_DEPTH below a value on each side of it."""
    envelope = np.fmin(np.fmax.accumulate(values), np.fmax.accumulate(values[::-1])[::-1])
    return bool((values < envelope - config.MAX_UNIMODAL_DEPTH).any())
