"""A hierarchical beta-binomial, with a Gibbs step and NUTS in one `pm.sample` call.

The groups' rates are drawn exactly, and PyMC assigns the other variables to NUTS. NUTS alone is the comparison.

Usage: python beta_binomial.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_gibbs as pg

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(1)
trials = rng.integers(10, 120, 20)
successes = rng.binomial(trials, rng.beta(4, 10, 20))

options = {"chains": 2, "cores": 1, "tune": 500, "random_seed": 1}
with pm.Model():
    mean = pm.Beta("mean", 1, 1)
    strength = pm.Gamma("strength", 2, 0.1)
    rate = pm.Beta("rate", mean * strength, (1 - mean) * strength, shape=len(trials))
    pm.Binomial("successes", trials, rate, observed=successes)
    step = pg.BetaBinomialGibbs([rate])
    print(pg.explain(step))
    idata = pm.sample(step=step, **options)
    nuts = pm.sample(nuts_sampler="pymc", **options)
print(az.summary(idata, var_names=["mean", "strength"]))

fig, ax = plt.subplots(figsize=(9, 4), layout="constrained")
order, positions = np.argsort(successes / trials), np.arange(len(trials))
for label, result, offset in (("Gibbs beside NUTS", idata, -0.15), ("NUTS alone", nuts, 0.15)):
    lower, median, upper = result.posterior["rate"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values[:, order]
    ax.errorbar(positions + offset, median, [median - lower, upper - median], fmt="o", markersize=4, label=label)
ax.plot(positions, (successes / trials)[order], "kx", label="observed share")
ax.set_xticks(positions, [f"{successes[k]}/{trials[k]}" for k in order], rotation=60)
ax.set(title="Each group's rate: median and 90% interval", xlabel="successes / trials", ylabel="rate")
ax.legend()
fig.savefig(output_directory / "beta_binomial.png")
