"""Appends kernel calls to nested routines. The emission rules and `TapeBuilder` are built on these operations."""

import functools
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.squares import expand_squared_residuals
from pymc_gibbs.codegen.scopes import BufferRef, ExpressionCache, Scope, ScopeKind
from pymc_gibbs.ir.calls import Workspace
from pymc_gibbs.ir.expr import Expr, StateVariable, broadcast_constant, const
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.abi import run_if
from pymc_gibbs.kernels.interpreter import Buffer, Routine, Tape, find_scratch_indices

# A coroutine that yields each operand it needs, is sent the operand's location, and returns that of its result.
# `TapeBuilder` runs these on an explicit stack, so the depth of an expression is not limited by Python's.
type Emission[T: BufferRef = BufferRef] = Generator[Expr, BufferRef, T]


class Broadcast(NamedTuple):
    """A kernel argument: `x`, repeated to `length` elements if it is a scalar and `length` is given."""

    x: Expr
    length: int | None


class CallEmitter:
    """A tape under construction, with the scope that receives its next call."""

    def __init__(self) -> None:
        self.tape = Tape()
        self.scope = Scope(Routine())
        self.cache = ExpressionCache()
        self.temporaries: set[int] = set()  # the blocks whose memory may be reused
        self.destinations: dict[Expr, Buffer] = {}  # where the next evaluation of an expression should write
        self.products: dict[frozenset[Expr], Expr] = {}  # by their factors; the cache tells if one is evaluated
        # Slow on large data, and several routines may need it.
        self.expand_squared_residuals = functools.cache(expand_squared_residuals)

    def allocate_temporary(self, size: int) -> Buffer:
        """Return a buffer with arbitrary contents. A call that writes it must take it as its first argument."""
        buffer = self.tape.allocate(size)
        self.temporaries.add(buffer.block)
        return buffer

    def emit_call(self, kernel: Any, *arguments: Any, cost: float | None = None) -> None:
        """Append a call of `kernel` to the current routine.

        Parameters
        ----------
        kernel : kernel or PythonCallback
        *arguments
            A `Workspace` becomes a buffer that starts as zeros and keeps its contents between calls, unless the
            kernel annotates that parameter as `Scratch`.
        cost : float, optional
            In nanoseconds. By default, the kernel's cost per element times the size of the longest argument.

        Raises
        ------
        TypeError
            If `arguments` do not match the kernel's annotations.
        """
        self._append_call(self.scope, kernel, arguments, cost)

    def _append_call(self, scope: Scope, kernel: Any, arguments: Iterable[Any], cost: float | None = None) -> None:
        arguments = list(arguments)
        for index, argument in enumerate(arguments):
            if isinstance(argument, Workspace):
                is_scratch = index in find_scratch_indices(kernel)
                arguments[index] = (self.allocate_temporary if is_scratch else self.tape.allocate)(argument.size)
        scope.routine.append_call(kernel, *arguments)
        if cost is None and callable(kernel.cost):
            cost = kernel.cost(*arguments)
        elif cost is None:
            cost = kernel.cost * max(getattr(argument, "size", 1) for argument in arguments)
        scope.routine.cost += config.KERNEL_CALL_COST + cost

    def emit_kernel(self, x: Expr, kernel: Any, *arguments: Any, out: Buffer | None = None) -> Emission[Buffer]:
        """Evaluate the expressions in `arguments`, then call `kernel(out, *arguments)` in the scope of `x`."""
        references = []
        for argument in arguments:
            if isinstance(argument, Expr):
                argument = yield argument
            elif isinstance(argument, Broadcast):
                argument = yield from self.emit_broadcast(*argument)
            references.append(argument)
        out = out or self.destinations.pop(x, None) or self.allocate_temporary(x.size)
        self._append_call(self.scope.find_target(x), kernel, [out, *references])
        return out

    def emit_broadcast(self, x: Expr, length: int | None) -> Emission:
        if length is None or length == x.size:
            return (yield x)
        if x.op is const:
            return np.array(broadcast_constant(x, length))
        return (yield from self.emit_kernel(x, arrays.copy, x, out=self.allocate_temporary(length)))

    @contextmanager
    def open_scope(self, kind: ScopeKind, variables: Iterable[StateVariable] = ()) -> Iterator[Scope]:
        """Emit into a new routine within this context. The caller then emits the call that runs it."""
        parent = self.scope
        self.scope = Scope(self.tape.add_routine(), kind, parent, set(variables))
        yield self.scope
        self.scope = parent

    @contextmanager
    def emit_branch(self, flag: BufferRef, probability: float) -> Iterator[None]:
        """Run the calls emitted in this context only if `flag[0]` is nonzero."""
        with self.open_scope(ScopeKind.CONDITIONAL if probability else ScopeKind.COLD_CONDITIONAL) as scope:
            yield
        self.cache.discard_scope(scope)
        self.emit_call(run_if, flag, scope.routine, cost=probability * scope.routine.cost)
