"""Products, solves and decompositions of a batch of row-major matrices, by BLAS and LAPACK.

Fortran reads a row-major matrix as its transpose, so a lower triangle is passed as an upper one.
"""

import math

import numpy as np

from pymc_gibbs.kernels import dense
from pymc_gibbs.kernels.abi import Floats, LapackAddress, Scratch, call_address, get_stack_address, kernel, load_word
from pymc_gibbs.kernels.dense import LOWER, PLAIN, TRANSPOSED, UPPER, estimate_cost
from pymc_gibbs.kernels.interpreter import LapackSymbol
from pymc_gibbs.kernels.jit import inline

GEMM, GEMV, TRSM = (LapackSymbol("blas", name) for name in ("dgemm", "dgemv", "dtrsm"))
GETRF, POTRI, SYEVR = (LapackSymbol("lapack", name) for name in ("dgetrf", "dpotri", "dsyevr"))
_LEFT, _RIGHT, _VECTORS, _ALL = ord("L"), ord("R"), ord("V"), ord("A")
# Elements of the real and the integer workspace of `dsyevr` for each row. The first allows a block size of 32.
_EIGH_REAL_WORK, _EIGH_INTEGER_WORK = 40, 10


@inline
def _get_operation(is_transposed: int) -> int:
    return TRANSPOSED if is_transposed else PLAIN


@inline
def _copy_transposed(out: Floats, matrix: Floats, order: int) -> None:
    for i in range(order):
        for j in range(order):
            out[i * order + j] = matrix[j * order + i]


@kernel(cost=lambda out, left, right, m, k, *_: estimate_cost(out.size + left.size + right.size, out.size * k))
def matmul(
    out: Floats,
    left: Floats,
    right: Floats,
    row_count: int,
    inner_length: int,
    column_count: int,
    transpose_left: int,
    transpose_right: int,
    gemm: LapackAddress,
    gemv: LapackAddress,
) -> None:
    """Multiply each pair of matrices. An operand that is marked as transposed is stored as its transpose."""
    m, k, n = get_stack_address(row_count), get_stack_address(inner_length), get_stack_address(column_count)
    one, zero, unit = get_stack_address(1.0), get_stack_address(0.0), get_stack_address(1)
    left_stride, right_stride = m if transpose_left else k, k if transpose_right else n
    for index in range(out.size // (row_count * column_count)):
        a = left[index * row_count * inner_length :].ctypes.data
        b = right[index * inner_length * column_count :].ctypes.data
        c = out[index * row_count * column_count :].ctypes.data
        if column_count == 1:
            operation, length = get_stack_address(_get_operation(1 - transpose_left)), k if transpose_left else m
            call_address(gemv, (operation, left_stride, length, one, a, left_stride, b, unit, zero, c, unit))
        else:
            first, second = (
                get_stack_address(_get_operation(transpose_right)),
                get_stack_address(_get_operation(transpose_left)),
            )
            call_address(gemm, (first, second, n, m, k, one, b, right_stride, a, left_stride, zero, c, n))


@kernel(cost=lambda out, factors, x, order, *_: estimate_cost(out.size + factors.size, out.size * order))
def solve_triangular(
    out: Floats,
    factors: Floats,
    right_sides: Floats,
    order: int,
    count: int,
    transposed: int,
    by_rows: int,
    trsm: LapackAddress,
    trsv: LapackAddress,
) -> None:
    """Compute L⁻¹b, or L⁻ᵀb if `transposed`, for the `count` columns b of each matrix, or its rows if `by_rows`."""
    for i in range(out.size):
        out[i] = right_sides[i]
    n, k, one = get_stack_address(order), get_stack_address(count), get_stack_address(1.0)
    upper, non_unit, opposite = (
        get_stack_address(UPPER),
        get_stack_address(PLAIN),
        get_stack_address(_get_operation(1 - transposed)),
    )
    for index in range(out.size // (order * count)):
        a, b = factors[index * order * order :].ctypes.data, out[index * order * count :].ctypes.data
        if count == 1:
            call_address(trsv, (upper, opposite, non_unit, n, a, n, b, get_stack_address(1)))
        elif by_rows:
            call_address(trsm, (get_stack_address(_LEFT), upper, opposite, non_unit, n, k, one, a, n, b, n))
        else:
            side, operation = get_stack_address(_RIGHT), get_stack_address(_get_operation(transposed))
            call_address(trsm, (side, upper, operation, non_unit, k, n, one, a, n, b, k))


@kernel(cost=lambda out, factors, order, _: estimate_cost(28 * out.size, out.size * order / 3))
def invert_from_cholesky(out: Floats, factors: Floats, order: int, potri: LapackAddress) -> None:
    """Compute (L Lᵀ)⁻¹ for each lower triangle L."""
    for i in range(out.size):
        out[i] = factors[i]
    n, info = get_stack_address(order), get_stack_address(0)
    for start in range(0, out.size, order * order):
        result = out[start : start + order * order]
        call_address(potri, (get_stack_address(UPPER), n, result.ctypes.data, n, info))
        if load_word(info, 0):
            result[:] = np.nan
        for i in range(order):
            for j in range(i):
                result[j * order + i] = result[i * order + j]


@kernel(
    cost=lambda out, matrices, x, order, *_: estimate_cost(8 * matrices.size, (matrices.size / 2 + out.size) * order)
)
def solve(
    out: Floats, matrices: Floats, right_sides: Floats, order: int, count: int, work: Scratch, gesv: LapackAddress
) -> None:
    """Compute A⁻¹b for each matrix A and its `count` vectors b. `work` has `order * (order + 1)` elements."""
    for i in range(out.size):
        out[i] = right_sides[i]
    for index in range(out.size // (order * count)):
        _copy_transposed(work, matrices[index * order * order :], order)
        dense.solve_by_lapack(out[index * order * count :], work, order, count, work[order * order :], gesv)


@kernel(cost=lambda out, matrices, order, *_: estimate_cost(8 * matrices.size, matrices.size * order / 2))
def signed_log_determinant(out: Floats, matrices: Floats, order: int, work: Scratch, getrf: LapackAddress) -> None:
    """Compute the sign and the log magnitude of each determinant. `work` has `order * (order + 1)` elements."""
    n, pivots = get_stack_address(order), work[order * order :].ctypes.data
    for index in range(out.size // 2):
        for i in range(order * order):
            work[i] = matrices[index * order * order + i]
        call_address(getrf, (n, n, work.ctypes.data, n, pivots, get_stack_address(0)))
        sign, total = 1.0, 0.0
        for i in range(order):
            pivot = load_word(np.int64(pivots), i // 2) >> 32 * (i % 2) & 0xFFFFFFFF  # int32, counted from 1
            sign *= np.sign(work[i * (order + 1)]) * (1.0 if pivot == i + 1 else -1.0)
            total += math.log(abs(work[i * (order + 1)]))
        out[2 * index], out[2 * index + 1] = sign, total


def get_eigh_work_size(order: int) -> int:
    """Return the number of elements of the argument `work` of `eigh`."""
    return order * (order + _EIGH_REAL_WORK + _EIGH_INTEGER_WORK + 1)


@kernel(cost=lambda out, matrices, order, *_: estimate_cost(300 * matrices.size, 4 * matrices.size * order))
def eigh(out: Floats, matrices: Floats, order: int, work: Scratch, syevr: LapackAddress) -> None:
    """Compute from each lower triangle a row of ascending eigenvalues, followed by a row for each eigenvector.

    It calls LAPACK as `scipy.linalg.eigh` does, so that the eigenvectors have the same signs.
    """
    n, unused, info = get_stack_address(order), get_stack_address(0), get_stack_address(0)
    supports, reals = work[order * order :], work[order * (order + 1) :]
    integers = reals[order * _EIGH_REAL_WORK :]
    options = get_stack_address(_VECTORS), get_stack_address(_ALL), get_stack_address(LOWER)
    real_size, integer_size = get_stack_address(order * _EIGH_REAL_WORK), get_stack_address(order * _EIGH_INTEGER_WORK)
    for index in range(matrices.size // (order * order)):
        result = out[index * order * (order + 1) : (index + 1) * order * (order + 1)]
        _copy_transposed(work, matrices[index * order * order :], order)
        is_finite = True  # LAPACK may not terminate otherwise
        for i in range(order):
            for j in range(i, order):
                is_finite &= abs(work[i * order + j]) < np.inf
        if is_finite:
            inputs = n, work.ctypes.data, n, unused, unused, unused, unused, unused
            outputs = get_stack_address(0), result.ctypes.data, result[order:].ctypes.data, n, supports.ctypes.data
            workspaces = reals.ctypes.data, real_size, integers.ctypes.data, integer_size, info
            call_address(syevr, options + inputs + outputs + workspaces)
        if not is_finite or load_word(info, 0):
            result[:] = np.nan
