"""Print Markdown tables on size, cores, parameterizations, start-up, hard cases, other interfaces and variates.

uv run --group benchmark python -m tests.benchmarks.scaling [PART ...] [--seeds 1,2,3]
"""

import argparse
import os
import resource
import sys
import tempfile
import time
import timeit

import numpy as np

from tests.benchmarks import further_models, samplers
from tests.benchmarks.measurement import load_case, measure, run_in_subprocess
from tests.benchmarks.report import format_number, format_table

GROWTH_CASES = [
    *(("core_models", name, (1, 10)) for name in ("radon", "crossed_ratings", "local_level")),
    ("stress_models", "regression", (1000, 1_000_000)),
    ("stress_models", "crossed", (1_000_000,)),
    *(("stress_models", name, (10_000, 100_000)) for name in ("ten_components", "topics")),
]
HARD_CASES = {"rare_events": 5000, "large_counts": 500, "poisson_groups": 800, "lkj": 200, "gaussian_process": 60}


def measure_costs(module, name, size, seed):
    """Measure planning time, sweep time and memory. Planning includes loading kernels, so a first run may compile."""
    import pymc_gibbs as pg

    model = load_case(module, name, size).model
    start = time.perf_counter()
    step = pg.Gibbs(model=model, sweeps=1, rng=seed)
    planning_seconds = time.perf_counter() - start
    step.step(model.initial_point())
    chain = step.chain
    warmup_seconds = timeit.timeit(lambda: chain.advance(samplers.TUNE_COUNT), number=1)
    chain.set_tuning(False)
    sweep_count = max(5, round(samplers.TUNE_COUNT * 0.3 / warmup_seconds))
    seconds = min(timeit.repeat(lambda: chain.advance(sweep_count), number=1, repeat=15)) / sweep_count
    tape = chain.compiled.tape
    arguments = (
        argument for routine in tape.routines for _, call_arguments in routine.calls for argument in call_arguments
    )
    constants = {array.ctypes.data: array.nbytes for array in arguments if isinstance(array, np.ndarray)}
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "planning": planning_seconds,
        "sweep": seconds * 1e6,
        "tape": (chain.interpreter.memory.nbytes + sum(constants.values())) / 1e6,
        "peak": peak_bytes / 1e6,
    }


def measure_parallel_speedup(name, draws, seed):
    import pymc_gibbs as pg

    case = load_case("core_models", name, 1)
    options = samplers.build_options(case, seed) | {"draws": draws, "model": case.model}
    # Alternate the two settings, since a shared machine's speed drifts by more than the effect.
    repetitions = [
        [pg.sample(**options | {"cores": k}).posterior.attrs["sampling_time"] for k in (1, 2)] for _ in range(5)
    ]
    serial_seconds, parallel_seconds = np.median(repetitions, axis=0)
    return {"serial": serial_seconds, "parallel": parallel_seconds, "speed-up": serial_seconds / parallel_seconds}


def measure_parameterizations(name, seed, draws):
    job = "core_models", name, "driver", seed, 1, draws
    repetitions = [[measure(*job, centered=centered)["score"] for centered in (True, False)] for _ in range(3)]
    return dict(zip(["centered", "non-centered"], np.median(repetitions, axis=0), strict=True))


def measure_named_steps(name, seed, draws):
    import pymc_gibbs as pg

    model = load_case("further_models", name, 1).model
    explain_seconds = timeit.timeit(lambda: pg.explain(model), number=1)
    return measure("further_models", name, "named", seed, 1, draws) | {"explain": explain_seconds}


def measure_polya_gamma(seed):
    from polyagamma import random_polyagamma

    from pymc_gibbs.kernels.draws import unit_polya_gamma
    from tests.kernels.kernels import draw_variates

    z = np.random.default_rng(seed).normal(0, 2, 100_000)
    calls = {
        "pymc_gibbs": lambda: draw_variates(unit_polya_gamma, z.size, z, seed=seed),
        "polyagamma": lambda: random_polyagamma(1, z),
    }
    return {name: min(timeit.repeat(call, number=1, repeat=20)) / z.size * 1e9 for name, call in calls.items()}


def measure_first_runs(names, sampler, seed):
    with tempfile.TemporaryDirectory() as cache_directory:
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={cache_directory}/pytensor".lstrip(",")
        environment = {"NUMBA_CACHE_DIR": f"{cache_directory}/numba", "PYTENSOR_FLAGS": flags}
        jobs = [("core_models", name, sampler, seed, 1, 100) for name in names]
        runs = [run_in_subprocess("measurement.measure", *job, environment=environment) for job in jobs]
    return [run if "error" in run else {"outside": run["wall"] - run["seconds"]} for run in runs]


def format_medians(results, *keys):
    """Return the formatted median over seeds for each of `keys`, or the first error."""
    for result in results:
        if "error" in result:
            return [result["error"], *[""] * (len(keys) - 1)]
    return [format_number(np.median([result[key] for result in results])) for key in keys]


def tabulate_growth(seeds, quick):
    yield "model", "size", "planning, s", "sweep, µs", "tape, MB", "peak of the process, MB"
    for module, name, sizes in GROWTH_CASES:
        for size in [min(sizes[0], 1000)] if quick else sizes:
            results = [run_in_subprocess("scaling.measure_costs", module, name, size, seed) for seed in seeds]
            yield name, f"{size:,}", *format_medians(results, "planning", "sweep", "tape", "peak")


def tabulate_cores(seeds, quick):
    yield "model", "two chains on one core, s", "on two cores, s", "speed-up"
    for name, draws in (("probit", 20_000), ("item_response", 4000)):
        results = [
            run_in_subprocess("scaling.measure_parallel_speedup", name, 50 if quick else draws, seed) for seed in seeds
        ]
        yield name, *format_medians(results, "serial", "parallel", "speed-up")


def tabulate_parameterizations(seeds, quick):
    yield "model", "centered, ESS/s", "non-centered, ESS/s"
    for name in ("eight_schools", "radon", "crossed_ratings", "local_level", "horseshoe"):
        results = [
            run_in_subprocess("scaling.measure_parameterizations", name, seed, 50 if quick else None) for seed in seeds
        ]
        yield name, *format_medians(results, "centered", "non-centered")


def tabulate_startup(seeds, quick):
    """From empty caches, sample one model, then a second model, then the second model again."""
    yield "first model, then", "sampler", "outside sampling, s: empty caches", "a new model", "the same again"
    for names in (("radon", "diamonds"), ("item_response", "robust")):
        for sampler in ("driver", "nutpie"):
            results = [measure_first_runs([*names, names[1]][: 3 - 2 * quick], sampler, seed) for seed in seeds]
            yield (
                ", ".join(names),
                sampler,
                *(format_medians(column, "outside")[0] for column in zip(*results, strict=True)),
            )


def tabulate_hard(seeds, quick):
    yield "model", "rows", "`pm.sample`: ESS/s", "ESS", "wall, s", "`pg.sample`: ESS/s", "ESS", "wall, s"
    for name, size in HARD_CASES.items():
        row = [name, f"{size:,}"]
        for sampler in ("plain", "driver"):
            jobs = [("stress_models", name, sampler, seed, size, 50 if quick else None) for seed in seeds]
            row += format_medians(
                [run_in_subprocess("measurement.measure", *job) for job in jobs], "score", "ess", "wall"
            )
        yield row


def tabulate_interfaces(seeds, quick):
    yield "model", "`explain`, first call, s", "named steps in `pm.sample`: ESS/s", "ESS"
    for name in further_models.CASES:
        results = [
            run_in_subprocess("scaling.measure_named_steps", name, seed, 50 if quick else None) for seed in seeds
        ]
        yield name, *format_medians(results, "explain", "score", "ess")


def tabulate_variates(seeds, quick):
    yield "draw", "pymc_gibbs, ns", "`polyagamma`, ns"
    results = [run_in_subprocess("scaling.measure_polya_gamma", seed) for seed in seeds]
    yield "PG(1, z), z ~ Normal(0, 2)", *format_medians(results, "pymc_gibbs", "polyagamma")


PARTS = {
    "growth": tabulate_growth,
    "parameterizations": tabulate_parameterizations,
    "cores": tabulate_cores,
    "startup": tabulate_startup,
    "hard": tabulate_hard,
    "interfaces": tabulate_interfaces,
    "variates": tabulate_variates,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--seeds", default="1")
    parser.add_argument("--quick", action="store_true", help="use small sizes, as a smoke test")
    args = parser.parse_args()
    for name in args.parts or PARTS:
        print(f"\n### {name.capitalize()}\n")
        for line in format_table(PARTS[name]([int(seed) for seed in args.seeds.split(",")], args.quick)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
