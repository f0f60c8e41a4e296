"""One chain on a compiled tape."""

import bisect
from collections.abc import Mapping

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.kernels.interpreter import Interpreter, Routine
from pymc_gibbs.runtime.compilation import CompiledSchedules
from pymc_gibbs.runtime.warmup import Warmup

_MAX_REPAIR_SWEEPS = 50
_PILOT_DRAW_COUNT = 200
DEFAULT_TUNE = 1000


class Chain:
    """The state of one Markov chain, in the memory of an interpreter.

    Parameters
    ----------
    compiled : CompiledSchedules
    rng : Generator
        The source of all the chain's random draws.
    tune : int
        The expected number of warm-up draws, which are divided into rounds. Warm-up may end at any draw.

    Attributes
    ----------
    warmups : list of Warmup
        One for each schedule that warm-up adapts.
    """

    def __init__(self, compiled: CompiledSchedules, rng: np.random.Generator, tune: int = DEFAULT_TUNE) -> None:
        self.compiled, self.interpreter = compiled, Interpreter(compiled.tape)
        self.interpreter.set_generator(rng)
        self._slots = {name: self.interpreter[slot.buffer].reshape(slot.shape) for name, slot in compiled.slots.items()}
        self._written = [(name, self._slots[name], np.dtype(compiled.slots[name].dtype)) for name in compiled.written]
        self._statistics = {name: self.interpreter[buffer] for name, buffer in compiled.statistics.items()}
        self._needs_adaptation, self._is_tuning = bool(compiled.adapted), False
        self._tuning_draw_count = self.interpreter[compiled.tuning_draw_count]
        round_ends = np.linspace(0, tune or _PILOT_DRAW_COUNT, config.WARMUP_ROUND_COUNT + 1)[1:]
        self._round_ends = sorted(set(np.ceil(round_ends).astype(int).tolist()))
        self.warmups = [Warmup(s.sweeps.controls, self.interpreter) for s in compiled.stages if s.sweeps.controls]

    def set_tuning(self, tuning: bool) -> None:
        if tuning != self._is_tuning and not self._needs_adaptation:
            for warmup in self.warmups:
                warmup.set_tuning(tuning)
        self.interpreter[self.compiled.tuning][0] = self._is_tuning = tuning

    @property
    def adaptation(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(self.interpreter[buffer] for buffer in self.compiled.adapted)])

    @adaptation.setter
    def adaptation(self, values: np.ndarray) -> None:
        self._needs_adaptation = bool(values.size) and not values.any()
        for buffer in self.compiled.adapted:
            self.interpreter[buffer][:], values = values[: buffer.size], values[buffer.size :]

    def set_point(self, point: Mapping[str, np.ndarray]) -> None:
        """Copy a point of PyMC's value variables into the slots."""
        for name, slot in self._slots.items():
            slot[...] = point[name]

    def get_changed_values(self) -> dict[str, np.ndarray]:
        """Return copies of the values of the point that a draw changes."""
        return {name: slot.astype(dtype) for name, slot, dtype in self._written}

    def get_statistic(self, name: str) -> float:
        """Return a sampler statistic of the last draw, or 0 if no move declares it."""
        return self._statistics[name].item() if name in self._statistics else 0.0

    def get_point(self) -> dict[str, np.ndarray] | None:
        """Return the chain's state as a PyMC point, or None if a transformed value would not be finite."""
        if self.interpreter.run(self.compiled.stages[-1].encode):
            return None
        return {name: slot.astype(self.compiled.slots[name].dtype) for name, slot in self._slots.items()}

    def run(self, routine: Routine, repeat_count: int = 1) -> None:
        """Run `routine` `repeat_count` times. Raise InvalidModelError if one of its checks fails."""
        if status := self.interpreter.run(routine, repeat_count):
            raise InvalidModelError(self.compiled.failures[status])

    def advance(self, draw_count: int = 1, record: bool = False) -> None:
        """Make `draw_count` draws, and with `record` append them to the trace. Raise InvalidModelError on failure."""
        routine = self.compiled.advance_and_record if record else self.compiled.advance
        if self._needs_adaptation:
            self._needs_adaptation = False
            if not self._is_tuning:
                self._adapt_in_pilot_run()
            for warmup in self.warmups:
                warmup.set_tuning(self._is_tuning)
        while self._is_tuning and self.warmups and self._tuning_draw_count[0] < self._round_ends[-1]:
            start = int(self._tuning_draw_count[0])
            end = self._round_ends[index := bisect.bisect(self._round_ends, start)]
            count = min(draw_count, end - start)
            self.run(routine, count)
            self._tuning_draw_count[0], draw_count = start + count, draw_count - count
            for warmup in self.warmups if start + count == end else ():
                warmup.finish_round(len(self._round_ends) - index - 1, self._round_ends[0])
            if not draw_count:
                return
        self.run(routine, draw_count)

    def _adapt_in_pilot_run(self) -> None:
        """Adapt the moves and the schedule when `tune` is 0, then return to the initial point."""
        initial_point = {name: slot.copy() for name, slot in self._slots.items()}
        self.set_tuning(True)
        self.advance(_PILOT_DRAW_COUNT)
        self.set_tuning(False)
        self.set_point(initial_point)
        for stage in self.compiled.stages:
            self.run(stage.decode)

    def is_possible(self, point: Mapping[str, np.ndarray]) -> bool:
        """Move to `point`, and return whether the density is finite there."""
        self.set_point(point)
        routines = (
            routine for stage in self.compiled.stages for routine in (stage.decode, stage.validate, stage.check)
        )
        return not any(map(self.interpreter.run, routines))

    def start(self, point: Mapping[str, np.ndarray]) -> None:
        """Move to `point`. If its density is zero, as that of a default count may be, sweep until it is positive.

        Raises
        ------
        InvalidModelError
            If a value has the wrong shape or is outside its support, or if the density stays zero.
        """
        for name, slot in self._slots.items():
            if np.shape(point[name]) != slot.shape:
                raise InvalidModelError(
                    f"The initial value of `{name}` has shape {np.shape(point[name])}, not {slot.shape}."
                )
        self.set_point(point)
        for stage in self.compiled.stages:
            if status := self.interpreter.run(stage.decode) or self.interpreter.run(stage.validate):
                raise InvalidModelError(f"The initial point is not valid. {self.compiled.failures[status]}")
            if status := self.interpreter.run(stage.check):
                self.interpreter[stage.sweeps.is_due][:] = 1
                for _ in range(_MAX_REPAIR_SWEEPS):
                    if self.interpreter.run(stage.sweeps.sweep):
                        break
                    if not self.interpreter.run(stage.check):
                        status = 0
                        break
                if status:
                    raise InvalidModelError(
                        f"At the initial point, {self.compiled.failures[status]} "
                        "If the data and the parameters are right, pass `initvals` at which it is possible."
                    )
                self.run(stage.encode)
