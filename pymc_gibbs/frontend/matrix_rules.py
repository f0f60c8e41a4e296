"""The translation rules of PyTensor's matrix factorizations and solvers, with or without batch axes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph import Apply

from pymc_gibbs import config
from pymc_gibbs.analysis.repeated_rows import gather_distinct
from pymc_gibbs.frontend import tensor
from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.frontend.triangles import get_mirror_indices
from pymc_gibbs.ir import linalg
from pymc_gibbs.ir.expr import ONE, Expr, const, factor_out_scalar
from pymc_gibbs.ir.functions import exp
from pymc_gibbs.ir.linalg import System


def check_order(order: int) -> None:
    """Raise `UnsupportedError` if `order` exceeds `config.MAX_MATRIX_ORDER`."""
    if order > config.MAX_MATRIX_ORDER:
        raise UnsupportedError(f"a random matrix of order {order:,}, and the limit is {config.MAX_MATRIX_ORDER:,}")


def read_lower_triangle(matrix: Tensor) -> Tensor:
    """Return a matrix that has the lower triangle of `matrix`. A large one computes each distinct entry only once."""
    if matrix.shape[-1] < config.MIN_DEDUPLICATED_ORDER:
        return matrix
    return Tensor(gather_distinct(matrix.expr, get_mirror_indices(matrix.flat_indices).ravel()), matrix.shape)


def arrange_systems(matrix: Tensor, vectors: Tensor) -> tuple[Expr, Expr, System, tuple[int, ...]]:
    """Broadcast a batch of matrices against a batch of vectors, such that consecutive vectors share a matrix.

    Returns
    -------
    matrices, vectors : Expr
    system : System
    shape : tuple of int
        The shape of the broadcast vectors.
    """
    order = matrix.shape[-1]
    batch_shape = np.broadcast_shapes(matrix.shape[:-2], vectors.shape[:-1])
    own_shape = (1,) * (len(batch_shape) + 2 - len(matrix.shape)) + matrix.shape[:-2]
    axis = max((k + 1 for k, length in enumerate(own_shape) if length != 1), default=0)
    matrices = matrix.broadcast_to((*batch_shape[:axis], *own_shape[axis:], order, order))
    system = System(math.prod(batch_shape[:axis]), order, math.prod(batch_shape[axis:]))
    return matrices, vectors.broadcast_to((*batch_shape, order)), system, (*batch_shape, order)


def _get_core_op(node: Apply) -> Any:
    return getattr(node.op, "core_op", node.op)


def _transpose(x: Tensor) -> Tensor:
    return x.reindex(np.matrix_transpose)


def _orient_as_lower(node: Apply, x: Tensor) -> Tensor:
    """Transpose `x` if the Op reads or writes an upper triangle."""
    return x if _get_core_op(node).lower else _transpose(x)


def _solve_rows(solve: Callable[[Expr, Expr, System], Expr], matrix: Tensor, vectors: Tensor) -> Tensor:
    """Apply `solve` along the last axis of `vectors`. A constant matrix is inverted, which makes it a linear map."""
    scalar, core = factor_out_scalar(matrix.expr)
    order = matrix.shape[-1]
    if core.op is const and matrix.size == order**2:
        inverse = Tensor(solve(core, const(np.eye(order)), System(1, order, order)), (order, order))
        product = tensor.matmul(Tensor(vectors.expr, (vectors.size // order, order)), inverse)
        return Tensor(product.expr / scalar, np.broadcast_shapes(matrix.shape[:-1], vectors.shape))
    matrices, right_sides, system, shape = arrange_systems(matrix, vectors)
    return Tensor(solve(matrices, right_sides, system), shape)


def _solve(node: Apply, solve: Callable[[Expr, Expr, System], Expr], matrix: Tensor, x: Tensor) -> Tensor:
    if _get_core_op(node).b_ndim == 1:
        return _solve_rows(solve, matrix, x)
    repeated = Tensor(matrix.expr, (*matrix.shape[:-2], 1, *matrix.shape[-2:]))
    return _transpose(_solve_rows(solve, repeated, _transpose(x)))


def _solve_triangular(node: Apply, factor: Tensor, x: Tensor, transposed: bool) -> Tensor:
    """Return L⁻¹x, or L⁻ᵀx if `transposed`, for the lower triangle L of `factor`."""
    order = factor.shape[-1]
    if _get_core_op(node).b_ndim == 1 or factor_out_scalar(factor.expr)[1].op is const:
        return _solve(node, functools.partial(linalg.solve_triangular, transposed=transposed), factor, x)
    batch_shape = np.broadcast_shapes(factor.shape[:-2], x.shape[:-2])
    system, shape = System(math.prod(batch_shape), order, x.shape[-1]), (*batch_shape, *x.shape[-2:])
    operands = factor.broadcast_to((*batch_shape, order, order)), tensor.deduplicate(x).broadcast_to(shape)
    return Tensor(linalg.solve_triangular(*operands, system, transposed, by_rows=False), shape)


def _translate_triangular_solve(node: Apply, matrix: Tensor, x: Tensor) -> Tensor:
    op, factor = _get_core_op(node), _orient_as_lower(node, matrix)
    if op.unit_diagonal:
        is_diagonal = np.eye(matrix.shape[-1], dtype=bool)
        factor = tensor.join_tensors([Tensor(ONE, ()), factor], lambda indices: np.where(is_diagonal, *indices))
    return _solve_triangular(node, factor, x, transposed=not op.lower)


def _solve_by_cholesky(node: Apply, factor: Tensor, x: Tensor) -> Tensor:
    return _solve_triangular(node, factor, _solve_triangular(node, factor, x, transposed=False), transposed=True)


def _factorize(node: Apply, x: Tensor) -> Tensor:
    return Tensor(linalg.cholesky(read_lower_triangle(_orient_as_lower(node, x)).expr, x.shape[-1]), x.shape)


def _translate_solve(node: Apply, matrix: Tensor, x: Tensor) -> Tensor | None:
    structure = _get_core_op(node).assume_a
    if structure == "pos":
        return _solve_by_cholesky(node, _factorize(node, matrix), x)
    if structure in ("sym", "her"):
        matrix = _orient_as_lower(node, matrix).reindex(get_mirror_indices)
    return _solve(node, linalg.solve, matrix, x) if structure in ("gen", "sym", "her") else None


def _split_determinant(x: Tensor) -> list[Tensor]:
    pairs = Tensor(linalg.signed_log_determinant(x.expr, x.shape[-1]), (*x.shape[:-2], 2))
    return [pairs[..., 0], pairs[..., 1]]


def _translate_eigh(node: Apply, x: Tensor, *metric: Tensor) -> list[Tensor] | None:
    """Decline the variants whose eigenvectors could have other signs than those of the kernel."""
    op, order = _get_core_op(node), x.shape[-1]
    if metric or not op.lower or op.driver != "evr":
        return None
    rows = Tensor(linalg.eigh(read_lower_triangle(x).expr, order), (*x.shape[:-2], order + 1, order))
    return [rows[..., 0, :], _transpose(rows[..., 1:, :])]


def _limit_order[Result](rule: Callable[..., Result]) -> Callable[..., Result | None]:
    def apply_rule(node: Apply, matrix: Tensor, *inputs: Tensor) -> Result | None:
        check_order(matrix.shape[-1])
        return rule(node, matrix, *inputs) if all(x.size for x in (matrix, *inputs)) else None

    return apply_rule


_RULES: dict[str, Callable[..., Tensor | list[Tensor] | None]] = {
    "Cholesky": lambda node, x: _orient_as_lower(node, _factorize(node, x)),
    "MatrixInverse": lambda node, x: Tensor(linalg.inverse(x.expr, x.shape[-1]), x.shape),
    "SolveTriangular": _translate_triangular_solve,
    "CholeskySolve": lambda node, factor, x: _solve_by_cholesky(node, _orient_as_lower(node, factor), x),
    "Solve": _translate_solve,
    "Det": lambda node, x: tensor.apply_pointwise(lambda sign, log_abs: sign * exp(log_abs), *_split_determinant(x)),
    "SLogDet": lambda node, x: _split_determinant(x),
    "Eigh": _translate_eigh,
}
MATRIX_RULES = {name: _limit_order(rule) for name, rule in _RULES.items()}
