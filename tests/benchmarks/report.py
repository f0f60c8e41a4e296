"""Print a file of results as Markdown tables of medians over seeds, and plot it.

uv run --group benchmark python -m tests.benchmarks.report results.jsonl
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import gmean

from tests.benchmarks.results import GIBBS_SAMPLERS, diagnose_result, find_best_peer, load_results

LABELS = {"driver": "pg.sample", "step": "pm.sample(step=Gibbs())"}
EXCLUDED_FROM_MEAN = ["casella_george"]  # it has no data, so it times the sampling loop alone


def summarize_runs(runs):
    """Return one row per case. The best peer is the one with the highest median score."""
    rows = [row | {"fault": diagnose_result(row, find_best_peer(run))} for run in runs for row in run.values()]
    results = pd.DataFrame(rows).reindex(columns=["suite", "case", "sampler", "score", "wall", "seconds", "fault"])
    results["outside"] = results.wall - results.seconds
    cases = {}
    for (suite, name), group in results.groupby(["suite", "case"], sort=False):
        median = group.groupby("sampler")[["score", "outside"]].median()
        peers = median.score.drop(list(GIBBS_SAMPLERS), errors="ignore").dropna()
        if peers.empty:
            print(f"{name} is omitted: no peer has a result.\n")
            continue
        peer = peers.idxmax()
        faults = (
            group[group.sampler.isin([*GIBBS_SAMPLERS, peer])]
            .dropna(subset="fault")
            .groupby(["sampler", "fault"])
            .size()
        )
        cases[name] = {
            "suite": suite,
            "peer": peer,
            "score": peers[peer],
            **{sampler: median.score.get(sampler, np.nan) / peers[peer] for sampler in GIBBS_SAMPLERS},
            "over_pymc": median.score.get("step", np.nan) / median.score.get("pymc", np.nan),
            **{f"{sampler}_outside": median.outside.get(sampler, np.nan) for sampler in ("driver", "nutpie")},
            "note": "; ".join(
                f"{LABELS.get(sampler, sampler)} {problem} in {count} of {sum(group.sampler == sampler)} runs"
                for (sampler, problem), count in faults.items()
            ),
        }
    return pd.DataFrame.from_dict(cases, orient="index")


def format_number(value):
    return "–" if np.isnan(value) else f"{float(f'{value:.3g}'):,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_table(rows):
    """Yield the lines of a Markdown table. The first of `rows` is the header."""
    for index, row in enumerate(rows):
        yield f"| {' | '.join(row)} |"
        if not index:
            yield "|---" * len(row) + "|"


def format_cases(cases):
    ratios = [f"`{label}`, × peer" for label in LABELS.values()]
    overhead_headers = ["seconds outside sampling: `pg.sample`", "nutpie"]
    lines = [["model", "best peer", "its ESS/s", *ratios, "the same, × `pymc`", *overhead_headers, "note"]]
    for name, row in cases.iterrows():
        numbers = row[["score", *LABELS, "over_pymc", "driver_outside", "nutpie_outside"]]
        lines.append([name, row.peer, *map(format_number, numbers), row.note])
    averaged = cases.drop(EXCLUDED_FROM_MEAN, errors="ignore")
    means = [f"**{format_number(gmean(averaged[sampler]))}**" for sampler in LABELS]
    exclusion_note = "".join(f"without {name}" for name in EXCLUDED_FROM_MEAN if name in cases.index)
    lines.append(["**geometric mean**", "", "", *means, "", "", "", exclusion_note])
    return "\n".join(format_table(lines))


def plot_ratios(cases, path):
    suites = cases.groupby("suite", sort=False)
    size = (5.5 * len(suites), 1.6 + 0.27 * suites.size().max())
    fig, axes = plt.subplots(1, len(suites), figsize=size, sharex=True, squeeze=False, layout="constrained")
    for ax, (suite, group) in zip(axes[0], suites, strict=True):
        group = group.sort_values("driver")
        names = [f"{name} ({peer})" for name, peer in group.peer.items()]
        for (sampler, label), marker in zip(LABELS.items(), "ox", strict=True):
            ax.plot(group[sampler], names, marker, label=label)
        ax.axvline(1, color="black", linewidth=1)
        ax.set(xscale="log", title=suite.replace("_", " "), xlabel="ESS/s, as a multiple of the best peer's (named)")
        ax.xaxis.set_major_formatter("{x:,g}×")
        ax.xaxis.set_minor_formatter("")
        ax.grid(alpha=0.3)
    fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    fig.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("json", type=Path)
    parser.add_argument("--size", type=int, default=1)
    parser.add_argument("--plot", type=Path, default=Path("docs/benchmark.png"))
    args = parser.parse_args()
    runs = [run for (_, size, _), run in load_results(args.json).items() if size == args.size]
    if not runs or (cases := summarize_runs(runs)).empty:
        parser.error(f"{args.json} contains no peer result of size {args.size}")
    for suite, group in cases.groupby("suite", sort=False):
        print(f"### {suite.replace('_', ' ').capitalize()}\n\n{format_cases(group)}\n")
    plot_ratios(cases, args.plot)


if __name__ == "__main__":
    main()
