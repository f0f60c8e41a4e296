"""Discrete variables beside NUTS in one sweep: decay curves in which each measurement may be an outlier.

Usage: python outlier_detection.py [OUTPUT_DIRECTORY]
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
subject_count, hours = 14, np.linspace(3, 6, 9)  # late measurements correlate each peak with its decay
subject, hour = np.repeat(np.arange(subject_count), hours.size), np.tile(hours, subject_count)
true_peak, true_decay = rng.lognormal(2.3, 0.3, subject_count), rng.lognormal(-1.2, 0.3, subject_count)
is_corrupted = rng.random(hour.size) < 0.08
y = rng.normal(true_peak[subject] * np.exp(-true_decay[subject] * hour), np.where(is_corrupted, 4, 0.05))

with pm.Model():
    peak = pm.LogNormal("peak", pm.Normal("log_peak", 2, 1), pm.HalfNormal("peak_sd", 0.5), shape=subject_count)
    decay = pm.LogNormal("decay", pm.Normal("log_decay", -1, 1), pm.HalfNormal("decay_sd", 0.5), shape=subject_count)
    is_outlier = pm.Bernoulli("is_outlier", pm.Beta("outlier_rate", 1, 9), shape=hour.size)
    noise = pm.math.switch(is_outlier, 4.0, pm.HalfNormal("sigma", 0.5))
    pm.Normal("y", peak[subject] * pm.math.exp(-decay[subject] * hour), noise, observed=y)
    print(pg.explain())
    idata = pg.sample(chains=2, random_seed=1)
print(az.summary(idata, var_names=["log_peak", "log_decay", "outlier_rate", "sigma"]))

probability = idata.posterior["is_outlier"].mean(("chain", "draw")).values
residual = y - true_peak[subject] * np.exp(-true_decay[subject] * hour)
fig, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
points = axes[0].scatter(hour, y, c=probability, cmap="coolwarm", vmin=0, vmax=1)
fig.colorbar(points, label="probability of being an outlier")
axes[0].set(title="Measurements", xlabel="hour", ylabel="concentration")
for label, mask in (("clean", ~is_corrupted), ("corrupted", is_corrupted)):
    axes[1].plot(residual[mask], probability[mask], "o", markersize=4, label=label)
axes[1].set(title="Inferred outliers", xlabel="error from the true curve", ylabel="probability of being an outlier")
axes[1].legend()
fig.savefig(output_directory / "outlier_detection.png")
