"""Varying intercepts and slopes, in the non-centered parameterization. All coefficients are drawn as one block.

Usage: python varying_slopes.py [OUTPUT_DIRECTORY]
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
n_groups = 24
group = np.repeat(np.arange(n_groups), np.resize([2, 4, 10, 30], n_groups))
x = rng.uniform(-2, 2, len(group))
true_a, true_b = rng.normal(1, 0.8, n_groups), rng.normal(-0.7, 0.4, n_groups)
y = rng.normal(true_a[group] + true_b[group] * x, 0.6)

with pm.Model(coords={"group": range(n_groups)}):
    mu_a, mu_b = pm.Normal("mu_a", 0, 5), pm.Normal("mu_b", 0, 5)
    sd_a, sd_b = pm.HalfNormal("sd_a", 2), pm.HalfNormal("sd_b", 2)
    a = pm.Deterministic("a", mu_a + sd_a * pm.Normal("z_a", dims="group"), dims="group")
    b = pm.Deterministic("b", mu_b + sd_b * pm.Normal("z_b", dims="group"), dims="group")
    pm.Normal("y", a[group] + b[group] * x, pm.Exponential("sigma", 1), observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["mu_a", "mu_b", "sd_a", "sd_b", "sigma"]))

draws, grid = az.extract(idata), np.linspace(-2, 2, 30)
fig, axes = plt.subplots(1, 4, figsize=(12, 3.8), sharey=True, layout="constrained")
for k, ax in enumerate(axes):
    lines = draws["a"].values[k] + np.outer(grid, draws["b"].values[k])
    ax.fill_between(grid, *np.quantile(lines, [0.05, 0.95], axis=1), alpha=0.3, label="90% interval")
    ax.plot(grid, true_a[k] + true_b[k] * grid, "k--", label="true line")
    ax.plot(x[group == k], y[group == k], "k.", label="data")
    ax.set(title=f"Group {k}: {np.sum(group == k)} rows", xlabel="x")
axes[0].set(ylabel="y")
axes[-1].legend()
fig.savefig(output_directory / "varying_slopes.png")
