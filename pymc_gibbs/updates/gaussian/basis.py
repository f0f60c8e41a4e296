"""A constant change of a block's columns, x = T u, that keeps its precision well conditioned.

Any invertible T gives the same draw in exact arithmetic. It also sets the directions in which part of a block moves.
"""

from collections.abc import Mapping

import numpy as np
from scipy import linalg, sparse

from pymc_gibbs import config
from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.ir.expr import ONE, StateVariable, broadcast_constant, split_product
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix, convert_to_sparse, multiply_matrices, scale_matrix
from pymc_gibbs.passes.compression import compute_triangular_rows
from pymc_gibbs.updates.base import format_names
from pymc_gibbs.updates.gaussian.quadratic import Quadratic, Square


def _is_constant(square: Square) -> bool:
    return square.is_symmetric and len(square.left) == 1 and square.left[0].coefficient is ONE


def build_deviation_basis(quadratic: Quadratic, offsets: Mapping[StateVariable, int]) -> Matrix:
    """Return the basis of effects as deviations from their prior means, which has no cancellation at small scales."""
    basis = sparse.eye_array(quadratic.column_count, format="csr")
    is_fixed_effect = np.concatenate(
        [np.full(variable.size, variable.size <= config.MAX_FIXED_EFFECT_SIZE) for variable in offsets]
    )
    for variable, start in offsets.items():
        columns = np.arange(start, start + variable.size)
        for square in quadratic.squares:
            is_prior = square.factor.is_prior_of(variable) and square.factor.row_count == variable.size
            if not (is_prior and square.weight.variables and _is_constant(square)):
                continue
            matrix = square.left[0].matrix
            diagonal, means = (
                matrix[:, columns].diagonal(),
                scale_matrix(matrix, columns=~np.isin(np.arange(is_fixed_effect.size), columns)),
            )
            means.eliminate_zeros()
            is_earlier = is_fixed_effect[means.indices].all() and (means.indices < start).all()
            if diagonal.all() and matrix[:, columns].nnz == variable.size and is_earlier:
                basis = (
                    basis
                    - build_selection_matrix(columns, quadratic.column_count).T
                    @ scale_matrix(means, rows=1 / diagonal)
                    @ basis
                )
            break
    return Matrix(basis)


def build_preconditioner(quadratic: Quadratic, offsets: Mapping[StateVariable, int]) -> Matrix | None:
    """Return a basis that orthogonalizes nearly collinear columns, or None if there are none.

    Parameters
    ----------
    quadratic : Quadratic
        The block's conditional log density.
    offsets : mapping of StateVariable to int
        The first column of each variable.

    Returns
    -------
    Matrix or None

    Raises
    ------
    InvalidModelError
        If the conditional is improper.
    """
    factor_names = {square.factor.origin.name for square in quadratic.squares}
    owners = np.repeat(np.arange(len(offsets)), [variable.size for variable in offsets])
    is_small = quadratic.column_count <= config.MAX_FULLY_CHECKED_COLUMNS
    is_checked = np.array(
        [is_small or u.size <= config.MAX_FIXED_EFFECT_SIZE or factor_names.isdisjoint(u.names) for u in offsets]
    )[owners]
    stack = [Matrix((0, quadratic.column_count))]
    for square in quadratic.squares:
        for term in square.left:
            if square.is_symmetric and term.coefficient is ONE:
                weights = np.abs(broadcast_constant(split_product(square.weight)[0], square.factor.row_count))
                stack.append(scale_matrix(term.matrix, rows=np.sqrt(weights)))
            else:
                is_checked[term.columns[term.matrix.indices]] = False
    columns = np.flatnonzero(is_checked)
    if not 0 < columns.size <= config.MAX_PRECONDITIONED_COLUMNS:
        return None
    rows = sparse.vstack([matrix[:, columns] for matrix in stack], "csr")
    precision = multiply_matrices(rows.T.tocsr(), rows).toarray()
    norms = np.sqrt(np.where(precision.diagonal() > 0, precision.diagonal(), 1))
    if linalg.eigvalsh(precision / np.outer(norms, norms), subset_by_index=[0, 0])[0] > config.MIN_SCALED_EIGENVALUE:
        return None

    root = np.zeros((columns.size, columns.size))
    triangle = compute_triangular_rows(scale_matrix(rows, columns=1 / norms), np.zeros(rows.shape[0]))[0].toarray()[
        : columns.size
    ]
    root[: len(triangle)] = triangle
    _, singular_values, directions = linalg.svd(root)
    if singular_values[-1] < config.MIN_SCALED_SINGULAR_VALUE:
        is_involved = (
            np.abs(directions[singular_values < config.MIN_SCALED_SINGULAR_VALUE]).max(axis=0)
            > config.MIN_NULL_VECTOR_COMPONENT
        )
        names = format_names(list(offsets)[k] for k in np.unique(owners[columns[is_involved]]))
        raise InvalidModelError(
            f"The full conditional of {names} is improper: some combination of them is fixed by neither the data "
            "nor a prior. Look for collinear columns or empty groups under a Flat prior."
        )
    inverse = linalg.solve_triangular(root, np.diag(root.diagonal() * norms)) / norms[:, None]
    selection = build_selection_matrix(columns, quadratic.column_count)
    return Matrix(sparse.diags_array(1.0 * ~is_checked) + selection.T @ convert_to_sparse(inverse) @ selection)
