"""Rewrites the softmax normalizers of a log density in a form that is faster to evaluate, but harder to analyze."""

import math
from collections.abc import Collection

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import Expr, StateVariable, add, const, gather, multiply, switch
from pymc_gibbs.ir.linear import build_cumsum_matrix, cumsum, linear
from pymc_gibbs.ir.log_sum_exp import log_sum_exp
from pymc_gibbs.ir.traversal import fold
from pymc_gibbs.kernels import arrays

_MAX_SELECTION_DEPTH = 4


def simplify_softmax(density: Expr, variables: Collection[StateVariable]) -> Expr:
    """Return the scalar `density` in a faster form, up to terms that do not read `variables`."""
    inputs, normalizers = frozenset(variables), dict[Expr, Expr]()

    def get_children(x: Expr) -> tuple[Expr, ...]:
        return () if x.variables.isdisjoint(inputs) else x.args

    def rewrite(x: Expr, args: list[Expr]) -> Expr:
        x = x.op(*args, **x.data) if args and tuple(args) != x.args else x
        if x.op is f.log:
            return _replace_shifted_sum(x, normalizers) or x
        return (_remove_overflow_guard(x, normalizers) or x) if x.op is switch else x

    (result,) = fold([density], get_children, rewrite)
    if result is density:
        return density
    terms = SufficientStatistics(variables)  # in which the shifts cancel
    terms.add_term(result, 1)
    return terms.compute_total()


def _replace_shifted_sum(x: Expr, normalizers: dict[Expr, Expr]) -> Expr | None:
    """Rewrite log Σ exp(y - max y) over short rows as `log_sum_exp` - max y, and record the former under the latter."""
    sums = x.args[0]
    if sums.op is not linear or sums.args[0].op is not f.exp or sums.args[0].args[0].op is not add:
        return None
    matrix, shifted = sums.data["matrix"], sums.args[0].args[0]
    lengths = np.diff(matrix.indptr)
    if np.ptp(lengths) or lengths[0] > min(x.size, config.MAX_UNROLLED_ROW_LENGTH) or (matrix.data != 1).any():
        return None
    for term in shifted.args:
        if (shift := -term).op is gather and (maxima := shift.args[0]).data.get("kernel") is arrays.segment_max:
            is_aligned = gather(shift, matrix.indices) is gather(maxima, np.arange(x.size).repeat(lengths))
            logits = add(*(other for other in shifted.args if other is not term))
            if is_aligned and maxima.size == x.size and gather(logits, matrix.indices) is maxima.args[0]:
                cases = (_select_elements(logits, index) for index in matrix.indices.reshape(x.size, -1).T)
                normalizers[maxima] = log_sum_exp(*cases)
                return normalizers[maxima] - maxima
    return None


def _select_elements(x: Expr, index: np.ndarray, depth: int = _MAX_SELECTION_DEPTH) -> Expr:
    """Return `x[index]`, computing only those elements of the sums, products and linear maps that lead to it."""
    selection = gather(x, index)
    if selection.op is not gather or selection.size >= selection.args[0].size or not depth:
        return selection
    source, index = selection.args[0], selection.data["index"]
    if source.op in (add, multiply):
        return source.op(*(_select_elements(arg, index, depth - 1) for arg in source.args))
    if source.op is cumsum and source.data["length"] <= config.MAX_UNROLLED_ROW_LENGTH:
        return linear(source.args[0], build_cumsum_matrix(**source.data)[index])
    return linear(source.args[0], source.data["matrix"][index]) if source.op is linear else selection


def _remove_overflow_guard(x: Expr, normalizers: dict[Expr, Expr]) -> Expr | None:
    """Drop the test for an infinite maximum, since `log_sum_exp` then has that value itself."""
    condition, maxima, normalizer = x.args
    is_guard = normalizers.get(maxima) is normalizer and condition is f.equal(f.absolute(maxima), const(math.inf))
    return normalizer if is_guard else None
