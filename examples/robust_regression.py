"""A linear regression on data with outliers: StudentT noise, with its degrees of freedom unknown.

Usage: python robust_regression.py [OUTPUT_DIRECTORY]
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
x = np.sort(rng.uniform(0, 10, 100))
y = rng.normal(1 + 0.8 * x, 0.5)
y[-20::3] -= rng.uniform(6, 12, 7)

with pm.Model():
    intercept, slope = pm.Normal("intercept", 0, 10), pm.Normal("slope", 0, 5)
    nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 2)
    pm.StudentT("y", nu=nu, mu=intercept + slope * x, sigma=sigma, observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata))

draws, least_squares = az.extract(idata), np.polyfit(x, y, 1)
lines = draws["intercept"].values + np.outer(x, draws["slope"])
fig, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
ax.plot(x, y, ".", color="grey", label="data")
ax.fill_between(x, *np.quantile(lines, [0.05, 0.95], axis=1), alpha=0.6, label="StudentT: 90% interval")
ax.plot(x, np.polyval(least_squares, x), "C1", label="least squares")
ax.plot(x, 1 + 0.8 * x, "k--", linewidth=1, label="true line")
ax.set(title="Outliers pull least squares, and not the robust line", xlabel="x", ylabel="y")
ax.legend()
fig.savefig(output_directory / "robust_regression.png")
