"""The record that defines an operator of the IR."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from scipy.sparse import csr_array as Matrix

type Bounds = tuple[float, float]
type MatrixMap = Callable[[Matrix], Matrix]
REAL: Bounds = (-math.inf, math.inf)
POSITIVE: Bounds = (0.0, math.inf)
UNIT: Bounds = (0.0, 1.0)


@dataclass(eq=False, repr=False)
class Op[**P, Node]:
    """An operator. Calling it builds a simplified expression, so `x.op(*x.args, **x.data)` is `x`.

    Attributes
    ----------
    name : str
    build : callable
        Returns the normal form of the operator applied to its operands.
    kernel : Kernel, optional
        Evaluates the operator element by element. Without one, the code generator has a rule for it.
    extras : tuple
        The arguments that `kernel` takes after the operands.
    bounds : tuple or callable
        The range of the result, or a function from the operands and the node's data to that range.
    is_pointwise : bool
        Whether each element of the result reads only the same element of each operand.
    is_linear : bool
        Whether it is linear in its operands other than `control_operands`.
    is_structural : bool
        Whether simplifications recurse through it.
    is_opaque : bool
        Whether a function of its result never simplifies, and so is applied only to the selected elements.
    is_step : bool
        Whether its values are integers, whatever its operands are.
    is_injective : bool
    is_positive : bool
        Whether its value is positive wherever its operand is finite.
    has_poles : bool
        Whether it can be infinite where its operands are finite. An operator that simplifies tracks this itself.
    preserves_integers : bool or callable
        Whether a node's values are integers if its operands' are.
    is_interior : callable, optional
        Whether a node lies strictly between its bounds with probability 1.
    control_operands : tuple of int
        The positions of the operands that select among the others, and so have no derivative.
    operand_lengths : callable, optional
        From a node to the length to which each operand is broadcast. See `get_operand_lengths`.
    pullback : callable, optional
        From a node and a cotangent to the cotangent of each operand, or None for zero. See `define_pullback`.
    stable_form : callable, optional
        From a node to an equal expression that is evaluated and differentiated in its place, or to None.
    pushforward : callable, optional
        For a constant linear map: from a node to, for each operand, the product of its Jacobian with a matrix.
    sparsity : callable, optional
        From a node and its operands' dependency patterns to its own. The third argument maps an operand's pattern to
        that of a result whose every element reads all of it. By default the operator is pointwise or dense.
    format : callable, optional
        From a node and a function that formats an operand to the node's text. By default it is `name(operands)`.
    """

    name: str
    build: Callable[P, Node]
    kernel: Any = None
    extras: tuple[Any, ...] = ()
    bounds: Bounds | Callable[..., Bounds] = REAL
    is_pointwise: bool = False
    is_linear: bool = False
    is_structural: bool = False
    is_opaque: bool = False
    is_step: bool = False
    is_injective: bool = False
    is_positive: bool = False
    has_poles: bool = False
    preserves_integers: bool | Callable[[Node], bool] = False
    is_interior: Callable[[Node], bool] | None = None
    control_operands: tuple[int, ...] = ()
    operand_lengths: Callable[[Node], Sequence[int]] | None = None
    pullback: Callable[[Node, Node], Sequence[Node | None]] | None = None
    stable_form: Callable[[Node], Node | None] | None = None
    pushforward: Callable[[Node], Sequence[MatrixMap]] | None = None
    sparsity: Callable[[Node, Sequence[Matrix], MatrixMap], Matrix] | None = None
    format: Callable[[Node, Callable[[Node], str]], str] | None = None

    def __call__(self, *args: P.args, **data: P.kwargs) -> Node:
        return self.build(*args, **data)

    def __repr__(self) -> str:
        return f"Op({self.name})"


def define_op[**P, Node](kernel: Any = None, **attributes: Any) -> Callable[[Callable[P, Node]], Op[P, Node]]:
    """Return a decorator that makes a function the `build` of an `Op`. An operator with a `kernel` is pointwise."""
    attributes.setdefault("is_pointwise", kernel is not None)
    return lambda build: Op(build.__name__, build, kernel, **attributes)
