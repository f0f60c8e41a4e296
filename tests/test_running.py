"""Chains on threads and executors: keyboard interrupts and worker failures."""

import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_gibbs as pg
from pymc_gibbs import sampling
from pymc_gibbs.runtime import execution
from tests.workflow import (
    build_python_op_model,
    build_regression_model,
    has_same_draws,
    run_gibbs_on_all_variables,
    run_gibbs_sample,
)


@pytest.fixture(autouse=True)
def install_sigint_handler():
    """Make SIGINT raise KeyboardInterrupt. Python does not if it inherits an ignored SIGINT, as in a background job."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def send_sigint():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture
def interrupt_after(monkeypatch):
    """Return a function that schedules SIGINT for when a chain has completed `iteration_count` iterations."""

    def schedule_interrupt(iteration_count):
        run_chains, signals_sent = execution.run_chains, []

        def report_progress(completed_counts):
            if max(completed_counts) >= iteration_count and not signals_sent:
                signals_sent.append(True)
                send_sigint()

        monkeypatch.setattr(sampling, "run_chains", lambda *arguments: run_chains(*arguments[:-1], report_progress))

    return schedule_interrupt


def run_long_sample(model, **options):
    """Sample with settings that take hours unless interrupted."""
    return run_gibbs_sample(
        model, step=pg.Gibbs(sweeps=10_000, model=model), var_names=["b"], **{"draws": 10**6} | options
    )


def test_interrupt_returns_completed_draws(interrupt_after):
    model = build_regression_model()
    interrupt_after(5)
    interrupted = run_long_sample(model, tune=2, chains=3, cores=1)
    chains, draws = interrupted.posterior["b"].shape
    assert chains == 1 and 3 <= draws < 10**6
    interrupt_after(np.inf)
    assert has_same_draws(interrupted, run_long_sample(model, tune=2, chains=1, draws=draws))


def test_interrupt_is_prompt_when_cost_is_underestimated(interrupt_after):
    def compute_slow_tanh(b):
        time.sleep(0.01)
        return np.tanh(b)

    interrupt_after(1)
    assert (
        run_gibbs_on_all_variables(
            build_python_op_model(compute_slow_tanh), tune=0, chains=1, draws=10**6
        ).posterior.sizes["draw"]
        < 50
    )


def test_interrupt_during_tuning_returns_saved_warmup(interrupt_after):
    interrupt_after(3)
    interrupted = run_long_sample(build_regression_model(), tune=10**6, discard_tuned_samples=False)
    assert "posterior" not in interrupted.children
    assert 3 <= np.unique(interrupted.warmup_posterior["b"]).size == interrupted.warmup_posterior["b"].size


def test_interrupt_before_first_draw_propagates(interrupt_after):
    interrupt_after(1)
    with pytest.raises(KeyboardInterrupt, match="before the first draw"):
        run_long_sample(build_regression_model(), tune=10**6)


def test_interrupt_during_convergence_checks_returns_draws(monkeypatch):
    monkeypatch.setattr(sampling, "run_convergence_checks", lambda *_: signal.raise_signal(signal.SIGINT))
    model = build_regression_model()
    assert has_same_draws(run_gibbs_sample(model, compute_convergence_checks=True), run_gibbs_sample(model))


class FaultInjectingExecutor(Executor):
    """Runs tasks synchronously, except the task with index `chain`, whose future is passed to `inject_fault`."""

    def __init__(self, chain, inject_fault):
        self.chain, self.inject_fault, self.count = chain, inject_fault, itertools.count()

    def submit(self, function, *arguments):
        future = Future()
        if next(self.count) == self.chain:
            self.inject_fault(future)
        else:
            future.set_result(function(*arguments))
        return future


def assert_contains_chains(idata, model, chains):
    expected = run_gibbs_on_all_variables(model, chains=3).posterior.to_dataset()
    assert idata.posterior.to_dataset().equals(expected.sel(chain=chains))


def test_interrupt_returns_chains_finished_by_executor(interrupt_after):
    model, pending = build_regression_model(), []
    interrupt_after(0)
    interrupted = run_gibbs_on_all_variables(model, chains=3, executor=FaultInjectingExecutor(0, pending.append))
    interrupt_after(np.inf)
    assert_contains_chains(interrupted, model, [1, 2])
    assert pending[0].cancelled()


def reject_submission(future):
    raise RuntimeError("cannot schedule new futures after shutdown")


@pytest.mark.parametrize(
    "inject_fault", [lambda future: future.set_exception(MemoryError("full")), Future.cancel, reject_submission]
)
def test_task_failure_reports_chain_and_preserves_other_chains(inject_fault):
    model = build_regression_model()
    with pytest.raises(pg.ChainError, match=r"Chain 1 failed.*`finished`") as error_info:
        run_gibbs_on_all_variables(model, chains=3, executor=FaultInjectingExecutor(1, inject_fault))
    error = pickle.loads(pickle.dumps(error_info.value))
    assert error.chains == [1]
    assert_contains_chains(error.finished, model, [0, 2])


def test_thread_failure_preserves_other_chains():
    failing_values = []

    def compute_tanh_or_fail(b):
        if b in failing_values:
            raise OSError("the solver crashed")
        return np.tanh(b)

    model = build_python_op_model(compute_tanh_or_fail)
    failing_values.append(run_gibbs_on_all_variables(model, chains=3).posterior["b"].values[1, 40])
    with pytest.raises(pg.ChainError, match=r"Chain 1 failed.*the solver crashed") as error_info:
        run_gibbs_on_all_variables(model, chains=3, cores=2)
    failing_values.clear()
    assert isinstance(error_info.value.__cause__, OSError)
    assert_contains_chains(error_info.value.finished, model, [0, 2])


def test_process_pool_gives_same_draws_and_reports_worker_exit():
    failing_values, parent_pid = [], os.getpid()

    def compute_tanh_or_fail(b):
        if b in failing_values and os.getpid() != parent_pid:
            os._exit(1)
        return np.tanh(b)

    model, regression_model = build_python_op_model(compute_tanh_or_fail), build_regression_model()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert has_same_draws(
            run_gibbs_on_all_variables(regression_model, executor=pool), run_gibbs_on_all_variables(regression_model)
        )
        failing_values.append(run_gibbs_on_all_variables(model, chains=3, executor=pool).posterior["b"].values[2, 40])
        with pytest.raises(pg.ChainError, match="Chain 2 failed: BrokenProcessPool") as error_info:
            run_gibbs_on_all_variables(model, chains=3, executor=pool)
    assert_contains_chains(error_info.value.finished, model, [0, 1])


def test_dask_cluster_gives_same_draws():
    model, options = build_regression_model(), {"chains": 3, "discard_tuned_samples": False, "initvals": {"b": 1.5}}
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **cluster_options) as cluster, Client(cluster) as client:
        remote_result = run_gibbs_sample(model, executor=client.get_executor(), **options)
    local_result = run_gibbs_sample(model, **options)
    assert has_same_draws(remote_result, local_result)
    assert remote_result.warmup_posterior.to_dataset().equals(local_result.warmup_posterior.to_dataset())


def test_executor_is_rejected_when_delegating_to_pymc():
    model = build_regression_model()
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match=r"`executor`.*'sigma'"):
        run_gibbs_sample(model, step=pg.GaussianGibbs(["a", "b"], model=model), executor=pool)


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_thread_limit_persists_until_last_run_ends():
    first, second = execution.limit_blas_threads(), execution.limit_blas_threads()
    with threadpool_limits(2):
        before = get_blas_thread_counts()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == before


def test_large_dense_block_draws_are_independent_of_cores():
    rng = np.random.default_rng(1)
    with pm.Model() as model:
        mu = rng.normal(size=(400, 300)) @ pm.Normal("b", 0.5, pm.HalfNormal("scale", 2), shape=300)
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=rng.normal(size=400))
    assert has_same_draws(run_gibbs_sample(model, draws=5, tune=5), run_gibbs_sample(model, draws=5, tune=5, cores=2))
