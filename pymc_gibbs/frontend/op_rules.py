"""The translation rule of each PyTensor Op. A rule takes a node and its inputs, and may return None to decline."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply
from pytensor.tensor.subtensor import indices_from_subtensor

from pymc_gibbs import config
from pymc_gibbs.frontend import callbacks, scalar_ops, tensor
from pymc_gibbs.frontend.builtin_types import is_builtin_class
from pymc_gibbs.frontend.matrix_rules import MATRIX_RULES
from pymc_gibbs.frontend.sorting import translate_argsort, translate_sort
from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.ir import functions
from pymc_gibbs.ir.expr import ZERO, multiply
from pymc_gibbs.ir.linear import bin_sum
from pymc_gibbs.ir.properties import is_indicator

_BATCHED_OPS = {"Dot", *MATRIX_RULES}


def get_op_name(op: Any) -> str:
    """Return the class name of an Op of PyTensor or PyMC. Any other class has its module's name as a prefix.

    A Blockwise has the name of its core Op if that Op's rule supports batches.
    """
    module, name = type(op).__module__, type(op).__name__
    if not is_builtin_class(type(op)):
        return f"{module}.{name}"
    return get_op_name(op.core_op) if name == "Blockwise" and get_op_name(op.core_op) in _BATCHED_OPS else name


def translate_scalar_op(node: Apply, inputs: Sequence[Tensor], exact: bool) -> Tensor | None:
    """Translate a scalar or Elemwise Op. With `exact`, discrete operands are combined without simplification."""
    name = get_op_name(getattr(node.op, "scalar_op", node.op))
    source, target = node.inputs[0].type.dtype, node.outputs[0].type.dtype
    if name == "Cast":
        if target == "bool":
            return _convert_to_condition(inputs[0], source)
        return (
            tensor.apply_pointwise(scalar_ops.truncate, *inputs) if "int" in target and "float" in source else inputs[0]
        )
    if name == "Switch":
        inputs = (_convert_to_condition(inputs[0], source), *inputs[1:])
    if name in scalar_ops.LOGIC and target == "bool":
        inputs = tuple(_convert_to_condition(x, target) for x in inputs)
    if exact and name in scalar_ops.EXACT and all(x.expr.discrete for x in inputs):
        operands = (Tensor(functions.parenthesize(x.expr), x.shape) for x in inputs)
        return tensor.apply_pointwise(scalar_ops.EXACT[name], *operands)
    function = (target == "bool" and scalar_ops.LOGIC.get(name)) or scalar_ops.ARITHMETIC.get(name)
    return tensor.apply_pointwise(function, *inputs) if function else None


def _convert_to_condition(x: Tensor, dtype: str) -> Tensor:
    """Return 1 where `x` is nonzero. A sum of booleans has their dtype but counts them, as in PyTensor's backend."""
    return x if dtype == "bool" and x.expr.upper <= 1 else tensor.apply_pointwise(scalar_ops.as_condition, x)


def _get_axes(node: Apply) -> list[int]:
    return list(range(node.inputs[0].type.ndim) if node.op.axis is None else np.atleast_1d(node.op.axis))


def _reduce_in_log_space(reduce: Callable[[Tensor], Tensor], x: Tensor) -> Tensor | None:
    """Return a product as the exponential of a sum of logs, or None if a factor may be negative."""
    return (
        tensor.apply_pointwise(functions.exp, reduce(tensor.apply_pointwise(functions.log, x)))
        if x.expr.lower >= 0
        else None
    )


def _translate_cumulative_op(node: Apply, x: Tensor) -> Tensor | None:
    axis = node.op.axis or 0
    x = Tensor(x.expr, [x.size]) if node.op.axis is None else x
    if node.op.mode == "add":
        return tensor.cumsum_along_axis(x, axis)
    return _reduce_in_log_space(lambda logs: tensor.cumsum_along_axis(logs, axis), x)


def _multiply_exactly(node: Apply, x: Tensor) -> Tensor | None:
    axes = _get_axes(node)
    kept_shape = np.delete(np.array(x.shape, int), axes).tolist()
    rows = x.reindex(lambda indices: np.moveaxis(indices, axes, range(len(axes))).reshape(-1, *kept_shape))
    if is_indicator(x.expr):
        return _translate_all(node, x)
    if rows.shape[0] > config.MAX_EXACT_PRODUCT_LENGTH:
        return None
    return Tensor(multiply(*(functions.parenthesize(rows[k].expr) for k in range(rows.shape[0]))), kept_shape)


def _accumulate_exactly(node: Apply, x: Tensor) -> Tensor | None:
    if node.op.mode == "add" or is_indicator(x.expr):  # the logs of 0 and 1 are exact
        return _translate_cumulative_op(node, x)
    axis = node.op.axis or 0
    rows = Tensor(x.expr, [x.size]) if node.op.axis is None else x.reindex(lambda n: np.moveaxis(n, axis, 0))
    if rows.shape[0] > config.MAX_EXACT_PRODUCT_LENGTH:
        return None
    products = [rows[0]]
    for k in range(1, rows.shape[0]):
        products.append(Tensor(functions.parenthesize(products[-1].expr * rows[k].expr), rows.shape[1:]))
    return tensor.join_tensors(products, lambda indices: np.stack(indices, axis))


def _translate_any(node: Apply, x: Tensor) -> Tensor:
    return tensor.apply_pointwise(
        scalar_ops.as_condition, tensor.sum_over_axes(tensor.apply_pointwise(functions.absolute, x), _get_axes(node))
    )


def _translate_all(node: Apply, x: Tensor) -> Tensor:
    zeros = tensor.apply_pointwise(lambda y: functions.equal(y, ZERO), x)
    return tensor.apply_pointwise(functions.logical_not, _translate_any(node, zeros))


def _negate(x: Tensor) -> Tensor:
    return Tensor(-x.expr, x.shape)


def build_index(node: Apply, entries: tuple[Tensor, ...]) -> list[Any]:
    """Return the node's index in NumPy's form, with a `Tensor` for each integer array that is not constant."""
    variables = node.inputs[len(node.inputs) - len(entries) :]
    flat: list[Any] = [
        callbacks.cast_to_variable_type(x.array, variable) if x.is_constant or variable.type.dtype == "bool" else x
        for x, variable in zip(entries, variables, strict=True)
    ]
    index = list(indices_from_subtensor(flat, node.op.idx_list))
    if any(isinstance(end, Tensor) for x in index if isinstance(x, slice) for end in (x.start, x.stop, x.step)):
        raise UnsupportedError("a slice whose ends change at run time")
    return index


def _translate_inc_subtensor(node: Apply, x: Tensor, y: Tensor, *entries: Tensor) -> Tensor | None:
    if not all(entry.is_constant for entry in entries) or getattr(node.op, "ignore_duplicates", False):
        return None
    index = tuple(build_index(node, entries))
    if not node.op.set_instead_of_inc:
        positions = np.asarray(x.flat_indices[index])
        return Tensor(x.expr + bin_sum(y.broadcast_to(positions.shape), positions.ravel(), x.size), x.shape)

    def overwrite(indices: list[np.ndarray]) -> np.ndarray:
        indices[0][index] = indices[1]
        return indices[0]

    return tensor.join_tensors([x, y], overwrite)


def _translate_join(node: Apply, *inputs: Tensor) -> Tensor:
    return tensor.join_tensors(inputs, lambda indices: np.concatenate(indices, node.op.axis))


def _translate_dot(node: Apply, left: Tensor, right: Tensor) -> Tensor:
    row = left if len(left.shape) > 1 else Tensor(left.expr, (1, *left.shape))
    column = right if len(right.shape) > 1 else Tensor(right.expr, (*right.shape, 1))
    source = node.inputs[1].owner  # `pm.math.kron_dot` reshapes a column
    is_grid_axis = bool(source and get_op_name(source.op) == "Reshape" and source.inputs[0].type.shape[1:] == (1,))
    result = tensor.matmul(row, column, is_grid_axis)
    return Tensor(result.expr, (*result.shape[:-2], *left.shape[-2:-1], *right.shape[1:][-1:]))


# The rule of an Op that has several outputs returns a list.
TENSOR_RULES: dict[str, Callable[..., Tensor | list[Tensor] | None]] = {
    "Sum": lambda node, x: tensor.sum_over_axes(x, _get_axes(node)),
    "Prod": lambda node, x: _reduce_in_log_space(lambda logs: tensor.sum_over_axes(logs, _get_axes(node)), x),
    "Max": lambda node, x: tensor.max_over_axes(x, _get_axes(node)),
    "Min": lambda node, x: _negate(tensor.max_over_axes(_negate(x), _get_axes(node))),
    "Any": _translate_any,
    "All": _translate_all,
    "CumOp": _translate_cumulative_op,
    "SortOp": translate_sort,
    "ArgSortOp": translate_argsort,
    "Join": _translate_join,
    "MakeVector": lambda node, *inputs: tensor.join_tensors(inputs, np.stack),
    "IncSubtensor": _translate_inc_subtensor,
    "AdvancedIncSubtensor": _translate_inc_subtensor,
    "Dot": _translate_dot,
    "StructuredDot": _translate_dot,
    **MATRIX_RULES,
}
EXACT_TENSOR_RULES: dict[str, Callable[..., Tensor | None]] = {"Prod": _multiply_exactly, "CumOp": _accumulate_exactly}
