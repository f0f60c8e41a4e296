"""A mixture of three Normals with ordered means. Its component labels are sampled but not stored in the trace.

Usage: python gaussian_mixture.py [OUTPUT_DIRECTORY]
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

rng = np.random.default_rng(1)
true_w, true_mu, true_sd = np.array([0.3, 0.5, 0.2]), np.array([-4.0, 0.5, 5.0]), np.array([1.0, 1.4, 0.6])
component = rng.choice(3, 600, p=true_w)
y = rng.normal(true_mu[component], true_sd[component])

with pm.Model():
    w = pm.Dirichlet("w", np.full(3, 2.0))
    mu = pm.Normal("mu", 0, 5, shape=3, transform=pm.distributions.transforms.ordered, initval=[-3, 0, 3])
    sd = pm.HalfNormal("sd", 2, shape=3)
    pm.NormalMixture("y", w, mu, sigma=sd, observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata))

draws, grid = az.extract(idata), np.linspace(-8, 8, 200)
densities = draws["w"].values * stats.norm.pdf(grid[:, None, None], draws["mu"].values, draws["sd"].values)
fig, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.hist(y, 50, density=True, color="lightgrey", label="data")
for k in range(3):
    ax.fill_between(grid, *np.quantile(densities[:, k], [0.05, 0.95], axis=1), alpha=0.6, label=f"component {k}")
ax.set(title="Each weighted component: 90% interval", xlabel="y", ylabel="density")
ax.legend()
fig.savefig(output_directory / "gaussian_mixture.png")
