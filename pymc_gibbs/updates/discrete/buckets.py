"""Plans variable elimination: the order of the nodes, and the indices with which the kernels multiply tables."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pymc_gibbs import config
from pymc_gibbs.ir.calls import Workspace, invoke
from pymc_gibbs.ir.expr import Expr, concat, factor_out_scalar, gather
from pymc_gibbs.ir.linear import Matrix
from pymc_gibbs.kernels import elimination as kernels
from pymc_gibbs.kernels.interpreter import Rng
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.discrete.scopes import Scopes, find_distinct_rows, rank_within_groups
from pymc_gibbs.updates.discrete.tables import Tables


@dataclass(frozen=True)
class Elimination:
    """The results of variable elimination, as expressions that share one forward pass.

    Attributes
    ----------
    log_normalizer : Expr
        The log of the sum, over all assignments, of the exponential of the sum of the tables.
    value_indices : Expr
        A joint draw of the index of each node's value.
    width : int
        The largest number of nodes in a message.
    """

    log_normalizer: Expr
    value_indices: Expr
    width: int


def eliminate_tables(all_tables: Sequence[Tables], max_entry_count: float) -> Elimination:
    """Sum a product of tables over all nodes, by bucket elimination.

    Parameters
    ----------
    all_tables : sequence of Tables
        Log weights. The tables within each have the same shape.
    max_entry_count : float
        The limit on the total number of assignments of the buckets.

    Returns
    -------
    Elimination

    Raises
    ------
    NotApplicableError
        If the order that is found exceeds `max_entry_count`.
    """
    scopes = Scopes.concatenate([tables.scopes for tables in all_tables])
    order = _order_nodes(scopes, max_entry_count)
    ranks = np.append(np.argsort(order), order.size)  # of the padding too
    separators = _find_separators(scopes, order, ranks, max_entry_count)
    cliques = Scopes(np.column_stack([order, separators.nodes]), scopes.value_counts)
    if cliques.entry_count > max_entry_count:
        raise _create_width_error(max_entry_count)

    log_weights, table_sizes, table_numbers = _merge_equal_tables(all_tables)
    table_starts = np.concatenate([[0], table_sizes.cumsum()])
    first_message = kernels.FIRST_TABLE + int(table_starts[-1])
    input_counts, indices = _index_inputs(
        cliques,
        Scopes.concatenate([separators, scopes]),
        np.concatenate([first_message + separators.starts, kernels.FIRST_TABLE + table_starts[table_numbers]]),
        ranks,
    )
    buckets = np.column_stack([cliques.shapes[:, 0], separators.sizes, input_counts]).astype(np.uint32).ravel()
    sums = Workspace(int(scopes.value_counts.max()))
    values = invoke(
        log_weights,
        kernel=kernels.eliminate_nodes,
        size=first_message + separators.entry_count,
        lengths=[int(table_starts[-1])],
        extras=(table_starts.astype(np.uint32), np.bincount(table_numbers).astype(float), buckets, indices, sums),
    )
    links = np.stack([separators.nodes.clip(0), separators.strides], axis=-1).reshape(order.size, -1)
    layout = np.column_stack([order, links]).astype(np.uint32).ravel()
    draw = invoke(values, kernel=kernels.draw_nodes, size=order.size, extras=(buckets, indices, layout, Rng, sums))
    return Elimination(gather(values, np.array([kernels.LOG_NORMALIZER])), draw, separators.width)


def _create_width_error(max_entry_count: float) -> NotApplicableError:
    return NotApplicableError(f"its elimination would sum more than {max_entry_count:,.0f} entries")


def _order_nodes(scopes: Scopes, max_entry_count: float) -> np.ndarray:
    """Order by the smallest message first, or a large graph by reverse breadth-first search, which suits chains."""
    node_count, (rows, slots) = scopes.value_counts.size - 1, np.nonzero(scopes.nodes >= 0)
    incidence = Matrix((np.ones(rows.size), (rows, scopes.nodes[rows, slots])), (len(scopes), node_count))
    adjacency = Matrix(incidence.T @ incidence)
    if node_count > config.MAX_GREEDILY_ORDERED_NODES:
        return reverse_cuthill_mckee(adjacency, symmetric_mode=True).astype(int)

    columns, counts = adjacency.indices.tolist(), scopes.value_counts.tolist()
    spans = enumerate(itertools.pairwise(adjacency.indptr.tolist()))
    neighbors = {node: set(columns[start:stop]) - {node} for node, (start, stop) in spans}

    def get_message_size(node: int) -> float:
        is_hub = len(neighbors[node]) > math.log2(max_entry_count)  # keeps the work for each update bounded
        return math.inf if is_hub else math.prod(counts[other] for other in neighbors[node])

    heap, order = sorted((get_message_size(node), node) for node in neighbors), []
    while heap:
        size, node = heapq.heappop(heap)
        if node not in neighbors or size != get_message_size(node):
            continue
        if size > max_entry_count:
            raise _create_width_error(max_entry_count)
        order.append(node)
        for other in (separator := neighbors.pop(node)):
            neighbors[other] |= separator
            neighbors[other] -= {node, other}
            heapq.heappush(heap, (get_message_size(other), other))
    return np.array(order)


def _find_separators(scopes: Scopes, order: np.ndarray, ranks: np.ndarray, max_entry_count: float) -> Scopes:
    """Return the scope of each bucket's message: the nodes of its tables and incoming messages, except its own."""
    scope_ranks = ranks[scopes.nodes]
    buckets = np.broadcast_to(scope_ranks.min(axis=1, initial=order.size, keepdims=True), scope_ranks.shape)
    is_later = (scope_ranks > buckets) & (scopes.nodes >= 0)
    direct = Matrix((np.ones(is_later.sum()), (buckets[is_later], scope_ranks[is_later])), (order.size, order.size))
    lengths, counts = np.diff(direct.indptr), scopes.value_counts[order]
    # Only a message over several nodes adds any to its recipient, so a simple chain skips this loop.
    inherited: dict[int, list[int]] = {bucket: [] for bucket in np.flatnonzero(lengths > 1).tolist()}
    pending, pairs, entry_count = list(inherited), [], 0
    while pending:
        bucket = heapq.heappop(pending)
        own = direct.indices[direct.indptr[bucket] : direct.indptr[bucket + 1]].tolist()
        recipient, *others = separator = sorted({*own, *inherited.pop(bucket)})
        entry_count += math.prod(counts[[bucket, *separator]].tolist())
        if entry_count > max_entry_count:
            raise _create_width_error(max_entry_count)
        if others:
            if recipient not in inherited:
                heapq.heappush(pending, recipient)
            inherited.setdefault(recipient, []).extend(others)
            pairs += [(recipient, other) for other in others]
    rows, members = np.hstack([direct.tocoo().coords, np.array(pairs, int).reshape(-1, 2).T])
    return Scopes.from_pairs(rows, order[members], order.size, scopes.value_counts, max_entry_count)


def _merge_equal_tables(all_tables: Sequence[Tables]) -> tuple[Expr, np.ndarray, np.ndarray]:
    """Return the entries and the sizes of the distinct tables, and the number of each table among them.

    Tables are known to be equal if they select the same elements of one vector, as a chain's transitions do.
    """
    parts, sizes, numbers, distinct_count = [], [], [], 0
    for tables in all_tables:
        (scalar, vector), count = factor_out_scalar(tables.entries), len(tables.scopes)
        entries, groups = tables.entries, np.arange(count)
        if vector.op is gather and vector.size > 1:
            index = vector.data["index"].reshape(count, -1)
            first, groups = find_distinct_rows(index)
            entries, count = scalar * gather(vector.args[0], index[first]), first.size
        numbers.append(distinct_count + groups)
        distinct_count += count
        parts.append(entries)
        sizes.append(tables.scopes.sizes[:count])
    return concat(*parts, sizes=[x.sum() for x in sizes]), np.concatenate(sizes), np.concatenate(numbers)


def _index_inputs(
    cliques: Scopes, inputs: Scopes, input_starts: np.ndarray, ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each input to the bucket of its first node. Return the input counts and the kernels' `indices`."""
    buckets = ranks[inputs.nodes].min(axis=1, initial=len(cliques))
    used = np.argsort(buckets, kind="stable")[: np.count_nonzero(buckets < len(cliques))]
    buckets = buckets[used]
    counts = np.bincount(buckets, minlength=len(cliques)).clip(kernels.MIN_INPUT_COUNT)
    lengths = counts * cliques.sizes
    if lengths.sum() > config.MAX_ELIMINATION_INDICES:
        raise _create_width_error(config.MAX_ELIMINATION_INDICES)
    indices = np.full(lengths.sum(), kernels.NEUTRAL, np.uint32)
    first_indices = (lengths.cumsum() - lengths)[buckets] + rank_within_groups(buckets)
    for batch in np.array_split(np.arange(used.size), 1 + indices.size // config.ELIMINATION_BATCH_SIZE):
        supersets = cliques[buckets[batch]]
        steps = counts[buckets[batch]].repeat(supersets.sizes)
        entries = np.arange(supersets.entry_count) - supersets.starts.repeat(supersets.sizes)
        targets = first_indices[batch].repeat(supersets.sizes) + entries * steps
        indices[targets] = supersets.project(inputs[used[batch]], input_starts[used[batch]])
    return counts, indices
