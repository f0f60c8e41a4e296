"""A sum of squared residuals from their Gram matrix, for group effects, whose rows a QR factor would not reduce."""

from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import compute_affine_form
from pymc_gibbs.ir.expr import Expr, concat, const, power
from pymc_gibbs.ir.functions import less
from pymc_gibbs.ir.linear import compute_lower_gram, linear, reduce_sum


def expand_squared_residuals(x: Expr) -> tuple[Expr, Expr] | None:
    """Rewrite a weighted sum of squared affine residuals as a quadratic form, if that takes fewer operations.

    Parameters
    ----------
    x : Expr
        A `linear` node.

    Returns
    -------
    tuple of Expr, or None
        The quadratic form, and a condition that is 1 where cancellation has made it inaccurate.
    """
    weights, squares, row_count = x.data["matrix"], x.args[0], x.args[0].size
    if (
        x.size > 1
        or row_count < config.MIN_EXPANDED_ROW_COUNT
        or squares.op is not power
        or squares.data["exponent"] != 2
    ):
        return None
    if weights.data.min() < 0:
        return None
    atoms, matrix, offset = compute_affine_form(squares.args[0], row_count)
    if 4 * matrix.shape[1] > row_count or matrix.nnz > config.MAX_EXPANDED_TERMS_PER_ROW * row_count:
        return None
    counts = weights.toarray().ravel()
    gram = compute_lower_gram(matrix, counts)
    if gram.nnz > matrix.nnz:
        return None
    z = concat(*atoms, sizes=[atom.size for atom in atoms])
    diagonal = reduce_sum(const(gram.diagonal()) * z**2, z.size) + float(counts @ offset**2)
    off_diagonal = linear(z, 2 * sparse.tril(gram, -1, "csr")) + 2 * (counts * offset) @ matrix
    result = diagonal + reduce_sum(z * off_diagonal, z.size)
    return result, 1 - less(diagonal, config.MAX_CANCELLATION_RATIO * result)
