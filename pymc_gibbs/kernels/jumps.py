"""Gaussian fits to the parameters' posterior under each value of an indicator, and the map from one fit to another."""

import math

from pymc_gibbs.kernels.abi import Floats, Scratch, kernel
from pymc_gibbs.kernels.proposal import adapt_proposal, get_center_and_factor, whiten


@kernel(cost=10.0)
def add_draw_to_fit(fit: Floats, position: Floats, draw_count: Floats) -> None:
    """Update one fit, in the layout of `kernels.proposal`, with its draw number `draw_count[0]`."""
    dim = position.size
    if draw_count[0] == 1:
        factor = get_center_and_factor(fit, dim)[1]
        for k in range(dim):
            factor[k * dim + k] = 1.0
    adapt_proposal(fit, position, dim, int(draw_count[0]))


@kernel(cost=1.0)
def map_between_fits(
    out: Floats, position: Floats, fits: Floats, source: Floats, target: Floats, fit_size: int, whitened: Scratch
) -> None:
    """Map `position` to the same whitened coordinates under another fit, and append the log Jacobian.

    Before the first draw is added to the fits, the result is NaN.
    """
    dim, source_fit, target_fit = position.size, fits[int(source[0]) * fit_size :], fits[int(target[0]) * fit_size :]
    whiten(whitened, position, source_fit, dim, dim)
    source_factor, (center, factor) = get_center_and_factor(source_fit, dim)[1], get_center_and_factor(target_fit, dim)
    out[dim] = 0.0
    for k in range(dim):
        out[k] = center[k]
        for j in range(k + 1):
            out[k] += factor[k * dim + j] * whitened[j]
        out[dim] += math.log(factor[k * dim + k] / source_factor[k * dim + k])
