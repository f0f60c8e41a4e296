"""Turns a distribution and its value into factors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.graph import Variable, ancestors, graph_replace
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp

from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.builtin_types import find_builtin_op_type, is_logp_resized
from pymc_gibbs.frontend.families import FAMILIES, FactorWriter
from pymc_gibbs.frontend.op_rules import get_op_name
from pymc_gibbs.frontend.tensor import Constant, Tensor, UnsupportedError
from pymc_gibbs.frontend.translation import Translator
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, Expr, StateVariable, add, concat, const, gather, multiply, power
from pymc_gibbs.ir.linear import linear
from pymc_gibbs.ir.traversal import cache_bottom_up
from pymc_gibbs.model.factor import Factor, Origin
from pymc_gibbs.model.factor_graph import Shape

type Rule = Callable[[FactorBuilder, Distribution, Tensor], bool | None]
RULES: dict[str, Rule] = {}
_ARITHMETIC_OPS = (add, multiply, power, gather, concat, linear, f.exp, f.sigmoid, f.ndtr)


def register_rule(*families: str) -> Callable[[Rule], Rule]:
    """Return a decorator that registers the rule of these families. A rule returns False to use PyMC's `logp`."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(families, function))
        return function

    return register


@dataclass(frozen=True)
class Distribution:
    """A random variable of PyTensor's graph, as a family with parameters."""

    rv: Variable

    @property
    def op(self) -> Any:
        return self.rv.owner.op

    @cached_property
    def family(self) -> str:
        """The key of a built-in distribution's rule. Any other distribution has a prefix that no key has."""
        builtin = find_builtin_op_type(self.op)
        if builtin is None:
            return f"custom {getattr(self.op, 'name', None) or type(self.op).__name__}"
        return builtin.__name__ if builtin.__name__ in RULES else getattr(builtin, "name", None) or builtin.__name__

    @property
    def parameters(self) -> list[pt.TensorVariable]:
        return list(self.op.dist_params(self.rv.owner))

    def transpose_batch_axes(self, order: Sequence[int]) -> Distribution:
        """Return the distribution with its batch axes in this `order`."""
        count = len(order) - self.op.ndim_supp
        batch, size = list(order[:count]), self.op.size_param(self.rv.owner)
        if list(order[count:]) != list(range(count, len(order))) or size is None:
            raise UnsupportedError(f"a {self.family} with its dimensions in another order")
        parameters = [
            pt.atleast_Nd(x, n=count + core).transpose(*batch, *range(count, count + core))
            for x, core in zip(self.parameters, self.op.ndims_params, strict=True)
        ]
        create_rv = getattr(self.op, "rv_op", self.op)
        return Distribution(create_rv(*parameters, size=None if rv_size_is_none(size) else [size[k] for k in batch]))


@dataclass
class FactorBuilder:
    """Writes the factors of one variable or Potential of the model.

    Attributes
    ----------
    translate : Translator
    model_rvs : frozenset of Variable
    name : str
    observed : bool
    factors : list of Factor
        Those written so far.
    labels : list of StateVariable
        The hidden labels of its mixtures.
    mask : Tensor
        1 for the elements whose density counts.
    """

    translate: Translator
    model_rvs: frozenset[Variable]
    name: str
    observed: bool
    factors: list[Factor] = field(default_factory=list)
    labels: list[StateVariable] = field(default_factory=list)
    mask: Tensor = field(default_factory=lambda: Tensor(ONE, ()))

    def get_distribution(self, rv: Variable) -> Distribution:
        """Return the distribution of `rv`, through placeholders and shape annotations."""
        rv = self.translate.lower_xtensor(rv)
        if rv.owner is None and rv in self.translate.aliases:
            return self.get_distribution(self.translate.aliases[rv])
        op = rv.owner and rv.owner.op
        if get_op_name(op) in ("XTensorFromTensor", "TensorFromXTensor", "SpecifyShape"):
            return self.get_distribution(rv.owner.inputs[0])
        if getattr(op, "is_transpose", False):  # named dimensions in another order than the parameters'
            return self.get_distribution(rv.owner.inputs[0]).transpose_batch_axes(op.new_order)
        if not isinstance(op, RNGConsumerOp):
            raise UnsupportedError(f"the distribution of `{self.name}`")
        return Distribution(rv)

    def with_mask(self, mask: Tensor) -> FactorBuilder:
        """Return a builder with this `mask` that appends to the same lists."""
        return replace(self, mask=mask)

    def create_writer(
        self, family: str, value: Tensor, parameters: Mapping[str, Expr], shape: Sequence[int], event_ndim: int = 0
    ) -> FactorWriter:
        """Return a writer of factors whose rows have `shape`. Its last `event_ndim` axes lie within one draw."""
        for name, x in {"value": value.expr, **parameters}.items():
            if name not in ("lower", "upper") and any(_find_nonfinite_constants(x)):
                raise InvalidModelError(f"`{self.name}`: its {name} is computed from a NaN or an infinite number.")
        mask = Tensor(self.mask.expr, (*self.mask.shape, *[1] * event_ndim)).broadcast_to(shape)
        return FactorWriter(self.factors, Origin(self.name, family, value.expr, parameters), math.prod(shape), mask)

    def write(self, distribution: Distribution, value: Tensor) -> None:
        """Write the log density of `distribution` at `value`, by its rule if it has one and else by PyMC's `logp`."""
        family = distribution.family
        if family in FAMILIES:
            parameters = list(map(self.translate, distribution.parameters))
            self.write_family(family, self._broadcast_value(distribution, value), parameters)
        elif (
            family not in RULES
            or RULES[family](self, distribution, self._broadcast_value(distribution, value)) is False
        ):
            self.write_logp(distribution, value)

    def write_logp(self, distribution: Distribution, value: Tensor) -> None:
        """Write PyMC's `logp` of `distribution` at `value`."""
        rv_type = distribution.rv.type
        placeholder = (rv_type.clone(shape=value.shape) if type(rv_type) is pt.TensorType else rv_type)()
        self.translate.known[placeholder] = value
        log_density = pm.logp(self.detach_parents(distribution.rv), placeholder, warn_rvs=False)
        self.write_graph(distribution.family, log_density, value)

    def _broadcast_value(self, distribution: Distribution, value: Tensor) -> Tensor:
        """PyMC counts an observed value once for each element of the distribution that it broadcasts to."""
        batch_shapes = self._find_batch_shapes(distribution)
        if not batch_shapes:
            return value
        event_shape = [1] * distribution.op.ndim_supp
        try:
            shape = np.broadcast_shapes(value.shape, *((*batch_shape, *event_shape) for batch_shape in batch_shapes))
        except ValueError:
            sizes = ", ".join(map(str, batch_shapes))
            raise InvalidModelError(f"`{self.name}` has shape {value.shape}, but its size is {sizes}.") from None
        return value if shape == value.shape else Tensor(value.broadcast_to(shape), shape)

    def _find_batch_shapes(self, distribution: Distribution) -> list[Shape]:
        """Return the shapes that PyMC broadcasts the log density to, apart from those of the parameters."""
        op, node = distribution.op, distribution.rv.owner
        if distribution.family == "MixtureRV":
            components = list(map(self.get_distribution, node.inputs[2:]))
            shapes = [shape for component in components for shape in self._find_batch_shapes(component)]
            return [self.translate(node.inputs[1]).shape[:-1], *(x[:-1] if len(components) == 1 else x for x in shapes)]
        if distribution.family == "TruncatedRV":
            return self._find_batch_shapes(unpack_truncation(distribution)[0])
        if distribution.family == "CensoredRV":
            return self._find_batch_shapes(self.get_distribution(node.inputs[0]))
        if distribution.family == "AutoRegressiveRV":
            initial = self.get_distribution(node.inputs[2])
            return [shape if initial.op.ndim_supp else shape[:-1] for shape in self._find_batch_shapes(initial)]
        has_signature = isinstance(op, RandomVariable) or getattr(op, "extended_signature", None)
        size = op.size_param(node) if has_signature and is_logp_resized(op) else None
        return [] if size is None or rv_size_is_none(size) else [tuple(map(int, self.translate(size).array))]

    def write_family(self, name: str, value: Tensor, parameters: Sequence[Tensor]) -> None:
        """Write the log density of the univariate family `name` at `value`."""
        try:
            shape = np.broadcast_shapes(value.shape, *(parameter.shape for parameter in parameters))
        except ValueError:
            shapes = ", ".join(str(parameter.shape) for parameter in parameters)
            raise InvalidModelError(f"`{self.name}` has shape {value.shape}, but its parameters {shapes}.") from None
        if math.prod(shape):
            family, flat = FAMILIES[name], [parameter.broadcast_to(shape) for parameter in parameters]
            terms = self.create_writer(name, value, dict(zip(family.parameters, flat, strict=True)), shape)
            family.write(terms, value.broadcast_to(shape), *flat)

    def write_graph(self, family: str, log_density: Variable, value: Tensor | None = None) -> None:
        """Write a log density that is given as a PyTensor graph."""
        log_density, checks = self.translate.split_checks(log_density)
        density = self.translate(log_density)
        terms = self.create_writer(family, value or Constant(0.0), {}, density.shape)
        terms.add_density(density.expr)
        for condition, message in checks:
            FactorWriter(self.factors, terms.origin, condition.size).require(condition.expr, f"it needs {message}")

    def detach_parents(self, rv: Variable) -> Variable:
        """Return `rv` with placeholders for the model's other variables, which PyMC's rewrites would copy."""
        stops = self.model_rvs - set(rv.owner.outputs)
        parents = [x for x in ancestors([rv], blockers=stops) if x in stops]
        return graph_replace(rv, {parent: self.translate.create_placeholder(parent) for parent in parents})

    def get_support(self, distribution: Distribution, shape: Sequence[int]) -> tuple[Expr, Expr]:
        """Return the bounds of the support, or infinite ones for a family that has no rule."""
        if distribution.family in FAMILIES:
            parameters = [self.translate(x).broadcast_to(shape) for x in distribution.parameters]
            return FAMILIES[distribution.family].get_bounds(*parameters)
        if distribution.family == "categorical":
            return const(0), const(self.get_category_count(distribution.parameters[0]) - 1)
        if distribution.family == "TruncatedRV":
            base, *limits = unpack_truncation(distribution)
            (lower, upper), (low, high) = (
                self.get_support(base, shape),
                (self.translate(x).broadcast_to(shape) for x in limits),
            )
            return f.maximum(lower, low), f.minimum(upper, high)
        return const(-math.inf), const(math.inf)

    def get_category_count(self, p: Variable) -> int:
        return self.translate(match_row_selection(p)[0]).shape[-1]


def unpack_truncation(distribution: Distribution) -> tuple[Distribution, Variable, Variable]:
    *inputs, lower, upper = distribution.rv.owner.inputs
    return Distribution(distribution.op.base_rv_op.make_node(*inputs).default_output()), lower, upper


def match_row_selection(p: Variable) -> tuple[Variable, list[Variable]]:
    """Return the table and the indices of `table[i, j]` if they select whole rows, or else `p` and no index."""
    node = p.owner
    if node is not None and get_op_name(node.op) == "AdvancedSubtensor":
        table, *index = node.inputs
        if list(node.op.idx_list) == list(range(table.type.ndim - 1)) and all("int" in x.type.dtype for x in index):
            return table, index
    return p, []


@cache_bottom_up(lambda x: x.args if x.op in _ARITHMETIC_OPS else ())
def _find_nonfinite_constants(x: Expr) -> tuple[bool, bool]:
    """Return whether arithmetic, as opposed to a comparison or a switch, reads a NaN or +inf, and whether -inf."""
    if x.op is const:
        return not x.upper < math.inf, x.lower == -math.inf
    results = [_find_nonfinite_constants(arg) for arg in x.args if x.op in _ARITHMETIC_OPS]
    has_invalid_matrix = x.op is linear and not np.isfinite(x.data["matrix"].data).all()
    is_negative_allowed = x.op is f.exp  # an exposure of zero has an offset of minus infinity
    return has_invalid_matrix or any(r[0] for r in results), not is_negative_allowed and any(r[1] for r in results)
