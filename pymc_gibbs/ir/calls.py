"""Expressions that one kernel call evaluates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_gibbs.ir.expr import Expr, broadcast_constant, const, intern_node
from pymc_gibbs.ir.op import POSITIVE, REAL, Bounds, Op, define_op
from pymc_gibbs.kernels import draws
from pymc_gibbs.kernels.interpreter import PythonCallback, Rng, run_kernel


@dataclass(frozen=True)
class Workspace:
    """A kernel argument that the tape replaces by scratch memory of this `size`, initially zero."""

    size: int


def create_pointwise_node(op: Op, *args: Expr) -> Expr:
    """Return the node of a pointwise operator, or its value if all operands are constant."""
    size = max(arg.size for arg in args)
    if all(arg.op is const for arg in args):
        return _fold_constants(op.kernel, size, [*(arg.value for arg in args), *op.extras])
    result = intern_node(op, args, size)
    result.is_finite |= math.isfinite(result.upper - result.lower) and op.is_step
    return result


def create_pointwise_op(kernel: Any, name: str | None = None, **attributes: Any) -> Op[..., Expr]:
    """Return the operator that applies an elementwise `kernel`, and has no simplifications."""
    op: Op = Op(
        name or kernel.__name__, lambda *args: create_pointwise_node(op, *args), kernel, is_pointwise=True, **attributes
    )
    return op


@define_op(
    bounds=lambda *args, key: key[-1],
    is_opaque=True,
    operand_lengths=lambda x: [length or arg.size for arg, length in zip(x.args, x.data["lengths"], strict=True)],
)
def invoke(
    *args: Expr,
    kernel: Any,
    size: int,
    lengths: Sequence[int | None] = (),
    extras: tuple[Any, ...] = (),
    bounds: Bounds = REAL,
) -> Expr:
    """Return the result of `kernel(out, *args, *extras)`.

    Parameters
    ----------
    *args : Expr
    kernel : Kernel or PythonCallback
    size : int
        The length of the result.
    lengths : sequence of int or None
        The length to which each operand is broadcast. By default it keeps its own.
    extras : tuple
        Constant arguments. With `Rng` among them, each call of this function is a new random draw.
    bounds : tuple of float
        The range of the result.
    """
    lengths = (*lengths, *[None] * (len(args) - len(lengths)))
    data = {"kernel": kernel, "size": size, "lengths": lengths, "extras": extras, "bounds": bounds}
    if any(extra is Rng for extra in extras):
        result = Expr(invoke, args, size, bounds, data)
        result.is_random, result.discrete = True, False
        return result
    if all(arg.op is const for arg in args):
        arrays = [
            np.array(broadcast_constant(arg, length or arg.size)) for arg, length in zip(args, lengths, strict=True)
        ]
        return _fold_constants(
            kernel, size, [*arrays, *(np.zeros(e.size) if isinstance(e, Workspace) else e for e in extras)]
        )
    result = intern_node(invoke, args, size, key=tuple(data.values()))
    result.data = data
    return result


def is_python_callback(x: Expr) -> bool:
    """Return whether evaluating this node calls back into Python."""
    return x.op is invoke and isinstance(x.data["kernel"], PythonCallback)


def draw(kernel: Any, size: int, *parameters: Expr, bounds: Bounds = REAL) -> Expr:
    """Return `size` random variates from a kernel of `kernels.draws`."""
    return invoke(*parameters, kernel=kernel, size=size, extras=(Rng,), bounds=bounds)


def draw_gamma(size: int, shape: Expr, log: bool = False) -> Expr:
    """Return standard Gamma variates, or with `log` their logarithms, which are exact where a variate underflows."""
    kernel, bounds = (draws.log_of_gamma, REAL) if log else (draws.gamma, POSITIVE)
    return invoke(shape, kernel=kernel, size=size, lengths=[size], extras=(Rng, Workspace(size)), bounds=bounds)


def _fold_constants(kernel: Any, size: int, arguments: list[Any]) -> Expr:
    out = np.zeros(size)
    run_kernel(kernel, out, *arguments)
    return const(out)
