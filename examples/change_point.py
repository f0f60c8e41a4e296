"""When did explosions in British coal mines become rarer? The year is drawn from its exact conditional.

The counts for 1851 to 1962 are from the data set `coal` of R's package boot.

Usage: python change_point.py [OUTPUT_DIRECTORY]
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

explosions = np.array([
    4, 5, 4, 1, 0, 4, 3, 4, 0, 6, 3, 3, 4, 0, 2, 6, 3, 3, 5, 4, 5, 3, 1, 4, 4, 1, 5, 5,
    3, 4, 2, 5, 2, 2, 3, 4, 2, 1, 3, 2, 2, 1, 1, 1, 1, 3, 0, 0, 1, 0, 1, 1, 0, 0, 3, 1,
    0, 3, 2, 2, 0, 1, 1, 1, 0, 1, 0, 1, 0, 0, 0, 2, 1, 0, 0, 0, 1, 1, 0, 2, 3, 3, 1, 1,
    2, 1, 1, 1, 1, 2, 3, 3, 0, 0, 0, 1, 4, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1,
])  # fmt: skip
years = 1851 + np.arange(len(explosions))

with pm.Model():
    switch = pm.DiscreteUniform("switch", years[0], years[-1])
    early, late = pm.Exponential("early", 0.5), pm.Exponential("late", 0.5)
    rate = pm.Deterministic("rate", pm.math.switch(years <= switch, early, late))
    pm.Poisson("explosions", rate, observed=explosions)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["switch", "early", "late"]))

probability = (idata.posterior["switch"].values.reshape(-1, 1) == years).mean(axis=0)
fig, (top, bottom) = plt.subplots(2, figsize=(9, 5), sharex=True, layout="constrained")
top.plot(years, explosions, "k.", label="observed")
top.plot(years, idata.posterior["rate"].mean(("chain", "draw")), label="posterior mean rate")
top.set(title="Explosions in British coal mines", ylabel="explosions in the year")
top.legend()
bottom.bar(years, probability)
bottom.set(title="The last year at the early rate", xlabel="year", ylabel="probability")
fig.savefig(output_directory / "change_point.png")
