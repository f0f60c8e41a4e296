"""Elementwise functions. Each simplifies its operands, above all so that a log density splits into separate terms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_gibbs.ir.calls import create_pointwise_node, create_pointwise_op, invoke
from pymc_gibbs.ir.expr import (
    MINUS_ONE,
    ONE,
    ZERO,
    Expr,
    add,
    apply_before_selection,
    const,
    gather,
    get_source_bounds,
    multiply,
    power,
    split_product,
    switch,
    take,
)
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.linear import get_csr_arrays, linear
from pymc_gibbs.ir.op import POSITIVE, REAL, UNIT, Bounds, define_op
from pymc_gibbs.ir.properties import (
    create_factor_test,
    has_finite_argument,
    has_interior_argument,
    is_always_less,
    is_atomless,
    is_indicator,
    is_integer,
    is_interior,
)
from pymc_gibbs.kernels import elementwise

_SQRT_2 = math.sqrt(2)
_MAX_FACTORED_TERMS = 4


@define_op(
    elementwise.exp,
    bounds=lambda x: UNIT if x.upper <= 0 else POSITIVE,
    is_interior=has_interior_argument,
    is_injective=True,
    is_positive=True,
)
def exp(x: Expr) -> Expr:
    if x.op is log:
        return nonnegative(x.args[0])
    if x.op is add and any(term.op is log for term in x.args):
        logs = [exp(term) for term in x.args if term.op is log]
        return multiply(*logs, exp(add(*(term for term in x.args if term.op is not log))))
    return create_pointwise_node(exp, x)


def _build_log_of_sums(x: Expr) -> Expr | None:
    """Take the log of a sum of exponentials from their exponents where it would underflow or overflow."""
    sums = x.args[0]
    if not (sums.op is linear and sums.lower >= 0 and has_exp_factor(sums)):
        return None
    terms = sums.args[0]
    extras = tuple(intern_array(array, array.dtype.type) for array in get_csr_arrays(sums.data["matrix"]))
    return invoke(
        sums, log(terms), kernel=elementwise.log_of_sums, size=x.size, lengths=[None, terms.size], extras=extras
    )


@define_op(
    elementwise.log,
    stable_form=_build_log_of_sums,
    bounds=lambda x: (0.0 if x.lower >= 1 else -math.inf, 0.0 if x.upper <= 1 else math.inf),
    is_injective=True,
)
def log(x: Expr) -> Expr:
    """Return the logarithm, split over products and in a stable form for sums."""
    if x is ONE:
        return ZERO
    if x.op is exp:
        return x.args[0]
    if x.op is multiply and (x.is_rewritable or all(factor.op is not multiply for factor in x.args)):
        factors = x.args
        if x.args[0].upper < 0 and (term := next((y for y in x.args if y.op is expm1), None)):
            factors = (-x.args[0], *(y for y in x.args[1:] if y is not term))
            if all(factor.lower >= 0 for factor in factors):
                return add(*map(log, factors), log1mexp(term.args[0]))
        elif all(factor.lower >= 0 for factor in factors):
            return add(*map(log, factors))
    if x.op is power and x.args[0].lower >= 0:
        return x.data["exponent"] * log(x.args[0])
    if x.op is sigmoid:
        return -softplus(-x.args[0])
    if x.op is ndtr:
        return log_ndtr(x.args[0])
    if x.op is add and (stable := _log_of_sum(x)) is not None:
        return stable
    return apply_before_selection(log, x) or _restrict_finite(create_pointwise_node(log, x), x)


def _restrict_finite(result: Expr, argument: Expr) -> Expr:
    """Record that `result` is infinite where `argument` is zero."""
    if result.op is not const and argument.lower <= 0 and not is_interior(argument):
        result.is_finite = False
    return result


def _log_of_sum(x: Expr) -> Expr | None:
    """A form of log(`x`) without the cancellation, underflow or overflow of the sum `x`, if there is one."""
    if (product := factor_difference(x)) is not x:
        return log(product)
    if not x.is_rewritable:
        return None
    if all(term.lower >= 0 and (term.op is const or has_exp_factor(term)) for term in x.args):
        return functools.reduce(logaddexp, map(log, x.args))
    if x.args[0] is ONE:
        rest = add(*x.args[1:])
        return _log_complement(-rest) or _restrict_finite(create_pointwise_node(log1p, rest), x)
    minuend, subtrahend, *others = sorted(x.args, key=lambda term: -term.upper)
    is_difference = not others and minuend.lower >= 0 and subtrahend.upper <= 0
    if is_difference and all(_has_link_factor(term) for term in x.args):
        return log(minuend) + log1mexp(log(-subtrahend) - log(minuend))
    return None


def _log_complement(p: Expr) -> Expr | None:
    """log(1 - `p`), if `p` is a product of probabilities that can round to 1."""
    if p.op is not multiply or p.upper != 1 or any(factor.lower < 0 or factor.upper > 1 for factor in p.args):
        return None
    if masks := [factor for factor in p.args if is_indicator(factor)]:
        return multiply(*masks, log(1 - multiply(*(factor for factor in p.args if factor not in masks))))
    return log1mexp(log(p)) if _has_link_factor(p) else None


def factor_difference(x: Expr) -> Expr:
    """The sum `x` as a product, if it is a multiple of f(u) - c and that difference has its own function."""
    for term in x.args if x.op is add and len(x.args) <= _MAX_FACTORED_TERMS else ():
        factors = term.args if term.op is multiply else (term,)
        for function in factors:
            for level, difference in _DIFFERENCES.get(function.op, ()):
                others = [factor for factor in factors if factor is not function]
                if add(*(y for y in x.args if y is not term), multiply(const(level), *others)) is ZERO:
                    return multiply(*others, difference(function.args[0]))
    return x


@define_op(elementwise.log1p)
def log1p(x: Expr) -> Expr:
    return log(1 + x)


@define_op(elementwise.log1mexp, bounds=(-math.inf, 0.0))
def log1mexp(x: Expr) -> Expr:
    """log(1 - exp(`x`))."""
    if x.op in LOG_COMPLEMENTS:
        return LOG_COMPLEMENTS[x.op](*x.args)
    if x.op is log and erf in (x.args[0].op, (-x.args[0]).op):
        return log(1 - x.args[0])
    if x.op is apply_check:  # a failed check gives log(1 - 0)
        return switch(equal(x.args[1], ZERO), log1mexp(x.args[0]), ZERO)
    if x.op is multiply and (-x).op is softplus:
        return -softplus(-(-x).args[0])
    result = apply_before_selection(log1mexp, x) if x.op is switch else None
    return result or _restrict_finite(create_pointwise_node(log1mexp, x), -x)


@define_op(elementwise.logaddexp, bounds=lambda x, y: (max(x.lower, y.lower), math.inf))
def logaddexp(x: Expr, y: Expr) -> Expr:
    """log(exp(`x`) + exp(`y`))."""
    if x is ZERO or y is ZERO:
        return softplus(x + y)
    return create_pointwise_node(logaddexp, x, y)


def compute_log_odds(x: Expr, y: Expr) -> Expr:
    """Return `x - y` from the values of both, as `logaddexp` and its derivatives share it."""
    return parenthesize(parenthesize(x) - parenthesize(y))


def elementwise_power(x: Expr, y: Expr) -> Expr:
    """Return `x ** y`, in a form whose logarithm simplifies if `x` is nonnegative."""
    if y.op is const and y.size == 1 and math.isfinite(y.lower):
        return power(x if float(y.lower).is_integer() else nonnegative(x), y.lower)
    return exp(y * log(x)) if x.lower >= 0 else exact_power(x, y)


def _compute_exact_power_bounds(x: Expr, y: Expr) -> Bounds:
    if x.lower < 0 or y.lower < 0:
        return POSITIVE if x.lower >= 0 else REAL
    with np.errstate(over="ignore"):
        corners = np.power.outer([x.lower, x.upper], np.array([y.lower, y.upper], float))
    return float(corners.min()), float(corners.max())


@define_op(elementwise.power, bounds=_compute_exact_power_bounds, preserves_integers=lambda x: x.args[1].lower >= 0)
def exact_power(x: Expr, y: Expr) -> Expr:
    """Return `x ** y` by the C library, which is exact wherever the result is representable."""
    return create_pointwise_node(exact_power, x, y)


def _get_quotient_bounds(x: Expr, y: Expr) -> Bounds:
    if not (y.lower > 0 or y.upper < 0) or not math.isfinite(y.upper - y.lower):
        return (0.0 if x.lower >= 0 and y.lower >= 0 else -math.inf, math.inf)
    corners = [numerator / denominator for numerator in (x.lower, x.upper) for denominator in (y.lower, y.upper)]
    return min(corners), max(corners)


@define_op(elementwise.divide, bounds=_get_quotient_bounds)
def divide(x: Expr, y: Expr) -> Expr:
    """The correctly rounded quotient. The operator `/` multiplies by a reciprocal."""
    return _restrict_finite(create_pointwise_node(divide, x, y), y)


def _compute_floor_quotient_bounds(x: Expr, y: Expr) -> Bounds:
    lower, upper = _get_quotient_bounds(x, y)
    lower -= not ((is_integer(x) and is_integer(y)) or lower == 0)  # the rounded quotient can exceed the exact one
    return np.floor(lower), np.floor(upper)


@define_op(elementwise.floor_divide, bounds=_compute_floor_quotient_bounds, is_step=True)
def floor_divide(x: Expr, y: Expr) -> Expr:
    return create_pointwise_node(floor_divide, x, y)


def _compute_remainder_bounds(x: Expr, y: Expr) -> Bounds:
    gap = is_integer(x) and is_integer(y)
    return min(0.0, y.lower + gap), max(0.0, y.upper - gap)


@define_op(elementwise.remainder, bounds=_compute_remainder_bounds, preserves_integers=True)
def remainder(x: Expr, y: Expr) -> Expr:
    return create_pointwise_node(remainder, x, y)


@define_op(elementwise.exact_log, bounds=lambda x, base: (0.0 if x.lower >= 1 else -math.inf, math.inf))
def exact_log(x: Expr, base: Expr) -> Expr:
    """The logarithm to the base 2, 10 or e, exact at the powers of 2 or 10."""
    return _restrict_finite(create_pointwise_node(exact_log, x, base), x)


@define_op(elementwise.identity, bounds=get_source_bounds, preserves_integers=True)
def parenthesize(x: Expr) -> Expr:
    """`x` as one operand: no simplification distributes over it or reorders its arithmetic."""
    if x.op not in (add, multiply, power):
        return x
    return create_pointwise_node(parenthesize, x)


@define_op(
    elementwise.nonnegative, bounds=lambda x: (0.0, max(x.upper, 0.0)), is_interior=lambda x: is_atomless(x.args[0])
)
def nonnegative(x: Expr) -> Expr:
    """`x`, or NaN where it is negative, so that a simplification cannot extend the domain of a root or a log."""
    return x if x.lower >= 0 else create_pointwise_node(nonnegative, x)


@define_op(
    elementwise.expm1,
    bounds=lambda x: (0.0 if x.lower >= 0 else -1.0, 0.0 if x.upper <= 0 else math.inf),
    is_interior=has_interior_argument,
)
def expm1(x: Expr) -> Expr:
    return create_pointwise_node(expm1, x)


def _get_odd_bounds(x: Expr) -> Bounds:
    return (0.0 if x.lower >= 0 else -1.0, 0.0 if x.upper <= 0 else 1.0)


@define_op(elementwise.tanh, bounds=_get_odd_bounds, is_interior=has_interior_argument)
def tanh(x: Expr) -> Expr:
    return create_pointwise_node(tanh, x)


@define_op(elementwise.erf, bounds=_get_odd_bounds, is_interior=has_interior_argument)
def erf(x: Expr) -> Expr:
    return create_pointwise_node(erf, x)


@define_op(elementwise.erfcx, bounds=POSITIVE)
def erfcx(x: Expr) -> Expr:
    return create_pointwise_node(erfcx, x)


@define_op(elementwise.sigmoid, bounds=UNIT, is_interior=has_finite_argument)
def sigmoid(x: Expr) -> Expr:
    return create_pointwise_node(sigmoid, x)


@define_op(elementwise.softplus, bounds=POSITIVE, is_interior=has_finite_argument)
def softplus(x: Expr) -> Expr:
    return create_pointwise_node(softplus, x)


@define_op(elementwise.ndtr, bounds=UNIT, is_interior=has_finite_argument)
def ndtr(x: Expr) -> Expr:
    """Return the standard normal CDF."""
    return create_pointwise_node(ndtr, x)


@define_op(elementwise.log_ndtr, bounds=(-math.inf, 0.0))
def log_ndtr(x: Expr) -> Expr:
    return create_pointwise_node(log_ndtr, x)


@define_op(elementwise.log_gamma)
def log_gamma(x: Expr) -> Expr:
    """Return log Γ(`x`) for a positive `x`, and infinity elsewhere."""
    inside = apply_before_selection(log_gamma, x) if x.op in (gather, take) and x.args[0].size < x.size else None
    return inside or create_pointwise_node(log_gamma, x)


@define_op(elementwise.sin, bounds=(-1.0, 1.0))
def sin(x: Expr) -> Expr:
    return create_pointwise_node(sin, x)


@define_op(elementwise.cos, bounds=(-1.0, 1.0))
def cos(x: Expr) -> Expr:
    return create_pointwise_node(cos, x)


@define_op(elementwise.tan)
def tan(x: Expr) -> Expr:
    return create_pointwise_node(tan, x)


@define_op(elementwise.arctan, bounds=(-math.pi / 2, math.pi / 2))
def arctan(x: Expr) -> Expr:
    return create_pointwise_node(arctan, x)


has_exp_factor: Callable[[Expr], bool] = create_factor_test(exp)
_has_link_factor: Callable[[Expr], bool] = create_factor_test(exp, sigmoid, ndtr)
# For a function whose value is a log probability: from its arguments to the log of the complementary probability.
LOG_COMPLEMENTS: dict[Any, Callable[..., Expr]] = {
    log1mexp: lambda x: x,
    log1p: lambda x: log(-x),
    log_ndtr: lambda x: log_ndtr(-x),
}

# For a function f: the levels c, and f(u) - c in a form that does not cancel.
_DIFFERENCES: dict[Any, list[tuple[float, Callable[[Expr], Expr]]]] = {
    exp: [(1, expm1)],
    expm1: [(-1, exp)],
    sigmoid: [(1, lambda u: -sigmoid(-u)), (0.5, lambda u: tanh(u / 2) / 2)],
    ndtr: [(1, lambda u: -ndtr(-u)), (0.5, lambda u: erf(u / _SQRT_2) / 2)],
    tanh: [(1, lambda u: -2 * sigmoid(-2 * u)), (-1, lambda u: 2 * sigmoid(2 * u))],
    erf: [(1, lambda u: -2 * ndtr(-_SQRT_2 * u)), (-1, lambda u: 2 * ndtr(_SQRT_2 * u))],
}


@define_op(elementwise.absolute, bounds=lambda x: (0.0, max(-x.lower, x.upper)), preserves_integers=True)
def absolute(x: Expr) -> Expr:
    if x.lower >= 0 or x.upper <= 0:
        return x if x.lower >= 0 else -x
    if x.op is multiply and x.is_rewritable:
        return multiply(*map(absolute, x.args))
    return create_pointwise_node(absolute, x)


@define_op(elementwise.floor, bounds=lambda x: (np.floor(x.lower), np.floor(x.upper)), is_step=True)
def floor(x: Expr) -> Expr:
    if is_integer(x):
        return x
    return create_pointwise_node(floor, x)


@define_op(elementwise.round_to_even, bounds=lambda x: (np.rint(x.lower), np.rint(x.upper)), is_step=True)
def round_to_even(x: Expr) -> Expr:
    return x if is_integer(x) else create_pointwise_node(round_to_even, x)


@define_op(
    elementwise.maximum, bounds=lambda x, y: (max(x.lower, y.lower), max(x.upper, y.upper)), preserves_integers=True
)
def maximum(x: Expr, y: Expr) -> Expr:
    if x.lower >= y.upper or y.lower >= x.upper:
        return x if x.lower >= y.upper else y
    return create_pointwise_node(maximum, x, y)


def minimum(x: Expr, y: Expr) -> Expr:
    return -maximum(-x, -y)


@define_op(elementwise.less, bounds=UNIT, is_step=True)
def less(x: Expr, y: Expr) -> Expr:
    if is_always_less(x, y) or x.lower >= y.upper:
        return ONE if is_always_less(x, y) else ZERO
    return create_pointwise_node(less, x, y)


@define_op(elementwise.less_equal, bounds=UNIT, is_step=True)
def less_equal(x: Expr, y: Expr) -> Expr:
    if x.upper <= y.lower or is_always_less(y, x):
        return ONE if x.upper <= y.lower else ZERO
    return create_pointwise_node(less_equal, x, y)


@define_op(elementwise.equal, bounds=UNIT, is_step=True)
def equal(x: Expr, y: Expr) -> Expr:
    if is_always_less(x, y) or is_always_less(y, x):
        return ZERO
    return create_pointwise_node(equal, x, y)


def sign(x: Expr) -> Expr:
    return less(ZERO, x) - less(x, ZERO)


def logical_not(condition: Expr) -> Expr:
    """For a condition that is 0 or 1. Unlike `1 - condition`, its multiples cannot cancel against other terms."""
    if condition.op is equal and condition.args[1] is ZERO and is_indicator(condition.args[0]):
        return condition.args[0]
    return equal(condition, ZERO)


@define_op(elementwise.require, bounds=(-math.inf, 0.0))
def require(condition: Expr) -> Expr:
    """Return 0 where `condition` is 1, and minus infinity where it is 0."""
    if condition is ONE:
        return ZERO
    return _restrict_finite(create_pointwise_node(require, condition), condition)


@define_op(elementwise.apply_check, bounds=lambda x, penalty: (-math.inf, x.upper))
def apply_check(x: Expr, penalty: Expr) -> Expr:
    """`x + penalty` for a sum of `require` terms, but minus infinity even where `x` is NaN."""
    if penalty is ZERO:
        return x
    return create_pointwise_node(apply_check, x, penalty)


# x, or minus infinity where it is NaN.
discard_nan = create_pointwise_op(elementwise.discard_nan)


def match_logit(p: Expr) -> Expr | None:
    """Return η if `p` equals sigmoid(η) in any parameterization, or else None."""
    log_p = log(p)
    for term in log_p.args if log_p.op is add else [log_p]:
        constant, scalars, vectors = split_product(term)
        if constant is MINUS_ONE and len(scalars + vectors) == 1:
            argument = match_argument(softplus, (scalars + vectors)[0])
            rest = log_p - term
            if argument is not None and (rest is ZERO or rest - argument is ZERO):
                return -argument if rest is ZERO else argument
    if log_p.op in (gather, take) and p.op is log_p.op:
        inner = match_logit(p.args[0])
        return inner and p.op(inner, *p.args[1:], **p.data)
    return None


def match_probit(p: Expr) -> Expr | None:
    """Return η if `p` equals Φ(η) in any parameterization, or else None."""
    return match_argument(log_ndtr, log(p))


def match_argument(op: object, x: Expr) -> Expr | None:
    """Return u if `x` is `op(u)` or a selection from it, or else None."""
    if x.op in (gather, take):
        inner = match_argument(op, x.args[0])
        return inner and x.op(inner, *x.args[1:], **x.data)
    return x.args[0] if x.op is op else None
