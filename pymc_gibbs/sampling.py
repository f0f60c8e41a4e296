"""`sample`: the same sweep as `Gibbs`, with whole chains in compiled code."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
import pymc as pm
from pymc.stats.convergence import log_warnings, run_convergence_checks
from pymc.step_methods.compound import CompoundStep, flatten_steps
from pymc.util import get_random_generator
from rich.progress import MofNCompleteColumn, Progress
from xarray import DataTree

from pymc_gibbs.errors import ChainError, InvalidModelError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.planner import schedule as planning
from pymc_gibbs.routing import choose_route
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules
from pymc_gibbs.runtime.execution import ChainJob, RunResult, initialize_chain, limit_blas_threads, run_chains
from pymc_gibbs.runtime.guard import DensityGuard, Mismatch
from pymc_gibbs.runtime.initialization import convert_to_initvals, create_chain_inits, has_named_dims
from pymc_gibbs.runtime.keywords import adapt_to_steps, collect_nuts_settings, validate_keywords
from pymc_gibbs.runtime.trace import check_trace_size, to_datatree, translate_recorded_values
from pymc_gibbs.steps import CompiledStep, Gibbs

_log = logging.getLogger("pymc").getChild("gibbs")
_MAX_CHECKED_DRAWS = 8


def sample(
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: Any = True,
    quiet: bool = False,
    step: Any = None,
    var_names: Sequence[str] | None = None,
    initvals: Any = None,
    discard_tuned_samples: bool = True,
    compute_convergence_checks: bool = True,
    idata_kwargs: dict[str, Any] | None = None,
    model: Any = None,
    executor: Executor | None = None,
    **kwargs: Any,
) -> DataTree:
    """Draw from the posterior, with the keywords and the result of `pm.sample`.

    Chains run on threads, from dispersed initial points except where `initvals` are given. Ctrl-C returns the draws so
    far. The call is delegated to `pm.sample`, with a line in the log, if the density has no compiled form or disagrees
    with PyMC's, if a keyword such as `trace` or `callback` needs PyMC's loop, or if `nuts_sampler` names the sampler
    for a model whose plan is NUTS.

    Parameters
    ----------
    draws, tune, chains, cores, random_seed, progressbar, quiet, var_names, initvals, model
        As in `pm.sample`. `cores` is the number of threads.
    discard_tuned_samples, compute_convergence_checks, idata_kwargs
        As in `pm.sample`.
    step : step or list of steps, optional
        By default `Gibbs()`.
    executor : concurrent.futures.Executor, optional
        Runs each chain as a task, with the same draws for the same seed.
    **kwargs
        Any other keyword of `pm.sample`.

    Returns
    -------
    DataTree

    Raises
    ------
    InvalidModelError
        If the model, its data or `initvals` are not valid, or the trace would not fit in this machine's memory.
    ChainError
        If some chains failed. It holds the trace of the others.
    """
    model, var_names = pm.modelcontext(model).root, [var_names] if isinstance(var_names, str) else var_names
    options = {
        "draws": draws, "tune": tune, "chains": chains, "cores": cores, "random_seed": random_seed,
        "progressbar": progressbar, "quiet": quiet, "var_names": var_names, "initvals": initvals, "model": model,
        "discard_tuned_samples": discard_tuned_samples, "compute_convergence_checks": compute_convergence_checks,
        "idata_kwargs": idata_kwargs, **kwargs,
    }  # fmt: skip
    draws, tune = _validate_count("draws", draws, 0), _validate_count("tune", 1000 if tune is None else tune, 0)
    if not draws and (discard_tuned_samples or not tune):
        raise ValueError("draws=0 leaves nothing to return, unless tune > 0 and discard_tuned_samples=False.")
    cores = _validate_count("cores", min(4, os.cpu_count() or 1) if cores is None else cores, 1)
    chains = _validate_count("chains", max(2, cores) if chains is None else chains, 1)

    steps = [] if step is None else flatten_steps(CompoundStep(_validate_steps(step, model)))
    lowering = Lowering(model)
    settings = collect_nuts_settings(options)
    specs = [
        StageSpec(s.find_schedule(lowering), s.requested_sweeps, {**settings, **s.nuts_settings})
        for s in steps
        if isinstance(s, CompiledStep)
    ]
    if not steps:
        specs = [StageSpec(planning.build_schedule(lowering.graph), None, settings)]
    schedules = [spec.schedule for spec in specs]
    tensors, dtypes = translate_recorded_values(
        lowering, var_names, (idata_kwargs or {}).get("include_transformed", False)
    )
    if kwargs.get("trace") is None:
        check_trace_size(tensors, chains * (draws + tune * (not discard_tuned_samples)))

    route = choose_route(model, schedules, steps, [name for name in dtypes if name not in tensors], options)

    def sample_in_pymc_loop(causes: Sequence[str], mismatch: Mismatch | None = None) -> DataTree:
        if mismatch is not None:
            action = "PyMC's own steps sample the model" if mismatch.in_density else "`pm.sample` records the trace"
            _log.warning(f"{action}, since {mismatch}.")
        if causes and executor is not None:
            raise ValueError(f"`executor` cannot be used, since {causes} can only go through `pm.sample`.")
        if mismatch is not None and mismatch.in_density:
            for rejected in (s for s in steps if isinstance(s, CompiledStep)):
                rejected.reject_plan(mismatch)
            loop_steps = steps
        else:
            loop_steps = steps or ([Gibbs(model=model, **cast(Any, settings))] if route.uses_plan else [])
        return _call_pymc_sample(lowering, loop_steps, options, chains)

    if route.message and not quiet:
        _log.info(route.message)
    if not route.is_compiled:
        return sample_in_pymc_loop(route.causes)

    validate_keywords(options, model)
    guard = DensityGuard(lowering, schedules, tensors)
    if mismatch := guard.check_dispersed_points():
        return sample_in_pymc_loop([mismatch.name], mismatch)
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    integers = {name for name in tensors if dtypes[name] == "int64"}
    compiled = compile_schedules(specs, tensors, integers, lowering.translate.index_checks)
    job = ChainJob(compiled, tune, draws, not discard_tuned_samples, shapes, integers)
    job.compiled.tape.load_kernels()
    with limit_blas_threads():
        start_time = time.perf_counter()
        starts = create_chain_inits(lowering, initvals, get_random_generator(random_seed).spawn(chains))
        if not (initvals is None or isinstance(initvals, Mapping)):
            for start in starts:  # one chain's bad start should not wait for the others to finish
                initialize_chain(job.compiled, start)
        with _show_progress(bool(progressbar) and not quiet, chains * (tune + draws)) as report:
            outcome = run_chains(job, starts, cores, executor, report)

    idata = to_datatree(job, outcome, dtypes, model, idata_kwargs or {})
    seconds = time.perf_counter() - start_time
    for group in idata.children.values() if idata is not None else ():
        if "tuning_steps" in group.attrs:
            group.attrs["sampling_time"] = seconds
    if mismatch := guard.check_draws(outcome.points[:_MAX_CHECKED_DRAWS]):
        return sample_in_pymc_loop([mismatch.name], mismatch)
    if outcome.errors:
        raise _create_chain_error(outcome, idata) from next(iter(outcome.errors.values()))
    if idata is None:
        raise KeyboardInterrupt("Stopped before the first draw.")
    if not quiet and "posterior" in idata.children:
        sizes = idata["posterior"].sizes
        _log.info(f"Gibbs sampling of {sizes['chain']} chains of {sizes['draw']:,} draws took {seconds:.3g} seconds.")
        if compute_convergence_checks:
            _check_convergence(idata, model)
    return idata


def _call_pymc_sample(lowering: Lowering, steps: list[Any], options: dict[str, Any], chain_count: int) -> DataTree:
    model = lowering.model
    if any(isinstance(step, CompiledStep) for step in steps):
        validate_keywords(options, model)
        rngs = get_random_generator(options["random_seed"]).spawn(chain_count)
        starts = create_chain_inits(lowering, options["initvals"], rngs)
        if not any(map(has_named_dims, model.free_RVs)):  # PyMC takes no initvals for `pymc.dims`
            options = options | {"chains": chain_count, "initvals": convert_to_initvals(model, starts)}
        options = adapt_to_steps(options, model, steps)
    return pm.sample(step=steps or None, **options)


def _validate_count(name: str, count: Any, minimum: int) -> int:
    if not isinstance(count, int | np.integer) or count < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {count!r}.")
    return int(count)


def _validate_steps(step: Any, model: Any) -> list[Any]:
    steps = list(step) if isinstance(step, Sequence) else [step]
    for outer in steps:
        if isinstance(outer, type) or not hasattr(outer, "stats_dtypes"):
            raise TypeError(f"step must be a step, such as `Gibbs()`, or a list of steps, not {outer!r}.")
        for inner in flatten_steps(outer):
            if isinstance(inner, CompiledStep) and inner.model is not model:
                raise InvalidModelError(f"The step for `{inner.vars[0].name}` was built for another model.")
    return steps


@contextmanager
def _show_progress(is_visible: bool, total: int) -> Iterator[Callable[[list[int]], None]]:
    if not is_visible:
        yield lambda iterations: None
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as bar:
        task = bar.add_task("Gibbs sampling", total=total)
        yield lambda iterations: bar.update(task, completed=sum(iterations))


def _check_convergence(idata: DataTree, model: Any) -> None:
    """Run PyMC's convergence checks on the free variables, except those with no elements, which it rejects."""
    posterior = idata["posterior"].to_dataset()
    names = [rv.name for rv in model.free_RVs if rv.name in posterior and posterior[rv.name].size]
    with suppress(KeyboardInterrupt):  # they can take longer than the sampling, whose draws must not be lost
        if names:
            groups = {"posterior": posterior[names], "sample_stats": idata["sample_stats"].to_dataset()}
            log_warnings(run_convergence_checks(DataTree.from_dict(groups), model))


def _create_chain_error(outcome: RunResult, finished: DataTree | None) -> Exception:
    chains, first = list(outcome.errors), next(iter(outcome.errors.values()))
    if finished is None and isinstance(first, InvalidModelError):
        return InvalidModelError(str(first))
    finished_note = " The finished chains are in this error's `finished`." if finished is not None else ""
    chain_names = f"Chain{'s' * (len(chains) > 1)} {', '.join(map(str, chains))}"
    return ChainError(f"{chain_names} failed: {first!r}.{finished_note}", chains, finished)
