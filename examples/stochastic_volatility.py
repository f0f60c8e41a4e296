"""Heavy-tailed returns whose log scale is a random walk. The whole path moves at once, by a banded factorization.

Usage: python stochastic_volatility.py [OUTPUT_DIRECTORY]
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

rng, days = np.random.default_rng(1), np.arange(1000)
true_log_scale = rng.normal(0, 0.06, days.size).cumsum()
returns = np.exp(true_log_scale) * rng.standard_t(6, days.size)

with pm.Model():
    step_sd, nu = pm.Exponential("step_sd", 10), pm.Gamma("nu", 2, 0.1)
    log_scale = pm.GaussianRandomWalk("log_scale", sigma=step_sd, init_dist=pm.Normal.dist(0, 2), shape=days.size)
    pm.StudentT("returns", nu=nu, sigma=pm.math.exp(log_scale), observed=returns)
    print(pg.explain())
    idata = pg.sample(chains=2, random_seed=1)
print(az.summary(idata, var_names=["step_sd", "nu"]))

lower, median, upper = np.exp(idata.posterior["log_scale"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values)
fig, (top, bottom) = plt.subplots(2, figsize=(11, 5), sharex=True, layout="constrained")
top.plot(days, returns, color="gray", linewidth=0.6)
top.set(title="Returns", ylabel="percent")
bottom.fill_between(days, lower, upper, alpha=0.3, label="90% interval")
bottom.plot(days, median, label="median")
bottom.plot(days, np.exp(true_log_scale), "k", linewidth=0.8, label="truth")
bottom.set(title="Scale of the returns", xlabel="day", ylabel="percent", yscale="log")
bottom.legend()
fig.savefig(output_directory / "stochastic_volatility.png")
