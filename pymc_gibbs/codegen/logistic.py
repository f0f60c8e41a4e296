"""Emits the logistic functions of a vector x from exp(-|x|) and its log1p, which all those of x and -x share.

Separate passes are also faster than one, whose chain of dependent instructions is too long to pipeline.
"""

from pymc_gibbs import config
from pymc_gibbs.codegen.emitter import CallEmitter, Emission
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import Expr
from pymc_gibbs.ir.functions import compute_log_odds
from pymc_gibbs.kernels import logistic


def _compute_decay(x: Expr) -> Expr:
    return invoke(x, kernel=logistic.decay, size=x.size)


def _compute_log1p_decay(x: Expr) -> Expr:
    return invoke(_compute_decay(x), kernel=logistic.log1p_of_fraction, size=x.size)


def _select_sign(emitter: CallEmitter, x: Expr) -> tuple[Expr, int]:
    """Return `-x` and -1 if the functions of `-x` are evaluated already, or else `x` and 1."""
    return (-x, -1) if _compute_decay(x) not in emitter.cache and _compute_decay(-x) in emitter.cache else (x, 1)


def emit_softplus(emitter: CallEmitter, x: Expr) -> Emission:
    if x.size < config.MIN_STAGED_SIZE:
        return emitter.emit_kernel(x, x.op.kernel, *x.args)
    argument, sign = _select_sign(emitter, x.args[0])
    return emitter.emit_kernel(x, logistic.finish_softplus, argument, _compute_log1p_decay(argument), sign)


def emit_softplus_sum(emitter: CallEmitter, x: Expr) -> Emission:
    """Evaluate `x`, the unweighted sum of a softplus."""
    argument, sign = _select_sign(emitter, x.args[0].args[0])
    return emitter.emit_kernel(x, logistic.sum_softplus, argument, _compute_decay(argument), sign)


def emit_sigmoid(emitter: CallEmitter, x: Expr) -> Emission:
    if x.size < config.MIN_STAGED_SIZE:
        return emitter.emit_kernel(x, x.op.kernel, *x.args)
    argument, sign = _select_sign(emitter, x.args[0])
    return emitter.emit_kernel(x, logistic.finish_sigmoid, argument, _compute_decay(argument), sign)


def emit_logaddexp(emitter: CallEmitter, x: Expr) -> Emission:
    log_odds = compute_log_odds(*x.args)
    if log_odds.size < max(x.size, config.MIN_STAGED_SIZE):
        return emitter.emit_kernel(x, x.op.kernel, *x.args)
    operands = sorted(x.args, key=lambda operand: operand.size)
    return emitter.emit_kernel(x, logistic.finish_logaddexp, *operands, _compute_log1p_decay(log_odds))
