"""The two-step Gibbs chain of Casella and George (1992): y ~ Beta(2, 4), x ~ Binomial(16, y).

Nothing is observed. The chain alternates x | y and y | x, and x's marginal is BetaBinomial(16, 2, 4).

Usage: python casella_george.py [OUTPUT_DIRECTORY]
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

with pm.Model():
    y = pm.Beta("y", 2, 4)
    x = pm.Binomial("x", 16, y)
    step = pg.BetaBinomialGibbs([x, y])
    print(pg.explain(step))
    idata = pg.sample(10_000, step=step, chains=2, random_seed=1)
    short_chains = pg.sample(10, tune=0, chains=500, step=step, initvals={"y": 0.187}, random_seed=2, quiet=True)
print(az.summary(idata))


def compute_frequencies(draws):
    return np.bincount(draws.ravel(), minlength=17) / draws.size


values, marginal = np.arange(17), stats.betabinom(16, 2, 4)
gibbs = compute_frequencies(idata.posterior["x"].values)
direct = compute_frequencies(marginal.rvs(20_000, random_state=3))
entropy = [stats.entropy(compute_frequencies(draws)) for draws in short_chains.posterior["x"].values.T]

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.bar(values - 0.2, gibbs, 0.4, label="Gibbs draws")
left.bar(values + 0.2, direct, 0.4, label="direct draws")
left.plot(values, marginal.pmf(values), "k_", markersize=18, label="BetaBinomial(16, 2, 4)")
left.set(title="The marginal of x, from 20,000 draws", xlabel="x", ylabel="probability", xticks=values)
left.legend()
right.plot(range(1, 11), entropy, "o-", label="across 500 chains")
right.axhline(marginal.entropy(), color="black", linestyle="--", label="of the exact marginal")
right.set(title="Forgetting the start, y = 0.187", xlabel="iteration", ylabel="entropy of x, nats")
right.legend(loc="lower right")
fig.savefig(output_directory / "casella_george.png")
