"""A logistic regression with group effects. Given Pólya-Gamma weights, it is one Gaussian block.

Usage: python multilevel_logistic.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy.special import expit

import pymc_gibbs as pg

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(1)
group, x = rng.integers(30, size=1200), rng.normal(size=1200)
true_u = rng.normal(0, 0.9, 30)
y = rng.binomial(1, expit(-0.4 + 1.2 * x + true_u[group]))

with pm.Model():
    intercept, slope = pm.Normal("intercept", 0, 2.5), pm.Normal("slope", 0, 2.5)
    u = pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=30)
    pm.Bernoulli("y", logit_p=intercept + slope * x + u[group], observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["intercept", "slope", "sd"]))

means, grid = idata.posterior.mean(("chain", "draw")), np.linspace(-3, 3, 100)
population_logit = means["intercept"].item() + means["slope"].item() * grid
lower, median, upper = idata.posterior["u"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values
fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.plot(grid, expit(population_logit[:, None] + means["u"].values), color="C0", linewidth=0.6)
left.plot(grid, expit(population_logit), "k", linewidth=2, label="a group with no effect")
left.set(title="One curve for each group", xlabel="x", ylabel="probability of y = 1")
left.legend()
right.errorbar(true_u, median, [median - lower, upper - median], fmt="o", markersize=4)
right.axline((0, 0), slope=1, color="black", linestyle="--", label="estimate = truth")
right.set(title="Group effects: median and 90% interval", xlabel="true effect", ylabel="estimate")
right.legend(loc="upper left")
fig.savefig(output_directory / "multilevel_logistic.png")
