"""The choice of a block's basis and factorization, and its division into groupings if the factor would fill in."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import Expr, StateVariable
from pymc_gibbs.ir.linear import Matrix, linear
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.passes.noncentering import get_tail_direction
from pymc_gibbs.updates.base import FallbackCause, FallbackReason, NotApplicableError, format_names
from pymc_gibbs.updates.gaussian import factorizations
from pymc_gibbs.updates.gaussian.analysis import find_connected_components
from pymc_gibbs.updates.gaussian.basis import build_deviation_basis, build_preconditioner
from pymc_gibbs.updates.gaussian.factorizations import Cholesky, Factorization
from pymc_gibbs.updates.gaussian.low_rank import SparsePart
from pymc_gibbs.updates.gaussian.quadratic import Quadratic, QuadraticSubblock
from pymc_gibbs.updates.windows import find_bounded_multiplier_logs, find_bounded_weight_logs

type Method = Literal["dense", "sparse", "woodbury", "groupings"]
type Offsets = Mapping[StateVariable, int]  # the first column of each variable of a block


def split_step(offsets: Offsets, basis: Matrix, step: Expr) -> dict[StateVariable, Expr]:
    """Return the change in each variable that a `step` along the columns of `basis` changes."""
    rows = {u: basis[start : start + u.size] for u, start in offsets.items()}
    return {variable: linear(step, matrix) for variable, matrix in rows.items() if matrix.nnz}


@dataclass(frozen=True)
class Subblock[F: Factorization = Cholesky]:
    """The directions `basis` in which a block moves at once, with its log density along them."""

    offsets: Offsets
    basis: Matrix
    quadratic: Quadratic
    factorization: F

    def split_step(self, step: Expr) -> dict[StateVariable, Expr]:
        """Return the change in each variable that `step` changes."""
        return split_step(self.offsets, self.basis, step)

    def find_cost_fallback(self, scales: Collection[StateVariable]) -> FallbackReason | None:
        """Return a fallback if the factorization at each value of `scales` costs far more than a gradient would."""
        entry_count = sum(term.matrix.nnz for square in self.quadratic.squares for term in square.left)
        limit = max(config.MAX_REFACTORIZATION_OPERATIONS, config.MAX_REFACTORIZATION_RATIO * entry_count)
        if not scales or self.factorization.operations <= limit:
            return None
        message = f"each value of {format_names(scales)} takes a factorization of order {self.basis.shape[1]:,}"
        return FallbackReason(FallbackCause.COSTLY_FACTORIZATION, message)

    def find_step_limits(
        self, graph: FactorGraph, scales: Collection[StateVariable]
    ) -> tuple[list[Expr], list[StateVariable]]:
        """Return the logs that a move of `scales` must bound, and the diffuse multipliers, which need no bound."""
        squares = self.quadratic.squares
        bounded_logs = find_bounded_weight_logs((square.weight for square in squares), scales)
        bounded_logs += find_bounded_multiplier_logs((square.factor["left"] for square in squares), scales)
        weighting = {u for square in squares for u in square.weight.variables}
        return bounded_logs, [u for u in scales if u not in weighting and get_tail_direction(graph, u)]


def describe_subblocks[F: Factorization](subblocks: Sequence[Subblock[F]]) -> str:
    """Return the plan's description of how a block is divided and factorized."""
    shape = f"grouping by grouping in {len(subblocks)} parts" if len(subblocks) > 1 else "jointly"
    return f"{shape}, by {' and '.join(dict.fromkeys(subblock.factorization.name for subblock in subblocks))}"


def build_subblocks(
    quadratic: Quadratic, offsets: Offsets, method: Method | None = None, budget_factor: float = 1
) -> list[Subblock]:
    """Factorize a block, whole or grouping by grouping.

    Parameters
    ----------
    quadratic : Quadratic
        The block's conditional log density.
    offsets : mapping of StateVariable to int
        The first column of each variable.
    method : {"dense", "sparse", "groupings"}, optional
        By default, the one with the lowest estimated cost.
    budget_factor : float
        Multiplies the cost up to which crossed effects are factorized whole. If infinite, they always are.

    Returns
    -------
    list of Subblock

    Raises
    ------
    NotApplicableError
        If the block is too large to factorize.
    """
    try:
        basis = build_deviation_basis(quadratic, offsets)
        quadratic = quadratic.change_basis(basis) if basis.nnz > basis.shape[0] else quadratic
        if (preconditioner := build_preconditioner(quadratic, offsets)) is not None:
            basis, quadratic = Matrix(basis @ preconditioner), quadratic.change_basis(preconditioner)
        quadratic = SparsePart(quadratic)
        budget_factor = 0 if method == "groupings" else budget_factor
        is_whole = budget_factor == math.inf or method in ("dense", "sparse")
        groupings = [] if is_whole else _find_crossed_groupings(quadratic, offsets, budget_factor)
        subblocks = []
        for columns in groupings or [np.arange(quadratic.column_count)]:
            part = QuadraticSubblock(quadratic, columns) if groupings else quadratic
            factorization = quadratic.correct(_factorize(part, method), part.gradient, columns)
            subblocks.append(Subblock(offsets, Matrix(basis[:, columns]) if groupings else basis, part, factorization))
        return subblocks
    except NotApplicableError as reason:
        raise NotApplicableError(f"the block of {format_names(offsets)} is too large: {reason}") from None


def _factorize(quadratic: Quadratic, method: Method | None) -> Cholesky:
    if method == "sparse" and (pattern := factorizations.find_best_pattern(quadratic.pattern)):
        return factorizations.Sparse(quadratic, pattern)
    return factorizations.Dense(quadratic) if method == "dense" else factorizations.select_factorization(quadratic)


def _find_crossed_groupings(quadratic: Quadratic, offsets: Offsets, budget_factor: float) -> list[np.ndarray]:
    """Return the columns of each grouping of crossed effects, or [] if a joint draw is within the cost budget."""
    is_forced = not budget_factor
    columns = {u: np.arange(start, start + u.size) for u, start in offsets.items()}
    terms = [term for square in quadratic.squares for term in square.left]
    entry_counts = np.sum(
        [np.bincount(p.columns[p.matrix.indices], minlength=quadratic.column_count) for p in terms], axis=0
    )
    row_count = sum(square.factor.row_count for square in quadratic.squares)
    effects = [
        u
        for u in offsets
        if u.size > (1 if is_forced else config.MAX_FIXED_EFFECT_SIZE)
        and entry_counts[columns[u]].sum() <= config.MAX_GROUPING_ENTRIES_PER_ROW * row_count
    ]
    nested = [
        (left_variable, right_variable)
        for left_variable, right_variable in itertools.combinations(effects, 2)
        if 0
        < quadratic.pattern[columns[left_variable]][:, columns[right_variable]].nnz
        <= left_variable.size + right_variable.size
        and not is_forced
    ]
    groups = find_connected_components(effects, nested) if effects else []
    if len(groups) < 2:
        return []
    budget = config.JOINT_DRAW_BASE_BUDGET + config.JOINT_DRAW_BUDGET_PER_ENTRY * int(entry_counts.sum())
    budget = int(budget_factor * budget)
    pattern = factorizations.order_by_degree(quadratic.pattern, budget)
    is_within_budget = factorizations.estimate_dense_operations(quadratic.column_count) < budget or (
        pattern and pattern.operations < budget
    )
    if is_within_budget:
        return []
    fixed = [u for u in offsets if u not in effects]
    return [np.sort(np.concatenate([columns[u] for u in (*fixed, *group)])) for group in groups]
