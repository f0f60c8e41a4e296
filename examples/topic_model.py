"""Latent Dirichlet allocation on simulated documents. Each word's topic is drawn with all weights integrated out.

Chains may number the topics differently, so the summary is of a quantity that does not depend on the numbering.

Usage: python topic_model.py [OUTPUT_DIRECTORY]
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
document_count, topic_count, vocabulary_size = 60, 3, 120
true_topics = rng.dirichlet(np.full(vocabulary_size, 0.1), topic_count)
true_mixtures = rng.dirichlet(np.full(topic_count, 0.3), document_count)
documents = np.arange(document_count).repeat(40)
words = rng.multinomial(1, (true_mixtures @ true_topics)[documents]).argmax(axis=1)

with pm.Model():
    topics = pm.Dirichlet("topics", np.full((topic_count, vocabulary_size), 0.1))
    mixtures = pm.Dirichlet("mixtures", np.full((document_count, topic_count), 0.3))
    label = pm.Categorical("label", mixtures[documents])
    pm.Categorical("word", topics[label], observed=words)
    pm.Deterministic("main_topic_weight", mixtures.max(axis=1).mean())
    print(pg.explain())
    idata = pg.sample(chains=2, random_seed=1, var_names=["topics", "main_topic_weight"])
print(az.summary(idata, var_names=["main_topic_weight"]))

estimates = idata.posterior["topics"].sel(chain=0).mean("draw").values
fig, axes = plt.subplots(topic_count, figsize=(9, 6), sharex=True, layout="constrained")
for ax, true_topic in zip(axes, true_topics, strict=True):
    ax.bar(range(vocabulary_size), estimates[(estimates @ true_topic).argmax()], label="posterior mean")
    ax.plot(true_topic, "k.", label="true")
    ax.set(ylabel="probability")
axes[0].set(title="The words of each topic")
axes[0].legend()
axes[-1].set(xlabel="word")
fig.savefig(output_directory / "topic_model.png")
