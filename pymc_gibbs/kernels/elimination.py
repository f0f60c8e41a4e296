"""Variable elimination over precomputed indices: the sum over all states, and an exact joint draw.

Each bucket sums out one node. For each assignment of its separator and each value of its node, it multiplies
`input_count` entries of tables and of earlier messages, which `indices` lists in that order. `buckets` has a row
(value count, message size, input count) for each bucket, in the order of elimination.

The pass runs on scaled weights, which need no `exp` or `log` for each entry. If a message would underflow, it is
repeated on log weights.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from pymc_gibbs.kernels import special
from pymc_gibbs.kernels.abi import Floats, Ints, Scratch, kernel
from pymc_gibbs.kernels.jit import inline, jit

# `values` holds the log normalizer, whether the rest are logs, a neutral input, the tables, and then the messages.
LOG_NORMALIZER, _IS_LOG, NEUTRAL, FIRST_TABLE = 0, 1, 2, 3
MIN_INPUT_COUNT = 3  # buckets are padded to this count, for which the product is unrolled

# All inputs are at most 1, so clamping and underflow cause an absolute error below 1e-299 in each product.
_MIN_LOG_WEIGHT = -690.0
_MIN_ACCURATE_MESSAGE = 1e-250
_MIN_UNSCALED_MESSAGE, _SCALED_MESSAGE = 1e-30, 1e-6  # a message is rescaled if its maximum leaves [1e-30, 1]


@inline
def _read_bucket(buckets: Ints, bucket: int) -> tuple[Any, Any, Any]:
    row = buckets[np.uint64(3 * bucket) :]
    return np.int64(row[0]), np.int64(row[1]), np.int64(row[2])


@inline
def _subtract_maximum(target: Floats, source: Floats, size: Any) -> float:
    maximum = -np.inf
    for i in range(size):
        target[i] = special.select(source[i] < np.inf, source[i], -np.inf)
        maximum = special.select(target[i] > maximum, target[i], maximum)
    for i in range(size):
        target[i] -= maximum
    return maximum


@jit
def _load_tables(values: Floats, log_weights: Floats, starts: Ints, multiplicities: Floats, is_log: bool) -> float:
    """Copy each table relative to its maximum, and return the sum of the maxima. NaN and +inf get zero weight."""
    tables, log_scale = values[FIRST_TABLE:], 0.0
    values[_IS_LOG], values[NEUTRAL] = is_log, not is_log
    for table in range(multiplicities.size):
        first, size = np.uint64(starts[table]), np.int64(starts[table + 1]) - np.int64(starts[table])
        target, source = tables[first:], log_weights[first:]
        if size == 2:  # as in `_pass_scaled_messages`
            maximum = _subtract_maximum(target, source, 2)
        elif size == 3:
            maximum = _subtract_maximum(target, source, 3)
        else:
            maximum = _subtract_maximum(target, source, size)
        log_scale += multiplicities[table] * maximum
    for i in range(0 if is_log else log_weights.size):
        clamped = special.select(tables[i] > _MIN_LOG_WEIGHT, tables[i], _MIN_LOG_WEIGHT)
        tables[i] = special.select(tables[i] > -np.inf, special.exp(clamped), 0.0)
    return log_scale


@inline
def _multiply_inputs(values: Floats, inputs: Ints, assignment: int, input_count: int) -> float:
    product = 1.0
    for i in range(input_count):
        product *= values[inputs[np.uint64(assignment * input_count + i)]]
    return product


@inline
def _write_message(
    message: Floats, values: Floats, inputs: Ints, value_count: int, size: int, input_count: int
) -> tuple[float, float]:
    """Write one bucket's sums of products, and return their minimum and maximum."""
    minimum, maximum = np.inf, 0.0
    for entry in range(size):
        total = _multiply_inputs(values, inputs, entry * value_count, input_count)
        for k in range(1, value_count):
            total += _multiply_inputs(values, inputs, entry * value_count + k, input_count)
        message[np.uint64(entry)] = total
        minimum = special.select(total < minimum, total, minimum)
        maximum = special.select(total > maximum, total, maximum)
    return minimum, maximum


@inline
def _has_underflow(
    message: Floats, values: Floats, inputs: Ints, value_count: int, size: int, input_count: int
) -> bool:
    """Return whether an entry is too small to be accurate, although one of its products has no zero input."""
    for entry in range(size):
        for k in range(value_count if message[entry] < _MIN_ACCURATE_MESSAGE else 0):
            is_positive = True
            for i in range(input_count):
                is_positive &= values[inputs[np.uint64((entry * value_count + k) * input_count + i)]] > 0.0
            if is_positive:
                return True
    return False


@jit
def _pass_scaled_messages(values: Floats, position: int, buckets: Ints, indices: Ints) -> float:
    """Write the messages from `position` on. Return the log of the sum, or NaN if a message underflows."""
    log_total, cursor = 0.0, 0
    for bucket in range(buckets.size // 3):
        value_count, size, input_count = _read_bucket(buckets, bucket)
        message, inputs = values[np.uint64(position) :], indices[np.uint64(cursor) :]
        # Constant arguments let LLVM unroll the loops of the usual chains.
        if input_count != MIN_INPUT_COUNT:
            minimum, maximum = _write_message(message, values, inputs, value_count, size, input_count)
        elif value_count == size == 2:
            minimum, maximum = _write_message(message, values, inputs, 2, 2, MIN_INPUT_COUNT)
        elif value_count == size == 3:
            minimum, maximum = _write_message(message, values, inputs, 3, 3, MIN_INPUT_COUNT)
        else:
            minimum, maximum = _write_message(message, values, inputs, value_count, size, MIN_INPUT_COUNT)
        if minimum < _MIN_ACCURATE_MESSAGE and _has_underflow(message, values, inputs, value_count, size, input_count):
            return np.nan
        if maximum == 0.0:
            return -np.inf
        if size == 1 or not _MIN_UNSCALED_MESSAGE <= maximum <= 1.0:
            divisor = maximum if size == 1 else maximum / _SCALED_MESSAGE
            log_total += special.log(divisor)
            for entry in range(size):
                message[entry] /= divisor
        position, cursor = position + size, cursor + value_count * size * input_count
    return log_total


@inline
def _accumulate_weights(sums: Floats, values: Floats, inputs: Ints, value_count: int, input_count: int) -> float:
    """Write the cumulative weights of a node's values to `sums`, and return the log of their unit."""
    if not values[_IS_LOG]:
        total = 0.0
        for k in range(value_count):
            total += _multiply_inputs(values, inputs, k, input_count)
            sums[k] = total
        return 0.0
    maximum, total = -np.inf, 0.0
    for k in range(value_count):
        sums[k] = 0.0
        for i in range(k * input_count, (k + 1) * input_count):
            sums[k] += values[inputs[np.uint64(i)]]
        maximum = max(maximum, sums[k])
    for k in range(value_count):
        total += special.exp(sums[k] - maximum) if sums[k] > -np.inf else 0.0
        sums[k] = total
    return maximum


@jit
def _pass_log_messages(values: Floats, position: int, buckets: Ints, indices: Ints, sums: Floats) -> float:
    """Write the logs of the messages from `position` on, and return the log of the sum."""
    log_total, cursor = 0.0, 0
    for bucket in range(buckets.size // 3):
        value_count, size, input_count = _read_bucket(buckets, bucket)
        message, maximum = values[position:], -np.inf
        for entry in range(size):
            log_unit = _accumulate_weights(sums, values, indices[cursor:], value_count, input_count)
            message[entry] = log_unit + special.log(sums[value_count - 1])
            maximum = max(maximum, message[entry])
            cursor += value_count * input_count
        if maximum == -np.inf:
            return maximum
        for entry in range(size):
            message[entry] -= maximum
        log_total += maximum
        position += size
    return log_total


@kernel(cost=0.8)
def eliminate_nodes(
    values: Floats,
    log_weights: Floats,
    table_starts: Ints,
    multiplicities: Floats,
    buckets: Ints,
    indices: Ints,
    sums: Scratch,
) -> None:
    """Compute all messages and the log normalizer. Each table occurs `multiplicities` times in the product."""
    position = FIRST_TABLE + log_weights.size
    log_total = _load_tables(values, log_weights, table_starts, multiplicities, False)
    if log_total > -np.inf:
        log_total += _pass_scaled_messages(values, position, buckets, indices)
    if log_total != log_total:
        log_total = _load_tables(values, log_weights, table_starts, multiplicities, True)
        log_total += _pass_log_messages(values, position, buckets, indices, sums)
    values[LOG_NORMALIZER] = log_total


@kernel(cost=0.3)
def draw_nodes(
    out: Floats, values: Floats, buckets: Ints, indices: Ints, cliques: Ints, rng: Generator, sums: Scratch
) -> None:
    """Draw the index of each node's value, in reverse order of elimination, or NaN if no state is possible.

    `values` is the output of `eliminate_nodes`. `cliques` has a row for each bucket: the number of its node, then
    the number and the stride of each node of its separator. Padding has a stride of 0.
    """
    is_possible = values[LOG_NORMALIZER] > -np.inf
    out[:] = 0.0 if is_possible else np.nan
    cursor, width = indices.size, cliques.size // out.size
    for bucket in range(out.size * is_possible - 1, -1, -1):
        value_count, size, input_count = _read_bucket(buckets, bucket)
        cursor -= value_count * input_count * size
        clique, entry = cliques[np.uint64(width * bucket) :], np.int64(0)
        for slot in range(1, width, 2):
            entry += np.int64(out[clique[slot]]) * np.int64(clique[slot + 1])
        inputs = indices[np.uint64(cursor + entry * value_count * input_count) :]
        if input_count == MIN_INPUT_COUNT:  # as in `_pass_scaled_messages`
            _accumulate_weights(sums, values, inputs, value_count, MIN_INPUT_COUNT)
        else:
            _accumulate_weights(sums, values, inputs, value_count, input_count)
        threshold, index = (1.0 - rng.random()) * sums[value_count - 1], 0
        for k in range(value_count - 1):
            index += sums[k] < threshold
        out[clique[0]] = index
