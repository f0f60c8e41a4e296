"""The coordinates in which NUTS moves: unconstrained, with each effect standardized given its parents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_gibbs.analysis.affine import find_nonlinear_subexpression
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, concat, gather, sort_variables
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.op import REAL
from pymc_gibbs.ir.traversal import create_substitution, postorder
from pymc_gibbs.model.factor import FactorKind
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.model.smooth_bijectors import select_smooth_bijector
from pymc_gibbs.updates.hamiltonian.standardization import Standardization


@dataclass(frozen=True)
class _Segment:
    """Unconstrained coordinates of one state variable. The expressions may read other state variables.

    `forward` gives the coordinates from the state, and `inverse` and `log_jacobian` are functions of `position`.
    """

    position: StateVariable
    forward: Expr
    inverse: Expr
    log_jacobian: Expr
    prior: tuple[Expr, Expr] | None  # the mean and the precision of the coordinates, if they are effects


class Coordinates:
    """A bijection between continuous state variables and unconstrained positions.

    Parameters
    ----------
    graph : FactorGraph
    variables : sequence of StateVariable

    Attributes
    ----------
    forward : dict
        The position of each of `variables`, as a new state variable, with its value in terms of `variables`.
    values : dict
        Each of `variables` as a function of the positions.
    log_jacobian : Expr
        That of `values`.
    gradient : StateVariable
        Storage for the gradient of the log density with respect to all positions.
    effect_indices : ndarray
        The elements of the concatenated positions that are standardized effects.
    precisions, slopes : StateVariable
        The surrogate likelihood of those effects. See `Standardization`.
    effects, scores : list of Expr
        The effects and the derivatives of their log likelihoods, as functions of `variables` and `gradient`.
    """

    def __init__(self, graph: FactorGraph, variables: Sequence[StateVariable]) -> None:
        moved = frozenset(variables)
        segments = {x: _build_segment(graph, x, moved) for x in variables}
        sizes = [segment.position.size for segment in segments.values()]
        indices = dict(zip(variables, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
        self.gradient = StateVariable("gradient", sum(sizes))

        def get_parents(x: StateVariable) -> list[StateVariable]:
            read = segments[x].inverse.variables.union(*(term.variables for term in segments[x].prior or ()))
            return sort_variables(read & moved)

        ranks = {x: rank for rank, x in enumerate(postorder(variables, get_parents))}
        # A Potential or a pass can make two priors depend on each other. Only the later variable is then standardized.
        effects = {
            x: indices[x] for x in ranks if segments[x].prior and all(ranks[u] < ranks[x] for u in get_parents(x))
        }
        self.effect_indices = np.concatenate([np.zeros(0, int), *effects.values()])
        self.precisions = StateVariable("precisions", self.effect_indices.size)
        self.slopes = StateVariable("slopes", self.effect_indices.size)

        self.forward = {segment.position: segment.forward for segment in segments.values()}
        self.values: dict[StateVariable, Expr] = {}
        self.effects: list[Expr] = []
        self.scores: list[Expr] = []
        log_jacobians, start = [], 0
        for x in ranks:
            segment = segments[x]
            value, log_jacobian = segment.inverse, segment.log_jacobian
            if segment.prior and x in effects:
                own = np.arange(start, start := start + segment.position.size)
                standardization = Standardization(
                    *segment.prior, gather(self.precisions, own), gather(self.slopes, own)
                )
                substitute = create_substitution({segment.position: standardization.inverse(segment.position)})
                value, log_jacobian = substitute(value), substitute(log_jacobian) + standardization.log_jacobian
                self.forward[segment.position] = standardization.forward(segment.forward)
                self.effects.append(segment.forward)
                self.scores.append(standardization.compute_scores(segment.forward, gather(self.gradient, indices[x])))
            substitute = create_substitution({u: self.values[u] for u in get_parents(x) if u in self.values})
            self.values[x] = substitute(value)
            log_jacobians.append(substitute(log_jacobian))
        self.log_jacobian = add(*log_jacobians)


def _build_segment(graph: FactorGraph, x: StateVariable, moved: frozenset[StateVariable]) -> _Segment:
    if linear_map := _find_written_coordinates(graph, x):
        (position, forward, inverse), log_jacobian = linear_map, ZERO
    else:
        bijector = select_smooth_bijector(graph, x)
        position = StateVariable(x.name, bijector.dimension)
        forward, inverse = bijector.forward(x), bijector.inverse(position)
        log_jacobian = reduce_sum(bijector.log_jacobian(position), x.size)
    prior = _find_location_scale_prior(graph, x, forward, has_isotropic_fallback=linear_map is not None)
    has_moving_prior = prior is not None and any(not term.variables.isdisjoint(moved) for term in prior)
    return _Segment(position, forward, inverse, log_jacobian, prior if has_moving_prior else None)


def _find_written_coordinates(graph: FactorGraph, x: StateVariable) -> tuple[StateVariable, Expr, Expr] | None:
    """Return the coordinates of which `x` is a cumulative sum or another linear map, as in `_Segment`.

    Such a state variable has a sparse precision, which suits a Gaussian block, but it is ill-conditioned for NUTS.
    """
    definition = graph.definitions.get(x, x)
    sources = sort_variables(definition.variables)
    sizes = [source.size for source in sources]
    if (x.lower, x.upper) != REAL or x in graph.constraints or sum(sizes) != x.size or definition in sources:
        return None
    if find_nonlinear_subexpression(definition, definition.variables) is not None:
        return None
    encodings = {v.transformed_input: v.encoded for v in map(graph.free_variables.__getitem__, x.names)}
    forward = concat(*(encodings.get(source) or graph.apply_rewrites(source) for source in sources), sizes=sizes)
    if forward.variables != {x} or find_nonlinear_subexpression(forward, x.variables) is not None:
        return None
    position = StateVariable(x.name, x.size)
    pieces = (gather(position, index) for index in np.split(np.arange(x.size), np.cumsum(sizes)[:-1]))
    return position, forward, create_substitution(dict(zip(sources, pieces, strict=True)))(definition)


def _find_location_scale_prior(
    graph: FactorGraph, x: StateVariable, coordinates: Expr, has_isotropic_fallback: bool
) -> tuple[Expr, Expr] | None:
    """Return the prior mean and precision of `coordinates`, if one factor gives them and they do not read `x`.

    With `has_isotropic_fallback`, so does a zero-mean factor with a scalar precision and more rows than `x` has
    elements, such as that of a zero-sum Normal.
    """
    for factor in graph.get_prior_factors(x):
        if factor.mask is not ONE or factor.kind not in (FactorKind.SQUARE, FactorKind.STUDENT, FactorKind.LAPLACE):
            continue
        is_square = factor.kind is FactorKind.SQUARE
        residual = factor["left" if is_square else "residual"]
        precision = factor["weight"] if is_square else factor["scale"] ** -2
        if precision.lower < 0 or (is_square and factor["right"] is not residual):
            continue
        if x in precision.variables or x not in residual.variables or not factor.variables.isdisjoint(graph.labels):
            continue
        for mean in (coordinates - residual, coordinates + residual) if factor.row_count == coordinates.size else ():
            if x not in mean.variables:
                return mean, precision
        if has_isotropic_fallback and residual.variables == {x} and precision.size == 1 and factor.row_count > x.size:
            return ZERO, precision
    return None
