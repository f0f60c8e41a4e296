"""Evaluates Ops that have no lowering rule, by calling PyTensor's Python implementation from the tape."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pymc.distributions.truncated import TruncationError
from pytensor import function
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Variable
from pytensor.scalar.basic import Cast, UnaryBitOp
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.frontend.tensor import Tensor
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.kernels.interpreter import PythonCallback, Rng
from pymc_gibbs.model.factor_graph import Shape

PERFORM_LOCK = threading.Lock()  # an Op with an inner graph keeps its values in storage that all chains share


def cast_to_variable_type(value: Any, variable: Variable) -> Any:
    """Convert `value` to the dtype and the array or scalar type of `variable`."""
    if not hasattr(variable.type, "dtype") or sparse.issparse(value):
        return value
    array = np.asarray(value, variable.type.dtype)
    return array if hasattr(variable.type, "broadcastable") else array[()]


def perform_node(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Evaluate `node` with its Op's `perform` method, and return its outputs."""
    if isinstance(node.op, Elemwise) and "float" in node.outputs[0].type.dtype:
        inputs = [np.asarray(x, float) for x in inputs]  # NumPy's reciprocal of the integer 3 is 0
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    with PERFORM_LOCK, np.errstate(all="ignore"):
        node.op.perform(node, list(inputs), storage)
    return [cell[0] for cell in storage]


def fold_constants(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Return the outputs of a node whose inputs are constant, with integer arithmetic in 64 bits.

    PyTensor's rewrites move a narrow integer product such as `x * x` into the float expression that reads it.
    """
    if isinstance(node.op, Elemwise) and not isinstance(node.op.scalar_op, Cast | UnaryBitOp):
        node = node.op.make_node(
            *(x.type.clone(dtype="int64")() if "int" in x.type.dtype else x.type() for x in node.inputs)
        )
    return perform_node(node, [_convert_constant(x, variable) for x, variable in zip(inputs, node.inputs, strict=True)])


def _convert_constant(value: Any, variable: Variable) -> Any:
    """Cast `value` to the type of `variable`, except that an int64 value is not narrowed."""
    is_widened = (
        isinstance(variable.type, TensorType) and "int" in variable.type.dtype and np.asarray(value).dtype == np.int64
    )
    return np.asarray(value) if is_widened else cast_to_variable_type(value, variable)


@dataclass(frozen=True, eq=False)
class _Arguments:
    """Rebuilds a node's inputs from its constants and from flat buffers. Both dictionaries are keyed by position."""

    node: Apply
    constants: dict[int, Any]
    shapes: dict[int, Shape]

    def __call__(self, buffers: Sequence[np.ndarray]) -> list[Any]:
        varying = {
            k: buffer.reshape(shape).copy() for (k, shape), buffer in zip(self.shapes.items(), buffers, strict=True)
        }
        return [
            cast_to_variable_type((self.constants | varying)[k], variable)
            for k, variable in enumerate(self.node.inputs)
        ]


@dataclass(frozen=True, eq=False)
class _OpCallback:
    """Evaluates one output of a deterministic Op."""

    arguments: _Arguments
    output_index: int

    def __call__(self, out: np.ndarray, *buffers: np.ndarray) -> None:
        try:
            out[:] = np.ravel(perform_node(self.arguments.node, self.arguments(buffers))[self.output_index])
        except np.linalg.LinAlgError:  # a proposal outside the support
            out[:] = np.nan


@dataclass(frozen=True, eq=False)
class _RandomVariableCallback:
    """Draws from a `RandomVariable` with the chain's generator."""

    arguments: _Arguments

    def __call__(self, out: np.ndarray, *buffers_and_rng: Any) -> None:
        *buffers, rng = buffers_and_rng
        _, size, *parameters = self.arguments(buffers)
        try:
            out[:] = np.ravel(self.arguments.node.op.rng_fn(rng, *parameters, None if size is None else tuple(size)))
        except ValueError, np.linalg.LinAlgError:  # invalid parameters; storing the draw reports its variable
            out[:] = np.nan


@dataclass(frozen=True, eq=False)
class _SymbolicRandomCallback:
    """Draws from a distribution that PyMC defines as a graph of other random variables."""

    arguments: _Arguments
    output_index: int

    @cached_property
    def _function(self) -> Any:
        node = self.arguments.node
        return function(
            node.inputs, node.outputs[self.output_index], Mode("py", "fast_compile"), on_unused_input="ignore"
        )

    def __call__(self, out: np.ndarray, *buffers_and_rng: Any) -> None:
        *buffers, rng = buffers_and_rng
        # The graph draws from a copy of each generator, so the chain's own would never advance.
        inputs = [
            np.random.default_rng(rng.integers(2**63)) if isinstance(variable.type, RandomType) else x
            for x, variable in zip(self.arguments(buffers), self.arguments.node.inputs, strict=True)
        ]
        try:
            with PERFORM_LOCK, np.errstate(all="ignore"):
                out[:] = np.ravel(self._function(*inputs))
        except ValueError, np.linalg.LinAlgError, TruncationError:
            out[:] = np.nan


def create_callback(output: Variable, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
    """Create an expression that evaluates a PyTensor variable through a Python callback.

    Parameters
    ----------
    output : Variable
        An output of any Op. For a distribution, each evaluation is a new draw from the chain's generator.
    inputs : sequence of Tensor
        The translated inputs of `output.owner`.
    shape : tuple of int
        The shape of `output`.

    Returns
    -------
    Tensor
        The value of `output`.
    """
    node = output.owner
    varying = {k: tensor for k, tensor in enumerate(inputs) if not tensor.is_constant}
    constants = {k: tensor.array for k, tensor in enumerate(inputs) if k not in varying}
    # A copy with placeholder inputs keeps the rest of the model out of a pickled tape.
    detached_node = Apply(node.op, [x.type() for x in node.inputs], [x.type() for x in node.outputs])
    arguments = _Arguments(detached_node, constants, {k: tensor.shape for k, tensor in varying.items()})
    is_random, output_index = isinstance(node.op, RNGConsumerOp), node.outputs.index(output)
    evaluate: Callable[..., None]
    if isinstance(node.op, RandomVariable):
        evaluate = _RandomVariableCallback(arguments)
    elif is_random:
        evaluate = _SymbolicRandomCallback(arguments, output_index)
    else:
        evaluate = _OpCallback(arguments, output_index)
    name = type(getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))).__name__
    expr = invoke(
        *(tensor.expr for tensor in varying.values()),
        kernel=PythonCallback(evaluate, name, config.PYTHON_CALLBACK_COST / max(1, math.prod(shape))),
        size=math.prod(shape),
        lengths=[tensor.size for tensor in varying.values()],
        extras=(Rng,) if is_random else (),
    )
    return Tensor(expr, shape)
