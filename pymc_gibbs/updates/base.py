"""The Update and Move types, NotApplicableError, and helpers that all updates share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from pymc_gibbs import config
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import Expr, StateVariable
from pymc_gibbs.ir.formatting import format_expression
from pymc_gibbs.model.factor import Factor


class UpdateKind(StrEnum):
    """How an update relates to the full conditional of its variables."""

    EXACT = "exact"  # a draw from it
    AUGMENTED = "augmented"  # an exact draw given auxiliary variables or latent labels
    SLICE = "slice"  # a slice or Metropolis move that leaves it invariant
    HAMILTONIAN = "hamiltonian"  # a move along a gradient trajectory that leaves it invariant


class FallbackCause(Enum):
    """What makes an update less efficient than NUTS."""

    PYTHON_CALLBACK = auto()
    COUPLED_ELEMENTS = auto()
    CORRELATED_VARIABLES = auto()
    SLOW_AUGMENTATION = auto()
    POOR_SURROGATE = auto()
    COSTLY_FACTORIZATION = auto()


@dataclass(frozen=True)
class FallbackReason:
    """Why NUTS is expected to be more efficient than an update. `message` explains `cause` in the model's terms."""

    cause: FallbackCause
    message: str


class NotApplicableError(Exception):
    """The update does not apply. The message says why, in the model's terms."""


@dataclass(frozen=True)
class Move:
    """One transition of some state variables.

    Attributes
    ----------
    emit : callable
        Appends the kernel calls of the move to a `TapeBuilder`.
    log_density : Expr
        The conditional log density that the move targets, up to a constant. `verify` compares it with the model's.
    proposed : frozenset of StateVariable
        The variables for which it makes joint Metropolis proposals.
    """

    emit: Callable[[TapeBuilder], None]
    log_density: Expr
    proposed: frozenset[StateVariable] = frozenset()


@dataclass(frozen=True)
class Update:
    """A sequence of moves that leaves the posterior invariant, whatever ran before it.

    Attributes
    ----------
    variables : tuple of StateVariable
        The variables that it changes, apart from `collapsed`.
    kind : UpdateKind
    text : str
        Its description in a plan.
    moves : tuple of Move
    reason : str
        Why it is not an exact draw.
    auxiliaries : tuple of Move
        Draws of auxiliary variables, which precede the moves and are discarded after them.
    collapsed : tuple of StateVariable
        Variables that are slice sampled first, with `variables` integrated out.
    marginalized_labels : tuple of StateVariable
        Latent labels that are summed out of the density of the moves.
    is_joint : bool
        Whether it changes several coupled discrete elements at once, so that zeros in their density cannot trap it.
    sweeps : float
        The expected autocorrelation time, in sweeps.
    crosses_tail : bool
        Whether it moves a scale with a diffuse prior between the scale of the data and the tail of the prior.
    follows_symmetry : bool
        Whether it only moves its variables along a symmetry of the likelihood. No other update makes it redundant.
    fallback_reason : FallbackReason or None
        Why NUTS is expected to be more efficient, if it is.
    """

    variables: tuple[StateVariable, ...]
    kind: UpdateKind
    text: str
    moves: tuple[Move, ...]
    reason: str = ""
    auxiliaries: tuple[Move, ...] = ()
    collapsed: tuple[StateVariable, ...] = ()
    is_joint: bool = False
    marginalized_labels: tuple[StateVariable, ...] = ()
    sweeps: float = 1.0
    crosses_tail: bool = False
    follows_symmetry: bool = False
    fallback_reason: FallbackReason | None = None

    @property
    def changed_variables(self) -> tuple[StateVariable, ...]:
        """`variables` and `collapsed`."""
        return (*self.variables, *self.collapsed)

    def emit(self, builder: TapeBuilder) -> None:
        """Append the kernel calls of the auxiliary draws and the moves to `builder`."""
        for move in (*self.auxiliaries, *self.moves):
            move.emit(builder)


def format_names(variables: Iterable[StateVariable]) -> str:
    """Return the model's names of `variables`, quoted and separated by commas. A long list is abbreviated."""
    names = dict.fromkeys(name for variable in variables for name in variable.names or [variable.name])
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted if len(quoted) < config.MIN_VECTORIZED_COUNT else [*quoted[:2], "…", quoted[-1]])


def describe_invalid_conditional(variables: Iterable[StateVariable]) -> str:
    """Return the error message for a draw of `variables` that is not finite."""
    return f"The full conditional of {format_names(variables)} is improper, or has a parameter that is not valid."


def build_assignment(values: Mapping[StateVariable, Expr], log_density: Expr) -> Move:
    """Return the move that assigns `values`, which are draws from `log_density`, to their variables."""
    return Move(lambda builder: builder.assign(values, describe_invalid_conditional(values)), log_density)


def collect_statistics(
    factors: Iterable[Factor], variables: Collection[StateVariable], expand_squares: bool = False
) -> SufficientStatistics:
    """Return the log density of `factors` as a weighted sum of functions of `variables`."""
    terms = SufficientStatistics(variables, expand_squares)
    for factor in factors:
        terms.add_term(factor.density, factor.row_count)
    return terms


def describe_nonconjugacy(variable: StateVariable, factor: Factor) -> str:
    """Return a message that names `variable`, and the distribution and expression of `factor` that break conjugacy."""
    name, origin = format_names([variable]), factor.origin
    family = origin.family.removesuffix("RV").strip("_")
    if factor.is_prior_of(variable):
        return f"{name} has a prior ({family}) that is not conjugate to its likelihood"
    uses = {
        parameter: x
        for parameter, x in origin.parameters.items()
        if any(set(read.names) & set(variable.names) for read in x.variables)
    }
    if origin.parameters and not uses:  # the centering pass moved the variable into this factor
        return f"{name} scales `{origin.name}`, and its prior is not conjugate to that"
    if len(uses) == 1 and (parameter := next(iter(uses))) and format_expression(uses[parameter]) == variable.name:
        return f"{name} is the {family} {parameter} of `{origin.name}`, and its prior is not conjugate to that"
    expressions = " and ".join(f"`{format_expression(x)}` (the {family} {parameter})" for parameter, x in uses.items())
    return f"{name} enters `{origin.name}` through {expressions or f'`{format_expression(factor.density, 4)}`'}"
