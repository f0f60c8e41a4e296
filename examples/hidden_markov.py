"""Simulated counts switch between a low and a high rate. All hidden states are drawn at once.

Usage: python hidden_markov.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_gibbs as pg

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(1)
true_transition, true_rates = np.array([[0.96, 0.04], [0.1, 0.9]]), np.array([2.0, 6.0])
true_states = np.zeros(400, int)
for t in range(1, true_states.size):
    true_states[t] = rng.choice(2, p=true_transition[true_states[t - 1]])
counts = rng.poisson(true_rates[true_states])

with pm.Model():
    transition = pm.Dirichlet("transition", np.array([[5.0, 1], [1, 5]]))
    rate = pm.Gamma("rate", 2, 0.5, shape=2, transform=pm.distributions.transforms.ordered, initval=[1, 5])
    state = pm.Categorical("state", [0.5, 0.5], shape=counts.size)  # uniform, so that the Potential is the prior
    pm.Potential("transitions", pt.log(transition[state[:-1], state[1:]]).sum())
    pm.Poisson("counts", rate[state], observed=counts)
    print(pg.explain())
    idata = pg.sample(chains=4, random_seed=1)
print(az.summary(idata, var_names=["transition", "rate"]))

probability = idata.posterior["state"].mean(("chain", "draw")).values
fig, (top, bottom) = plt.subplots(2, figsize=(9, 5), sharex=True, layout="constrained")
top.plot(counts, "k.")
top.set(title="Counts from a hidden Markov model", ylabel="count")
bottom.fill_between(range(counts.size), true_states, step="mid", color="0.85", label="true state")
bottom.plot(probability, label="posterior")
bottom.set(xlabel="time", ylabel="probability of the high rate")
bottom.legend(loc="center right")
fig.savefig(output_directory / "hidden_markov.png")
