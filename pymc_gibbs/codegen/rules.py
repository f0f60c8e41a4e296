"""The kernel calls that evaluate each operator, including fused forms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.matrix_products import find_matrix_product
from pymc_gibbs.codegen.arithmetic import emit_product, emit_sum, split_operands
from pymc_gibbs.codegen.emitter import Broadcast, CallEmitter, Emission
from pymc_gibbs.codegen.layouts import find_run_layout, select_layout
from pymc_gibbs.codegen.logistic import emit_logaddexp, emit_sigmoid, emit_softplus, emit_softplus_sum
from pymc_gibbs.codegen.scopes import ScopeKind
from pymc_gibbs.ir import linalg
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import (
    ZERO,
    Expr,
    add,
    concat,
    const,
    gather,
    get_concat_segments,
    multiply,
    power,
    switch,
    take,
)
from pymc_gibbs.ir.functions import logaddexp, parenthesize, sigmoid, softplus
from pymc_gibbs.ir.linear import Matrix, build_selection_matrix, cumsum, is_dense, linear
from pymc_gibbs.ir.log_sum_exp import evaluate_log_sum_exp, log_sum_exp
from pymc_gibbs.kernels import arrays, elementwise
from pymc_gibbs.kernels.interpreter import Buffer

type Rule = Callable[[CallEmitter, Expr], Emission]


def emit_operation(emitter: CallEmitter, x: Expr) -> Emission:
    """Emit the calls that compute `x` from its operands. `emitter.scope` is the scope in which `x` is evaluated."""
    if x.op.stable_form and (form := x.op.stable_form(x)) is not None:
        return emitter.emit_broadcast(form, None)
    return _RULES.get(x.op, _emit_pointwise)(emitter, x)


def _emit_pointwise(emitter: CallEmitter, x: Expr) -> Emission:
    return emitter.emit_kernel(x, x.op.kernel, *x.args, *x.op.extras)


def _create_rewrite_rule(rewrite: Callable[..., Expr]) -> Rule:
    """Return the rule that evaluates `rewrite(*x.args, **x.data)` for `x`."""
    return lambda emitter, x: emitter.emit_broadcast(rewrite(*x.args, **x.data), None)


def _emit_invoke(emitter: CallEmitter, x: Expr) -> Emission:
    operands = map(Broadcast, x.args, x.data["lengths"], strict=True)
    return emitter.emit_kernel(x, x.data["kernel"], *operands, *x.data["extras"])


def _emit_take(emitter: CallEmitter, x: Expr) -> Emission:
    return emitter.emit_kernel(x, arrays.take, *x.args)


def _emit_cumsum(emitter: CallEmitter, x: Expr) -> Emission:
    return emitter.emit_kernel(x, arrays.cumsum, Broadcast(x.args[0], x.size), x.data["length"])


def _emit_switch(emitter: CallEmitter, x: Expr) -> Emission:
    condition, if_true, if_false = x.args
    return emitter.emit_kernel(x, elementwise.switch, Broadcast(condition, x.size), if_true, if_false)


def _emit_power(emitter: CallEmitter, x: Expr) -> Emission:
    base, exponent = x.args[0], x.data["exponent"]
    if exponent in (-1, 0.5):
        return emitter.emit_kernel(x, elementwise.reciprocal if exponent == -1 else elementwise.sqrt, base)
    if exponent in (-2, -0.5):
        return emitter.emit_kernel(x, elementwise.reciprocal, base**-exponent)
    if abs(exponent) <= config.MAX_MULTIPLIED_EXPONENT and float(2 * exponent).is_integer():
        part = math.copysign(0.5, exponent) if exponent % 1 else math.trunc(exponent / 2)
        return emitter.emit_kernel(x, elementwise.multiply, base**part, base ** (exponent - part))
    return emitter.emit_kernel(x, elementwise.power, base, const(exponent))


def _emit_gather(emitter: CallEmitter, x: Expr) -> Emission:
    index, source = x.data["index"], (yield x.args[0])
    if isinstance(source, Buffer) and (np.diff(index) == 1).all():
        return source.get_slice(int(index[0]), index.size)
    if layout := find_run_layout(build_selection_matrix(index, source.size)):
        return (yield from emitter.emit_kernel(x, layout.kernel, ZERO, source, *layout.arrays))
    return (yield from emitter.emit_kernel(x, arrays.gather, source, index.astype(np.uint32)))


def _emit_concat(emitter: CallEmitter, x: Expr) -> Emission:
    """Evaluate each segment in its part of the result, or copy it there."""
    out = emitter.allocate_temporary(x.size)
    for segment, start, stop in get_concat_segments(x):
        part = out.get_slice(start, stop - start)
        if segment.size == part.size:
            emitter.destinations[segment] = part
        value = yield segment
        emitter.destinations.pop(segment, None)
        if value is not part:
            yield from emitter.emit_kernel(segment, arrays.copy, value, out=part)
    return out


def _emit_linear(emitter: CallEmitter, x: Expr) -> Emission:
    """Evaluate a sum of squared residuals from its Gram matrix where that is faster, and directly if it cancels."""
    expansion = None if emitter.scope.kind is ScopeKind.KERNEL_LOOP else emitter.expand_squared_residuals(x)
    if expansion is None:
        return (yield from _emit_matrix_product(emitter, x))
    result, has_canceled = expansion
    out = yield from emitter.emit_kernel(x, arrays.copy, result)
    with emitter.emit_branch((yield has_canceled), probability=0):
        direct_result = yield from _emit_matrix_product(emitter, x)
        emitter.emit_call(arrays.copy, out, direct_result)
    return out


def _emit_matrix_product(emitter: CallEmitter, x: Expr) -> Emission:
    matrix, source = x.data["matrix"], x.args[0]
    if matrix.shape[0] == 1 and matrix.nnz == source.size and (matrix.data == 1).all():
        if source.op is softplus and source.size >= config.MIN_STAGED_SIZE and source not in emitter.cache:
            return emit_softplus_sum(emitter, x)
        if source.op is multiply:
            return emitter.emit_kernel(x, arrays.dot, *split_operands(emitter, source))
        if source.op is power and source.data["exponent"] == 2:
            return emitter.emit_kernel(x, arrays.dot, source.args[0], source.args[0])
    if matrix.shape[0] == 1 and is_dense(matrix):
        return emitter.emit_kernel(x, arrays.dot, source, const(matrix.toarray()))
    if (product := find_matrix_product(x)) is not None:
        return emitter.emit_broadcast(product, None)
    is_full = 2 * matrix.nnz > math.prod(matrix.shape)
    if not is_full and (layout := find_run_layout(matrix)):
        return emitter.emit_kernel(x, layout.kernel, ZERO, source, *layout.arrays)
    if not is_dense(matrix) and matrix.nnz > config.MAX_CACHED_MATRIX_ENTRIES:
        # Of entries that are all equal, a kernel reads only the pattern.
        is_common = matrix.data == np.median(matrix.data[:: 1 + matrix.nnz // 1000])
        if 0.8 < is_common.mean() < 1:
            terms = (
                linear(source, Matrix((matrix.data * mask, matrix.indices, matrix.indptr), matrix.shape, copy=True))
                for mask in (is_common, ~is_common)
            )
            return emitter.emit_kernel(x, elementwise.add, *terms)
    layout = select_layout(matrix)
    return emitter.emit_kernel(x, layout.kernel, source, *layout.arrays)


_RULES: dict[Any, Rule] = {
    add: emit_sum,
    multiply: emit_product,
    power: _emit_power,
    gather: _emit_gather,
    take: _emit_take,
    concat: _emit_concat,
    switch: _emit_switch,
    cumsum: _emit_cumsum,
    linear: _emit_linear,
    softplus: emit_softplus,
    sigmoid: emit_sigmoid,
    logaddexp: emit_logaddexp,
    log_sum_exp: _create_rewrite_rule(evaluate_log_sum_exp),
    invoke: _emit_invoke,
    parenthesize: _create_rewrite_rule(lambda x: x),
    **{op: _create_rewrite_rule(evaluate) for op, evaluate in linalg.EVALUATORS.items()},
}
