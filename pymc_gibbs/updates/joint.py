"""The joint density of continuous variables with latent labels summed out, and the joint move of small variables."""

from collections.abc import Sequence
from dataclasses import dataclass

from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.softmax import simplify_softmax
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.expr import Expr, StateVariable, add
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Move, Update, UpdateKind, collect_statistics
from pymc_gibbs.updates.discrete.enumeration import compute_log_normalizer, sum_out_labels
from pymc_gibbs.updates.slice import build_adaptive_move


@dataclass(frozen=True)
class JointDensity:
    """The conditional log density of some variables.

    Attributes
    ----------
    marginal : Expr
        With `labels` summed out.
    log_density : Expr
        `marginal` plus the conditional log density of `labels`, as `Move.log_density` states it.
    labels : tuple of StateVariable
    """

    marginal: Expr
    log_density: Expr
    labels: tuple[StateVariable, ...] = ()

    @property
    def description(self) -> str:
        return f", with {', '.join(label.name for label in self.labels)} integrated out" if self.labels else ""


def compute_joint_density(graph: FactorGraph, variables: Sequence[StateVariable]) -> JointDensity:
    """Return the density of `variables`. Their latent labels are summed out if all are conditionally independent."""
    labels = graph.find_labels(variables)
    colorings = [compute_coloring(collect_statistics(graph.get_dependent_factors([x]), [x]), x) for x in labels]
    is_nested = any(len(graph.find_labels([x])) > 1 for x in labels)
    if not labels or is_nested or any(colors.count > 1 for colors in colorings):
        density = collect_statistics(graph.get_dependent_factors(variables), variables).compute_total()
        density = simplify_softmax(density, variables)
        return JointDensity(density, density)
    terms = SufficientStatistics(variables)
    terms.add_term(sum_out_labels(graph.get_dependent_factors([*variables, *labels]), labels), 1)
    conditionals = (
        reduce_sum(colors.density, x.size) - compute_log_normalizer(colors.density, x)
        for x, colors in zip(labels, colorings, strict=True)
    )
    marginal = simplify_softmax(terms.compute_total(), variables)
    return JointDensity(marginal, add(marginal, *conditionals), tuple(labels))


def build_joint_update(graph: FactorGraph, variables: Sequence[StateVariable], reason: str) -> Update:
    """Build a move of small variables by joint Metropolis proposals and slice steps, with latent labels summed out.

    Parameters
    ----------
    graph : FactorGraph
    variables : sequence of StateVariable
        Variables that satisfy `can_move_jointly`.
    reason : str
        Why the update is needed, for the plan.

    Returns
    -------
    Update
    """
    joint = compute_joint_density(graph, variables)
    move = build_adaptive_move(graph, variables, joint.marginal, None, has_cancellation=bool(joint.labels))
    return Update(
        tuple(variables),
        UpdateKind.SLICE,
        f"slice along tuned directions{joint.description}",
        (Move(move.emit, joint.log_density, move.proposed),),
        reason,
        marginalized_labels=joint.labels,
    )
