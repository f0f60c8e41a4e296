"""Kernels that map over arrays. An argument of length one is broadcast."""

import math

import numpy as np

from pymc_gibbs.kernels import elementary, special
from pymc_gibbs.kernels.abi import Floats, Ints, kernel
from pymc_gibbs.kernels.arrays import multiply_masked
from pymc_gibbs.kernels.mapping import binary, multipass, unary

_MAX_SHIFT = float(np.finfo(float).max)  # an infinite shift would give NaN
_MAX_DIRECT_LOG = 650.0  # within it, no term that matters to a sum of exponentials has underflowed or overflowed


@kernel(cost=0.07)
def add_product(out: Floats, start: Floats, x: Floats, y: Floats) -> None:
    """Set `out = start + x * y`, where `y.size` equals `out.size`."""
    if out.size == 1:
        out[0] = start[0] + multiply_masked(x[0], y[0])
    elif x.size == 1:
        scale, offset = x[0], start[0]
        if start.size == 1:
            for i in range(out.size):
                out[i] = offset + multiply_masked(scale, y[i])
        else:
            for i in range(out.size):
                out[i] = start[i] + multiply_masked(scale, y[i])
    elif start.size == 1:
        offset = start[0]
        for i in range(out.size):
            out[i] = offset + multiply_masked(x[i], y[i])
    else:
        for i in range(out.size):
            out[i] = start[i] + multiply_masked(x[i], y[i])


@kernel(cost=0.12)
def add_scaled_product(out: Floats, start: Floats, scale: Floats, x: Floats, y: Floats) -> None:
    """Set `out = start + scale * x * y` for a scalar `scale`, where `x.size` and `y.size` equal `out.size`."""
    factor, offset = scale[0], start[0]
    if start.size == 1:
        for i in range(out.size):
            out[i] = offset + multiply_masked(multiply_masked(factor, x[i]), y[i])
    else:
        for i in range(out.size):
            out[i] = start[i] + multiply_masked(multiply_masked(factor, x[i]), y[i])


@kernel(cost=0.1)
def switch(out: Floats, condition: Floats, if_true: Floats, if_false: Floats) -> None:
    """Select by `condition`, which is as long as the result."""
    first_true, first_false = if_true[0], if_false[0]
    if if_true.size == 1 and if_false.size == 1:
        for i in range(out.size):
            out[i] = special.select(condition[i] != 0.0, first_true, first_false)
    elif if_true.size == 1:
        for i in range(out.size):
            out[i] = special.select(condition[i] != 0.0, first_true, if_false[i])
    elif if_false.size == 1:
        for i in range(out.size):
            out[i] = special.select(condition[i] != 0.0, if_true[i], first_false)
    else:
        for i in range(out.size):
            out[i] = special.select(condition[i] != 0.0, if_true[i], if_false[i])


@binary()
def add(x: float, y: float) -> float:
    return x + y


@binary()
def multiply(x: float, y: float) -> float:
    return multiply_masked(x, y)


@binary(cost=6)
def power(x: float, y: float) -> float:
    return x**y


@binary(cost=0.3)
def divide(x: float, y: float) -> float:
    return x / y


@binary(cost=10)
def floor_divide(x: float, y: float) -> float:
    return x // y


@binary(cost=10)
def remainder(x: float, y: float) -> float:
    return x % y


@binary(cost=10)
def exact_log(x: float, base: float) -> float:
    """Return the C library's logarithm, which is exact at powers of the bases 2 and 10. Any other `base` means e."""
    if base == 2.0:
        return math.log2(x)
    return math.log10(x) if base == 10.0 else math.log(x)


@binary()
def apply_check(x: float, penalty: float) -> float:
    return penalty if penalty < 0.0 else x


@unary()
def nonnegative(x: float) -> float:
    return x if x >= 0.0 else np.nan


@unary()
def discard_nan(x: float) -> float:
    return x if x == x else -np.inf


@unary()
def identity(x: float) -> float:
    return x


@binary()
def less(x: float, y: float) -> bool:
    return x < y


@binary()
def less_equal(x: float, y: float) -> bool:
    return x <= y


@binary()
def equal(x: float, y: float) -> bool:
    return x == y


@binary()
def maximum(x: float, y: float) -> float:
    return x if (x > y) | (x != x) else y


@unary()
def require(condition: float) -> float:
    return 0.0 if condition > 0.0 else -np.inf


@unary(cost=0.3)
def reciprocal(x: float) -> float:
    return 1.0 / x


@unary(cost=0.4)
def sqrt(x: float) -> float:
    return math.sqrt(x)


@unary()
def absolute(x: float) -> float:
    return abs(x)


@unary()
def floor(x: float) -> float:
    return np.floor(x)


@unary(cost=0.5)
def exp(x: float) -> float:
    return special.exp(x)


@unary(cost=0.5)
def log(x: float) -> float:
    return special.log(x)


@unary(cost=0.65)
def log1p(x: float) -> float:
    return special.log1p(x)


@unary(cost=0.6)
def expm1(x: float) -> float:
    return special.expm1(x)


@multipass(elementary.start_log1mexp, cost=1.3)
def log1mexp(x: float, argument: float) -> float:
    return elementary.finish_log1mexp(x, argument)


@binary(cost=1.3)
def logaddexp(x: float, y: float) -> float:
    return elementary.logaddexp(x, y)


@kernel(cost=0.6)
def log_sum_exp(out: Floats, logs: Floats, size: int) -> None:
    """For `logs` in rows of `size`, write rows of shifted exponentials, their sum, and the log of the unshifted sum."""
    weights, totals, shifts = out[: logs.size], out[logs.size :], out[logs.size + size :]
    for i in range(size):
        totals[i], shifts[i] = 0.0, logs[i]
    for start in range(size, logs.size, size):
        row = logs[start:]
        for i in range(size):
            shifts[i] = max(row[i], shifts[i])
    for i in range(size):
        shifts[i] = min(max(shifts[i], -_MAX_SHIFT), _MAX_SHIFT)
    for start in range(0, logs.size, size):
        row, target = logs[start:], weights[start:]
        for i in range(size):
            target[i] = row[i] - shifts[i]
    for i in range(weights.size):
        weights[i] = special.exp(weights[i])
    for start in range(0, logs.size, size):
        row = weights[start:]
        for i in range(size):
            totals[i] += row[i]
    for i in range(size):
        shifts[i] += special.log(totals[i])


@kernel(cost=0.1)
def log_of_sums(out: Floats, sums: Floats, logs: Floats, starts: Ints, columns: Ints, values: Floats) -> None:
    """Take the log of `sums` = M @ exp(`logs`) for a positive CSR matrix M. Rows near under- or overflow use `logs`."""
    for i in range(out.size):
        out[i] = special.log(sums[i])
    for i in range(out.size):
        if not abs(out[i]) < _MAX_DIRECT_LOG:
            total = -np.inf
            for entry in range(starts[i], starts[i + 1]):
                total = elementary.logaddexp(total, math.log(values[entry]) + logs[columns[entry]])
            out[i] = total


@kernel(cost=0.7)
def pull_back_log_of_sums(
    out: Floats,
    cotangent: Floats,
    result: Floats,
    sums: Floats,
    terms: Floats,
    logs: Floats,
    starts: Ints,
    columns: Ints,
    values: Floats,
) -> None:
    """Compute the cotangent of `logs` from that of the `result` of `log_of_sums`. `terms` is exp(`logs`)."""
    out[:] = 0.0
    for i in range(result.size):
        if cotangent[i] == 0.0:
            continue
        entries, scale = range(np.uint64(starts[i]), np.uint64(starts[i + 1])), cotangent[i] / sums[i]
        if abs(result[i]) < _MAX_DIRECT_LOG:
            for entry in entries:
                out[columns[entry]] += scale * (values[entry] * terms[columns[entry]])
        else:
            for entry in entries:
                out[columns[entry]] += cotangent[i] * values[entry] * math.exp(logs[columns[entry]] - result[i])


@unary(cost=0.5)
def sigmoid(x: float) -> float:
    return special.sigmoid(x)


@unary(cost=1.1)
def softplus(x: float) -> float:
    return special.softplus(x)


@multipass(special.start_log_gamma, cost=1.7)
def log_gamma(x: float, start: float) -> float:
    return special.finish_log_gamma(x, start)


@multipass(special.compute_scaled_normal_tail, cost=1.2)
def ndtr(x: float, scaled_tail: float) -> float:
    return special.finish_ndtr(x, scaled_tail)


@multipass(special.compute_scaled_normal_tail, special.continue_log_ndtr, cost=2.0)
def log_ndtr(x: float, argument: float) -> float:
    return special.finish_log_ndtr(x, argument)


@unary(cost=4)
def sin(x: float) -> float:
    return math.sin(x)


@unary(cost=4)
def arctan(x: float) -> float:
    return math.atan(x)


@unary(cost=4)
def cos(x: float) -> float:
    return math.cos(x)


@unary(cost=6)
def tan(x: float) -> float:
    return math.tan(x)


@unary(cost=0.7)
def tanh(x: float) -> float:
    return elementary.tanh(x)


@unary(cost=4)
def erf(x: float) -> float:
    return math.erf(x)


@multipass(elementary.start_erfcx, cost=1.2)
def erfcx(x: float, tail: float) -> float:
    return elementary.finish_erfcx(x, tail)


@unary(cost=4)
def arcsin(x: float) -> float:
    return math.asin(x)


@unary(cost=4)
def arccos(x: float) -> float:
    return math.acos(x)


@unary(cost=7)
def arcsinh(x: float) -> float:
    return math.asinh(x)


@unary(cost=6)
def arccosh(x: float) -> float:
    return math.acosh(x)


@unary(cost=7)
def arctanh(x: float) -> float:
    return math.atanh(x)


@binary(cost=7)
def arctan2(y: float, x: float) -> float:
    return math.atan2(y, x)


@unary()
def round_to_even(x: float) -> float:
    return np.rint(x)
