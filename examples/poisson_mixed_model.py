"""Counts with a group effect and an effect for each row. Split HMC moves all effects around a fitted Gaussian.

Usage: python poisson_mixed_model.py [OUTPUT_DIRECTORY]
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
group, x = np.arange(40).repeat(8), rng.normal(size=320)
true_u = rng.normal(0, 0.8, 40)
y = rng.poisson(np.exp(1.2 + 0.5 * x + true_u[group] + rng.normal(0, 0.4, 320)))

with pm.Model():
    intercept, slope = pm.Normal("intercept", 0, 2.5), pm.Normal("slope", 0, 2.5)
    u = pm.Normal("u", 0, pm.HalfNormal("group_sd", 1), shape=40)
    overdispersion = pm.Normal("overdispersion", 0, pm.HalfNormal("row_sd", 1), shape=320)
    pm.Poisson("y", pm.math.exp(intercept + slope * x + u[group] + overdispersion), observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["intercept", "slope", "group_sd", "row_sd"]))

lower, median, upper = idata.posterior["u"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values
fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.plot(*(idata.posterior[name].values.ravel() for name in ("group_sd", "row_sd")), ".", markersize=2, alpha=0.4)
left.plot(0.8, 0.4, "k+", markersize=14, markeredgewidth=2, label="truth")
left.set(title="Posterior of the two scales", xlabel="sd of the group effects", ylabel="sd of the row effects")
left.legend()
right.errorbar(true_u, median, [median - lower, upper - median], fmt="o", markersize=4)
right.axline((0, 0), slope=1, color="black", linestyle="--", label="estimate = truth")
right.set(title="Group effects: median and 90% interval", xlabel="true effect", ylabel="estimate")
right.legend(loc="upper left")
fig.savefig(output_directory / "poisson_mixed_model.png")
