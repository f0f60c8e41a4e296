"""Squares of one long sum, such as ICAR's constraint, as rank-one updates of a factorization that stays sparse.

Without such a square the precision may be singular. So one diagonal entry is doubled in its place, and a second
rank-one update removes that addition exactly.
"""

from functools import cached_property

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.ir.expr import ONE, Expr, add, const
from pymc_gibbs.ir.functions import log, parenthesize
from pymc_gibbs.ir.linear import Matrix, linear, reduce_sum
from pymc_gibbs.updates.gaussian.factorizations import Cholesky
from pymc_gibbs.updates.gaussian.quadratic import Entries, Quadratic, Square


def _is_long_sum(square: Square) -> bool:
    is_constant = square.is_symmetric and len(square.left) == 1 and square.left[0].coefficient is ONE
    is_long = square.factor.row_count == 1 and square.left[0].matrix.nnz >= config.MIN_RANK_ONE_ROW_LENGTH
    return is_constant and is_long and square.weight.lower > 0


class SparsePart(Quadratic):
    """A quadratic whose precision differs from that of `full` by rank-one terms, and has no entries from long sums."""

    def __init__(self, full: Quadratic) -> None:
        self._sums = list(filter(_is_long_sum, full.squares))[: config.MAX_RANK_ONE_UPDATE_COUNT]
        self._rest = Quadratic([s for s in full.squares if all(s is not t for t in self._sums)], full.column_count)
        super().__init__(full.squares, full.column_count)

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        terms = [square.left[0] for square in self._sums]
        return [np.bincount(t.columns[t.matrix.indices], t.matrix.data, self.column_count) for t in terms]

    @cached_property
    def _doubled(self) -> dict[int, Expr]:
        """The column of each doubled diagonal entry, and its value."""
        return {
            column: add(
                *(
                    linear(entries.values, Matrix(1.0 * ((entries.rows == column) & (entries.columns == column))[None]))
                    for entries in self._rest.entries
                )
            )
            for column in (int(np.flatnonzero(row)[0]) for row in self._rows)
        }

    @cached_property
    def entries(self) -> list[Entries]:
        return self._rest.entries + [Entries(np.array([k]), np.array([k]), x) for k, x in self._doubled.items()]

    def correct(self, factorization: Cholesky, gradient: Expr, columns: np.ndarray) -> Cholesky:
        """Return the factorization of the full precision in `columns`, from that of this one."""
        terms = [(row[columns], square.weight) for row, square in zip(self._rows, self._sums, strict=True)]
        terms += [(columns == k, -x) for k, x in self._doubled.items()]
        for vector, weight in terms:
            if vector.any():
                factorization = _RankOneUpdate(factorization, gradient, vector, weight)
        return factorization


class _RankOneUpdate(Cholesky):
    """The factor L (I + c u uᵀ)^½ of L Lᵀ + c a aᵀ, where u = L⁻¹a, a is `vector` and c is `weight`."""

    def __init__(self, base: Cholesky, gradient: Expr, vector: np.ndarray, weight: Expr) -> None:
        self._base, self._direction = base, parenthesize(base.whiten(const(vector)))
        self.name, self.operations = base.name, base.operations
        root = (1 + weight * reduce_sum(self._direction**2, vector.size)) ** 0.5
        self._shrinkage = weight / (root * (1 + root))
        super().__init__(gradient, vector.size, base.half_log_determinant + log(root))

    def _apply_inverse_root(self, x: Expr) -> Expr:
        return parenthesize(x - self._shrinkage * reduce_sum(self._direction * x, self._order) * self._direction)

    def whiten(self, gradient: Expr) -> Expr:
        return self._apply_inverse_root(self._base.whiten(gradient))

    def unwhiten(self, whitened: Expr) -> Expr:
        return self._base.unwhiten(self._apply_inverse_root(whitened))
