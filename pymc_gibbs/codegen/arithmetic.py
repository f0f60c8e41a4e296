"""Emits a sum or product of several operands as binary and fused calls, reusing the partial results that exist."""

import itertools

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.emitter import CallEmitter, Emission
from pymc_gibbs.codegen.layouts import find_run_layout
from pymc_gibbs.ir.expr import ZERO, Expr, combine_operands, factor_out_scalar, gather, multiply
from pymc_gibbs.ir.linear import build_selection_matrix
from pymc_gibbs.kernels import arrays, elementwise

_MAX_SEARCHED_FACTOR_COUNT = 7  # the search for an evaluated partial product tries every subset


def _find_operands(emitter: CallEmitter, x: Expr) -> list[Expr]:
    """Return the operands of a sum or product, with loop invariants and evaluated partial products combined.

    The scalars come first.
    """
    scope = emitter.scope
    operands = [operand for operand in x.args if scope.find_target(operand) is scope]
    if 1 < len(x.args) - len(operands) < len(x.args):
        invariants = [operand for operand in x.args if scope.find_target(operand) is not scope]
        operands.insert(0, combine_operands(x, invariants))
    else:
        operands = list(x.args)
    if x.op is multiply and len(operands) <= _MAX_SEARCHED_FACTOR_COUNT:
        subsets = (itertools.combinations(operands, count) for count in range(len(operands) - 1, 1, -1))
        for subset in itertools.chain.from_iterable(subsets):
            if (product := emitter.products.get(frozenset(subset))) is not None and product in emitter.cache:
                operands = [product, *(operand for operand in operands if operand not in subset)]
                break
    # A long nested operand comes last, or each partial result would hold the set of all its variables.
    operands.sort(
        key=lambda y: (len(y.args) > config.MAX_FLATTENED_OPERANDS and y.op is x.op, y.size > 1, y.op is multiply)
    )
    # Building the partial results takes time quadratic in the number of operands.
    while len(operands) > config.MAX_OPERAND_BATCH_SIZE:
        batches = itertools.batched(operands, config.MAX_OPERAND_BATCH_SIZE, strict=False)
        operands = [combine_operands(x, batch) for batch in batches]
    return operands


def split_operands(emitter: CallEmitter, x: Expr) -> tuple[Expr, Expr]:
    """Split a sum or product into two operands. Each is an expression, which other sums or products can share."""
    *rest, last = _find_operands(emitter, x)
    return combine_operands(x, rest), last


def _emit_scaled_product(emitter: CallEmitter, x: Expr, start: Expr, product: Expr) -> Emission | None:
    """Evaluate `x` = `start` + `product` in one call, if `product` has a scalar factor and several vector factors."""
    operands = _find_operands(emitter, product)
    scalars, vectors = ([y for y in operands if (y.size > 1) == is_vector] for is_vector in (False, True))
    if not scalars or len(vectors) < 2:
        return None
    factors = combine_operands(product, scalars), combine_operands(product, vectors[:-1]), vectors[-1]
    return emitter.emit_kernel(x, elementwise.add_scaled_product, start, *factors)


def emit_sum(emitter: CallEmitter, x: Expr) -> Emission:
    start, last = split_operands(emitter, x)
    if emitter.scope.find_target(last) is emitter.scope:  # fusing an invariant would repeat it in every iteration
        scalar, selection = factor_out_scalar(last)
        is_expanding = selection.op is gather and selection.args[0].size < selection.size
        if is_expanding and start.size > 1 and selection not in emitter.cache:
            source, index = scalar * selection.args[0], selection.data["index"]
            if layout := find_run_layout(build_selection_matrix(index, source.size)):
                return emitter.emit_kernel(x, layout.kernel, start, source, *layout.arrays)
            return emitter.emit_kernel(x, arrays.add_gathered, start, source, index.astype(np.uint32))
        if last.op is multiply and last not in emitter.cache and last.size == x.size:
            return _emit_scaled_product(emitter, x, start, last) or emitter.emit_kernel(
                x, elementwise.add_product, start, *split_operands(emitter, last)
            )
    return emitter.emit_kernel(x, elementwise.add, start, last)


def emit_product(emitter: CallEmitter, x: Expr) -> Emission:
    factors = frozenset(x.args)
    if (product := emitter.products.get(factors)) is not None and product in emitter.cache:
        return emitter.emit_broadcast(product, None)
    emitter.products[factors] = x
    return _emit_scaled_product(emitter, x, ZERO, x) or emitter.emit_kernel(
        x, elementwise.multiply, *split_operands(emitter, x)
    )
