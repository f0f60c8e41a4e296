"""Exact draws from truncated normal, Gamma and Beta distributions. Invalid parameters give NaN."""

import math

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels.jit import inline, jit
from pymc_gibbs.kernels.variates import gamma_and_log

_STRIP_AREA = 1.0 / 1024.0
_CELLS_PER_UNIT = 256.0
_GRID_START = -4.0
# Beyond this bound an exponential proposal is faster than the remaining strips.
_GRID_END = 2.25


def _build_normal_strips() -> tuple[np.ndarray, np.ndarray]:
    """Cover exp(-x²/2) with vertical strips of equal area. The first and last are exponential tails.

    Returns
    -------
    strips
        A row for each strip: its left edge, its width, and the fraction of its height that is entirely under the curve.
    first
        For each cell of the grid of lower bounds, the first strip that reaches it.
    """
    half = [0.0]
    while (height := math.exp(-0.5 * half[-1] ** 2)) > _STRIP_AREA * half[-1]:
        half.append(half[-1] + _STRIP_AREA / height)
    edges = np.concatenate([-np.array(half[:0:-1]), half])
    strips = np.zeros((len(edges) + 1, 3))
    strips[1:-1] = np.column_stack([edges[:-1], np.diff(edges), np.exp(-0.5 * np.abs(np.diff(edges**2)))])
    strips[0, 0], strips[-1, 0] = edges[0], edges[-1]
    grid = np.arange(_GRID_START, _GRID_END + 1.0 / _CELLS_PER_UNIT, 1.0 / _CELLS_PER_UNIT)
    return strips, np.searchsorted(edges, grid).astype(np.uint16)


_STRIPS, _FIRST_STRIP = _build_normal_strips()
_STRIP_COUNT = len(_STRIPS)


@jit
def _draw_normal_tail(rng: Generator, lower: float) -> float:
    """Draw a standard normal above a positive bound, from the best exponential proposal (Robert, 1995)."""
    if not lower < math.inf:
        return math.nan
    scale = 2.0 / (lower + math.sqrt(lower * lower + 4.0))
    while True:
        e = rng.standard_exponential()
        gap = (e - 1.0) * scale
        if 2.0 * rng.standard_exponential() >= gap * gap:
            return lower + e * scale


@jit
def _propose_in_strip_top(rng: Generator, strip: int, level: float) -> float:
    """Propose a point at the relative height `level`, which may be above the density. Return NaN if it is rejected."""
    edge, width = _STRIPS[strip, 0], _STRIPS[strip, 1]
    if width > 0.0:
        x = edge + width * rng.random()
        height = _STRIP_AREA / width
    else:
        u = 1.0 - rng.random()
        x = edge - math.log(u) / edge
        height = _STRIP_AREA * abs(edge) * u
    return x if level * height < math.exp(-0.5 * x * x) else math.nan


@inline
def normal_above(rng: Generator, lower: float) -> float:
    """Draw a standard normal given that it exceeds `lower`.

    This is rejection from tabulated strips of equal area (Chopin, 2011). One uniform picks a strip to the right of
    the bound and a height in it, and is nearly always low enough to serve as the position too.
    """
    if not lower < _GRID_END:
        return _draw_normal_tail(rng, float(lower))
    first = _FIRST_STRIP[np.uint32((max(lower, _GRID_START) - _GRID_START) * _CELLS_PER_UNIT)]
    while True:
        position = rng.random() * (_STRIP_COUNT - first)
        strip_offset = np.uint32(position)
        level = position - strip_offset
        strip = first + strip_offset
        if level < _STRIPS[strip, 2]:
            x = _STRIPS[strip, 0] + _STRIPS[strip, 1] * (level / _STRIPS[strip, 2])
        else:
            x = _propose_in_strip_top(rng, strip, level)
        if x > lower:
            return x


@jit
def normal_between(rng: Generator, lower: float, upper: float) -> float:
    """Draw a standard normal given that it lies in [lower, upper]. Either end may be infinite.

    The proposal is uniform if the density falls by less than a factor of e over the interval, and is otherwise
    `normal_above` from the end that is nearer to 0 (after Robert, 1995).
    """
    if not (lower <= upper and lower < math.inf and upper > -math.inf):
        return math.nan
    sign, start, end = (-1.0, -upper, -lower) if upper < -lower else (1.0, lower, upper)
    peak = max(start, 0.0)
    if (end - peak) * (end + peak) > 2.0:
        while True:
            x = normal_above(rng, start)
            if x <= end:
                return sign * x
    while True:
        x = min(start + (end - start) * rng.random(), end)
        if rng.standard_exponential() >= (x - peak) * (0.5 * x + 0.5 * peak):
            return sign * x


@jit
def _compute_log_decrease(step: float, a: float, total: float, offset: float, weight: float) -> float:
    """Return the decrease of a log density over `step`, without cancellation when the step is small.

    If `total` is 0 the log density is ``a step - exp(offset + step)`` and `weight` is ``exp(offset)``. Otherwise it
    is ``a step - total softplus(offset + step)``, with `offset` <= 0, and `weight` is ``sigmoid(offset)``.
    """
    if step < 1.0:
        increase = weight * math.expm1(step)
    elif total == 0.0:
        increase = math.exp(offset + step) - weight
    elif offset + step < 40.0:
        increase = math.exp(offset + step) * (1.0 - weight) - weight
    else:
        return total * (offset + step + math.log1p(-weight)) - a * step
    return (increase if total == 0.0 else total * math.log1p(increase)) - a * step


@jit
def _build_half_envelope(
    bound_distance: float, a: float, total: float, offset: float, weight: float
) -> tuple[float, float, float]:
    """Build the envelope on the side of the peak where the bound is `bound_distance` away (a signed distance).

    Returns
    -------
    width, decrease, tail
        The flat part's width, the log density's decrease over it, and the area of the exponential tail beyond it.
    """
    if bound_distance == 0.0:
        return 0.0, 0.0, 0.0
    slope = abs(a - (weight if total == 0.0 else total * weight))
    curvature = weight if total == 0.0 else total * weight * (1.0 - weight)
    width = min(1.0 / (slope + math.sqrt(0.5 * curvature)), 1e3)
    min_width, max_width, decrease = 0.0, math.inf, 0.0
    # Any width is valid, and one with a decrease near 1 is efficient. Doubling spans all floats within this count.
    for _ in range(2200):
        width = min(width, abs(bound_distance))
        decrease = _compute_log_decrease(math.copysign(width, bound_distance), a, total, offset, weight)
        if decrease > 3.0:
            max_width = width
        elif width == abs(bound_distance):
            return width, decrease, 0.0
        elif decrease < 0.4:
            min_width = width
        else:
            return width, decrease, width * math.exp(-decrease) / decrease
        width = min(2.0 * width, 0.5 * (min_width + max_width))
    # The density drops from its peak to zero between two adjacent floats.
    return max_width, decrease, 0.0


@jit
def _draw_step_from_peak(
    rng: Generator, min_step: float, max_step: float, a: float, total: float, offset: float, weight: float
) -> float:
    """Draw a step in [min_step, max_step] from the log-concave density of `_compute_log_decrease`, which peaks at 0.

    The envelope is flat around the peak, and beyond that follows the chords from the peak (Devroye, 1986, VII.2).
    """
    left, left_decrease, left_tail = _build_half_envelope(min_step, a, total, offset, weight)
    right, right_decrease, right_tail = _build_half_envelope(max_step, a, total, offset, weight)
    area = left_tail + left + right + right_tail
    if not area < math.inf:
        return math.nan
    # About half the proposals are accepted, so only arithmetic that has overflowed can exhaust this loop.
    for _ in range(10_000):
        step = area * rng.random() - (left + left_tail)
        envelope = 0.0
        if step < -left:
            envelope = left_decrease + rng.standard_exponential()
            step = -left * envelope / left_decrease
        elif step > right:
            envelope = right_decrease + rng.standard_exponential()
            step = right * envelope / right_decrease
        if min_step <= step <= max_step and envelope + rng.standard_exponential() >= _compute_log_decrease(
            step, a, total, offset, weight
        ):
            return step
    return math.nan


@jit
def log_gamma_between(rng: Generator, shape: float, rate: float, log_lower: float, log_upper: float) -> float:
    """Draw log x, where x has density ∝ x**(shape - 1) exp(-rate x) and log x lies in [log_lower, log_upper].

    The shape may be any real number and the rate may be 0. The result is NaN if the density is improper. The method
    is rejection on the log scale, where the density is log-concave.
    """
    is_valid = (abs(shape) < math.inf) & (rate >= 0.0) & (rate < math.inf) & (log_lower <= log_upper)
    is_proper = ((shape > 0.0) | (log_lower > -math.inf)) & ((shape < 0.0) | (rate > 0.0) | (log_upper < math.inf))
    if not (is_valid & is_proper & (log_lower < math.inf) & (log_upper > -math.inf)):
        return math.nan
    log_rate = math.log(rate)
    mode = math.log(shape) - log_rate if shape > 0.0 else -math.inf
    if log_lower < mode < log_upper:
        # The bounds rarely reject, and one untruncated draw costs less than the envelope.
        draw = gamma_and_log(rng, shape)[1] - log_rate
        if log_lower <= draw <= log_upper:
            return draw
    peak = min(max(mode, log_lower), log_upper)
    offset = log_rate + peak
    weight = math.exp(offset)
    if weight == math.inf:
        return peak
    step = _draw_step_from_peak(rng, log_lower - peak, log_upper - peak, float(shape), 0.0, offset, weight)
    return min(max(peak + step, log_lower), log_upper)


@jit
def logit_beta_between(rng: Generator, a: float, b: float, logit_lower: float, logit_upper: float) -> float:
    """Draw logit x, where x ~ Beta(a, b) and logit x lies in [logit_lower, logit_upper].

    The method is rejection on the logit scale, where the density is log-concave.
    """
    is_valid = (a > 0.0) & (b > 0.0) & (a + b < math.inf) & (logit_lower <= logit_upper)
    if not (is_valid & (logit_lower < math.inf) & (logit_upper > -math.inf)):
        return math.nan
    mode = math.log(a) - math.log(b)
    if logit_lower < mode < logit_upper:
        draw = gamma_and_log(rng, a)[1] - gamma_and_log(rng, b)[1]
        if logit_lower <= draw <= logit_upper:
            return draw
    peak = min(max(mode, logit_lower), logit_upper)
    min_step, max_step = logit_lower - peak, logit_upper - peak
    offset = -abs(peak)
    weight = 1.0 / (1.0 + math.exp(-offset))
    # Work with whichever of x and 1 - x is smaller at the peak, since the other may round to 1.
    if peak > 0.0:
        step = -_draw_step_from_peak(rng, -max_step, -min_step, float(b), float(a + b), offset, weight)
    else:
        step = _draw_step_from_peak(rng, min_step, max_step, float(a), float(a + b), offset, weight)
    return min(max(peak + step, logit_lower), logit_upper)
