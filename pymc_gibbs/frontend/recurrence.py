"""Solves a prior whose residuals are a triangular linear function of its variable, as a random walk's are."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from pymc_gibbs.analysis.affine import build_affine_expression, compute_affine_form
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import Expr, StateVariable, const, gather
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix, convert_to_sparse, linear, scale_matrix
from pymc_gibbs.kernels.sparse import solve_lower

_MAX_MEAN_ENTRIES = 5_000_000


@dataclass(frozen=True)
class Recurrence:
    """Each residual determines one element of a variable from earlier ones. The other elements are initial values.

    Attributes
    ----------
    is_determined : ndarray
        A mask of the determined elements.
    mean : Expr
        The variable at which all residuals are 0, as a function of its initial values and of other variables.
    residual : Expr
        The residuals' linear part in the determined elements.
    triangle : csr_array
        The matrix of that part, with its rows in the order of the elements.
    """

    is_determined: np.ndarray
    mean: Expr
    residual: Expr
    triangle: Matrix

    def solve(self, residuals: Expr) -> Expr:
        """Return the deviation from `mean` that has these residuals, given in the order of the elements."""
        diagonal, size = self.triangle.diagonal(), self.triangle.shape[0]
        lower = sparse.tril(scale_matrix(self.triangle, rows=1 / diagonal), -1, "csr").sorted_indices()
        pattern = intern_array(lower.indptr, np.uint32), intern_array(lower.indices, np.uint32)
        operands = const(np.append(lower.data, 1.0)), residuals / diagonal
        solution = invoke(*operands, kernel=solve_lower, size=size, lengths=[lower.nnz + 1, size], extras=pattern)
        return gather(solution, np.maximum(self.is_determined.cumsum() - 1, 0)) * self.is_determined


def solve_recurrence(residual: Expr, row_count: int, x: StateVariable) -> Recurrence | None:
    """Return the recurrence that `residual` defines for `x`, or None if its matrix is not constant and triangular."""
    atoms, matrix, offset = compute_affine_form(residual, row_count)
    if x not in atoms or any(x in atom.variables for atom in atoms if atom is not x):
        return None
    matrix.eliminate_zeros()
    start = sum(atom.size for atom in atoms[: atoms.index(x)])
    own = matrix[:, start : start + x.size].sorted_indices()
    if not np.diff(own.indptr).all():
        return None
    determined, row_order = np.unique(own.indices[own.indptr[1:] - 1], return_index=True)
    inputs = np.setdiff1d(np.arange(matrix.shape[1]), start + determined)
    if determined.size < row_count or x.size * inputs.size > _MAX_MEAN_ENTRIES:
        return None
    triangle, is_determined = own[row_order][:, determined], np.isin(np.arange(x.size), determined)
    solution = np.zeros((x.size, inputs.size + 1))
    forcing = np.column_stack([matrix[row_order][:, inputs].toarray(), offset[row_order]])
    solution[determined] = -spsolve_triangular(triangle, forcing)
    initial = np.flatnonzero(~is_determined)
    solution[initial, np.searchsorted(inputs, start + initial)] = 1.0
    mean = build_affine_expression(
        atoms, convert_to_sparse(solution[:, :-1]) @ build_selection_matrix(inputs, matrix.shape[1]), solution[:, -1]
    )
    return Recurrence(is_determined, mean, linear(x, scale_matrix(own, columns=is_determined)), triangle)
