"""Metropolis moves of several discrete elements at once, for constraints that are too wide to eliminate."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph

from pymc_gibbs import config
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.codegen.builder import BufferRef, TapeBuilder
from pymc_gibbs.ir.calls import Workspace
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix
from pymc_gibbs.kernels import lattice as kernels
from pymc_gibbs.kernels.interpreter import Rng, Routine
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import (
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    collect_statistics,
    describe_invalid_conditional,
    format_names,
)
from pymc_gibbs.updates.discrete.constraints import Constraint, Nodes, compute_lattice_basis


def build_lattice_update(
    graph: FactorGraph, variables: Sequence[StateVariable], constraints: Sequence[Constraint]
) -> Update:
    """Build Metropolis moves that change several elements at once, and keep the linear equalities among them.

    A proposal adds a random combination of the vectors of a basis of the integer solutions. Every combination of
    vectors that `constraints` connect has a positive probability, so no pattern of zeros makes the chain reducible.

    Parameters
    ----------
    graph : FactorGraph
    variables : sequence of StateVariable
        Discrete variables.
    constraints : sequence of Constraint
        Only the elements that one of these ties to another element move.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If no element is tied to another, or the equalities determine all that are.
    """
    nodes = Nodes(variables)
    rows = nodes.find_shared_rows([constraint.function for constraint in constraints])
    if not rows.nnz:
        raise NotApplicableError(f"no constraint ties the elements of {format_names(variables)}")
    basis = compute_lattice_basis(nodes.linearize_equalities(constraints))
    basis = basis[np.diff((abs(basis) @ rows.T).tocsr().indptr) > 0]
    if not basis.nnz:
        raise NotApplicableError(f"equalities determine {format_names(variables)}")

    # Linking each row's first node to the others connects the same nodes as linking all pairs.
    links = build_selection_matrix(rows.indices[rows.indptr[:-1]], nodes.state.size).T @ rows
    unit_count, units = csgraph.connected_components(links, directed=False)
    vector_units = units[basis.indices[basis.indptr[:-1]]]
    basis, vector_counts = (
        basis[np.argsort(vector_units, kind="stable")],
        np.bincount(vector_units, minlength=unit_count),
    )
    vector_rows = Matrix(abs(basis) @ rows.T)

    terms, packed_terms = (
        collect_statistics(graph.get_dependent_factors(variables), variables),
        SufficientStatistics([nodes.state]),
    )
    for function, weight in terms.weights.items():
        packed_terms.add_term(nodes.substitute(function), function.size, weight)
    colors = compute_coloring(packed_terms, nodes.state, units)
    color_units = [members[vector_counts[members] > 0] for members in np.split(colors.members, colors.starts[1:-1])]
    color_units = [members for members in color_units if members.size]
    sizes = [x.size for x in variables]

    def emit(builder: TapeBuilder) -> None:
        def emit_kernel(body: Routine, result: BufferRef) -> None:
            max_count = max(config.MIN_LATTICE_ROUND_COUNT, config.MAX_LATTICE_ROUNDS_COST // max(body.cost, 1.0))
            counts = np.minimum(
                [config.LATTICE_ROUNDS_PER_VECTOR * vector_counts[x].max() for x in color_units], max_count
            )
            builder.adapted.append(log_scales := builder.tape.allocate(basis.shape[0]))
            builder.emit_call(
                kernels.walk_lattice,
                Rng,
                builder.get_storage(nodes.state),
                result,
                body,
                np.ceil(np.repeat([float(x.lower) for x in variables], sizes)),
                np.floor(np.repeat([float(x.upper) for x in variables], sizes)),
                _compute_starts([members.size for members in color_units]),
                np.concatenate(color_units),
                counts.astype(np.uint32),
                *_get_pattern(build_selection_matrix(units, unit_count).T),
                _compute_starts(vector_counts),
                *_get_pattern(basis),
                basis.data,
                *_get_pattern(vector_rows),
                *_get_pattern(vector_rows.T),
                builder.tuning,
                log_scales,
                Workspace(nodes.state.size + 3 * unit_count),
                cost=counts @ [body.cost + kernels.walk_lattice.cost * members.size for members in color_units],
            )

        builder.assign({nodes.state: nodes.packed}, describe_invalid_conditional(variables))
        builder.emit_loop(colors.density, [nodes.state], emit_kernel)
        builder.assign(nodes.unpacked, describe_invalid_conditional(variables))

    return Update(
        tuple(variables),
        UpdateKind.SLICE,
        "Metropolis, on several elements at once",
        (Move(emit, terms.compute_total()),),
        f"a constraint ties the elements of {format_names(variables)}, and they have too many joint values to sum",
        sweeps=config.DISCRETE_VECTOR_SWEEP_COUNT,
        is_joint=True,
    )


def _compute_starts(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32)


def _get_pattern(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    matrix = matrix.tocsr()
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
