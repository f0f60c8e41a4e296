"""A random walk observed with noise. The whole path is drawn as one block, by sparse Cholesky factorization.

Usage: python local_level.py [OUTPUT_DIRECTORY]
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
true_level = 10 + rng.normal(0, 0.25, 300).cumsum()
y = rng.normal(true_level, 1.2)

with pm.Model():
    drift, sigma = pm.HalfNormal("drift", 1), pm.HalfNormal("sigma", 2)
    level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=pm.Normal.dist(10, 5), shape=len(y))
    pm.Normal("y", level, sigma, observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["drift", "sigma"]))

lower, upper = idata.posterior["level"].quantile([0.05, 0.95], ("chain", "draw")).values
fig, ax = plt.subplots(figsize=(10, 4), layout="constrained")
ax.plot(y, ".", color="grey", markersize=3, label="observations")
ax.fill_between(range(len(y)), lower, upper, alpha=0.4, label="level: 90% interval")
ax.plot(true_level, "k", linewidth=1, label="true level")
ax.set(title="A local level", xlabel="time", ylabel="y")
ax.legend()
fig.savefig(output_directory / "local_level.png")
