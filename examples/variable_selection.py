"""Which 4 of 30 predictors matter? A spike-and-slab regression.

Each indicator is drawn with its coefficient integrated out.

Usage: python variable_selection.py [OUTPUT_DIRECTORY]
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
X, true_b = rng.normal(size=(120, 30)), np.zeros(30)
true_b[[2, 9, 17, 24]] = 1.5, -1.0, 0.8, -0.6
y = rng.normal(X @ true_b, 0.9)

with pm.Model():
    inclusion_probability = pm.Beta("share", 1, 4)
    included = pm.Bernoulli("included", inclusion_probability, shape=30)
    b = pm.Deterministic("b", included * pm.Normal("slab", 0, 2, shape=30))
    pm.Normal("y", X @ b, pm.HalfNormal("sigma", 2), observed=y)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["share", "sigma"]))

inclusion = idata.posterior["included"].mean(("chain", "draw")).values
lower, median, upper = idata.posterior["b"].quantile([0.05, 0.5, 0.95], ("chain", "draw")).values
fig, (top, bottom) = plt.subplots(2, figsize=(9, 5), sharex=True, layout="constrained")
top.bar(range(30), inclusion)
top.set(title="Spike-and-slab selection", ylabel="probability of inclusion")
bottom.errorbar(range(30), median, [median - lower, upper - median], fmt="o", label="median and 90% interval")
bottom.plot(true_b, "kx", zorder=3, label="true value")
bottom.set(xlabel="predictor", ylabel="coefficient")
bottom.legend()
fig.savefig(output_directory / "variable_selection.png")
