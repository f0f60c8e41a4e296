"""Partitions the elements of a variable into conditionally independent classes, which can be drawn at once."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.expr import (
    ZERO,
    Expr,
    StateVariable,
    add,
    get_operand_lengths,
)
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix, linear, reduce_sum
from pymc_gibbs.ir.traversal import fold


class DensePatternError(Exception):
    """The pattern is too dense to store, so all elements are treated as coupled."""


@dataclass(frozen=True)
class Coloring:
    """A partition of a variable's elements such that no term of the log density reads two of the same color.

    Attributes
    ----------
    density : Expr
        For each element, the sum of the terms that read it.
    starts, members : ndarray
        The elements of color k are `members[starts[k] : starts[k + 1]]`.
    remainder : Expr
        The sum of the terms that read no element.
    """

    density: Expr
    starts: np.ndarray
    members: np.ndarray
    remainder: Expr = ZERO

    @property
    def count(self) -> int:
        return self.starts.size - 1


def compute_coloring(
    statistics: SufficientStatistics, variable: StateVariable, units: np.ndarray | None = None
) -> Coloring:
    """Color the elements of a variable.

    Parameters
    ----------
    statistics : SufficientStatistics
        The terms of the log density, collected for `variable`.
    variable : StateVariable
    units : ndarray, optional
        The unit of each element. If given, the result describes these units in place of the elements.

    Returns
    -------
    Coloring
        If the dependencies exceed `config.MAX_COLORING_PAIRS`, each element has its own color.
    """
    size, weights = variable.size if units is None else int(units.max()) + 1, statistics.weights
    try:
        patterns = dict(zip(weights, compute_dependency_patterns(list(weights), variable), strict=True))
        if units is not None:
            patterns = {x: (pattern @ build_selection_matrix(units, size)).sign() for x, pattern in patterns.items()}
        rows = sparse.vstack([Matrix((0, size)), *patterns.values()], "csr")
        colors = _color_greedily(rows)
    except DensePatternError:
        return Coloring(
            statistics.compute_total(), np.arange(size + 1, dtype=np.uint32), np.arange(size, dtype=np.uint32)
        )
    density = add(*(linear(weight * function, patterns[function].T) for function, weight in weights.items()))
    starts = np.concatenate([[0], np.bincount(colors).cumsum()])
    rest = add(*(reduce_sum((np.diff(patterns[x].indptr) == 0) * weight * x, x.size) for x, weight in weights.items()))
    return Coloring(density, starts.astype(np.uint32), np.argsort(colors, kind="stable").astype(np.uint32), rest)


def _color_greedily(rows: Matrix) -> np.ndarray:
    """Return a color for each column, such that the nonzero columns of a row differ in color."""
    counts = np.diff(rows.indptr).astype(float)
    colors = np.zeros(rows.shape[1], int)
    if not (counts > 1).any():
        return colors
    if counts @ counts > config.MAX_COLORING_PAIRS + 50 * rows.nnz:
        raise DensePatternError
    earlier = sparse.tril(rows.T @ rows, -1, "csr")
    for element, neighbors in enumerate(np.split(earlier.indices, earlier.indptr[1:-1])):
        taken = set(colors[neighbors].tolist())
        colors[element] = next(color for color in range(len(taken) + 1) if color not in taken)
    return colors


def compute_dependency_patterns(exprs: list[Expr], variable: StateVariable) -> list[Matrix]:
    """Return for each expression a matrix with a 1 where its element (row) may read the variable's (column)."""

    def densify(pattern: Matrix, length: int) -> Matrix:
        columns = np.unique(pattern.indices)
        if columns.size > 1 and columns.size * length > config.MAX_COLORING_PAIRS:
            raise DensePatternError
        entries = (np.ones(columns.size * length), np.tile(columns, length), columns.size * np.arange(length + 1))
        return Matrix(entries, shape=(length, variable.size))

    def combine(x: Expr, patterns: list[Matrix]) -> Matrix:
        if not patterns:
            return (
                build_selection_matrix(np.arange(x.size), x.size) if x is variable else Matrix((x.size, variable.size))
            )
        if not (x.op.sparsity or x.op.is_pointwise):
            return Matrix(sum(densify(pattern, x.size) for pattern in patterns)).sign()
        patterns = [
            pattern if pattern.shape[0] == length else densify(pattern, length)
            for pattern, length in zip(patterns, get_operand_lengths(x), strict=True)
        ]
        if x.op.sparsity:
            return Matrix(x.op.sparsity(x, patterns, lambda pattern: densify(pattern, x.size))).sign()
        return Matrix(sum(pattern for pattern in patterns if pattern.nnz or pattern is patterns[0])).sign()

    return fold(exprs, lambda x: x.args if variable in x.variables else (), combine)
