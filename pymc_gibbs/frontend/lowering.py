"""Lowers a PyMC model to a factor graph whose expressions are in normal form."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pytensor.graph import Variable as GraphVariable
from pytensor.graph.traversal import walk
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend import (
    compound,  # noqa: F401  (registers its rules)
    overdispersed,  # noqa: F401  (registers its rules)
    truncation,  # noqa: F401  (registers its rules)
)
from pymc_gibbs.frontend.coordinates import Coordinates, build_coordinates
from pymc_gibbs.frontend.densities import FactorBuilder
from pymc_gibbs.frontend.initial_point import compile_initial_point
from pymc_gibbs.frontend.op_rules import get_op_name
from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.frontend.translation import Translator
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, const
from pymc_gibbs.ir.op import REAL
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.model.factor_graph import Constraint, FactorGraph, FreeVariable


class Lowering:
    """The factor graph of a model, with the current values of its data as constants.

    Parameters
    ----------
    model : pymc.Model

    Attributes
    ----------
    graph : FactorGraph
    translate : Translator
        Translates further PyTensor variables of the model, such as Deterministics.
    term_parents : dict
        For each random variable and Potential, the names of the random variables in its density, including its own.
    jacobian_graphs : list of Variable
        PyMC's `log_jac_det` of each variable that is sampled in its transformed space, named after that variable.
    initial_point : dict
        PyMC's initial point for the seed 0. `draw_initial_point(seed)` returns that of another seed.

    Raises
    ------
    InvalidModelError
        If the data or a constant parameter is invalid, or the model uses minibatches or another model's variables.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.translate = model, Translator()
        self._rvs, self._observed_rvs = frozenset(model.basic_RVs), frozenset(model.observed_RVs)
        self._free_names = frozenset(rv.name for rv in model.free_RVs)
        self._variables: dict[str, FreeVariable] = {}
        self._factors: list[Factor] = []
        self._decoding: list[tuple[StateVariable, Expr]] = []
        self._labels: list[StateVariable] = []
        self._constraints: dict[StateVariable, tuple[Constraint, int]] = {}
        self._unsupported_reasons: dict[str, str] = {}
        self._log_jacobians: dict[str, Expr] = {}
        self._has_prior: set[GraphVariable] = set()
        self.jacobian_graphs: list[GraphVariable] = []

        self.term_parents: dict[GraphVariable, set[str]] = {}
        for variable in (*model.basic_RVs, *model.potentials):
            inputs = self._find_ancestors(variable)
            self._validate_ancestors(variable, inputs)
            siblings = variable.owner.outputs if variable.owner is not None else []
            self.term_parents[variable] = {str(x.name) for x in (*inputs, *siblings) if x in self._rvs}
        self.draw_initial_point = compile_initial_point(model)
        with np.errstate(all="ignore"):
            self.initial_point = self.draw_initial_point(0)
        for rv in model.observed_RVs:
            self.translate.aliases[rv] = model.rvs_to_values[rv]
        for rv in model.free_RVs:
            with self._collect_factors(rv) as builder:
                self._declare_variable(rv, builder)
        for rv in model.basic_RVs:
            with self._collect_factors(rv) as builder:
                if rv not in self._has_prior:
                    builder.write(builder.get_distribution(rv), self.translate(rv))
        for potential in model.potentials:
            with self._collect_factors(potential) as builder:
                builder.write_graph("potential", potential)
        self.graph = FactorGraph(
            self._variables,
            tuple(self._factors),
            tuple(self._decoding),
            tuple(self._labels),
            self._constraints,
            self._unsupported_reasons,
            self._log_jacobians,
        )

    def snapshot_data(self) -> DataSnapshot:
        """Return the values of the shared variables that have been translated as constants."""
        return DataSnapshot(dict(self.translate.data))

    def create_factor_builder(self, name: str, observed: bool = False) -> FactorBuilder:
        """Return an empty builder for the factors of the variable or Potential `name`."""
        return FactorBuilder(self.translate, self._rvs, name, observed)

    def _find_ancestors(self, variable: GraphVariable) -> list[GraphVariable]:
        """Return the ancestors of `variable` and of its observed value, up to the model's other random variables."""
        observed = [self.model.rvs_to_values[variable]] if variable in self._observed_rvs else []

        def get_inputs(x: GraphVariable) -> list[GraphVariable]:
            return x.owner.inputs if x.owner is not None and (x is variable or x not in self._rvs) else []

        return list(walk([variable, *observed], get_inputs))

    def _validate_ancestors(self, variable: GraphVariable, inputs: list[GraphVariable]) -> None:
        for x in inputs:
            if x.owner is None or get_op_name(x.owner.op) == "PartialObservedRV":  # its input is a named copy
                continue
            if get_op_name(x.owner.op).startswith("Minibatch"):
                raise InvalidModelError(f"`{variable.name}` uses a Minibatch or total_size. MCMC needs all the data.")
            for parent in x.owner.inputs if not isinstance(x.owner.op, RNGConsumerOp) or x in self._rvs else ():
                is_random = parent.owner is not None and isinstance(parent.owner.op, RNGConsumerOp)
                if is_random and parent.name and self.model.named_vars.get(parent.name) is not parent:
                    raise InvalidModelError(
                        f"`{variable.name}` depends on `{parent.name}`, a variable of another model."
                    )

    @contextmanager
    def _collect_factors(self, variable: Any) -> Iterator[FactorBuilder]:
        """Add the factors of the yielded builder, or on failure mark the variables in its density as unsupported."""
        builder = self.create_factor_builder(variable.name, variable in self._observed_rvs)
        try:
            yield builder
        except (UnsupportedError, RecursionError) as error:
            cause = error if isinstance(error, UnsupportedError) else "a graph that is too deep"
            for name in self.term_parents[variable] & self._free_names:
                self._unsupported_reasons.setdefault(name, f"the density of `{variable.name}` has {cause}")
            return
        for factor in builder.factors:
            if factor.density.op is const and not np.isfinite(factor.density.value).all():
                raise InvalidModelError(describe_impossible_factor(factor))
        self._factors += [factor for factor in builder.factors if factor.variables]
        self._labels += builder.labels

    def _declare_variable(self, rv: Any, builder: FactorBuilder) -> None:
        value, transform = self.model.rvs_to_values[rv], self.model.rvs_to_transforms[rv]
        point_shape = self.initial_point[value.name].shape
        transformed_input = StateVariable(value.name, math.prod(point_shape))
        decoded = self.translate.known[value] = Tensor(
            transformed_input if transformed_input.size else ZERO, point_shape
        )
        if transform is not None:
            decoded = self.translate(transform.backward(value, *rv.owner.inputs))
        coordinates = self._resolve_coordinates(
            lambda: build_coordinates(builder, rv, value, transform, decoded), decoded, rv
        )
        self.translate.known[rv] = Tensor(coordinates.natural, decoded.shape)
        if coordinates.jacobian_graph is None:
            encoded = self.translate(rv if transform is None else transform.forward(rv, *rv.owner.inputs)).expr
        else:
            (encoded,) = coordinates.decoding
            self.jacobian_graphs.append(coordinates.jacobian_graph)
        self._variables[rv.name] = FreeVariable(
            name=rv.name,
            shape=decoded.shape,
            dtype=rv.type.dtype,
            natural=coordinates.natural,
            state_variables=tuple(coordinates.decoding),
            point_name=value.name,
            point_shape=point_shape,
            point_dtype=value.type.dtype,
            transformed_input=transformed_input,
            encoded=encoded,
        )
        self._decoding += coordinates.decoding.items()
        if coordinates.log_jacobian is not ZERO:
            self._log_jacobians[rv.name] = coordinates.log_jacobian
        if coordinates.constraint is not None:
            self._constraints |= dict.fromkeys(coordinates.decoding, (coordinates.constraint, decoded.shape[-1]))
        if coordinates.unsupported_reason:
            self._unsupported_reasons[rv.name] = coordinates.unsupported_reason
        if coordinates.has_prior:
            self._has_prior.add(rv)

    def _resolve_coordinates(self, build: Callable[[], Coordinates], decoded: Tensor, rv: Any) -> Coordinates:
        if not decoded.size or decoded.is_constant:
            return Coordinates(decoded.expr, {})
        try:
            return build()
        except UnsupportedError as error:  # the densities of its children can still be lowered
            variable = StateVariable(rv.name, decoded.size, REAL, "float" not in rv.type.dtype, (rv.name,))
            return Coordinates(variable, {variable: decoded.expr}, unsupported_reason=f"its density has {error}")


class DataSnapshot:
    """The values that shared variables had when they were translated as constants."""

    def __init__(self, data: dict[Any, Any]) -> None:
        self._data = data

    def has_changed(self) -> bool:
        """Whether any shared variable now has another value."""
        return not all(_is_equal(shared.get_value(borrow=True), old) for shared, old in self._data.items())


def _is_equal(new: Any, old: Any) -> bool:
    if hasattr(old, "nnz"):
        return new.shape == old.shape and not (new != old).nnz
    return np.array_equal(new, old, equal_nan=True)


def describe_impossible_factor(factor: Factor) -> str:
    """Return the error message for a factor whose log density is not finite."""
    cause = factor.condition or "its log density is not finite"
    if names := factor.origin.names:
        return f"One of the {len(names)} terms `{names[0]}`, …, `{names[-1]}` is impossible: {cause}."
    return f"`{factor.origin.name}` is impossible: {cause}."
