"""Joint draws of coupled discrete variables, and moves with those variables summed out."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_gibbs as pg
from pymc_gibbs import config
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import const
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.planner.schedule import build_schedule
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules
from pymc_gibbs.updates.base import collect_statistics
from pymc_gibbs.updates.discrete.buckets import eliminate_tables
from pymc_gibbs.updates.discrete.tables import Tabulator
from tests.statistics import (
    assert_correct_posterior,
    assert_geweke,
    assert_matches_distribution,
    build_verified_step,
    sample_chain,
)
from tests.updates.enumerated import assert_exact_marginals, enumerate_states

Y = np.array([-1.2, 0.3, 2.1, 1.7])
TRANSITIONS = np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.25, 0.0, 0.75]])


def build_random_network(seed):
    """Return a Bayesian network with zeros in its tables, its states, and their posterior probabilities."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(2, 4, 7)
    states = np.array(list(itertools.product(*map(range, counts))))
    probabilities, nodes = np.ones(len(states)), []
    with pm.Model() as model:
        for k, count in enumerate(counts):
            parents = rng.permutation(k)[: rng.integers(1, 4)]
            table = rng.gamma(2, size=(*counts[parents], count))
            table *= (table == table.max(-1, keepdims=True)) | (rng.random(table.shape) < rng.choice([0, 0.6]))
            table /= table.sum(-1, keepdims=True)
            probabilities *= table[(*states.T[parents], states[:, k])]
            observed = states[probabilities.argmax(), k] if k == len(counts) - 1 else None
            family, p = (pm.Bernoulli, table[..., 1]) if count == 2 else (pm.Categorical, table)
            nodes.append(family(f"x{k}", p=pt.constant(p)[tuple(nodes[j] for j in parents)], observed=observed))
    probabilities *= states[:, -1] == observed
    return model, states[:, :-1], probabilities / probabilities.sum()


@pytest.mark.parametrize("method", ["elimination", "Metropolis"])
@pytest.mark.parametrize("seed", range(4))
def test_random_network_has_exact_marginals(seed, method, monkeypatch):
    if method == "Metropolis":
        monkeypatch.setattr(config, "MAX_ELIMINATION_INDICES", 0)
    model, states, probabilities = build_random_network(seed)
    step = pg.Gibbs(model.free_RVs, sweeps=3, model=model)
    assert method in str(step.plan)
    draws = sample_chain(model, step, 8000)
    assert_exact_marginals([draws[rv.name] for rv in model.free_RVs], states, probabilities)


def build_or_gate():
    with pm.Model() as model:
        a, b = pm.Bernoulli("a", 0.05), pm.Bernoulli("b", 0.1)
        either = pm.Bernoulli("either", pt.constant([[0.0, 1], [1, 1]])[a, b])
        pm.Bernoulli("alarm", pt.constant([0.05, 0.95])[either], observed=1)
    return model


def test_comparison_detects_reducible_single_site_draws():
    model = build_or_gate()
    expected = enumerate_states(model, dict.fromkeys(["a", "b", "either"], range(2)))
    assert_exact_marginals(sample_chain(model, build_verified_step(model)).values(), *expected)
    with pytest.raises(AssertionError):
        assert_exact_marginals(sample_chain(model, pg.DiscreteGibbs(model.free_RVs, model=model)).values(), *expected)


def add_chain(transitions=TRANSITIONS, length=4):
    z = pm.Categorical("z", [0.5, 0.2, 0.3], shape=length)
    pm.Potential("transitions", pt.log(pt.as_tensor(transitions)[z[:-1], z[1:]]).sum())
    return z


def add_ring():
    z = pm.Bernoulli("z", [0.3, 0.6, 1.0, 0.5, 0.2, 0.7])
    pm.Potential("ties", 0.9 * pt.eq(z, pt.roll(z, 1)))


def add_lookup():
    z = pm.Bernoulli("z", 0.4, shape=3)
    p = pt.switch(z[:2, None], pt.constant([0.3, 0.0, 0.7]), pt.constant([0.2, 0.8, 0.0]))
    pm.Normal("y", pm.Categorical("c", p) + z[2], 1.3, observed=Y[2:])


def add_switch_points():
    first, t = pm.DiscreteUniform("z", -1, 4), np.arange(4)
    second = pm.DiscreteUniform("c", first, 4)
    pm.Normal("y", pt.switch(t < second, pt.switch(t < first, -1, 0.5), 2), 1.3, observed=Y)


def add_maximum():
    z = pm.Bernoulli("z", [0.1, 0.3, 0.2])
    pm.Normal("y", 2 * pm.Bernoulli("c", z.max()) + z.cumsum(), 1.3, observed=Y[1:])


NETWORKS = {
    "chain": (lambda: pm.Normal("y", add_chain(), 1.3, observed=Y), {"z": range(3)}),
    "ring": (add_ring, {"z": range(2)}),
    "probabilities computed from parents": (add_lookup, {"z": range(2), "c": range(3)}),
    "ordered switch points": (add_switch_points, dict.fromkeys("zc", range(-1, 5))),
    "operators without a rule": (add_maximum, dict.fromkeys("zc", range(2))),
    "Multinomial": (
        lambda: pm.Poisson("y", 0.5 + pm.Multinomial("z", 4, [0.2, 0.5, 0.3]), observed=[3, 0, 1]),
        {"z": range(5)},
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_joint_draw_matches_enumeration(name):
    add_variables, supports = NETWORKS[name]
    with pm.Model() as model:
        add_variables()
    draws = sample_chain(model, build_verified_step(model, {"z": "exact"}, "elimination"), 10_000)
    assert_exact_marginals([draws[key] for key in supports], *enumerate_states(model, supports))


def compute_log_normalizer(model, **values):
    """Return the log of the sum over `z` of the terms that depend on it, at `values` of the other variables."""
    graph = Lowering(model).graph
    (z,) = graph.get_state_variables(["z"])
    weights = collect_statistics(graph.get_dependent_factors([z]), [z]).weights
    result = eliminate_tables(Tabulator({z: range(3)}, np.inf).tabulate_sum(weights), 1e7)
    substitute = create_substitution({graph.free_variables[name].natural: const(x) for name, x in values.items()})
    return substitute(result.log_normalizer).value.item()


@pytest.mark.parametrize(
    ("length", "scale", "transitions"),
    [(25_000, 1.3, TRANSITIONS), (400, 1.3, np.triu(TRANSITIONS)), (50, 0.01, TRANSITIONS)],
    ids=["long", "a message underflows and later dominates", "a table underflows"],
)
def test_log_normalizer_matches_forward_algorithm(length, scale, transitions):
    y = np.random.default_rng(0).normal(np.repeat([6, -6], length // 2), 2)
    with pm.Model() as model:
        pm.Potential("y", -0.5 * ((y - add_chain(transitions, length)) / pm.HalfNormal("s")) ** 2)
    emissions = np.log([0.5, 0.2, 0.3]) - 0.5 * ((y[:, None] - np.arange(3)) / scale) ** 2
    with np.errstate(divide="ignore"):
        forward, log_transitions = emissions[0], np.log(transitions)
    for emission in emissions[1:]:
        forward = emission + np.logaddexp.reduce(forward[:, None] + log_transitions)
    assert compute_log_normalizer(model, s=scale) == pytest.approx(special.logsumexp(forward), rel=1e-11)


def test_draw_from_log_messages_matches_enumeration():
    with pm.Model() as model:
        z = add_chain(np.eye(3))
        pm.Potential("tilts", (np.array([900, -450, 0.4, -450]) * z).sum())
    draws = sample_chain(model, build_verified_step(model), 10_000)
    assert_exact_marginals([draws["z"]], *enumerate_states(model, {"z": range(3)}))


def test_sweep_cost_is_linear_in_chain_length():
    def compute_cost(length):
        with pm.Model() as model:
            z = add_chain(pm.Dirichlet("p", 1 + np.eye(3)), length)
            pm.Normal("y", pm.Normal("mu", shape=3)[z], 1.3, observed=np.linspace(0, 2, length))
        schedule = build_schedule(Lowering(model).graph)
        assert schedule.updates[0].is_joint and schedule.updates[0].collapsed
        return compile_schedules([StageSpec(schedule, 1)]).stages[0].sweeps.sweep.cost

    assert compute_cost(30_000) < 11 * compute_cost(3000)


def test_hidden_markov_parameters_move_with_states_summed_out():
    with pm.Model() as model:
        p, states = pm.Dirichlet("p", np.array([[3.0, 1.5], [1, 2]])), [pm.Categorical("z0", [0.3, 0.7])]
        for t in (1, 2):
            states.append(pm.Categorical(f"z{t}", p[states[-1]]))
        pm.Normal("y", pm.Normal("mu", [-1, 2], 0.8)[pt.stack(states)], pm.Gamma("s", 5, 4))
    assert_geweke(model, build_verified_step(model, None, "with z0, z1, z2 integrated out"), draws=30_000)


def test_discrete_markov_chain_of_pymc_extras():
    distributions = pytest.importorskip("pymc_extras.distributions")
    with pm.Model() as model:
        z = distributions.DiscreteMarkovChain(
            "z", P=TRANSITIONS, init_dist=pm.Categorical.dist([0.5, 0.2, 0.3]), shape=4
        )
        pm.Normal("y", z, 1.3, observed=Y)
    draws = sample_chain(model, build_verified_step(model, {"z": "exact"}, "elimination"), 10_000)
    assert_exact_marginals([draws["z"]], *enumerate_states(model, {"z": range(3)}))


def test_capture_recapture_starts_from_impossible_default():
    captures = np.array([[0, 0, 1], [1, 0, 0], [0, 0, 0]])
    with pm.Model() as model:
        survival, detection, alive = pm.Beta("survival", 2, 3), pm.Beta("detection", 3, 2), np.ones(3)
        for t in range(3):
            alive = pm.Bernoulli(f"alive{t}", survival * alive)
            pm.Bernoulli(f"y{t}", detection * alive, observed=captures[:, t])
    assert_correct_posterior(model, build_verified_step(model, None, "integrated out"), count=300_000, draws=8000)


def test_coupled_chains_that_are_too_wide_are_drawn_one_at_a_time():
    with pm.Model() as model:
        chains = [pm.Categorical(f"z{k}", np.ones(6) / 6, shape=20) for k in range(5)]
        for z in chains:
            pm.Potential(f"ties of {z.name}", 0.9 * pt.eq(z[1:], z[:-1]))
        pm.Normal("y", sum(chains), 1.3, observed=np.arange(20))
    assert str(build_verified_step(model).plan).count("elimination of width 1") == 5


TRIAL_COUNTS = {
    "finite": lambda: pm.DiscreteUniform("n", 1, 30),
    "repeated visits": lambda: pm.Poisson("n", pm.Gamma("rate", 4, 0.6), shape=(2, 1)),
    "thinned": lambda: pm.Poisson("n", pm.Gamma("rate", 4, 0.6) * np.array([[1, 0.5], [2, 1]])),
}


@pytest.mark.parametrize("name", TRIAL_COUNTS)
def test_rates_move_with_trial_counts_summed_out(name):
    with pm.Model() as model:
        pm.Binomial("y", TRIAL_COUNTS[name](), pm.Beta("p", 2, 3), observed=[[2, 1], [4, 3]])
    assert_correct_posterior(
        model, build_verified_step(model, None, "with n integrated out"), count=200_000, draws=8000
    )


def test_window_of_trial_counts_does_not_truncate_support(monkeypatch):
    monkeypatch.setattr(config, "TRIAL_WINDOW_RATIO", 3)
    monkeypatch.setattr(config, "MIN_TRIAL_WINDOW_WEIGHTS", 0)
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", pm.Gamma("rate", 4, 0.3)), pm.Beta("p", 2, 7), observed=[2, 1])
    assert_correct_posterior(model, build_verified_step(model, None, "values below 12"), count=100_000)


def test_certain_indicator_is_enumerated():
    with pm.Model() as model:
        pm.Bernoulli("z", [1.0, 0.3, 0.0])
    draws = sample_chain(model, pg.DiscreteGibbs("z", model=model))["z"]
    assert (draws[:, [0, 2]] == [1, 0]).all()
    assert_matches_distribution(draws[:, 1], stats.bernoulli(0.3))
