"""The rule for blocks of real-valued variables under a likelihood that is not Gaussian."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import find_nonlinear_subexpression
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.planner.candidates import Candidate, Phase, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.planner.rules.gaussian import build_block_candidate
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis, find_connected_components
from pymc_gibbs.updates.gaussian.kronecker import find_kronecker_block
from pymc_gibbs.updates.latent.block import LatentBlock
from pymc_gibbs.updates.latent.likelihood import classify_nodes, find_marginalized_labels
from pymc_gibbs.updates.slice import get_dimension

type Block = list[StateVariable]


def propose_latent_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose split HMC for each block that is not Gaussian, or is Gaussian only given a binary outcome's auxiliaries.

    A neighboring Gaussian block, such as the means of the effects, moves with it and keeps its own draw as well.
    """
    graph, analysis = context.graph, context.analysis
    variables = [u for u in context.reasons if u in analysis.candidates and not find_kronecker_block(graph, u)]
    gaussian_blocks = []
    for block in analysis.find_blocks(context.sort_variables(context.block_members)):
        if any(factor.kind is FactorKind.BINARY for factor in graph.get_dependent_factors(block)):
            variables += block
        else:
            gaussian_blocks.append(block)
    for core in _find_blocks(context, variables):
        attached = [block for block in gaussian_blocks if _can_attach(analysis, block, core)]
        members = context.sort_variables([*core, *(u for block in attached for u in block)])
        hyperparameters = _find_hyperparameters(context, members)
        if _prefers_slice_move(context.graph, core, members, hyperparameters):
            continue
        with suppress(NotApplicableError):
            update = LatentBlock(analysis, members, hyperparameters).build_update()
            draws = [build_block_candidate(context, block) for block in attached]
            gaussian_blocks = [block for block in gaussian_blocks if block not in attached]
            yield Candidate(update, Phase.BLOCKS, supplements=tuple(draws))


def _prefers_slice_move(graph: FactorGraph, core: Block, members: Block, hyperparameters: Block) -> bool:
    """Return whether all fit in one joint slice move, or `core` does and is itself more like a hyperparameter."""
    dimension = sum(get_dimension(graph, u) for u in hyperparameters)
    if (core_size := sum(u.size for u in core)) > config.MAX_JOINT_DIMENSION:
        return False
    others = [u for u in graph.get_neighbors(core) if u not in members and not u.discrete]
    is_hyperparameter = core_size <= dimension or any(u.size > config.MAX_JOINT_DIMENSION for u in others)
    return is_hyperparameter or sum(u.size for u in members) + dimension <= config.MAX_JOINT_DIMENSION


def _find_blocks(context: PlanningContext, variables: Collection[StateVariable]) -> list[Block]:
    """Greedily partition `variables`, largest first, into connected blocks that keep each one's predictors affine."""
    conflicts: dict[StateVariable, set[StateVariable]] = defaultdict(set)
    for factor in context.graph.get_dependent_factors(variables):
        for left, right in _find_conflicts(context.analysis, factor, factor.variables.intersection(variables)):
            conflicts[left].add(right)
            conflicts[right].add(left)
    groups: list[set[StateVariable]] = []
    for variable in sorted(context.sort_variables(variables), key=lambda u: -u.size):
        group = next((group for group in groups if group.isdisjoint(conflicts[variable])), None)
        if group is None:
            groups.append(group := set())
        group.add(variable)
    return [
        block
        for group in groups
        for block in find_connected_components(
            context.sort_variables(group), (f.variables for f in context.graph.get_dependent_factors(group))
        )
    ]


def _find_conflicts(
    analysis: GaussianAnalysis, factor: Factor, variables: frozenset[StateVariable]
) -> Iterator[tuple[StateVariable, StateVariable]]:
    """Yield the pairs of which the first is Gaussian in `factor`, or affine in a predictor, but not with the second."""
    if len(variables) < 2 or analysis.get_exact_squares(factor, variables):
        return
    is_jointly_affine = classify_nodes([factor.density], variables)
    for variable in variables:
        if factor.is_prior_of(variable) and analysis.get_exact_squares(factor, frozenset([variable])):
            yield from (
                (variable, u) for u in variables if not analysis.get_exact_squares(factor, frozenset([variable, u]))
            )
            continue
        is_affine = classify_nodes([factor.density], frozenset([variable]))
        predictors = {arg for x in is_affine if not is_affine[x] for arg in x.args if is_affine.get(arg)}
        for x in predictors:
            for other in () if is_jointly_affine[x] else x.variables & variables:
                if find_nonlinear_subexpression(x, frozenset([variable, other])) is not None:
                    yield variable, other


def _can_attach(analysis: GaussianAnalysis, block: Block, core: Block) -> bool:
    """Return whether the Gaussian `block` shares factors with `core`, and all of those are Gaussian in both."""
    shared = [f for f in analysis.graph.get_dependent_factors(block) if not f.variables.isdisjoint(core)]
    return bool(shared) and all(analysis.get_exact_squares(f, frozenset([*block, *core])) for f in shared)


def _find_hyperparameters(context: PlanningContext, members: Sequence[StateVariable]) -> list[StateVariable]:
    """Return the small variables to move with the whitened block fixed. Those of its priors come first."""
    graph = context.graph
    parents = {u for member in members for factor in graph.get_prior_factors(member) for u in factor.variables}
    neighbors = graph.get_neighbors([*members, *find_marginalized_labels(context.analysis, members)])
    neighbors = neighbors & context.collapsible | parents & context.small & context.block_members
    selected: list[StateVariable] = []
    for variable in sorted(context.sort_variables(neighbors - set(members)), key=lambda u: (u not in parents, u.size)):
        if sum(get_dimension(graph, u) for u in (*selected, variable)) <= config.MAX_JOINT_DIMENSION:
            selected.append(variable)
    return selected
