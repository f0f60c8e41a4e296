"""The state variables that represent a free variable: its elements, or free coordinates if it is constrained."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_gibbs.frontend.builtin_types import get_transform_name, is_markov_chain
from pymc_gibbs.frontend.densities import Distribution, FactorBuilder
from pymc_gibbs.frontend.tensor import Constant, Tensor, apply_pointwise
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, concat, const, gather, multiply
from pymc_gibbs.ir.linear import reduce_sum, segment_sum
from pymc_gibbs.ir.op import POSITIVE, REAL, UNIT, Bounds
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.model.bijectors import PackedCholesky, PartialSums, StickBreaking
from pymc_gibbs.model.factor_graph import Constraint

_RANGES: dict[str, Bounds] = {
    "LogTransform": POSITIVE,
    "LogExpM1": POSITIVE,
    "LogOddsTransform": UNIT,
    "CircularTransform": (-math.pi, math.pi),
}
# The rules of these families assume that a free value satisfies their constraint.
_COUPLED_FAMILIES = ("dirichlet", "WishartRV", "ZeroSumNormalRV")


@dataclass
class Coordinates:
    """A free variable's untransformed value, `natural`, as a function of its state variables."""

    natural: Expr
    decoding: dict[StateVariable, Expr]  # each state variable as a function of the point
    constraint: Constraint | None = None
    log_jacobian: Expr = ZERO
    has_prior: bool = False  # whether the variable's own factors are written already
    unsupported_reason: str = ""
    jacobian_graph: Variable | None = None  # PyMC's `log_jac_det`, if the state variable is the point's entry itself


def build_coordinates(
    builder: FactorBuilder, rv: Variable, value_var: Variable, transform: Any, point_value: Tensor
) -> Coordinates:
    """Create the state variables of `rv`, and write the factors for the constraints that its transform imposes.

    Parameters
    ----------
    builder : FactorBuilder
        Receives the factors.
    rv, value_var : Variable
        The free random variable, and its value variable.
    transform : Transform or None
        Its transform in the model.
    point_value : Tensor
        Its untransformed value as a function of the point.

    Returns
    -------
    Coordinates
        With `unsupported_reason` set if no transform enforces a constraint that couples the elements.
    """
    links = [] if transform is None else [transform]
    if get_transform_name(transform) == "ChainedTransform":
        links = list(transform.transform_list)
    names = [get_transform_name(link) or "custom" for link in links]
    distribution = builder.get_distribution(rv)
    family, discrete = distribution.family, "float" not in rv.type.dtype

    def build_elementwise(bounds: Bounds, constraint: Constraint | None = None, reason: str = "") -> Coordinates:
        variable = _create_variable(builder, point_value.size, bounds, discrete)
        return Coordinates(variable, {variable: point_value.expr}, constraint, unsupported_reason=reason)

    if family == "dirichlet" and names in ([], ["SimplexTransform"]):
        return build_elementwise(UNIT, Constraint.SIMPLEX)
    if family == "WishartRV" and names in ([], ["CholeskyCovTransform"]):
        return build_elementwise(REAL, Constraint.POSITIVE_DEFINITE)
    if family == "stick_breaking_weights" and names == ["SimplexTransform"]:
        return _build_stick_breaking(builder, distribution, point_value)
    if family == "ZeroSumNormalRV" and names == ["ZeroSumTransform"]:
        return _build_partial_sums(builder, point_value, distribution.op.ndim_supp)
    if names == ["CholeskyCovPacked"]:
        return _build_packed_cholesky(builder, point_value)
    if family in ("multinomial", "dirichlet_multinomial") and not names:
        trials = builder.translate(distribution.parameters[0]).expr
        return _build_one_hot(builder, point_value) if trials is ONE else build_elementwise((0, trials.upper))
    if is_markov_chain(distribution.op) and not names:
        return build_elementwise((0, builder.translate(rv.owner.inputs[0]).shape[-1] - 1))
    if (family == "ZeroSumNormalRV" and not links) or (
        discrete and distribution.op.ndim_supp and family != "RandomWalkRV"
    ):
        return build_elementwise(REAL, reason="its elements are coupled by a constraint")

    ordered = bool(links) and names[-1] == "Ordered"
    ranges = [_get_range(builder, link, rv, point_value) for link in links]
    # A later link restricts the transformed value. Only an ascending order also holds for the untransformed one.
    is_chained_order = len(links) == 2 and ordered and links[1].ascending and not links[1].positive
    is_order_preserved = is_chained_order and _preserves_order(names[0], ranges[0])
    if None in ranges or (len(links) > 1 and not is_order_preserved) or family in _COUPLED_FAMILIES:
        if discrete:
            return build_elementwise(REAL, reason=f"it is discrete, and has the transform `{transform.name}`")
        return _build_transformed(builder, rv, value_var, transform, point_value)
    limits = [builder.get_support(distribution, point_value.shape), *filter(None, ranges)]
    bounds = max(lower.lower for lower, _ in limits), min(upper.upper for _, upper in limits)
    result = build_elementwise(bounds, Constraint.ORDERED if ordered else None)
    value = Tensor(result.natural, point_value.shape)
    for lower, upper in limits[1:]:
        builder.create_writer("transform", value, {"lower": lower, "upper": upper}, point_value.shape).require_within(
            value.expr, lower, upper
        )
    if ordered and not links[-1].ascending:  # the state variable is the reversed vector
        result.natural, result.decoding = (
            value[..., ::-1].expr,
            dict.fromkeys(result.decoding, point_value[..., ::-1].expr),
        )
    if ordered:
        is_ascending = apply_pointwise(f.less_equal, value[..., :-1], value[..., 1:])
        builder.create_writer("ordered", value, {}, is_ascending.shape).require(
            is_ascending.expr, "it is not in ascending order"
        )
    return result


def _preserves_order(link: str, limits: tuple[Expr, Expr] | None) -> bool:
    """Return whether `link` is one increasing function for all elements. With only an upper limit, it decreases."""
    if limits is None or link in ("Ordered", "CircularTransform"):
        return False
    return limits[0].size == limits[1].size == 1 and limits[0].upper > -math.inf


def _create_variable(builder: FactorBuilder, size: int, bounds: Bounds = REAL, discrete: bool = False) -> StateVariable:
    return StateVariable(builder.name, size, bounds, discrete, (builder.name,))


def _get_range(builder: FactorBuilder, link: Any, rv: Variable, point_value: Tensor) -> tuple[Expr, Expr] | None:
    name = get_transform_name(link) or "custom"
    if name in ("Interval", "IntervalTransform"):
        ends = link.get_a_and_b(rv.owner.inputs)[:2] if hasattr(link, "args_fn") else (link.lower, link.upper)
        lower, upper = (builder.translate(x) if isinstance(x, Variable) else Constant(np.asarray(x)) for x in ends)
        return lower.broadcast_to(point_value.shape), upper.broadcast_to(point_value.shape)
    bounds = (POSITIVE if link.positive else REAL) if name == "Ordered" else _RANGES.get(name)
    return bounds and (const(bounds[0]), const(bounds[1]))


def _build_transformed(
    builder: FactorBuilder, rv: Variable, value_var: Variable, transform: Any, point_value: Tensor
) -> Coordinates:
    """Use the point's entry, as PyMC's samplers do, and add the Jacobian of the transform to the prior."""
    entry, distribution = builder.translate(value_var), builder.get_distribution(rv)
    jacobian_graph = transform.log_jac_det(value_var, *rv.owner.inputs).copy(rv.name)
    variable, terms = _create_variable(builder, entry.size), builder.translate(jacobian_graph)
    rename = create_substitution({entry.expr: variable})
    value = Tensor(rename(point_value.expr), point_value.shape)
    write_prior = builder.write_logp if distribution.family in _COUPLED_FAMILIES else builder.write
    write_prior(distribution, value)
    builder.create_writer("transform", value, {}, terms.shape).add_density(rename(terms.expr))
    return Coordinates(
        value.expr,
        {variable: entry.expr},
        log_jacobian=reduce_sum(rename(terms.expr), terms.size),
        has_prior=True,
        jacobian_graph=jacobian_graph,
    )


def _build_partial_sums(builder: FactorBuilder, point_value: Tensor, axis_count: int) -> Coordinates:
    """Use cumulative sums along the last axes, which are a sparse basis of the values that sum to 0."""
    bijector = PartialSums(point_value.size, point_value.shape[-axis_count:])
    if not bijector.dimension:
        return Coordinates(ZERO, {})
    variable = _create_variable(builder, bijector.dimension)
    return Coordinates(bijector.inverse(variable), {variable: bijector.forward(point_value.expr)})


def _build_one_hot(builder: FactorBuilder, point_value: Tensor) -> Coordinates:
    """Use the index of the 1 in each row, so that one element's update can move it. Any other row decodes to -inf."""
    length, x = point_value.shape[-1], point_value.expr
    rows, columns = np.divmod(np.arange(point_value.size), length)
    labels = _create_variable(builder, point_value.size // length, (0, length - 1), discrete=True)
    sums = (segment_sum(terms, labels.size, length) for terms in (x, x**2))
    check = f.require(multiply(*(f.equal(total, ONE) for total in sums)))
    natural = f.equal(gather(labels, rows), const(columns))
    return Coordinates(natural, {labels: segment_sum(x * columns, labels.size, length) + check})


def _build_packed_cholesky(builder: FactorBuilder, point_value: Tensor) -> Coordinates:
    """Use two state variables, since only the diagonal is positive."""
    bijector = PackedCholesky(point_value.size)
    order, coordinates = bijector.order, Tensor(bijector.forward(point_value.expr), [bijector.size])
    diagonal, off_diagonal = (
        _create_variable(builder, order, POSITIVE),
        _create_variable(builder, bijector.size - order),
    )
    natural = bijector.inverse(concat(diagonal, off_diagonal, sizes=[order, bijector.size - order]))
    return Coordinates(natural, {diagonal: coordinates[:order].expr, off_diagonal: coordinates[order:].expr})


def _build_stick_breaking(builder: FactorBuilder, distribution: Distribution, point_value: Tensor) -> Coordinates:
    """Use each weight's fraction of the remaining stick. The fractions are independent Beta(1, alpha)."""
    *batch_shape, length = point_value.shape
    bijector = StickBreaking(point_value.size, length)
    fractions = _create_variable(builder, bijector.dimension, UNIT)
    alpha = builder.translate(distribution.parameters[0])
    builder.write_family(
        "beta", Tensor(fractions, (*batch_shape, length - 1)), [Constant(np.ones(())), alpha[..., None]]
    )
    return Coordinates(
        bijector.inverse(fractions),
        {fractions: bijector.forward(point_value.expr)},
        log_jacobian=reduce_sum(bijector.log_jacobian(fractions), bijector.size),
        has_prior=True,
    )
