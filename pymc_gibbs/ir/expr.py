"""Expressions, and the arithmetic that keeps them in normal form.

An expression is a flat float64 vector. One of length 1 is broadcast, so the caller tracks the true length. Equal
expressions are the same object. In the normal form, sums and products are flat with their constant first, a product's
scalar factors are outside any selection, and elementwise work precedes a selection: `(1 - p)[i]`. A product with a
zero factor is zero, even if another factor is infinite or NaN.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from pymc_gibbs import config
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.op import POSITIVE, REAL, Bounds, Op, define_op

_NESTING_PENALTY = 1.2


class Expr:
    """A node of the IR: the operator `op` applied to the operands `args` and the constants `data`.

    Attributes
    ----------
    size : int
    lower, upper : float
        Bounds on its elements.
    variables : frozenset of StateVariable
        Those that it reads.
    depth : int
        The length of the longest path to a leaf.
    is_random : bool
        Whether it reads a random draw.
    discrete : bool
        Whether it takes countably many values, so that a tie in a comparison has a positive probability.
    is_finite : bool
        Whether, in exact arithmetic, it is infinite with probability zero.
    """

    value: np.ndarray  # of a constant
    __array_ufunc__ = None  # so that `array * expr` dispatches to `__rmul__`

    def __init__(self, op: Op, args: Sequence[Expr], size: int, bounds: Bounds, data: dict[str, Any]) -> None:
        self.op, self.args, self.size, self.data = op, tuple(args), size, data
        self.lower, self.upper = bounds
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)
        self.is_random: bool = any(arg.is_random for arg in args)
        self.discrete: bool = op.is_step or all(arg.discrete for arg in args)
        self.is_finite: bool = not op.has_poles and all(arg.is_finite for arg in args)
        self._rewrite_cost: float = 1 + _NESTING_PENALTY * sum(arg._rewrite_cost for arg in args if op.is_structural)

    @cached_property
    def variables(self) -> frozenset[StateVariable]:
        """Computed on first use, since the sets of all partial sums of a loop would take quadratic memory."""
        stack = [self]
        while stack:
            x = stack.pop()
            if pending := [arg for arg in x.args if "variables" not in vars(arg)]:
                stack += [x, *pending]
            elif "variables" not in vars(x):
                sets = sorted({id(arg.variables): arg.variables for arg in x.args}.values(), key=len) or [frozenset()]
                is_superset = all(variables <= sets[-1] for variables in sets[:-1])  # sharing keeps a chain linear
                x.variables = sets[-1] if is_superset else frozenset().union(*sets)
        return vars(self)["variables"]

    @property
    def is_rewritable(self) -> bool:
        """Whether a simplification may recurse into the operands. This bounds its depth and its work on a DAG."""
        return self._rewrite_cost <= config.MAX_REWRITE_COST

    def __add__(self, other: Operand) -> Expr:
        return add(self, as_expr(other))

    def __sub__(self, other: Operand) -> Expr:
        return add(self, -as_expr(other))

    def __rsub__(self, other: Operand) -> Expr:
        return add(as_expr(other), -self)

    def __mul__(self, other: Operand) -> Expr:
        return multiply(self, as_expr(other))

    def __truediv__(self, other: Operand) -> Expr:
        return multiply(self, power(as_expr(other), -1))

    def __rtruediv__(self, other: Operand) -> Expr:
        return multiply(as_expr(other), power(self, -1))

    def __neg__(self) -> Expr:
        return multiply(MINUS_ONE, self)

    def __pow__(self, exponent: float) -> Expr:
        return power(self, exponent)

    __radd__, __rmul__ = __add__, __mul__


type Operand = Expr | float | np.ndarray


class StateVariable(Expr):
    """A vector in the state of a chain.

    Parameters
    ----------
    name : str
        For messages.
    size : int
    bounds : tuple of float
        Its support. Simplifications assume that its values lie there.
    discrete : bool
        Whether its values are integers.
    names : tuple of str
        The model's free variables that it represents. An auxiliary variable has none.
    """

    _counter = itertools.count()

    def __init__(
        self, name: str, size: int, bounds: Bounds = REAL, discrete: bool = False, names: tuple[str, ...] = ()
    ) -> None:
        super().__init__(_STATE, (), size, bounds, {})
        self.name, self.discrete, self.names = name, discrete, names
        self.creation_index = next(self._counter)
        self.variables = frozenset([self])

    @property
    def is_scale(self) -> bool:
        return (self.lower, self.upper) == POSITIVE and not self.discrete

    def __repr__(self) -> str:
        return f"StateVariable({self.name!r})"


_STATE: Op = Op("state", StateVariable, format=lambda x, _: x.name)


def sort_variables(variables: Iterable[StateVariable]) -> list[StateVariable]:
    """Return the variables in order of creation, which unlike the order of a set is reproducible."""
    return sorted(variables, key=lambda variable: variable.creation_index)


_nodes: WeakValueDictionary[Any, Expr] = WeakValueDictionary()


def intern_node(op: Op, args: Sequence[Expr], size: int, /, **data: Any) -> Expr:
    """Return the unique node with this operator, operands and data, without simplifying it."""
    key = (op, *map(id, args), *map(_get_hash_key, data.values()))
    if (node := _nodes.get(key)) is None:
        bounds = op.bounds(*args, **data) if callable(op.bounds) else op.bounds
        node = _nodes.setdefault(key, Expr(op, args, size, bounds, data))
    return node


def get_operand_lengths(x: Expr) -> Sequence[int]:
    """Return the length to which each operand of `x` is broadcast."""
    if x.op.operand_lengths is not None:
        return x.op.operand_lengths(x)
    return [x.size if x.op.is_pointwise else arg.size for arg in x.args]


def _get_hash_key(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_get_hash_key, item))
    return id(item) if hasattr(item, "shape") else item


def _compute_array_bounds(value: np.ndarray) -> Bounds:
    lower, upper = (float(value.min()), float(value.max())) if value.size else (0.0, 0.0)
    return REAL if math.isnan(lower) else (lower, upper)


@define_op(bounds=_compute_array_bounds, preserves_integers=lambda x: bool((x.value == np.floor(x.value)).all()))
def const(value: ArrayLike) -> Expr:
    """Return a constant. One whose elements are all equal has length 1."""
    array = np.asarray(value, float).ravel() + 0.0  # the sum turns -0.0 into 0.0
    if array.size != 1:
        lower, upper = _compute_array_bounds(array)
        array = np.array(lower) if lower == upper else array
    array = intern_array(array, np.float64)
    result = intern_node(const, (), array.size, value=array)
    result.value, result.is_finite = array, math.isfinite(result.lower) and math.isfinite(result.upper)
    return result


def as_expr(operand: Operand) -> Expr:
    """Return `operand`, converted to a constant if it is a number or an array."""
    return operand if isinstance(operand, Expr) else const(operand)


def broadcast_constant(constant: Expr, length: int) -> np.ndarray:
    """Return a read-only array of the constant's values, of this `length`."""
    return np.broadcast_to(constant.value, length)


ZERO, ONE, MINUS_ONE = const(0), const(1), const(-1)


def split_product(x: Expr) -> tuple[Expr, list[Expr], list[Expr]]:
    """Return the constant factor of `x`, its other scalar factors, and its other vector factors."""
    factors = x.args if x.op is multiply else (x,)
    constant, rest = (factors[0], factors[1:]) if factors[0].op is const else (ONE, factors)
    return constant, [f for f in rest if f.size == 1], [f for f in rest if f.size > 1]


def factor_out_scalar(x: Expr) -> tuple[Expr, Expr]:
    """Return the product of the scalar factors of `x`, and that of its vector factors."""
    factors = x.args if x.op is multiply else (x,)
    return multiply(*(f for f in factors if f.size == 1)), multiply(*(f for f in factors if f.size > 1))


def _can_flatten(op: Op, x: Expr) -> bool:
    """A long sum or product stays nested, so that a loop that accumulates one takes linear time."""
    return x.op is op and len(x.args) <= config.MAX_FLATTENED_OPERANDS


def _flatten_operands(op: Op, args: Sequence[Expr]) -> list[Expr]:
    return [operand for arg in args for operand in (arg.args if _can_flatten(op, arg) else (arg,))]


def _get_selection_key(x: Expr) -> Any:
    """Return a key that is equal for selections of the same elements from vectors of the same length."""
    if x.op is gather:
        return id(x.data["index"]), x.args[0].size
    return (x.args[1], x.args[0].size) if x.op is take else None


def _repeat_selection(selection: Expr, source: Expr) -> Expr:
    return selection.op(source, *selection.args[1:], **selection.data)


def apply_before_selection(function: Callable[[Expr], Expr], x: Expr) -> Expr | None:
    """Return `function(x)` with the function applied to the sources, if `x` is a selection, or else None."""
    if not x.is_rewritable:
        return None
    if x.op in (gather, take):
        is_slice_of_kernel_output = x.args[0].op.is_opaque and x.size < x.args[0].size
        return None if is_slice_of_kernel_output else _repeat_selection(x, function(x.args[0]))
    if x.op is concat:
        return concat(*map(function, x.args), **x.data)
    return switch(x.args[0], function(x.args[1]), function(x.args[2])) if x.op is switch else None


def _compute_sum_bounds(*terms: Expr) -> Bounds:
    lower, upper = sum(term.lower for term in terms), sum(term.upper for term in terms)
    return REAL if math.isnan(lower) or math.isnan(upper) else (lower, upper)


@define_op(bounds=_compute_sum_bounds, is_pointwise=True, is_structural=True, preserves_integers=True)
def add(*args: Expr) -> Expr:
    """Return the sum, with constants folded and like terms combined."""
    offset: Any = 0.0
    coefficients: dict[Expr, Any] = {}
    with np.errstate(invalid="ignore"):
        for term in _flatten_operands(add, args):
            if term.op is const:
                offset = offset + term.value
            elif term.op is multiply and term.args[0].op is const:
                base_term = term.args[1] if len(term.args) == 2 else _create_product(term.args[1:])
                coefficients[base_term] = coefficients.get(base_term, 0.0) + term.args[0].value
            else:
                coefficients[term] = coefficients.get(term, 0.0) + 1.0
    constant = const(offset)
    terms = [
        multiply(const(coefficient), base_term)
        for base_term, coefficient in coefficients.items()
        if np.any(coefficient)
    ]
    if any(_can_flatten(add, term) for term in terms):
        return add(constant, *terms)
    if len(terms) == 1 and constant.size == 1 and constant is not ZERO:
        coefficient, scalars, vectors = split_product(terms[0])
        if coefficient.size == 1 and len(scalars + vectors) == 1:
            simplified = apply_before_selection(lambda x: constant + coefficient * x, (scalars + vectors)[0])
            if simplified is not None:
                return simplified
    terms = terms if constant is ZERO else [constant, *terms]
    if len(terms) < 2:
        return terms[0] if terms else ZERO
    return _add_before_selecting(terms) or _create_sum(terms)


def _add_before_selecting(terms: list[Expr]) -> Expr | None:
    """Rewrite `a[i] + s * b[i]` as `(a + s * b)[i]` if that takes fewer operations, or return None."""
    groups: dict[Any, list[tuple[Expr, Expr, Expr]]] = {}
    for term in terms:
        if term.size > 1:
            scalar, vector = factor_out_scalar(term)
            is_expansion = _get_selection_key(vector) and vector.args[0].size <= vector.size
            groups.setdefault(_get_selection_key(vector) if is_expansion else None, []).append((term, scalar, vector))
    scalars = [term for term in terms if term.size == 1] if len(groups) == 1 else []
    for selector, group in groups.items():
        if selector and len(group) + len(scalars) > 1:
            source = add(*scalars, *(scalar * vector.args[0] for _, scalar, vector in group))
            merged = {*scalars, *(term for term, _, _ in group)}
            return add(*(term for term in terms if term not in merged), _repeat_selection(group[0][2], source))
    return None


def _create_sum(terms: Sequence[Expr]) -> Expr:
    return intern_node(add, terms, max(term.size for term in terms))


def _compute_product_bounds(*factors: Expr) -> Bounds:
    lower = upper = 1.0
    for factor in factors:
        corners = [a * b if a and b else 0.0 for a in (lower, upper) for b in (factor.lower, factor.upper)]
        lower, upper = min(corners), max(corners)
    return lower, upper


@define_op(bounds=_compute_product_bounds, is_pointwise=True, is_structural=True, preserves_integers=True)
def multiply(*args: Expr) -> Expr:
    """Return the product, with constants folded and the exponents of equal bases combined."""
    if len(args) == 1:
        return args[0]
    constant = ONE
    exponents: dict[Expr, float] = {}
    for factor in _flatten_operands(multiply, args):
        if factor.op is const:
            constant = _multiply_constants(constant, factor)
        else:
            base, exponent = (factor.args[0], factor.data["exponent"]) if factor.op is power else (factor, 1)
            exponents[base] = exponents.get(base, 0) + exponent
    factors = [factor for base, exponent in exponents.items() if (factor := power(base, exponent)) is not ONE]
    if constant is ZERO or not factors:
        return constant
    if any(factor.op is const or _can_flatten(multiply, factor) for factor in factors):
        return multiply(constant, *factors)
    for left, other in itertools.combinations(filter(_get_selection_key, factors), 2):
        if _get_selection_key(left) == _get_selection_key(other) and not left.args[0].op.is_opaque:
            rest = (factor for factor in factors if factor is not left and factor is not other)
            return multiply(constant, *rest, _repeat_selection(left, left.args[0] * other.args[0]))
    if len(factors) == 1 and constant is ONE:
        return factors[0]
    if len(factors) == 1 and constant.size == 1 and _can_flatten(add, factors[0]) and math.isfinite(constant.lower):
        return add(*(constant * term for term in factors[0].args))
    factors.sort(key=lambda factor: factor.size > 1)
    return _create_product(factors if constant is ONE else [constant, *factors])


def _multiply_constants(left: Expr, other: Expr) -> Expr:
    if left is ONE or other is ONE:
        return other if left is ONE else left
    with np.errstate(all="ignore"):
        return const(np.where((left.value == 0) | (other.value == 0), 0.0, left.value * other.value))


def _create_product(factors: Sequence[Expr]) -> Expr:
    return intern_node(multiply, factors, max(factor.size for factor in factors))


def combine_operands(x: Expr, args: Sequence[Expr]) -> Expr:
    """Return the sum or product of `args`, a subset of the operands of `x`, without simplifying it."""
    return args[0] if len(args) == 1 else (_create_sum if x.op is add else _create_product)(args)


def _compute_power_bounds(x: Expr, exponent: float) -> Bounds:
    if x.lower < 0:
        return REAL if isinstance(exponent, int) and exponent % 2 else POSITIVE
    with np.errstate(all="ignore"):
        return _compute_array_bounds(np.abs([x.lower, x.upper]) ** float(exponent))


@define_op(
    bounds=_compute_power_bounds,
    is_pointwise=True,
    is_structural=True,
    preserves_integers=lambda x: isinstance(x.data["exponent"], int) and x.data["exponent"] > 0,
)
def power(x: Expr, exponent: float) -> Expr:
    """Return `x ** exponent` for a constant exponent."""
    exponent = round(exponent) if abs(exponent - round(exponent)) < 1e-12 else float(exponent)
    if exponent in (0, 1):
        return x if exponent else ONE
    is_integer_exponent = isinstance(exponent, int)
    with np.errstate(all="ignore"):
        if x.op is const:
            return const(x.value**exponent)
    if x.op is power and (is_integer_exponent or x.args[0].lower >= 0):
        return power(x.args[0], exponent * x.data["exponent"])
    if x.op is multiply and x.is_rewritable and (is_integer_exponent or all(factor.lower >= 0 for factor in x.args)):
        return multiply(*(power(factor, exponent) for factor in x.args))
    simplified = apply_before_selection(lambda inner: power(inner, exponent), x)
    return simplified or intern_node(power, [x], x.size, exponent=exponent)


def get_source_bounds(x: Expr, *_: Any, **__: Any) -> Bounds:
    """Return the bounds of the first operand."""
    return x.lower, x.upper


@define_op(bounds=get_source_bounds, is_structural=True, preserves_integers=True)
def gather(x: Expr, index: np.ndarray) -> Expr:
    """Return `x[index]` for a constant index."""
    if x.size == 1 or not index.size:
        return x if index.size else ZERO
    first, last = index.min(), index.max()
    index = index.ravel()[:1] if first == last else index.ravel() if index.ndim != 1 else index
    if index.size == x.size and (index[1:] > index[:-1]).all():
        return x
    if x.op is const:
        return const(x.value[index])
    if x.op is gather:
        return gather(x.args[0], x.data["index"][index])
    if x.op is take:
        return take(x.args[0], gather(x.args[1], index))
    if x.op is concat and x.is_rewritable:
        for segment, start, stop in get_concat_segments(x):
            if start <= first and last < stop:
                return gather(segment, index - start)
    scalar, vector = factor_out_scalar(x)
    if scalar is not ONE:
        return scalar * gather(vector, index)
    return intern_node(gather, [x], index.size, index=intern_array(index, np.int64))


@define_op(bounds=get_source_bounds, is_structural=True, preserves_integers=True, control_operands=(1,))
def take(x: Expr, index: Expr) -> Expr:
    """Return `x[index]` for an index that is known only at run time. An index out of range gives NaN."""
    if x.size == 1:
        return x
    if index.op is const and index.lower >= 0 and index.upper < x.size:
        return gather(x, index.value.astype(int))
    scalar, vector = factor_out_scalar(x)
    if scalar is not ONE:
        return scalar * take(vector, index)
    return intern_node(take, [x, index], index.size)


@define_op(
    bounds=lambda *args, sizes: get_bounds_union(args),
    is_structural=True,
    preserves_integers=True,
    operand_lengths=lambda x: x.data["sizes"],
)
def concat(*args: Expr, sizes: Sequence[int]) -> Expr:
    """Return the concatenation of `args`, each broadcast to its entry of `sizes`."""
    nonempty = [(arg, int(size)) for arg, size in zip(args, sizes, strict=True) if size]
    if len(nonempty) < 2:
        return nonempty[0][0] if nonempty else ZERO
    if all(arg.op is const for arg, _ in nonempty):
        return const(np.concatenate([broadcast_constant(arg, size) for arg, size in nonempty]))
    args, sizes = zip(*nonempty, strict=True)
    return intern_node(concat, args, sum(sizes), sizes=sizes)


def get_concat_segments(x: Expr) -> list[tuple[Expr, int, int]]:
    """Return each operand of the concatenation `x`, with its start and stop indices."""
    stops = list(itertools.accumulate(x.data["sizes"]))
    return list(zip(x.args, [0, *stops], stops, strict=False))


@define_op(
    bounds=lambda condition, *branches: get_bounds_union(branches),
    is_pointwise=True,
    is_structural=True,
    preserves_integers=True,
    control_operands=(0,),
)
def switch(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Return `if_true` where `condition` is 1 and `if_false` where it is 0."""
    if condition is ONE or if_true is if_false:
        return if_true
    if condition is ZERO:
        return if_false
    if condition.op is if_true.op is if_false.op is const:
        return const(np.where(condition.value, if_true.value, if_false.value))
    size = max(condition.size, if_true.size, if_false.size)
    result = intern_node(switch, [condition, if_true, if_false], size)
    result.discrete = if_true.discrete and if_false.discrete
    return result


def get_bounds_union(exprs: Sequence[Expr]) -> Bounds:
    """Return the smallest interval that contains the bounds of all `exprs`."""
    return min(x.lower for x in exprs), max(x.upper for x in exprs)


def decompose_index(index: Expr) -> tuple[np.ndarray, int, Expr]:
    """Return a constant base, an integer stride and a label such that `index` is base + stride · label."""
    base = index.args[0] if index.op is add and index.args[0].op is const else ZERO
    stride, scalars, vectors = split_product(index - base)
    if stride.size > 1 or not float(stride.lower).is_integer():
        return base.value.astype(int), 1, index - base
    return base.value.astype(int), int(stride.lower), multiply(*scalars, *vectors)
