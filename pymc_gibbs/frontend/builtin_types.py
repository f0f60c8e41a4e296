"""Identifies PyMC's and PyTensor's own Ops, distributions and transforms by type. Any class can reuse a name."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from pymc.logprob.abstract import _logccdf, _logcdf, _logprob
from pytensor.tensor.random.op import RandomVariable

_TRANSFORM_METHODS = ("forward", "backward", "log_jac_det", "get_a_and_b")


def is_builtin_class(cls: type) -> bool:
    """Return whether PyMC or PyTensor defines `cls` at module level, unlike the class of a `CustomDist`."""
    return _is_in_library(cls) and getattr(sys.modules[cls.__module__], cls.__name__, None) is cls


def find_builtin_op_type(op: Any) -> type | None:
    """Return the built-in type whose density and CDFs PyMC uses for `op`, or None if any of them is the user's."""
    builtin = next(filter(is_builtin_class, type(op).__mro__))
    if builtin is not type(op) and (builtin is RandomVariable or not issubclass(builtin, RandomVariable)):
        return None  # the density of a symbolic distribution can depend on its inner graph
    for generic in (_logprob, _logcdf, _logccdf):
        implementation = generic.dispatch(type(op))
        if implementation is not generic.dispatch(builtin) or not _is_builtin_implementation(implementation, builtin):
            return None
    is_defined = _logprob.dispatch(builtin) is not _logprob.dispatch(object) or getattr(op, "inline_logprob", False)
    return builtin if is_defined else None


def is_markov_chain(op: Any) -> bool:
    """Return whether `op` is that of pymc-extras' `DiscreteMarkovChain`, whose first input is the transition table."""
    return type(op).__name__ == "DiscreteMarkovChainRV" and type(op).__module__.startswith("pymc_extras.")


def is_logp_resized(op: Any) -> bool:
    """Return whether PyMC broadcasts the log density of `op` to its `size`, as for a `Distribution.logp` method."""
    return _find_class_method(_logprob.dispatch(type(op))) is not None


def get_transform_name(transform: Any) -> str | None:
    """Return the name of the built-in class whose methods `transform` uses, or None if it overrides one."""
    builtin = next(filter(is_builtin_class, type(transform).__mro__), None)
    if builtin is None:
        return None
    for name in _TRANSFORM_METHODS:
        if inspect.getattr_static(transform, name, None) is not inspect.getattr_static(builtin, name, None):
            return None
    return builtin.__name__


def _is_in_library(definition: Any) -> bool:
    return (getattr(definition, "__module__", None) or "").partition(".")[0] in ("pymc", "pytensor")


def _is_builtin_implementation(implementation: Callable[..., Any], op_type: type) -> bool:
    """Return whether the library defined `implementation` for `op_type`.

    A user's `Distribution` that shares a built-in `rv_op` replaces the implementation for that type itself.
    """
    method = _find_class_method(implementation)
    if method is None or not _is_in_library(method):
        return _is_in_library(method or implementation)
    owner = getattr(sys.modules[method.__module__], method.__qualname__.partition(".")[0], None)
    return issubclass(op_type, getattr(owner, "rv_type", None) or ())


def _find_class_method(implementation: Callable[..., Any]) -> Any:
    """Return the method of a `Distribution` that its metaclass wrapped in `implementation`, if there is one."""
    if not (inspect.isfunction(implementation) and implementation.__qualname__.startswith("DistributionMeta.")):
        return None
    cells = zip(implementation.__code__.co_freevars, implementation.__closure__ or (), strict=True)
    return next(cell.cell_contents for name, cell in cells if name.startswith("class_"))
