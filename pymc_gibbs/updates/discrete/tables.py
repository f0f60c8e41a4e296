"""Rewrites a log density as tables, with an entry for each assignment of the discrete elements that a row reads.

The entries are expressions of the other variables. Whatever depends on discrete values alone becomes a constant.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import (
    Expr,
    StateVariable,
    add,
    broadcast_constant,
    concat,
    const,
    gather,
    get_operand_lengths,
    switch,
    take,
)
from pymc_gibbs.ir.formatting import format_expression
from pymc_gibbs.ir.linear import Matrix, linear
from pymc_gibbs.ir.traversal import create_substitution, fold
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.discrete.scopes import Scopes, find_distinct_rows

type Supports = Mapping[StateVariable, range]


@dataclass(frozen=True, eq=False)
class Tables:
    """Consecutive tables: their scopes, and the expression of all their entries."""

    scopes: Scopes
    entries: Expr

    def locate(self, rows: np.ndarray, supersets: Scopes) -> np.ndarray:
        """Return, for each entry of `supersets`, the entry with the same assignment in its table of `rows`."""
        return supersets.project(self.scopes[rows], self.scopes.starts[rows])

    def select(self, rows: np.ndarray, supersets: Scopes) -> Expr:
        """Return the tables `rows`, broadcast to the layout of `supersets`."""
        return self.entries if self.entries.size == 1 else gather(self.entries, self.locate(rows, supersets))


class Tabulator:
    """Tabulates expressions from the leaves up: each element of each operator gets a table.

    Parameters
    ----------
    supports : mapping from StateVariable to range
        The values of each variable. Their elements are numbered consecutively, in this order.
    max_entry_count : float
        The limit on the entries of one operator's tables.
    """

    def __init__(self, supports: Supports, max_entry_count: float) -> None:
        self._supports, self._max_entry_count = supports, max_entry_count
        self._variables, sizes = frozenset(supports), [x.size for x in supports]
        self.nodes = dict(zip(supports, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
        self.value_counts = np.append(np.repeat([len(values) for values in supports.values()], sizes), 1)

    def tabulate_sum(self, weights: Mapping[Expr, Expr]) -> list[Tables]:
        """Return Σ `weights[f]` · f as one table for each distinct scope, with one `Tables` for each shape.

        Raises
        ------
        NotApplicableError
            If the tables are too large, or an operator has no rule.
        """
        terms = fold(list(weights), lambda x: () if x.variables.isdisjoint(self._variables) else x.args, self._tabulate)
        all_scopes = Scopes.concatenate([term.scopes for term in terms])
        first, groups = find_distinct_rows(all_scopes.nodes)
        distinct = all_scopes[first]
        term_groups = np.split(groups, np.cumsum([len(term.scopes) for term in terms])[:-1])
        weighted = [
            term.entries
            * (gather(weight, np.arange(weight.size).repeat(term.scopes.sizes)) if weight.size > 1 else weight)
            for term, weight in zip(terms, weights.values(), strict=True)
        ]
        results = []
        for members, digits in distinct.group_by_shape():
            offsets, summands = np.arange(digits.shape[1]), []
            starts = np.full(len(distinct), -1)
            starts[members] = offsets.size * np.arange(members.size)
            for term, entries, term_group in zip(terms, weighted, term_groups, strict=True):
                if (rows := np.flatnonzero(starts[term_group] >= 0)).size:
                    targets, sources = (
                        x[:, None] + offsets for x in (starts[term_group[rows]], term.scopes.starts[rows])
                    )
                    shape = (members.size * offsets.size, term.scopes.entry_count)
                    summands.append(
                        linear(entries, Matrix((np.ones(targets.size), (targets.ravel(), sources.ravel())), shape))
                    )
            results.append(Tables(distinct[members], add(*summands)))
        return results

    def _tabulate(self, x: Expr, operands: list[Tables]) -> Tables:
        if isinstance(x, StateVariable) and x in self._supports:
            return Tables(Scopes(self.nodes[x][:, None], self.value_counts), const(np.tile(self._supports[x], x.size)))
        if not operands:
            return Tables(Scopes(np.zeros((x.size, 0), int), self.value_counts), x)
        if x.op.is_pointwise:
            return self._tabulate_pointwise(x, operands)
        if x.op is gather:
            return self._select_rows(operands[0], x.data["index"])
        if x.op is concat:
            rows = (np.arange(length) % arg.size for arg, length in zip(x.args, get_operand_lengths(x), strict=True))
            parts = list(map(self._select_rows, operands, rows, strict=True))
            entries = concat(*(part.entries for part in parts), sizes=[part.scopes.entry_count for part in parts])
            return Tables(Scopes.concatenate([part.scopes for part in parts]), entries)
        if x.op is linear:
            return self._tabulate_linear(x.data["matrix"].tocoo(), operands[0])
        if x.op is take and not operands[0].scopes.width:
            return Tables(operands[1].scopes, take(x.args[0], operands[1].entries))
        if x.op is take and operands[1].entries.op is const:
            return self._tabulate_lookup(*operands)
        return self._tabulate_by_substitution(x)

    def _unite(self, row_count: int, parts: Sequence[tuple[np.ndarray, Scopes]]) -> Scopes:
        """Return the scopes in which table `rows[k]` has the nodes of `scopes[k]`, for each pair in `parts`."""
        rows = np.concatenate([rows.repeat(scopes.width) for rows, scopes in parts])
        nodes = np.concatenate([scopes.nodes.ravel() for _, scopes in parts])
        return Scopes.from_pairs(rows, nodes, row_count, self.value_counts, self._max_entry_count)

    def _check_size(self, scopes: Scopes) -> Scopes:
        if scopes.entry_count > self._max_entry_count:
            raise NotApplicableError(f"its tables would have more than {self._max_entry_count:,.0f} entries")
        return scopes

    def _select_rows(self, source: Tables, rows: np.ndarray) -> Tables:
        scopes = self._check_size(source.scopes[rows])
        return Tables(scopes, source.select(rows, scopes))

    def _tabulate_pointwise(self, x: Expr, operands: list[Tables]) -> Tables:
        rows = np.arange(x.size)
        sources = [(operand, rows % len(operand.scopes)) for operand in operands]
        scopes = max((operand.scopes for operand in operands), key=lambda scopes: scopes.width)
        if len(scopes) < x.size or any(operand.scopes.width and operand.scopes is not scopes for operand in operands):
            scopes = self._unite(x.size, [(rows, operand.scopes[index]) for operand, index in sources])

        def expand(operand: Tables, index: np.ndarray) -> Expr:
            return operand.entries if operand.scopes is scopes else operand.select(index, scopes)

        if x.op is switch and (condition := expand(*sources[0])).op is const:
            # As a selection from the branches, it commutes with elementwise functions and folds into sums.
            sizes = [operand.scopes.entry_count for operand in operands[1:]]
            if_true, if_false = (operand.locate(index, scopes) for operand, index in sources[1:])
            branches = concat(operands[1].entries, operands[2].entries, sizes=sizes)
            return Tables(scopes, gather(branches, np.where(condition.value, if_true, sizes[0] + if_false)))
        return Tables(scopes, x.op(*(expand(*source) for source in sources), **x.data))

    def _tabulate_linear(self, matrix: Matrix, source: Tables) -> Tables:
        rows, columns = (index.astype(int) for index in matrix.coords)
        scopes = self._unite(matrix.shape[0], [(rows, source.scopes[columns])])
        products = self._check_size(scopes[rows])
        indices = products.project(products, scopes.starts[rows]), source.locate(columns, products)
        shape = (scopes.entry_count, source.scopes.entry_count)
        return Tables(scopes, linear(source.entries, Matrix((matrix.data.repeat(products.sizes), indices), shape)))

    def _tabulate_lookup(self, source: Tables, index: Tables) -> Tables:
        """Tabulate `source[index]`, where both depend on nodes. A row reads each element that its index can select."""
        row_count, source_count = len(index.scopes), len(source.scopes)
        selected = broadcast_constant(index.entries, index.scopes.entry_count)
        is_valid = (selected >= 0) & (selected < source_count)
        selected, all_rows = np.where(is_valid, selected, 0).astype(int), np.arange(row_count)
        keys = all_rows.repeat(index.scopes.sizes) * source_count + selected
        rows, columns = np.divmod(np.unique(keys[is_valid]), source_count)
        scopes = self._unite(row_count, [(all_rows, index.scopes), (rows, source.scopes[columns])])
        index_entries = index.locate(all_rows, scopes)
        candidates = self._check_size(scopes[rows])
        targets = candidates.project(candidates, scopes.starts[rows])
        is_selected = selected[index_entries[targets]] == columns.repeat(candidates.sizes)
        positions = np.zeros(scopes.entry_count, int)
        positions[targets[is_selected]] = source.locate(columns, candidates)[is_selected]
        return Tables(scopes, gather(source.entries, positions) + np.where(is_valid[index_entries], 0.0, math.nan))

    def _tabulate_by_substitution(self, x: Expr) -> Tables:
        """Tabulate any operator, as if each of its elements read all elements of its variables."""
        variables = [u for u in self._supports if u in x.variables]
        log_count = sum(u.size * math.log(len(self._supports[u])) for u in variables)
        if log_count > math.log(config.MAX_SUBSTITUTED_ASSIGNMENTS):
            raise NotApplicableError(f"`{format_expression(x, 2)}` reads too many discrete elements")
        scope = Scopes(np.concatenate([self.nodes[u] for u in variables])[None], self.value_counts)
        scopes, ((_, digits),) = self._check_size(scope[np.zeros(x.size, int)]), scope.group_by_shape()
        cases = []
        for assignment in digits.T:
            parts = zip(variables, np.split(assignment, np.cumsum([u.size for u in variables])), strict=False)
            cases.append(create_substitution({u: const(self._supports[u].start + part) for u, part in parts})(x))
        by_assignment = concat(*cases, sizes=[x.size] * len(cases))
        return Tables(scopes, gather(by_assignment, np.arange(scopes.entry_count).reshape(-1, x.size).T))
