"""Kernels that map a function of `scipy.special.cython_special` over arrays. An argument of length one is broadcast."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pymc_gibbs.kernels.abi import Floats, SpecialFunctionAddress, kernel
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.jit import intrinsic


def _estimate_cost(out: Any, *arguments: Any) -> float:
    return out.size * arguments[-1].cost


@intrinsic
def _call_function(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the function at `address` with a tuple of floats, and the dispatch flag that Cython appends."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [*cgutils.unpack_tuple(builder, args[1]), ir.IntType(32)(0)]
        prototype = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], prototype.as_pointer()), values)

    return types.float64(types.int64, arguments), generate


@kernel(cost=_estimate_cost)
def map_unary(out: Floats, x: Floats, function: SpecialFunctionAddress) -> None:
    for i in range(out.size):
        out[i] = _call_function(function, (x[i],))


@kernel(cost=_estimate_cost)
def map_binary(out: Floats, x: Floats, y: Floats, function: SpecialFunctionAddress) -> None:
    for i in range(out.size):
        out[i] = _call_function(function, (get_broadcast_element(x, i), get_broadcast_element(y, i)))


@kernel(cost=_estimate_cost)
def map_ternary(out: Floats, x: Floats, y: Floats, z: Floats, function: SpecialFunctionAddress) -> None:
    for i in range(out.size):
        arguments = get_broadcast_element(x, i), get_broadcast_element(y, i), get_broadcast_element(z, i)
        out[i] = _call_function(function, arguments)


@kernel(cost=_estimate_cost)
def map_quaternary(out: Floats, w: Floats, x: Floats, y: Floats, z: Floats, function: SpecialFunctionAddress) -> None:
    for i in range(out.size):
        first, second = get_broadcast_element(w, i), get_broadcast_element(x, i)
        out[i] = _call_function(function, (first, second, get_broadcast_element(y, i), get_broadcast_element(z, i)))


KERNELS_BY_ARITY = {1: map_unary, 2: map_binary, 3: map_ternary, 4: map_quaternary}
