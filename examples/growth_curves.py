"""A nonlinear hierarchical model: logistic growth curves with an asymptote and a midpoint for each plant.

Usage: python growth_curves.py [OUTPUT_DIRECTORY]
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
plant_count, days = 16, np.arange(0, 60, 6)
true_height = rng.lognormal(np.log(80), 0.25, plant_count)
true_midpoint = rng.normal(28, 5, plant_count)
plant, day = np.repeat(np.arange(plant_count), days.size), np.tile(days, plant_count)
is_measured = (plant < 12) | (day < 25)  # the last four plants are measured only while they are young
plant, day = plant[is_measured], day[is_measured]
y = rng.normal(true_height[plant] / (1 + np.exp(-0.15 * (day - true_midpoint[plant]))), 3)

with pm.Model():
    height = pm.LogNormal("height", pm.Normal("log_height", 4, 1), pm.HalfNormal("height_sd", 0.5), shape=plant_count)
    midpoint = pm.Normal("midpoint", pm.Normal("center", 30, 10), pm.HalfNormal("midpoint_sd", 8), shape=plant_count)
    rate = pm.LogNormal("rate", -2, 1)
    curve = height[plant] * pm.math.sigmoid(rate * (day - midpoint[plant]))
    pm.Normal("y", curve, pm.HalfNormal("sigma", 5), observed=y)
    print(pg.explain())
    idata = pg.sample(chains=2, random_seed=1)
print(az.summary(idata, var_names=["log_height", "height_sd", "center", "midpoint_sd", "rate", "sigma"]))

draws, grid = az.extract(idata), np.linspace(0, 60, 61)[:, None]
fig, axes = plt.subplots(1, 4, figsize=(12, 3.5), sharey=True, layout="constrained")
for ax, index in zip(axes, (0, 1, 14, 15), strict=True):
    exponents = -draws["rate"].values * (grid - draws["midpoint"].values[index])
    lower, upper = np.quantile(draws["height"].values[index] / (1 + np.exp(exponents)), [0.05, 0.95], axis=1)
    ax.fill_between(grid[:, 0], lower, upper, alpha=0.3, label="90% interval")
    ax.plot(grid, true_height[index] / (1 + np.exp(-0.15 * (grid - true_midpoint[index]))), label="true curve")
    ax.plot(day[plant == index], y[plant == index], "k.", label="measured")
    ax.set(title=f"Plant {index}", xlabel="day")
axes[0].set(ylabel="height")
axes[0].legend()
fig.savefig(output_directory / "growth_curves.png")
