"""The log of a sum of several exponentials, element by element."""

from collections.abc import Sequence

import numpy as np

from pymc_gibbs.ir.autodiff import define_pullback
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import Expr, concat, const, gather, intern_node
from pymc_gibbs.ir.functions import logaddexp, parenthesize
from pymc_gibbs.ir.op import define_op
from pymc_gibbs.kernels import elementwise


def _compute_parts(cases: Sequence[Expr]) -> list[Expr]:
    """Return the exponential of each case relative to the largest, then their sum, and then the result."""
    size, count = max(case.size for case in cases), len(cases)
    stacked = concat(*cases, sizes=[size] * count)
    parts = invoke(
        stacked, kernel=elementwise.log_sum_exp, size=(count + 2) * size, lengths=[count * size], extras=(size,)
    )
    return [gather(parts, index) for index in np.arange((count + 2) * size).reshape(-1, size)]


def evaluate_log_sum_exp(*cases: Expr) -> Expr:
    """Return the kernel call that evaluates `log_sum_exp`."""
    return _compute_parts(cases)[-1]


@define_op(is_pointwise=True)
def log_sum_exp(*cases: Expr) -> Expr:
    """Return log Σ exp(case)."""
    if len(cases) < 3:
        return logaddexp(*cases) if len(cases) == 2 else cases[0]
    if all(case.op is const for case in cases):
        return evaluate_log_sum_exp(*cases)
    return intern_node(log_sum_exp, cases, max(case.size for case in cases))


@define_pullback(log_sum_exp)
def _pull_back_log_sum_exp(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    *weights, total, _ = _compute_parts(x.args)
    scale = parenthesize(cotangent / total)
    return [scale * weight for weight in weights]
