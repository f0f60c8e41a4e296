"""The tape (kernel calls as plain data) and the interpreter that runs it for one chain."""

import ctypes
import functools
import importlib
import re
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from pymc_gibbs.kernels.abi import (
    Callback,
    Floats,
    Ints,
    Kernel,
    LapackAddress,
    RoutineAddress,
    Scratch,
    SpecialFunctionAddress,
    compile_kernel,
    get_parameter_types,
    repeat_routine,
)

_EXCEPTION_STATUS = -1


@dataclass(frozen=True)
class Buffer:
    """A contiguous range of one of a tape's memory blocks. `start` and `size` count float64 elements."""

    block: int
    start: int
    size: int

    def get_slice(self, start: int, size: int) -> Buffer:
        return Buffer(self.block, self.start + start, size)


@dataclass(frozen=True)
class LapackSymbol:
    """A placeholder for the address of one of SciPy's BLAS or LAPACK routines."""

    library: str
    name: str


@dataclass(frozen=True)
class SpecialFunctionSymbol:
    """A placeholder for the address of a function of `arity` floats in `scipy.special.cython_special`."""

    name: str
    arity: int
    cost: float  # of one call, in nanoseconds


@dataclass(frozen=True)
class PythonCallback:
    """A Python function that is called like a kernel. It receives arrays for buffers, and a generator for `Rng`."""

    function: Callable[..., None]
    __name__: str
    cost: float = 0.0


def _do_nothing() -> None:
    pass


# Any callback lets Python handle a pending Ctrl-C, and stops the run if its interpreter's `stop` is set.
POLL = PythonCallback(_do_nothing, "poll")


class Rng:
    """A placeholder for the chain's generator. Pass the class itself, not an instance."""


@dataclass(eq=False)
class Routine:
    """A sequence of kernel calls, each a pair of a kernel and its arguments."""

    calls: list[tuple[Kernel | PythonCallback, tuple[Any, ...]]] = field(default_factory=list, init=False)
    cost: float = 0.0  # estimated, in nanoseconds

    def append_call(self, function: Kernel | PythonCallback, *arguments: Any) -> None:
        """Append a call. Raise TypeError if `arguments` do not match the kernel's annotations."""
        if not isinstance(function, PythonCallback):
            _validate_arguments(function, arguments)
        self.calls.append((function, arguments))


def _is_array(argument: Any, dtype: type) -> bool:
    return isinstance(argument, np.ndarray) and argument.dtype == dtype and argument.flags.c_contiguous


# For each annotation, a description of the arguments that it accepts, and their predicate.
_ARGUMENT_TYPES: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    Floats: ("a Buffer or a contiguous float64 array", lambda x: isinstance(x, Buffer) or _is_array(x, np.float64)),
    Ints: ("a contiguous uint32 array", lambda x: _is_array(x, np.uint32)),
    int: ("an integer", lambda x: isinstance(x, int | np.integer)),
    LapackAddress: ("a LapackSymbol", lambda x: isinstance(x, LapackSymbol)),
    SpecialFunctionAddress: ("a SpecialFunctionSymbol", lambda x: isinstance(x, SpecialFunctionSymbol)),
    RoutineAddress: ("a Routine", lambda x: isinstance(x, Routine)),
    np.random.Generator: ("the placeholder Rng", lambda x: x is Rng),
}
_ARGUMENT_TYPES[Scratch] = _ARGUMENT_TYPES[Floats]


def _validate_arguments(function: Kernel, arguments: tuple[Any, ...]) -> None:
    """Check a call, since a kernel receives raw addresses and would misread an argument of another type."""
    parameters = get_parameter_types(function)
    if len(arguments) != len(parameters):
        raise TypeError(
            f"Kernel `{function.__name__}` takes {len(parameters)} arguments {list(parameters)}, got {len(arguments)}."
        )
    for (name, annotation), argument in zip(parameters.items(), arguments, strict=True):
        expected, is_valid = _ARGUMENT_TYPES[annotation]
        if not is_valid(argument):
            actual = "Rng" if argument is Rng else type(argument).__name__
            if isinstance(argument, np.ndarray):
                actual = f"{'an' if argument.flags.c_contiguous else 'a non-contiguous'} array of {argument.dtype}"
            raise TypeError(f"Parameter `{name}` of kernel `{function.__name__}` must be {expected}, got {actual}.")


def find_scratch_indices(function: Kernel | PythonCallback) -> list[int]:
    """Return the indices of the parameters that are annotated as `Scratch`."""
    annotations = () if isinstance(function, PythonCallback) else get_parameter_types(function).values()
    return [index for index, annotation in enumerate(annotations) if annotation is Scratch]


def align_offset(offset: int, size: int) -> int:
    """Round `offset` up to a cache line, if a block of `size` elements is long enough to be vectorized."""
    return offset + -offset % 8 if size >= 16 else offset


@dataclass(eq=False)
class Tape:
    """Routines over one memory layout. It holds no address, so it can be pickled."""

    routines: list[Routine] = field(default_factory=list)
    block_sizes: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)  # of the blocks in an interpreter's memory; they may overlap
    size: int = 0  # of that memory

    def allocate(self, size: int) -> Buffer:
        """Reserve a block of `size` elements, which an interpreter initializes to zero."""
        self.block_sizes.append(size)
        self.offsets.append(align_offset(self.size, size))
        self.size = self.offsets[-1] + size
        return Buffer(len(self.offsets) - 1, 0, size)

    def get_offset(self, buffer: Buffer) -> int:
        return self.offsets[buffer.block] + buffer.start

    def add_routine(self) -> Routine:
        self.routines.append(Routine())
        return self.routines[-1]

    def load_kernels(self) -> None:
        """Load or compile every kernel now, so that no chain waits for it."""
        for function in (repeat_routine, *(function for routine in self.routines for function, _ in routine.calls)):
            if not isinstance(function, PythonCallback):
                compile_kernel(function)


@functools.cache
def _get_lapack_address(symbol: LapackSymbol) -> int:
    return get_cython_function_address(f"scipy.linalg.cython_{symbol.library}", symbol.name)


@functools.cache
def _get_special_function_address(symbol: SpecialFunctionSymbol) -> int:
    """Find the float64 version by its C signature, since Cython numbers the versions in no fixed order."""
    module = importlib.import_module("scipy.special.cython_special")
    signature = f'"double ({"double, " * symbol.arity}int __pyx_skip_dispatch)"'
    for name, capsule in module.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{symbol.name}", name) and signature in repr(capsule):
            return get_cython_function_address(module.__name__, name)
    raise LookupError(f"{module.__name__} exports no function `{symbol.name}` with the signature {signature}.")


class Interpreter:
    """One chain's memory, and a tape translated to a table of addresses into it.

    Indexing with a `Buffer` returns a writable view of that part of the memory.

    Parameters
    ----------
    tape : Tape
        Its kernels are compiled, or loaded from the disk cache.

    Attributes
    ----------
    stop : threading.Event
        If it is set, the next Python callback of a run raises KeyboardInterrupt.
    """

    def __init__(self, tape: Tape) -> None:
        self._tape = tape  # keeps alive the constants that the table points to
        padded = np.zeros(tape.size + 8)
        self.memory = padded[-padded.ctypes.data % 64 // 8 :][: tape.size]
        self._rng_words: Any = np.zeros(4, np.int64)
        self.stop = threading.Event()
        self._callbacks: list[Any] = []
        self._exception: BaseException | None = None
        self._repeat = compile_kernel(repeat_routine).ctypes
        self._base = self.memory.ctypes.data

        words: list[Any] = []
        starts = {}
        for routine in tape.routines:
            starts[routine] = len(words)
            for function, arguments in routine.calls:
                if isinstance(function, PythonCallback):
                    words += [self._register_callback(function.function, arguments), 2]
                else:
                    record = [word for argument in arguments for word in self._encode_argument(argument)]
                    words += [compile_kernel(function).address, 2 + len(record), *record]
            words.append(0)
        self._table = np.zeros(len(words), np.int64)
        self._addresses = {routine: self._table.ctypes.data + 8 * start for routine, start in starts.items()}
        self._table[:] = [self._addresses[word] if isinstance(word, Routine) else word for word in words]
        self._request = (ctypes.c_int64 * 4)()
        self._request_address = ctypes.addressof(self._request)

    def __getitem__(self, buffer: Buffer) -> Floats:
        offset = self._tape.get_offset(buffer)
        return self.memory[offset : offset + buffer.size]

    def set_generator(self, rng: np.random.Generator) -> None:
        """Use `rng` for all later random draws."""
        self._rng, bits = rng, rng.bit_generator.ctypes
        functions = (bits.next_uint64, bits.next_uint32, bits.next_double)
        self._rng_words[:] = [bits.state_address, *(ctypes.cast(f, ctypes.c_void_p).value for f in functions)]

    def run(self, routine: Routine, repeat_count: int = 1) -> int:
        """Run a routine without the GIL. Returns 0, or the status of the check that stopped it."""
        self._request[2], self._request[3] = self._addresses[routine], repeat_count
        status = self._repeat(self._request_address)
        if self._exception is not None:
            error, self._exception = self._exception, None
            raise error
        return status

    def _encode_argument(self, argument: Any) -> list[Any]:
        if isinstance(argument, Buffer):
            return [self._base + 8 * self._tape.get_offset(argument), argument.size]
        if isinstance(argument, np.ndarray):
            return [argument.ctypes.data, argument.size]
        if isinstance(argument, LapackSymbol):
            return [_get_lapack_address(argument)]
        if isinstance(argument, SpecialFunctionSymbol):
            return [_get_special_function_address(argument)]
        return [self._rng_words.ctypes.data if argument is Rng else argument]

    def _register_callback(self, function: Callable[..., None], arguments: tuple[Any, ...]) -> int | None:
        values = [self[argument] if isinstance(argument, Buffer) else argument for argument in arguments]

        def serve_calls() -> Generator[int, int]:
            """A generator resumes inside its `try`. A function would raise a pending Ctrl-C on entry, before it."""
            status = 0
            while True:
                try:
                    yield status
                    if self.stop.is_set():
                        raise KeyboardInterrupt
                    function(*(self._rng if value is Rng else value for value in values))
                    status = 0
                except GeneratorExit:
                    return
                except BaseException as error:  # nothing can unwind through compiled code, so `run` raises it
                    self._exception, status = error, _EXCEPTION_STATUS

        server = serve_calls()
        next(server)
        self._callbacks.append(Callback(server.send))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value


def run_kernel(function: Kernel | PythonCallback, *arguments: Any) -> None:
    """Call one kernel on NumPy arrays. Raise TypeError if `arguments` do not match its annotations."""
    routine = Routine()
    routine.append_call(function, *arguments)
    Interpreter(Tape([routine])).run(routine)
