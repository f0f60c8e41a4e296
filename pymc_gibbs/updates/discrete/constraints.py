"""Finds the terms of a log density that tie discrete elements, so that a change of one alone can be impossible."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import find_nonlinear_subexpression, linearize
from pymc_gibbs.analysis.coloring import DensePatternError, compute_dependency_patterns
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, concat, const, gather, power, switch
from pymc_gibbs.ir.linear import Matrix
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import collect_statistics


@dataclass(frozen=True)
class Constraint:
    """A function in the log density that is minus infinity, or nearly so, at some values of discrete variables.

    Attributes
    ----------
    function, weight : Expr
        The term is the sum of their product.
    difference : Expr or None
        If the function enforces equalities, the difference of their two sides.
    is_strict : bool
        False for a narrow Normal, which permits a violation.
    """

    function: Expr
    weight: Expr
    difference: Expr | None = None
    is_strict: bool = True


class Nodes:
    """The elements of several discrete variables, as one state variable.

    Attributes
    ----------
    state : StateVariable
    packed : Expr
        The value of `state`, in terms of the variables.
    unpacked : dict
        The value of each variable, in terms of `state`.
    offsets : dict
        The index in `state` of each variable's first element.
    """

    def __init__(self, variables: Sequence[StateVariable]) -> None:
        sizes = [x.size for x in variables]
        bounds = min(x.lower for x in variables), max(x.upper for x in variables)
        self.state, self.packed = StateVariable("nodes", sum(sizes), bounds, True), concat(*variables, sizes=sizes)
        self.offsets = dict(zip(variables, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.unpacked = {x: gather(self.state, offset + np.arange(x.size)) for x, offset in self.offsets.items()}
        self.substitute = create_substitution(self.unpacked)

    def find_shared_rows(self, functions: Sequence[Expr]) -> Matrix:
        """Return the nodes (columns) of each row of `functions` that reads more than one."""
        try:
            patterns = compute_dependency_patterns(list(map(self.substitute, functions)), self.state)
        except DensePatternError:
            return Matrix(np.ones((1, self.state.size)))
        rows = sparse.vstack([Matrix((0, self.state.size)), *patterns], "csr")
        return rows[np.diff(rows.indptr) > 1]

    def linearize_equalities(self, constraints: Sequence[Constraint]) -> Matrix:
        """Return the matrix of the equalities that are linear in the nodes, with constant integer coefficients."""
        matrices = [Matrix((0, self.state.size))]
        for difference in filter(None, (constraint.difference for constraint in constraints)):
            if find_nonlinear_subexpression(difference, frozenset(self.offsets)) is None:
                terms = linearize(difference, difference.size, self.offsets)
                if len(terms) == 1 and terms[0].coefficient.op is const and terms[0].coefficient.size == 1:
                    matrices += [terms[0].matrix] if (terms[0].matrix.data % 1 == 0).all() else []
        return sparse.vstack(matrices, "csr")


def find_constraints(
    graph: FactorGraph, variables: Collection[StateVariable], only_strict: bool = False
) -> list[Constraint]:
    """Return the constraints on the discrete `variables`."""
    return match_constraints(graph.get_dependent_factors(variables), variables, only_strict)


def match_constraints(
    factors: Sequence[Factor], variables: Collection[StateVariable], only_strict: bool = False
) -> list[Constraint]:
    """Return the constraints that `factors` put on the discrete `variables`."""
    weights = collect_statistics(factors, variables).weights
    matches = (_match_constraint(function, weight, weights) for function, weight in weights.items())
    return [constraint for constraint in matches if constraint and (constraint.is_strict or not only_strict)]


def find_tied_variables(graph: FactorGraph, variables: Sequence[StateVariable]) -> list[StateVariable]:
    """Return those of the discrete `variables` whose every element is in a linear equality with another element."""
    nodes = Nodes(variables)
    equalities = nodes.linearize_equalities(find_constraints(graph, variables, only_strict=True))
    counts = np.bincount(equalities[np.diff(equalities.indptr) > 1].indices, minlength=nodes.state.size)
    return [x for x, offset in nodes.offsets.items() if counts[offset : offset + x.size].all()]


def _match_constraint(function: Expr, weight: Expr, weights: Mapping[Expr, Expr]) -> Constraint | None:
    if function.op is power and function.data["exponent"] == 2 and function.discrete:
        is_narrow = weight.upper <= -0.5 * config.MAX_CONSTRAINT_SCALE**-2
        return Constraint(function, weight, function.args[0], is_strict=False) if is_narrow else None
    if function.is_finite and weight.is_finite:
        return None
    is_selection = function.op is switch and function.args[2].upper == -math.inf
    if weight.lower > 0 and (is_selection or function.op in (f.require, f.log)):
        condition = function.args[0]
        is_two_sided = (
            condition.op is f.less_equal and weights.get(f.require(f.less_equal(*condition.args[::-1])), ZERO).lower > 0
        )
        if condition.op is f.equal or is_two_sided:
            return Constraint(function, weight, condition.args[0] - condition.args[1])
    return Constraint(function, weight)


def compute_lattice_basis(equalities: Matrix) -> Matrix:
    """Return a sparse basis, in the rows, of the integer vectors that `equalities` maps to zero.

    For each equality, Euclid's algorithm combines the basis vectors until only one violates it. That one is removed.
    If the vectors grow too dense or too long, the remaining equalities are ignored, which only enlarges the lattice.
    """
    node_count = equalities.shape[1]
    basis = {node: {node: 1} for node in range(node_count)}
    readers = {node: {node} for node in range(node_count)}  # the vectors that may have an entry at each node
    budget, max_entry = config.MAX_BASIS_OPERATIONS_PER_ENTRY * (equalities.nnz + node_count), 1
    for start, stop in itertools.pairwise(equalities.indptr):
        if budget < 0 or max_entry > config.MAX_BASIS_ENTRY:
            break
        products: dict[int, int] = defaultdict(int)
        for node, coefficient in zip(equalities.indices[start:stop].tolist(), equalities.data[start:stop], strict=True):
            for key in sorted(readers[node] & basis.keys()):
                products[key] += int(coefficient) * basis[key].get(node, 0)
            budget -= len(readers[node])
        while products := {key: product for key, product in products.items() if product}:
            pivot = min(products, key=lambda key: (abs(products[key]), len(basis[key])))
            if len(products) == 1:
                del basis[pivot]
                break
            for key in products.keys() - {pivot}:
                quotient, products[key] = divmod(products[key], products[pivot])
                for node, entry in basis[pivot].items():
                    basis[key][node] = basis[key].get(node, 0) - quotient * entry
                    readers[node].add(key)
                    budget, max_entry = budget - 1, max(max_entry, abs(basis[key][node]))
    entries = [(row, node, x) for row, vector in enumerate(basis.values()) for node, x in vector.items() if x]
    rows, nodes, values = np.array(entries, int).reshape(-1, 3).T
    return Matrix((values.astype(float), (rows, nodes)), (len(basis), node_count))
