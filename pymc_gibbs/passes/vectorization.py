"""Merges the variables and factors that a Python loop created into vectors.

A looped model then gets the plan, the speed and the planning time of its vectorized form. The density is unchanged.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from pymc_gibbs import config
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.expr import REAL, Expr, StateVariable, concat
from pymc_gibbs.ir.traversal import postorder
from pymc_gibbs.model.factor import Factor, Origin
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph
from pymc_gibbs.passes.stacking import Stacker, StructureTable, get_affine_operands, get_children, group_by

type Term = Sequence[Factor]  # the factors of one variable or Potential


def vectorize_loops(graph: FactorGraph, owned: Collection[str]) -> FactorGraph:
    """Merge each class of at least `MIN_VECTORIZED_COUNT` structurally equal variables or likelihood terms.

    Parameters
    ----------
    graph : FactorGraph
        A lowered model, before any other pass.
    owned : collection of str
        The names of the free variables that may be merged.

    Returns
    -------
    FactorGraph
        The same density, or `graph` itself if there is nothing to merge. A merged state variable or `Origin` lists
        its members in `names`.
    """
    terms = {term[0].origin.name: term for term in group_by((factor.origin.name, factor) for factor in graph.factors)}
    if len(terms) < config.MIN_VECTORIZED_COUNT or not owned:
        return graph
    classes = _find_variable_classes(graph, terms, owned)
    while True:
        result = _merge_classes(graph, terms, classes)
        vectors = [result.free_variables[members[0].names[0]].state_variables[0] for members in classes]
        retained = [members for members, x in zip(classes, vectors, strict=True) if _has_vector_update(result, x)]
        if len(retained) == len(classes):
            return result
        classes = retained


def _has_vector_update(graph: FactorGraph, x: StateVariable) -> bool:
    """A bounded continuous vector has an exact update only if its elements are conditionally independent."""
    if x.discrete or (x.lower, x.upper) == REAL or x in graph.constraints:
        return True
    statistics = SufficientStatistics([x])
    for factor in graph.get_dependent_factors([x]):
        statistics.add_term(factor.density, factor.row_count)
    return compute_coloring(statistics, x).starts.size <= 2


def _get_max_term_count(graph: FactorGraph) -> int:
    """Allow an affine map to read each element of the state a few times."""
    return 4 * sum(x.size for x, _ in graph.decoding) + config.MIN_VECTORIZED_COUNT


def _get_operands(factor: Factor) -> list[Expr]:
    return [factor.mask, *factor.parts.values()]


def _describe_term(term: Term, structures: StructureTable) -> Hashable:
    """Return a key that is equal for terms whose factors can be stacked one by one."""
    origins = list(dict.fromkeys(factor.origin for factor in term))
    return tuple(
        (
            (origins.index(factor.origin), factor.origin.family, *factor.origin.parameters),
            (factor.kind, factor.condition, factor.parts.get("left") is factor.parts.get("right"), *factor.parts),
            tuple(structures[x].signature for x in _get_operands(factor)),
        )
        for factor in term
    )


def _find_variable_classes(
    graph: FactorGraph, terms: Mapping[str, Term], owned: Collection[str]
) -> list[list[StateVariable]]:
    """Return the classes of owned variables with the same support, prior structure, hyperparameters and roles."""
    priors = {
        x: terms.get(name, ())
        for name in owned
        for x in graph.free_variables[name].state_variables
        if graph.free_variables[name].state_variables == (x,)
        and graph.constraints.get(x, (None,))[0] is not Constraint.POSITIVE_DEFINITE
    }
    if len(priors) < config.MIN_VECTORIZED_COUNT:
        return []
    parents = {x: frozenset().union(*(factor.variables for factor in prior)) for x, prior in priors.items()}
    child_counts = Counter(itertools.chain.from_iterable(parents.values()))
    supports = {x: (x.lower, x.upper, x.discrete, graph.constraints.get(x)) for x, _ in graph.decoding}
    structures, roles = StructureTable(supports, _get_max_term_count(graph)), _find_roles(graph, terms)
    classes = []
    for similar in group_by(((supports[x], _describe_term(prior, structures)), x) for x, prior in priors.items()):
        classes += _split_by_roles(similar, roles)
    looped = {x for members in classes for x in members}
    shared = {x for x, count in child_counts.items() if count > config.MIN_VECTORIZED_COUNT and x not in looped}
    refined = (group for members in classes for group in group_by((parents[x] & shared, x) for x in members))
    return [members for members in refined if len(members) >= config.MIN_VECTORIZED_COUNT]


def _find_roles(graph: FactorGraph, terms: Mapping[str, Term]) -> dict[Expr, frozenset[Hashable]]:
    """Map each node to the nearest nonlinear operand positions and distribution parameters that read it.

    Roles separate `u` from `v` in `u * v`, or a mean from a log scale, whose merger would not be Gaussian.
    """
    roles: dict[Expr, frozenset[Hashable]] = {}

    def add_roles(x: Expr, new: Iterable[Hashable]) -> None:
        roles[x] = roles.get(x, frozenset()).union(new)

    for factor in itertools.chain.from_iterable(terms.values()):
        for name, x in (factor.origin.parameters or factor.parts).items():
            add_roles(x, [(factor.origin.family, name)])
    for x in list(postorder(list(roles), get_children))[::-1]:
        is_affine = x.op is concat or get_affine_operands(x) is not None
        for index, child in enumerate(get_children(x)):
            add_roles(child, roles[x] if is_affine else [(x.op, index)])
    return roles


def _split_by_roles(
    variables: Sequence[StateVariable], roles: Mapping[Expr, frozenset[Hashable]]
) -> list[list[StateVariable]]:
    """Return the large groups with equal roles. A variable with a rare subset of a group's roles joins that group."""
    keys = [roles.get(x, frozenset()) for x in variables]
    frequent = [key for key, count in Counter(keys).most_common() if count >= config.MIN_VECTORIZED_COUNT // 2]
    keys = [key if key in frequent else next((other for other in frequent if key <= other), key) for key in keys]
    groups = group_by(zip(keys, variables, strict=True))
    return [group for group in groups if len(group) >= config.MIN_VECTORIZED_COUNT]


def _merge_variables(members: Sequence[StateVariable]) -> StateVariable:
    first = members[0]
    name, names = f"[{first.name}, …, {members[-1].name}]", tuple(name for x in members for name in x.names)
    return StateVariable(name, sum(x.size for x in members), (first.lower, first.upper), first.discrete, names)


def _merge_classes(
    graph: FactorGraph, terms: Mapping[str, Term], classes: Sequence[Sequence[StateVariable]]
) -> FactorGraph:
    vectors = {_merge_variables(members): members for members in classes}
    layout = {
        x: (vector, offset)
        for vector, members in vectors.items()
        for x, offset in zip(members, itertools.accumulate((x.size for x in members), initial=0), strict=False)
    }
    stacker = Stacker(layout, _get_max_term_count(graph))
    groups = _group_terms(graph, terms, vectors, stacker.structures)
    if not vectors and len(groups) == len(terms):
        return graph
    free_variables = {
        name: replace(
            variable,
            natural=stacker.rewrite(variable.natural),
            encoded=stacker.rewrite(variable.encoded),
            state_variables=tuple(layout[x][0] if x in layout else x for x in variable.state_variables),
        )
        for name, variable in graph.free_variables.items()
    }
    decoding = [(vector, concat(*members, sizes=[x.size for x in members])) for vector, members in vectors.items()]
    return replace(
        graph,
        free_variables=free_variables,
        factors=tuple(factor for group in groups for factor in _stack_terms(group, stacker)),
        decoding=(*graph.decoding, *decoding),
        constraints={layout[x][0] if x in layout else x: constraint for x, constraint in graph.constraints.items()},
        log_jacobians={name: stacker.rewrite(x) for name, x in graph.log_jacobians.items()},
        rewrites=(*graph.rewrites, stacker.rewrite),
        is_vectorized=True,
    )


def _group_terms(
    graph: FactorGraph, terms: Mapping[str, Term], vectors: Iterable[StateVariable], structures: StructureTable
) -> list[list[Term]]:
    """Group the priors of each merged variable, and the structurally equal likelihood terms of a frequent family."""
    keys: dict[str, Hashable] = {name: vector for vector in vectors for name in vector.names}
    likelihoods = {name: term for name, term in terms.items() if name not in graph.free_variables}
    family_counts = Counter(term[0].origin.family for term in likelihoods.values())
    for name, term in likelihoods.items():
        if family_counts[term[0].origin.family] >= config.MIN_VECTORIZED_COUNT:
            keys[name] = _describe_term(term, structures)
    return group_by((keys.get(name, name), term) for name, term in terms.items())


def _stack_terms(terms: Sequence[Term], stacker: Stacker) -> list[Factor]:
    """Return the factors whose rows are those of the corresponding factors of all `terms`."""
    origins: dict[Origin, Origin] = {}
    results = []
    for factors in zip(*terms, strict=True):
        first, row_counts = factors[0], [factor.row_count for factor in factors]
        if first.origin not in origins:
            origins[first.origin] = _stack_origins(terms, first.origin, stacker)
        results.append(
            replace(
                first,
                origin=origins[first.origin],
                row_count=sum(row_counts),
                parts={name: stacker.stack([factor[name] for factor in factors], row_counts) for name in first.parts},
                mask=stacker.stack([factor.mask for factor in factors], row_counts),
                observations=sum(factor.observations for factor in factors),
            )
        )
    return results


def _stack_origins(terms: Sequence[Term], origin: Origin, stacker: Stacker) -> Origin:
    """Stack `origin`, which belongs to the first term, with its counterparts in the others."""
    if len(terms) == 1:
        return origin.apply_rewrite(stacker.rewrite)
    index = max(index for index, factor in enumerate(terms[0]) if factor.origin is origin)
    factors = [term[index] for term in terms]

    def stack(exprs: list[Expr]) -> Expr:
        lengths = [x.size if x.size > 1 else factor.row_count for x, factor in zip(exprs, factors, strict=True)]
        return stacker.stack(exprs, lengths)

    return replace(
        origin,
        value=stack([factor.origin.value for factor in factors]),
        parameters={name: stack([factor.origin.parameters[name] for factor in factors]) for name in origin.parameters},
        names=tuple(factor.origin.name for factor in factors),
    )
