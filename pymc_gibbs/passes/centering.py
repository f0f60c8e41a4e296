"""Rewrites non-centered parameterizations as centered ones, so that both get the same plan.

Only the step that owns a variable centers it, since an update of its scale then also changes the non-centered value.
"""

import itertools
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import build_affine_expression, compute_affine_form
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, concat, gather, multiply, split_product
from pymc_gibbs.ir.functions import exp, less, log
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix, cumsum, linear, reduce_sum, scale_matrix
from pymc_gibbs.ir.op import POSITIVE, REAL
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph

_SCALE_EXPONENTS = (1, -1, 2, -2, 0.5, -0.5)  # between standard deviations, variances and precisions
_SCALED_PARTS = {
    FactorKind.SQUARE: ("left", "right"),
    FactorKind.STUDENT: ("residual",),
    FactorKind.LAPLACE: ("residual",),
}


def center_variables(graph: FactorGraph, owned: Collection[str]) -> FactorGraph:
    """Replace each product `z * scale`, and then each `cumsum` of innovations, by one state variable.

    Parameters
    ----------
    graph : FactorGraph
    owned : collection of str
        The names of the free variables that may be reparameterized.

    Returns
    -------
    FactorGraph
        The same posterior. Its `log_jacobians` include those of the changes of variables.
    """
    for z in _get_unconstrained_variables(graph, owned):
        graph = _absorb_scales(graph, z)
    for local in graph.get_state_variables(owned):
        graph = _factor_out_global_scale(graph, owned, local)
    visited: set[Expr] = set()
    while running_sum := next(
        (x for x in walk(_get_parts(graph.factors)) if x.op is cumsum and x not in visited), None
    ):
        visited.add(running_sum)
        graph = _absorb_cumsum(graph, running_sum, _get_unconstrained_variables(graph, owned))
    return graph


def _get_unconstrained_variables(graph: FactorGraph, owned: Collection[str]) -> list[StateVariable]:
    real = (u for u in graph.get_state_variables(owned) if (u.lower, u.upper) == REAL and not u.discrete)
    return [u for u in real if u not in graph.constraints and not any(f.condition for f in graph.get_prior_factors(u))]


def _get_parts(factors: Collection[Factor]) -> list[Expr]:
    return [part for factor in factors for part in factor.parts.values()]


def _absorb_scales(graph: FactorGraph, z: StateVariable) -> FactorGraph:
    """Center the unconstrained variable `z`.

    The normal form of `X @ (z * tau * local)` is `tau * (X @ (z * local))`, so one scale is absorbed at a time.
    """
    rewritten, centered, absorbed = graph, z, set[StateVariable]()
    for _ in range(config.MAX_ABSORBED_SCALES):
        if (step := _absorb_scale(rewritten, centered)) is None:
            break
        rewritten, centered, scale = step
        absorbed |= scale.variables
        # A part that still reads both means that z has another use, a nonzero mean, or further scales.
        if not any(centered in part.variables and part.variables & absorbed for part in _get_parts(rewritten.factors)):
            graph = rewritten
    return graph


def _absorb_scale(graph: FactorGraph, z: StateVariable) -> tuple[FactorGraph, StateVariable, Expr] | None:
    """Return the graph in terms of `z` times its outermost scale, that product's state variable, and the scale."""
    priors = graph.get_prior_factors(z)
    children = [factor for factor in graph.get_dependent_factors([z]) if factor not in priors]
    scale = _find_scale(z, _get_parts(children))
    if scale is ONE or len(priors) != 1 or priors[0].kind not in _SCALED_PARTS:
        return None
    centered = StateVariable(z.name, z.size, names=z.names)
    rewritten = graph.reparameterize(centered, z * scale, {z: centered / scale})
    prior = _rescale_prior(rewritten.factors[graph.factors.index(priors[0])], scale)
    if prior is None:
        return None
    factors = [prior if old is priors[0] else new for old, new in zip(graph.factors, rewritten.factors, strict=True)]
    jacobian = Factor(prior.origin, z.size, FactorKind.PLAIN, {"density": -log(scale)})
    rewritten = rewritten.add_log_jacobian(prior.origin.name, -reduce_sum(log(scale), z.size))
    return replace(rewritten, factors=(*factors, jacobian)), centered, scale


def _find_scale(z: StateVariable, exprs: list[Expr]) -> Expr:
    """Return the positive multipliers of `z` in the first product that has any, or `ONE`."""
    for x in walk(exprs):
        dependent = [factor for factor in x.args if z in factor.variables] if x.op is multiply else []
        if len(dependent) == 1:
            _, scalars, vectors = split_product(x)
            multipliers = scalars + (vectors if dependent[0] is z and z.size > 1 else [])
            positive = [s for s in multipliers if s is not dependent[0] and less(ZERO, s) is ONE]  # z = product / scale
            scales = [s for s in positive if not any(u.discrete for u in s.variables) and not _is_spectrum(s)]
            if scales:
                return multiply(*scales)
    return ONE


def _is_spectrum(scale: Expr) -> bool:
    """Whether `scale` is a vector of exponentials of few parameters, such as a spectral density, which underflows."""
    return any(x.op is exp and all(u.size < x.size for u in x.variables) for x in walk([scale]))


def _rescale_prior(prior: Factor, scale: Expr) -> Factor | None:
    """Return the same density, with its residual and its dispersion both multiplied by `scale`."""
    if scale.size not in (1, prior.row_count):
        return None
    parts = dict(prior.parts) | {name: prior[name] * scale for name in _SCALED_PARTS[prior.kind]}
    if "slope" in parts:
        parts["slope"] = parts["slope"] / scale
    if prior.kind is FactorKind.SQUARE:
        parts["weight"] = prior["weight"] / scale**2
    else:
        parts["scale"] = prior["scale"] * scale
    return replace(prior, parts=parts)


def _factor_out_global_scale(graph: FactorGraph, owned: Collection[str], local: StateVariable) -> FactorGraph:
    """Rewrite `local ~ HalfCauchy(tau)` as `tau * HalfCauchy(1)`, so that tau can have a collapsed update.

    A vector of up to `MAX_JOINT_DIMENSION` elements is unchanged, since it can have a collapsed update itself.
    """
    if local.size <= config.MAX_JOINT_DIMENSION or not local.is_scale or local in graph.constraints:
        return graph
    priors = [factor for factor in graph.factors if factor.is_prior_of(local)]
    children = {factor.origin.name for factor in graph.get_dependent_factors([local])}.difference(local.names)
    coefficients = {
        name for u in _get_unconstrained_variables(graph, owned) if u.size == local.size for name in u.names
    }
    if not children or not children <= coefficients:
        return graph
    parents = [
        u
        for u in graph.get_state_variables(owned)
        if u.size == 1 and u.is_scale and any(u in f.variables for f in priors)
    ]
    relative = StateVariable(local.name, local.size, POSITIVE, names=local.names)
    for global_scale, exponent in itertools.product(parents, _SCALE_EXPONENTS):
        scale = global_scale**exponent
        jacobian = Factor(priors[0].origin, local.size, FactorKind.PLAIN, {"density": log(scale)})
        prior, rewrite = SufficientStatistics([global_scale]), create_substitution({local: relative * scale})
        for factor in (*priors, jacobian):
            prior.add_term(rewrite(factor.density), factor.row_count)
        if not prior.weights:
            graph = replace(graph, factors=(*graph.factors, jacobian))
            rewritten = graph.reparameterize(relative, local / scale, {local: relative * scale})
            return rewritten.add_log_jacobian(jacobian.origin.name, reduce_sum(log(scale), local.size))
    return graph


def _absorb_cumsum(graph: FactorGraph, running_sum: Expr, candidates: list[StateVariable]) -> FactorGraph:
    """Replace the `candidates` that occupy disjoint positions of the summand by their cumulative sum."""
    size, length = running_sum.size, running_sum.data["length"]
    atoms, matrix, offset = compute_affine_form(running_sum.args[0], size)
    matrix.eliminate_zeros()
    columns, start = matrix.tocsc(), 0
    innovations: dict[StateVariable, tuple[np.ndarray, np.ndarray]] = {}
    use_counts = np.zeros(size, int)
    for atom in atoms:
        block, start = columns[:, start : start + atom.size], start + atom.size
        atom_counts = np.bincount(block.indices, minlength=size)
        if atom in candidates and (np.diff(block.indptr) == 1).all() and (use_counts + atom_counts).max() == 1:
            innovations[atom], use_counts = (block.indices, block.data), use_counts + atom_counts  # type: ignore[index]
    if not innovations:
        return graph

    positions = np.flatnonzero(use_counts)
    level = StateVariable(next(iter(innovations)).name, positions.size, names=sum((u.names for u in innovations), ()))
    level_index = np.cumsum(use_counts) - 1  # of the last innovation up to each position
    has_level = (level_index >= 0) & (positions[level_index] // length == np.arange(size) // length)
    forward_fill = build_selection_matrix(np.maximum(level_index, 0), positions.size, has_level)
    lag = build_selection_matrix(np.arange(size) - 1 + (np.arange(size) == 0), size, np.arange(size) % length > 0)
    differences = Matrix(forward_fill - lag @ forward_fill)
    inverse: dict[Expr, Expr] = {
        u: linear(level, differences[rows]) / weights for u, (rows, weights) in innovations.items()
    }
    rows, weights = map(np.concatenate, zip(*innovations.values(), strict=True))
    scattered = linear(
        concat(*innovations, sizes=[u.size for u in innovations]), build_selection_matrix(rows, size, weights).T
    )
    is_retained = np.concatenate([np.full(atom.size, atom not in innovations) for atom in atoms])
    others = build_affine_expression(atoms, scale_matrix(matrix, columns=is_retained), offset)
    if not others.variables.isdisjoint(innovations):
        return graph
    inverse[running_sum] = linear(level, forward_fill) + cumsum(others, size, length)
    return graph.reparameterize(level, gather(cumsum(scattered, size, length), positions), inverse)
