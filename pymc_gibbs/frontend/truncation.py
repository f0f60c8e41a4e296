"""Truncated, censored and hurdle distributions. A base distribution with no `Cumulative` uses PyMC's `logp`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_gibbs.frontend.compound import restrict_mask, write_parameter_checks
from pymc_gibbs.frontend.cumulative import Cumulative, build_cumulative
from pymc_gibbs.frontend.densities import Distribution, FactorBuilder, register_rule, unpack_truncation
from pymc_gibbs.frontend.families import FAMILIES, FactorWriter
from pymc_gibbs.frontend.tensor import Constant, Tensor
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ZERO, Expr, broadcast_constant, const, gather, switch
from pymc_gibbs.model.factor import FactorKind


def _get_shape(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> tuple[int, ...]:
    return np.broadcast_shapes(value.shape, builder.translate.get_shape(distribution.rv))


def _select_rows(writer: FactorWriter, rows: np.ndarray) -> FactorWriter:
    return replace(writer, row_count=rows.size, mask=gather(writer.mask, rows))


def _group_rows(lower: Expr, upper: Expr, row_count: int) -> Iterator[np.ndarray]:
    """Yield the indices of the rows that have the same infinite constant bounds."""
    lower_flags, upper_flags = (
        np.isinf(broadcast_constant(x, row_count)) if x.op is const else np.zeros(row_count, bool)
        for x in (lower, upper)
    )
    groups = 2 * lower_flags + upper_flags
    return (np.flatnonzero(groups == group) for group in np.unique(groups))


@register_rule("TruncatedRV")
def _write_truncated(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    base, *limits = unpack_truncation(distribution)
    shape = _get_shape(builder, distribution, value)
    cumulative = build_cumulative(builder, base, shape)
    if cumulative is None:
        return False
    lower, upper = (builder.translate(x).broadcast_to(shape) for x in limits)
    builder.write(base, Tensor(value.broadcast_to(shape), shape))
    named_parameters = {**cumulative.parameters, "lower": lower, "upper": upper}
    writer = builder.create_writer(f"truncated {cumulative.family}", value, named_parameters, shape)
    writer.require_within(value.broadcast_to(shape), lower, upper)
    for rows in _group_rows(lower, upper, writer.row_count):
        log_mass = cumulative.select_rows(rows).compute_log_mass(gather(lower, rows), gather(upper, rows))
        _select_rows(writer, rows).add_density(-log_mass)
    return True


@register_rule("CensoredRV")
def _write_censored(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    base = builder.get_distribution(distribution.rv.owner.inputs[0])
    shape = _get_shape(builder, distribution, value)
    cumulative = build_cumulative(builder, base, shape)
    bounds = list(map(builder.translate, distribution.rv.owner.inputs[1:]))
    if cumulative is None:
        return False
    x, lower, upper = (tensor.broadcast_to(shape) for tensor in (value, *bounds))
    named_parameters = {**cumulative.parameters, "lower": lower, "upper": upper}
    writer = builder.create_writer(f"censored {cumulative.family}", value, named_parameters, shape)
    writer.require_within(x, lower, upper)
    is_left = f.equal(x, lower)
    is_right = f.equal(x, upper) * f.logical_not(is_left)
    is_exact = f.logical_not(is_left + is_right)
    write_parameter_checks(builder, base, shape)
    writer.require(cumulative.compute_validity(), "a parameter is not positive")

    if is_exact.op is const and base.family in FAMILIES:
        rows = np.flatnonzero(broadcast_constant(is_exact, writer.row_count))
        mask, exact, *parameters = (
            Tensor(gather(y, rows), rows.shape) for y in (writer.mask, x, *cumulative.parameters.values())
        )
        builder.with_mask(mask).write_family(base.family, exact, parameters)
    else:
        restrict_mask(builder, Tensor(is_exact, shape)).write(base, Tensor(x, shape))

    if base.family in ("normal", "lognormal") and is_exact.op is const:
        rows = np.flatnonzero(broadcast_constant(is_exact, writer.row_count) == 0)
        mu, sigma = cumulative.select_rows(rows).parameters.values()
        limit = gather(x, rows) if base.family == "normal" else f.log(gather(x, rows))
        margin = gather(is_left - is_right, rows) * (limit - mu)
        _select_rows(writer, rows).add(FactorKind.CENSORED, margin=margin, scale=sigma)
        return True
    for condition, compute_tail in ((is_left, Cumulative.compute_log_cdf), (is_right, Cumulative.compute_log_survival)):
        rows = (
            np.flatnonzero(broadcast_constant(condition, writer.row_count))
            if condition.op is const
            else np.arange(writer.row_count)
        )
        if rows.size:
            log_tail = compute_tail(cumulative.select_rows(rows), gather(x, rows))
            _select_rows(writer, rows).add_density(switch(gather(condition, rows), log_tail, ZERO))
    return True


@register_rule("_HurdleRV")
def _write_hurdle(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    if not value.is_constant:
        return False
    _, weights, _, nonzero = distribution.rv.owner.inputs
    psi, is_nonzero = builder.translate(weights[..., 1]), Constant(value.array != 0)
    shape = np.broadcast_shapes(value.shape, psi.shape)
    writer = builder.create_writer("hurdle", value, {"psi": psi.expr}, shape)
    writer.add_binary(is_nonzero.broadcast_to(shape), 1 - is_nonzero.broadcast_to(shape), psi.broadcast_to(shape))
    # The masked rows get a value that is inside the support.
    safe_value = Constant(np.where(is_nonzero.array, value.array, 1))
    restrict_mask(builder, is_nonzero).write(builder.get_distribution(nonzero), safe_value)
    return True
