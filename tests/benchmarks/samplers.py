"""Each sampler maps a case and a seed to the scored variables' draws and the seconds of warm-up and sampling."""

import time
from contextlib import suppress

import numpy as np
import pymc as pm

TUNE_COUNT, CHAIN_COUNT = 400, 2  # nutpie keeps its own default tuning lengths


def build_options(case, seed):
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    return {"draws": case.draws, "tune": TUNE_COUNT, "chains": CHAIN_COUNT, "cores": 1, "random_seed": seed, **quiet}


def get_scored_draws(idata, case):
    return {name: idata.posterior[name].values for name in case.scored_variables}


def get_draws_and_seconds(idata, case):
    return get_scored_draws(idata, case), idata.posterior.attrs["sampling_time"]


def run_gibbs_step(case, seed):
    import pymc_gibbs as pg

    with case.model:
        return get_draws_and_seconds(pm.sample(step=pg.Gibbs(), **build_options(case, seed)), case)


def run_named_steps(case, seed):
    """Assign each variable to the first named step that accepts it, and the rest to one sweep of `Gibbs`."""
    import pymc_gibbs as pg

    steps, unassigned = [], list(case.model.free_RVs)
    with case.model:
        for step_class in (pg.DiscreteGibbs, pg.GaussianGibbs, pg.BetaBinomialGibbs, pg.GammaGibbs, pg.DirichletGibbs):
            accepted = []
            for rv in unassigned:
                with suppress(pg.NotConjugateError):
                    step_class([rv])
                    accepted.append(rv)
            steps += [step_class(accepted)] if accepted else []
            unassigned = [rv for rv in unassigned if rv not in accepted]
        steps += [pg.Gibbs(unassigned, sweeps=1)] if unassigned else []
        return get_draws_and_seconds(pm.sample(step=steps, **build_options(case, seed)), case)


def run_gibbs_sample(case, seed):
    import pymc_gibbs as pg

    return get_draws_and_seconds(pg.sample(model=case.model, **build_options(case, seed)), case)


def run_pymc_steps(case, seed):
    return get_draws_and_seconds(
        pm.sample(model=case.nuts_model or case.model, nuts_sampler="pymc", **build_options(case, seed)), case
    )


def run_pymc_default(case, seed):
    """Run `pm.sample` with its default samplers, which include nutpie if it is installed and supports the model."""
    return get_draws_and_seconds(pm.sample(model=case.model, **build_options(case, seed)), case)


def run_nutpie(case, seed, **settings):
    import nutpie

    compiled = nutpie.compile_pymc_model(case.nuts_model or case.model)
    start = time.perf_counter()
    idata = nutpie.sample(
        compiled,
        draws=case.draws,
        chains=CHAIN_COUNT,
        cores=1,
        seed=seed,
        progress_bar=False,
        save_warmup=False,
        **settings,
    )
    return get_scored_draws(idata, case), time.perf_counter() - start


def run_nutpie_low_rank(case, seed):
    return run_nutpie(case, seed, adaptation="low_rank")


def run_jags(case, seed):
    import pyjags

    for module in ("basemod", "bugs", "glm"):  # the last one loaded takes priority in sampler assignment
        pyjags.load_module(module)
    inits = [{".RNG.name": "base::Mersenne-Twister", ".RNG.seed": CHAIN_COUNT * seed + k} for k in range(CHAIN_COUNT)]
    code = f"model {{\n{case.bugs}\n}}"
    model = pyjags.Model(code=code, data=case.data, init=inits, chains=CHAIN_COUNT, adapt=0, progress_bar=False)
    start = time.perf_counter()
    model.adapt(TUNE_COUNT)
    draws = model.sample(case.draws, vars=case.scored_variables)
    seconds = time.perf_counter() - start
    return {name: np.moveaxis(value, (-1, -2), (0, 1)) for name, value in draws.items()}, seconds


SAMPLERS = {
    "nutpie": run_nutpie,
    "lowrank": run_nutpie_low_rank,
    "jags": run_jags,
    "pymc": run_pymc_steps,
    "plain": run_pymc_default,
    "step": run_gibbs_step,
    "named": run_named_steps,
    "driver": run_gibbs_sample,
}
