"""Detection of variables that are jointly Gaussian conditional on all others."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from pymc_gibbs.analysis.affine import is_affine_node
from pymc_gibbs.ir.expr import Expr, StateVariable, multiply
from pymc_gibbs.ir.linear import Matrix
from pymc_gibbs.ir.op import REAL
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import NotApplicableError, describe_nonconjugacy, format_names
from pymc_gibbs.updates.gaussian.augmentation import GaussianForm, find_gaussian_form


def find_connected_components(
    items: Sequence[StateVariable], links: Iterable[Collection[StateVariable]]
) -> list[list[StateVariable]]:
    """Partition `items` into connected components, where each of `links` connects all the items in it."""
    indices = {item: k for k, item in enumerate(items)}
    linked = [sorted(indices[item] for item in link if item in indices) for link in links]
    edges = np.array([(link[0], other) for link in linked for other in link[1:]], int).reshape(-1, 2)
    graph = Matrix((np.ones(len(edges)), edges.T), shape=(len(items), len(items)))
    count, labels = csgraph.connected_components(graph, directed=False)
    components: list[list[StateVariable]] = [[] for _ in range(count)]
    for item, label in zip(items, labels, strict=True):
        components[label].append(item)
    return components


class GaussianAnalysis:
    """The factors of a graph as sums of squares, from which Gaussian blocks are formed.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    variables : iterable of StateVariable
        The variables that blocks may contain. Discrete, bounded and constrained ones are ignored.
    """

    def __init__(self, graph: FactorGraph, variables: Iterable[StateVariable]) -> None:
        self.graph = graph
        self.candidates = frozenset(
            u for u in variables if (u.lower, u.upper) == REAL and not u.discrete and u not in graph.constraints
        )
        self._forms: dict[Factor, GaussianForm | None] = {}
        self._constraints: dict[Factor, _BlockConstraints] = {}

    def get_form(self, factor: Factor) -> GaussianForm | None:
        """Return `factor` as a sum of squares, or None if it has no such form."""
        if factor not in self._forms:
            self._forms[factor] = find_gaussian_form(factor, self.candidates)
        return self._forms[factor]

    def get_forms(self, block: Collection[StateVariable]) -> dict[Factor, GaussianForm]:
        """Return the Gaussian form of each factor that depends on `block` and has one."""
        return {factor: form for factor in self.graph.get_dependent_factors(block) if (form := self.get_form(factor))}

    def get_exact_squares(self, factor: Factor, block: frozenset[StateVariable]) -> tuple[Factor, ...]:
        """Return `factor` as a concave sum of squares that is Gaussian in `block` with no augmentation, or ()."""
        form, constraints = self.get_form(factor), self._get_constraints(factor)
        if form is None or form.move or not block.isdisjoint(constraints.nongaussian):
            return ()
        operands = {pair for variable in block & factor.variables for pair in constraints.operands.get(variable, ())}
        is_affine = len(operands) == len({product for product, _ in operands})
        is_concave = factor.kind is FactorKind.SQUARE or all(square["weight"].lower >= 0 for square in form.squares)
        return form.squares if is_affine and is_concave else ()

    def check_gaussian(self, variable: StateVariable) -> None:
        """Raise `NotApplicableError` unless `variable` is Gaussian given the other and any auxiliary variables."""
        if variable not in self.candidates:
            raise NotApplicableError(f"{format_names([variable])} does not range over the whole real line")
        for factor in self.graph.get_dependent_factors([variable]):
            if variable in self._get_constraints(factor).nongaussian:
                raise NotApplicableError(describe_nonconjugacy(variable, factor))

    def find_blocks(self, variables: Sequence[StateVariable]) -> list[list[StateVariable]]:
        """Greedily partition `variables`, which pass `check_gaussian`, into connected, jointly Gaussian blocks."""
        groups: list[list[StateVariable]] = []
        operand_indices: dict[tuple[int, Expr], int] = {}  # the operand of a product that depends on a group
        for variable in variables:
            factors = self.graph.get_dependent_factors([variable])
            operands = [pair for factor in factors for pair in self._get_constraints(factor).operands.get(variable, ())]
            index = 0
            while any(operand_indices.get((index, product), k) != k for product, k in operands):
                index += 1
            if index == len(groups):
                groups.append([])
            groups[index].append(variable)
            operand_indices.update(((index, product), k) for product, k in operands)
        return [
            block
            for group in groups
            for block in find_connected_components(
                group, (f.variables for f in self.graph.get_dependent_factors(group))
            )
        ]

    def _get_constraints(self, factor: Factor) -> _BlockConstraints:
        if factor not in self._constraints:
            candidates = self.candidates & factor.variables
            self._constraints[factor] = _find_block_constraints(self.get_form(factor), candidates)
        return self._constraints[factor]


@dataclass(frozen=True)
class _BlockConstraints:
    """The restrictions that one factor imposes on Gaussian blocks."""

    nongaussian: frozenset[StateVariable]  # in no block
    # Each product that depends on a variable, and through which operand. A block may enter only one operand of each.
    operands: dict[StateVariable, list[tuple[Expr, int]]]


def _find_block_constraints(form: GaussianForm | None, candidates: frozenset[StateVariable]) -> _BlockConstraints:
    """Find the constraints of all `candidates` in one pass over the residuals of `form`."""
    if form is None:
        return _BlockConstraints(candidates, {})
    nongaussian, operands = set(form.frozen), defaultdict(list)
    for square in form.squares:
        nongaussian |= square.mask.variables | square["weight"].variables | square["slope"].variables
    residuals = [square[side] for square in form.squares for side in ("left", "right")]
    for x in walk(residuals, lambda y: (arg for arg in y.args if not arg.variables.isdisjoint(candidates))):
        if is_affine_node(x, candidates):
            continue
        nongaussian |= {u for u in x.variables & candidates if not is_affine_node(x, frozenset([u]))}
        for index, arg in enumerate(x.args if x.op is multiply else ()):
            for variable in arg.variables & candidates:
                operands[variable].append((x, index))
    return _BlockConstraints(frozenset(nongaussian), operands)
