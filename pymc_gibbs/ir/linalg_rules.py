"""The pullbacks of the operators of `linalg`. That of a symmetric or triangular operand is zero above its diagonal."""

import numpy as np

from pymc_gibbs.ir import linalg
from pymc_gibbs.ir.autodiff import define_pullback
from pymc_gibbs.ir.expr import ZERO, Expr, const, gather, switch
from pymc_gibbs.ir.functions import equal
from pymc_gibbs.ir.linalg import Product, System, get_batch_size, matmul, solve_triangular, transpose


def _build_lower_mask(batch_size: int, order: int, diagonal: float) -> Expr:
    """Return matrices that are 1 below the diagonal, `diagonal` on it, and 0 above it."""
    mask = np.tri(order)
    np.fill_diagonal(mask, diagonal)
    return const(np.tile(mask, (batch_size, 1)))


def _fold_triangles(x: Expr, batch_size: int, order: int) -> Expr:
    """Return the cotangent of a lower triangle from that of the symmetric matrix that it defines."""
    return _build_lower_mask(batch_size, order, 0.5) * (x + transpose(x, order))


def _sum_outer_products(left: Expr, right: Expr, shape: System, by_rows: bool = True) -> Expr:
    return matmul(
        left, right, Product(shape.batch_size, shape.order, shape.vector_count, shape.order, by_rows, not by_rows)
    )


def _repeat_elements(x: Expr, count: int, repeat_count: int) -> Expr:
    return gather(x, np.arange(count).repeat(repeat_count))


@define_pullback(matmul)
def _pull_back_matmul(x: Expr, cotangent: Expr) -> list[Expr]:
    (left, right), (batch_size, m, k, n, transpose_left, transpose_right) = x.args, x.data["shape"]
    return [
        matmul(right, cotangent, Product(batch_size, k, n, m, transpose_right, True))
        if transpose_left
        else matmul(cotangent, right, Product(batch_size, m, n, k, False, not transpose_right)),
        matmul(cotangent, left, Product(batch_size, n, m, k, True, transpose_left))
        if transpose_right
        else matmul(left, cotangent, Product(batch_size, k, m, n, not transpose_left, False)),
    ]


@define_pullback(linalg.cholesky)
def _pull_back_cholesky(x: Expr, cotangent: Expr) -> list[Expr]:
    """For a cotangent G it is L⁻ᵀ Φ(LᵀG) L⁻¹, where Φ takes the lower triangle and halves the diagonal."""
    order = x.data["order"]
    shape = System(get_batch_size(x, order), order, order)
    inner = _build_lower_mask(shape.batch_size, order, 0.5) * _sum_outer_products(x, cotangent, shape)
    result = solve_triangular(x, solve_triangular(x, inner, shape, transposed=True, by_rows=False), shape, True)
    return [_fold_triangles(result, shape.batch_size, order)]


@define_pullback(solve_triangular)
def _pull_back_triangular_solve(x: Expr, cotangent: Expr) -> list[Expr]:
    shape, transposed, by_rows = x.data["shape"], x.data["transposed"], x.data["by_rows"]
    right_side = solve_triangular(x.args[0], cotangent, shape, not transposed, by_rows)
    left, right = (x, right_side) if transposed else (right_side, x)
    mask = _build_lower_mask(shape.batch_size, shape.order, 1.0)
    return [-mask * _sum_outer_products(left, right, shape, by_rows), right_side]


@define_pullback(linalg.solve)
def _pull_back_solve(x: Expr, cotangent: Expr) -> list[Expr]:
    shape = x.data["shape"]
    right_side = linalg.solve(transpose(x.args[0], shape.order), cotangent, shape)
    return [-_sum_outer_products(right_side, x, shape), right_side]


@define_pullback(linalg.squared_mahalanobis)
def _pull_back_squared_mahalanobis(x: Expr, cotangent: Expr) -> list[Expr]:
    shape = x.data["shape"]
    factor = linalg.cholesky(x.args[0], shape.order)
    solution = solve_triangular(factor, solve_triangular(factor, x.args[1], shape), shape, transposed=True)
    weighted = _repeat_elements(cotangent, x.size, shape.order) * solution
    mask = -2 * _build_lower_mask(shape.batch_size, shape.order, 0.5)
    return [mask * _sum_outer_products(weighted, solution, shape), 2 * weighted]


@define_pullback(linalg.inverse)
@define_pullback(linalg.symmetric_inverse)
def _pull_back_inverse(x: Expr, cotangent: Expr) -> list[Expr]:
    order = x.data["order"]
    shape = System(get_batch_size(x, order), order, order)
    result = -_sum_outer_products(_sum_outer_products(x, cotangent, shape), x, shape, by_rows=False)
    return [result if x.op is linalg.inverse else _fold_triangles(result, shape.batch_size, order)]


@define_pullback(linalg.log_determinant)
def _pull_back_log_determinant(x: Expr, cotangent: Expr) -> list[Expr]:
    order = x.data["order"]
    weights = 2 * _build_lower_mask(x.size, order, 0.5) * _repeat_elements(cotangent, x.size, order**2)
    return [weights * linalg.symmetric_inverse(x.args[0], order)]


@define_pullback(linalg.signed_log_determinant)
def _pull_back_signed_log_determinant(x: Expr, cotangent: Expr) -> list[Expr]:
    order = x.data["order"]
    weights = gather(cotangent, np.arange(1, x.size, 2).repeat(order**2))
    return [weights * transpose(linalg.inverse(x.args[0], order), order)]


@define_pullback(linalg.eigh)
def _pull_back_eigh(x: Expr, cotangent: Expr) -> list[Expr]:
    """The rotation of eigenvectors that have the same eigenvalue has no derivative, and is omitted."""
    order = x.data["order"]
    indices = np.arange(x.size).reshape(-1, order + 1, order)
    shape, vector_indices = System(len(indices), order, order), indices[:, 1:]
    value_indices = np.broadcast_to(indices[:, :1], vector_indices.shape)
    vectors, gaps = gather(x, vector_indices), gather(x, value_indices) - gather(x, value_indices.mT)
    rotation = _sum_outer_products(vectors, gather(cotangent, vector_indices), shape, by_rows=False)
    diagonal = const(np.tile(np.eye(order), (len(indices), 1))) * gather(cotangent, value_indices)
    inner = diagonal + switch(equal(gaps, ZERO), ZERO, rotation / gaps)
    result = _sum_outer_products(_sum_outer_products(inner, vectors, shape), vectors, shape)
    return [_fold_triangles(result, len(indices), order)]
