"""Expressions as short formulas, for plans and error messages."""

from collections.abc import Callable, Sequence

from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import MINUS_ONE, Expr, add, const, gather, multiply, power, split_product, take
from pymc_gibbs.ir.functions import apply_check, nonnegative, parenthesize
from pymc_gibbs.ir.linear import linear

type Formatter = Callable[[Expr], str]
_MAX_OPERAND_COUNT = 6


def format_expression(x: Expr, depth: int = 5) -> str:
    """Return a formula for the first `depth` levels of `x`. A constant vector appears as `c`, and a matrix as `C`."""
    if x.args and not depth:
        return "…"
    return (x.op.format or _format_call)(x, lambda operand: format_expression(operand, depth - 1))


def _join(separator: str, operands: Sequence[Expr], format_operand: Formatter) -> str:
    omitted = ["…"] if len(operands) > _MAX_OPERAND_COUNT else []
    return separator.join([*map(format_operand, operands[:_MAX_OPERAND_COUNT]), *omitted])


def _format_factor(x: Expr, format_operand: Formatter) -> str:
    return f"({format_operand(x)})" if x.op in (add, multiply) else format_operand(x)


def _format_call(x: Expr, format_operand: Formatter) -> str:
    name = x.data["kernel"].__name__.strip("_") if x.op is invoke else x.op.name
    return f"{name}({_join(', ', [arg for arg in x.args if arg.variables or arg.size == 1], format_operand)})"


def _format_product(x: Expr, format_operand: Formatter) -> str:
    constant, scalars, vectors = split_product(x)
    factors = _join(" * ", scalars + vectors, lambda factor: _format_factor(factor, format_operand))
    if constant.size == 1 and 0 < constant.lower < 1 and (1 / constant.lower).is_integer():
        return f"{factors} / {1 / constant.lower:g}"
    if constant is MINUS_ONE:
        return f"-{factors}"
    return f"{format_operand(constant)} * {factors}" if x.args[0] is constant else factors


def _format_gather(x: Expr, format_operand: Formatter) -> str:
    return f"{_format_factor(x.args[0], format_operand)}[{x.data['index'][0] if x.size == 1 else 'i'}]"


def _format_transparent(x: Expr, format_operand: Formatter) -> str:
    return _format_factor(x.args[0], format_operand)


const.format = lambda x, _: f"{x.value[0]:.4g}" if x.size == 1 else "c"
add.format = lambda x, format_operand: _join(" + ", x.args, format_operand).replace("+ -", "- ")
multiply.format = _format_product
power.format = lambda x, format_operand: f"{_format_factor(x.args[0], format_operand)} ** {x.data['exponent']:g}"
gather.format = _format_gather
take.format = lambda x, format_operand: f"{_format_factor(x.args[0], format_operand)}[{format_operand(x.args[1])}]"
linear.format = lambda x, format_operand: f"C @ {_format_factor(x.args[0], format_operand)}"
parenthesize.format = nonnegative.format = apply_check.format = _format_transparent
