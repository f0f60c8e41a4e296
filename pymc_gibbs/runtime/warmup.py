"""Chooses in warm-up how often each candidate sweep runs, and how many sweeps make a draw.

Warm-up is divided into rounds. It starts with the most promising candidate, and measures its autocorrelation times per
unit of modeled cost. Any other candidate that could be more efficient then gets a trial of two rounds. The last rounds
run the best mixture. Only the chain's own draws and the cost model are used, so a seed repeats.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.history import History
from pymc_gibbs.kernels.interpreter import Buffer, Interpreter, Routine
from pymc_gibbs.kernels.sweeps import COMPLETED_SWEEP_COUNT, STRIDE, SWEEP_COUNT

# The first elements of the state. The ages count the rounds and the sweeps since the frequencies last changed.
_ROUND_AGE, _SWEEP_AGE, _IS_TRIAL, _IS_FINISHED, _TIME, _COST, _ROW_COUNT, _SCALAR_COUNT = range(8)
_MIN_DOMINANT_FRACTION = 0.9  # of the cost, from which a mixture's measurement counts as its main candidate's
_NOISE_RATIO = 2.5  # between the estimated times of elements that mix equally well
_MAX_TIME = 1e6  # in rows: that of a continuous element that never moves
_FRACTION_COUNT = 4  # the cost is divided among the candidates in multiples of its inverse
_RISK_RATIO = 4  # by which a candidate may be slower than measured, because of a tail that warm-up has not seen
_TIME_DECAY = 0.75  # per round
_MIN_RESOLVED_TIME = 2.5  # below which the estimates of the slowest element's time are noise
_MIN_MARKED_TIME = 6  # from which a smaller spread is taken for slow mixing, and not for noise
_ROWS_PER_TIME = 4  # recorded rows for each autocorrelation time of a slow chain


@dataclass(frozen=True)
class SweepPolicy:
    """The limits on the sweeps of a draw.

    Attributes
    ----------
    requested_count : int or None
        The user's count, which replaces all else.
    min_count : int
        For slow mixing that warm-up may not see.
    expected_time : float
        The autocorrelation time in sweeps that the structure suggests, used until one is measured.
    overhead : float
        The cost of a draw besides its sweeps.
    is_partial : bool
        Whether other steps move some variables, so that more sweeps may not help.
    """

    requested_count: int | None
    min_count: int
    expected_time: float
    overhead: float
    is_partial: bool

    def choose_count(self, cost: float, time: float | None = None, is_difficult: bool = False) -> int:
        """Return the sweeps per draw, for a sweep of this `cost` whose autocorrelation time is `time`."""
        if self.requested_count:
            return self.requested_count
        max_count = config.MAX_CHEAP_DRAW_COST / cost
        if not self.is_partial:
            max_count = max(max_count, min(config.MAX_DRAW_COST / cost, config.MAX_COSTLY_SWEEPS_PER_DRAW))
        time = time or self.expected_time
        # A moderate time is more often underestimated, and a long one may come from a single stay in a tail.
        mixing_count = round(min(2 * (time - 1), time + _MIN_MARKED_TIME - 1) / config.MAX_DRAW_AUTOCORRELATION_TIME)
        mixing_count = max(mixing_count, is_difficult * round(min(config.MIN_DIFFICULT_DRAW_COST / cost, 3 * time)))
        ratio = self.overhead / cost  # further sweeps have diminishing returns
        amortizing_count = min(ratio, config.SWEEP_COUNT_SCALE * math.sqrt(ratio), config.MAX_SWEEPS_PER_DRAW)
        return max(self.min_count, min(mixing_count, int(max_count)), round(amortizing_count))


@dataclass(frozen=True)
class Controls:
    """The buffers through which warm-up steers and observes the sweeps of one schedule, and their modeled costs.

    Attributes
    ----------
    control, frequencies : Buffer
        As in `kernels.sweeps.run_sweeps`.
    cost_correction, divergence_count : Buffer
        As in `TapeBuilder`.
    history : History
        Of the monitored elements.
    estimate : Routine
        Writes the autocorrelation times and then the spreads of `history` to `estimates`.
    estimates : Buffer
    state : Buffer
        Of `get_state_size` elements.
    is_discrete : ndarray
        For each monitored element.
    costs, best_times : ndarray
        For each candidate: its cost as emitted, and its autocorrelation time in sweeps if all goes well.
    is_reduced : ndarray
        Marks the candidates that only omit some of the structured one's updates.
    initial, structured : int
        The indices of the candidate that warm-up starts with, and of the structured one.
    policy : SweepPolicy
    """

    control: Buffer
    frequencies: Buffer
    cost_correction: Buffer
    divergence_count: Buffer
    history: History
    estimate: Routine
    estimates: Buffer
    state: Buffer
    is_discrete: np.ndarray
    costs: np.ndarray
    best_times: np.ndarray
    is_reduced: np.ndarray
    initial: int
    structured: int
    policy: SweepPolicy


def get_state_size(candidate_count: int, element_count: int) -> int:
    return _SCALAR_COUNT + candidate_count * (1 + 2 * element_count)


class Warmup:
    """Adapts the schedule of one chain. All its state is in the memory of `interpreter`, so it can be saved."""

    def __init__(self, controls: Controls, interpreter: Interpreter) -> None:
        self._controls, self._policy, self._interpreter = controls, controls.policy, interpreter
        self._control, self.frequencies = interpreter[controls.control], interpreter[controls.frequencies]
        self._cost_correction = interpreter[controls.cost_correction]
        self._divergence_count = interpreter[controls.divergence_count]
        self._row_count = interpreter[controls.history.row_count]
        state, count = interpreter[controls.state], controls.costs.size
        self._state, self._costs = state[:_SCALAR_COUNT], state[_SCALAR_COUNT:][:count]  # a cost of 0 is not measured
        self._times, self._spreads = state[_SCALAR_COUNT + count :].reshape(2, count, -1)

    @property
    def sweep_count(self) -> float:
        return float(self._control[SWEEP_COUNT])

    def set_tuning(self, tuning: bool) -> None:
        """Start with the initial candidate. At the end of warm-up, freeze the best mixture that has been measured."""
        if not self.frequencies.any():
            self._switch_to(np.eye(self.frequencies.size)[self._controls.initial])
        if not tuning and self._state[_IS_TRIAL]:
            self._switch_to(self._choose_fractions())
        self._control[STRIDE] = tuning and not self._state[_IS_FINISHED] and max(1, self._control[STRIDE])
        times = self._times.max(1)[self._costs > 0]
        is_difficult = times.size > 1 and times.min() > config.MIN_DIFFICULT_TIME and not self._state[_IS_TRIAL]
        is_difficult &= self._state[_TIME] > _MIN_RESOLVED_TIME
        count: float = self._policy.choose_count(self._state[_COST], self._state[_TIME], is_difficult)
        if tuning and not self._policy.requested_count:
            is_settled = self._state[_IS_FINISHED]
            count *= config.SETTLED_SWEEP_FRACTION if is_settled else config.WARMUP_SWEEP_FRACTION
            count = count if is_settled else math.ceil(count)
        self._control[SWEEP_COUNT] = count

    def finish_round(self, remaining_count: int, draw_count: int) -> None:
        """Measure the last round, and set up the next of `remaining_count` rounds, which has `draw_count` draws."""
        state = self._state
        if state[_IS_FINISHED]:
            return
        state[[_ROUND_AGE, _SWEEP_AGE]] += 1, self.sweep_count * draw_count
        if state[_ROUND_AGE] == 1 and (not self._costs.any() or (state[_IS_TRIAL] and not self._is_trial_lost())):
            self._clear_history()  # the round was spent adapting
        elif self._is_measurement_due(is_last=not remaining_count):
            self._measure()
            challenger = self._find_challenger() if remaining_count >= 3 else None
            if challenger is not None:
                self._switch_to(np.eye(self._costs.size)[challenger], is_trial=True)
            elif state[_IS_TRIAL] and remaining_count:
                self._switch_to(self._choose_fractions())
        if state[_ROW_COUNT] and remaining_count <= config.WARMUP_ROUND_COUNT // 2 and not state[_IS_TRIAL]:
            min_age = max(config.MIN_SETTLED_SWEEP_COUNT, config.MIN_SETTLED_TIME_COUNT * state[_TIME])
            state[_IS_FINISHED] = state[_SWEEP_AGE] >= min_age and not self._policy.is_partial
        self.set_tuning(True)
        if state[_IS_TRIAL] and not self._policy.requested_count:
            trial_count = min(math.ceil(config.MIN_TRIAL_SWEEP_COUNT / draw_count), config.MAX_TRIAL_SWEEPS_PER_DRAW)
            self._control[SWEEP_COUNT] = max(self.sweep_count, trial_count)

    def _is_trial_lost(self) -> bool:
        """Return whether the candidate on trial costs too much to win, however well it mixes once it has adapted."""
        hoped_cost = self._measure_cost() * self._controls.best_times[self.frequencies.argmax()]
        return hoped_cost > config.MAX_TRIAL_LOSS * self._compute_effective_costs().min()

    def _measure_cost(self) -> float:
        sweep_count = max(1, self._control[COMPLETED_SWEEP_COUNT])
        return self.frequencies @ self._controls.costs + self._cost_correction[0] / sweep_count

    def _compute_effective_costs(self) -> np.ndarray:
        """Return each candidate's cost per effective draw of its slowest element, or infinity if it is not measured."""
        return np.where(self._costs > 0, self._costs / self._compute_rates().min(1), np.inf)

    def _is_measurement_due(self, is_last: bool) -> bool:
        """A chain that mixes well is measured again only when its history has doubled, since that costs time too."""
        row_count, state = self._row_count[0], self._state
        is_known = state[_TIME] <= _MIN_RESOLVED_TIME and state[_ROW_COUNT] < row_count < 2 * state[_ROW_COUNT]
        return row_count >= config.MIN_MONITORED_ROW_COUNT and (is_last or bool(state[_IS_TRIAL]) or not is_known)

    def _clear_history(self) -> None:
        self._row_count[0] = self._control[COMPLETED_SWEEP_COUNT] = 0
        self._cost_correction[0] = self._divergence_count[0] = 0

    def _switch_to(self, fractions: np.ndarray, is_trial: bool = False) -> None:
        """Run the candidates with these fractions of the cost, and predict the cost and the time of a sweep."""
        costs = np.where(self._costs > 0, self._costs, self._controls.costs)
        structured = self._controls.structured
        fractions[structured] = max(fractions[structured], config.MIN_STRUCTURED_COST_FRACTION)
        self.frequencies[:] = fractions / costs / (fractions / costs).max()
        self._state[[_ROUND_AGE, _SWEEP_AGE, _IS_TRIAL, _COST]] = 0, 0, is_trial, self.frequencies @ costs
        if is_trial:
            self._state[_TIME] = self._controls.best_times[fractions.argmax()]
        elif self._costs.any():
            self._state[_TIME] = 1 / (self.frequencies @ self._compute_rates()).min()
        self._control[STRIDE] = max(1, self._state[_TIME] // _ROWS_PER_TIME // 2)
        self._clear_history()

    def _measure(self) -> None:
        """Update the cost and the time of a sweep, and those of the candidate that dominates it."""
        controls, control, stride = self._controls, self._control, self._control[STRIDE]
        self._interpreter.run(controls.estimate)
        times, spreads = self._interpreter[controls.estimates].reshape(2, -1)
        times = np.where((spreads == 0) & ~controls.is_discrete, _MAX_TIME, times)
        spreads = np.where(np.isfinite(spreads), spreads, 0)  # a transformed value may overflow
        times = np.maximum(1, stride * np.sqrt(times**2 - 1 + 1 / stride**2))  # inverts the thinning of an AR(1) chain
        cost = self._measure_cost()
        # An estimate from more rows than the history now holds is forgotten slowly.
        row_count, decay = self._row_count[0], _TIME_DECAY * (self._row_count[0] < self._state[_ROW_COUNT])
        self._state[[_TIME, _COST, _ROW_COUNT]] = max(times.max(), decay * self._state[_TIME]), cost, row_count
        shares = self.frequencies * np.where(self._costs > 0, self._costs, controls.costs)
        if shares[main := shares.argmax()] >= _MIN_DOMINANT_FRACTION * shares.sum():
            frequency = self.frequencies[main]
            penalty = 1 + config.DIVERGENCE_PENALTY * self._divergence_count[0] / control[COMPLETED_SWEEP_COUNT]
            self._costs[main], self._spreads[main] = cost / frequency, spreads
            self._times[main] = times * frequency * penalty
        reachable_time = self._policy.choose_count(cost, times.max())
        new_stride = max(1, min(times.max(), reachable_time) // _ROWS_PER_TIME)
        if not stride / 2 < new_stride < 2 * stride:
            control[STRIDE] = new_stride
            self._clear_history()

    def _compute_rates(self) -> np.ndarray:
        """Return the effective draws per sweep of each candidate and element, which are 0 if it is not measured.

        A slow chain covers only part of the posterior, and its time is longer by the ratio of the variances.
        """
        widest = self._spreads.max(0)
        is_compared = (widest > 0) & ~self._controls.is_discrete  # a discrete element may seldom change
        ratios = np.divide(self._spreads, widest, out=np.ones_like(self._spreads), where=is_compared)
        ratios = np.where(self._times > _MIN_MARKED_TIME, ratios, np.minimum(1, 2 * ratios))
        return np.divide(ratios**2, self._times, out=np.zeros_like(ratios), where=self._times > 0) + 1e-12

    def _choose_fractions(self) -> np.ndarray:
        rates = self._compute_rates()
        rates = np.maximum(rates / _NOISE_RATIO, rates.min(1, keepdims=True))  # noise alone must not favor a mixture
        rates = np.minimum(rates, 1 / _MIN_RESOLVED_TIME)
        controls, indices = self._controls, np.arange(self._costs.size)
        families = np.where(controls.is_reduced, controls.structured, indices)
        risks = np.unique(families[self._costs > 0])[:, None] == families
        return choose_cost_fractions(rates / np.maximum(self._costs, 1)[:, None], risks)

    def _find_challenger(self) -> int | None:
        """Return the most promising candidate that is not measured, if it could beat the best that is."""
        is_measured = self._costs > 0
        if is_measured.all() or not is_measured.any():
            return None
        controls, structured = self._controls, self._controls.structured
        effective_costs = self._compute_effective_costs()
        hoped_costs, best_cost = controls.costs * controls.best_times, effective_costs.min()
        if is_measured[structured]:  # omitting updates does not speed up the mixing, but makes a trial free
            time = effective_costs[structured] / self._costs[structured] / config.MIN_TRIAL_GAIN
            hoped_costs = np.where(controls.is_reduced, controls.costs * time, hoped_costs)
        hoped_costs[is_measured] = np.inf
        return int(hoped_costs.argmin()) if config.MIN_TRIAL_GAIN * hoped_costs.min() < best_cost else None


def choose_cost_fractions(rates: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Divide the cost among candidate sweeps so that the slowest element's expected cost per effective draw is least.

    Candidates with different moves fail in different tails, so those of similar efficiency are mixed.

    Parameters
    ----------
    rates : ndarray
        Effective draws per unit of cost, of shape (candidate_count, element_count). They are taken to be additive.
    risks : ndarray
        Each row marks the candidates that are slower than measured in one scenario. In one more, none is.

    Returns
    -------
    ndarray
        Each candidate's fraction.
    """
    divisions = itertools.combinations_with_replacement(np.eye(len(rates)), _FRACTION_COUNT)
    fractions = np.array(list(divisions)).mean(1)
    scenarios = np.vstack([np.ones(len(rates)), np.where(risks, 1 / _RISK_RATIO, 1)])
    return fractions[(1 / ((scenarios[:, None] * fractions) @ rates).min(-1)).sum(0).argmin()]
