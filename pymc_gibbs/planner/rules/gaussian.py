"""The rule for blocks of variables that are jointly Gaussian, given the rest and any auxiliary variables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pymc_gibbs import config
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Phase, Rejection, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.gaussian.block import GaussianBlock
from pymc_gibbs.updates.gaussian.kronecker import find_kronecker_block
from pymc_gibbs.updates.metropolis import build_metropolis_update
from pymc_gibbs.updates.slice import build_slice_update, get_dimension


def propose_block_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a joint draw of each Gaussian block. An augmented block may get a move without its auxiliaries too."""
    for members in context.analysis.find_blocks(context.sort_variables(context.block_members)):
        try:
            yield build_block_candidate(context, members)
        except NotApplicableError as error:
            yield Rejection(members, str(error))


def propose_kronecker_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose a draw of each Gaussian process on a grid, which is in no block since its precision is not assembled."""
    for variable in context.sort_variables(context.analysis.candidates - context.block_members):
        if (block := find_kronecker_block(context.graph, variable)) is not None:
            neighbors = _find_collapsible_neighbors(context, [variable])
            collapsed = _extend_group(context.graph, neighbors[:1], neighbors[1:], config.MAX_JOINT_DIMENSION)
            yield Candidate(block.build_update(context.graph, collapsed), Phase.BLOCKS)


def build_block_candidate(context: PlanningContext, members: list[StateVariable]) -> Candidate:
    """Return the joint draw of the Gaussian block `members`, or raise `NotApplicableError`."""
    collapsible = _find_collapsible_neighbors(context, members)
    block = GaussianBlock(context.analysis, members)
    update = block.build_update(collapsible)
    if not block.augmented_row_count:
        return Candidate(update, Phase.BLOCKS)

    graph, supplements = context.graph, []
    partners = [u for u in collapsible if u not in update.collapsed]
    # Auxiliaries determine a predictor far more tightly than rare events do, or than few rows that may be separable.
    is_slow = (
        block.efficiency < config.MIN_UNAIDED_AUGMENTATION_EFFICIENCY
        or block.augmented_row_count < config.MIN_UNAIDED_AUGMENTED_ROWS
    )
    fixed_effects = [u for u in members if u.size <= config.MAX_JOINT_DIMENSION]
    if is_slow and (group := _extend_group(graph, fixed_effects, partners, config.MAX_JOINT_DIMENSION)):
        direct = build_slice_update(graph, group, "the auxiliary variables mix slowly, so this move omits them")
        supplements.append(Candidate(replace(direct, fallback_reason=None), Phase.BLOCKS))
    elif not update.collapsed and (group := _extend_group(graph, members, partners, config.MAX_PROPOSAL_DIMENSION)):
        proposals = build_metropolis_update(graph, group, "the density costs less than the auxiliaries")
        supplements.append(Candidate(proposals, Phase.JOINT_PROPOSALS, is_sufficient=False))
    return Candidate(update, Phase.BLOCKS, supplements=tuple(supplements))


def _find_collapsible_neighbors(context: PlanningContext, members: Sequence[StateVariable]) -> list[StateVariable]:
    """Return the variables that may move with `members` integrated out: scales, then small members of other blocks."""
    neighbors = context.graph.get_neighbors(members).difference(members)
    # The coefficients of a latent vector are strongly correlated with it, like its scales.
    max_size = min(config.MAX_JOINT_DIMENSION, config.MAX_COLLAPSED_SIZE_FRACTION * sum(u.size for u in members))
    coefficients = [u for u in neighbors & context.block_members if u.size <= max_size]
    return context.sort_variables(neighbors & context.collapsible) + context.sort_variables(coefficients)


def _extend_group(
    graph: FactorGraph, core: Sequence[StateVariable], others: Sequence[StateVariable], max_dimension: int
) -> list[StateVariable]:
    """Return `core` and the `others` that fit in `max_dimension`, or [] if `core` is empty or too large."""
    group, dimension = list(core), sum(get_dimension(graph, u) for u in core)
    if not core or dimension > max_dimension:
        return []
    for variable in others:
        if dimension + get_dimension(graph, variable) <= max_dimension:
            group.append(variable)
            dimension += get_dimension(graph, variable)
    return group
