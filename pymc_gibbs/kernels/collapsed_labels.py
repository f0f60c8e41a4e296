"""Draws of labels with their Dirichlet and Beta weights integrated out."""

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels import special
from pymc_gibbs.kernels.abi import Floats, Ints, Scratch, kernel
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.jit import inline

_MIN_PRODUCT = 1e-150  # a smaller product of probabilities is moved into its log scale


@inline
def _add_counts(counts: Floats, totals: Floats, cells: Ints, cell_rows: Ints, change: float) -> None:
    for cell in cells:
        counts[cell] += change
        totals[cell_rows[cell]] += change


@kernel(cost=2.5)
def draw_collapsed_labels(
    out: Floats,
    labels: Floats,
    log_weights: Floats,
    concentrations: Floats,
    row_concentrations: Floats,
    starts: Ints,
    cells: Ints,
    cell_rows: Ints,
    has_repeated_rows: int,
    pass_count: int,
    rng: Generator,
    workspace: Scratch,
) -> None:
    """Draw each of `labels` in turn, `pass_count` times. The result is NaN if one has no possible value.

    A cell is one weight of a simplex, and `cell_rows` gives its simplex. With entry = label · value count + value, a
    label's value has the log weight `log_weights[entry]`, and counts once in each of
    `cells[starts[entry] : starts[entry + 1]]`. `has_repeated_rows` says whether two of those can share a simplex.
    """
    value_count, cell_count = (starts.size - 1) // out.size, concentrations.size
    sums, log_scales, counts = workspace, workspace[value_count:], workspace[2 * value_count :]
    totals = counts[cell_count:]
    counts[:] = 0.0
    for i in range(out.size):
        out[i], entry = labels[i], i * value_count + int(labels[i])
        _add_counts(counts, totals, cells[starts[entry] : starts[entry + 1]], cell_rows, 1.0)
    for step in range(pass_count * out.size):
        i = step % out.size
        bounds, value, max_log_scale = starts[i * value_count :], int(out[i]), -np.inf
        _add_counts(counts, totals, cells[bounds[value] : bounds[value + 1]], cell_rows, -1.0)
        for k in range(value_count):
            product, log_scale = 1.0, get_broadcast_element(log_weights, i * value_count + k)
            for index in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
                cell = cells[index]
                row = cell_rows[cell]
                product *= (concentrations[cell] + counts[cell]) / (row_concentrations[row] + totals[row])
                if product < _MIN_PRODUCT:
                    product, log_scale = 1.0, log_scale + special.log(product)
                if has_repeated_rows:
                    _add_counts(counts, totals, cells[index:][:1], cell_rows, 1.0)
            if has_repeated_rows:
                _add_counts(counts, totals, cells[bounds[k] : bounds[k + 1]], cell_rows, -1.0)
            sums[k], log_scales[k] = product, log_scale
            max_log_scale = special.select(log_scale > max_log_scale, log_scale, max_log_scale)
        total = 0.0
        for k in range(value_count):
            if log_scales[k] > -np.inf:
                total += (
                    sums[k] if log_scales[k] == max_log_scale else sums[k] * special.exp(log_scales[k] - max_log_scale)
                )
            sums[k] = total
        threshold, value = (1.0 - rng.random()) * total, 0
        for k in range(value_count - 1):
            value += sums[k] < threshold
        _add_counts(counts, totals, cells[bounds[value] : bounds[value + 1]], cell_rows, 1.0)
        out[i] = value
        if not total > 0.0:
            out[:] = np.nan
            return
