"""Lowers the squared distances of `pm.gp.cov` from differences, which unlike |x|² + |y|² - 2 x·y do not cancel.

Pairs of points that are equally far apart then have equal constants, so a covariance function is evaluated once for
all of them.
"""

from collections.abc import Callable

import numpy as np
from pytensor.graph import Constant as GraphConstant
from pytensor.graph import Variable

from pymc_gibbs import config
from pymc_gibbs.frontend.op_rules import get_op_name
from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.frontend.triangles import strip_batch_axes
from pymc_gibbs.ir.expr import add, const

_DIFFERENCE_ULPS = 4  # of the larger coordinate. The rounding errors of the coordinates are of this order.


def _match_op(variable: Variable | None, name: str, input_count: int) -> list[Variable] | list[None]:
    """Return the inputs of `variable` if it is the result of the Op or the scalar Op `name`, or else Nones."""
    node = None if variable is None else variable.owner
    if node is None or len(node.inputs) != input_count:
        return [None] * input_count
    is_match = get_op_name(node.op.scalar_op if get_op_name(node.op) == "Elemwise" else node.op) == name
    return list(node.inputs) if is_match else [None] * input_count


def _match_squared_norms(variable: Variable | None, unit_axis: int) -> Variable | None:
    """Return x if `variable` is `(x**2).sum(1)` as a matrix whose `unit_axis` has length 1."""
    sums = _match_op(variable, "Reshape", 2)[0]
    if variable is None or sums is None or variable.type.ndim != 2 or variable.type.shape[unit_axis] != 1:
        return None
    points = _match_op(_match_op(sums, "Sum", 1)[0], "Sqr", 1)[0]
    return points if points is not None and points.type.ndim == 2 and sums.owner.op.axis == (1,) else None


def match_squared_distances(variable: Variable) -> tuple[Variable, Variable] | None:
    """Return two matrices if `variable` holds the squared distances between their rows, as `pm.gp.cov` writes them."""
    cross_terms, norms = _match_op(variable, "Add", 2)
    multiple, products = _match_op(cross_terms, "Mul", 2)
    left, transposed = _match_op(products, "Dot", 2)
    if multiple is None or left is None or transposed is None or transposed.owner is None:
        return None
    if not getattr(transposed.owner.op, "is_matrix_transpose", False):
        return None
    multiple, right = strip_batch_axes(multiple), transposed.owner.inputs[0]
    column, row = _match_op(norms, "Add", 2)
    is_doubled = isinstance(multiple, GraphConstant) and np.array_equal(multiple.data, -2)
    has_norms = _match_squared_norms(column, 1) is left and _match_squared_norms(row, 0) is right
    return (left, right) if is_doubled and has_norms else None


def translate_squared_distances(variable: Variable, translate: Callable[[Variable], Tensor]) -> Tensor | None:
    """Translate the squared distances between constant points whose coordinates have random scales, or return None."""
    if (operands := match_squared_distances(variable)) is None:
        return None
    shape = tuple(translate(x).shape[0] for x in operands)
    if shape[0] * shape[1] > config.MAX_MATRIX_ORDER**2:
        raise UnsupportedError(f"distances of shape {shape}, and the limit is {config.MAX_MATRIX_ORDER:,} squared")
    factors = [translate(x) for operand in operands for x in _match_op(operand, "Mul", 2) if x is not None]
    if len(factors) < 4:
        return None
    left, scales, right, right_scales = factors
    dimension, is_isotropic = left.shape[1], scales.expr.size == 1
    if not (left.is_constant and right.is_constant) or scales.is_constant or scales.expr is not right_scales.expr:
        return None
    if (
        scales.shape not in ((1, 1), (1, dimension))
        or right_scales.shape != scales.shape
        or right.shape[1] != dimension
    ):
        return None
    if not is_isotropic and shape[0] * shape[1] * dimension > config.MAX_MATRIX_PRODUCT_TERMS:
        return None
    squares = (_square_differences(left.array[:, k], right.array[:, k]) for k in range(dimension))
    if is_isotropic:
        return Tensor(const(sum(squares)) * scales.expr**2, shape)
    return Tensor(add(*(const(x) * scales[0, k].expr ** 2 for k, x in enumerate(squares))), shape)


def _square_differences(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the squared difference of each pair, rounded so that the pairs of a regular grid share a few values."""
    left, right = left.astype(float), right.astype(float)
    unit = _DIFFERENCE_ULPS * np.maximum.outer(np.spacing(abs(left)), np.spacing(abs(right)))
    return (np.rint(np.subtract.outer(left, right) / unit) * unit) ** 2
