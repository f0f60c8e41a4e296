"""Merges equal rows, as counts and categories produce, so that each distinct row is evaluated once."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.ir.expr import Expr, add, const, gather, multiply
from pymc_gibbs.ir.linear import Matrix, bin_sum, convert_to_sparse, linear
from pymc_gibbs.ir.traversal import fold, walk


def find_unique_rows(matrix: Matrix, max_count: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the first row of each group of equal rows, and each row's group.

    Return None if there are more than `max_count` groups, or if two different rows have the same hash.
    """
    fingerprints = matrix @ np.random.default_rng(0).normal(size=matrix.shape[1])
    if np.unique(fingerprints).size > max_count:  # counting the groups is far cheaper than assigning rows to them
        return None
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    return None if (matrix[first[group]] != matrix).nnz else (first, group)


def merge_repeated_rows(exprs: list[Expr], weight: Expr, row_count: int) -> tuple[list[Expr], Expr, int]:
    """Remove the rows that repeat in all of `exprs`, if enough do.

    Parameters
    ----------
    exprs : list of Expr
    weight : Expr
        The weight of each row in a sum.
    row_count : int

    Returns
    -------
    exprs, weight, row_count
        For the distinct rows, each with the total weight of its copies.
    """
    leaves = [x for x in walk(exprs, _get_row_operands) if x.size > 1 and not x.op.is_pointwise]
    if (
        row_count < config.MIN_MERGED_ROW_COUNT
        or not leaves
        or any(leaf.op not in (const, gather, linear) for leaf in leaves)
    ):
        return exprs, weight, row_count
    unique = find_unique_rows(
        sparse.hstack([_encode_rows(leaf) for leaf in leaves], "csr"), config.MAX_UNIQUE_ROW_FRACTION * row_count
    )
    if unique is None:
        return exprs, weight, row_count
    first, group = unique
    return _select_rows(exprs, first), bin_sum(weight, group, first.size), first.size


def gather_distinct(x: Expr, index: np.ndarray) -> Expr:
    """Return `x[index]`, with its elementwise operations applied once to each distinct row of their operands."""
    nodes = [y for y in walk([x], _get_row_operands) if y.size > 1]
    if not any(y.op.is_pointwise and y.op not in (add, multiply) for y in nodes):  # as cheap as the selection
        return gather(x, index)
    distinct, positions = _group_equal_elements([y for y in nodes if not y.op.is_pointwise], index)
    return gather(_select_rows([x], distinct)[0], positions)


def _group_equal_elements(leaves: list[Expr], index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the entries of `index` at which all `leaves` are equal. Return one of each group, and each one's group."""
    rows = np.flatnonzero(np.bincount(index))
    first, group = np.zeros(1, int), np.zeros(rows.size, int)
    for leaf in leaves:
        codes = _encode_elements(leaf, rows)
        if (codes[first][group] != codes).any():
            _, first, group = np.unique(group * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
    positions = np.zeros(rows[-1] + 1, np.int32)
    positions[rows] = group
    return rows[first], positions[index]


def _select_rows(exprs: list[Expr], index: np.ndarray) -> list[Expr]:
    """Return each `x[index]`, with the selection applied before the elementwise operations."""

    def select_rows(x: Expr, operands: list[Expr]) -> Expr:
        if x.op is linear and x.size > 1:
            return linear(x.args[0], x.data["matrix"][index])
        return x.op(*operands, **x.data) if operands else gather(x, index)

    return fold(exprs, _get_row_operands, select_rows)


def _get_row_operands(x: Expr) -> Sequence[Expr]:
    return x.args if x.size > 1 and x.op.is_pointwise else ()


def _encode_rows(leaf: Expr) -> Matrix:
    """Return a matrix whose rows are equal only where the elements of `leaf` must be."""
    if leaf.op is linear:
        return leaf.data["matrix"]
    return convert_to_sparse(_encode_elements(leaf, slice(None))[:, None])


def _encode_elements(leaf: Expr, rows: np.ndarray | slice) -> np.ndarray:
    """Return integers that are equal only where the elements `rows` of `leaf` must be."""
    if leaf.op is const:  # by its ranks, since it may be infinite
        return np.unique(leaf.value[rows], return_inverse=True)[1]
    return (leaf.data["index"] if leaf.op is gather else np.arange(leaf.size))[rows]
