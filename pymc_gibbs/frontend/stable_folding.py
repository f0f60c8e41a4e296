"""Folds a formula of data, such as `log(1 - sigmoid(x))`, as a whole. Op by Op, its inner results would round off."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from pytensor.graph import Variable
from pytensor.tensor.elemwise import Elemwise

from pymc_gibbs.frontend import scalar_ops
from pymc_gibbs.frontend.builtin_types import is_builtin_class
from pymc_gibbs.frontend.tensor import Constant, Tensor, apply_pointwise
from pymc_gibbs.frontend.triangles import is_folded, strip_batch_axes
from pymc_gibbs.ir.expr import Expr, StateVariable
from pymc_gibbs.ir.functions import logaddexp
from pymc_gibbs.ir.traversal import create_substitution

_SATURATING_OPS = {"Exp", "Sigmoid", "Erf", "Erfc", "Tanh"}
_CANCELING_OPS = {"Add", "Sub", "TrueDiv", "Log", "Log1p"}
_INLINED_OPS = {*_SATURATING_OPS, *_CANCELING_OPS, "Mul", "Neg"}
_MAX_DEPTH = 4


def fold_stably(variable: Variable, translate: Callable[[Variable], Tensor]) -> Tensor | None:
    """Return the value of `variable`, whose inputs are constant, or None if folding its Op alone loses nothing.

    PyTensor stabilizes a formula of `pm.Data` in the same way. It folds a formula of literal constants Op by Op.
    """
    placeholders: dict[Expr, StateVariable] = {}

    def inline(x: Variable, depth: int) -> Tensor:
        name = _get_scalar_op_name(x)
        if not depth or name not in _INLINED_OPS:
            return translate(x)
        if name not in _SATURATING_OPS:
            return apply_pointwise(scalar_ops.ARITHMETIC[name], *(inline(y, depth - 1) for y in x.owner.inputs))
        argument = translate(x.owner.inputs[0])
        placeholder = placeholders.setdefault(argument.expr, StateVariable("argument", argument.expr.size))
        return Tensor(scalar_ops.ARITHMETIC[name](placeholder), argument.shape)

    if _get_scalar_op_name(variable) not in _CANCELING_OPS or not _reads_saturating_op(variable, _MAX_DEPTH):
        return None
    if is_folded(variable) or not all(translate(x).size for x in variable.owner.inputs):
        return None
    formula = inline(variable, _MAX_DEPTH)
    arguments = {placeholder: value for value, placeholder in placeholders.items()}
    result = Tensor(create_substitution(arguments)(formula.expr), formula.shape)
    return Constant(np.array(result.array)) if result.is_constant else None


def translate_log_sum_exp(variable: Variable, translate: Callable[[Variable], Tensor]) -> Tensor | None:
    """Return `log(exp(a) + exp(b))` from the exponents if one is data, whose folded `exp` can overflow or underflow."""
    if _get_scalar_op_name(variable) != "Log" or _get_scalar_op_name(argument := variable.owner.inputs[0]) != "Add":
        return None
    terms = list(map(strip_batch_axes, argument.owner.inputs))
    if any(_get_scalar_op_name(term) != "Exp" for term in terms):
        return None
    if not any(translate(term).is_constant and not is_folded(term) for term in terms):
        return None
    result = apply_pointwise(
        lambda *args: reduce(logaddexp, args), *(translate(term.owner.inputs[0]) for term in terms)
    )
    return Tensor(result.expr, translate(argument).shape)


def is_log_of_saturating_op(variable: Variable) -> bool:
    """Return whether `variable` is a log whose argument can overflow, underflow or round to 1."""
    return _get_scalar_op_name(variable) in ("Log", "Log1p") and _reads_saturating_op(variable, _MAX_DEPTH)


def _get_scalar_op_name(variable: Variable) -> str:
    op = variable.owner and variable.owner.op
    is_float_op = type(op) is Elemwise and variable.type.dtype == "float64" and is_builtin_class(type(op.scalar_op))
    return type(op.scalar_op).__name__ if is_float_op else ""


def _reads_saturating_op(variable: Variable, depth: int) -> bool:
    name = _get_scalar_op_name(variable) if depth else ""
    if name not in _INLINED_OPS:
        return False
    return name in _SATURATING_OPS or any(_reads_saturating_op(x, depth - 1) for x in variable.owner.inputs)
