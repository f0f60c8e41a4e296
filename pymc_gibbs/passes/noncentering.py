"""Non-centers the effects whose scale has a diffuse prior, such as `Gamma(0.001, 0.001)`.

The tail of such a prior is thousands of log units long. In it, a centered effect rounds to its mean, or its square
overflows. So the effects are stored non-centered wherever the posterior can have mass in the tail.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.coloring import DensePatternError, compute_dependency_patterns
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.frontend.recurrence import solve_recurrence
from pymc_gibbs.ir.calls import draw, draw_gamma
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, broadcast_constant, const, multiply, power, switch
from pymc_gibbs.ir.functions import absolute, less, log, maximum, minimum
from pymc_gibbs.ir.linear import linear, reduce_sum, segment_max
from pymc_gibbs.ir.op import REAL
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor import Factor, FactorKind, KnownFamily
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.passes.centering import center_variables

_MIN_SCALE, _MAX_SCALE = 1e-150, 1e150  # of an effect in a point or a trace, from which it must be decoded again
_MAX_DIFFUSE_VALUE = 1e60  # of a scale, variance or inverse precision of non-centered effects, within a likelihood
_ONE_SIDED_KINDS = (FactorKind.PLAIN, FactorKind.BINARY, FactorKind.CENSORED)


@dataclass(frozen=True)
class Noncentering:
    """The result of `noncenter_effects`.

    Attributes
    ----------
    graph : FactorGraph
    scales : dict from str to Expr
        The scale of each variable that is non-centered in all elements, and must not be centered again.
    redraws : dict from StateVariable to Expr
        The assignments to run after decoding a point, in which an effect may have rounded to its mean.
    failures : dict from str to str
        For each variable that needs non-centering and does not allow it, the reason.
    """

    graph: FactorGraph
    scales: dict[str, Expr]
    redraws: dict[StateVariable, Expr]
    failures: dict[str, str] = field(default_factory=dict)


def get_tail_direction(graph: FactorGraph, x: StateVariable) -> int:
    """Return -1 if the prior of `x` has a diffuse tail toward 0, 1 if toward infinity, and 0 otherwise."""
    if x.lower != 0 or x.discrete or not x.names:
        return 0
    prior = SufficientStatistics([x])
    for factor in graph.get_prior_factors(x):
        prior.add_term(factor.density, factor.row_count)
    shape = 1 + prior.weights.get(log(x), ZERO)
    if shape.op is not const:
        return 0
    small = shape.value[(shape.value != 0) & (np.abs(shape.value) < config.MAX_DIFFUSE_SHAPE)]
    return -int(np.sign(small[0])) if small.size else 0


def find_unused_elements(graph: FactorGraph, x: StateVariable) -> np.ndarray:
    """Return a mask of the elements of `x` that only its own prior reads, as for an empty group."""
    is_used, terms = np.zeros(x.size, bool), SufficientStatistics([x])
    for factor in graph.get_likelihood_factors(x):
        terms.add_term(factor.density, factor.row_count)
    for function, weight in terms.weights.items():
        try:
            is_used |= _find_nonzero_mask(weight, function.size) @ compute_dependency_patterns([function], x)[0] > 0
        except DensePatternError:
            return np.zeros(x.size, bool)
    return ~is_used


def _find_nonzero_mask(weight: Expr, size: int) -> np.ndarray:
    """Return a mask that is False where `weight` is 0 for all values of the state variables."""
    if weight.op is const:
        return broadcast_constant(weight, size) != 0
    if weight.op in (add, multiply):
        masks = np.array([_find_nonzero_mask(arg, size) for arg in weight.args])
        return masks.any(axis=0) if weight.op is add else masks.all(axis=0)
    if weight.op is linear:
        matrix = abs(weight.data["matrix"])
        return np.broadcast_to(matrix @ _find_nonzero_mask(weight.args[0], matrix.shape[1]) > 0, size)
    return np.ones(size, bool)


def get_prior_scale(factor: Factor) -> Expr | None:
    """Return the scale of a Normal, StudentT or Laplace factor, or None for another kind."""
    if factor.kind is FactorKind.SQUARE:
        return factor["weight"] ** -0.5
    return factor["scale"] if factor.kind in (FactorKind.STUDENT, FactorKind.LAPLACE) else None


def find_exponents(x: StateVariable, expressions: Collection[Expr]) -> list[float]:
    """Return the exponent of each power of `x`, or of the state variable that replaced it, within `expressions`."""
    powers = (y for y in walk(expressions) if y.op is power)
    return [y.data["exponent"] for y in powers if isinstance(y.args[0], StateVariable) and y.args[0].names == x.names]


def noncenter_effects(graph: FactorGraph, owned: Collection[str]) -> Noncentering:
    """Non-center the owned effects whose scale has a diffuse tail that the data may not exclude.

    Parameters
    ----------
    graph : FactorGraph
    owned : collection of str
        The names of the free variables that may be reparameterized.

    Returns
    -------
    Noncentering
    """
    variables = graph.get_state_variables(owned)
    tails = {x: direction for x in variables if x.is_scale and (direction := get_tail_direction(graph, x))}
    scales: dict[str, Expr] = {}
    redraws: dict[StateVariable, Expr] = {}
    failures: dict[str, str] = {}
    if not tails:
        return Noncentering(graph, scales, redraws)
    centered = center_variables(graph, owned)
    for original in variables:
        name = original.names[0]
        if graph.free_variables[name].state_variables != (original,):
            continue
        (effects,) = centered.free_variables[name].state_variables
        if (selection := _select_elements(centered, effects, tails)) is None:
            continue
        scale, is_selected = selection
        if all(scale.variables.isdisjoint(prior.variables) for prior in graph.get_prior_factors(original)):
            scales |= dict.fromkeys(original.names, scale)  # the model is written non-centered
        elif (result := _noncenter_variable(graph, original, is_selected)) is not None:
            graph, redraws = result[0], redraws | result[1]
            scales |= dict.fromkeys(original.names, scale) if is_selected.all() else {}
        elif any(_tends_to_limit(0, scale, x, tails[x]) for x in tails) and _has_normalized_prior(centered, effects):
            reason = "its scale has a prior that reaches past float64, and it cannot be non-centered"
            failures |= dict.fromkeys(original.names, reason)
    for x in (x for x in tails if any(_tends_to_limit(math.inf, scale, x, tails[x]) for scale in scales.values())):
        bound = const(_MAX_DIFFUSE_VALUE ** tails[x])
        rewrite = create_substitution({x: minimum(x, bound) if tails[x] > 0 else maximum(x, bound)})
        factors = (f.apply_rewrite(rewrite, f.origin) if _is_likelihood(f, x, scales) else f for f in graph.factors)
        is_clamped = less(bound, x) if tails[x] > 0 else less(x, bound)
        graph = replace(graph, factors=tuple(factors), clamps=(*graph.clamps, is_clamped))
        scales = {name: rewrite(scale) for name, scale in scales.items()}
    return Noncentering(graph, scales, redraws, failures)


def _has_normalized_prior(graph: FactorGraph, effects: StateVariable) -> bool:
    """Return whether the prior of `effects` is normalized in its scale. ICAR's is not, and vanishes with the scale."""
    return not any(prior.origin.has_family(KnownFamily.ICAR) for prior in graph.get_prior_factors(effects))


def _tends_to_limit(limit: float, scale: Expr, x: StateVariable, direction: int) -> bool:
    """Return whether `scale` tends to `limit`, 0 or infinity, along the tail of `x` in `direction`."""
    exponents = (find_exponents(x, [scale**-2]) or [1]) if x in scale.variables else []
    return any((exponent * direction > 0) == (limit == 0) for exponent in exponents)


def _is_likelihood(factor: Factor, x: StateVariable, effects: Collection[str]) -> bool:
    """Return whether `factor` reads both `x` and one of `effects`, and is the prior of neither."""
    names = {name for variable in factor.variables for name in variable.names}
    return x in factor.variables and not names.isdisjoint(effects) and factor.origin.name not in (*x.names, *effects)


def _select_elements(
    graph: FactorGraph, effects: StateVariable, tails: Mapping[StateVariable, int]
) -> tuple[Expr, np.ndarray] | None:
    """Return the scale of the centered `effects` and a mask of the elements to non-center, if there are any."""
    if (effects.lower, effects.upper) != REAL or effects.discrete or effects in graph.constraints:
        return None
    for prior in graph.get_prior_factors(effects):
        if (scale := get_prior_scale(prior)) is None or scale.variables.isdisjoint(tails):
            continue
        parents = [x for x in tails if x in scale.variables]
        tends_to_zero = any(_tends_to_limit(0, scale, x, tails[x]) for x in parents)
        kinds = {factor.kind for factor in graph.get_likelihood_factors(effects)}
        is_local = (
            all(x.size == effects.size > config.MAX_JOINT_DIMENSION for x in parents) and FactorKind.PLAIN not in kinds
        )
        if tends_to_zero and is_local and _get_mean(prior, effects) is ZERO:
            return None  # the shrinkage update moves each scale with its coefficient integrated out
        # Equal binary outcomes, or counts of 0, bound an effect from one side only.
        if tends_to_zero or (scale.size > 1 and not kinds.isdisjoint(_ONE_SIDED_KINDS)):
            return scale, np.ones(effects.size, bool)
        is_unused = find_unused_elements(graph, effects)
        if is_unused.any() if scale.size > 1 else is_unused.all():
            return scale, is_unused
    return None


def _get_residual(prior: Factor) -> Expr:
    return prior["left" if prior.kind is FactorKind.SQUARE else "residual"]


def _get_mean(prior: Factor, effects: StateVariable) -> Expr:
    return -create_substitution({effects: ZERO})(_get_residual(prior))


def _draw_standard_residuals(prior: Factor) -> Expr:
    """Draw the residuals of a Normal, StudentT or Laplace factor at a scale of 1."""
    normal = draw(draws.normal, prior.row_count)
    if prior.kind is FactorKind.STUDENT:
        return normal * (2 * draw_gamma(prior.row_count, prior["nu"] / 2) / prior["nu"]) ** -0.5
    return normal * (2 * draw_gamma(prior.row_count, ONE)) ** 0.5 if prior.kind is FactorKind.LAPLACE else normal


def _noncenter_variable(
    graph: FactorGraph, effects: StateVariable, is_selected: np.ndarray
) -> tuple[FactorGraph, dict[StateVariable, Expr]] | None:
    """Write the selected elements as mean + scale * standard. Unless all are selected, they must be unused.

    Returns the rewritten graph and its `Noncentering.redraws`.
    """
    priors = [prior for prior in graph.get_prior_factors(effects) if (s := get_prior_scale(prior)) and s.variables]
    if len(priors) != 1 or not _has_normalized_prior(graph, effects):
        return None
    (prior,), has_other_priors = priors, len(graph.get_prior_factors(effects)) > 1
    scale, is_normal = get_prior_scale(prior), prior.kind is FactorKind.SQUARE
    if scale is None or prior.mask is not ONE or effects in scale.variables:
        return None
    residual, mean = _get_residual(prior), _get_mean(prior, effects)
    is_symmetric = prior.parts.get("slope", ZERO) is ZERO and prior.parts.get("kappa", ONE) is ONE
    if not is_symmetric or prior.parts.get("right", residual) is not residual:
        return None
    unit, noise, selected = residual + mean, _draw_standard_residuals(prior), const(is_selected)
    row_mask = selected
    is_elementwise = prior.row_count == effects.size and unit is effects
    is_homogeneous = mean is ZERO and prior.row_count >= effects.size and scale.size == 1 and is_selected.all()
    if not (is_elementwise or (is_homogeneous and not has_other_priors)):
        recurrence = (
            solve_recurrence(residual, prior.row_count, effects) if scale.size == 1 and is_selected.all() else None
        )
        if recurrence is None:
            return None
        mean, unit, selected = recurrence.mean, recurrence.residual, const(recurrence.is_determined)
        noise = recurrence.solve(noise)

    standard = StateVariable(effects.name, effects.size, names=effects.names)
    rename = create_substitution({effects: standard})
    clamped = minimum(maximum(scale, const(_MIN_SCALE)), const(_MAX_SCALE))
    decoded, redraws = (effects - mean) / clamped, {}
    mean = rename(mean)  # that of a recurrence reads the initial elements, which stay centered
    if mean is not ZERO:  # no child depends on an effect that rounds to its mean, so its conditional is its prior
        magnitude = absolute(mean) if is_elementwise else segment_max(absolute(mean), 1, effects.size)
        needs_redraw = selected * less(clamped, config.MIN_DECODED_SCALE_RATIO * magnitude)
        redraws = {standard: switch(needs_redraw, noise, standard)}
    natural = (
        switch(selected, mean + clamped * standard, standard)
        if is_elementwise
        else mean + clamped * (selected * standard)
    )
    result = graph.reparameterize(standard, switch(selected, decoded, effects), {effects: natural})

    rewrite = create_substitution({effects: mean + scale * (selected * standard)}) if row_mask is ONE else rename
    origins = {origin: origin.apply_rewrite(rewrite) for origin in {factor.origin for factor in graph.factors}}
    factors = [factor.apply_rewrite(rewrite, origins[factor.origin]) for factor in graph.factors if factor is not prior]
    origin, unit = origins[prior.origin], rename(unit)
    parts = {"left": unit, "right": unit, "weight": ONE} if is_normal else {"residual": unit, "scale": ONE}
    factors.append(replace(prior, origin=origin, parts={**prior.parts, **parts}, mask=row_mask))
    if row_mask is not ONE:
        factors.append(replace(prior.apply_rewrite(rename, origin), mask=1 - row_mask))
    factors.append(Factor(origin, effects.size, FactorKind.PLAIN, {"density": selected * log(scale)}))
    is_rounded = less(scale, maximum(config.MIN_ACCURATE_SCALE_RATIO * absolute(mean), const(_MIN_SCALE)))
    result = replace(
        result.add_log_jacobian(origin.name, reduce_sum(selected * log(scale), effects.size)),
        factors=tuple(factors),
        clamps=(*result.clamps, selected * maximum(is_rounded, less(const(_MAX_SCALE), scale))),
    )
    return result, redraws
