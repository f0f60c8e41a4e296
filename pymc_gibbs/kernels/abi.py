"""The calling convention of kernels, and the loop that runs a table of them.

A routine is a sequence of records in an int64 table. A record is a kernel's address, the record's length, and the
kernel's arguments as words. A zero address ends the routine. A kernel is a plain function whose annotations specify
how to read those words. It returns nothing, or a status: nonzero stops the run and identifies which check failed.
"""

import ctypes
import functools
import hashlib
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import register_jitable
from numba.np.arrayobj import populate_array
from numpy.random import Generator
from numpy.typing import NDArray

from pymc_gibbs.kernels.jit import OPTIONS, inline, intrinsic

Floats = NDArray[np.float64]
Ints = NDArray[np.uint32]  # unsigned, so that Numba emits no test for a negative index
type Scratch = Floats  # its contents are arbitrary on entry and unused afterwards, so its memory can be reused
type RoutineAddress = int
type LapackAddress = int
type SpecialFunctionAddress = int
type Kernel = Callable[..., Any]

_TYPE_CODES: dict[Any, str] = {
    Floats: "F",
    Scratch: "F",
    Ints: "I",
    int: "i",
    RoutineAddress: "i",
    LapackAddress: "i",
    SpecialFunctionAddress: "i",
    Generator: "G",
}
_NUMBA_TYPES = {
    "F": types.float64[::1],
    "I": types.uint32[::1],
    "i": types.int64,
    "G": types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"),
}
_WORD = ir.IntType(64)
_log = logging.getLogger("pymc").getChild("gibbs")


def kernel(function: Kernel | None = None, *, cost: float | Callable[..., float] = 0.3, **options: Any) -> Any:
    """Mark a function as a kernel.

    Parameters
    ----------
    function : callable, optional
        Its parameters are annotated with `Floats`, `Scratch`, `Ints`, `int`, `Generator` or one of the
        address types. If it evaluates an expression, its first parameter is the output, of which it must write every
        element. If omitted, a decorator is returned.
    cost : float or callable
        The approximate time in nanoseconds per element of the longest array argument, or a function from the
        arguments to the time of the call.
    **options
        Numba compilation options.
    """
    if function is None:
        return functools.partial(kernel, cost=cost, **options)
    function.cost = cost  # type: ignore[attr-defined]
    return register_jitable(**OPTIONS | options)(function)


@intrinsic
def load_word(typing_context: Any, address: Any, offset: Any) -> Any:
    """Return the int64 at `offset` words past `address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(args[0], _WORD.as_pointer()), [args[1]]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def store_word(typing_context: Any, address: Any, offset: Any, value: Any) -> Any:
    """Store a float64 or an int64 at `offset` words past `address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], builder.gep(builder.inttoptr(args[0], args[2].type.as_pointer()), [args[1]]))

    return types.void(types.int64, types.int64, value), generate


@intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of integers or addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        prototype = ir.FunctionType(_WORD, [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], prototype.as_pointer()), values)

    return types.int64(types.int64, arguments), generate


@intrinsic
def get_stack_address(typing_context: Any, value: Any) -> Any:
    """Return the address of a copy of `value` on the stack, since Fortran takes arguments by reference."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, args[0]), _WORD)

    return types.int64(types.unliteral(value)), generate


@intrinsic(prefer_literal=True)
def _unpack_arguments(typing_context: Any, record: Any, codes: Any) -> Any:
    """Convert a record's words to a kernel's arguments. The arrays own no memory, so they are not reference counted."""
    parameter_types = [_NUMBA_TYPES[code] for code in codes.literal_value]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, offsets = builder.inttoptr(args[0], _WORD.as_pointer()), iter(range(2, 200))

        def read_word() -> Any:
            return builder.load(builder.gep(start, [_WORD(next(offsets))]))

        def build_argument(parameter_type: Any) -> Any:
            if parameter_type == types.int64:
                return read_word()
            value = cgutils.create_struct_proxy(parameter_type)(context, builder)
            if isinstance(parameter_type, types.Array):
                item_size = _WORD(parameter_type.dtype.bitwidth // 8)
                populate_array(
                    value, builder.inttoptr(read_word(), value.data.type), [read_word()], [item_size], item_size, None
                )
                return value._getvalue()
            bits = cgutils.create_struct_proxy(types.NumPyRandomBitGeneratorType("bit_generator"))(context, builder)
            source = builder.inttoptr(read_word(), _WORD.as_pointer())
            for k, field in enumerate(("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")):
                setattr(bits, field, builder.load(builder.gep(source, [_WORD(k)])))
            value.bit_generator = bits._getvalue()
            return value._getvalue()

        return context.make_tuple(
            builder, signature.return_type, [build_argument(parameter_type) for parameter_type in parameter_types]
        )

    return types.BaseTuple.from_types(parameter_types)(types.int64, codes), generate


@intrinsic
def _convert_to_status(typing_context: Any, result: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _WORD(0) if result == types.none else args[0]

    return types.int64(result), generate


@inline
def run_routine(record: int) -> int:
    """Run the routine that starts at this address, and return its status."""
    while load_word(record, 0):
        status = call_address(load_word(record, 0), (record,))
        if status:
            return status
        record += 8 * load_word(record, 1)
    return 0


@kernel
def repeat_routine(routine: RoutineAddress, repeat_count: int) -> int:
    """Run `routine` `repeat_count` times, or until it returns a nonzero status."""
    for _ in range(repeat_count):
        status = run_routine(routine)
        if status:
            return status
    return 0


@kernel
def run_if(condition: Floats, routine: RoutineAddress) -> int:
    """Run `routine` if `condition[0]` is nonzero."""
    return run_routine(routine) if condition[0] else 0


@functools.cache
def get_parameter_types(function: Kernel) -> dict[str, Any]:
    """Return the annotation of each of a kernel's parameters. Raise TypeError if one is not supported."""
    annotations = {name: parameter.annotation for name, parameter in inspect.signature(function).parameters.items()}
    for name, annotation in annotations.items():
        if annotation not in _TYPE_CODES:
            raise TypeError(f"Parameter `{name}` of kernel `{function.__name__}` has unsupported type {annotation}.")
    return annotations


@functools.cache
def _compute_source_digest() -> str:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    ).hexdigest()


@functools.cache
def _log_compilation() -> None:
    _log.info("Compiling the Gibbs kernels that this model needs. Later runs load them from disk.")


@functools.cache
def compile_kernel(function: Kernel) -> Any:
    """Return the kernel as a C function of its record's address, loaded from Numba's disk cache if possible."""
    codes = "".join(_TYPE_CODES[annotation] for annotation in get_parameter_types(function).values())
    digest = _compute_source_digest()

    def run_record(record: int) -> int:
        # Numba keys its cache on the closure, so naming the digest makes an edit to any callee recompile.
        _ = digest
        return _convert_to_status(function(*_unpack_arguments(record, codes)))

    run_record.__qualname__ = function.__name__
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
    as_cfunc = functools.partial(numba.cfunc, types.int64(types.int64), **options)
    try:
        result = as_cfunc(cache=True)(run_record)
    except RuntimeError:  # Numba found no directory that it may write to
        result = as_cfunc()(run_record)
    if not result.cache_hits:
        _log_compilation()
    return result


Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
