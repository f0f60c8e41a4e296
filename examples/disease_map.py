"""Relative risks on a grid of areas, under the BYM2 model: a spatial ICAR field plus an independent effect.

Usage: python disease_map.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from matplotlib.colors import LogNorm

import pymc_gibbs as pg

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
output_directory.mkdir(parents=True, exist_ok=True)

rng, side = np.random.default_rng(1), 14
row, column = np.divmod(np.arange(side**2), side)
adjacency = (abs(row[:, None] - row) + abs(column[:, None] - column) == 1).astype(int)
covariance = np.linalg.pinv(np.diag(adjacency.sum(axis=0)) - adjacency, rtol=1e-10)
field_variance = np.exp(np.log(covariance.diagonal()).mean())  # scales the field to a typical variance of 1
true_field = rng.multivariate_normal(
    np.zeros(side**2), covariance / field_variance + 1e-9 * np.eye(side**2), method="cholesky"
)
true_risk = np.exp(0.5 * (0.9**0.5 * true_field + 0.1**0.5 * rng.normal(size=side**2)))
expected_cases = rng.uniform(2, 12, side**2)
cases = rng.poisson(expected_cases * true_risk)

with pm.Model():
    sd, spatial_fraction = pm.HalfNormal("sd", 1), pm.Beta("spatial_fraction", 1, 1)
    spatial = pm.math.sqrt(spatial_fraction / field_variance) * pm.ICAR("field", W=adjacency)
    independent = pm.math.sqrt(1 - spatial_fraction) * pm.Normal("noise", shape=side**2)
    risk = pm.Deterministic("risk", pm.math.exp(pm.Normal("intercept", 0, 1) + sd * (spatial + independent)))
    pm.Poisson("cases", expected_cases * risk, observed=cases)
    print(pg.explain())
    idata = pg.sample(chains=2, random_seed=1)
print(az.summary(idata, var_names=["intercept", "sd", "spatial_fraction"]))

maps = {
    "Observed / expected cases": cases / expected_cases,
    "Posterior mean risk": idata.posterior["risk"].mean(("chain", "draw")).values,
    "True risk": true_risk,
}
fig, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for ax, (title, values) in zip(axes, maps.items(), strict=True):
    image = ax.imshow(values.clip(0.25, 4).reshape(side, side), cmap="RdBu_r", norm=LogNorm(0.25, 4))
    ax.set(title=title, xticks=[], yticks=[])
colorbar = fig.colorbar(image, ax=axes, label="relative risk", ticks=[0.25, 0.5, 1, 2, 4], format="%g", extend="both")
colorbar.minorticks_off()
fig.savefig(output_directory / "disease_map.png")
