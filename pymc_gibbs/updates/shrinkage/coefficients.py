"""Updates of a vector g that selects or shrinks coefficients b, with each element's coefficient integrated out.

Conditional on its coefficient, an inclusion indicator or a local scale mixes slowly. An indicator, as in `g * b` or
`Normal(0, switch(g, slab, spike))`, is drawn exactly (Geweke 1996). A local scale, as in the horseshoe, takes
Metropolis steps. The global scale and the noise scale are updated between those steps, since each is correlated with
the number of large coefficients.
"""

import math
from collections.abc import Sequence

from pymc_gibbs import config
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, const, switch
from pymc_gibbs.ir.functions import exp, less, log, require
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.bijectors import AsinhLog
from pymc_gibbs.passes.noncentering import get_tail_direction
from pymc_gibbs.updates.base import Move, NotApplicableError, Update, UpdateKind, build_assignment, format_names
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.metropolis import draw_acceptance_threshold
from pymc_gibbs.updates.shrinkage.interweaving import SignalToNoise, build_interweaving_move
from pymc_gibbs.updates.shrinkage.structure import ShrinkageStructure
from pymc_gibbs.updates.slice import build_slice_move


def build_spike_and_slab_update(
    analysis: GaussianAnalysis, g: StateVariable, coefficients: Sequence[StateVariable]
) -> Update:
    """Build a draw of each indicator and its coefficient from their joint conditional.

    Parameters
    ----------
    analysis : GaussianAnalysis
        The Gaussian forms of the model's factors.
    g : StateVariable
        The inclusion indicators.
    coefficients : sequence of StateVariable
        Conditionally Gaussian variables, among which to find the one that `g` selects.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `g` is not binary, or selects none of `coefficients` elementwise.
    """
    if not g.discrete or (g.lower, g.upper) != (0, 1):
        raise NotApplicableError(f"{format_names([g])} is not an indicator")
    structure = ShrinkageStructure.find(analysis, g, coefficients)
    u = draw(draws.uniform, g.size)
    is_selected, b = structure.select_values(ZERO, ONE, log(u / (1 - u)))
    move = build_assignment({g: is_selected, structure.b: b}, structure.compute_log_density(g, structure.b))
    text = f"Bernoulli, each with its element of {structure.b.name} integrated out"
    return Update(
        (g,),
        UpdateKind.AUGMENTED if structure.auxiliaries else UpdateKind.EXACT,
        text,
        (move,),
        auxiliaries=structure.auxiliaries,
        sweeps=config.INDICATOR_SWEEP_COUNT,
    )


def build_local_scale_update(
    analysis: GaussianAnalysis,
    g: StateVariable,
    coefficients: Sequence[StateVariable],
    scalars: Sequence[StateVariable],
) -> Update:
    """Build Metropolis moves of local scales, each with its coefficient integrated out and then drawn again.

    Parameters
    ----------
    analysis : GaussianAnalysis
        The Gaussian forms of the model's factors.
    g : StateVariable
        The local scales.
    coefficients : sequence of StateVariable
        Conditionally Gaussian variables, among which to find the one that `g` shrinks.
    scalars : sequence of StateVariable
        Variables among which to find a global scale and a noise scale, which the update also moves.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `g` is not a scale, or shrinks none of `coefficients` elementwise.
    """
    if not g.is_scale or g in analysis.graph.constraints:
        raise NotApplicableError(f"{format_names([g])} is not a scale")
    structure = ShrinkageStructure.find(analysis, g, coefficients)
    frozen = {x for form in structure.forms.values() for x in form.frozen}
    scales = [x for x in scalars if x.size == 1 and x.lower >= 0 and x not in frozen]
    noise_moves = {
        x: build_slice_move(structure.graph, x, structure.compute_log_density(x))
        for x in scales
        if x in structure.curvature.variables
    }
    ratio = SignalToNoise.find(structure)
    interweaving_moves = {
        x: build_interweaving_move(structure, ratio, x)
        for x in scales
        if ratio and x in ratio.unit.variables and x not in noise_moves
    }
    moves = (
        _build_independence_move(structure, ratio) if ratio else _build_random_walk_move(structure),
        *noise_moves.values(),
        _build_random_walk_move(structure),
        *interweaving_moves.values(),
    )
    if get_tail_direction(structure.graph, g) < 0:
        moves = (_build_tail_move(structure), *moves)
    text = f"Metropolis, each with its element of {structure.b.name} integrated out"
    text += "".join(f", and interwoven with {x.name}" for x in interweaving_moves)
    reason = "given its coefficient, a local scale moves slowly"
    return Update(
        (g, *interweaving_moves, *noise_moves),
        UpdateKind.SLICE,
        text,
        moves * config.LOCAL_SCALE_ROUND_COUNT,
        reason,
        structure.auxiliaries,
        sweeps=config.LOCAL_SCALE_SWEEP_COUNT,
    )


def _build_random_walk_move(structure: ShrinkageStructure) -> Move:
    """Propose a Cauchy step in the log of each scale."""
    return _build_metropolis_move(structure, log(structure.g) + _draw_cauchy(structure.g.size))


def _build_independence_move(structure: ShrinkageStructure, ratio: SignalToNoise) -> Move:
    """Propose scales near a signal-to-noise ratio of 1, independently of the current scales."""
    current, proposed = log(ratio.evaluate(structure.g)), _draw_cauchy(structure.g.size)
    correction = log(1 + (proposed / config.LOCAL_SCALE_PROPOSAL_WIDTH) ** 2) - log(
        1 + (current / config.LOCAL_SCALE_PROPOSAL_WIDTH) ** 2
    )
    return _build_metropolis_move(structure, (proposed - log(ratio.unit)) / ratio.exponent, correction)


def _build_tail_move(structure: ShrinkageStructure) -> Move:
    """Propose scales from the whole tail of a diffuse prior, uniformly in the coordinate of `AsinhLog`."""
    g, limit = structure.g, config.TAIL_PROPOSAL_RANGE
    bijector = AsinhLog(g.size)
    current, proposed = bijector.forward(g), limit * (1.25 * draw(draws.uniform, g.size) - 1)
    is_covered = less(const(-limit), current) * less(current, const(limit / 4))
    correction = bijector.compute_log_slope(proposed) - bijector.compute_log_slope(current) + require(is_covered)
    return _build_metropolis_move(structure, bijector.compute_log_value(proposed), correction, math.inf)


def _draw_cauchy(size: int) -> Expr:
    """Draw Cauchy steps, whose heavy tails suit a prior that spans many orders of magnitude."""
    return config.LOCAL_SCALE_PROPOSAL_WIDTH * draw(draws.normal, size) / draw(draws.normal, size)


def _build_metropolis_move(
    structure: ShrinkageStructure,
    log_proposal: Expr,
    log_correction: Expr = ZERO,
    max_step: float = config.MAX_LOG_STEP,
) -> Move:
    """Accept or reject each proposed log scale. `log_correction` is log q(current) − log q(proposed)."""
    g, proposal = structure.g, exp(log_proposal)
    threshold = draw_acceptance_threshold(g, log_proposal, log_correction, max_step)
    is_selected, b = structure.select_values(g, proposal, threshold)
    return build_assignment(
        {g: switch(is_selected, proposal, g), structure.b: b}, structure.compute_log_density(g, structure.b)
    )
