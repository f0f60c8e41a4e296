"""The registry of rules.

A rule is a function from a `PlanningContext` to candidates and rejections. To add a kind of update, write its rule in
a new module of this package, and add one line to `RULES`.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto

from pymc_gibbs.planner.candidates import RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.planner.rules import (
    bilinear,
    conjugate,
    coupled_discrete,
    discrete,
    exchange,
    gaussian,
    latent,
    scales,
    slice,
)

type Rule = Callable[[PlanningContext], Iterable[RuleResult]]


class RuleStage(Enum):
    """When a rule runs, and what the selection does with its candidates."""

    PRIMARY = auto()  # proposes updates for any variables; candidates that share a variable compete by cost
    DEFAULT = auto()  # proposes updates for `context.uncovered`; a variable that is still uncovered is left to PyMC
    SUPPLEMENTARY = auto()  # proposes updates that speed up the mixing of `context.selected`; all of them run


# Among candidates of equal cost, the earlier rule wins. The order of a sweep is that of `Candidate.phase`.
RULES: list[tuple[RuleStage, Rule]] = [
    (RuleStage.PRIMARY, discrete.propose_label_updates),
    (RuleStage.PRIMARY, discrete.propose_discrete_updates),
    (RuleStage.PRIMARY, gaussian.propose_kronecker_updates),
    (RuleStage.PRIMARY, latent.propose_latent_updates),
    (RuleStage.PRIMARY, gaussian.propose_block_updates),
    (RuleStage.PRIMARY, conjugate.propose_conjugate_updates),
    (RuleStage.DEFAULT, slice.propose_slice_updates),
    (RuleStage.SUPPLEMENTARY, coupled_discrete.propose_lattice_updates),
    (RuleStage.SUPPLEMENTARY, coupled_discrete.propose_trial_count_updates),
    (RuleStage.SUPPLEMENTARY, bilinear.propose_ridge_updates),
    (RuleStage.SUPPLEMENTARY, exchange.propose_exchange_updates),
    (RuleStage.SUPPLEMENTARY, coupled_discrete.propose_jump_updates),
    (RuleStage.SUPPLEMENTARY, scales.propose_interweaving_updates),
    (RuleStage.SUPPLEMENTARY, scales.propose_local_scale_updates),
]
