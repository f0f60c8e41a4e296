"""Effective draws per second of pymc_gibbs and its peers, on one core.

    uv run --group benchmark python -m tests.benchmarks.run [CASE ...] --seeds 1,2,3 --json results.jsonl

The score is the smallest bulk or tail ESS among a case's scored variables, per second of warm-up and sampling
of two chains. `wall` is the whole call, with compilation and the building of the trace. `step` is
`pm.sample(step=pg.Gibbs())`, `driver` is `pg.sample`, and `lowrank` is nutpie with its low-rank mass matrix.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path

from tests.benchmarks import core_models, further_models
from tests.benchmarks.measurement import run_in_subprocess
from tests.benchmarks.results import GIBBS_SAMPLERS, compute_max_z_score, diagnose_result, find_best_peer, load_results
from tests.benchmarks.samplers import SAMPLERS

SUITES = {"core_models": core_models.CASES, "further_models": further_models.CASES}
SUITE_BY_CASE = {name: suite for suite, cases in SUITES.items() for name in cases}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"cases, or {' or '.join(SUITES)}; default: all")
    parser.add_argument("--samplers", help=f"of {','.join(SAMPLERS)}; default: step, driver and the case's peers")
    parser.add_argument("--seeds", default="1")
    parser.add_argument("--size", type=int, default=1, help="copies of the data")
    parser.add_argument("--draws", type=int, help="override each case's draw count")
    parser.add_argument("--timeout", type=int, default=600)
    parser.add_argument("--json", type=Path, help="append a line for each result, and skip results already in the file")
    parser.add_argument("--again", action="store_true", help="also repeat results already in the file")
    args = parser.parse_args()
    args.names = [name for argument in args.names or SUITES for name in SUITES.get(argument, [argument])]
    args.samplers = args.samplers.split(",") if args.samplers else []
    if variable := (set(args.names) - set(SUITE_BY_CASE)) | (set(args.samplers) - set(SAMPLERS)):
        parser.error(f"no such case or sampler: {', '.join(sorted(variable))}")
    return args


def format_result(row, best):
    if "error" in row:
        return row["error"]
    text = "{score:10.1f} ESS/s  ESS {ess:7.0f}  sampling {seconds:6.2f} s  wall {wall:6.1f} s".format(**row)
    if best:
        text += f"  {row['score'] / best['score']:7.2f} x best peer  max z {compute_max_z_score(row, best):4.1f}"
    return f"{text}  {diagnose_result(row, best) or ''}"


def main():
    args = parse_arguments()
    runs, failures = load_results(args.json), []
    for seed, name in itertools.product(map(int, args.seeds.split(",")), args.names):
        suite, run = SUITE_BY_CASE[name], runs.setdefault((name, args.size, seed), {})
        # Peers run first, so that each Gibbs result can record its z-score against the best peer.
        samplers = sorted(
            args.samplers or [*SUITES[suite][name].peers, *GIBBS_SAMPLERS], key=GIBBS_SAMPLERS.__contains__
        )
        for sampler in samplers:
            if "score" in run.get(sampler, {}) and not args.again:
                continue
            job = suite, name, sampler, seed, args.size, args.draws
            row = run[sampler] = {"suite": suite, "case": name, "sampler": sampler, "seed": seed, "size": args.size}
            result = run_in_subprocess("measurement.measure", *job, timeout=args.timeout)
            if sampler in GIBBS_SAMPLERS and "score" in result and find_best_peer(run):
                row["z"] = compute_max_z_score(result, find_best_peer(run))
            row |= result
            if args.json:
                with args.json.open("a") as file:
                    print(json.dumps(row), file=file)
        for sampler in samplers:
            print(f"{name:22}{seed:<3}{sampler:8}{format_result(run[sampler], find_best_peer(run))}", flush=True)
            if sampler in GIBBS_SAMPLERS and (problem := diagnose_result(run[sampler], find_best_peer(run))):
                failures.append(f"{name}/{sampler}, seed {seed}: {problem}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
