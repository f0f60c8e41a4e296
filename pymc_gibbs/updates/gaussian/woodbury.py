"""The n × n form of a regression with far more columns than rows (Bhattacharya, Chakraborty and Mallick 2016).

With Q = D + Aᵀ W A for a diagonal prior precision D, it factorizes M = I + √W A D⁻¹ Aᵀ √W. It works from the
residual at the prior mean, since the gradient's terms cancel when the noise is small.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import LinearTerm
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, add, concat, const, factor_out_scalar, gather
from pymc_gibbs.ir.functions import less, log
from pymc_gibbs.ir.linear import Matrix, bin_sum, build_selection_matrix, linear, reduce_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.gaussian.factorizations import Factorization, cholesky, solve
from pymc_gibbs.updates.gaussian.quadratic import Quadratic, Square, weighted_gram


class Woodbury(Factorization):
    """The factorization of a regression's conditional through an n × n matrix.

    Parameters
    ----------
    quadratic : Quadratic
        Diagonal priors and one likelihood of n rows.
    sizes : sequence of int
        The sizes of the block's variables, whose scalar multipliers stay outside the Gram matrix.

    Raises
    ------
    NotApplicableError
        If the block is not such a regression, has too many rows, or has a prior that is too diffuse.
    """

    name = "n × n Cholesky"

    def __init__(self, quadratic: Quadratic, sizes: Sequence[int]) -> None:
        priors = [square for square in quadratic.squares if _is_diagonal(square)]
        likelihoods = [square for square in quadratic.squares if not _is_diagonal(square)]
        if len(likelihoods) != 1 or not likelihoods[0].is_symmetric or likelihoods[0].weight.lower < 0:
            raise NotApplicableError("the block is not a regression")
        data, column_count = likelihoods[0], quadratic.column_count
        row_count = self._row_count = data.factor.row_count
        limit = min(int(column_count / config.MIN_WOODBURY_COLUMNS_PER_ROW), config.MAX_DENSE_ORDER)
        if row_count > limit:
            raise NotApplicableError(f"Woodbury factorization requires row_count <= {limit}, got {row_count}")

        parts = [
            _Columns(priors, data, slice(stop - size, stop)) for stop, size in zip(np.cumsum(sizes), sizes, strict=True)
        ]
        self._variance = concat(*(part.variance for part in parts), sizes=sizes)
        self._coefficient = concat(*(part.coefficient for part in parts), sizes=sizes)
        self._design = sparse.hstack([part.design for part in parts], "csr")
        self._root_weight = data.weight**0.5
        row_weight, column_weight = (gather(self._root_weight, index) for index in np.indices((row_count, row_count)))
        self._factor, half_log_determinant = cholesky(
            row_weight * column_weight * add(*(part.gram for part in parts)) + np.eye(row_count), row_count
        )

        prior_gradient = Quadratic(priors, column_count).gradient
        self._to_prior_mean = prior_gradient * self._variance
        slope = data.factor.mask * data.factor["slope"]
        residual = self._root_weight * data.factor["left"] - slope / self._root_weight
        self._prior_residual = residual + self._apply_design(self._to_prior_mean)
        whitened = solve(self._factor, self._prior_residual, row_count)
        quadratic_term = (
            reduce_sum(prior_gradient * self._to_prior_mean, column_count)
            + reduce_sum(residual**2, row_count)
            - reduce_sum(whitened**2, row_count)
        )
        self.log_normalizer = (
            quadratic_term + reduce_sum(log(self._variance), column_count)
        ) / 2 - half_log_determinant

    def _apply_design(self, x: Expr) -> Expr:
        return self._root_weight * linear(self._coefficient * x, self._design)

    def draw_step(self, mean_weight: float = 1.0, noise_scale: float = 1.0) -> Expr:
        prior_noise = noise_scale * draw(draws.normal, self._design.shape[1]) * self._variance**0.5
        perturbed_residual = (
            mean_weight * self._prior_residual
            + self._apply_design(prior_noise)
            + noise_scale * draw(draws.normal, self._row_count)
        )
        solved = solve(
            self._factor, solve(self._factor, perturbed_residual, self._row_count), self._row_count, transposed=True
        )
        correction = self._variance * self._coefficient * linear(self._root_weight * solved, self._design.T)
        return mean_weight * self._to_prior_mean + prior_noise - correction


class _Columns:
    """One variable's term of A D⁻¹ Aᵀ."""

    def __init__(self, priors: Sequence[Square], data: Square, columns: slice) -> None:
        squared = [(square.weight, square.left[0].matrix[:, columns].power(2)) for square in priors]
        precision = add(*(linear(weight, matrix.T) for weight, matrix in squared))
        self.design, self.coefficient = _extract_design(data.left, columns, data.factor.row_count)
        is_diffuse = (
            precision.op is const
            and self.design.power(2).sum(axis=0).max() > config.MAX_PRECISION_RATIO * precision.lower
        )
        if is_diffuse or not np.all(sum(matrix.sum(axis=0) for _, matrix in squared)):
            raise NotApplicableError("a prior is too diffuse for the n × n form")
        self.variance = 1 / precision
        scalar, vector = factor_out_scalar(self.coefficient**2 * self.variance)
        self.gram = scalar * weighted_gram(vector**0.5, self.design.toarray())


def _is_diagonal(square: Square) -> bool:
    term = square.left[0]
    is_constant = square.is_symmetric and len(square.left) == 1 and term.coefficient is ONE
    return is_constant and np.diff(term.matrix.indptr).max() == 1 and less(ZERO, square.weight) is ONE


def _extract_design(terms: list[LinearTerm], columns: slice, row_count: int) -> tuple[Matrix, Expr]:
    """Return `columns` of a linear map as a constant matrix and a run-time coefficient for each column."""
    size, matches = columns.stop - columns.start, []
    for term in terms:
        used = np.bincount(term.matrix.indices, minlength=term.columns.size) > 0
        slots = np.flatnonzero(used & (term.columns >= columns.start) & (term.columns < columns.stop))
        if slots.size:
            matches.append((term, slots, term.columns[slots] - columns.start))
    if not matches:
        return Matrix((row_count, size)), ONE
    term, slots, indices = matches[0]
    if len(matches) > 1 or np.unique(indices).size < indices.size:
        raise NotApplicableError("the design changes at run time")
    coefficient = (
        term.coefficient if term.coefficient.size == 1 else bin_sum(gather(term.coefficient, slots), indices, size)
    )
    return Matrix(term.matrix[:, slots] @ build_selection_matrix(indices, size)), coefficient
