"""The matrix of an expression that is affine in some variables."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import (
    ONE,
    Expr,
    StateVariable,
    add,
    broadcast_constant,
    concat,
    const,
    decompose_index,
    gather,
    get_operand_lengths,
    multiply,
    split_product,
    switch,
    take,
)
from pymc_gibbs.ir.functions import equal, logical_not
from pymc_gibbs.ir.linalg import Product, matmul
from pymc_gibbs.ir.linear import (
    Matrix,
    build_selection_matrix,
    convert_to_sparse,
    cumsum,
    linear,
    scale_matrix,
)
from pymc_gibbs.ir.op import MatrixMap
from pymc_gibbs.ir.traversal import fold, walk

type _AffineForm = tuple[list[Expr], Matrix]  # the atom `ONE` has the column of the offset


@dataclass(frozen=True)
class LinearTerm:
    """The map x ↦ `matrix` @ (`coefficient` · x[`columns`]), in which only the coefficient changes at run time."""

    matrix: Matrix
    coefficient: Expr
    columns: np.ndarray
    case: tuple[Expr, int] | None = None  # (label, k), if a row is zero unless its label is k

    def excludes(self, other: LinearTerm) -> bool:
        """Return whether no row is nonzero in both terms."""
        return bool(self.case and other.case and self.case[0] is other.case[0] and self.case[1] != other.case[1])

    def find_used_columns(self) -> np.ndarray:
        """Return the columns that the map reads, in ascending order."""
        return np.flatnonzero(np.bincount(self.columns[self.matrix.indices]))

    def build_dense_matrix(self) -> tuple[Expr, np.ndarray]:
        """Return the row-major matrix of the map in its used columns, and those columns."""
        entries, columns = self.matrix.tocoo(), self.find_used_columns()
        cells = entries.row.astype(np.int64) * columns.size + np.searchsorted(columns, self.columns[entries.col])
        shape = (self.matrix.shape[0] * columns.size, self.columns.size)
        return linear(self.coefficient, Matrix((entries.data, (cells, entries.col)), shape=shape)), columns

    def change_basis(self, basis: Matrix) -> LinearTerm:
        """Return the same map as a function of u, where x = `basis` @ u."""
        entries = basis[self.columns].tocoo()
        embedding = build_selection_matrix(entries.row, self.columns.size, entries.data).T.tocsr()
        return LinearTerm(
            Matrix(self.matrix @ embedding), gather(self.coefficient, entries.row), entries.col, self.case
        )


def merge_terms(terms: list[LinearTerm], column_count: int) -> list[LinearTerm]:
    """Return the same map with one term, over all `column_count` columns, for each scalar coefficient."""
    sums: dict[Expr, Matrix] = {}
    for term in terms:
        if term.coefficient.size == 1:
            entries = (term.matrix.data.copy(), term.columns[term.matrix.indices], term.matrix.indptr.copy())
            matrix = Matrix(entries, shape=(term.matrix.shape[0], column_count))
            matrix.sum_duplicates()
            sums[term.coefficient] = sums[term.coefficient] + matrix if term.coefficient in sums else matrix
    for matrix in sums.values():
        matrix.eliminate_zeros()
    scalar = [LinearTerm(matrix, coefficient, np.arange(column_count)) for coefficient, matrix in sums.items()]
    return [term for term in scalar + [term for term in terms if term.coefficient.size > 1] if term.matrix.nnz]


def is_affine_node(x: Expr, variables: frozenset[StateVariable]) -> bool:
    """Return whether `x` is affine in its operands that read `variables`, with a Jacobian within the size limits."""
    dependent = [k for k, arg in enumerate(x.args) if not arg.variables.isdisjoint(variables)]
    if not dependent or not set(dependent).isdisjoint(x.op.control_operands):
        return not dependent
    if x.op is take:
        label = decompose_index(x.args[1])[2]
        count = label.upper - label.lower + 1
        return count <= config.MAX_LINEARIZED_INDEX_VALUES and count * x.size < config.MAX_LINEARIZED_ENTRIES
    if x.op is cumsum:
        return x.size * x.data["length"] < config.MAX_LINEARIZED_ENTRIES
    if x.op is multiply:
        return len(dependent) == 1
    if x.op is matmul:  # in one vector. A product of matrices has a Kronecker product as its Jacobian.
        shape = x.data["shape"]
        column_count = max(shape.inner_length, sum(u.size for u in x.args[1].variables & variables))
        is_small = max(x.size, shape.inner_length) * column_count < config.MAX_LINEARIZED_ENTRIES
        return dependent == [1] and x.size == shape.row_count and is_small
    return x.op is switch or x.op.pushforward is not None


def find_nonlinear_subexpression(x: Expr, variables: frozenset[StateVariable]) -> Expr | None:
    """Return the first subexpression that keeps `x` from being affine in `variables`, or None if it is affine."""
    nodes = walk([x], lambda y: (arg for arg in y.args if not arg.variables.isdisjoint(variables)))
    return next((y for y in nodes if not is_affine_node(y, variables)), None)


def linearize(x: Expr, row_count: int, offsets: Mapping[Any, int]) -> list[LinearTerm]:
    """Return the linear part of an affine expression.

    Parameters
    ----------
    x : Expr
        One for which `find_nonlinear_subexpression` returns None.
    row_count : int
        The length to which `x` is broadcast.
    offsets : mapping from StateVariable to int
        The first column of each variable.

    Returns
    -------
    list of LinearTerm
    """
    column_count = sum(variable.size for variable in offsets)

    def get_children(y: Expr) -> Sequence[Expr]:
        return () if offsets.keys().isdisjoint(y.variables) else y.args

    def combine(y: Expr, results: list[list[LinearTerm]]) -> list[LinearTerm]:
        if y in offsets:
            return [LinearTerm(build_selection_matrix(np.arange(y.size), y.size), ONE, offsets[y] + np.arange(y.size))]
        if not any(results):
            return []
        operands = list(map(_broadcast_terms, results, get_operand_lengths(y), strict=True))
        if y.op is multiply:
            dependent = next(k for k, terms in enumerate(operands) if terms)
            return _scale_terms(operands[dependent], multiply(*y.args[:dependent], *y.args[dependent + 1 :]))
        if y.op is take:
            return _expand_take(y, operands[0])
        if y.op is matmul:
            return [_multiply_term(y.args[0], y.data["shape"], term) for term in merge_terms(operands[1], column_count)]
        if y.op is switch:
            terms = _scale_terms(operands[1], y.args[0]) + _scale_terms(operands[2], logical_not(y.args[0]))
        else:
            assert y.op.pushforward is not None
            terms = [
                term if y.op is add else replace(term, matrix=apply_jacobian(term.matrix), case=None)
                for operand, apply_jacobian in zip(operands, y.op.pushforward(y), strict=True)
                for term in operand
            ]
        # A recurrence would otherwise double the list at each step.
        return merge_terms(terms, column_count) if len(terms) > config.MAX_FLATTENED_OPERANDS else terms

    return merge_terms(_broadcast_terms(fold([x], get_children, combine)[0], row_count), column_count)


def _broadcast_terms(terms: list[LinearTerm], row_count: int) -> list[LinearTerm]:
    return _select_rows(terms, np.zeros(row_count, int)) if terms and terms[0].matrix.shape[0] != row_count else terms


def _select_rows(terms: list[LinearTerm], index: np.ndarray) -> list[LinearTerm]:
    return [replace(term, matrix=term.matrix[index], case=None) for term in terms]


def _scale_terms(terms: list[LinearTerm], factor: Expr) -> list[LinearTerm]:
    """Return the terms with each row multiplied by `factor`."""
    constant, scalars, vectors = split_product(factor)
    results = []
    for term in terms:
        matrix = scale_matrix(term.matrix, rows=broadcast_constant(constant, term.matrix.shape[0]))
        coefficient, columns = multiply(term.coefficient, *scalars), term.columns
        if vectors:  # each entry now has a coefficient of its own
            matrix.eliminate_zeros()
            entries = matrix.tocoo()
            coefficient = gather(coefficient, entries.col) * gather(multiply(*vectors), entries.row)
            columns = columns[entries.col]
            matrix = Matrix((matrix.data, np.arange(matrix.nnz), matrix.indptr), shape=(matrix.shape[0], matrix.nnz))
        results.append(LinearTerm(matrix, coefficient, columns, term.case))
    return results


def _multiply_term(matrix: Expr, shape: Product, term: LinearTerm) -> LinearTerm:
    """Return `term` multiplied by a run-time `matrix`, with a coefficient for each entry of the product."""
    entries, row_count = term.matrix.tocoo(), shape.row_count
    rows = np.arange(row_count)[:, None]
    if entries.nnz <= shape.inner_length:  # each entry selects a column of `matrix`
        index = entries.row * row_count + rows if shape.transpose_left else rows * shape.inner_length + entries.row
        columns, scales = term.columns[entries.col], np.tile(entries.data, row_count)
        product = gather(matrix, index) * gather(term.coefficient, np.tile(entries.col, row_count)) * scales
    else:
        right, columns = term.build_dense_matrix()
        product = matmul(matrix, right, shape._replace(column_count=columns.size, transpose_right=False))
    sums = build_selection_matrix(rows.repeat(columns.size), row_count).T.tocsr()
    return LinearTerm(sums, product, np.tile(columns, row_count))


def _expand_take(selection: Expr, source: list[LinearTerm]) -> list[LinearTerm]:
    """Return the terms of `x[z]`, as the sum over k of `(z == k) * x[k]`, from those of x."""
    base, stride, label = decompose_index(selection.args[1])
    results = []
    for k in range(int(label.lower), int(label.upper) + 1):
        index = np.broadcast_to(base + stride * k, selection.size)
        valid = (index >= 0) & (index < selection.args[0].size)
        terms = _scale_terms(_select_rows(source, index * valid), equal(label, const(k)) * valid)
        results += [replace(term, case=(label, k)) for term in terms]
    return results


def _split_affine_node(x: Expr) -> tuple[Sequence[Expr], Sequence[int], Callable[[], Sequence[MatrixMap]]] | None:
    """Return operands, their lengths and their Jacobians, if `x` is a constant linear map of them."""
    if x.op is multiply and x.args[0].op is const:
        weights = broadcast_constant(x.args[0], x.size)
        return [multiply(*x.args[1:])], [x.size], lambda: [functools.partial(scale_matrix, rows=weights)]
    node, operands = x, x.args
    if x.op is multiply and x.args[0].size == x.args[-2].size == 1 and x.args[-1].op in (gather, linear):
        node = x.args[-1]  # s * y[i] has the shorter atom s * y
        operands = (multiply(*x.args[:-1], node.args[0]),)
    if node.op.pushforward is None or node.op is cumsum:
        return None
    return operands, get_operand_lengths(node), functools.partial(node.op.pushforward, node)


def compute_affine_form(x: Expr, row_count: int) -> tuple[list[Expr], Matrix, np.ndarray]:
    """Write `x` as `matrix @ concat(*atoms) + offset`, where the atoms are its nonlinear subexpressions and variables.

    Parameters
    ----------
    x : Expr
    row_count : int
        The length to which `x` is broadcast.

    Returns
    -------
    atoms : list of Expr
    matrix : csr_array
    offset : ndarray
    """
    split_node = functools.cache(_split_affine_node)

    def broadcast_rows(matrix: Matrix, length: int) -> Matrix:
        return matrix if matrix.shape[0] == length else matrix[np.zeros(length, int)]

    def combine(y: Expr, results: list[_AffineForm]) -> _AffineForm:
        if y.op is const:
            return [ONE], convert_to_sparse(y.value[:, None])
        if (split := split_node(y)) is None:
            return [y], build_selection_matrix(np.arange(y.size), y.size)
        matrices = (
            broadcast_rows(apply_jacobian(broadcast_rows(matrix, length)), y.size)
            for (_, matrix), length, apply_jacobian in zip(results, split[1], split[2](), strict=True)
        )
        return _add_affine_forms([atoms for atoms, _ in results], matrices, y.size)

    ((atoms, matrix),) = fold([x], lambda y: (split_node(y) or [()])[0], combine)
    matrix = broadcast_rows(matrix, row_count)
    is_offset = np.repeat([atom is ONE for atom in atoms], [atom.size for atom in atoms])
    offset = matrix[:, is_offset].sum(axis=1)
    return [atom for atom in atoms if atom is not ONE], matrix[:, ~is_offset], offset


def _add_affine_forms(atom_lists: list[list[Expr]], matrices: Iterator[Matrix], row_count: int) -> _AffineForm:
    """Return the sum of matrices whose columns are those of each list of atoms, over the union of the atoms."""
    if len(atom_lists) == 1:
        return atom_lists[0], next(matrices)
    atoms = list(dict.fromkeys(itertools.chain(*atom_lists)))
    starts = dict(zip(atoms, itertools.accumulate((atom.size for atom in atoms), initial=0), strict=False))
    entries = []
    for own_atoms, matrix in zip(atom_lists, matrices, strict=True):
        sizes, coordinates = np.array([atom.size for atom in own_atoms]), matrix.tocoo()
        shifts = np.repeat([starts[atom] for atom in own_atoms] - (sizes.cumsum() - sizes), sizes)
        entries.append((coordinates.data, coordinates.row, coordinates.col + shifts[coordinates.col]))
    data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return atoms, Matrix((data, (rows, columns)), shape=(row_count, sum(atom.size for atom in atoms)))


def build_affine_expression(atoms: list[Expr], matrix: Matrix, offset: np.ndarray) -> Expr:
    """Return the expression whose `compute_affine_form` is `atoms`, `matrix` and `offset`."""
    return const(offset) + linear(concat(*atoms, sizes=[atom.size for atom in atoms]), matrix)
