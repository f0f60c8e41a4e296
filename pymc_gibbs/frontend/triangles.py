"""Reads a matrix parameter as PyMC's compiled graph does: a Cholesky factorization sees only the lower triangle."""

from collections.abc import Callable

import numpy as np
from pytensor.assumptions import LOWER_TRIANGULAR, UPPER_TRIANGULAR, check_assumption
from pytensor.graph import Constant as GraphConstant
from pytensor.graph import FunctionGraph, Variable, graph_inputs
from pytensor.tensor.math import Dot

from pymc_gibbs.frontend import tensor
from pymc_gibbs.frontend.tensor import Tensor
from pymc_gibbs.ir import linalg as matrices
from pymc_gibbs.ir.expr import (
    ZERO,
    Expr,
    StateVariable,
    concat,
    const,
    decompose_index,
    factor_out_scalar,
    gather,
    take,
)

_SYMMETRY_TOLERANCE = 1e-10  # relative; the inverse of a symmetric constant is symmetric only to rounding error


def strip_batch_axes(variable: Variable) -> Variable:
    """Return `variable` without the leading axes of length 1 that broadcasting added."""
    while variable.owner is not None and getattr(variable.owner.op, "is_left_expand_dims", False):
        variable = variable.owner.inputs[0]
    return variable


def is_folded(variable: Variable) -> bool:
    """Return whether PyTensor replaces `variable` by a constant. It does not fold `pm.Data`."""
    return all(isinstance(x, GraphConstant) for x in graph_inputs([variable]))


def find_gram_factors(matrix: Variable) -> tuple[Variable, Variable] | None:
    """Return `left` and `right` if `matrix` is `left @ right`, and one is the transpose of the other."""
    node = strip_batch_axes(matrix).owner
    if node is None or type(getattr(node.op, "core_op", node.op)) is not Dot:
        return None
    left, right = node.inputs
    return (left, right) if _is_transpose(left, right) or _is_transpose(right, left) else None


def find_cholesky_factor(matrix: Variable) -> Variable | None:
    """Return L if PyTensor rewrites `cholesky(matrix)` to L, as it does for `L @ L.T` with L declared triangular.

    The upper triangle of L can hold anything. A constant product is folded before that rewrite applies.
    """
    if (factors := find_gram_factors(matrix)) is None or is_folded(matrix):
        return None
    left, right = factors
    root, key = (left, LOWER_TRIANGULAR) if _is_transpose(right, left) else (right, UPPER_TRIANGULAR)
    graph = FunctionGraph(outputs=[root], clone=True)
    return left if getattr(root.tag, key.name, False) or check_assumption(graph, graph.outputs[0], key) else None


def _is_transpose(variable: Variable, source: Variable) -> bool:
    node = variable.owner
    return bool(node and getattr(node.op, "is_left_expanded_matrix_transpose", False) and node.inputs[0] is source)


def zero_upper_triangle(matrix: Tensor) -> Tensor:
    """Return `matrix` with zeros above the diagonal."""
    scalar, vector = factor_out_scalar(matrix.expr)
    is_lower = np.tri(matrix.shape[-1], dtype=bool)
    if matrix[..., ~is_lower].expr is ZERO:
        return matrix
    parts = [Tensor(vector, matrix.shape), Tensor(ZERO, ())]
    return Tensor(scalar * tensor.join_tensors(parts, lambda indices: np.where(is_lower, *indices)).expr, matrix.shape)


def mirror_lower_triangle(matrix: Tensor) -> Tensor:
    """Return the symmetric matrix that has the lower triangle of `matrix`."""
    return matrix.reindex(get_mirror_indices)


def get_mirror_indices(indices: np.ndarray) -> np.ndarray:
    """Return square matrices of indices with the upper triangle replaced by the transposed lower one."""
    return np.where(np.tri(indices.shape[-1], dtype=bool), indices, indices.mT)


def is_symmetric(matrix: Tensor, is_symmetric_variable: Callable[[StateVariable], bool]) -> bool:
    """Return whether the structure of `matrix` proves that it is symmetric.

    Parameters
    ----------
    matrix : Tensor
        A square matrix, or a batch of them.
    is_symmetric_variable : callable
        Returns whether a state variable holds symmetric matrices.
    """
    order, visited = matrix.shape[-1], set()
    stack = [(matrix.expr, matrix.flat_indices.ravel(), matrix.flat_indices.mT.ravel())]
    while stack:  # each entry requires that `x[left]` equals `x[right]`
        x, left, right = stack.pop()
        left, right = left[left != right], right[left != right]
        if x.size == 1 or not left.size or (key := (x, left.tobytes(), right.tobytes())) in visited:
            continue
        visited.add(key)
        if x.op is const:
            if not np.allclose(x.value[left], x.value[right], rtol=_SYMMETRY_TOLERANCE, atol=0):
                return False
        elif isinstance(x, StateVariable) or (x.op is matrices.inverse and x.data["order"] == order):
            if x.size % order**2 or (np.arange(x.size).reshape(-1, order, order).mT.ravel()[left] != right).any():
                return False
            if isinstance(x, StateVariable) and not is_symmetric_variable(x):
                return False
            indices = np.arange(x.size).reshape(-1, order, order)
            stack += [(arg, indices.ravel(), indices.mT.ravel()) for arg in x.args]
        elif (equalities := _reduce_equality(x, left, right)) is not None:
            stack += equalities
        else:
            return False
    return True


def _reduce_equality(x: Expr, left: np.ndarray, right: np.ndarray) -> list[tuple[Expr, np.ndarray, np.ndarray]] | None:
    """Return equalities within the arguments of `x` that imply `x[left] == x[right]`, or None if there are none."""
    if x.op.is_pointwise:
        return [(arg, left, right) for arg in x.args]
    if x.op is gather:
        return [(x.args[0], x.data["index"][left], x.data["index"][right])]
    if x.op is concat:
        starts = np.cumsum([0, *x.data["sizes"]])
        segment_index = np.searchsorted(starts, left, "right") - 1
        if (segment_index != np.searchsorted(starts, right, "right") - 1).any():
            return None
        return [
            (segment, left[segment_index == k] - starts[k], right[segment_index == k] - starts[k])
            for k, segment in enumerate(x.args)
        ]
    if x.op is take:
        base, stride, label = decompose_index(x.args[1])
        source, pairs = x.args[0], np.unique(np.broadcast_to(base, x.size)[[left, right]], axis=1)
        if not stride:
            return None
        offsets = stride * np.arange(-source.size // abs(stride), source.size // abs(stride) + 1)
        shifted = (pairs[..., None] + offsets).reshape(2, -1)
        in_range = ((shifted >= 0) & (shifted < source.size)).all(axis=0)
        return [(label, left, right), (source, shifted[0, in_range], shifted[1, in_range])]
    return None
