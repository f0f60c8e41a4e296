"""Joint moves of a model indicator and the parameters that it switches."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.calls import Workspace, draw, invoke
from pymc_gibbs.ir.expr import ONE, Expr, StateVariable, concat, const, gather
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.kernels import draws, jumps
from pymc_gibbs.kernels.proposal import get_fit_size
from pymc_gibbs.model.bijectors import select_bijector
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Move, Update, UpdateKind, collect_statistics, describe_invalid_conditional
from pymc_gibbs.updates.discrete.enumeration import get_support_size
from pymc_gibbs.updates.slice import build_adaptive_move


def build_jump_update(graph: FactorGraph, indicator: StateVariable, parameters: Sequence[StateVariable]) -> Update:
    """Build a Metropolis move that changes a scalar `indicator` and maps `parameters` to where they fit its new value.

    A parameter that the current model does not use follows its prior, and so is rarely where another model would
    accept it. Tuning therefore runs a side chain of the parameters for each value of the indicator, and fits a Gaussian
    to each. A proposal keeps the whitened coordinates. The fits affect only the acceptance rate.

    Parameters
    ----------
    graph : FactorGraph
    indicator : StateVariable
        A discrete scalar with at least two values.
    parameters : sequence of StateVariable
        Variables that satisfy `can_move_jointly`.

    Returns
    -------
    Update
    """
    variables, bijectors = [indicator, *parameters], {x: select_bijector(graph, x) for x in parameters}
    sizes = [bijector.dimension for bijector in bijectors.values()]
    position = concat(*(bijector.forward(x) for x, bijector in bijectors.items()), sizes=sizes)
    value_count, lower, dim = get_support_size(indicator), math.ceil(indicator.lower), sum(sizes)
    fit_size, failure_message = get_fit_size(dim), describe_invalid_conditional(variables)
    fits = StateVariable("fits", value_count * fit_size)
    density = collect_statistics(graph.get_dependent_factors(variables), variables).compute_total()

    new_indicator = _create_copy(indicator)
    step = 1 + f.floor((value_count - 1) * draw(draws.uniform, 1))
    mapped = invoke(
        position,
        fits,
        indicator - lower,
        new_indicator - lower,
        kernel=jumps.map_between_fits,
        size=dim + 1,
        lengths=[dim],
        extras=(fit_size, Workspace(dim)),
    )
    *segments, log_ratio = (gather(mapped, indices) for indices in np.split(np.arange(dim + 1), np.cumsum(sizes)))
    proposal: dict[StateVariable, Expr] = {indicator: new_indicator}
    for (x, bijector), segment in zip(bijectors.items(), segments, strict=True):
        proposal[x] = bijector.inverse(segment)
        log_ratio += reduce_sum(bijector.log_jacobian(segment) - bijector.log_jacobian(bijector.forward(x)), x.size)
    log_ratio += create_substitution(proposal)(density) - density
    is_accepted = f.less(f.log(draw(draws.uniform, 1)), log_ratio) * f.less(log_ratio, const(np.finfo(float).max))

    def emit(builder: TapeBuilder) -> None:
        builder.adapted.append(builder.get_storage(fits))
        with builder.emit_branch(builder.tuning, probability=0):
            _emit_side_chains(builder, graph, indicator, parameters, position, fits)
        builder.assign(
            {new_indicator: lower + f.remainder(indicator - lower + step, const(value_count))}, failure_message
        )
        with builder.emit_if(is_accepted, probability=0.5):
            builder.assign(proposal, failure_message)

    reason = "given the parameters that it switches, an indicator rarely changes"
    text = f"Metropolis, between tuned fits for each value of {indicator.name}"
    return Update(tuple(variables), UpdateKind.SLICE, text, (Move(emit, density),), reason)


def _create_copy(x: StateVariable) -> StateVariable:
    return StateVariable(x.name, x.size, (x.lower, x.upper), x.discrete)


def _emit_side_chains(
    builder: TapeBuilder,
    graph: FactorGraph,
    indicator: StateVariable,
    parameters: Sequence[StateVariable],
    position: Expr,
    fits: StateVariable,
) -> None:
    """Advance the side chain of each value of `indicator` and add its `position` to its fit, then restore the state."""
    density = collect_statistics(graph.get_dependent_factors(parameters), parameters).compute_total()
    move, failure_message = (
        build_adaptive_move(graph, parameters, density, None),
        describe_invalid_conditional(parameters),
    )
    saved = {x: _create_copy(x) for x in (indicator, *parameters)}
    draw_count, is_started = StateVariable("draw_count", 1), StateVariable("is_started", 1)
    builder.adapted.append(builder.get_storage(draw_count))
    builder.assign({copy: x for x, copy in saved.items()} | {draw_count: draw_count + 1}, failure_message)
    fit_size = fits.size // get_support_size(indicator)
    for k in range(get_support_size(indicator)):
        side_state = {x: _create_copy(x) for x in parameters}
        with builder.emit_if(f.logical_not(is_started), probability=0):
            builder.assign({copy: saved[x] for x, copy in side_state.items()}, failure_message)
        builder.assign({**side_state, indicator: const(math.ceil(indicator.lower) + k)}, failure_message)
        move.emit(builder)
        fit = builder.get_storage(fits).get_slice(k * fit_size, fit_size)
        builder.emit_call(
            jumps.add_draw_to_fit, fit, builder.emit_expression(position), builder.get_storage(draw_count)
        )
        builder.assign({copy: x for x, copy in side_state.items()}, failure_message)
    builder.assign({**saved, is_started: ONE}, failure_message)
    builder.invalidate_cache([fits])
