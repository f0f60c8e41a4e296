"""A correlated bivariate normal, drawn one coordinate at a time and as one block.

Usage: python bivariate_normal.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_gibbs as pg

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
output_directory.mkdir(parents=True, exist_ok=True)

mean, cov = np.array([3.0, 2.0]), np.array([[1, -0.6], [-0.6, 1]])
with pm.Model():
    x = pm.MvNormal("x", mean, cov)
    steps = {"elementwise": pg.GaussianGibbs([x], elementwise=True), "blocked": pg.GaussianGibbs([x])}
    draws = {}
    for name, step in steps.items():
        print(pg.explain(step))
        idata = pg.sample(20_000, step=step, chains=2, random_seed=1)
        print(az.summary(idata))
        draws[name] = idata.posterior["x"].values

fig, axes = plt.subplots(1, 3, figsize=(12, 5), sharex=True, sharey=True, layout="constrained")
edges = mean[:, None] + np.linspace(-3.5, 3.5, 60)
axes[0].hist2d(*draws["elementwise"].reshape(-1, 2).T, bins=list(edges), cmap="Blues")
axes[1].plot(*draws["elementwise"][0, :20].T, "o-", drawstyle="steps-post", markersize=4)
axes[2].plot(*draws["blocked"][0, :20].T, "o-", markersize=4)
grid = np.meshgrid(*edges)
density = stats.multivariate_normal(mean, cov)
levels = density.pdf(mean) * np.array([0.01, 0.1, 0.5])  # which enclose 99%, 90% and 50%
titles = ["All elementwise draws", "Elementwise: 20 draws", "Blocked: 20 independent draws"]
for ax, title in zip(axes, titles, strict=True):
    ax.contour(*grid, density.pdf(np.dstack(grid)), levels, colors="black", linewidths=0.7)
    ax.set(title=title, xlabel="x[0]", aspect="equal")
axes[0].set(ylabel="x[1]")
fig.suptitle("The contours enclose 50%, 90% and 99% of the true distribution")
fig.savefig(output_directory / "bivariate_normal.png")
