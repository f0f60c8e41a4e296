"""The planner's entry points, which turn a factor graph into a `Schedule`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pymc_gibbs.errors import NotConjugateError
from pymc_gibbs.ir.expr import Expr, StateVariable
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.passes.clamping import clamp_scales
from pymc_gibbs.passes.compression import compress_rows
from pymc_gibbs.passes.noncentering import noncenter_effects
from pymc_gibbs.passes.vectorization import vectorize_loops
from pymc_gibbs.planner.alternatives import SweepName, add_alternatives
from pymc_gibbs.planner.context import create_context
from pymc_gibbs.planner.selection import find_coupled_variables, select_updates
from pymc_gibbs.updates.base import NotApplicableError, Update, UpdateKind, format_names
from pymc_gibbs.updates.conjugate import build_conjugate_update
from pymc_gibbs.updates.discrete.constraints import find_tied_variables
from pymc_gibbs.updates.discrete.counts import build_count_update
from pymc_gibbs.updates.discrete.enumeration import build_enumeration_update
from pymc_gibbs.updates.discrete.switch_point import build_switch_point_update
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.gaussian.block import GaussianBlock


@dataclass(frozen=True)
class Schedule:
    """The updates of a model, and the candidate sweeps that they form.

    Attributes
    ----------
    graph : FactorGraph
        The model after the rewrite passes, whose state variables the updates change.
    owned : tuple of str
        The names of the free variables that the sweep samples.
    updates : tuple of Update
        In the order in which they run.
    unassigned_reasons : dict
        For the name of each variable that is left to PyMC, the reason.
    redraws : mapping from StateVariable to Expr
        Draws that replace the values that a point stores with too little precision, after it is decoded.
    candidates : mapping from SweepName to frozenset of int
        The indices of the updates of each sweep that warm-up may choose, from the most promising on. If it is empty,
        every sweep runs all updates.
    """

    graph: FactorGraph
    owned: tuple[str, ...]
    updates: tuple[Update, ...]
    unassigned_reasons: dict[str, str] = field(default_factory=dict)
    redraws: Mapping[StateVariable, Expr] = field(default_factory=dict)
    candidates: Mapping[SweepName, frozenset[int]] = field(default_factory=dict)


def build_schedule(graph: FactorGraph, names: Sequence[str] | None = None) -> Schedule:
    """Select the most efficient updates for a model.

    The rewrite passes depend on which variables are owned. So planning is repeated whenever a selection leaves further
    variables to PyMC, with all of those removed at once.

    Parameters
    ----------
    graph : FactorGraph
    names : sequence of str, optional
        The free variables to sample. By default, all but those that PyMC is expected to sample more efficiently.

    Returns
    -------
    Schedule

    Raises
    ------
    NotConjugateError
        If one of `names` has no update.
    """
    unassigned, vectorized = dict(graph.unsupported_reasons), graph
    requested = set(graph.free_variables if names is None else names)
    while True:
        if names is None:
            unassigned |= find_coupled_variables(vectorized, unassigned)
        elif rejected := [name for name in names if name in unassigned]:
            raise NotConjugateError(" ".join(f"No Gibbs update can move `{x}`: {unassigned[x]}." for x in rejected))
        owned = tuple(name for name in graph.free_variables if name in requested and name not in unassigned)
        if not owned:
            return Schedule(graph, (), (), unassigned)
        vectorized = vectorize_loops(graph, owned)
        noncentering = noncenter_effects(vectorized, owned)
        centered = [name for name in owned if name not in noncentering.scales]
        rewritten = compress_rows(center_variables(clamp_scales(noncentering.graph, centered), centered))
        context = create_context(rewritten, owned, noncentering.scales)
        selection = select_updates(context)
        result = add_alternatives(context, replace(selection, updates=_mark_augmented(rewritten, selection.updates)))
        fallbacks = result.fallbacks | noncentering.failures if names is None else {}
        if not fallbacks and not result.rejections:
            return Schedule(rewritten, owned, result.updates, unassigned, noncentering.redraws, result.candidates)
        unassigned |= fallbacks | result.rejections


def build_conjugate_schedule(
    graph: FactorGraph, names: Sequence[str], build_updates: Callable[[FactorGraph, list[StateVariable]], list[Update]]
) -> Schedule:
    """Build the schedule of a named step: one draw from each full conditional.

    Parameters
    ----------
    graph : FactorGraph
    names : sequence of str
        The free variables to sample.
    build_updates : callable
        Returns the draws of the given state variables, or raises `NotApplicableError`.

    Returns
    -------
    Schedule

    Raises
    ------
    NotConjugateError
        If one of `names` has no such draw.
    """

    def build_from_graph(source: FactorGraph) -> Schedule:
        source = compress_rows(source)
        variables = source.get_state_variables(names)
        updates = [build_enumeration_update(source, labels) for labels in source.find_labels(variables)]
        return Schedule(source, tuple(names), _mark_augmented(source, updates + build_updates(source, variables)))

    try:
        for name in set(names).intersection(graph.unsupported_reasons):
            raise NotApplicableError(f"`{name}` cannot be drawn, since {graph.unsupported_reasons[name]}")
        if (vectorized := vectorize_loops(graph, names)) is not graph:
            with suppress(NotApplicableError):  # each variable may have an exact draw although their vector has none
                return build_from_graph(vectorized)
        return build_from_graph(graph)
    except NotApplicableError as reason:
        raise NotConjugateError(f"No exact draw: {reason}.") from None


def build_discrete_update(graph: FactorGraph, x: StateVariable) -> Update:
    """Return the cheapest draw from the full conditional of the discrete `x`, or raise `NotApplicableError`."""
    if find_tied_variables(graph, [x]):
        raise NotApplicableError(f"the elements of {format_names([x])} have a fixed sum, so none can change alone")
    for build_update in (build_count_update, build_switch_point_update):
        with suppress(NotApplicableError):
            return build_update(graph, x)
    return build_enumeration_update(graph, x)


def build_gaussian_updates(
    graph: FactorGraph, variables: list[StateVariable], elementwise: bool = False
) -> list[Update]:
    """Return Normal draws: joint for variables that are jointly linear, truncated for a bounded variable."""
    analysis, members, updates = GaussianAnalysis(graph, variables), [], []
    for variable in variables:
        try:
            analysis.check_gaussian(variable)
            members.append(variable)
        except NotApplicableError:
            updates.append(build_conjugate_update(graph, variable, ["Normal"]))
    blocks = [GaussianBlock(analysis, block) for block in analysis.find_blocks(members)]
    return [
        block.build_coordinate_update() if elementwise else block.build_update(full_conditional=True)
        for block in blocks
    ] + updates


def _mark_augmented(graph: FactorGraph, updates: Sequence[Update]) -> tuple[Update, ...]:
    """Mark the draws that are exact only given latent labels as augmented."""
    labels, neighbors = set(graph.labels), graph.get_neighbors(graph.labels)

    def mark_update(update: Update) -> Update:
        if update.kind != UpdateKind.EXACT or neighbors.isdisjoint(update.variables):
            return update
        text = update.text if update.variables[0] in labels else f"{update.text}, given latent labels"
        return replace(update, kind=UpdateKind.AUGMENTED, text=text)

    return tuple(map(mark_update, updates))
