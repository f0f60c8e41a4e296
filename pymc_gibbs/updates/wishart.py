"""The exact draw of a precision matrix with a Wishart conditional."""

import numpy as np

from pymc_gibbs.ir import linalg as matrices
from pymc_gibbs.ir.calls import draw, draw_gamma
from pymc_gibbs.ir.expr import ZERO, StateVariable, concat, gather
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.updates.base import (
    NotApplicableError,
    Update,
    UpdateKind,
    build_assignment,
    collect_statistics,
    describe_nonconjugacy,
    format_names,
)


def build_wishart_update(graph: FactorGraph, x: StateVariable) -> Update:
    """Build a draw of the precision matrices `x` by Bartlett's decomposition.

    If the terms in a matrix W of order p are a · log det W + Σ B ∘ W, its conditional is Wishart with 2a + p + 1
    degrees of freedom and inverse scale −(B + Bᵀ).

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    x : StateVariable
        A batch of positive definite matrices.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If `x` has no Wishart prior, or has a term of another form.
    """
    constraint, order = graph.constraints.get(x, (None, 1))
    if constraint is not Constraint.POSITIVE_DEFINITE:
        raise NotApplicableError(f"{format_names([x])} has no Wishart prior")
    log_determinant = matrices.log_determinant(x, order)
    for factor in graph.get_dependent_factors([x]):
        if not set(collect_statistics([factor], [x]).weights) <= {x, log_determinant}:
            raise NotApplicableError(describe_nonconjugacy(x, factor))
    weights = collect_statistics(graph.get_dependent_factors([x]), [x]).weights
    indices = np.arange(x.size).reshape(-1, order, order)
    transposed, matrix_count = indices.swapaxes(1, 2), len(indices)
    degrees_of_freedom = 2 * weights.get(log_determinant, ZERO) + order + 1
    inverse_scale = -weights.get(x, ZERO) - gather(weights.get(x, ZERO), transposed)

    shapes = (
        gather(degrees_of_freedom, np.arange(matrix_count).repeat(order)) - np.tile(np.arange(order), matrix_count)
    ) / 2
    diagonal = (2 * draw_gamma(matrix_count * order, shapes)) ** 0.5
    entries = concat(draw(draws.normal, x.size), diagonal, ZERO, sizes=[x.size, matrix_count * order, 1])
    row, column = np.indices((order, order))
    on_diagonal = x.size + indices // order
    bartlett = gather(entries, np.select([row > column, row == column], [indices, on_diagonal], entries.size - 1))
    scale_root = matrices.cholesky(matrices.inverse(inverse_scale, order), order)
    product = matrices.Product(matrix_count, order, order, order)
    root = matrices.matmul(gather(scale_root, indices % scale_root.size), bartlett, product)

    log_density = (
        reduce_sum((degrees_of_freedom - order - 1) / 2 * log_determinant, matrix_count)
        - reduce_sum(inverse_scale * x, x.size) / 2
    )
    move = build_assignment({x: matrices.multiply_by_transpose(root, order)}, log_density)
    return Update((x,), UpdateKind.EXACT, "Wishart(ν + n, (V⁻¹ + Σ r rᵀ)⁻¹)", (move,))
