"""Metropolis moves along the ridges of a product U Vᵀ of two free matrices.

For any invertible A, the pair U A and V A⁻ᵀ has the same product, so only the priors tell such pairs apart. Draws of U
given V and of V given U cross that ridge in small steps. These moves propose A, and evaluate the priors alone. A is a
random reflection, which an isotropic prior always accepts, or else it rescales one column or adds to it a multiple of
another. The map of n rows of U and m rows of V has the Jacobian det(A)ⁿ⁻ᵐ.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import Expr, StateVariable, concat, const, gather, multiply, split_product, switch
from pymc_gibbs.ir.functions import equal, expm1, floor, less, require
from pymc_gibbs.ir.linalg import Product, matmul, transpose
from pymc_gibbs.ir.linear import linear, reduce_sum
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Move, NotApplicableError, Update, UpdateKind, collect_statistics, format_names
from pymc_gibbs.updates.slice import find_callback_fallback
from pymc_gibbs.updates.symmetry import emit_attempts


@dataclass(frozen=True, eq=False)
class BilinearProduct:
    """An expression whose elements are each a constant times the inner product of a row of U and a row of V.

    Attributes
    ----------
    node : Expr
    rows : dict from StateVariable to ndarray
        For U and for V, the indices of the elements of each row that `node` reads. No index occurs twice.
    """

    node: Expr
    rows: dict[StateVariable, np.ndarray]

    @property
    def rank(self) -> int:
        return next(iter(self.rows.values())).shape[1]

    def transform_rows(self, matrices: Sequence[Expr]) -> dict[StateVariable, Expr]:
        """Return U and V with their rows multiplied by the two square `matrices`."""
        values = {}
        for (x, rows), matrix in zip(self.rows.items(), matrices, strict=True):
            sources = np.arange(x.size)
            sources[rows.ravel()] = x.size + np.arange(rows.size)
            result = matmul(gather(x, rows), matrix, Product(1, len(rows), self.rank, self.rank))
            values[x] = gather(concat(x, result, sizes=[x.size, rows.size]), sources)
        return values


def find_bilinear_products(graph: FactorGraph, candidates: Collection[StateVariable]) -> Iterator[BilinearProduct]:
    """Yield the products of two of `candidates`, which must range over the real line, outermost first."""
    large = [x for x in candidates if x.size > config.MAX_JOINT_DIMENSION]
    parts = [part for factor in graph.get_dependent_factors(large) for part in factor.parts.values()]
    for node in walk(parts):
        terms = node.args[0] if node.op is linear else node
        vectors = split_product(terms)[2] if terms.op is multiply else []
        sources = [x.args[0] if x.op is gather else x for x in vectors]
        if len(set(sources)) != 2 or len(vectors) != 2 or not all(x in candidates for x in sources):
            continue
        if any(not scalar.variables.isdisjoint(sources) for scalar in split_product(terms)[1]):
            continue
        columns = np.arange(node.size)[:, None]
        if node.op is linear:
            matrix, rank = node.data["matrix"], node.data["matrix"].indptr[1]
            is_regular = rank <= config.MAX_RIDGE_RANK and (np.diff(matrix.indptr) == rank).all()
            if not is_regular or np.ptp(matrix.data.reshape(-1, rank), axis=1).any():
                continue
            columns = matrix.indices.reshape(-1, rank)
        tables = [_find_rows(x.data["index"][columns] if x.op is gather else columns) for x in vectors]
        rows = {
            x: table for x, table in zip(sources, tables, strict=True) if isinstance(x, StateVariable) and table.size
        }
        if len(rows) == 2:
            yield BilinearProduct(node, rows)


def _find_rows(indices: np.ndarray) -> np.ndarray:
    """Return the distinct rows of `indices`, or an empty array if they share an index."""
    _, first, inverse = np.unique(indices[:, 0], return_index=True, return_inverse=True)
    rows = indices[first]
    return rows if (rows[inverse] == indices).all() and np.unique(rows).size == rows.size else rows[:0]


def build_ridge_update(graph: FactorGraph, product: BilinearProduct) -> Update:
    """Build Metropolis moves of the two matrices of `product` that leave it unchanged.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    product : BilinearProduct

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If the likelihood reads a matrix outside the product, or a prior calls Python.
    """
    variables, rank = list(product.rows), product.rank
    factors = graph.get_dependent_factors(variables)

    def reads_matrices(factor: Factor) -> bool:
        nodes = walk([factor.mask, *factor.parts.values()], lambda x: () if x is product.node else x.args)
        return any(x in product.rows for x in nodes)

    priors = list(filter(reads_matrices, factors))
    prior = collect_statistics(priors, variables).compute_total()
    if not all(any(map(f.is_prior_of, variables)) for f in priors) or find_callback_fallback([prior], variables):
        raise NotApplicableError(f"the density of {format_names(variables)} along their ridge is costly")
    left_count, right_count = map(len, product.rows.values())

    def build_move(random_values: Mapping[StateVariable, Expr], matrices: list[Expr], offset: Expr, count: int) -> Move:
        proposed = product.transform_rows([np.eye(rank).ravel() + x for x in matrices])
        log_ratio = create_substitution(proposed)(prior) - prior + offset

        def emit(builder: TapeBuilder) -> None:
            emit_attempts(builder, random_values, proposed, log_ratio, count)

        return Move(emit, collect_statistics(factors, variables).compute_total())

    row_indices, column_indices = np.divmod(np.arange(rank**2), rank)
    normal, gate = StateVariable("normal", rank), StateVariable("gate", 1)
    reflection = -2 * gather(normal, row_indices) * gather(normal, column_indices) / reduce_sum(normal**2, rank)
    reflect = build_move(
        {normal: draw(draws.normal, rank), gate: draw(draws.uniform, 1)},
        [reflection, reflection],
        require(less(gate, const(config.REFLECTION_PROBABILITY))),
        rank,
    )

    entry, step = StateVariable("entry", 1), StateVariable("step", 1)
    is_entry, is_diagonal = equal(entry, const(np.arange(rank**2))), const(row_indices == column_indices)
    forward, backward = (is_entry * switch(is_diagonal, expm1(x), x) for x in (step, -step))
    step_size = config.RIDGE_STEP_SIZE / math.sqrt(left_count + right_count)
    shear = build_move(
        {entry: floor(rank**2 * draw(draws.uniform, 1)), step: step_size * draw(draws.normal, 1)},
        [forward, transpose(backward, rank)],
        _compute_log_jacobian(step * reduce_sum(is_entry * is_diagonal, rank**2), left_count, right_count),
        # Together these cost about as much as a pass over the product.
        int(np.clip(product.node.size // (left_count + right_count), 1, config.MAX_RIDGE_STEPS_PER_ENTRY * rank**2)),
    )
    text, reason = "Metropolis, along the ridges of their product", "the likelihood determines only their product"
    return Update(tuple(variables), UpdateKind.SLICE, text, (reflect, shear), reason, follows_symmetry=True)


def _compute_log_jacobian(log_determinant: Expr, left_count: int, right_count: int) -> Expr:
    return (left_count - right_count) * log_determinant
