"""Exact joint draws of coupled discrete variables, and moves of their parameters with those variables summed out."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, const, gather
from pymc_gibbs.ir.functions import equal, less_equal
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Move, NotApplicableError, Update, UpdateKind, collect_statistics, format_names
from pymc_gibbs.updates.discrete.buckets import eliminate_tables
from pymc_gibbs.updates.discrete.enumeration import find_collapsible_neighbors
from pymc_gibbs.updates.discrete.tables import Supports, Tabulator
from pymc_gibbs.updates.slice import build_collapsed_moves


def build_elimination_update(
    graph: FactorGraph,
    variables: Sequence[StateVariable],
    collapsible: Collection[StateVariable] = (),
    max_value_count: float = math.inf,
) -> Update:
    """Build a draw of all elements of some discrete variables from their joint conditional, by variable elimination.

    On a chain this is forward filtering and backward sampling. The result does not depend on the current values, so
    zeros in the density cannot trap the draw, and it also leaves an impossible state.

    Parameters
    ----------
    graph : FactorGraph
    variables : sequence of StateVariable
        Discrete variables with finite lower bounds.
    collapsible : collection of StateVariable
        The neighbors among these are slice sampled first with `variables` summed out, if they have few coordinates.
    max_value_count : float
        The number of values to sum over, from each lower bound. If that omits values, the update is that of the
        posterior restricted to the summed values, and is skipped in any other state. The posterior stays invariant,
        but the variables then need another update too.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If the elimination is too large, or costs far more than drawing one element at a time.
    """
    supports = {x: range(math.ceil(x.lower), int(min(x.upper + 1, x.lower + max_value_count))) for x in variables}
    neighbors = find_collapsible_neighbors(graph, variables, collapsible)
    terms = collect_statistics(graph.get_dependent_factors([*variables, *neighbors]), variables)
    if not (weights := terms.weights):
        raise NotApplicableError(f"the density does not depend on {format_names(variables)}")
    weight_count = sum(x.size * len(values) for x, values in supports.items())
    if weight_count > config.MAX_ENUMERATED_WEIGHTS:
        raise NotApplicableError(f"{format_names(variables)} has too many values to sum")
    tabulator = Tabulator(supports, _limit_entry_count(config.BASE_TABULATED_ENTRIES, weight_count))
    result = eliminate_tables(
        tabulator.tabulate_sum(weights), _limit_entry_count(config.BASE_ELIMINATION_ENTRIES, weight_count)
    )

    joint = terms.compute_total()
    single_site_cost = _estimate_cost(joint) * sum(map(len, supports.values()))
    max_cost = max(config.BASE_ELIMINATION_COST, config.MAX_ELIMINATION_RATIO * single_site_cost)
    if _estimate_cost(result.log_normalizer) > max_cost:
        raise NotApplicableError(f"a joint draw of {format_names(variables)} would cost too much")

    values = {x: gather(result.value_indices, nodes) + supports[x].start for x, nodes in tabulator.nodes.items()}
    failure_message = f"No value of {format_names(variables)} is possible, given the other variables."
    moves = [Move(lambda builder: builder.assign(values, failure_message), joint - result.log_normalizer)]
    if neighbors:
        marginal = terms.compute_remainder(neighbors) + result.log_normalizer
        moves = build_collapsed_moves(graph, neighbors, marginal, moves[0])

    text = f"joint Categorical, by variable elimination of width {result.width}"
    if (is_inside := _test_within_supports(supports)) is not ONE:
        text += f", among the values below {max(values.stop for values in supports.values()):,}"
        moves = [_restrict_move(move, is_inside) for move in moves]
    has_free_neighbors = not graph.get_neighbors(variables).issubset([*variables, *neighbors])
    return Update(
        tuple(variables),
        UpdateKind.EXACT,
        text,
        tuple(moves),
        collapsed=tuple(neighbors),
        sweeps=config.DISCRETE_VECTOR_SWEEP_COUNT if has_free_neighbors else 1,
        is_joint=True,
    )


def _limit_entry_count(base: int, single_site_count: int) -> int:
    return min(base + config.MAX_ELIMINATION_RATIO * single_site_count, config.MAX_ENUMERATED_WEIGHTS)


def _estimate_cost(x: Expr) -> float:
    builder = TapeBuilder()
    routine = builder.begin_routine()
    builder.emit_expression(x)
    return routine.cost


def _test_within_supports(supports: Supports) -> Expr:
    counts = (reduce_sum(less_equal(const(values.stop), x), x.size) for x, values in supports.items())
    return equal(add(*counts), ZERO)


def _restrict_move(move: Move, condition: Expr) -> Move:
    def emit(builder: TapeBuilder) -> None:
        with builder.emit_if(condition, 1.0):
            move.emit(builder)

    return replace(move, emit=emit, proposed=frozenset())  # no other update may rely on its proposals
