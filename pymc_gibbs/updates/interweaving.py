"""Moves a diffuse scale together with its non-centered effects, where they cannot be integrated out.

Each effect's log likelihood is approximated by a parabola at its prior mean. The move holds the effects standardized
by their conditional mean and standard deviation under that approximation: a partial non-centering (Papaspiliopoulos,
Roberts and Sköld 2007). The coordinates are exact for any parabola, which affects only the efficiency.
"""

from dataclasses import replace

from pymc_gibbs import config
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, const, switch
from pymc_gibbs.ir.functions import absolute, less, log, maximum
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import (
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    collect_statistics,
    describe_invalid_conditional,
    format_names,
)
from pymc_gibbs.updates.slice import build_slice_update


def build_interweaving_update(graph: FactorGraph, x: StateVariable, effects: StateVariable, scale: Expr) -> Update:
    """Build a slice update of `x` that holds the partially non-centered `effects` fixed.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    x : StateVariable
        A scale variable with a diffuse prior.
    effects : StateVariable
        Non-centered effects with a standard Normal prior.
    scale : Expr
        The multiplier of `effects`, which depends on `x`.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `scale.size` is neither 1 nor `effects.size`.
    """
    if scale.size not in (1, effects.size):
        raise NotApplicableError(
            f"the scale of {format_names([effects])} has size {scale.size}, expected 1 or {effects.size}"
        )
    slope, curvature = _estimate_derivatives(graph, x, effects)
    fixed_slope, fixed_curvature, standardized = (
        StateVariable(name, effects.size) for name in ("slope", "curvature", "standardized")
    )
    ratio = scale / create_substitution({x: ONE})(scale)
    precision = 1 + fixed_curvature * ratio**2
    mean = fixed_slope * ratio / precision
    value = mean + standardized * precision**-0.5

    rewrite = create_substitution({effects: value})
    factors = [factor.apply_rewrite(rewrite, factor.origin) for factor in graph.get_dependent_factors([x, effects])]
    origin = next(factor.origin for factor in factors if factor.is_prior_of(effects))
    factors.append(Factor(origin, effects.size, FactorKind.PLAIN, {"density": -0.5 * log(precision)}))
    update, failure = (
        build_slice_update(replace(graph, factors=tuple(factors)), [x], ""),
        describe_invalid_conditional([x, effects]),
    )

    def emit(builder: TapeBuilder) -> None:
        builder.assign({fixed_slope: slope, fixed_curvature: curvature}, failure)
        builder.assign({standardized: (effects - mean) * precision**0.5}, failure)
        update.emit(builder)
        builder.assign({effects: value}, failure)

    move = Move(emit, collect_statistics(graph.get_dependent_factors([x, effects]), [x, effects]).compute_total())
    text = f"slice, with {effects.name} partially non-centered"
    return Update((x, effects), UpdateKind.SLICE, text, (move,), "its prior spans many orders of magnitude")


def _estimate_derivatives(graph: FactorGraph, x: StateVariable, effects: StateVariable) -> tuple[Expr, Expr]:
    """Return the slope and the negative curvature of each effect's log likelihood. Neither reads `x` or `effects`."""
    children = graph.get_likelihood_factors(effects)
    density = compute_coloring(collect_statistics(children, [effects]), effects).density
    below, center, above = (
        create_substitution({x: ONE, effects: const(step)})(density)
        for step in (-config.FINITE_DIFFERENCE_STEP, 0, config.FINITE_DIFFERENCE_STEP)
    )
    slope = (above - below) / (2 * config.FINITE_DIFFERENCE_STEP)
    curvature = (2 * center - above - below) / config.FINITE_DIFFERENCE_STEP**2
    is_finite = less(absolute(slope) + absolute(curvature), const(config.MAX_FINITE_DIFFERENCE))
    return switch(is_finite, slope, ZERO), switch(is_finite, maximum(curvature, ZERO), ZERO)
