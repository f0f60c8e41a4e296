"""Symbolic reverse-mode differentiation.

The rules are in `ir/derivative_rules.py` and `ir/linear_rules.py`. To add one, decorate it with `define_pullback`.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, concat, gather, get_operand_lengths
from pymc_gibbs.ir.formatting import format_expression
from pymc_gibbs.ir.linear import build_selection_matrix, linear, reduce_sum
from pymc_gibbs.ir.op import Op
from pymc_gibbs.ir.traversal import postorder
from pymc_gibbs.kernels.abi import Kernel

type Pullback = Callable[[Expr, Expr], Sequence[Expr | None]]
_kernel_pullbacks: dict[Kernel, Pullback] = {}


class NotDifferentiableError(ValueError):
    """An expression that reads the variables has no derivative rule. The message names the expression."""


def define_pullback(target: Op | Kernel) -> Callable[[Pullback], Pullback]:
    """Return a decorator that makes a function the pullback of an `Op`, or of each `invoke` of a kernel.

    A pullback receives a node and its cotangent, whose size is the node's or 1. It returns one cotangent for each
    operand, at the length to which that operand is broadcast, or None for zero. Where the node's cotangent is 0, its
    results must be 0 even if the node is NaN. A product with the cotangent has that property.
    """

    def register(pullback: Pullback) -> Pullback:
        if isinstance(target, Op):
            target.pullback = pullback
        else:
            _kernel_pullbacks[target] = pullback
        return pullback

    return register


def get_pullback(x: Expr) -> Pullback | None:
    """Return the pullback of the node `x`, or None if it has none."""
    return _kernel_pullbacks.get(x.data["kernel"]) if x.op is invoke else x.op.pullback


def compute_gradients(output: Expr, variables: Sequence[StateVariable]) -> list[Expr]:
    """Return the gradient of `output` with respect to each of `variables`.

    Step functions and checks have a zero derivative. An unselected branch or a masked row contributes 0, even if it is
    NaN. Where `output` is not finite, the gradient is arbitrary.

    Parameters
    ----------
    output : Expr
        A scalar.
    variables : sequence of StateVariable

    Returns
    -------
    list of Expr
        Each has the size of its variable, or size 1 if all its elements are equal.

    Raises
    ------
    NotDifferentiableError
        If `output` depends continuously on `variables` through a node that has no pullback, such as a Python callback.
    ValueError
        If `output.size` is not 1.
    """
    if output.size != 1:
        raise ValueError(f"`output` must have size 1, got {output.size}.")
    inputs = frozenset(variables)

    def is_active(x: Expr) -> bool:
        return not x.op.is_step and not x.variables.isdisjoint(inputs)

    @functools.cache
    def get_stable_form(x: Expr) -> Expr | None:
        return x.op.stable_form(x) if x.op.stable_form else None

    def get_active_children(x: Expr) -> list[Expr]:
        if (form := get_stable_form(x)) is not None:
            return [form]
        return [arg for k, arg in enumerate(x.args) if k not in x.op.control_operands and is_active(arg)]

    order = list(postorder(filter(is_active, [output]), get_active_children))
    reader_counts = Counter(x.args[0] for x in order if x.op in (gather, linear))
    cotangents: defaultdict[Expr, list[Expr]] = defaultdict(list, {output: [ONE]})
    deferred: defaultdict[Expr, dict[Expr, Expr]] = defaultdict(dict)

    def sum_cotangents(x: Expr) -> Expr:
        return add(*cotangents[x], _pull_back_together(deferred[x]))

    for x in reversed(order):
        if not x.args or (cotangent := sum_cotangents(x)) is ZERO:
            continue
        if x.op in (gather, linear) and reader_counts[x.args[0]] > config.MAX_SEPARATE_PULLBACKS:
            deferred[x.args[0]][x] = cotangent
        elif (form := get_stable_form(x)) is not None:
            cotangents[form].append(cotangent)
        elif (pullback := get_pullback(x)) is None:
            raise NotDifferentiableError(f"`{format_expression(x, 3)}` has no gradient")
        else:
            for arg, length, term in zip(x.args, get_operand_lengths(x), pullback(x, cotangent), strict=True):
                if term is not None and is_active(arg):
                    cotangents[arg].append(reduce_sum(term, length) if arg.size < length else term)
    return list(map(sum_cotangents, variables))


def _pull_back_together(cotangents: Mapping[Expr, Expr]) -> Expr:
    """Pull back many selections or linear maps of one vector by one matrix, where each alone would fill a vector."""
    if not cotangents:
        return ZERO
    matrices = [
        x.data["matrix"] if x.op is linear else build_selection_matrix(x.data["index"], x.args[0].size)
        for x in cotangents
    ]
    return linear(concat(*cotangents.values(), sizes=[x.size for x in cotangents]), sparse.vstack(matrices).T)
