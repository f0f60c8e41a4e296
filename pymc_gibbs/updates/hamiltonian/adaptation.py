"""Fits the metric of NUTS and the centering of its effects to the latest draws of warm-up.

The metric minimizes the Fisher divergence from a standard Normal (Seyboldt, Carlson and Carpenter 2026, arXiv
2603.18845): the inverse mass matrix S solves S Cov(gradient) S = Cov(position). For a Gaussian posterior that is its
covariance, without sampling error.
"""

import math

import numpy as np
from scipy import linalg

from pymc_gibbs import config
from pymc_gibbs.codegen.history import get_latest_rows
from pymc_gibbs.kernels import nuts

_RIDGE = 1e-8  # relative to the trace, so that a direction that the draws do not span keeps a variance of 1


def adapt_to_history(
    rows: np.ndarray,
    row_count: np.ndarray,
    state: np.ndarray,
    scales: np.ndarray,
    directions: np.ndarray,
    stretches: np.ndarray,
    precisions: np.ndarray,
    slopes: np.ndarray,
    effect_indices: np.ndarray,
) -> None:
    """Refit the metric in place, or at some early iterations the surrogate, and schedule the next fit.

    Parameters
    ----------
    rows, row_count : ndarray
        A `History` of the position, its gradient, the effects, and the scores of their log likelihood.
    state, scales, directions, stretches : ndarray
        As in `kernels.nuts`.
    precisions, slopes : ndarray
        Those of each effect's Gaussian surrogate likelihood, at 0.
    effect_indices : ndarray
        The elements of the position that are standardized effects.
    """
    iteration, size = int(state[nuts.ITERATION_COUNT]), scales.size
    state[nuts.NEXT_FIT] = next_fit = max(config.MIN_FIT_ROW_COUNT + iteration, config.FIT_INTERVAL_GROWTH * iteration)
    window_size = max(config.MIN_FIT_ROW_COUNT, int(config.FIT_WINDOW_FRACTION * iteration))
    window = get_latest_rows(rows, int(row_count[0]), 2 * (size + effect_indices.size), window_size)
    window = window[np.isfinite(window).all(axis=1)]
    if len(window) < config.MIN_FIT_ROW_COUNT:
        return
    state[nuts.GAIN_INDEX] = min(state[nuts.GAIN_INDEX], iteration // 8)
    positions, gradients, effects, scores = np.split(window, [size, 2 * size, 2 * size + effect_indices.size], axis=1)
    with np.errstate(all="ignore"):
        positions, gradients = positions - positions.mean(0), gradients - gradients.mean(0)
        new_scales = np.sqrt(np.linalg.norm(positions, axis=0) / np.linalg.norm(gradients, axis=0))
        np.copyto(scales, new_scales, where=(new_scales > 0) & (new_scales < np.inf))
        if effect_indices.size and any(iteration <= k < next_fit for k in config.SURROGATE_FIT_ITERATIONS):
            precisions[:], slopes[:] = _fit_surrogate(effects, scores)
            scales[effect_indices], state[nuts.RANK], row_count[0] = 1.0, 0, 0  # the coordinates have changed
            state[nuts.NEXT_FIT] = iteration + config.MIN_FIT_ROW_COUNT + iteration // 8
            return
        vectors, variances = fit_directions(positions / scales, gradients * scales, stretches.size)
    state[nuts.RANK] = variances.size
    directions[: vectors.size], stretches[: variances.size] = vectors.ravel(), np.sqrt(variances) - 1


def _fit_surrogate(effects: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress each effect's scores on its values, and return the precisions and the slopes at 0."""
    deviations = effects - effects.mean(0)
    precisions = np.nan_to_num(-(deviations * scores).sum(0) / (deviations**2).sum(0), posinf=0.0).clip(min=0.0)
    return precisions, scores.mean(0) + precisions * effects.mean(0)


def fit_directions(positions: np.ndarray, gradients: np.ndarray, max_rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the directions in which the variance of standardized draws is far from 1.

    With few draws for the dimension, noise alone produces such directions. So they are found in the earlier draws,
    and each keeps only as much of its variance's distance from 1 as the later draws confirm.

    Parameters
    ----------
    positions, gradients : ndarray
        Centered and scaled by the diagonal metric, with one row for each draw.
    max_rank : int

    Returns
    -------
    directions : ndarray
        Orthonormal rows.
    variances : ndarray
    """
    row_count, size = positions.shape
    if size == 1 or not np.isfinite(positions.sum() + gradients.sum()) or not (positions.any() and gradients.any()):
        return np.zeros((0, size)), np.zeros(0)
    split = row_count
    if row_count < config.MIN_ROWS_PER_UNVALIDATED_DIMENSION * size:
        split = min(2 * row_count // 3, config.MAX_LOW_RANK_ROW_COUNT)
    x, g = positions[:split], gradients[:split]
    basis = linalg.qr(np.vstack([x, g]).T, mode="economic")[0] if size > 2 * split else np.eye(size)
    x, g = x @ basis, g @ basis
    ridge = _RIDGE * math.sqrt(np.vdot(x, x) * np.vdot(g, g)) * np.eye(basis.shape[1]) + np.finfo(float).tiny
    variances, vectors = np.linalg.eigh(_solve_riccati(g.T @ g + ridge, x.T @ x + ridge))
    directions, logs = (basis @ vectors).T, np.log(variances)
    if split < row_count:
        x, g = positions[split:] @ directions.T, gradients[split:] @ directions.T
        confirmed = np.log(x.std(0) / g.std(0))
        logs = np.median([logs, confirmed, np.zeros(logs.size)], axis=0)
    logs = np.nan_to_num(logs, posinf=0.0, neginf=0.0)
    order = np.argsort(-np.abs(logs))[:max_rank]
    kept = order[np.abs(logs[order]) > math.log(config.MIN_DIRECTION_VARIANCE_RATIO)]
    return directions[kept], np.exp(logs[kept])


def _solve_riccati(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the positive definite S for which S `left` S = `right`."""
    values, vectors = np.linalg.eigh(left)
    roots = np.sqrt(np.abs(values))
    root, inverse_root = vectors * roots, vectors / roots
    values, vectors = np.linalg.eigh(root.T @ right @ root)
    factor = inverse_root @ vectors * np.abs(values) ** 0.25
    return factor @ factor.T
