"""Substitutions in PyTensor graphs, in time that is linear in the number of variables.

PyMC's own substitutions and PyTensor's rewrites use a `FunctionGraph`, which takes quadratic time in its input count.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_gibbs import config
from pymc_gibbs.ir.traversal import postorder


def get_inputs(x: Variable) -> Sequence[Variable]:
    """Return the inputs of the node that computes `x`, if there is one."""
    return x.owner.inputs if x.owner is not None else ()


def substitute_variables(outputs: Sequence[Variable], find: Callable[[Variable], Variable | None]) -> list[Variable]:
    """Return `outputs` with each `x` replaced by `find(x)`, unless that is None. Replacements are searched too."""
    find_cached = functools.cache(find)
    results: dict[Variable, Variable] = {}
    nodes: dict[Apply, Apply] = {}
    for x in postorder(outputs, lambda y: get_inputs(y) if find_cached(y) is None else [find_cached(y)]):
        if (replacement := find_cached(x)) is not None:
            results[x] = results.get(replacement, replacement)
        elif any(y in results for y in get_inputs(x)):
            if x.owner not in nodes:
                inputs = [results.get(y, y) for y in x.owner.inputs]
                nodes[x.owner] = x.owner.clone_with_new_inputs(inputs, strict=False)
            results[x] = nodes[x.owner].outputs[x.index]
    return [results.get(x, x) for x in outputs]


def substitute_values(model: Any, outputs: Sequence[Variable]) -> list[Variable]:
    """Return the equivalent of `model.replace_rvs_by_values(outputs)`."""

    def find_value(rv: Variable) -> Variable | None:
        value, transform = model.rvs_to_values.get(rv), model.rvs_to_transforms.get(rv)
        if transform is None:
            return value
        return rv.type.filter_variable(transform.backward(value, *rv.owner.inputs), allow_convert=True)

    return substitute_variables(outputs, find_value)


def detach_wide_subgraphs(outputs: Sequence[Variable]) -> tuple[list[Variable], dict[Variable, Variable]]:
    """Replace the tensors that read more than `MAX_REWRITTEN_INPUT_COUNT` inputs or placeholders by placeholders.

    A tensor is kept if it is random or is computed from named dimensions, since it needs PyTensor's rewrites.

    Returns
    -------
    list of Variable
        `outputs`, as functions of the placeholders.
    dict
        For each placeholder in those, the variable that it replaces.
    """
    roots: dict[Variable, frozenset[Variable] | None] = {}  # None for a variable that must be kept
    placeholders: dict[Variable, Variable] = {}
    for x in postorder(outputs, get_inputs):
        sets = [inherited for y in get_inputs(x) if (inherited := roots[y]) is not None]
        is_random = x.owner is not None and isinstance(x.owner.op, RNGConsumerOp)
        if is_random or hasattr(x.type, "dims") or len(sets) < len(get_inputs(x)):
            roots[x] = None
            continue
        roots[x] = union = frozenset().union(*sets) if sets or isinstance(x, Constant) else frozenset([x])
        if len(union) > config.MAX_REWRITTEN_INPUT_COUNT and isinstance(x.type, TensorType):
            roots[x], placeholders[x] = frozenset([x]), x.type()
    detached = substitute_variables(outputs, placeholders.get)
    used = set(postorder(detached, get_inputs))
    return detached, {placeholder: x for x, placeholder in placeholders.items() if placeholder in used}
