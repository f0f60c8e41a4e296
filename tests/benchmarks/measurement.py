"""Measure one sampler on one case, in a subprocess."""

import importlib
import json
import os
import subprocess
import sys
import time

import arviz as az
import numpy as np
import xarray as xr

from tests.benchmarks.samplers import CHAIN_COUNT, SAMPLERS

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")


def load_case(module, name, size, **parameterization):
    return importlib.import_module(f"tests.benchmarks.{module}").CASES[name](size, **parameterization)


def measure(module, name, sampler, seed=1, size=1, draws=None, **parameterization):
    case = load_case(module, name, size, **parameterization)
    case.draws = draws or case.draws
    start = time.perf_counter()
    values, seconds = SAMPLERS[sampler](case, seed)
    wall_seconds = time.perf_counter() - start
    columns = np.concatenate(
        [values[key].reshape(CHAIN_COUNT, case.draws, -1) for key in case.scored_variables], axis=2
    )
    columns = xr.Dataset({"v": (("chain", "draw", "k"), columns.astype(float))})
    ess = np.fmin(az.ess(columns, method="bulk").v, az.ess(columns, method="tail").v).values
    ess[columns.v.std("draw").min("chain").values == 0] = 1e-9  # ArviZ reports the maximum ESS for a constant chain
    return {
        "score": float(ess.min() / seconds),
        "ess": float(ess.min()),
        "seconds": seconds,
        "wall": wall_seconds,
        "mean": columns.v.mean(("chain", "draw")).values.tolist(),
        "mcse": (columns.v.std(("chain", "draw")).values / np.sqrt(ess)).tolist(),
    }


def run_in_subprocess(function, *arguments, timeout=600, environment=None):
    """Call `function` ("module.name") in a subprocess. Return its dict, or {"error": message} on failure."""
    command = [sys.executable, "-m", "tests.benchmarks.measurement", function, json.dumps(arguments)]
    environment = os.environ | SINGLE_THREAD_ENVIRONMENT | (environment or {})
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment)
    except subprocess.TimeoutExpired:
        return {"error": f"no result in {timeout} s"}
    if process.returncode:
        return {"error": (process.stderr.strip().splitlines() or ["crashed"])[-1][:200]}
    return json.loads(process.stdout.splitlines()[-1])


if __name__ == "__main__":
    module_name, function_name = sys.argv[1].split(".")
    target_function = getattr(importlib.import_module(f"tests.benchmarks.{module_name}"), function_name)
    print(json.dumps(target_function(*json.loads(sys.argv[2]))))
