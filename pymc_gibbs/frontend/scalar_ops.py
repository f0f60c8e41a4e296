"""Lowering rules for PyTensor's scalar Ops, keyed by class name."""

import functools
import itertools
import math
from collections.abc import Callable

from pymc_gibbs import config
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir import special_functions as special
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, add, const, multiply, split_product, switch
from pymc_gibbs.ir.gamma_functions import (
    digamma,
    log_abs_gamma,
    log_beta_cdf,
    log_gamma_cdf,
    log_gamma_survival,
    log_rising_factorial,
    polygamma,
)
from pymc_gibbs.ir.properties import is_indicator

_MAX_DISTRIBUTED_CONSTANT = 1e6


def _match_difference(minuend: Expr, subtrahend: Expr) -> Expr | None:
    """Return log(a + n) - log(a) or log Γ(a + n) - log Γ(a) in a form that is stable at large a, or None."""
    for op in (f.log, log_abs_gamma):
        total, a = f.match_argument(op, minuend), f.match_argument(op, subtrahend)
        if total is None or a is None or a.discrete or a.lower < 0 or not a.variables <= total.variables:
            continue
        n = total - a
        if n.lower >= 0 and op is f.log:
            return f.softplus(f.log(n) - f.log(a))
        if n.lower >= 0 and n.discrete:  # a continuous n could be a second large shape
            return log_rising_factorial(a, n)
    return None


def _add_differences(*operands: Expr) -> Expr:
    """Add `operands`, replacing each pair of terms that `_match_difference` recognizes by its stable form."""
    terms = [term for x in operands for term in (x.args if x.op is add else [x])]
    if len(terms) > config.MAX_PAIRED_TERM_COUNT:
        return add(*operands)
    unpaired = {
        index: (multiple, multiply(*scalars, *vectors))
        for index, (multiple, scalars, vectors) in enumerate(map(split_product, terms))
        if len(scalars + vectors) == 1
    }
    is_rewritten = False
    for left, right in itertools.permutations(list(unpaired), 2):
        if left in unpaired and right in unpaired:
            (multiple, minuend), (opposite, subtrahend) = unpaired[left], unpaired[right]
            if (difference := _match_difference(minuend, subtrahend)) is not None and -multiple is opposite:
                terms[left], terms[right], is_rewritten = multiple * difference, ZERO, True
                del unpaired[left], unpaired[right]
    return add(*(terms if is_rewritten else operands))


def _add(*terms: Expr) -> Expr:
    """Add `terms`, rewriting the complement of a probability or an indicator so that it cannot cancel."""
    result = _add_differences(*terms)
    if result.op is add and len(result.args) == 2 and result.args[0].op is const:
        offset, (multiple, scalars, vectors) = result.args[0], split_product(result.args[1])
        if offset + multiple is ZERO and is_indicator(condition := multiply(*scalars, *vectors)):
            return offset * f.logical_not(condition)
    return f.factor_difference(result)


def _subtract(x: Expr, y: Expr) -> Expr:
    return f.logical_not(y) if x is ONE and is_indicator(y) else _add(x, -y)


def _multiply(*factors: Expr) -> Expr:
    """Multiply `factors`. Distributing a large constant over a discrete sum would round off other terms."""
    if any(x.op is const and max(-x.lower, x.upper) > _MAX_DISTRIBUTED_CONSTANT for x in factors):
        return multiply(*(f.parenthesize(x) if x.discrete and x.op is add else x for x in factors))
    return multiply(*factors)


def _divide(x: Expr, y: Expr) -> Expr:
    """Divide `x` by `y`, rewriting an explicit logistic function as `sigmoid`."""
    if y.op is add and len(y.args) == 2 and y.args[0] is ONE and y.args[1].op is f.exp:
        odds = y.args[1]
        if x is odds or (x.op is multiply and odds in x.args):
            return x / odds * f.sigmoid(odds.args[0])
        return x * f.sigmoid(-odds.args[0])
    return x / y


def _is_infinite(x: Expr) -> Expr:
    return f.equal(f.absolute(x), const(math.inf))


def truncate(x: Expr) -> Expr:
    """Round `x` toward zero."""
    return f.floor(x) if x.lower >= 0 else f.sign(x) * f.floor(f.absolute(x))


def _round_away_from_zero(x: Expr) -> Expr:
    whole = f.floor(f.absolute(x))
    return f.sign(x) * (whole + f.less_equal(whole + 0.5, f.absolute(x)))


def as_condition(x: Expr) -> Expr:
    """Convert `x` to an indicator that is 1 where `x` is nonzero."""
    return x if is_indicator(x) else f.logical_not(f.equal(x, ZERO))


def _compute_maximum(*args: Expr) -> Expr:
    return functools.reduce(f.maximum, args)


def _clip(x: Expr, lower: Expr, upper: Expr) -> Expr:
    if lower.upper <= upper.lower:
        return f.minimum(f.maximum(x, lower), upper)
    return switch(f.less(x, lower), lower, f.minimum(x, upper))  # if lower > upper, PyTensor tests lower first


def _switch(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Select a branch. With constant outcomes c, a Bernoulli's `switch(c, g(-u), g(u))` becomes `g((1 - 2 c) u)`."""
    for link, sign in ((f.softplus, -1), (f.log_ndtr, 1)) if condition.op is const else ():
        left, right = sign * if_true, sign * if_false
        if left.op is right.op is link and left.args[0] + right.args[0] is ZERO:
            return sign * link((1 - 2 * condition) * right.args[0])
    return switch(condition, if_true, if_false)


def _is_not_equal(x: Expr, y: Expr) -> Expr:
    return f.logical_not(f.equal(x, y))


ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "Add": _add,
    "Sub": _subtract,
    "Mul": _multiply,
    "TrueDiv": _divide,
    "IntDiv": f.floor_divide,
    "Mod": f.remainder,
    "Neg": lambda x: -x,
    "Reciprocal": lambda x: _divide(ONE, x),
    "Pow": f.elementwise_power,
    "Sqr": lambda x: x**2,
    "Sqrt": lambda x: f.nonnegative(x) ** 0.5,
    "Identity": lambda x: x,
    "Abs": f.absolute,
    "Sign": f.sign,
    "Exp": f.exp,
    "Exp2": lambda x: f.exp(math.log(2) * x),
    "Expm1": f.expm1,
    "Log": lambda x: _add_differences(f.log(x)),
    "Log2": lambda x: f.log(x) / math.log(2),
    "Log10": lambda x: f.log(x) / math.log(10),
    "Log1p": f.log1p,
    "Log1mexp": f.log1mexp,
    "Sigmoid": f.sigmoid,
    "Softplus": f.softplus,
    "Tanh": f.tanh,
    "Erf": f.erf,
    "Erfc": lambda x: 2 * f.ndtr(-math.sqrt(2) * x),
    "Erfcx": f.erfcx,
    "GammaLn": log_abs_gamma,
    "Erfinv": special.erfinv,
    "Erfcinv": special.erfcinv,
    "NdtriExp": special.ndtri_exp,
    "Owens_t": special.owens_t,
    "Gamma": lambda x: f.exp(log_abs_gamma(x)) if x.lower >= 0 else special.gamma(x),
    "Psi": digamma,
    "TriGamma": lambda x: polygamma(ONE, x),
    "PolyGamma": lambda order, x: switch(f.equal(order, ZERO), digamma(x), polygamma(order, x)),
    "GammaIncInv": special.gammaincinv,
    "GammaIncCInv": special.gammainccinv,
    "BetaIncInv": special.betaincinv,
    "Hyp2F1": special.hyp2f1,
    "I0": lambda x: special.i0e(x) * f.exp(f.absolute(x)),
    "I1": lambda x: special.i1e(x) * f.exp(f.absolute(x)),
    "I0e": special.i0e,
    "I1e": special.i1e,
    "Ive": special.ive,
    "Kve": special.kve,
    "J0": special.j0,
    "J1": special.j1,
    "Jv": special.jv,
    "GammaInc": lambda a, x: f.exp(log_gamma_cdf(a, x, f.log(x))),
    "GammaIncC": lambda a, x: f.exp(log_gamma_survival(a, x, f.log(x))),
    "BetaInc": lambda a, b, x: f.exp(log_beta_cdf(a, b, f.log(x) - f.log(1 - x))),
    "Sin": f.sin,
    "Cos": f.cos,
    "Tan": f.tan,
    "Sinh": lambda x: (f.expm1(x) - f.expm1(-x)) / 2,
    "Cosh": lambda x: (f.exp(x) + f.exp(-x)) / 2,
    "ArcTan": f.arctan,
    "ArcTan2": special.arctan2,
    "ArcSin": special.arcsin,
    "ArcCos": special.arccos,
    "ArcSinh": special.arcsinh,
    "ArcCosh": special.arccosh,
    "ArcTanh": special.arctanh,
    "RoundHalfToEven": f.round_to_even,
    "RoundHalfAwayFromZero": _round_away_from_zero,
    "Floor": f.floor,
    "Trunc": truncate,
    "Ceil": lambda x: -f.floor(-x),
    "Maximum": _compute_maximum,
    "Minimum": lambda *args: -_compute_maximum(*(-x for x in args)),
    "Clip": _clip,
    "LT": f.less,
    "LE": f.less_equal,
    "GT": lambda x, y: f.less(y, x),
    "GE": lambda x, y: f.less_equal(y, x),
    "EQ": f.equal,
    "NEQ": _is_not_equal,
    "IsNan": lambda x: _is_not_equal(x, x),
    "IsInf": _is_infinite,
    "Switch": _switch,
}

# The discontinuous Ops with a float result. Their discrete operands are lowered with the `EXACT` rules.
STEP_FUNCTIONS = {"Floor", "Ceil", "Trunc", "Sign", "IntDiv", "Mod", "RoundHalfToEven", "RoundHalfAwayFromZero"}
EXACT: dict[str, Callable[..., Expr]] = {
    "Mul": multiply,
    "TrueDiv": f.divide,
    "Reciprocal": lambda x: f.divide(ONE, x),
    "Pow": f.exact_power,
    "Gamma": special.gamma,
    "Sqr": ARITHMETIC["Sqr"],
    "Sqrt": ARITHMETIC["Sqrt"],
    "Exp2": lambda x: f.exact_power(const(2), x),
    "Log": lambda x: f.exact_log(x, const(math.e)),
    "Log2": lambda x: f.exact_log(x, const(2)),
    "Log10": lambda x: f.exact_log(x, const(10)),
}
# The rules that hold only where the result is a boolean.
LOGIC: dict[str, Callable[..., Expr]] = {
    "AND": multiply,
    "OR": _compute_maximum,
    "XOR": _is_not_equal,
    "Invert": f.logical_not,
}
