"""Initial values of discrete variables: dispersed, and feasible where PyMC's default is not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_gibbs as pg
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.pymc_model import compile_log_density
from pymc_gibbs.runtime.initialization import create_chain_inits


def draw_initial_points(model, initvals=None, count=8):
    logp, inits = (
        compile_log_density(model),
        create_chain_inits(Lowering(model), initvals, np.random.default_rng(0).spawn(count)),
    )
    return [init.find_jittered_point(init.create_generator(), lambda x: np.isfinite(logp(x))) for init in inits]


def add_survival():
    alive, captures = np.ones(30), np.random.default_rng(0).random((8, 30)) < 0.2
    for t, captured in enumerate(captures):
        alive = pm.Bernoulli(f"z{t}" if t < 7 else "z", 0.4 * alive)
        pm.Bernoulli(f"y{t}", 0.6 * alive, observed=captured)


def add_margins():
    z = pm.Multinomial("z", [40, 25, 300], [0.2, 0.5, 0.3])
    pm.DiracDelta("y", z.sum(0), observed=[200, 5, 160])


def add_nested_counts():
    z = pm.Binomial("z", pm.Poisson("n", 3, shape=2), 0.5)
    pm.Binomial("y", z, pm.Beta("p", 2, 3), observed=[[900, 2], [800, 40]])


def add_ordered_path():
    z = pm.Categorical("z", [0.2, 0.5, 0.3], shape=20)
    pm.Potential("transitions", pt.log(pt.constant(np.roll(np.eye(3), 1, 1) + np.eye(3))[z[:-1], z[1:]]).sum())
    pm.Bernoulli("y", pt.constant([0.0, 0.5, 1.0])[z[::5]], observed=[1, 0, 1, 0])


def add_inflated_count():
    pm.ZeroInflatedBinomial("y", 0.7, pm.Poisson("z", 2, shape=3), 0.4, observed=[0, 9, 30])


@pytest.mark.parametrize(
    "add_variables", [add_survival, add_margins, add_nested_counts, add_ordered_path, add_inflated_count]
)
def test_feasible_points_are_found_and_differ(add_variables):
    with pm.Model() as model:
        add_variables()
    points = draw_initial_points(model)
    assert None not in points
    assert len({point["z"].tobytes() for point in points}) > 2


def test_only_unspecified_variables_are_dispersed():
    with pm.Model() as model:
        pm.Bernoulli("flag", 0.01)
        pm.Poisson("count", 100)
        pm.Poisson("in_model", 100, initval=7)
        pm.Poisson("in_call", 100)
    points = draw_initial_points(model, {"in_call": 9}, 30)
    values = {name: {int(point[name]) for point in points} for name in points[0]}
    assert (values["flag"], values["in_model"], values["in_call"]) == ({0, 1}, {7}, {9})
    assert 49 <= min(values["count"]) < 75 and 125 < max(values["count"]) <= 151


def test_error_names_observation_in_conflict():
    with pm.Model() as model:
        alive = pm.Bernoulli("alive", 0.3)
        pm.Bernoulli("seen", 0.5 * alive, observed=[1, 1])
        pm.Binomial("offspring", pm.Binomial("eggs", 5 * alive, 0.5), 0.5, observed=6)
    with pytest.raises(pg.InvalidModelError, match="`offspring` is impossible"):
        pg.sample(5, tune=0, chains=1, random_seed=1, quiet=True, model=model)
