"""Exact draws of a switch point, in time at most linear in the number of rows plus the support size."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.calls import Workspace, draw, invoke
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, add, broadcast_constant, const, take
from pymc_gibbs.ir.functions import floor, less, less_equal
from pymc_gibbs.ir.linear import bin_sum, cumsum, reduce_sum, reversed_cumsum
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.kernels import discrete, draws
from pymc_gibbs.kernels.interpreter import Rng
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import (
    NotApplicableError,
    Update,
    UpdateKind,
    build_assignment,
    collect_statistics,
    format_names,
)
from pymc_gibbs.updates.discrete.enumeration import get_support_size


@dataclass(frozen=True)
class _StepRows:
    """Rows whose log density is `before` at support indices below `switch_indices`, and `after` from there on."""

    before: Expr
    after: Expr
    switch_indices: np.ndarray


def build_switch_point_update(graph: FactorGraph, k: StateVariable) -> Update:
    """Build a Categorical draw of a scalar `k` that the rows read only through comparisons such as `k >= t`.

    Each row has one density before its threshold and one after it, so two cumulative sums give all log weights. In a
    large support, each run of values with equal density gets one weight, and `k` is uniform within the drawn run.

    Parameters
    ----------
    graph : FactorGraph
    k : StateVariable

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `k` is not a scalar with a finite support, or a row depends on it other than through one threshold.
    """
    if k.size > 1:
        raise NotApplicableError(f"{format_names([k])} is not a scalar")
    value_count, lower = get_support_size(k, config.MAX_ENUMERATED_WEIGHTS), math.ceil(k.lower)
    substitute_support = create_substitution({k: const(lower + np.arange(value_count))})
    scalar_terms, step_rows = [], []
    for function, weight in collect_statistics(graph.get_dependent_factors([k]), [k]).weights.items():
        if function.size == 1:
            _find_comparisons(function, k, 1)  # raises unless the support can be substituted for `k`
            scalar_terms.append((weight, substitute_support(function)))
        else:
            step_rows.append(_split_rows(function, weight, k, substitute_support, value_count))

    starts = _find_run_starts([values for _, values in scalar_terms], step_rows, value_count)
    run_count, is_merged = starts.size, starts.size < value_count
    log_density = _sum_step_rows(step_rows, starts)
    for weight, values in scalar_terms:
        log_density += weight * (const(broadcast_constant(values, value_count)[starts]) if is_merged else values)
    lengths = np.diff(starts, append=value_count)
    log_weights = log_density + const(np.log(lengths)) if is_merged else log_density
    run = invoke(
        log_weights, kernel=discrete.categorical, size=1, lengths=[run_count], extras=(Rng, Workspace(run_count))
    )
    index, current_run = run, k - lower
    if is_merged:
        index = take(const(starts), run) + floor(draw(draws.uniform, 1) * take(const(lengths), run))
        current_run = reduce_sum(less_equal(const(lower + starts), k), run_count) - 1
    move = build_assignment({k: index + lower}, take(log_density, current_run))
    return Update((k,), UpdateKind.EXACT, f"Categorical over {value_count} values", (move,))


def _split_rows(
    function: Expr, weight: Expr, k: StateVariable, substitute_support: Callable[[Expr], Expr], value_count: int
) -> _StepRows:
    """Return the rows of `weight * function` on either side of their thresholds in `k`."""
    comparisons = _find_comparisons(function, k, function.size)
    states = [_locate_switches(c, k, substitute_support(_get_variable_terms(c)), value_count) for c in comparisons]
    switch_indices = functools.reduce(np.maximum, (indices for indices, _, _ in states), np.zeros(function.size, int))
    if any(((indices != switch_indices) & (before != after)).any() for indices, before, after in states):
        raise NotApplicableError(f"{format_names([k])} has several thresholds in one row")
    before, after = (
        create_substitution({c: const(state[side]) for c, state in zip(comparisons, states, strict=True)})(function)
        for side in (1, 2)
    )
    return _StepRows(weight * before, weight * after, switch_indices)


def _find_run_starts(scalar_values: Sequence[Expr], step_rows: Sequence[_StepRows], value_count: int) -> np.ndarray:
    """Return the support indices at which the density may change, or all of them if the support is small."""
    if value_count <= config.MAX_UNMERGED_SUPPORT or any(values.op is not const for values in scalar_values):
        return np.arange(value_count)
    is_start = np.arange(value_count) == 0
    for values in (broadcast_constant(x, value_count) for x in scalar_values):
        is_start[1:] |= values[1:] != values[:-1]
    for rows in step_rows:
        is_start[rows.switch_indices] = True
    return np.flatnonzero(is_start)


def _sum_step_rows(step_rows: Sequence[_StepRows], starts: np.ndarray) -> Expr:
    """Return the total log density of `step_rows` at each of the support indices `starts`."""
    count, sums_before, sums_after = starts.size, ZERO, ZERO
    for rows in step_rows:
        runs = np.searchsorted(starts, rows.switch_indices)
        sums_before += bin_sum(rows.before * (runs > 0), np.maximum(runs - 1, 0), count)
        sums_after += bin_sum(rows.after, runs, count)
    return reversed_cumsum(sums_before, count, count) + cumsum(sums_after, count, count)


def _get_variable_terms(comparison: Expr) -> Expr:
    """Return the non-constant terms of the right operand minus the left operand."""
    margin = comparison.args[1] - comparison.args[0]
    return add(*(term for term in (margin.args if margin.op is add else [margin]) if term.op is not const))


def _find_comparisons(x: Expr, k: StateVariable, row_count: int) -> list[Expr]:
    """Return the elementwise comparisons with constants through which `x` depends on `k`."""

    def is_threshold(node: Expr) -> bool:
        is_comparison = row_count > 1 and node.op in (less, less_equal)
        return is_comparison and node.variables == {k} and _get_variable_terms(node).size == 1

    nodes = list(walk([x], lambda y: () if is_threshold(y) or k not in y.variables else y.args))
    comparisons = list(filter(is_threshold, nodes))
    # Inside a comparison, and in a scalar term, `k` may pass through any elementwise function.
    operands = [node for node in walk(map(_get_variable_terms, comparisons)) if node is not k]
    for node in nodes + operands:
        if k not in node.variables or (node is k and row_count == 1):
            continue
        is_lookup = node.op is take and k not in node.args[0].variables
        if node is k or not (node.op.is_pointwise or is_lookup):
            raise NotApplicableError(f"{format_names([k])} is used other than in comparisons with constants")
    return comparisons


def _locate_switches(
    comparison: Expr, k: StateVariable, variable_terms: Expr, value_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each row, the position at which `comparison` changes (or 0), and its first and last value."""
    levels = broadcast_constant(variable_terms, value_count)
    thresholds = -(comparison.args[1] - comparison.args[0] - _get_variable_terms(comparison)).value
    is_increasing = bool((np.diff(levels) >= 0).all())
    if not is_increasing and not (np.diff(levels) <= 0).all():
        raise NotApplicableError(f"{format_names([k])} is compared through a function that is not monotone")
    false_count = np.searchsorted(np.sort(levels), thresholds, side="right" if comparison.op is less else "left")
    if is_increasing:
        return false_count % value_count, false_count == 0, false_count < value_count
    return (value_count - false_count) % value_count, false_count < value_count, false_count == 0
