"""Small random models in many parameterizations. Each must match PyMC's density and pass `verify`."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.passes.compression import compress_rows
from tests.frontend.oracle import assert_same_density


class Grammar:
    """Generates random expressions of length `n`, from new or previously generated variables."""

    def __init__(self, seed):
        self.rng, self.names = np.random.default_rng(seed), (f"v{k}" for k in itertools.count())
        self.variables = {"real": [], "positive": [], "probability": []}

    def call_random(self, *generators):
        return generators[self.rng.integers(len(generators))]()

    def draw_constant(self, *shape):
        return self.rng.uniform(0.5, 2, shape or None)

    def draw_indices(self, size, n):
        return self.rng.integers(-size, size, n)

    def generate_variable(self, kind, n, *priors):
        reusable = [x for x in self.variables[kind] if x.type.shape in ((), (n,))]
        if reusable and self.rng.random() < 0.25:
            return pt.broadcast_to(reusable[self.rng.integers(len(reusable))], (n,))
        family, arguments = self.call_random(*priors)
        is_scalar = self.rng.random() < 0.4 and not any(np.ndim(x) for x in arguments.values())
        self.variables[kind].append(family(next(self.names), **arguments, shape=() if is_scalar else n))
        return self.variables[kind][-1] + np.zeros(n)

    def generate_reindexed(self, generate, n, depth):
        """Index, concatenate or select among expressions that `generate` returns."""
        return self.call_random(
            lambda: generate(3, depth)[self.draw_indices(3, n)],
            lambda: generate(2, depth)[self.generate_label(n)],
            lambda: generate(n, depth)[::-1],
            lambda: pt.concatenate([generate(1, depth), generate(n - 1, depth)]) if n > 1 else generate(1, depth),
            lambda: pt.switch(self.generate_label(n), generate(n, depth), generate(n, depth)),
            lambda: pt.switch(self.rng.random(n) < 0.5, generate(n, depth), generate(n, depth)),
            lambda: pt.switch(pm.DiscreteUniform(next(self.names), 0, n) > np.arange(n), *generate(2, depth)),
            lambda: generate(n, depth)[-1].set(generate(1, depth)[0]),
        )

    def generate_label(self, n):
        return pm.Bernoulli(next(self.names), self.generate_probability(n, self.rng.integers(2) - 1), shape=n)

    def generate_real(self, n, depth):
        def generate_mean():
            return (
                self.generate_real(n, depth - 1)
                if depth >= 0 and self.rng.random() < 0.3
                else self.rng.choice([0, 0.4])
            )

        def generate_scale():
            return (
                self.generate_positive(n, depth - 1) if depth >= 0 and self.rng.random() < 0.5 else self.draw_constant()
            )

        if depth <= 0:
            return self.generate_variable(
                "real",
                n,
                lambda: (pm.Normal, {"mu": generate_mean(), "sigma": generate_scale()}),
                lambda: (pm.Normal, {"mu": generate_mean(), "tau": generate_scale()}),
                lambda: (pm.Normal, {}),
                lambda: (pm.Laplace, {"mu": generate_mean(), "b": generate_scale()}),
                lambda: (pm.StudentT, {"nu": 4, "mu": generate_mean(), "sigma": generate_scale()}),
                lambda: (pm.Uniform, {"lower": -2, "upper": 1.5}),
            )
        depth -= 1
        return self.call_random(
            lambda: self.generate_real(n, depth) + self.generate_real(n, depth),
            lambda: self.draw_constant(n) * self.generate_real(n, depth) - self.draw_constant(),
            lambda: self.rng.normal(0, 0.6, (n, 3)) @ self.generate_real(3, depth),
            lambda: self.generate_real(n, depth) * self.generate_positive(n, depth),
            lambda: self.generate_real(n, 0) * self.generate_real(n, depth),
            lambda: self.generate_real(n, depth) * self.generate_label(n),
            lambda: (self.generate_real(n, depth) / n).cumsum(),
            lambda: (x := self.generate_real(n, depth)) - 0.7 * x.mean(),
            lambda: pt.log(self.generate_positive(n, depth)),
            lambda: pm.ZeroSumNormal(next(self.names), self.generate_positive(1, depth)[0], shape=3)[
                self.draw_indices(3, n)
            ],
            lambda: pm.GaussianRandomWalk(
                next(self.names), 0.1, self.generate_positive(1, depth)[0], init_dist=pm.Normal.dist(), shape=3
            )[self.draw_indices(3, n)],
            lambda: self.generate_reindexed(self.generate_real, n, depth),
            lambda: self.generate_reindexed(self.generate_real, n, depth),
        )

    def generate_positive(self, n, depth):
        def generate_rate():
            return (
                self.generate_positive(n, depth - 1) if depth >= 0 and self.rng.random() < 0.3 else self.draw_constant()
            )

        if depth <= 0:
            return self.generate_variable(
                "positive",
                n,
                lambda: (pm.Gamma, {"alpha": 2 + generate_rate(), "beta": 2 * generate_rate()}),
                lambda: (pm.InverseGamma, {"alpha": 4, "beta": 3 * generate_rate()}),
                lambda: (pm.HalfNormal, {"sigma": generate_rate()}),
                lambda: (pm.Exponential, {"lam": generate_rate()}),
                lambda: (pm.LogNormal, {"mu": 0.2, "sigma": 0.5}),
                lambda: (pm.Uniform, {"lower": 0.3, "upper": 1 + generate_rate()}),
            )
        depth -= 1
        return self.call_random(
            lambda: self.draw_constant(n) * self.generate_positive(n, depth),
            lambda: self.generate_positive(n, depth) ** self.rng.choice([-1, -0.5, 0.5, 2]),
            lambda: self.generate_positive(n, depth) * self.generate_positive(n, depth),
            lambda: (
                self.generate_positive(n, depth)
                + self.call_random(self.draw_constant, lambda: self.generate_positive(n, depth))
            ),
            lambda: pt.exp(0.3 * self.generate_real(n, depth)),
            lambda: pt.sqrt(self.generate_real(n, depth) ** 2 + 1),
            lambda: 2 * self.generate_probability(n, depth),
            lambda: self.generate_reindexed(self.generate_positive, n, depth),
        )

    def generate_probability(self, n, depth):
        if depth < 0:
            return self.draw_constant(n) / 3
        if depth == 0:
            return self.generate_variable(
                "probability",
                n,
                lambda: (pm.Beta, {"alpha": 2.5, "beta": 1 + self.draw_constant()}),
                lambda: (pm.Beta, {"alpha": 1 + self.generate_positive(n, -1), "beta": 2}),
                lambda: (pm.Uniform, {}),
            )
        depth -= 1
        return self.call_random(
            lambda: 1 - self.generate_probability(n, depth),
            lambda: self.generate_probability(n, depth) * self.generate_probability(n, depth - 1),
            lambda: pt.sigmoid(0.5 * self.generate_real(n, depth)),
            lambda: pm.math.invprobit(0.2 * self.generate_real(n, depth)),
            lambda: pm.Dirichlet(next(self.names), 1 + self.draw_constant(3))[self.draw_indices(3, n)],
            lambda: self.generate_reindexed(self.generate_probability, n, depth),
        )

    def add_outcome(self):
        name, n, depth = next(self.names), int(self.rng.choice([1, 4, 20])), self.rng.integers(3)
        reals, counts, inner_size = (
            self.rng.normal(0, 1.5, n),
            self.rng.integers(4, size=n),
            min(n, int(self.rng.choice([4, 18]))),
        )
        indices = self.draw_indices(inner_size, n) if inner_size < n else slice(None)

        def generate_real():
            return self.generate_real(inner_size, depth)[indices]

        def generate_positive():
            return self.generate_positive(inner_size, depth)[indices]

        def generate_scale():
            return self.call_random(self.draw_constant, lambda: self.generate_positive(1, 0)[0], generate_positive)

        self.call_random(
            lambda: pm.Normal(name, generate_real(), generate_scale(), observed=reals),
            lambda: pm.Normal(name, generate_real(), tau=generate_scale(), observed=reals),
            lambda: pm.LogNormal(name, generate_real(), generate_scale(), observed=np.exp(reals)),
            lambda: pm.StudentT(name, nu=3, mu=generate_real(), sigma=generate_scale(), observed=reals),
            lambda: pm.Laplace(name, generate_real(), generate_scale(), observed=reals),
            lambda: pm.Censored(
                name, pm.Normal.dist(generate_real(), generate_scale()), None, 1, observed=np.minimum(reals, 1)
            ),
            lambda: pm.Poisson(name, generate_positive(), observed=counts),
            lambda: pm.Gamma(name, generate_scale(), generate_positive(), observed=np.exp(reals)),
            lambda: pm.Binomial(name, 3, self.generate_probability(inner_size, depth)[indices], observed=counts),
            lambda: pm.Bernoulli(name, logit_p=generate_real(), observed=counts > 1),
            lambda: pm.NegativeBinomial(
                name, mu=pt.exp(0.5 * generate_real()), alpha=generate_scale(), observed=counts
            ),
            lambda: pm.Normal(
                name, generate_real(), generate_scale(), observed=np.ma.masked_array(reals, np.arange(n) == 1)
            ),
            lambda: pm.Poisson(name, generate_positive(), observed=np.ma.masked_array(counts, np.arange(n) == 1)),
            lambda: pm.ZeroInflatedPoisson(
                name, self.generate_probability(1, depth)[0], generate_positive(), observed=counts
            ),
            lambda: pm.NormalMixture(
                name, [0.3, 0.7], self.generate_real(2, depth), self.generate_positive(2, 0), observed=reals[:4]
            ),
            lambda: pm.MvNormal(
                name, generate_real(), self.generate_positive(1, depth)[0] * (np.eye(n) + 0.5), observed=reals
            ),
            lambda: pm.Potential(name, -(generate_real() ** 2) * generate_scale()),
        )


def build_random_model(seed):
    grammar = Grammar(seed)
    with pm.Model() as model:
        for _ in range(grammar.rng.integers(1, 3)):
            grammar.add_outcome()
    return model


def check_random_model(seed):
    model = build_random_model(seed)
    assert_same_density(model, lambda graph: compress_rows(center_variables(graph, list(graph.free_variables))))
    pg.verify(pg.Gibbs(model.free_RVs, model=model), sweeps=3)
    pg.verify(pg.Gibbs(model.free_RVs[seed % 2 :: 2] or model.free_RVs, model=model), sweeps=2)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("seed", range(15))
def test_random_model_matches_density_and_verifies(seed):
    check_random_model(seed)
