"""The joint draw of a Gaussian block, after a slice move of its scales with the block integrated out.

The draw is a step from the current value, computed from the gradient there, so rounding error does not accumulate and
data far from zero lose no precision. If crossed effects would cause fill-in, each grouping is drawn in turn together
with the fixed effects (Papaspiliopoulos, Roberts and Zanella 2020), and each scale is collapsed over its own grouping.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.ir.expr import Expr, StateVariable, sort_variables
from pymc_gibbs.ir.linear import Matrix
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.updates.base import (
    FallbackCause,
    FallbackReason,
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    build_assignment,
    collect_statistics,
    format_names,
)
from pymc_gibbs.updates.gaussian import factorizations
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.gaussian.augmentation import condition_on_auxiliaries
from pymc_gibbs.updates.gaussian.basis import build_preconditioner
from pymc_gibbs.updates.gaussian.factorizations import Factorization
from pymc_gibbs.updates.gaussian.quadratic import Quadratic, Square
from pymc_gibbs.updates.gaussian.subblocks import Method, Subblock, build_subblocks, describe_subblocks, split_step
from pymc_gibbs.updates.gaussian.woodbury import Woodbury
from pymc_gibbs.updates.slice import build_collapsed_moves, get_dimension


def depends_on_large_variable(x: Expr) -> bool:
    """Return whether `x` depends on a continuous model variable that is too large for a joint move."""
    return any(u.size > config.MAX_JOINT_DIMENSION and u.names and not u.discrete for u in x.variables)


def estimate_alternation_sweeps(squares: Sequence[Square], priors: Sequence[Square]) -> float:
    """Estimate a block's autocorrelation time in sweeps, from the large variables that it alternates with."""
    if any(depends_on_large_variable(term.coefficient) for square in squares for term in square.left):
        return config.BILINEAR_SWEEP_COUNT
    return config.LOCAL_SCALE_SWEEP_COUNT if any(depends_on_large_variable(s.weight) for s in priors) else 1


class GaussianBlock:
    """Variables whose joint conditional is Normal(Q⁻¹b, Q⁻¹), given the other and any auxiliary variables.

    Parameters
    ----------
    analysis : GaussianAnalysis
        The Gaussian forms of the model's factors.
    variables : sequence of StateVariable
        One of the blocks that `analysis.find_blocks` returns.
    """

    def __init__(self, analysis: GaussianAnalysis, variables: Sequence[StateVariable]) -> None:
        self._graph, self._variables, self._forms = analysis.graph, tuple(variables), analysis.get_forms(variables)
        self._augmented = [form for form in self._forms.values() if form.move is not None]
        self._sizes = [variable.size for variable in variables]
        self._offsets = dict(zip(variables, itertools.accumulate([0, *self._sizes]), strict=False))
        squares = [
            Square.from_factor(square, self._offsets) for form in self._forms.values() for square in form.squares
        ]
        self._quadratic = Quadratic(squares, sum(self._sizes))
        self._identity = sparse.eye_array(self._quadratic.column_count, format="csr")

    @property
    def augmented_row_count(self) -> int:
        """The number of likelihood rows that have an auxiliary variable."""
        squares = [square for form in self._augmented for square in form.squares]
        return sum(s.row_count for s in squares if not self._is_prior(s))

    @property
    def efficiency(self) -> float:
        """The lowest estimated efficiency of the block's augmentations, or 1 if there are none."""
        censored_count = sum(factor.row_count for factor in self._forms if factor.kind is FactorKind.CENSORED)
        observed_count = sum(
            f.observations for f in self._forms if f.kind is FactorKind.SQUARE and not self._is_prior(f)
        )
        return min(
            [
                1 - config.CENSORED_INFORMATION_LOSS * censored_count / max(1, censored_count + observed_count),
                *(form.efficiency for form in self._augmented),
            ]
        )

    @property
    def frozen(self) -> frozenset[StateVariable]:
        """The variables that must not change while the auxiliary variables are in use."""
        return frozenset().union(*(form.frozen for form in self._augmented))

    def _is_prior(self, factor: Factor) -> bool:
        return any(factor.is_prior_of(variable) for variable in self._variables)

    def build_coordinate_update(self) -> Update:
        """Build an update that draws each element in turn from its full conditional."""
        build_preconditioner(self._quadratic, self._offsets)
        step = factorizations.build_coordinate_scan(self._quadratic)
        move = build_assignment(
            self._apply_step(self._identity, step),
            collect_statistics(self._get_factors(self._variables), self._variables).compute_total(),
        )
        return self._assemble_update("Normal, one coordinate at a time", [move], (), 1)

    def build_update(
        self, collapsible: Collection[StateVariable] = (), full_conditional: bool = False, method: Method | None = None
    ) -> Update:
        """Build the joint draw of the block.

        Parameters
        ----------
        collapsible : collection of StateVariable
            Scales that may move before the draw, with the block integrated out.
        full_conditional : bool
            Whether to make exactly one draw of the whole block, with no over-relaxation and no subblocks.
        method : {"dense", "sparse", "woodbury", "groupings"}, optional
            The factorization. By default, the one with the lowest estimated cost.

        Returns
        -------
        Update

        Raises
        ------
        NotApplicableError
            If the block is too large to factorize.
        """
        subblocks = self._build_subblocks(method, is_whole=full_conditional)
        priors = [s for s in self._quadratic.squares if self._is_prior(s.factor)]
        has_scales = any(u.names for square in priors for u in square.weight.variables)
        # Over-relaxation would nearly preserve a sum of squares, and therefore a hierarchical scale.
        relaxation = config.OVER_RELAXATION if self._augmented and not (full_conditional or has_scales) else 0.0
        moves: list[Move] = []
        collapsed: list[StateVariable] = []
        fallback_reason = None
        for subblock in subblocks:
            basis, quadratic, factorization = subblock.basis, subblock.quadratic, subblock.factorization
            scales = self._find_coupled_scales(
                quadratic, [u for u in collapsible if u not in self.frozen and u not in collapsed]
            )
            autocorrelation = 0.0 if scales else relaxation
            step = factorization.draw_step(1 - autocorrelation, math.sqrt(1 - autocorrelation**2))
            move = build_assignment(self._apply_step(basis, step), -factorization.log_normalizer)
            if scales:
                marginal = (
                    collect_statistics(self._get_factors(scales), scales).compute_total() + factorization.log_normalizer
                )
                bounded_logs, multipliers = subblock.find_step_limits(self._graph, scales)
                effects = self._find_multiplied(quadratic, basis, multipliers)
                moves += build_collapsed_moves(self._graph, scales, marginal, move, bounded_logs, multipliers, effects)
                collapsed += scales
                fallback_reason = fallback_reason or subblock.find_cost_fallback(scales)
            else:
                moves.append(move)

        text = f"Normal(Q⁻¹b, Q⁻¹), {describe_subblocks(subblocks)}" + (", over-relaxed" if relaxation else "")
        return self._assemble_update(
            text,
            moves,
            collapsed,
            max(self._estimate_sweep_count(priors), config.ELEMENTWISE_SWEEP_COUNT * (len(subblocks) > 1)),
            fallback_reason,
        )

    def _find_multiplied(
        self, quadratic: Quadratic, basis: Matrix, scales: Collection[StateVariable]
    ) -> list[StateVariable]:
        """Return the members of the block whose columns in `quadratic` are multiplied by one of `scales`."""
        terms = [term for square in quadratic.squares for term in square.left]
        is_multiplied = np.zeros(sum(self._sizes), bool)
        for term in terms:
            is_multiplied[term.columns] |= not term.coefficient.variables.isdisjoint(scales)
        is_multiplied &= np.diff(basis.indptr) > 0
        return [u for u, start in self._offsets.items() if is_multiplied[start : start + u.size].any()]

    def _estimate_sweep_count(self, priors: Sequence[Square]) -> float:
        """Estimate the autocorrelation time in sweeps."""
        if (sweep_count := estimate_alternation_sweeps(self._quadratic.squares, priors)) > 1:
            return sweep_count
        if not self._augmented or self._quadratic.column_count <= config.MAX_JOINT_DIMENSION:
            return 1
        is_binary = any(factor.kind is FactorKind.BINARY for factor in self._forms)
        may_be_separable = is_binary and self.augmented_row_count < config.MIN_UNAIDED_AUGMENTED_ROWS
        return min((4 if may_be_separable else 2) / self.efficiency, config.MAX_AUGMENTED_SWEEP_COUNT)

    def _assemble_update(
        self,
        text: str,
        moves: list[Move],
        collapsed: Sequence[StateVariable],
        sweeps: float,
        fallback_reason: FallbackReason | None = None,
    ) -> Update:
        names = " and ".join(dict.fromkeys(form.name for form in self._augmented))
        if (
            self.efficiency < config.MIN_AUGMENTATION_EFFICIENCY
            and self._quadratic.column_count > config.MAX_JOINT_DIMENSION
        ):
            factor_name = min(self._augmented, key=lambda form: form.efficiency).squares[0].origin.name
            fallback_reason = FallbackReason(
                FallbackCause.SLOW_AUGMENTATION,
                f"`{factor_name}` has rare events or large counts, "
                f"so {names} would slow {format_names(self._variables)} down",
            )
        return Update(
            self._variables,
            UpdateKind.AUGMENTED if names else UpdateKind.EXACT,
            f"{text}, given {names}" if names else text,
            tuple(moves),
            auxiliaries=tuple(form.move for form in self._augmented if form.move),
            collapsed=tuple(collapsed),
            sweeps=sweeps,
            fallback_reason=fallback_reason,
        )

    def _get_factors(self, variables: Collection[StateVariable]) -> list[Factor]:
        return condition_on_auxiliaries(self._graph.get_dependent_factors(variables), self._forms)

    def _apply_step(self, basis: Matrix, step: Expr) -> dict[StateVariable, Expr]:
        return {u: u + change for u, change in split_step(self._offsets, basis, step).items()}

    def _find_coupled_scales(self, quadratic: Quadratic, collapsible: Collection[StateVariable]) -> list[StateVariable]:
        """Return the scales to update with these columns integrated out. A noise scale with many rows is excluded."""
        coupled: set[StateVariable] = set()
        excluded: set[StateVariable] = set()
        for square in quadratic.squares:
            factor = square.factor
            has_many_rows = (
                factor.observations > config.MAX_COLLAPSED_ROWS_PER_COLUMN * quadratic.column_count
                and not self._is_prior(factor)
            )
            coupled |= factor["left"].variables
            (excluded if has_many_rows else coupled).update(square.weight.variables)
        scales: list[StateVariable] = []
        for variable in sorted(sort_variables((coupled - excluded).intersection(collapsible)), key=lambda u: u.size):
            if sum(get_dimension(self._graph, u) for u in (*scales, variable)) <= config.MAX_JOINT_DIMENSION:
                scales.append(variable)
        return scales

    def _build_subblocks(self, method: Method | None, is_whole: bool) -> Sequence[Subblock[Factorization]]:
        if method in (None, "woodbury"):
            with suppress(*([] if method else [NotApplicableError])):
                woodbury = Woodbury(self._quadratic, self._sizes)
                return [Subblock(self._offsets, self._identity, self._quadratic, woodbury)]
        return build_subblocks(self._quadratic, self._offsets, method, math.inf if is_whole else 1)
