"""How many marked animals survive, if a living one is often missed? The captures are simulated.

A dead animal stays dead and is never caught, so most combinations of the latent states are impossible.

Usage: python capture_recapture.py [OUTPUT_DIRECTORY]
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
true_alive = np.cumprod(rng.random((7, 150)) < 0.8, axis=0)
captures = rng.binomial(1, 0.45 * true_alive)

with pm.Model():
    survival, detection = pm.Uniform("survival"), pm.Uniform("detection")
    states = [np.ones(captures.shape[1])]
    for year, captured in enumerate(captures, 1):
        states.append(pm.Bernoulli(f"alive_{year}", survival * states[-1]))
        pm.Bernoulli(f"captured_{year}", detection * states[-1], observed=captured)
    pm.Deterministic("population", pm.math.stack(states[1:]).sum(axis=1))
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1, var_names=["survival", "detection", "population"])
print(az.summary(idata))

years = 1 + np.arange(len(captures))
low, median, high = idata.posterior["population"].quantile([0.05, 0.5, 0.95], ("chain", "draw"))
fig, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.fill_between(years, low, high, alpha=0.3)
ax.plot(years, median, label="alive: posterior median and 90% interval")
ax.plot(years, true_alive.sum(axis=1), "ko", label="alive: true")
ax.plot(years, captures.sum(axis=1), "kx", label="captured")
ax.set(title="Survival of 150 marked animals", xlabel="years since marking", ylabel="animals")
ax.legend()
fig.savefig(output_directory / "capture_recapture.png")
