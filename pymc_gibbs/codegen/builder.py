"""`TapeBuilder`: expressions, assignments, conditionals and loops as the kernel calls of a tape."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pymc_gibbs.codegen.allocation import reuse_buffers
from pymc_gibbs.codegen.emitter import CallEmitter, Emission
from pymc_gibbs.codegen.rules import emit_operation
from pymc_gibbs.codegen.scopes import BufferRef, ExpressionCache, Scope, ScopeKind
from pymc_gibbs.ir.expr import Expr, StateVariable, const
from pymc_gibbs.ir.functions import log
from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.abi import repeat_routine
from pymc_gibbs.kernels.interpreter import Buffer, Routine, Tape


def get_stored_representations(x: Expr, variable: StateVariable) -> list[Expr]:
    """Return `x` and the logs that are stored for `variable`, which stay exact where `x` rounds to a bound."""
    if variable.discrete or variable.lower != 0:
        return [x]
    return [x, log(x), log(1 - x)] if variable.upper == 1 else [x, log(x)]


class TapeBuilder(CallEmitter):
    """Builds a tape, one routine at a time: `begin_routine`, then any `emit_*` and `assign` calls, then `finish`.

    Within a routine, an expression is evaluated once until one of its variables changes. An expression that is
    invariant in a loop is evaluated before it.

    Attributes
    ----------
    failures : list of str
        The error message of each status that a routine can return.
    tuning : Buffer
        A flag that the chain sets during warm-up.
    adapted : list of Buffer
        The buffers that tuning changes. Moves append their own.
    statistics : dict from tuple of str to Buffer
        See `declare_statistics`.
    settings : mapping from str to float
        The user's options for the moves, such as "target_accept".
    cost_correction : Buffer
        During tuning, a kernel whose work varies adds its modeled cost, less the cost with which its call was emitted.
    divergence_count : Buffer
        Of the trajectories of NUTS during tuning.
    """

    def __init__(self) -> None:
        super().__init__()
        self.failures = [""]
        self.tuning = self.tape.allocate(1)
        self.adapted: list[Buffer] = []
        self.statistics: dict[tuple[str, ...], Buffer] = {}
        self.settings: Mapping[str, float] = {}
        self.cost_correction, self.divergence_count = self.tape.allocate(1), self.tape.allocate(1)
        self._roots: list[Routine] = []
        self._storage: dict[Expr, Buffer] = {}
        self._bindings: dict[Expr, Expr] = {}

    def begin_routine(self) -> Routine:
        """Start a routine that an interpreter can run, and append later calls to it."""
        self.scope, self.cache = Scope(self.tape.add_routine()), ExpressionCache()
        self._roots.append(self.scope.routine)
        return self.scope.routine

    def finish(self) -> Tape:
        """Return the tape, with the memory of temporaries reused.

        The location that `emit_expression` returned is then valid only in the calls that were given it. To read a
        value from outside the tape, copy it to a buffer from `tape.allocate`.
        """
        reuse_buffers(self.tape, self._roots, self.temporaries)
        return self.tape

    def get_storage(self, variable: StateVariable) -> Buffer:
        """Return the buffer that holds `variable`."""
        if variable not in self._storage:
            for representation in get_stored_representations(variable, variable):
                self._storage[representation] = self.tape.allocate(variable.size)
        return self._storage[variable]

    def allocate_contiguous(self, variables: Sequence[StateVariable]) -> Buffer:
        """Store unbounded `variables`, which must be unused so far, one after another. Return their common buffer."""
        buffer, start = self.tape.allocate(sum(variable.size for variable in variables)), 0
        for variable in variables:
            self._storage[variable], start = buffer.get_slice(start, variable.size), start + variable.size
        return buffer

    def allocate_adapted(self, size: int) -> Buffer:
        """Return a new buffer that tuning changes. It is initially zero."""
        self.adapted.append(self.tape.allocate(size))
        return self.adapted[-1]

    def declare_statistics(self, names: tuple[str, ...]) -> Buffer:
        """Return a buffer with one element for each of the sampler statistics `names`, for a kernel to write or add to.

        It is zero at the start of each draw. Moves that declare the same names share the buffer.
        """
        if names not in self.statistics:
            self.statistics[names] = self.tape.allocate(len(names))
        return self.statistics[names]

    def emit_expression(self, x: Expr, length: int | None = None) -> BufferRef:
        """Emit the calls that evaluate `x`, broadcast to `length` if given, and return the location of the result."""
        self.scope.record_read(x)
        suspended: list[tuple[Expr | None, Emission, Scope]] = []
        node: Expr | None = None
        emission = self.emit_broadcast(x, length)
        value: Any = None
        while True:
            try:
                operand = emission.send(value)
            except StopIteration as result:
                value = result.value
                if node is None:
                    return value
                self.cache.insert(node, value, self.scope)
                node, emission, self.scope = suspended.pop()
                continue
            if operand.op is const:
                value = operand.value
                continue
            if node is not None:
                self.cache.add_dependency(node, operand)
            if (value := self.cache.get(operand)) is None:
                suspended.append((node, emission, self.scope))
                node, emission, self.scope = operand, self._emit_node(operand), self.scope.find_target(operand)

    def _emit_node(self, x: Expr) -> Emission:
        if len(x.variables) == 1:
            (variable,) = x.variables
            self.get_storage(variable)
            if x in self._storage:
                self.cache.add_dependency(x, variable)
                if x in self._bindings:
                    return (yield from self.emit_broadcast(self._bindings[x], x.size))
                return self._storage[x]
        return (yield from emit_operation(self, x))

    def assign(self, values: Mapping[StateVariable, Expr], failure_message: str) -> None:
        """Assign `values` simultaneously. A value that is not finite stops the run with `failure_message`."""
        self._emit_stores(values, failure_message)
        self.invalidate_cache(values)

    def _emit_stores(self, values: Mapping[StateVariable, Expr], failure_message: str) -> None:
        sources = {
            variable: [self.emit_expression(y, variable.size) for y in get_stored_representations(x, variable)]
            for variable, x in values.items()
        }
        status = self._register_failure(failure_message)
        stores: list[tuple[Any, ...]] = []
        overwritten: set[int] = set()
        for variable, references in sources.items():
            self.get_storage(variable)
            for representation, source in zip(get_stored_representations(variable, variable), references, strict=True):
                if isinstance(source, Buffer) and source.block in overwritten:
                    original, source = source, self.allocate_temporary(source.size)
                    self.emit_call(arrays.copy, source, original)
                destination = self._storage[representation]
                overwritten.add(destination.block)
                if variable.is_scale and representation is not variable:  # its value may overflow, but not its log
                    stores.append((arrays.store_log, destination, source, self._storage[variable], status))
                elif representation is variable and not variable.is_scale:
                    stores.append((arrays.store_finite, destination, source, status))
                else:
                    stores.append((arrays.copy, destination, source))
        for store in stores:
            self.emit_call(*store)

    def emit_check(self, x: Expr, failure_message: str) -> None:
        """Stop the run with `failure_message` unless every element of `x` is finite."""
        value, status = self.emit_expression(x), self._register_failure(failure_message)
        self.emit_call(arrays.store_finite, self.allocate_temporary(x.size), value, status)

    def _register_failure(self, message: str) -> int:
        self.failures.append(message)
        return len(self.failures) - 1

    def invalidate_cache(self, variables: Iterable[StateVariable]) -> None:
        """Record that `variables` change here. Random values are discarded too, since no two moves may share one."""
        changed = frozenset(variables)
        self.scope.record_write(changed)
        self.cache.invalidate(changed)

    @contextmanager
    def emit_if(self, condition: Expr, probability: float) -> Iterator[None]:
        """Run the calls emitted in this context only if `condition` holds. `probability` is for the cost model.

        A random condition is drawn once per routine, or per iteration of `emit_repeat`, however often it is used.
        """
        if (flag := self.scope.find_random_condition(condition)) is None:
            flag = self.emit_expression(condition)
            if condition.is_random:
                self.scope.random_conditions[condition] = flag
        with self.emit_branch(flag, probability):
            yield

    @contextmanager
    def emit_repeat(self, iteration_count: int, carried: Iterable[StateVariable]) -> Iterator[None]:
        """Run the calls emitted in this context `iteration_count` times, each time with new random draws.

        Parameters
        ----------
        iteration_count : int
        carried : iterable of StateVariable
            The variables that the body reads and then assigns, which carry state from one iteration to the next.
            A variable that is assigned before it is read need not be listed.

        Raises
        ------
        ValueError
            If the body reads and then assigns a variable that is not in `carried`.
        """
        carried = list(carried)
        self.invalidate_cache(carried)
        with self.open_scope(ScopeKind.COUNTED_LOOP, carried) as body:
            yield
        self.cache.discard_scope(body)
        self.emit_call(repeat_routine, body.routine, iteration_count, cost=iteration_count * body.routine.cost)

    def emit_loop(
        self,
        result: Expr | Sequence[Expr],
        inputs: Iterable[StateVariable],
        emit: Callable[..., None],
        values: Mapping[StateVariable, Expr] | None = None,
        failure_message: str = "",
        emit_statements: Callable[[], None] | None = None,
    ) -> None:
        """Emit a loop that a kernel controls: it repeatedly sets `inputs` and runs a body that evaluates `result`.

        Parameters
        ----------
        result : Expr or sequence of Expr
        inputs : iterable of StateVariable
            The variables whose storage the kernel writes, and any that `emit_statements` reads and then assigns.
        emit : callable
            Emits the kernel's call. It receives the body's Routine, then the location of each result.
        values : mapping of StateVariable to Expr, optional
            Defines variables as functions of `inputs`. They are stored after the loop, and the body's intermediate
            values are reused, so the kernel must leave the body evaluated at the final values of `inputs`.
        failure_message : str
            The error if one of `values` is not finite.
        emit_statements : callable, optional
            Emits assignments, conditionals and nested loops into the body, before `result` is evaluated.

        Raises
        ------
        ValueError
            If an expression in `values` depends on one of its keys.
        """
        values, outer_bindings = values or {}, self._bindings
        defined = frozenset(values)
        if circular := [variable.name for variable, x in values.items() if not x.variables.isdisjoint(defined)]:
            raise ValueError(f"The definitions of {circular} in `values` must not depend on the keys of `values`.")
        variables = [*inputs, *values]
        self.invalidate_cache(variables)
        self._bindings = outer_bindings.copy()
        for variable, x in values.items():
            representations = get_stored_representations(variable, variable)
            self._bindings.update(zip(representations, get_stored_representations(x, variable), strict=True))
        with self.open_scope(ScopeKind.KERNEL_LOOP, variables) as body:
            if emit_statements:
                emit_statements()
            results = [self.emit_expression(x) for x in ([result] if isinstance(result, Expr) else result)]
        emit(body.routine, *results)
        if values:
            self.scope.evaluated += body.evaluated
            self._emit_stores({variable: variable for variable in values}, failure_message)
        else:
            self.cache.discard_scope(body)
            self.cache.invalidate(variables)
        self._bindings = outer_bindings
