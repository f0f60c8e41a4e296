"""Combines structurally equal expressions, as a Python loop builds them, into one vector expression."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import (
    Expr,
    StateVariable,
    add,
    combine_operands,
    concat,
    const,
    gather,
    get_concat_segments,
    multiply,
    take,
)
from pymc_gibbs.ir.linear import Matrix, linear
from pymc_gibbs.ir.traversal import postorder

type Selection = tuple[Expr, np.ndarray]  # the elements `expr[indices]`
type Layout = Mapping[StateVariable, tuple[StateVariable, int]]  # the vector that holds a variable, and its offset

_MAX_SIGNATURE_SIZE = 64
_MAX_NONLINEAR_DEPTH = 24  # which bounds the recursion of `Stacker.stack`


def get_affine_operands(x: Expr) -> Sequence[Expr] | None:
    """Return the operands of which `x` is a constant affine map, or None if it is not one."""
    if x.op in (const, add, gather, linear) or (x.op is concat and len(x.args) < config.MIN_VECTORIZED_COUNT):
        return x.args
    if x.op is multiply and x.args[0].op is const:
        return [combine_operands(x, x.args[1:])]
    return None


def get_children(x: Expr) -> Sequence[Expr]:
    """Return the operands of `x`, with the nonconstant factors of a constant multiple as one operand."""
    return get_affine_operands(x) or x.args


def group_by[Item](items: Iterable[tuple[Hashable, Item]]) -> list[list[Item]]:
    """Return the items with equal keys, from (key, item) pairs, in order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for key, item in items:
        groups.setdefault(key, []).append(item)
    return list(groups.values())


@dataclass(frozen=True)
class Structure:
    """An expression as an affine map of atoms, without its constants and sizes.

    An atom is a state variable, a nonlinear function, or an expression that is too large to decompose.
    """

    signature: frozenset[int]  # the classes of the atoms
    term_count: int = 1  # an upper bound for one element
    depth: int = 0  # of nested nonlinear functions
    is_affine: bool = False


class StructureTable:
    """Computes the `Structure` of expressions, once for each node.

    Parameters
    ----------
    labels : mapping from StateVariable to hashable
        Variables with equal labels are in one class. A variable without a label is in its own.
    max_term_count : int
        An affine map with more terms is an atom, so that decomposing a DAG takes polynomial time.
    """

    def __init__(self, labels: Mapping[StateVariable, Hashable], max_term_count: int) -> None:
        self._labels, self._max_term_count = labels, max_term_count
        self._classes: dict[Hashable, frozenset[int]] = {}
        self._structures: dict[Expr, Structure] = {}

    def __getitem__(self, root: Expr) -> Structure:
        if root not in self._structures:
            for x in postorder([root], lambda y: (z for z in get_children(y) if z not in self._structures)):
                self._structures[x] = self._compute_structure(x)
        return self._structures[root]

    def _get_class(self, key: Hashable) -> frozenset[int]:
        return self._classes.setdefault(key, frozenset([len(self._classes)]))

    def _compute_structure(self, x: Expr) -> Structure:
        if isinstance(x, StateVariable):
            return Structure(self._get_class(self._labels.get(x, x)))
        operands = [self._structures[child] for child in get_children(x)]
        depth = max((operand.depth for operand in operands), default=0)
        signatures = [operand.signature for operand in operands]
        if get_affine_operands(x) is not None:
            signature = frozenset[int]().union(*signatures)
            term_count = sum(operand.term_count for operand in operands)
            term_count *= int(np.diff(x.data["matrix"].indptr).max()) if x.op is linear else 1
            if len(signature) <= _MAX_SIGNATURE_SIZE and term_count <= self._max_term_count:
                return Structure(signature, term_count, depth, is_affine=True)
        elif depth < _MAX_NONLINEAR_DEPTH and x.op.is_pointwise:
            return Structure(self._get_class((x.op, *x.data.values(), *signatures)), depth=depth + 1)
        elif depth < _MAX_NONLINEAR_DEPTH and x.op is take:
            source, index = x.args
            is_in_range = index.lower >= 0 and index.upper < source.size  # otherwise it could read an adjacent source
            source_key = signatures[0] if is_in_range else source
            return Structure(self._get_class((take, source_key, signatures[1])), depth=depth + 1)
        return Structure(self._get_class(x), depth=depth)


@dataclass(frozen=True)
class _Term:
    """Adds `weights * expr[indices]` to the `rows` of a result."""

    expr: Expr
    indices: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


class Stacker:
    """Rewrites expressions in terms of merged state variables, and stacks them.

    Parameters
    ----------
    layout : mapping from StateVariable to (StateVariable, int)
        For each merged variable, the vector that replaces it and its offset there.
    max_term_count : int
        See `StructureTable`.
    """

    def __init__(self, layout: Layout, max_term_count: int) -> None:
        self._layout, self._merged = layout, frozenset(layout)
        self.structures = StructureTable({x: vector for x, (vector, _) in layout.items()}, max_term_count)
        self._stacks: dict[Hashable, Expr] = {}
        self._rewritten: dict[Expr, Expr] = {
            x: gather(vector, offset + np.arange(x.size)) for x, (vector, offset) in layout.items()
        }

    def rewrite(self, root: Expr) -> Expr:
        """Return `root` in terms of the merged variables, with its long sums and concatenations vectorized."""

        def needs_rewrite(x: Expr) -> bool:
            return x not in self._rewritten and (_is_long(x) or not x.variables.isdisjoint(self._merged))

        def is_long_sum(x: Expr) -> bool:
            return len(x.variables) >= config.MIN_VECTORIZED_COUNT and self.structures[x].is_affine

        def get_dependencies(x: Expr) -> Iterable[Expr]:
            return () if is_long_sum(x) or _is_long(x) else filter(needs_rewrite, x.args)

        for x in postorder(filter(needs_rewrite, [root]), get_dependencies):
            if _is_long(x):
                self._rewritten[x] = self._rewrite_concat(x)
            elif is_long_sum(x):
                self._rewritten[x] = self._stack_affine([(x, np.arange(x.size))])
            else:
                self._rewritten[x] = x.op(*(self._rewritten.get(arg, arg) for arg in x.args), **x.data)
        return self._rewritten.get(root, root)

    def stack(self, exprs: Sequence[Expr], lengths: Sequence[int]) -> Expr:
        """Return the concatenation of `exprs`, each broadcast to its length, in terms of the merged variables."""
        return self._stack_selections([(x, np.arange(length)) for x, length in zip(exprs, lengths, strict=True)])

    def _rewrite_concat(self, x: Expr) -> Expr:
        pieces, positions = [], []
        for group in group_by((self.structures[s[0]].signature, s) for s in get_concat_segments(x)):
            for segments in [group] if len(group) >= config.MIN_VECTORIZED_COUNT else ([s] for s in group):
                pieces.append(self.stack([s[0] for s in segments], [stop - start for _, start, stop in segments]))
                positions.append(np.concatenate([np.arange(start, stop) for _, start, stop in segments]))
        return gather(concat(*pieces, sizes=list(map(len, positions))), np.argsort(np.concatenate(positions)))

    def _stack_selections(self, selections: Sequence[Selection]) -> Expr:
        first = selections[0][0]
        if all(x is first for x, _ in selections):
            return gather(self.rewrite(first), np.concatenate([indices for _, indices in selections]))
        key = tuple((x, indices.tobytes()) for x, indices in selections)
        if key not in self._stacks:
            self._stacks[key] = self._stack_affine(selections)
        return self._stacks[key]

    def _stack_affine(self, selections: Sequence[Selection]) -> Expr:
        """Decompose the selections into atoms, stack the atoms of each class, and map those to the rows."""
        stops = np.cumsum([indices.size for _, indices in selections])
        pending = [
            _Term(x, indices, np.arange(stop - indices.size, stop), np.ones(indices.size))
            for (x, indices), stop in zip(selections, stops, strict=True)
        ][::-1]
        offset, atoms = np.zeros(stops[-1]), []
        with np.errstate(all="ignore"):
            while pending:
                term = pending.pop()
                x, indices = term.expr, term.indices if term.expr.size > 1 else np.zeros_like(term.indices)
                if x.op is const:
                    np.add.at(offset, term.rows, term.weights * x.value[indices])
                elif (structure := self.structures[x]).is_affine:
                    pending += [t for t in _expand_term(x, indices, term.rows, term.weights) if t.rows.size][::-1]
                else:
                    atoms.append((structure.signature, _Term(x, indices, term.rows, term.weights)))
        return add(const(offset), *(self._sum_atoms(terms, offset.size) for terms in group_by(atoms)))

    def _sum_atoms(self, terms: Sequence[_Term], row_count: int) -> Expr:
        vector, columns = self._stack_atoms(terms)
        rows, weights = np.concatenate([t.rows for t in terms]), np.concatenate([t.weights for t in terms])
        is_selection = np.bincount(rows).max() == 1
        if is_selection and (rows.size == row_count or not vector.is_finite):  # this keeps the bounds of `vector`
            indices, coefficients = np.zeros(row_count, int), np.zeros(row_count)
            indices[rows], coefficients[rows] = columns, weights
            return const(coefficients) * gather(vector, indices)
        columns = columns if vector.size > 1 else np.zeros_like(columns)
        return linear(vector, Matrix((weights, (rows, columns)), shape=(row_count, vector.size)))

    def _stack_atoms(self, terms: Sequence[_Term]) -> tuple[Expr, np.ndarray]:
        """Return a vector with the elements that `terms` read, once each, and the position of each index in it."""
        first = terms[0].expr
        if isinstance(first, StateVariable) and first in self._layout:
            offsets = (self._layout[term.expr][1] for term in terms)  # type: ignore[index]
            return self._layout[first][0], np.concatenate([t.indices + k for t, k in zip(terms, offsets, strict=True)])
        if all(term.expr is first for term in terms):
            return self.rewrite(first), np.concatenate([term.indices for term in terms])
        groups = group_by((term.expr, term) for term in terms)
        used = {group[0].expr: np.unique(np.concatenate([term.indices for term in group])) for group in groups}
        starts = dict(zip(used, np.cumsum([0, *map(len, used.values())]), strict=False))
        positions = [starts[term.expr] + np.searchsorted(used[term.expr], term.indices) for term in terms]
        if first.op is take:
            return self._stack_takes(used), np.concatenate(positions)
        operands = (
            self._stack_selections([(x.args[index], indices) for x, indices in used.items()])
            for index in range(len(first.args))
        )
        return first.op(*operands, **first.data), np.concatenate(positions)

    def _stack_takes(self, used: Mapping[Expr, np.ndarray]) -> Expr:
        sources = list(dict.fromkeys(x.args[0] for x in used))
        sizes = [source.size for source in sources]
        starts = dict(zip(sources, np.cumsum([0, *sizes]), strict=False))
        offsets = np.concatenate([np.full(indices.size, starts[x.args[0]]) for x, indices in used.items()])
        index = self._stack_selections([(x.args[1], indices) for x, indices in used.items()])
        return take(self.stack(sources, sizes), index + offsets)


def _is_long(x: Expr) -> bool:
    return x.op is concat and len(x.args) >= config.MIN_VECTORIZED_COUNT


def _expand_term(x: Expr, indices: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Iterator[_Term]:
    """Yield the terms in the operands of the affine map `x`. A term with a zero weight is zero, and is dropped."""
    if x.op is add:
        yield from (_Term(operand, indices, rows, weights) for operand in x.args)
    elif x.op is gather:
        yield _Term(x.args[0], x.data["index"][indices], rows, weights)
    elif x.op is linear:
        entries = x.data["matrix"][indices].tocoo()
        yield _Term(x.args[0], entries.col.astype(int), rows[entries.row], weights[entries.row] * entries.data)
    elif x.op is concat:
        for segment, start, stop in get_concat_segments(x):
            mask = (start <= indices) & (indices < stop)
            yield _Term(segment, indices[mask] - start, rows[mask], weights[mask])
    else:
        weights = weights * np.broadcast_to(x.args[0].value, x.size)[indices]
        mask = weights != 0
        yield _Term(get_children(x)[0], indices[mask], rows[mask], weights[mask])
