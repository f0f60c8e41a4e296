"""The terms of a joint log density."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from functools import cached_property

import numpy as np

from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, const, multiply


class FactorKind(Enum):
    """The formula of a factor's log density in terms of its parts.

    All kinds but `PLAIN` and `START` can be conditionally Gaussian.
    """

    PLAIN = "density"
    SQUARE = "slope · left − weight · left · right / 2"
    BINARY = "successes · log p + failures · log(1 − p)"
    STUDENT = "−(nu + 1) / 2 · log(1 + (residual / scale)² / nu)"
    LAPLACE = "−(kappa · max(residual, 0) + max(−residual, 0) / kappa) / scale"
    CENSORED = "log Φ(margin / scale)"
    START = "density, of a condition that is checked at the initial point only"


def log_complement(p: Expr) -> Expr:
    """Return log(1 - p). For a tiny constant `p`, 1 - p would be rounded before its log is taken."""
    if p.op is not const:
        return f.log(1 - p)
    with np.errstate(all="ignore"):
        return const(np.log1p(-p.value))


def _build_binary_density(successes: Expr, failures: Expr, p: Expr) -> Expr:
    is_bernoulli = successes.op is const and successes * failures is ZERO and successes + failures is ONE
    if is_bernoulli and p.op in (f.sigmoid, f.ndtr):  # both are symmetric, so one evaluation serves either outcome
        return f.log(p.op((successes - failures) * p.args[0]))
    return successes * f.log(p) + failures * log_complement(p)


def _compute_laplace_density(residual: Expr, scale: Expr, kappa: Expr) -> Expr:
    """Sum the two tails separately, since a slope plus a multiple of |residual| cancels at an extreme `kappa`."""
    if kappa is ONE:
        return -f.absolute(residual) / scale
    return -kappa / scale * f.maximum(residual, ZERO) - f.maximum(-residual, ZERO) / (kappa * scale)


_DENSITIES: dict[FactorKind, Callable[..., Expr]] = {
    FactorKind.PLAIN: lambda density: density,
    FactorKind.SQUARE: lambda left, right, weight, slope: slope * left - multiply(const(0.5), weight, left, right),
    FactorKind.BINARY: _build_binary_density,
    FactorKind.STUDENT: lambda residual, scale, nu: -0.5 * (nu + 1) * f.log1p(residual**2 / (nu * scale**2)),
    FactorKind.LAPLACE: _compute_laplace_density,
    FactorKind.CENSORED: lambda margin, scale: f.log_ndtr(margin / scale),
    FactorKind.START: lambda density: density,
}


class KnownFamily(StrEnum):
    """The values of `Origin.family` that a pass, an update or the planner treats specially."""

    BETA = "beta"
    BINOMIAL = "binomial"
    CATEGORICAL = "categorical"
    DIRICHLET = "dirichlet"
    GAMMA = "gamma"
    ICAR = "icar"
    INVERSE_GAMMA = "invgamma"
    MIXTURE = "mixture"  # the weights of its components
    ORDERED = "ordered"  # the constraint of an ordered transform
    POISSON = "poisson"


@dataclass(frozen=True, eq=False)
class Origin:
    """The distribution or Potential that a factor was lowered from, for messages and for family-specific updates.

    Attributes
    ----------
    name : str
        The name of the model's variable or Potential.
    family : str
        The name of the distribution's Op.
    value : Expr
        The value at which the density is evaluated.
    parameters : mapping from str to Expr
        The distribution's parameters. Empty if the density came from PyMC's `logp`.
    names : tuple of str
        If several terms were merged into this one, the names of all. `name` is the first.
    """

    name: str
    family: str
    value: Expr
    parameters: Mapping[str, Expr]
    names: tuple[str, ...] = ()

    def has_family(self, family: KnownFamily) -> bool:
        """Return whether this is a distribution of `family`."""
        return self.family == family

    def apply_rewrite(self, rewrite: Callable[[Expr], Expr]) -> Origin:
        """Return a copy with `rewrite` applied to the value and the parameters."""
        return replace(self, value=rewrite(self.value), parameters={k: rewrite(x) for k, x in self.parameters.items()})


@dataclass(frozen=True, eq=False)
class Factor:
    """A sum of `row_count` terms of the log density.

    Attributes
    ----------
    origin : Origin
    row_count : int
    kind : FactorKind
    parts : mapping from str to Expr
        The operands of the formula of `kind`, each of size 1 or `row_count`.
    mask : Expr
        1 for the rows that are included in the sum, and 0 for the others.
    condition : str
        For a factor that enforces a condition, the description of its violation.
    observations : int
        The row count before compression.
    """

    origin: Origin
    row_count: int
    kind: FactorKind
    parts: Mapping[str, Expr]
    mask: Expr = ONE
    condition: str = ""
    observations: int = 0

    def __getitem__(self, part: str) -> Expr:
        return self.parts[part]

    def is_prior_of(self, variable: StateVariable) -> bool:
        """Return whether this factor belongs to the prior of `variable`, and not to its likelihood."""
        return self.origin.name in variable.names

    @cached_property
    def density(self) -> Expr:
        """The log density of each row."""
        return self.mask * _DENSITIES[self.kind](**self.parts)

    @cached_property
    def variables(self) -> frozenset[StateVariable]:
        """The state variables that the parts and the mask depend on."""
        return self.mask.variables.union(*(part.variables for part in self.parts.values()))

    def apply_rewrite(self, rewrite: Callable[[Expr], Expr], origin: Origin) -> Factor:
        """Return a copy with this `origin`, and with `rewrite` applied to the parts and the mask."""
        parts = {name: rewrite(x) for name, x in self.parts.items()}
        return replace(self, origin=origin, parts=parts, mask=rewrite(self.mask))

    def as_square(self, residual: Expr, weight: Expr, slope: Expr = ZERO) -> Factor:
        """Return a copy whose log density is `slope * residual - weight * residual**2 / 2`."""
        return replace(self, kind=FactorKind.SQUARE, parts=build_square_parts(residual, weight, slope))


def build_square_parts(residual: Expr, weight: Expr, slope: Expr = ZERO) -> dict[str, Expr]:
    """Return the parts of a symmetric `SQUARE` factor."""
    return {"left": residual, "right": residual, "weight": weight, "slope": slope}
