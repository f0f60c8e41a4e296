"""Runs whole chains in compiled code: on threads, or on any executor."""

import functools
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

from pymc_gibbs.frontend.pymc_model import Point
from pymc_gibbs.runtime.chain import Chain
from pymc_gibbs.runtime.compilation import CompiledSchedules
from pymc_gibbs.runtime.initialization import ChainInit

_CHUNK_DURATION = 30e6  # nanoseconds between two checks of the stop flag
_MAX_CHUNK_GROWTH = 30  # bounds the effect of an error in the cost model, or in the timing of a short chunk
_POLL_INTERVAL = 0.1  # seconds

STATISTICS = "/statistics"  # the key of the sampler statistics in a trace. No variable's name contains a slash.

type Trace = dict[str, np.ndarray]


@dataclass(frozen=True)
class ChainJob:
    """The compiled schedules and the settings that all chains of a run share."""

    compiled: CompiledSchedules
    tune: int
    draws: int
    keeps_tuning: bool
    shapes: Mapping[str, tuple[int, ...]]  # of the recorded values
    integers: Collection[str]  # those that are recorded as int64, and not as float64

    @property
    def trace_length(self) -> int:
        return self.draws + self.tune * self.keeps_tuning

    def allocate_trace(self, *batch_shape: int) -> Trace:
        shapes = {**self.shapes, STATISTICS: (len(self.compiled.statistics),)}
        return {
            name: np.empty((*batch_shape, self.trace_length, *shape), np.int64 if name in self.integers else np.float64)
            for name, shape in shapes.items()
        }


@dataclass
class Monitor:
    """The progress of a chain that runs on a thread, and the flag that stops it."""

    iterations: int = 0
    points: list[Point] = field(default_factory=list)  # at the end of each phase, the latest first
    stop: threading.Event = field(default_factory=threading.Event)


@dataclass
class RunResult:
    """The draws of all chains, and the exception of each chain that failed."""

    trace: Trace
    iterations: list[int]  # that each chain's part of the trace covers, tuning included
    errors: dict[int, BaseException]
    points: list[Point]  # at which the chains ended their sampling, and then their warm-up


class _BlasLimit:
    """Limits BLAS to one thread, so that the draws do not depend on the number of cores.

    The limit applies to the whole process, so it is removed only when the last of several concurrent runs ends.
    """

    def __init__(self) -> None:
        self._lock, self._run_count, self._limit = threading.Lock(), 0, ExitStack()

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._run_count:
                self._limit.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._run_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._run_count -= 1
                if not self._run_count:
                    self._limit.close()


limit_blas_threads = _BlasLimit()


def initialize_chain(compiled: CompiledSchedules, init: ChainInit, tune: int = 0) -> Chain:
    """Return a chain at a jittered initial point, or at `init.point` if no jittered point has a finite density."""
    rng = init.create_generator()
    chain = Chain(compiled, rng, tune)
    if init.find_jittered_point(rng, chain.is_possible) is None:
        chain.start(init.point)
    return chain


def run_chain(job: ChainJob, init: ChainInit, trace: Trace, monitor: Monitor) -> None:
    """Run one chain's warm-up and sampling, and write its draws to `trace`."""
    compiled, chain = job.compiled, initialize_chain(job.compiled, init, job.tune)
    chain.interpreter.stop = monitor.stop
    for name, cursor in {**compiled.cursors, STATISTICS: compiled.statistics_cursor}.items():
        chain.interpreter[cursor][0] = trace[name].ctypes.data

    chunk_size = math.ceil(_CHUNK_DURATION / _MAX_CHUNK_GROWTH / compiled.advance_and_record.cost)
    for remaining_count, tuning in ((job.tune, True), (job.draws, False)):
        chain.set_tuning(tuning)
        while remaining_count and not monitor.stop.is_set():
            draw_count, start_time = min(chunk_size, remaining_count), time.perf_counter_ns()
            chain.advance(draw_count, record=job.keeps_tuning or not tuning)
            monitor.iterations, remaining_count = monitor.iterations + draw_count, remaining_count - draw_count
            # The clock determines only the chunk sizes, which do not affect the draws.
            chunk_size = min(
                _MAX_CHUNK_GROWTH * chunk_size,
                math.ceil(_CHUNK_DURATION * draw_count / max(1, time.perf_counter_ns() - start_time)),
            )
        if monitor.iterations and (point := chain.get_point()):
            monitor.points.insert(0, point)


def run_chain_task(pickled_job: bytes, init: ChainInit) -> tuple[Trace, list[Point]]:
    """Run one chain on an executor. The job is serialized by cloudpickle, since pickle rejects user-defined Ops."""
    job = cloudpickle.loads(pickled_job)
    trace, monitor = job.allocate_trace(), Monitor()
    with limit_blas_threads():
        run_chain(job, init, trace, monitor)
    return trace, monitor.points


def run_chains(
    job: ChainJob,
    inits: Sequence[ChainInit],
    cores: int,
    executor: Executor | None,
    report_progress: Callable[[list[int]], None],
) -> RunResult:
    """Run one chain for each of `inits`. On Ctrl-C, return the draws so far.

    Parameters
    ----------
    job : ChainJob
    inits : sequence of ChainInit
    cores : int
        The number of threads, if `executor` is None.
    executor : Executor or None
        Runs each chain as a task.
    report_progress : callable
        Called periodically with each chain's number of completed iterations.

    Returns
    -------
    RunResult
    """
    trace, stop = job.allocate_trace(len(inits)), threading.Event()
    monitors = [Monitor(stop=stop) for _ in inits]
    pickled_job = cloudpickle.dumps(job) if executor else b""
    pending: dict[int, Future] = {}
    errors: dict[int, BaseException] = {}

    def submit_chain(chain: int) -> Future:
        if executor:
            return executor.submit(run_chain_task, pickled_job, inits[chain])
        chain_trace = {name: values[chain] for name, values in trace.items()}
        return threads.submit(run_chain, job, inits[chain], chain_trace, monitors[chain])

    def collect_result(chain: int) -> None:
        try:
            result = pending[chain].result()
        except Exception as error:
            errors[chain], monitors[chain].iterations = error, 0
        else:
            remote_trace, monitors[chain].points = result or ({}, monitors[chain].points)
            for name, values in remote_trace.items():
                trace[name][chain] = values
            monitors[chain].iterations = job.tune + job.draws
        del pending[chain]

    def collect_finished() -> None:
        for chain in [chain for chain, future in pending.items() if future.done()]:
            collect_result(chain)

    with ThreadPoolExecutor(cores) as threads:
        try:
            for chain in range(len(inits)):
                try:
                    pending[chain] = submit_chain(chain)
                except RuntimeError as error:  # an executor that has lost a worker may reject further tasks
                    errors[chain] = error
            while pending:
                if _poll_future(pending[first := next(iter(pending))]):
                    collect_result(first)
                else:
                    collect_finished()
                    report_progress([monitor.iterations for monitor in monitors])
        except KeyboardInterrupt:
            collect_finished()
        finally:
            stop.set()
            for future in pending.values():
                future.cancel()
    report_progress([monitor.iterations for monitor in monitors])
    points = [point for phase in (0, 1) for monitor in monitors for point in monitor.points[phase : phase + 1]]
    return RunResult(trace, [monitor.iterations for monitor in monitors], dict(sorted(errors.items())), points)


def _poll_future(future: Future) -> bool:
    """Return whether `future` is done, after a timeout short enough not to delay Ctrl-C."""
    with suppress(Exception):
        future.exception(_POLL_INTERVAL)
    return future.done()
