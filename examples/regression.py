"""A linear regression on correlated predictors, by `pm.sample(step=pg.Gibbs())` and by NUTS.

Usage: python regression.py [OUTPUT_DIRECTORY]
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
X = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 200)
y = rng.normal(1.5 + X @ [2.0, -1.0], 0.7)

options = {"chains": 2, "cores": 1, "tune": 500, "random_seed": 1}
with pm.Model():
    intercept = pm.Normal("intercept", 0, 10)
    b = pm.Normal("b", 0, 5, shape=2)
    sigma = pm.HalfNormal("sigma", 2)
    pm.Normal("y", intercept + X @ b, sigma, observed=y)
    print(pg.explain())
    idata = pm.sample(step=pg.Gibbs(), **options)
    nuts = pm.sample(nuts_sampler="pymc", **options)
print("Gibbs", az.summary(idata), "NUTS", az.summary(nuts), sep="\n")

fig, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for label, result in (("Gibbs", idata), ("NUTS", nuts)):
    slopes = result.posterior["b"].values
    axes[0].plot(*slopes.reshape(-1, 2).T, ".", markersize=3, alpha=0.5, label=label)
    axes[1].ecdf(result.posterior["sigma"].values.ravel(), label=label)
    deviations = slopes[..., 0] - slopes[..., 0].mean()
    axes[2].plot(
        [np.mean(deviations * np.roll(deviations, lag, axis=1)) / deviations.var() for lag in range(9)],
        "o-",
        label=label,
    )
axes[0].set(title="The same joint posterior", xlabel="b[0]", ylabel="b[1]")
axes[1].set(title="The same noise scale", xlabel="sigma", ylabel="cumulative probability")
axes[2].set(title="Autocorrelation of b[0]", xlabel="lag", ylabel="correlation")
for ax in axes:
    ax.legend()
fig.savefig(output_directory / "regression.png")
