"""The pullbacks, Jacobians and sparsity patterns of the operators that are linear in their data operands."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_gibbs.ir.expr import Expr, add, concat, gather, get_concat_segments, switch, take
from pymc_gibbs.ir.functions import apply_check, logical_not
from pymc_gibbs.ir.linear import (
    Matrix,
    bin_sum,
    build_cumsum_matrix,
    build_selection_matrix,
    cumsum,
    linear,
    multiply_matrices,
    reversed_cumsum,
    scatter,
)
from pymc_gibbs.ir.op import MatrixMap


def _embed_rows(matrix: Matrix, start: int, row_count: int) -> Matrix:
    """Return a matrix of `row_count` rows that is zero except for `matrix`, from row `start` on."""
    return build_selection_matrix(start + np.arange(matrix.shape[0]), row_count).T.tocsr() @ matrix


def _push_concat_forward(x: Expr) -> Sequence[MatrixMap]:
    return [functools.partial(_embed_rows, start=start, row_count=x.size) for _, start, _ in get_concat_segments(x)]


for _op in (add, apply_check, switch, gather, take, linear, concat, cumsum):
    _op.is_linear = True

add.pullback = apply_check.pullback = lambda x, cotangent: [cotangent] * len(x.args)
add.pushforward = lambda x: [lambda matrix: matrix] * len(x.args)

switch.pullback = lambda x, cotangent: [None, cotangent * x.args[0], cotangent * logical_not(x.args[0])]

gather.pullback = lambda x, cotangent: [bin_sum(cotangent, x.data["index"], x.args[0].size)]
gather.pushforward = lambda x: [lambda matrix: matrix[x.data["index"]]]
gather.sparsity = lambda x, patterns, _: patterns[0][x.data["index"]]

take.pullback = lambda x, cotangent: [scatter(cotangent, x.args[1], x.args[0].size), None]
take.sparsity = lambda x, patterns, densify: densify(patterns[0]) + patterns[1]

linear.pullback = lambda x, cotangent: [linear(cotangent, x.data["matrix"].T)]
linear.pushforward = lambda x: [functools.partial(multiply_matrices, x.data["matrix"])]
linear.sparsity = lambda x, patterns, _: abs(x.data["matrix"]).sign() @ patterns[0]

concat.pullback = lambda x, cotangent: [
    gather(cotangent, np.arange(start, stop)) for _, start, stop in get_concat_segments(x)
]
concat.pushforward = _push_concat_forward
concat.sparsity = lambda x, patterns, _: sparse.vstack(patterns, "csr")

cumsum.pullback = lambda x, cotangent: [reversed_cumsum(cotangent, **x.data)]
cumsum.pushforward = lambda x: [functools.partial(multiply_matrices, build_cumsum_matrix(**x.data))]
