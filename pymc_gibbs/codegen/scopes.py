"""The nested routines that calls are emitted into, and the cache of expressions that are already evaluated."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from pymc_gibbs.ir.expr import Expr, StateVariable, sort_variables
from pymc_gibbs.kernels.interpreter import Buffer, Routine

type BufferRef = Buffer | np.ndarray


class ScopeKind(Enum):
    ROOT = auto()
    CONDITIONAL = auto()
    COLD_CONDITIONAL = auto()  # not expected to run, so no work is hoisted out of it
    KERNEL_LOOP = auto()  # a function that a kernel evaluates, so its random operands are drawn once, before it
    COUNTED_LOOP = auto()  # every iteration makes its own random draws


@dataclass(eq=False)
class Scope:
    """A routine that is being emitted, and the scope that will call it."""

    routine: Routine
    kind: ScopeKind = ScopeKind.ROOT
    parent: Scope | None = None
    variables: set[StateVariable] = field(default_factory=set)  # of a loop: those that change between iterations
    evaluated: list[Expr] = field(default_factory=list)  # the expressions whose values this routine computes
    random_conditions: dict[Expr, BufferRef] = field(default_factory=dict)
    _reads: list[Expr] = field(default_factory=list)  # not yet merged into `_read_variables`
    _read_variables: set[StateVariable] = field(default_factory=set)

    @property
    def is_loop(self) -> bool:
        return self.kind in (ScopeKind.KERNEL_LOOP, ScopeKind.COUNTED_LOOP)

    def iterate_outward(self) -> Iterator[Scope]:
        """Yield this scope and those that enclose it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def find_target(self, x: Expr) -> Scope:
        """Return the scope in which to evaluate `x`: just outside the outermost loop in which it is invariant."""
        target = scope = self
        while scope.parent is not None and scope._allows_hoisting(x):
            if scope.is_loop:
                target = scope.parent
            scope = scope.parent
        return target

    def _allows_hoisting(self, x: Expr) -> bool:
        if self.kind is ScopeKind.COLD_CONDITIONAL or (self.kind is ScopeKind.COUNTED_LOOP and x.is_random):
            return False
        return x.variables.isdisjoint(self.variables)

    def find_random_condition(self, condition: Expr) -> BufferRef | None:
        """Return the value of `condition`, if it was drawn earlier in this routine or this iteration."""
        for scope in self.iterate_outward():
            if condition in scope.random_conditions or scope.kind is ScopeKind.COUNTED_LOOP:
                return scope.random_conditions.get(condition)
        return None

    def record_read(self, x: Expr) -> None:
        for scope in self.iterate_outward():
            if scope.is_loop:
                scope._reads.append(x)

    def record_write(self, variables: frozenset[StateVariable]) -> None:
        """Make `variables` vary in the enclosing loops. Raise ValueError if one has already used them as invariants."""
        for scope in self.iterate_outward():
            if scope.is_loop and (undeclared := variables - scope.variables):
                while scope._reads:
                    scope._read_variables |= scope._reads.pop().variables
                if carried := undeclared & scope._read_variables:
                    names = [variable.name for variable in sort_variables(carried)]
                    raise ValueError(f"A loop body reads {names} and then assigns them; declare them in the loop.")
                scope.variables |= undeclared


class ExpressionCache:
    """The location of each evaluated expression.

    Invalidation follows the edges from operands to their users and removes each edge that it follows, so its
    amortized cost is constant per edge, whatever the size of the cache.
    """

    def __init__(self) -> None:
        self._values: dict[Expr, BufferRef] = {}
        self._users: defaultdict[Expr, list[Expr]] = defaultdict(list)
        self._random: list[Expr] = []

    def __contains__(self, x: Expr) -> bool:
        return x in self._values

    def get(self, x: Expr) -> BufferRef | None:
        return self._values.get(x)

    def insert(self, x: Expr, value: BufferRef, scope: Scope) -> None:
        self._values[x] = value
        scope.evaluated.append(x)
        if x.is_random:
            self._random.append(x)

    def add_dependency(self, user: Expr, operand: Expr) -> None:
        self._users[operand].append(user)

    def invalidate(self, variables: Iterable[StateVariable]) -> None:
        """Discard the values that were computed from `variables`, and all random values."""
        pending, self._random = [*variables, *self._random], []
        while pending:
            x = pending.pop()
            self._values.pop(x, None)
            pending += self._users.pop(x, ())

    def discard_scope(self, scope: Scope) -> None:
        """Discard the values that `scope` computes, since it may not have run."""
        for x in scope.evaluated:
            self._values.pop(x, None)
