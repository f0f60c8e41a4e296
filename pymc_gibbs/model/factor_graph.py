"""The factor graph of a model: its free variables, their state variables, and the factors of its log density."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, add
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.model.factor import Factor, FactorKind

type Shape = tuple[int, ...]


class Constraint(Enum):
    """A constraint that couples a variable's elements along its last axis."""

    SIMPLEX = "a simplex"
    POSITIVE_DEFINITE = "a positive definite matrix"
    ORDERED = "an ordered vector"


@dataclass(frozen=True, eq=False)
class FreeVariable:
    """A free variable of the model, with its conversions from and to an entry of a PyMC point.

    Attributes
    ----------
    name, shape, dtype
        Those of the random variable.
    natural : Expr
        The untransformed value, in terms of state variables.
    state_variables : tuple of StateVariable
        The state variables that a step must update to sample this variable.
    point_name, point_shape, point_dtype
        Those of the value variable.
    transformed_input : StateVariable
        The storage of the point's entry.
    encoded : Expr
        The point's entry, in terms of state variables.
    """

    name: str
    shape: Shape
    dtype: str
    natural: Expr
    state_variables: tuple[StateVariable, ...]
    point_name: str
    point_shape: Shape
    point_dtype: str
    transformed_input: StateVariable
    encoded: Expr


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """An immutable joint log density. Passes return modified copies.

    Attributes
    ----------
    free_variables : mapping from str to FreeVariable
    factors : tuple of Factor
    decoding : tuple of (StateVariable, Expr)
        The assignments, in order, that compute the state variables from a point.
    labels : tuple of StateVariable
        The latent component labels of mixtures, which are in no point and no trace.
    constraints : mapping from StateVariable to (Constraint, int)
        Each constraint, with the length of the axis that it applies to.
    unsupported_reasons : mapping from str to str
        For each free variable that no update can sample, the reason.
    log_jacobians : mapping from str to Expr
        For a variable's name, the sum of its factors minus its log density in the model.
    rewrites : tuple of callable
        The substitutions that passes have applied, in order.
    clamps : tuple of Expr
        Each is 1 where a clamp makes the factors differ from the model's density, and 0 otherwise.
    is_vectorized : bool
        Whether some factors hold the rows of several of the model's terms.
    """

    free_variables: Mapping[str, FreeVariable]
    factors: tuple[Factor, ...]
    decoding: tuple[tuple[StateVariable, Expr], ...]
    labels: tuple[StateVariable, ...] = ()
    constraints: Mapping[StateVariable, tuple[Constraint, int]] = field(default_factory=dict)
    unsupported_reasons: Mapping[str, str] = field(default_factory=dict)
    log_jacobians: Mapping[str, Expr] = field(default_factory=dict)
    rewrites: tuple[Callable[[Expr], Expr], ...] = ()
    clamps: tuple[Expr, ...] = ()
    is_vectorized: bool = False

    @property
    def log_jacobian(self) -> Expr:
        """The sum of all factors minus the log density of the model."""
        return add(*self.log_jacobians.values())

    def add_log_jacobian(self, name: str, term: Expr) -> FactorGraph:
        """Return a copy with `term` added to `log_jacobians[name]`."""
        return replace(self, log_jacobians={**self.log_jacobians, name: self.log_jacobians.get(name, ZERO) + term})

    @cached_property
    def positions(self) -> dict[StateVariable, int]:
        """The index of each state variable of the free variables, in the model's order."""
        return {variable: index for index, variable in enumerate(self.get_state_variables(self.free_variables))}

    @cached_property
    def definitions(self) -> dict[StateVariable, Expr]:
        """The value that `decoding` assigns to each state variable."""
        return dict(self.decoding)

    @cached_property
    def _factor_indices(self) -> dict[StateVariable, list[int]]:
        indices: dict[StateVariable, list[int]] = {}
        for index, factor in enumerate(self.factors):
            for variable in factor.variables if factor.kind is not FactorKind.START else ():
                indices.setdefault(variable, []).append(index)
        return indices

    def get_dependent_factors(self, variables: Iterable[StateVariable]) -> list[Factor]:
        """Return the factors that depend on any of `variables`, in order, except those of kind `START`."""
        return [
            self.factors[k]
            for k in sorted({k for variable in variables for k in self._factor_indices.get(variable, ())})
        ]

    def get_prior_factors(self, variable: StateVariable) -> list[Factor]:
        """Return the factors of the prior of `variable` that depend on it."""
        return [factor for factor in self.get_dependent_factors([variable]) if factor.is_prior_of(variable)]

    def get_likelihood_factors(self, variable: StateVariable) -> list[Factor]:
        """Return the factors of other distributions and of Potentials that depend on `variable`."""
        return [factor for factor in self.get_dependent_factors([variable]) if not factor.is_prior_of(variable)]

    def get_neighbors(self, variables: Iterable[StateVariable]) -> frozenset[StateVariable]:
        """Return all variables of the factors that depend on any of `variables`."""
        return frozenset().union(*(factor.variables for factor in self.get_dependent_factors(variables)))

    def find_labels(self, variables: Iterable[StateVariable]) -> list[StateVariable]:
        """Return the latent labels that share a factor with any of `variables`."""
        neighbors = self.get_neighbors(variables)
        return [labels for labels in self.labels if labels in neighbors]

    def get_state_variables(self, names: Iterable[str]) -> list[StateVariable]:
        """Return the state variables of the free variables `names`, without duplicates."""
        return list(dict.fromkeys(variable for name in names for variable in self.free_variables[name].state_variables))

    def apply_rewrites(self, x: Expr) -> Expr:
        """Convert an expression of the lowered model to the state variables of this graph."""
        for rewrite in self.rewrites:
            x = rewrite(x)
        return x

    def reparameterize(self, new: StateVariable, definition: Expr, inverse: Mapping[Expr, Expr]) -> FactorGraph:
        """Return a copy in which one state variable replaces others. The caller adds the Jacobian.

        Parameters
        ----------
        new : StateVariable
        definition : Expr
            The value of `new`, in terms of the variables that it replaces.
        inverse : mapping from Expr to Expr
            Each replaced variable or expression, in terms of `new`.
        """
        rewrite = create_substitution(inverse)
        origins = {origin: origin.apply_rewrite(rewrite) for origin in {factor.origin for factor in self.factors}}
        variables = {
            name: replace(
                variable,
                natural=rewrite(variable.natural),
                encoded=rewrite(variable.encoded),
                state_variables=tuple(
                    new if state_variable in inverse else state_variable for state_variable in variable.state_variables
                ),
            )
            for name, variable in self.free_variables.items()
        }
        return replace(
            self,
            free_variables=variables,
            factors=tuple(factor.apply_rewrite(rewrite, origins[factor.origin]) for factor in self.factors),
            decoding=(*self.decoding, (new, definition)),
            log_jacobians={name: rewrite(x) for name, x in self.log_jacobians.items()},
            rewrites=(*self.rewrites, rewrite),
            clamps=tuple(map(rewrite, self.clamps)),
        )
