"""A latent Gaussian process. Its values are one block, and its hyperparameters move with that block integrated out.

Usage: python gaussian_process.py [OUTPUT_DIRECTORY]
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
x = np.linspace(0, 10, 70)
true_f = np.sin(x) + 0.6 * np.cos(2.1 * x)
is_observed = (x < 5.5) | (x > 7.5)
y = rng.normal(true_f[is_observed], 0.3)

with pm.Model():
    amplitude, length = pm.HalfNormal("amplitude", 2), pm.Gamma("length", 3, 2)
    f = pm.gp.Latent(cov_func=amplitude**2 * pm.gp.cov.Matern52(1, length)).prior("f", x[:, None])
    pm.Normal("y", f[is_observed], pm.HalfNormal("sigma", 1), observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["amplitude", "length", "sigma"]))

lower, upper = idata.posterior["f"].quantile([0.05, 0.95], ("chain", "draw")).values
fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), width_ratios=[2, 1], layout="constrained")
left.plot(x[is_observed], y, ".", color="grey", label="observations")
left.fill_between(x, lower, upper, alpha=0.4, label="f: 90% interval")
left.plot(x, true_f, "k", linewidth=1, label="true function")
left.set(title="A Gaussian process with a gap in its data", xlabel="x", ylabel="y")
left.legend()
right.plot(*(idata.posterior[name].values.ravel() for name in ("length", "amplitude")), ".", markersize=2, alpha=0.4)
right.set(title="Draws of the hyperparameters", xlabel="length scale", ylabel="amplitude")
fig.savefig(output_directory / "gaussian_process.png")
