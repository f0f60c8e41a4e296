"""Slice updates for variables with no conjugate update, evaluated through their sufficient statistics."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.coloring import Coloring, compute_coloring
from pymc_gibbs.codegen.builder import BufferRef, TapeBuilder
from pymc_gibbs.ir.calls import Workspace, is_python_callback
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, add, concat, gather, sort_variables
from pymc_gibbs.ir.formatting import format_expression
from pymc_gibbs.ir.functions import log_gamma
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.op import REAL
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.kernels import slice as kernels
from pymc_gibbs.kernels.interpreter import Rng, Routine
from pymc_gibbs.model.bijectors import AsinhLog, select_bijector
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.passes.noncentering import get_tail_direction
from pymc_gibbs.updates.base import (
    FallbackCause,
    FallbackReason,
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    collect_statistics,
    describe_invalid_conditional,
    format_names,
)
from pymc_gibbs.updates.windows import draw_windows, find_bounded_shape_logs


def get_dimension(graph: FactorGraph, variable: StateVariable) -> int:
    """Return the number of unconstrained coordinates of `variable`."""
    return select_bijector(graph, variable).dimension


def can_move_jointly(graph: FactorGraph, variable: StateVariable) -> bool:
    """Return whether `variable` is continuous and small enough to share a slice move with other variables."""
    is_matrix = graph.constraints.get(variable, (None,))[0] is Constraint.POSITIVE_DEFINITE
    return not variable.discrete and not is_matrix and get_dimension(graph, variable) <= config.MAX_JOINT_DIMENSION


def _find_diffuse_scales(
    graph: FactorGraph, variables: Collection[StateVariable], density: Expr
) -> list[StateVariable]:
    """Return the variables with a diffuse prior, except arguments of log-gamma terms, whose differences cancel."""
    shapes = {u for x in walk([density]) if x.op is log_gamma for u in x.variables}
    return [u for u in variables if u.is_scale and u not in shapes and get_tail_direction(graph, u)]


def build_adaptive_move(
    graph: FactorGraph,
    variables: Sequence[StateVariable],
    density: Expr,
    colors: Coloring | None,
    has_slice_steps: bool = True,
    bounded_logs: Sequence[Expr] = (),
    has_cancellation: bool = False,
    stable: Collection[StateVariable] = (),
) -> Move:
    """Build a move of the slice kernel, which adapts a pseudo-target during tuning.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    variables : sequence of StateVariable
        The variables to move.
    density : Expr
        Their log density: a scalar, or one term for each element if `colors` is given.
    colors : Coloring or None
        A coloring of one variable, to move it elementwise. If None, the move is along tuned directions.
    has_slice_steps : bool
        If False, the move makes only joint Metropolis proposals, and slice steps where those miss a tail.
    bounded_logs : sequence of Expr
        Logs that may change by at most `config.MAX_LOG_STEP` in one move.
    has_cancellation : bool
        Whether `density` is inaccurate far from the current state, so the step limit must not grow with the tuned
        width.
    stable : collection of StateVariable
        Variables to which `has_cancellation` does not apply.

    Returns
    -------
    Move
    """
    diffuse = _find_diffuse_scales(graph, stable if has_cancellation else variables, density)
    bijectors = [AsinhLog(x.size) if x in diffuse else select_bijector(graph, x) for x in variables]
    sizes = [bijector.dimension for bijector in bijectors]
    position = StateVariable("position", sum(sizes))
    segments = [gather(position, indices) for indices in np.split(np.arange(position.size), np.cumsum(sizes)[:-1])]
    values = {x: bijector.inverse(u) for x, bijector, u in zip(variables, bijectors, segments, strict=True)}
    log_jacobians = [bijector.log_jacobian(u) for bijector, u in zip(bijectors, segments, strict=True)]
    unit_count, dim = (1, position.size) if colors is None else (position.size, 1)
    starts, members = (colors.starts, colors.members) if colors else (np.arange(1 + has_slice_steps), np.zeros(1))
    max_step = np.repeat([config.MAX_LOG_STEP if b.is_logarithmic else math.inf for b in bijectors], sizes)[:dim]
    bounded_logs = [*bounded_logs, *find_bounded_shape_logs(density, variables)]
    centers, log_window = draw_windows(bounded_logs if colors is None else [])
    if colors is None:
        jacobian = add(*(reduce_sum(terms, x.size) for terms, x in zip(log_jacobians, variables, strict=True)))
    else:  # a window would couple the elements
        jacobian = log_jacobians[0]
        max_step = np.minimum(max_step, config.MAX_LOG_STEP if bounded_logs else math.inf)
    is_self_contained = (density + log_window).variables <= set(variables)

    def emit(builder: TapeBuilder) -> None:
        def emit_sampler(body: Routine, result: BufferRef) -> None:
            evaluation_count = 3 if colors is None else 1 + colors.count * (2 + math.log(unit_count / colors.count))
            evaluation_cost = body.cost + config.SLICE_EVALUATION_COST
            min_width = 0 if has_cancellation or bounded_logs else config.MIN_SLICE_WINDOW_WIDTH
            builder.emit_call(
                kernels.slice_sample,
                Rng,
                builder.get_storage(position),
                result,
                body,
                dim,
                max_step,
                min_width,
                starts.astype(np.uint32),
                members.astype(np.uint32),
                builder.tuning,
                builder.allocate_adapted(kernels.get_state_size(unit_count, dim)),
                int(is_self_contained),
                np.array([evaluation_cost, evaluation_count * evaluation_cost]),
                builder.cost_correction,
                Workspace(kernels.get_workspace_size(unit_count, dim)),
                cost=evaluation_count * evaluation_cost + kernels.slice_sample.cost * position.size,
            )

        coordinates = concat(*(b.forward(x) for b, x in zip(bijectors, variables, strict=True)), sizes=sizes)
        builder.assign({position: coordinates} | centers, describe_invalid_conditional(variables))
        builder.emit_loop(
            density + jacobian + log_window, [position], emit_sampler, values, describe_invalid_conditional(variables)
        )

    return Move(emit, density, frozenset(variables if dim > 1 else ()))


def build_slice_move(graph: FactorGraph, variable: StateVariable, density: Expr) -> Move:
    """Build a slice move of `variable` under the log density `density`, which the caller has derived."""
    return build_adaptive_move(graph, [variable], density, None)


def build_collapsed_moves(
    graph: FactorGraph,
    variables: Sequence[StateVariable],
    marginal: Expr,
    completion: Move,
    bounded_logs: Sequence[Expr] = (),
    stable: Collection[StateVariable] = (),
    at_zero: Collection[StateVariable] = (),
) -> list[Move]:
    """Build a slice move under a marginal density, followed by a draw of the variables that were integrated out.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    variables : sequence of StateVariable
        The variables to move.
    marginal : Expr
        Their marginal log density.
    completion : Move
        An exact draw of the integrated-out variables. Its log density must be normalized.
    bounded_logs : sequence of Expr
        Logs that may change by at most `config.MAX_LOG_STEP` in one move.
    stable : collection of StateVariable
        Variables at all of whose values `marginal` is free of cancellation, once `at_zero` are 0.
    at_zero : collection of StateVariable
        Integrated-out variables to set to 0 in `marginal`, which changes it only by a constant.

    Returns
    -------
    list of Move
        The two moves, which leave the posterior invariant only as a pair.
    """
    density = create_substitution(dict.fromkeys(at_zero, ZERO))(marginal)
    move = build_adaptive_move(
        graph, variables, density, None, bounded_logs=bounded_logs, has_cancellation=True, stable=stable
    )
    return [replace(move, log_density=marginal + completion.log_density), completion]


def find_callback_fallback(exprs: Sequence[Expr], variables: Sequence[StateVariable]) -> FallbackReason | None:
    """Return the fallback for the first Python callback in `exprs` that depends on `variables`, if there is one."""
    for x in walk(exprs):
        if is_python_callback(x) and not x.variables.isdisjoint(variables):
            message = f"`{format_expression(x, 2)}` has no compiled form here"
            return FallbackReason(FallbackCause.PYTHON_CALLBACK, message)
    return None


def build_slice_update(graph: FactorGraph, variables: Sequence[StateVariable], reason: str) -> Update:
    """Build a slice update of `variables` under their full conditional density.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    variables : sequence of StateVariable
        One variable of any size, or several that satisfy `can_move_jointly`.
    reason : str
        Why there is no exact draw, for the plan.

    Returns
    -------
    Update
        A move along tuned directions, or an elementwise move of a large or conditionally independent vector.

    Raises
    ------
    NotApplicableError
        If the variable is a positive definite matrix, or a simplex too large to move jointly.
    """
    first, terms = variables[0], collect_statistics(graph.get_dependent_factors(variables), variables)
    constraint = graph.constraints.get(first, (None,))[0]
    if constraint in (Constraint.SIMPLEX, Constraint.POSITIVE_DEFINITE) and not can_move_jointly(graph, first):
        raise NotApplicableError(f"{reason}, and it is {constraint.value}")
    fallback_reason = find_callback_fallback(terms.functions, variables)
    colors = compute_coloring(terms, first) if len(variables) == 1 and constraint is not Constraint.SIMPLEX else None
    if colors is None or (can_move_jointly(graph, first) and (colors.count > 1 or first.size == 1)):
        dim = sum(get_dimension(graph, variable) for variable in variables)
        text = "slice" if dim == 1 else f"slice along {dim} tuned directions"
        return Update(
            tuple(variables),
            UpdateKind.SLICE,
            text,
            (build_adaptive_move(graph, variables, terms.compute_total(), None),),
            reason,
            fallback_reason=fallback_reason,
        )

    if colors.count > 1 and not first.discrete:
        message = f"{reason}, and its {first.size} elements are coupled"
        fallback_reason = fallback_reason or FallbackReason(FallbackCause.COUPLED_ELEMENTS, message)
    elif (first.lower, first.upper) == REAL and not first.discrete and first.size > config.MAX_JOINT_DIMENSION:
        neighbors = sort_variables({u for function in terms.functions for u in function.variables})
        correlated = [u for u in neighbors if u is not first and not u.discrete and _have_common_child(graph, first, u)]
        if correlated:
            message = f"{reason}, and its {first.size} elements are correlated with {format_names(correlated[:1])}"
            fallback_reason = fallback_reason or FallbackReason(FallbackCause.CORRELATED_VARIABLES, message)
    text = ("integer slice" if first.discrete else "slice") + (", element by element" if first.size > 1 else "")
    move = Move(build_adaptive_move(graph, variables, colors.density, colors).emit, terms.compute_total())
    return Update(
        (first,),
        UpdateKind.SLICE,
        text,
        (move,),
        reason,
        sweeps=1 if first.size == 1 else config.ELEMENTWISE_SWEEP_COUNT,
        fallback_reason=fallback_reason,
    )


def _have_common_child(graph: FactorGraph, left: StateVariable, right: StateVariable) -> bool:
    children = graph.get_likelihood_factors(left)
    return any({left, right} <= part.variables for factor in children for part in factor.parts.values())
