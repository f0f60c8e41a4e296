"""Distributions built from others: mixtures and missing values."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_gibbs.frontend import tensor
from pymc_gibbs.frontend.densities import Distribution, FactorBuilder, register_rule, unpack_truncation
from pymc_gibbs.frontend.families import FAMILIES
from pymc_gibbs.frontend.multivariate import check_probabilities
from pymc_gibbs.frontend.tensor import Constant, Tensor, apply_pointwise
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, StateVariable, const
from pymc_gibbs.ir.linear import reduce_sum

_UNBOUNDED_FAMILIES = {"normal", "t", "laplace", "cauchy", "multivariate_normal"}


@register_rule("MixtureRV")
def _write_mixture(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    """Write a mixture with a latent label for each element, which selects its component."""
    weights = builder.translate(distribution.rv.owner.inputs[1])
    components = list(map(builder.get_distribution, distribution.rv.owner.inputs[2:]))
    families, count, event_ndim = (
        {component.family for component in components},
        weights.shape[-1],
        distribution.op.ndim_supp,
    )
    # Given its label, a free value could not leave the support of that component.
    if builder.mask.expr.variables or not (value.is_constant or families <= _UNBOUNDED_FAMILIES):
        return False
    batch_shape = value.shape[: len(value.shape) - event_ndim]
    if not math.prod(batch_shape):
        return True
    label_variable = StateVariable(
        f"the labels of {builder.name}", math.prod(batch_shape), (0, count - 1), discrete=True
    )
    builder.labels.append(label_variable)
    label = Tensor(label_variable, batch_shape)
    writer = builder.create_writer("mixture", value, {"w": weights.expr}, batch_shape)
    check_probabilities(builder, writer, weights)
    writer.add_density(f.log(tensor.take_along_last_axis(weights, label).expr))

    if len(families) == 1 and components[0].family in FAMILIES:
        columns = zip(*([builder.translate(x) for x in component.parameters] for component in components), strict=True)
        stacked = [
            _stack_components(column) if len(components) > 1 else _add_component_axis(*column) for column in columns
        ]
        builder.write_family(components[0].family, value, [tensor.take_along_last_axis(x, label) for x in stacked])
    elif len(components) == 1:
        mask = apply_pointwise(f.equal, label[..., None], Constant(np.arange(count)))
        shape = (*batch_shape, count, *value.shape[len(batch_shape) :])
        repeated = value.reindex(lambda indices: np.broadcast_to(np.expand_dims(indices, len(batch_shape)), shape))
        restrict_mask(builder.with_mask(builder.mask[..., None]), mask).write(components[0], repeated)
    else:
        for k, component in enumerate(components):
            restrict_mask(builder, Tensor(f.equal(label_variable, const(k)), batch_shape)).write(component, value)
    for k, component in enumerate(components):
        selected = (
            restrict_mask(builder, Tensor(f.equal(label_variable, const(k)), batch_shape))
            if len(components) > 1
            else builder
        )
        write_parameter_checks(selected, component, batch_shape)
    return True


def restrict_mask(builder: FactorBuilder, condition: Tensor) -> FactorBuilder:
    """Return a copy of `builder` whose mask also requires `condition` to be 1."""
    return builder.with_mask(apply_pointwise(lambda x, y: x * y, builder.mask, condition))


def write_parameter_checks(builder: FactorBuilder, distribution: Distribution, shape: Sequence[int]) -> None:
    """Write factors that are -inf in every unmasked row if any element of a parameter is invalid, as in PyMC.

    Parameters
    ----------
    builder : FactorBuilder
        Receives the factors.
    distribution : Distribution
        A family in `FAMILIES`, possibly truncated or censored. Any other distribution gets no checks.
    shape : sequence of int
        The shape of the rows that `builder.mask` selects from.
    """
    if distribution.family == "TruncatedRV":
        write_parameter_checks(builder, unpack_truncation(distribution)[0], shape)
    elif distribution.family == "CensoredRV":
        write_parameter_checks(builder, builder.get_distribution(distribution.rv.owner.inputs[0]), shape)
    if distribution.family not in FAMILIES:
        return
    any_value, scratch = StateVariable("value", 1), replace(builder, factors=[], mask=Tensor(ONE, ()))
    parameters = list(map(builder.translate, distribution.parameters))
    scratch.write_family(distribution.family, Tensor(any_value, ()), parameters)
    mask = builder.mask.broadcast_to(shape)
    for factor in scratch.factors:
        if factor.condition and any_value not in factor.variables:
            check = replace(factor, origin=replace(factor.origin, value=ZERO))
            if mask is not ONE:
                penalty = reduce_sum(factor.density, factor.row_count)
                check = replace(
                    check, row_count=mask.size, observations=mask.size, parts={"density": penalty}, mask=mask
                )
            builder.factors.append(check)


def _add_component_axis(parameter: Tensor) -> Tensor:
    return parameter if parameter.shape else parameter[None]


def _stack_components(tensors: tuple[Tensor, ...]) -> Tensor:
    return tensor.join_tensors(tensors, lambda indices: np.stack(np.broadcast_arrays(*indices), axis=-1))


@register_rule("PartialObservedRV")
def _write_partially_observed(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> None:
    """Write the joint density of the observed and missing elements once, as factors of the observed variable."""
    if not builder.observed:
        return
    joint_rv, mask = distribution.rv.owner.inputs
    missing, is_missing = (
        builder.translate(distribution.rv.owner.outputs[1]),
        builder.translate(mask).array.astype(bool),
    )
    shape = builder.translate.get_shape(joint_rv)

    def merge_indices(indices: list[np.ndarray]) -> np.ndarray:
        result = np.zeros(shape, int)
        result[~is_missing], result[is_missing] = indices
        return result

    builder.write(builder.get_distribution(joint_rv), tensor.join_tensors([value, missing], merge_indices))
