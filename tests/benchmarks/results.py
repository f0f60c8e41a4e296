"""Load and compare benchmark results, which are stored as JSON lines."""

import json

import numpy as np

GIBBS_SAMPLERS = ("step", "driver")
MIN_ESS, MAX_Z_SCORE = 400, 5.5


def load_results(path):
    """Return results keyed by (case, size, seed) and then by sampler. A later line replaces an earlier one."""
    runs = {}
    for row in map(json.loads, path.read_text().splitlines() if path and path.exists() else []):
        runs.setdefault((row["case"], row["size"], row["seed"]), {})[row["sampler"]] = row
    return runs


def find_best_peer(run):
    peers = [row for sampler, row in run.items() if sampler not in GIBBS_SAMPLERS and "score" in row]
    return max(peers, key=lambda row: row["score"], default=None)


def compute_max_z_score(left, right):
    """Return the largest difference between two results' posterior means, in Monte Carlo standard errors."""
    return float(np.max(np.abs(np.subtract(left["mean"], right["mean"])) / np.hypot(left["mcse"], right["mcse"])))


def diagnose_result(row, best):
    """Return the reason why the result `row` is unreliable, or None."""
    if "error" in row:
        return "failed"
    if row["ess"] < MIN_ESS:
        return "not converged"
    if best and best["ess"] >= MIN_ESS and not compute_max_z_score(row, best) <= MAX_Z_SCORE:
        return "inconsistent with the best peer"
    return None
