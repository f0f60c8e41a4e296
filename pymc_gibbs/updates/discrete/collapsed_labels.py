"""Draws of the labels of topic and latent class models, with their Dirichlet and Beta weights integrated out."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import find_nonlinear_subexpression, linearize
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.calls import Workspace, invoke
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, concat, const, gather, sort_variables, take
from pymc_gibbs.ir.functions import log
from pymc_gibbs.ir.linear import Matrix, bin_sum, build_selection_matrix, get_csr_arrays, linear, reduce_sum
from pymc_gibbs.ir.op import UNIT
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.kernels.collapsed_labels import draw_collapsed_labels
from pymc_gibbs.kernels.interpreter import Rng
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.updates.base import NotApplicableError, Update, UpdateKind, build_assignment, format_names
from pymc_gibbs.updates.conjugate import build_conjugate_update
from pymc_gibbs.updates.discrete.enumeration import get_support_size
from pymc_gibbs.updates.discrete.tables import Tabulator


class _Cells:
    """The logs of all weights of some simplices and probabilities, as one state variable `logs`.

    `value` is its value, `rows` gives the simplex of each cell, and `substitute` rewrites a density in terms of it.
    """

    def __init__(self, graph: FactorGraph, weights: Sequence[StateVariable]) -> None:
        parts: dict[Expr, np.ndarray] = {}
        self.row_count = 0
        for x in weights:
            constraint, length = graph.constraints.get(x, (None, 1))
            functions = [log(x)] if constraint is Constraint.SIMPLEX else [log(x), log(1 - x)]
            parts |= dict.fromkeys(functions, self.row_count + np.arange(x.size) // length)
            self.row_count += x.size // length
        self.rows, sizes = np.concatenate(list(parts.values())), [x.size for x in parts]
        self.logs, self.value = StateVariable("log_weights", self.rows.size), concat(*parts, sizes=sizes)
        indices = np.split(np.arange(self.rows.size), np.cumsum(sizes)[:-1])
        self.substitute = create_substitution({x: gather(self.logs, k) for x, k in zip(parts, indices, strict=True)})


def build_collapsed_label_update(graph: FactorGraph, labels: StateVariable, owned: Collection[StateVariable]) -> Update:
    """Build a draw of each label with all its Dirichlet and Beta neighbors integrated out, and then a draw of those.

    Each value of a label adds counts to some cells of those simplices. Its probability is the product over these cells
    of (α + the other labels' count) / (the same sum for the whole simplex). Given the weights instead, a label almost
    never enters an empty cell of a sparse prior.

    Parameters
    ----------
    graph : FactorGraph
    labels : StateVariable
    owned : collection of StateVariable
        The variables that may be integrated out and drawn.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `labels` has another continuous neighbor, its elements are coupled, or the cells have many counts each.
    """
    error = NotApplicableError(f"{format_names([labels])} does not only select Dirichlet and Beta weights")
    value_count, lower = get_support_size(labels, config.MAX_COLLAPSED_LABEL_ENTRIES), math.ceil(labels.lower)
    weights = sort_variables(u for u in graph.get_neighbors([labels]) if not u.discrete)
    if not weights or not all(u in owned and (u.lower, u.upper) == UNIT for u in weights):
        raise error
    completions = [move for u in weights for move in build_conjugate_update(graph, u, ["Beta", "Dirichlet"]).moves]
    cells, terms = _Cells(graph, weights), SufficientStatistics([labels])
    for factor in graph.get_dependent_factors([labels, *weights]):
        if not (density := cells.substitute(factor.density)).variables.isdisjoint(weights):
            raise error
        terms.add_term(density, factor.row_count)

    tabulator = Tabulator({labels: range(lower, lower + value_count)}, config.MAX_COLLAPSED_LABEL_ENTRIES)
    *constants, tables = sorted(tabulator.tabulate_sum(terms.weights), key=lambda x: x.scopes.nodes.max(initial=-1))
    if tables.scopes.nodes.shape != (labels.size, 1) or find_nonlinear_subexpression(
        tables.entries, cells.logs.variables
    ):
        raise error
    prior_terms = SufficientStatistics([cells.logs])
    # A row that reads no label has a table without nodes. No table has more, since `tables` has a width of 1.
    for x in (terms.compute_remainder([cells.logs]), *(x.entries for x in constants)):
        prior_terms.add_term(x, 1)
    linear_terms = linearize(tables.entries, labels.size * value_count, {cells.logs: 0})
    if [term.coefficient for term in linear_terms] != [ONE] or set(prior_terms.weights) - {cells.logs}:
        raise error
    counts, shifts = _shift_negative_counts(linear_terms[0].matrix, value_count)
    max_count = min(config.MAX_COLLAPSED_LABEL_ENTRIES, config.MAX_COUNTS_PER_CELL * value_count * cells.rows.size)
    if (counts.data % 1).any() or counts.sum() > max_count:
        raise error

    exponents, log_weights = (
        prior_terms.weights.get(cells.logs, ZERO) - shifts,
        create_substitution({cells.logs: ZERO})(tables.entries),
    )
    starts = np.concatenate([[0], counts.data.cumsum()])[counts.indptr].astype(np.uint32)
    indices = invoke(
        labels - lower,
        log_weights,
        exponents + 1,
        bin_sum(exponents + 1, cells.rows, cells.row_count),
        kernel=draw_collapsed_labels,
        size=labels.size,
        lengths=[labels.size, None, cells.rows.size, cells.row_count],
        extras=(
            starts,
            get_csr_arrays(counts)[1].repeat(counts.data.astype(int)),
            cells.rows.astype(np.uint32),
            int((counts @ build_selection_matrix(cells.rows, cells.row_count)).max() > 1),
            max(1, round(config.COLLAPSED_COUNTS_PER_CELL_DRAW * cells.rows.size / counts.sum())),
            Rng,
            Workspace(2 * value_count + cells.rows.size + cells.row_count),
        ),
    )
    selected = take(log_weights + linear(cells.value, counts), labels - lower + value_count * np.arange(labels.size))
    move = build_assignment({labels: indices + lower}, reduce_sum(selected, labels.size))
    return Update(
        (labels, *weights) if exponents.op is const else (labels,),  # hyperparameters need the weights' own updates
        UpdateKind.EXACT,
        f"Categorical over {value_count} values, with {', '.join(u.name for u in weights)} integrated out",
        (move, *completions),
        sweeps=config.ELEMENTWISE_SWEEP_COUNT,
    )


def _shift_negative_counts(counts: Matrix, value_count: int) -> tuple[Matrix, np.ndarray]:
    """Add a vector to all `value_count` rows of each label, so that no count is negative. Also return their sum.

    The failures 1 − z of an indicator appear as −z, with the 1 among the terms that read no label.
    """
    shifts = Matrix((counts.shape[0] // value_count, counts.shape[1]))
    for value in range(value_count if counts.data.min() < 0 else 0):
        shifts = shifts.maximum(-counts[value::value_count])
    shifted = Matrix(counts + shifts[np.arange(counts.shape[0]) // value_count])
    shifted.sum_duplicates()
    return shifted, shifts.sum(axis=0)
