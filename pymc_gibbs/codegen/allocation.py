"""Lays out a tape's memory so that temporaries with disjoint lifetimes share it."""

import bisect
import heapq
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pymc_gibbs.kernels.interpreter import Buffer, Routine, Tape, align_offset

_MAX_OVERSIZE_RATIO = 2  # of a reused region to its temporary, so that a scalar does not occupy a large region


@dataclass
class _Lifetime:
    """The positions, in the call order of `root`, between which a temporary's contents are needed."""

    root: Routine
    first: int
    last: int


class _LivenessAnalysis:
    """Finds the lifetime of each temporary, assuming that a kernel runs a routine argument any number of times.

    A temporary is `pinned` to memory of its own if it is:

    - written in a nested routine and used outside it, since a kernel may skip the routine and rely on the results of
      its last run, even one from an earlier sweep;
    - live across a call of another root routine, or used by two of them, since the roots all reuse the same memory.
    """

    def __init__(self, roots: Collection[Routine], temporaries: Collection[int]) -> None:
        self.lifetimes: dict[int, _Lifetime] = {}
        self.pinned: set[int] = set()
        self._roots, self._temporaries = set(roots), temporaries
        self._nested_outputs: set[int] = set()
        self._root_calls: list[int] = []
        self._position = 0
        for self._root in roots:
            self._visit_routine(self._root)
        for block, lifetime in self.lifetimes.items():
            if bisect.bisect(self._root_calls, lifetime.first) < bisect.bisect(self._root_calls, lifetime.last):
                self.pinned.add(block)

    def _visit_routine(self, routine: Routine) -> tuple[set[int], set[int]]:
        """Return the temporaries that `routine` uses, and those that it may write."""
        used, written = set[int](), set[int]()
        for _, arguments in routine.calls:
            blocks = self._select_temporaries(arguments)
            self._record_uses(blocks)
            used.update(blocks)
            written.update(self._select_temporaries(arguments[:1]))
            if callees := [argument for argument in arguments if isinstance(argument, Routine)]:
                used |= self._visit_callees(callees)
                self._record_uses(blocks)
        return used, written

    def _visit_callees(self, callees: Iterable[Routine]) -> set[int]:
        """Visit the routine arguments of one call, and keep their inputs live until the call returns."""
        start, used = self._position, set[int]()
        for callee in callees:
            if callee in self._roots:
                self._position += 1
                self._root_calls.append(self._position)
            else:
                callee_used, callee_written = self._visit_routine(callee)
                used |= callee_used
                self._nested_outputs |= callee_written
        for block in used:
            if self.lifetimes[block].first <= start:
                self.lifetimes[block].last = self._position
        return used

    def _select_temporaries(self, arguments: Iterable[object]) -> list[int]:
        return [x.block for x in arguments if isinstance(x, Buffer) and x.block in self._temporaries]

    def _record_uses(self, blocks: Iterable[int]) -> None:
        self._position += 1
        for block in blocks:
            lifetime = self.lifetimes.setdefault(block, _Lifetime(self._root, self._position, self._position))
            lifetime.last = self._position
            if block in self._nested_outputs or lifetime.root is not self._root:
                self.pinned.add(block)


class _Arena:
    """Allocates regions from `end` upward, for temporaries that arrive in the order of their first use."""

    def __init__(self, start: int) -> None:
        self.end = start
        self._live: list[tuple[int, int, int]] = []  # a heap of (last use, capacity, offset)
        self._free: dict[int, list[int]] = {}  # offsets by capacity; the last is the likeliest to be in the CPU cache
        self._free_capacities: list[int] = []  # the sorted keys of `_free`

    def allocate(self, size: int, lifetime: _Lifetime) -> int:
        while self._live and self._live[0][0] < lifetime.first:
            self._release(*heapq.heappop(self._live)[1:])
        index = bisect.bisect_left(self._free_capacities, size)
        if index < len(self._free_capacities) and self._free_capacities[index] <= _MAX_OVERSIZE_RATIO * size:
            capacity = self._free_capacities[index]
            offset = self._free[capacity].pop()
            if not self._free[capacity]:
                del self._free[capacity], self._free_capacities[index]
        else:
            capacity, offset = size, align_offset(self.end, size)
            self.end = offset + size
        heapq.heappush(self._live, (lifetime.last, capacity, offset))
        return offset

    def _release(self, capacity: int, offset: int) -> None:
        if capacity not in self._free:
            bisect.insort(self._free_capacities, capacity)
        self._free.setdefault(capacity, []).append(offset)


def reuse_buffers(tape: Tape, roots: Collection[Routine], temporaries: Collection[int]) -> None:
    """Set `tape.offsets` and `tape.size` so that `temporaries` share memory. Every `Buffer` stays valid.

    Parameters
    ----------
    tape : Tape
    roots : collection of Routine
        The routines that are run from outside the tape.
    temporaries : collection of int
        The blocks that are written before they are read. Every other block keeps memory of its own.
    """
    analysis = _LivenessAnalysis(roots, temporaries)
    shared_start = 0
    for block, size in enumerate(tape.block_sizes):
        if block not in temporaries or block in analysis.pinned:
            tape.offsets[block] = align_offset(shared_start, size)
            shared_start = tape.offsets[block] + size
    arenas = {root: _Arena(shared_start) for root in roots}
    for block, lifetime in analysis.lifetimes.items():
        if block not in analysis.pinned:
            tape.offsets[block] = arenas[lifetime.root].allocate(tape.block_sizes[block], lifetime)
    tape.size = max((arena.end for arena in arenas.values()), default=shared_start)
