"""Pólya-Gamma draws (Polson, Scott and Windle, 2013) for any real h >= 0, at a cost that is bounded in h and z.

The private functions work with J = 4 PG(h, z) and c = |z| / 2. J has the Laplace transform
``(cosh c / cosh sqrt(c² + 2 s))**h`` and is the sum over k >= 1 of Gamma(h) / (π² (k - 1/2)² / 2 + c² / 2)
(Biane, Pitman and Yor, 2001).
"""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.random import Generator

from pymc_gibbs.kernels.jit import inline, jit
from pymc_gibbs.kernels.special import select
from pymc_gibbs.kernels.variates import gamma, inverse_gaussian_reciprocal

# The smallest rate in the sum of Gammas, at c = 0.
_RATE = math.pi**2 / 8.0
_SQRT_2PI = math.sqrt(2.0 * math.pi)

# h = 1

_BINS_PER_UNIT = 8
_TABLE_END = 4
_STRIPS_PER_BIN = 192


@register_jitable(error_model="numpy")
def _compute_unit_density(x: float, tilt: float) -> float:
    """Return exp(-tilt x) times the density of J at h = 1 and c = 0. The omitted terms are below 1e-26 of it."""
    if x <= 0.0:
        return 0.0
    if x < 2.0 / math.pi:
        q = math.exp(-4.0 / x)
        leading_term = 2.0 / _SQRT_2PI * math.exp(-0.5 / x - tilt * x) / (x * math.sqrt(x))
    else:
        q = math.exp(-8.0 * _RATE * x)
        leading_term = 0.5 * math.pi * math.exp(-(_RATE + tilt) * x)
    cube = q * q * q
    return leading_term * (1.0 - 3.0 * q + cube * (5.0 - 7.0 * cube))


def _build_unit_strips(c: float) -> list[tuple[float, float]]:
    """Cover the density at c with vertical strips of equal area, the last of which is an exponential tail.

    Each strip is given by its left edge and the fraction of its height that is entirely under the curve.
    """
    tilt, area = 0.5 * c * c, 1.0 / (_STRIPS_PER_BIN * math.cosh(c))
    low, high = 0.0, 1.0
    # The density is log-concave, so a ternary search finds its peak, here to within rounding of the height.
    while (third := (high - low) / 3.0) > 1e-9:
        if _compute_unit_density(low + third, tilt) < _compute_unit_density(high - third, tilt):
            low += third
        else:
            high -= third
    strips = []
    for direction in (-1.0, 1.0):
        x, height = low, _compute_unit_density(low, tilt)
        while x > 0.0 and (direction < 0.0 or 0.5 * math.pi * math.exp(-(_RATE + tilt) * x) > area * (_RATE + tilt)):
            outer = x + direction * area / height
            outer_height = _compute_unit_density(outer, tilt)
            strips.append((min(x, outer), outer_height / height))
            x, height = outer, outer_height
    return [*sorted(strips), (x, 0.0)]


def _build_unit_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the strips of all bins of c, the row at which each bin starts, and each bin's strip area."""
    starts = np.arange(_TABLE_END * _BINS_PER_UNIT) / _BINS_PER_UNIT
    bins = [_build_unit_strips(c) for c in starts.tolist()]
    # An extra row lets the last tail read a right edge like any other strip.
    strips = np.concatenate([*bins, [(0.0, 0.0)]])
    return strips, np.cumsum([0, *map(len, bins)]).astype(np.uint32), 1.0 / (_STRIPS_PER_BIN * np.cosh(starts))


_STRIPS, _FIRST_STRIP, _STRIP_AREA = _build_unit_tables()


@jit
def _propose_in_strip_top(rng: Generator, c: float, strip: int, level: float) -> float:
    """Propose a point at the relative height `level`, which may be above the density. Return 0 if it is rejected."""
    index = np.uint32(c * _BINS_PER_UNIT)
    edge = _STRIPS[strip, 0]
    width = _STRIPS[strip + np.uint32(1), 0] - edge
    u = 1.0 - rng.random()
    if width > 0.0:
        x = edge + width * u
        height = _STRIP_AREA[index] / width
    else:
        start = index / _BINS_PER_UNIT
        rate = _RATE + 0.5 * start * start
        x = edge - math.log(u) / rate
        height = _STRIP_AREA[index] * rate * u
    return select(level * height < _compute_unit_density(x, 0.5 * c * c), x, 0.0)


@jit
def _draw_unit_beyond_table(rng: Generator, c: float) -> float:
    """Draw J at h = 1 from the inverse Gaussian that leads its series, rejecting a fraction of about exp(-2 c)."""
    while True:
        inverse = inverse_gaussian_reciprocal(rng, c, 1.0)
        u = rng.random()
        if u < 1.0 - 3.0 * math.exp(-4.0 * min(inverse, 20.0)):
            return 1.0 / inverse
        if u * 2.0 / _SQRT_2PI * inverse * math.sqrt(inverse) < _compute_unit_density(
            1.0 / inverse, -0.5 * inverse * inverse
        ):
            return 1.0 / inverse


@inline
def _draw_unit_from_table(rng: Generator, c: float) -> float:
    """Draw J at h = 1 and c < `_TABLE_END`, by rejection from the strips of the nearest tabulated c below."""
    index = np.uint32(c * _BINS_PER_UNIT)
    first = _FIRST_STRIP[index]
    strip_count = np.uint32(_FIRST_STRIP[index + np.uint32(1)] - first)
    start = index / _BINS_PER_UNIT
    extra_tilt = 0.5 * (c - start) * (c + start)
    while True:
        position = rng.random() * strip_count
        strip_offset = np.uint32(position)
        level = position - strip_offset
        strip = first + strip_offset
        left, right = _STRIPS[strip, 0], _STRIPS[strip + np.uint32(1), 0]
        # Below this level every point of the strip is accepted, so the level can serve as the position too.
        squeeze_level = _STRIPS[strip, 1] * (1.0 - extra_tilt * right)
        if level < squeeze_level:
            return left + (right - left) * (level / squeeze_level)
        x = _propose_in_strip_top(rng, c, strip, level)
        if x > 0.0:
            return x


# Small h

# With this much more decay the bulk of the jumps stays under the Lévy density. The minimum is 0.0613.
_BULK_DECAY = 0.0625
_RESIDUAL_BOUND = 0.75
_RESIDUAL_CELLS_PER_UNIT = 64
_RESIDUAL_TABLE_END = 8
_RESIDUAL_TOLERANCE = 0.01


@register_jitable(error_model="numpy")
def _compute_residual_fraction(x: float) -> float:
    """Return the residual Lévy density of `_draw_by_levy_jumps` at x, as a fraction of its Gamma(3/2) envelope."""
    if x < 1.25:
        q = math.exp(-2.0 / x)
        growth = math.expm1(_RATE * x)
        fourth = q * q * q * q
        excess = growth - 2.0 * (growth + 1.0) * (q - fourth * (1.0 - fourth * (q - fourth * fourth)))
    else:
        q = math.exp(-8.0 * _RATE * x)
        excess = _SQRT_2PI * math.sqrt(x) * (1.0 + q + q * q * q) - 1.0
    return (excess / (_RATE * x) - math.exp(-_BULK_DECAY * x)) / (_RESIDUAL_BOUND * x)


# Within a cell, `_compute_residual_fraction` is within `_RESIDUAL_TOLERANCE` of its value at the center.
_RESIDUAL_FRACTIONS = np.array(
    [
        _compute_residual_fraction((i + 0.5) / _RESIDUAL_CELLS_PER_UNIT)
        for i in range(_RESIDUAL_TABLE_END * _RESIDUAL_CELLS_PER_UNIT)
    ]
)


@jit
def _draw_poisson(rng: Generator, mean: float) -> int:
    """Draw a Poisson count by inversion, which is fastest for the means below 50 that arise here."""
    mass = math.exp(-mean)
    u = rng.random() - mass
    count = 0
    # Rounding can leave u above the sum of all the masses.
    while u > 0.0 and mass > 1e-24:
        count += 1
        mass *= mean / count
        u -= mass
    return count


@jit
def _draw_by_levy_jumps(rng: Generator, h: float, c: float) -> float:
    """Draw J by splitting its Lévy density into three parts.

    With r = π²/8, that density is ``h exp(-(r + c²/2) x) / sqrt(2π x³)`` times a function that is at least
    ``1 + r x exp(-x / 16)``. The 1 gives an inverse Gaussian. The second term gives a Poisson number of Gamma(1/2)
    jumps, whose sum is one Gamma draw. The residual, at most 0.12 h jumps on average, is drawn by thinning
    (Lewis and Shedler, 1979).
    """
    rate = _RATE + 0.5 * c * c
    root = select(c < 1e100, math.sqrt(2.0 * rate), c)
    total = h / inverse_gaussian_reciprocal(rng, root, h)
    bulk_count = _draw_poisson(rng, h * _RATE / math.sqrt(2.0 * (rate + _BULK_DECAY)))
    if bulk_count > 0:
        total += gamma(rng, 0.5 * bulk_count) / (rate + _BULK_DECAY)
    scale = 1.0 / rate
    for _ in range(_draw_poisson(rng, 0.5 * _RESIDUAL_BOUND * _RATE * h * scale / root)):
        normal = rng.standard_normal()
        x = (rng.standard_exponential() + 0.5 * normal * normal) * scale
        u = rng.random()
        fraction = _RESIDUAL_FRACTIONS[np.uint32(x * _RESIDUAL_CELLS_PER_UNIT)] if x < _RESIDUAL_TABLE_END else u
        if abs(u - fraction) < _RESIDUAL_TOLERANCE:
            fraction = _compute_residual_fraction(x)
        total += select(u < fraction, x, 0.0)
    return total


# Large h. The bounds hold because the standardized J has cumulants no larger than those of a standardized Gamma(h),
# and a characteristic function no larger than (1 + t²/h)**(-h/2) in modulus.

_MIN_FOURIER_SHAPE = 64.0
# Chernoff's tilt by ±1 bounds the standardized density by this times exp(-|y|).
_ENVELOPE = 0.75
# The standardized density is within this, over h, of its one-term Edgeworth expansion.
_EDGEWORTH_ERROR = 0.71
# Less than 1e-17 of the mass lies outside these standardized values, which also bounds the trapezoid rule's aliasing.
_MIN_STANDARDIZED, _MAX_STANDARDIZED = -9.0, 13.0
_NODE_SPACING = 2.0 * math.pi / (_MAX_STANDARDIZED - _MIN_STANDARDIZED)
_NODE_BOUNDS = (
    _NODE_SPACING
    / math.pi
    * (1.0 + (_NODE_SPACING * np.arange(1, 47)) ** 2 / _MIN_FOURIER_SHAPE) ** (-0.5 * _MIN_FOURIER_SHAPE)
)
# Entry k bounds the sum of the terms after the first k.
_REMAINDER = np.cumsum(_NODE_BOUNDS[::-1])[::-1].copy()
# 1 / (2 n + 1)!, for the series of sinh.
_SINH_SERIES = np.array([1.0 / math.factorial(2 * n + 1) for n in range(16)])


@jit
def _compute_moments(c: float) -> tuple[float, float, float]:
    """Return the mean, the coefficient of variation and the skewness of J at h = 1."""
    q = math.exp(-2.0 * c)
    sech2 = 4.0 * q / ((1.0 + q) * (1.0 + q))
    tanh = math.tanh(c)
    if c > 1.0:
        second = tanh - c * sech2
        third = 3.0 * second - 2.0 * c * (c * sech2) * tanh
        return tanh / c, math.sqrt(second / c) / tanh, third / (second * math.sqrt(second * c))
    # The closed forms cancel near 0. With w = 2 c, this sums (sinh w - w) / w³ and its derivative in w².
    value = slope = 0.0
    for n in range(15, 0, -1):
        slope = slope * 4.0 * c * c + value
        value = value * 4.0 * c * c + _SINH_SERIES[n]
    mean = tanh / c if c > 1e-8 else 1.0
    deviation = 2.0 * math.sqrt(sech2 * value)
    return mean, deviation / mean, (2.0 * mean - 8.0 * slope / value) / deviation


@jit
def _is_density_above(level: float, y: float, h: float, c: float, mean: float, deviation: float) -> bool:
    """Compare the standardized density at y with `level`, by the trapezoid rule on the Fourier inversion integral.

    The sum stops as soon as the remaining terms cannot change the answer.
    """
    weight = 1.0 / (1.0 + math.exp(2.0 * c))
    gap = 0.5 * _NODE_SPACING / math.pi - level
    for k in range(len(_REMAINDER)):
        if abs(gap) > _REMAINDER[k]:
            break
        t = (k + 1) * _NODE_SPACING
        s = t / deviation
        # sqrt(c² - 2 i s) = c + a - i b. Each difference is written so that it does not cancel.
        real = math.sqrt(0.5 * (math.sqrt(c * c * c * c + 4.0 * s * s) + c * c))
        b = s / real
        a = b * b / (real + c)
        # cosh(c + a - i b) / cosh(c) = exp(a - i b) (1 + u + i v)
        shrink, sine = math.expm1(-2.0 * a), math.sin(b)
        u = weight * (shrink - 2.0 * sine * sine * (1.0 + shrink))
        v = weight * 2.0 * sine * math.cos(b) * (1.0 + shrink)
        modulus = math.exp(-h * (a + 0.5 * math.log1p(u * (2.0 + u) + v * v)))
        phase = h * (b - math.atan(v / (1.0 + u))) - s * mean - t * y
        gap += _NODE_SPACING / math.pi * modulus * math.cos(phase)
    return gap > 0.0


@jit
def _draw_by_fourier_inversion(rng: Generator, h: float, c: float) -> float:
    """Draw J / 4 by rejection from a Laplace envelope, with an Edgeworth squeeze (after Devroye, 1981)."""
    mean, variation, skewness = _compute_moments(c)
    root = math.sqrt(h)
    mean *= h
    variation /= root
    skewness /= root
    if variation < 1e-6:
        # Rounding would dominate the Fourier sum, and the Cornish-Fisher terms left out here are about 1e-18 of J.
        y = rng.standard_normal()
        return 0.25 * mean * (1.0 + variation * (y + skewness / 6.0 * (y * y - 1.0)))
    while True:
        distance = rng.standard_exponential()
        u = 2.0 * rng.random() - 1.0
        y = math.copysign(distance, u)
        level = abs(u) * _ENVELOPE * math.exp(-distance)
        gap = math.exp(-0.5 * y * y) / _SQRT_2PI * (1.0 + skewness / 6.0 * y * (y * y - 3.0)) - level
        if abs(gap) * h > _EDGEWORTH_ERROR:
            is_accepted = gap > 0.0
        else:
            is_accepted = max(_MIN_STANDARDIZED, -1.0 / variation) < y < _MAX_STANDARDIZED and _is_density_above(
                level, y, h, c, mean, mean * variation
            )
        if is_accepted:
            return 0.25 * mean * (1.0 + variation * y)


@inline
def unit_polya_gamma(rng: Generator, z: float) -> float:
    """Draw PG(1, z), or NaN unless z is finite."""
    c = 0.5 * abs(z)
    if c < _TABLE_END:
        return 0.25 * _draw_unit_from_table(rng, c)
    return 0.25 * _draw_unit_beyond_table(rng, c) if c < math.inf else math.nan


@jit
def polya_gamma(rng: Generator, h: float, z: float) -> float:
    """Draw PG(h, z). The result is 0 for h = 0, and NaN unless h >= 0 and both are finite.

    Notes
    -----
    For integer h up to 8 this adds exact draws of PG(1, z), made by rejection against the series of Devroye (2009).
    For other h below 64 it splits the Lévy measure exactly. From 64 on it is rejection against the density, computed
    by Fourier inversion with truncation and aliasing errors below 1e-16, so that only rounding remains. Once the
    standard deviation is also under 1e-6 of the mean (h above 7e11, or h |z| above 2e12), a Cornish-Fisher expansion
    gives the draw to within its rounding.
    """
    c = 0.5 * abs(z)
    if not (0.0 <= h < math.inf and c < math.inf):
        return math.nan
    if h >= _MIN_FOURIER_SHAPE:
        return _draw_by_fourier_inversion(rng, float(h), c)
    if h > 8.0 or h != int(h):
        return 0.25 * _draw_by_levy_jumps(rng, float(h), c)
    total = 0.0
    for _ in range(int(h)):
        total += unit_polya_gamma(rng, z)
    return total
