"""The eight schools, in the centered parameterization, whose funnel makes NUTS diverge.

The scale `tau` is updated with the effects integrated out, so the chain also mixes where `tau` is near zero.

Usage: python eight_schools.py [OUTPUT_DIRECTORY]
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

effect = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

with pm.Model(coords={"school": list("ABCDEFGH")}):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, dims="school")
    pm.Normal("effect", theta, error, observed=effect)
    print(pg.explain())
    idata = pg.sample(2000, chains=4, random_seed=1)
print(az.summary(idata))

log_tau = np.log(idata.posterior["tau"].values)
deviation = (idata.posterior["theta"].sel(school="A") - idata.posterior["mu"]).values
fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
left.plot(deviation.ravel(), log_tau.ravel(), ".", markersize=2, alpha=0.5)
left.set(title="The funnel, down to its neck", xlabel="theta[A] − mu", ylabel="log tau")
right.plot(log_tau[0, :500], linewidth=0.7)
right.set(title="The first 500 draws of one chain", xlabel="draw")
fig.savefig(output_directory / "eight_schools.png")
