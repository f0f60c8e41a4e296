"""The results of a rule: candidate updates with their modeled cost, and rejections."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.updates.base import Update


class Phase(IntEnum):
    """The parts of a sweep, in the order in which they run."""

    LABELS = auto()  # first, since no point stores latent labels
    DISCRETE = auto()
    BLOCKS = auto()  # before their scales
    CONJUGATE = auto()
    SLICE = auto()
    INTERWEAVING = auto()
    LOCAL_SCALES = auto()
    JOINT_PROPOSALS = auto()
    MARGINALIZED = auto()  # last, since it leaves the latent labels stale


@dataclass(frozen=True, eq=False)
class Candidate:
    """An update that a rule proposes.

    Attributes
    ----------
    update : Update
    phase : Phase
        The part of the sweep in which it runs.
    order : int
        Its sort key within the phase. Ties run in the order in which they were selected.
    supplements : tuple of Candidate
        Further updates that run if and only if this one is selected. They compete with nothing.
    is_sufficient : bool
        Whether its variables need no other update. Metropolis proposals that may stop after tuning are not.
    """

    update: Update
    phase: Phase
    order: int = 0
    supplements: tuple[Candidate, ...] = ()
    is_sufficient: bool = True

    @cached_property
    def cost(self) -> float:
        """Modeled nanoseconds per effective draw: the cost of one sweep, with the supplements, times `update.sweeps`.

        It takes a compilation to a scratch tape, so the selection reads it only where candidates compete.
        """
        builder = TapeBuilder()
        routine = builder.begin_routine()
        for candidate in (self, *self.supplements):
            candidate.update.emit(builder)
        return routine.cost * self.update.sweeps


@dataclass(frozen=True)
class Rejection:
    """The reason why a rule has no update for `variables`, as the plan shows it."""

    variables: Sequence[StateVariable]
    reason: str


type RuleResult = Candidate | Rejection
