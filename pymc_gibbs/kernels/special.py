"""Special functions of one float64.

All but `polygamma` are free of branches and calls, so LLVM vectorizes the loops that use them. A long function is
written in stages (`start_`, `continue_`, `finish_`), which `mapping.multipass` runs in separate loops.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.polynomial import chebyshev
from scipy.special import erfcx, zetac

from pymc_gibbs.kernels.jit import inline, intrinsic, jit

_LOG_2 = math.log(2.0)
# log 2 in two parts. The first has 32 bits, so its product with any exponent is exact.
_LOG_2_HIGH = 2977044471 / 2**32
_LOG_2_LOW = 1.9082149292705877e-10
_HALF_LOG_2PI = 0.5 * math.log(2.0 * math.pi)
_SQRT_HALF = math.sqrt(0.5)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
# Adding this rounds a number to an integer and leaves that integer in the low bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52
_ROUNDING_OFFSET_BITS = 0x4338000000000000

_EXP_SERIES = tuple(1.0 / math.factorial(n) for n in range(2, 14))
_ATANH_SERIES = tuple(2.0 / n for n in range(3, 23, 2))
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_DIGAMMA_SERIES = tuple((2 * k + 1) * coefficient for k, coefficient in enumerate(_STIRLING_SERIES))
_LOG_GAMMA_SERIES = (1.0 - np.euler_gamma, *((-1) ** k * float(zetac(k)) / k for k in range(2, 27)))
MIN_STIRLING_ARGUMENT = 8.0
_MAX_POLYGAMMA_SHIFT = 1e6  # the recurrence takes one step for each unit of the order or of a negative argument
# The scaled normal tail is smooth in (x - k) / (x + k) on the whole half-line (Shepherd and Laframboise 1981).
_TAIL_PIVOT = 5.3


def _fit_tail_series() -> tuple[float, ...]:
    def evaluate_smooth_tail(t: np.ndarray) -> np.ndarray:
        x = _TAIL_PIVOT * (1 + t) / (1 - t)
        return 0.5 * erfcx(_SQRT_HALF * x) * (x + _TAIL_PIVOT)

    nodes = chebyshev.chebpts1(400)
    return tuple(chebyshev.cheb2poly(chebyshev.chebfit(nodes, evaluate_smooth_tail(nodes), 23)).tolist())


_TAIL_SERIES = _fit_tail_series()


def _emit_multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Emit a b + c, which LLVM fuses if the processor can. Nothing here depends on its being fused."""
    return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))


@intrinsic
def _to_bits(typing_context: Any, x: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, _, args: builder.bitcast(args[0], ir.IntType(64))


@intrinsic
def _from_bits(typing_context: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two floats without a branch. For use in jitted code only."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda context, builder, _, args: builder.select(*args)


@intrinsic
def _multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, _, args: _emit_multiply_add(builder, *args)


@intrinsic
def _evaluate_polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a tuple of coefficients, constant first, by Estrin's scheme, which has less latency than Horner's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        power, terms = args[0], cgutils.unpack_tuple(builder, args[1])
        while len(terms) > 1:
            pairs = [_emit_multiply_add(builder, terms[i + 1], power, terms[i]) for i in range(0, len(terms) - 1, 2)]
            terms = pairs + terms[2 * len(pairs) :]
            power = builder.fmul(power, power)
        return terms[0]

    return types.float64(types.float64, coefficients), generate


@inline
def _reduce_exp_argument(x: float) -> tuple[float, float, float]:
    """Return p and two powers of 2 such that e**x is (1 + p) times both (the reduction of Cody and Waite, 1980)."""
    x = select(x > 710.0, 710.0, x)
    x = select(x < -746.0, -746.0, x)
    rounded = _multiply_add(x, 1.0 / _LOG_2, _ROUNDING_OFFSET)
    k = rounded - _ROUNDING_OFFSET
    r = _multiply_add(k, -_LOG_2_LOW, _multiply_add(k, -_LOG_2_HIGH, x))
    fraction = _multiply_add(r * r, _evaluate_polynomial(r, _EXP_SERIES), r)
    # 2**k goes in as two factors, so that overflow and subnormal results come from ordinary multiplication.
    biased = _to_bits(rounded) + 2 * 1023
    half = biased >> 1
    return fraction, _from_bits(half << 52), _from_bits((biased - half) << 52)


@inline
def exp(x: float) -> float:
    """Return e**x."""
    fraction, first_scale, second_scale = _reduce_exp_argument(x)
    return (1.0 + fraction) * first_scale * second_scale


@inline
def expm1(x: float) -> float:
    """Return e**x - 1."""
    fraction, first_scale, second_scale = _reduce_exp_argument(x)
    scale = first_scale * second_scale
    return select(x < 40.0, _multiply_add(scale, fraction, scale - 1.0), (1.0 + fraction) * first_scale * second_scale)


@inline
def _log_near_one(m: float, f: float, low: float) -> float:
    """Return log m + low, for m = 1 + f in [0.7, 1.5] and a tiny `low`, by the series of 2 atanh(f / (m + 1))."""
    s = f / (m + 1.0)
    square = s * s
    # 2 s = f - s f, which keeps the rounding error of s out of the leading term.
    return f + _multiply_add(s * square, _evaluate_polynomial(square, _ATANH_SERIES), _multiply_add(-s, f, low))


@inline
def log(x: float) -> float:
    """Return log x, as k log 2 + log m for x = 2**k m."""
    subnormal = x < 2.0**-1022
    bits = _to_bits(select(subnormal, x * 2.0**54, x))
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    m = _from_bits(bits - (exponent << 52))
    # AVX2 cannot convert a vector of int64 to floats.
    k = _from_bits(exponent + _ROUNDING_OFFSET_BITS) - select(subnormal, _ROUNDING_OFFSET + 54.0, _ROUNDING_OFFSET)
    # m is finite whatever x is, so the special cases can be handled here while the series is being summed.
    high = select(x > 0.0, select(x < math.inf, k * _LOG_2_HIGH, x), select(x == 0.0, -math.inf, math.nan))
    return high + _log_near_one(m, m - 1.0, k * _LOG_2_LOW)


@inline
def log_or_log1p(x: float, adds_one: bool) -> float:
    """Return log(1 + x) if `adds_one`, corrected to first order for the rounding of 1 + x, or else log x."""
    u = select(adds_one, 1.0 + x, x)
    rounding_error = x - (u - 1.0)
    return log(u) + select(adds_one & (abs(rounding_error) > 0.0), rounding_error / u, 0.0)


@inline
def log1p(x: float) -> float:
    """Return log(1 + x)."""
    return log_or_log1p(x, True)


@inline
def log1p_of_fraction(x: float) -> float:
    """Return log(1 + x) for x in [0, 1], where the logarithm needs at most one halving and no special cases."""
    is_halved = x > 0.5
    f = select(is_halved, 0.5 * x - 0.5, x)
    return select(is_halved, _LOG_2, 0.0) + _log_near_one(1.0 + f, f, 0.0)


@inline
def softplus(x: float) -> float:
    """Return log(1 + e**x)."""
    return select(x > 0.0, x, 0.0) + log1p_of_fraction(exp(-abs(x)))


@inline
def finish_sigmoid(x: float, decay: float) -> float:
    """Return 1 / (1 + e**-x), given `decay` = e**-|x|."""
    return select(x > 0.0, 1.0, decay) / (1.0 + decay)


@inline
def sigmoid(x: float) -> float:
    """Return 1 / (1 + e**-x)."""
    return finish_sigmoid(x, exp(-abs(x)))


@inline
def stirling_remainder(x: float) -> float:
    """Return log Γ(x) - (x - 1/2) log x + x - log(2π) / 2, for x >= MIN_STIRLING_ARGUMENT."""
    inverse = 1.0 / x
    return inverse * _evaluate_polynomial(inverse * inverse, _STIRLING_SERIES)


@inline
def _shift_gamma_argument(x: float) -> tuple[float, float]:
    """Return an offset of 0 or 8 for which Stirling's series holds at x + offset, and Γ(x + offset) / Γ(x)."""
    is_small = x < MIN_STIRLING_ARGUMENT
    pair = x * (x + 7.0)
    return select(is_small, 8.0, 0.0), select(is_small, pair * (pair + 6.0) * ((pair + 10.0) * (pair + 12.0)), 1.0)


@inline
def start_log_gamma(x: float) -> float:
    """Return the terms of log Γ(x) other than the leading one of Stirling's series."""
    offset, ratio = _shift_gamma_argument(x)
    return (stirling_remainder(x + offset) + (_HALF_LOG_2PI - 0.5)) - log(ratio)


@inline
def finish_log_gamma(x: float, start: float) -> float:
    y = x + _shift_gamma_argument(x)[0]
    return select(x <= 0.0, math.inf, (y - 0.5) * (log(y) - 1.0) + start)


@inline
def log_gamma(x: float) -> float:
    """Return log Γ(x) for x > 0, and inf for every x <= 0. Near the roots 1 and 2 the error is absolute, 1e-14."""
    return finish_log_gamma(x, start_log_gamma(x))


@inline
def accurate_log_gamma(x: float) -> float:
    """Return `log_gamma(x)` with a small relative error near 1 and 2 as well, from the Taylor series at 2."""
    is_near_one = x < 1.5
    z = x - select(is_near_one, 1.0, 2.0)
    series = z * _evaluate_polynomial(z, _LOG_GAMMA_SERIES) - select(is_near_one, log(x), 0.0)
    return select((x > 0.5) & (x < 2.5), series, log_gamma(x))


@inline
def log_rising_factorial(a: float, n: float) -> float:
    """Return log Γ(a + n) - log Γ(a) without cancellation at large a. It is 0 for n = 0, or else -inf for a <= 0."""
    start_offset, start_ratio = _shift_gamma_argument(a)
    end_offset, end_ratio = _shift_gamma_argument(a + n)
    start, end, step = a + start_offset, (a + n) + end_offset, n + (end_offset - start_offset)
    leading = (start - 0.5) * log1p(step / start) + step * (log(end) - 1.0)
    value = (leading + log(start_ratio / end_ratio)) + (stirling_remainder(end) - stirling_remainder(start))
    return select(n == 0.0, 0.0, select(a <= 0.0, -math.inf, select(a + n <= 0.0, math.inf, value)))


@inline
def log_beta(a: float, b: float) -> float:
    """Return log B(a, b) without cancellation where one argument is much larger than the other."""
    smaller, larger = select(a < b, a, b), select(a < b, b, a)
    return log_gamma(smaller) - log_rising_factorial(larger, smaller)


@inline
def _compute_digamma_series(inverse: float) -> float:
    """Return log x - 1 / (2 x) - ψ(x) from 1 / x, for x >= MIN_STIRLING_ARGUMENT."""
    return inverse * inverse * _evaluate_polynomial(inverse * inverse, _DIGAMMA_SERIES)


@inline
def _shift_digamma_argument(x: float) -> tuple[float, float]:
    """Return the offset of `_shift_gamma_argument`, and ψ(x + offset) - ψ(x), the derivative of its ratio's log."""
    offset, ratio = _shift_gamma_argument(x)
    slope = (2.0 * x + 7.0) * _evaluate_polynomial(x * (x + 7.0), (720.0, 504.0, 84.0, 4.0))
    return offset, select(offset > 0.0, slope / ratio, 0.0)


@inline
def digamma(x: float) -> float:
    """Return ψ(x), the derivative of log Γ, for x >= 0. Near its root the error is absolute."""
    offset, increment = _shift_digamma_argument(x)
    inverse = 1.0 / (x + offset)
    return log(x + offset) - (0.5 * inverse + _compute_digamma_series(inverse) + increment)


@inline
def digamma_remainder(x: float) -> float:
    """Return log x - ψ(x) without cancellation at large x."""
    inverse = 1.0 / x
    return select(x < MIN_STIRLING_ARGUMENT, log(x) - digamma(x), 0.5 * inverse + _compute_digamma_series(inverse))


@inline
def digamma_difference(a: float, n: float) -> float:
    """Return ψ(a + n) - ψ(a) without cancellation at large a."""
    start_offset, start_increment = _shift_digamma_argument(a)
    end_offset, end_increment = _shift_digamma_argument(a + n)
    start_inverse, end_inverse = 1.0 / (a + start_offset), 1.0 / ((a + n) + end_offset)
    ratio = (n + (end_offset - start_offset)) * start_inverse
    series = _compute_digamma_series(start_inverse) - _compute_digamma_series(end_inverse)
    value = log1p(ratio) + (0.5 * ratio * end_inverse + series) + (start_increment - end_increment)
    return select(n == 0.0, 0.0, value)


@jit
def polygamma(order: float, x: float) -> float:
    """Return the derivative of ψ of an integer `order` >= 1, from the Euler-Maclaurin sum of the Hurwitz zeta."""
    if not (x > -_MAX_POLYGAMMA_SHIFT and 1.0 <= order <= _MAX_POLYGAMMA_SHIFT):
        return math.nan
    exponent, total = int(order), 0.0
    while x < MIN_STIRLING_ARGUMENT + 2.0 * order:
        total += (1.0 / x) ** (exponent + 1)
        x += 1.0
    series, factor = 1.0 / order + 0.5 / x, (order + 1.0) / (x * x)
    for k, coefficient in enumerate(_DIGAMMA_SERIES):
        series += coefficient * factor
        factor *= (order + 2 * k + 2) * (order + 2 * k + 3) / ((2 * k + 2) * (2 * k + 3) * x * x)
    return (1.0 if exponent % 2 else -1.0) * math.gamma(order + 1.0) * (total + series * (1.0 / x) ** exponent)


@inline
def log1p_remainder(x: float) -> float:
    """Return x - log(1 + x) without cancellation near 0."""
    s = x / (x + 2.0)
    return select(abs(x) < 0.25, s * (x - s * s * _evaluate_polynomial(s * s, _ATANH_SERIES)), x - log1p(x))


@inline
def compute_scaled_normal_tail(x: float) -> float:
    """Return Φ(-|x|) exp(x² / 2)."""
    inverse = 1.0 / (abs(x) + _TAIL_PIVOT)
    return inverse * _evaluate_polynomial(1.0 - 2.0 * _TAIL_PIVOT * inverse, _TAIL_SERIES)


@inline
def finish_ndtr(x: float, scaled_tail: float) -> float:
    tail = scaled_tail * exp(-0.5 * x * x)
    return select(x > 0.0, 1.0 - tail, tail)


@inline
def ndtr(x: float) -> float:
    """Return the standard normal distribution function."""
    return finish_ndtr(x, compute_scaled_normal_tail(x))


@inline
def continue_log_ndtr(x: float, scaled_tail: float) -> float:
    """Return the argument of the logarithm in `finish_log_ndtr`."""
    return select(x > 0.0, -scaled_tail * exp(-0.5 * x * x), scaled_tail)


@inline
def finish_log_ndtr(x: float, argument: float) -> float:
    return log_or_log1p(argument, x > 0.0) + select(x > 0.0, 0.0, -0.5 * x * x)


@inline
def log_ndtr(x: float) -> float:
    """Return the log of the standard normal distribution function."""
    return finish_log_ndtr(x, continue_log_ndtr(x, compute_scaled_normal_tail(x)))
