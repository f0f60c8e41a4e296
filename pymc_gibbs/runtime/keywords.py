"""Validates the keywords of `pm.sample` that a compiled run does not use, and forwards them when PyMC samples."""

import inspect
import multiprocessing
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import pymc as pm
from pymc.pytensorf import resolve_backend_compile_kwargs
from pymc.sampling.mcmc import NUTPIE_INSTALLED, assign_step_methods
from pymc.step_methods.hmc.base_hmc import BaseHMC

# Keywords that only the loop of `pm.sample` can honor, and their defaults.
_LOOP_DEFAULTS = {"trace": None, "callback": None, "return_inferencedata": True}
_MAX_DEPTH = 60  # of a NUTS tree, whose leaves are counted in an int64
_NUTS_SAMPLERS = (None, "pymc", "nutpie", "numpyro", "blackjax")
_PROGRESS_BARS = (True, False, "combined", "split", "combined+stats", "stats+combined", "split+stats", "stats+split")
_INIT_METHODS = (
    *("auto", "adapt_diag", "jitter+adapt_diag", "jitter+adapt_diag_grad", "advi+adapt_diag", "advi", "advi_map"),
    *("map", "jitter+map", "adapt_full", "jitter+adapt_full"),
)


def _get_parameter_names(*functions: Any) -> set[str]:
    parameters = [x for function in functions for x in inspect.signature(function).parameters.values()]
    return {x.name for x in parameters if x.kind is not x.VAR_KEYWORD}


_SAMPLE_KEYWORDS = _get_parameter_names(pm.sample)
_NUTS_OPTIONS = _get_parameter_names(pm.NUTS, BaseHMC)
_IDATA_OPTIONS = _get_parameter_names(pm.to_inference_data) - {"trace"}


def find_loop_keywords(options: Mapping[str, Any]) -> list[str]:
    """Return the keywords in `options` that require the sampling loop of `pm.sample`."""
    return [key for key, default in _LOOP_DEFAULTS.items() if options.get(key, default) is not default]


def validate_keywords(options: Mapping[str, Any], model: Any) -> None:
    """Raise for a keyword or a value that `pm.sample` would reject on `model`."""
    nuts_sampler, init = options.get("nuts_sampler"), options.get("init", "auto")
    _validate_choice("nuts_sampler", nuts_sampler, _NUTS_SAMPLERS)
    _validate_choice("init", init.lower() if isinstance(init, str) else init, _INIT_METHODS)
    if not options["quiet"]:
        _validate_choice("progressbar", options["progressbar"], _PROGRESS_BARS)
    if isinstance(context := options.get("mp_ctx"), str):
        _validate_choice("mp_ctx", context, multiprocessing.get_all_start_methods())
    if not isinstance(blas_cores := options.get("blas_cores"), int) and blas_cores not in (None, "auto"):
        raise ValueError(f"blas_cores must be an integer, 'auto' or None, not {blas_cores!r}.")
    resolve_backend_compile_kwargs(options.get("backend"), options.get("compile_kwargs"))
    _validate_keys("idata_kwargs", options["idata_kwargs"] or {}, _IDATA_OPTIONS)

    step_options = _collect_step_options(options)
    is_continuous = ["float" in rv.type.dtype for rv in model.free_RVs]
    step_names = {"nuts"} if any(is_continuous) else set()
    if step_options.keys() - step_names:
        step_names |= _find_step_names(model, [])
    if unknown_keys := sorted(step_options.keys() - step_names):
        raise ValueError(
            f"Invalid keywords {unknown_keys}: expected keywords of `pm.sample`, or the name of a step that PyMC "
            f"assigns to this model, {sorted(step_names)}."
        )
    top_level = sorted(_NUTS_OPTIONS.intersection(options) - _SAMPLE_KEYWORDS - {"target_accept"})
    if top_level and not (all(is_continuous) and nuts_sampler in (None, "pymc")):
        raise ValueError(f"Pass {top_level} in `nuts={{...}}`, unless PyMC's own NUTS can sample every variable.")
    nuts_options = step_options.get("nuts", {})
    if nuts_sampler == "pymc" or (nuts_sampler is None and not NUTPIE_INSTALLED):
        _validate_keys("nuts", nuts_options, _NUTS_OPTIONS)
    collect_nuts_settings(options)


def collect_nuts_settings(options: Mapping[str, Any]) -> dict[str, float]:
    """Return the settings of our NUTS update from the keywords of `pm.sample`. Raise ValueError if one is not valid."""
    nuts_options = _collect_step_options(options).get("nuts", {})
    target_accept = nuts_options.get("target_accept")
    max_treedepth = nuts_options.get("max_treedepth", nuts_options.get("maxdepth"))  # the second is nutpie's name
    if target_accept is not None and not (isinstance(target_accept, Real) and 0 < float(target_accept) < 1):
        raise ValueError(f"target_accept must be in (0, 1), not {target_accept!r}.")
    if max_treedepth is not None and not (isinstance(max_treedepth, Integral) and 0 < int(max_treedepth) <= _MAX_DEPTH):
        raise ValueError(f"max_treedepth must be an integer from 1 to {_MAX_DEPTH}, not {max_treedepth!r}.")
    settings: dict[str, Any] = {"target_accept": target_accept, "max_treedepth": max_treedepth}
    return {name: value for name, value in settings.items() if value is not None}


def adapt_to_steps(options: Mapping[str, Any], model: Any, steps: Sequence[Any]) -> dict[str, Any]:
    """Return `options` without the settings of the steps that `steps` replace, which `pm.sample` would reject."""
    step_options = _collect_step_options(options)
    step_names = _find_step_names(model, steps) if step_options else set()
    forwarded = _SAMPLE_KEYWORDS - {"nuts_sampler_kwargs"}
    if all(any(value in step.vars for step in steps) for value in model.continuous_value_vars):
        forwarded -= {"nuts_sampler"}
    return {key: value for key, value in options.items() if key in forwarded} | {
        name: settings for name, settings in step_options.items() if name in step_names
    }


def _collect_step_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of each step by its name, with every form of the NUTS settings merged under "nuts"."""
    step_options = {key: value for key, value in options.items() if key not in _SAMPLE_KEYWORDS}
    if options.get("nuts_sampler_kwargs") is not None:
        if "nuts" in step_options:
            raise ValueError("Cannot pass both `nuts_sampler_kwargs` and `nuts`. Use `nuts` only.")
        step_options["nuts"] = options["nuts_sampler_kwargs"]
    if "target_accept" in step_options and "target_accept" in step_options.get("nuts", {}):
        raise ValueError("`target_accept` was defined twice, as a keyword and in `nuts`.")
    if top_level := {key: step_options.pop(key) for key in _NUTS_OPTIONS.intersection(step_options)}:
        step_options["nuts"] = {**step_options.get("nuts", {}), **top_level}
    return step_options


def _find_step_names(model: Any, steps: Sequence[Any]) -> set[str]:
    """Return the names of the steps that PyMC assigns to the variables that `steps` leave."""
    return {step_class.name for step_class in assign_step_methods(model, list(steps))[1]}


def _validate_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def _validate_keys(name: str, settings: Mapping[str, Any], expected: Collection[str]) -> None:
    if unknown_keys := sorted(set(settings).difference(expected)):
        raise TypeError(f"{name} contains unknown keys {unknown_keys}; expected a subset of {sorted(expected)}.")
