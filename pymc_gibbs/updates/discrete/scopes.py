"""The layout of tables over the elements of discrete variables, which are the nodes of a discrete factor graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_gibbs.updates.base import NotApplicableError

_MAX_WIDTH = 32  # nodes in one scope; only nodes with a single value could exceed it within any limit on entries


def find_distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each group of equal rows, and each row's group. It is faster than `np.unique`."""
    if (matrix == matrix[:1]).all():
        return np.zeros(min(len(matrix), 1), int), np.zeros(len(matrix), int)
    order = np.lexsort(matrix.T[::-1])
    is_first = np.concatenate([[True], np.diff(matrix[order], axis=0).any(axis=1)])
    groups = np.empty(len(matrix), int)
    groups[order] = is_first.cumsum() - 1
    return order[is_first], groups


def rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return the index of each element among those of its group. `groups` must be sorted."""
    counts = np.bincount(groups)
    return np.arange(groups.size) - (counts.cumsum() - counts)[groups]


@dataclass(frozen=True, eq=False)
class Scopes:
    """The nodes of consecutive tables. A table has an entry for each assignment, and its first node varies fastest.

    Attributes
    ----------
    nodes : ndarray
        A row for each table, padded at the end with -1.
    value_counts : ndarray
        The number of values of each node, followed by a 1 for the padding.
    """

    nodes: np.ndarray
    value_counts: np.ndarray

    @classmethod
    def from_pairs(
        cls, rows: np.ndarray, nodes: np.ndarray, row_count: int, value_counts: np.ndarray, max_entry_count: float
    ) -> Scopes:
        """Return the sorted scopes in which table `rows[k]` has `nodes[k]`, ignoring padding and repetitions.

        Raises
        ------
        NotApplicableError
            If the tables would have more than `max_entry_count` entries.
        """
        keys = np.sort((rows * value_counts.size + nodes)[nodes >= 0], kind="stable")
        rows, nodes = np.divmod(keys[np.diff(keys, prepend=-1) > 0], value_counts.size)
        slots = rank_within_groups(rows)
        width = slots.max(initial=-1) + 1
        log_sizes = np.bincount(rows, np.log(value_counts[nodes]), row_count)
        if width > _MAX_WIDTH or np.exp(log_sizes).sum() > max_entry_count:
            raise NotApplicableError(f"its tables would have more than {max_entry_count:,.0f} entries")
        padded = np.full((row_count, width), -1)
        padded[rows, slots] = nodes
        return cls(padded, value_counts)

    @classmethod
    def concatenate(cls, parts: Sequence[Scopes]) -> Scopes:
        """Return the scopes of the tables of all `parts`."""
        width = max(part.width for part in parts)
        padded = [np.hstack([part.nodes, np.full((len(part), width - part.width), -1)]) for part in parts]
        return cls(np.vstack(padded), parts[0].value_counts)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: np.ndarray) -> Scopes:
        return Scopes(self.nodes[rows], self.value_counts)

    @property
    def width(self) -> int:
        return self.nodes.shape[1]

    @cached_property
    def shapes(self) -> np.ndarray:
        return self.value_counts[self.nodes]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.shapes.prod(axis=1)

    @cached_property
    def strides(self) -> np.ndarray:
        """The distance between the entries of consecutive values of each node, or 0 for padding."""
        return self.shapes.cumprod(axis=1) // self.shapes * (self.nodes >= 0)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first entry of each table."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def entry_count(self) -> int:
        return int(self.sizes.sum())

    def group_by_shape(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the tables of each shape, and the value index of each node (row) at each of their entries (column)."""
        first, groups = find_distinct_rows(self.shapes)
        for group, row in enumerate(first):
            shape = self.shapes[row, :, None]
            yield np.flatnonzero(groups == group), np.arange(self.sizes[row]) // (shape.cumprod(0) // shape) % shape

    def project(self, subsets: Scopes, starts: np.ndarray) -> np.ndarray:
        """Return, for each entry, the entry with the same assignment in a table over a subset of its nodes.

        Parameters
        ----------
        subsets : Scopes
            One for each of these tables.
        starts : ndarray
            The first entry of each table of `subsets`.
        """
        strides = np.zeros(self.nodes.shape, int)
        for slot in range(subsets.width):
            strides += (self.nodes == subsets.nodes[:, slot, None]) * subsets.strides[:, slot, None]
        result = np.empty(self.entry_count, int)
        for rows, digits in self.group_by_shape():
            entries = starts[rows, None] + strides[rows] @ digits
            if rows.size == len(self):
                return entries.ravel()
            result[self.starts[rows, None] + np.arange(digits.shape[1])] = entries
        return result
