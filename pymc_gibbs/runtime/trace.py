"""Selects the values that chains record, and converts their arrays to the `DataTree` that `pm.sample` would return."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import DataTreeConverter

from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.runtime.execution import STATISTICS, ChainJob, RunResult
from pymc_gibbs.version import __version__

# The attributes that ArviZ reads from a module. Importing the package itself here would be circular.
_LIBRARY: Any = SimpleNamespace(__name__="pymc_gibbs", __version__=__version__)
# The statistics that are 0 in a draw in which NUTS did not run. The others are NaN there.
_COUNT_DTYPES = {"diverging": bool, "reached_max_treedepth": bool, "n_steps": int, "tree_depth": int}


def translate_recorded_values(
    lowering: Lowering, var_names: Sequence[str] | None, transformed: bool
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Translate the values that the trace records.

    Parameters
    ----------
    lowering : Lowering
    var_names : sequence of str or None
        By default, all free variables and Deterministics.
    transformed : bool
        Whether to include the transformed values, if `var_names` is None.

    Returns
    -------
    tensors, dtypes : dict
        By name. A Deterministic that cannot be translated is only in `dtypes`.

    Raises
    ------
    ValueError
        If `var_names` is empty or contains an unknown name.
    """
    variables = {variable.name: variable for variable in lowering.model.unobserved_RVs}
    if var_names is not None:
        if missing := [name for name in var_names if name not in variables]:
            raise ValueError(f"var_names contains unknown variables {missing}; expected a subset of {list(variables)}.")
        if not var_names:
            raise ValueError("var_names is empty, so there would be nothing to record.")
        selected = set(var_names)
        variables = {name: variable for name, variable in variables.items() if name in selected}
    tensors, dtypes = {}, {name: variable.type.dtype for name, variable in variables.items()}
    for name, variable in variables.items():
        try:
            tensors[name] = lowering.translate.translate_exactly(variable)
        except UnsupportedError, RecursionError:
            continue
    for variable in lowering.graph.free_variables.values() if transformed and var_names is None else ():
        tensors[variable.point_name] = Tensor(variable.encoded, variable.point_shape)
        dtypes[variable.point_name] = variable.point_dtype
    return tensors, dtypes


def check_trace_size(tensors: Mapping[str, Tensor], total_draws: int) -> None:
    """Raise InvalidModelError if `total_draws` draws of `tensors` exceed this machine's memory."""
    sizes = {name: 8 * total_draws * math.prod(tensor.shape) for name, tensor in tensors.items()}
    if sum(sizes.values()) > psutil.virtual_memory().total:
        raise InvalidModelError(
            f"The trace would take {sum(sizes.values()) / 1e9:,.0f} GB, more than this machine's memory, and "
            f"`{max(sizes, key=sizes.__getitem__)}` takes the most. Ask for fewer draws, or leave it out of var_names."
        )


def to_datatree(
    job: ChainJob, result: RunResult, dtypes: Mapping[str, str], model: Any, options: Mapping[str, Any]
) -> xr.DataTree | None:
    """Convert `result` to a DataTree, or return None if it has no draws.

    After an interruption it keeps, as `pm.sample` does, the chains and the common length that maximize the draw count.
    """
    is_warmup_only = job.keeps_tuning and max(result.iterations) <= job.tune
    lengths = np.array(result.iterations) - (0 if is_warmup_only else job.tune)
    sorted_lengths = np.sort(lengths)[::-1]
    length = int(sorted_lengths[np.argmax(sorted_lengths * np.arange(1, sorted_lengths.size + 1))])
    if length <= 0:
        return None
    kept_chains = np.flatnonzero(lengths >= length)
    warmup_length, length = (length, 0) if is_warmup_only else (job.tune * job.keeps_tuning, length)
    has_all_chains = kept_chains.size == lengths.size
    arrays = {
        name: values[slice(None) if has_all_chains else kept_chains, : warmup_length + length]
        for name, values in result.trace.items()
    }
    columns = dict(zip(job.compiled.statistics, np.moveaxis(arrays.pop(STATISTICS), -1, 0), strict=True))
    has_run_nuts = "n_steps" in columns and columns["n_steps"].any()
    statistics = {
        name: x.astype(_COUNT_DTYPES[name]) if name in _COUNT_DTYPES else np.where(columns["n_steps"], x, np.nan)
        for name, x in columns.items()
        if has_run_nuts
    }
    arrays = {name: values.astype(dtypes[name], copy=False) for name, values in arrays.items()}
    if not has_all_chains:  # the chains keep their indices
        options = {**options, "coords": {**(options.get("coords") or {}), "chain": kept_chains}}
    draw_slices = {"warmup_": slice(warmup_length)} if warmup_length else {}
    draw_slices |= {"": slice(warmup_length, None)} if length else {}
    return _Converter(
        arrays, statistics, draw_slices, {"tuning_steps": job.tune}, **{"model": model, **options}
    ).to_inference_data()


class _Converter(DataTreeConverter):
    """PyMC's converter, with the draws and the statistics taken from arrays of shape (chain, draw, ...).

    `draw_slices` holds the draws of each group, by the prefix of the group's name.
    """

    def __init__(
        self,
        draws: Mapping[str, np.ndarray],
        statistics: Mapping[str, np.ndarray],
        draw_slices: Mapping[str, slice],
        attrs: dict[str, Any],
        **options: Any,
    ) -> None:
        super().__init__(**{"save_warmup": True, **options, "prior": {}})  # it requires one group that is not None
        self.prior, self._draw_slices, self._attrs = options.get("prior"), draw_slices, attrs
        self._draws, self._statistics = draws, statistics

    def posterior_to_xarray(self) -> dict[str, xr.Dataset]:
        return self._convert_group("posterior", self._draws, self.dims)

    def sample_stats_to_xarray(self) -> dict[str, xr.Dataset]:
        """Only NUTS has statistics, but code written for `pm.sample` expects the groups."""
        if not self._statistics:
            return {f"{prefix}sample_stats": xr.Dataset(attrs=self._attrs) for prefix in self._draw_slices}
        return self._convert_group("sample_stats", self._statistics, None)

    def _convert_group(self, group: str, arrays: Mapping[str, np.ndarray], dims: Any) -> dict[str, xr.Dataset]:
        return {
            prefix + group: dict_to_dataset(
                {name: values[:, draw_slice] for name, values in arrays.items()},
                inference_library=_LIBRARY,
                coords=self.coords,
                dims=dims,
                attrs=self._attrs,
                check_conventions=False,  # or it warns of many short chains
            )
            for prefix, draw_slice in self._draw_slices.items()
        }
