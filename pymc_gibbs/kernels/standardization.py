"""The map from standardized effects to their deviations from the prior mean, and its pullback.

See `updates/hamiltonian/standardization.py`. `mean` and `precision` may have size 1. As separate elementwise calls,
these would cost several times as much as a typical likelihood.
"""

import math

from pymc_gibbs.kernels import special
from pymc_gibbs.kernels.abi import Floats, kernel
from pymc_gibbs.kernels.jit import REASSOCIATION_FLAGS, inline


@inline
def _get_element(x: Floats, i: int, is_vector: bool, first: float) -> float:
    """The condition is invariant, so LLVM compiles one vectorized loop for each case."""
    return x[i] if is_vector else first


@kernel(cost=0.7)
def compute_scales(out: Floats, precision: Floats, precisions: Floats) -> None:
    """Compute r = (w + q)^(−1/2)."""
    is_vector, first = precision.size > 1, precision[0]
    for i in range(out.size):
        out[i] = 1.0 / math.sqrt(_get_element(precision, i, is_vector, first) + precisions[i])


@kernel(cost=0.5, fastmath=REASSOCIATION_FLAGS)
def sum_log_scales(out: Floats, precision: Floats, scales: Floats) -> None:
    """Compute the log Jacobian, Σ log r. It takes `precision` so that its pullback can bypass `scales`."""
    total = 0.0
    for i in range(scales.size):
        total += special.log(scales[i])
    out[0] = total


@kernel(cost=0.2)
def compute_deviations(
    out: Floats,
    standardized: Floats,
    mean: Floats,
    precision: Floats,
    scales: Floats,
    precisions: Floats,
    slopes: Floats,
) -> None:
    """Compute r (u + r (b − q m)). It takes `precision` so that its pullback can bypass `scales`."""
    is_vector, first = mean.size > 1, mean[0]
    for i in range(out.size):
        shift = scales[i] * (slopes[i] - precisions[i] * _get_element(mean, i, is_vector, first))
        out[i] = scales[i] * (standardized[i] + shift)


@kernel(cost=0.15, fastmath=REASSOCIATION_FLAGS)
def pull_back_deviations(
    out: Floats, cotangent: Floats, deviations: Floats, standardized: Floats, scales: Floats, precisions: Floats
) -> None:
    """Write the cotangents of u, of m and of w for each element, and then the sums of the last two."""
    size, mean_total, precision_total = scales.size, 0.0, 0.0
    of_means, of_precisions = out[size:], out[2 * size :]
    for i in range(size):
        out[i] = cotangent[i] * scales[i]
    for i in range(size):
        of_means[i] = -out[i] * scales[i] * precisions[i]
        mean_total += of_means[i]
    for i in range(size):
        of_precisions[i] = out[i] * scales[i] * (0.5 * scales[i] * standardized[i] - deviations[i])
        precision_total += of_precisions[i]
    out[3 * size], out[3 * size + 1] = mean_total, precision_total
