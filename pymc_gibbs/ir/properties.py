"""Properties of an expression's values that its structure proves. Where it proves nothing, each test returns False."""

from collections.abc import Callable

from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, add, concat, const, gather, multiply, power, take
from pymc_gibbs.ir.linear import linear
from pymc_gibbs.ir.op import Op
from pymc_gibbs.ir.traversal import cache_bottom_up


def is_integer(x: Expr) -> bool:
    """Return whether all values of `x` are integers."""
    return x.discrete and _is_integer(x)


@cache_bottom_up(lambda x: () if x.op.is_step or not x.discrete else x.args)
def _is_integer(x: Expr) -> bool:
    if x.op.is_step or isinstance(x, StateVariable) or not x.discrete:
        return x.discrete
    rule = x.op.preserves_integers
    return (rule(x) if callable(rule) else rule) and all(map(_is_integer, x.args))


def is_indicator(x: Expr) -> bool:
    """Return whether all values of `x` are 0 or 1."""
    return x.lower >= 0 and x.upper <= 1 and is_integer(x)


@cache_bottom_up()
def is_interior(x: Expr) -> bool:
    """Return whether `x` lies strictly between its bounds with probability 1."""
    if isinstance(x, StateVariable):
        return not x.discrete
    if x.op is power and x.args[0].lower < 0 < x.args[0].upper:
        return is_atomless(x.args[0])
    if x.op in (gather, take, power):
        return is_interior(x.args[0])
    if x.op is multiply:
        return all(factor.value.all() if factor.op is const else is_interior(factor) for factor in x.args)
    if x.op in (add, concat):
        return (any if x.op is add else all)(map(is_interior, x.args))
    return x.op.is_interior is not None and x.op.is_interior(x)


def has_finite_argument(x: Expr) -> bool:
    """The `is_interior` rule of a strictly monotone function whose bounds are its limits at infinity."""
    return x.args[0].is_finite


def has_interior_argument(x: Expr) -> bool:
    """The `is_interior` rule of a strictly monotone function whose value at 0 can also be a bound."""
    argument = x.args[0]
    return argument.is_finite and (0 not in (argument.lower, argument.upper) or is_interior(argument))


@cache_bottom_up()
def _is_analytic(x: Expr) -> bool:
    """Return whether `x` is an analytic function with no selection, which is then constant on no interval."""
    if x.op is power and not isinstance(x.data["exponent"], int) and x.args[0].lower <= 0:
        return False
    is_smooth = not x.args or x.op in (add, multiply, power) or x.op.is_injective or x.op.is_interior is not None
    return is_smooth and all(map(_is_analytic, x.args))


@cache_bottom_up()
def is_atomless(x: Expr) -> bool:
    """Return whether each element of `x` has a continuous distribution. `y[i] - y[j]` has none where i equals j."""
    if x.op is add:
        return any(
            is_atomless(term)
            and (
                _is_analytic(x) or all(other is term or term.variables.isdisjoint(other.variables) for other in x.args)
            )
            for term in x.args
        )
    if x.op is multiply:
        return all(factor.value.all() if factor.op is const else is_atomless(factor) for factor in x.args)
    if x.op in (gather, take, power) or x.op.is_injective:
        return is_atomless(x.args[0])
    return isinstance(x, StateVariable) and not x.discrete


@cache_bottom_up(lambda x: x.args if x.op in (multiply, power, gather) else ())
def _is_positive(x: Expr) -> bool:
    if x.op in (multiply, power, gather) and all(map(_is_positive, x.args)):
        return True
    return x.lower > 0 or (x.lower == 0 and is_interior(x)) or (x.op.is_positive and x.args[0].is_finite)


def is_always_less(x: Expr, y: Expr) -> bool:
    """Return whether `x < y` with probability 1."""
    if x is ZERO:
        return _is_positive(y)
    return x.upper < y.lower or (x.upper == y.lower and (is_interior(x) or is_interior(y)))


def create_factor_test(*ops: Op) -> Callable[[Expr], bool]:
    """Return a test of whether each element of an expression is a sum of multiples of one of `ops`."""

    @cache_bottom_up(lambda x: x.args if x.op.is_structural else ())
    def has_factor(x: Expr) -> bool:
        if x.op in (gather, take, linear):
            return has_factor(x.args[0])
        if x.op in (multiply, add, concat):
            return (any if x.op is multiply else all)(map(has_factor, x.args))
        return x.op in ops

    return has_factor
