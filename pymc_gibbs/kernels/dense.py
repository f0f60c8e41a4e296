"""Dense factorizations. Large ones go to SciPy's BLAS and LAPACK, whose addresses arrive as arguments."""

import math

import numpy as np

from pymc_gibbs.kernels.abi import Floats, LapackAddress, Scratch, call_address, get_stack_address, kernel, load_word
from pymc_gibbs.kernels.interpreter import LapackSymbol
from pymc_gibbs.kernels.jit import inline, jit

POTRF, TRSV, SYRK = LapackSymbol("lapack", "dpotrf"), LapackSymbol("blas", "dtrsv"), LapackSymbol("blas", "dsyrk")
GESV = LapackSymbol("lapack", "dgesv")
LOWER, UPPER, PLAIN, TRANSPOSED = ord("L"), ord("U"), ord("N"), ord("T")
# Measured crossovers against OpenBLAS on one x86-64 thread, the same for batches of 1, 30 and 1,000. Time per matrix in
# nanoseconds, as our loops / LAPACK:
#   order        2           4           8           16             20               32
#   Cholesky  30 / 90    90 / 170   280 / 290    1,500 / 1,500   2,500 / 2,000     7,200 / 5,300
#   inverse   80 / 340  260 / 810   790 / 1,300  5,400 / 5,600  12,300 / 13,000   38,000 / 22,000
_MIN_LAPACK_CHOLESKY_ORDER = 16
_MIN_LAPACK_INVERSE_ORDER = 20


def estimate_cost(element_count: float, product_count: float) -> float:
    """Return the nanoseconds of a BLAS or LAPACK call that passes over some elements and does some multiplications."""
    return 0.25 * element_count + 0.05 * product_count


def _estimate_cholesky_cost(out: Floats, matrices: Floats, order: int, *_: object) -> float:
    return estimate_cost(8 * out.size, out.size * order / 5)


@inline
def _call_potrf(matrix: Floats, order: int, potrf: LapackAddress) -> None:
    n, info = get_stack_address(order), get_stack_address(0)
    call_address(potrf, (get_stack_address(LOWER), n, matrix.ctypes.data, n, info))
    if load_word(info, 0):
        matrix[:] = np.nan


@kernel(cost=_estimate_cholesky_cost)
def cholesky(out: Floats, matrix: Floats, order: int, potrf: LapackAddress) -> None:
    """Compute the factor of a column-major lower triangle, or NaN if the matrix is not positive definite."""
    for i in range(out.size):
        out[i] = matrix[i]
    _call_potrf(out, order, potrf)


@kernel(cost=0.2)
def solve_triangular(out: Floats, factor: Floats, x: Floats, transposed: int, trsv: LapackAddress) -> None:
    """Compute L⁻¹x for the column-major lower triangle L in `factor`, or L⁻ᵀx if `transposed`."""
    for i in range(out.size):
        out[i] = x[i]
    n, operation = get_stack_address(out.size), get_stack_address(TRANSPOSED if transposed else PLAIN)
    call_address(
        trsv,
        (
            get_stack_address(LOWER),
            operation,
            get_stack_address(PLAIN),
            n,
            factor.ctypes.data,
            n,
            out.ctypes.data,
            get_stack_address(1),
        ),
    )


@kernel(cost=1.0)
def gram(out: Floats, root_weights: Floats, columns: Floats, scaled: Scratch, syrk: LapackAddress) -> None:
    """Compute the column-major lower triangle of Xᵀ W X."""
    out[:] = 0.0  # SYRK writes one triangle, and `out` may be a reused buffer
    row_count = root_weights.size
    for start in range(0, columns.size, row_count):
        source, target = columns[start:], scaled[start:]
        for i in range(row_count):
            target[i] = source[i] * root_weights[i]
    n, k = get_stack_address(columns.size // row_count), get_stack_address(row_count)
    triangle, operation = get_stack_address(LOWER), get_stack_address(TRANSPOSED)
    alpha, beta = get_stack_address(1.0), get_stack_address(0.0)
    call_address(syrk, (triangle, operation, n, k, alpha, scaled.ctypes.data, k, beta, out.ctypes.data, n))


@jit
def factorize_small(out: Floats, matrix: Floats, order: int) -> None:
    """Write the row-major Cholesky factor of the lower triangle of `matrix` to `out`, which may be the same array."""
    for i in range(order):
        for j in range(i + 1):
            total = matrix[i * order + j]
            for k in range(j):
                total -= out[i * order + k] * out[j * order + k]
            out[i * order + j] = math.sqrt(total) if j == i else total / out[j * order + j]
        for j in range(i + 1, order):
            out[i * order + j] = 0.0


@jit
def _factorize_by_lapack(out: Floats, matrix: Floats, order: int, potrf: LapackAddress) -> None:
    """Transpose twice, since OpenBLAS takes 30% less time for a column-major lower triangle at an order near 100."""
    for j in range(order):
        for i in range(j, order):
            out[np.uint64(j * order + i)] = matrix[np.uint64(i * order + j)]
    _call_potrf(out[: order * order], order, potrf)
    for j in range(order):
        for i in range(j + 1, order):
            upper = np.uint64(j * order + i)
            out[np.uint64(i * order + j)], out[upper] = out[upper], 0.0


@kernel(cost=_estimate_cholesky_cost)
def small_cholesky(out: Floats, matrices: Floats, order: int, potrf: LapackAddress) -> None:
    """Compute the row-major lower factor of each matrix of a batch. It has NaN if the matrix is indefinite."""
    for start in range(0, out.size, order * order):
        if order < _MIN_LAPACK_CHOLESKY_ORDER:
            factorize_small(out[start:], matrices[start:], order)
        else:
            _factorize_by_lapack(out[start:], matrices[start:], order, potrf)


@jit
def _solve_by_elimination(right_side: Floats, matrix: Floats, order: int) -> None:
    """Overwrite `right_side` with the solution, by Gauss-Jordan elimination of `matrix` with row pivoting."""
    for k in range(order):
        pivot = k
        for i in range(k + 1, order):
            if abs(matrix[i * order + k]) > abs(matrix[pivot * order + k]):
                pivot = i
        scale = 1.0 / matrix[pivot * order + k]
        for j in range(order):
            target, source = k * order + j, pivot * order + j
            matrix[source], matrix[target] = matrix[target], matrix[source] * scale
            right_side[source], right_side[target] = right_side[target], right_side[source] * scale
        for i in range(order):
            multiple = matrix[i * order + k] if i != k else 0.0
            for j in range(order):
                matrix[i * order + j] -= multiple * matrix[k * order + j]
                right_side[i * order + j] -= multiple * right_side[k * order + j]


@jit
def solve_by_lapack(
    right_side: Floats, matrix: Floats, order: int, count: int, pivots: Floats, gesv: LapackAddress
) -> None:
    """Overwrite the `count` columns of `right_side` with the solution, or with NaN if `matrix` is singular."""
    n, info = get_stack_address(order), get_stack_address(0)
    call_address(
        gesv, (n, get_stack_address(count), matrix.ctypes.data, n, pivots.ctypes.data, right_side.ctypes.data, n, info)
    )
    if load_word(info, 0):
        right_side[: order * count] = np.nan


@kernel(cost=lambda out, matrices, order, *_: estimate_cost(40 * out.size, 2 * out.size * order))
def small_inverse(out: Floats, matrices: Floats, order: int, work: Scratch, gesv: LapackAddress) -> None:
    """Compute the inverse of each matrix of a batch. `work` has `order * (order + 1)` elements."""
    matrix, pivots = work, work[order * order :]
    for start in range(0, out.size, order * order):
        result = out[start:]
        for i in range(order * order):
            matrix[i], result[i] = matrices[start + i], 0.0
        for i in range(order):
            result[i * order + i] = 1.0
        if order < _MIN_LAPACK_INVERSE_ORDER:
            _solve_by_elimination(result, matrix, order)
        else:
            solve_by_lapack(result, matrix, order, order, pivots, gesv)  # inversion commutes with transposition
