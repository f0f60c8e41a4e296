"""The update of a Gaussian block under any smooth likelihood, and the schedule by which its surrogate is fitted.

Each of the first tuning sweeps moves the block to its conditional mode by damped Newton steps, which makes the
surrogate the Laplace approximation. Later tuning sweeps fit it to the chain's draws. A sweep that follows a tuning
sweep first returns a distant block to the surrogate's mean, since a pilot run ends by restoring the initial point.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.autodiff import NotDifferentiableError
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, const, multiply, switch
from pymc_gibbs.kernels import draws
from pymc_gibbs.updates.base import (
    FallbackCause,
    FallbackReason,
    Move,
    NotApplicableError,
    Update,
    UpdateKind,
    collect_statistics,
    format_names,
)
from pymc_gibbs.updates.discrete.enumeration import build_enumeration_update, sum_out_labels
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.gaussian.block import depends_on_large_variable, estimate_alternation_sweeps
from pymc_gibbs.updates.gaussian.quadratic import Quadratic, Square
from pymc_gibbs.updates.gaussian.subblocks import Method, build_subblocks, describe_subblocks
from pymc_gibbs.updates.latent.likelihood import (
    Displacement,
    Likelihood,
    create_square,
    displace,
    find_marginalized_labels,
)
from pymc_gibbs.updates.latent.surrogate import Surrogate, compute_maximum, store_unchecked
from pymc_gibbs.updates.latent.whitened import WhitenedSubblock, emit_line_search


class LatentBlock:
    """Variables whose log density is Gaussian terms plus a smooth function of affine predictors.

    Parameters
    ----------
    analysis : GaussianAnalysis
    variables : sequence of StateVariable
        Real-valued, unconstrained variables.
    hyperparameters : sequence of StateVariable
        Variables that satisfy `can_move_jointly`, to move with the whitened block fixed.
    method : {"dense", "sparse", "groupings"}, optional
        The factorization. By default, the one with the lowest estimated cost.

    Raises
    ------
    NotApplicableError
        If the likelihood has no derivative, or the block is too large to factorize.
    """

    def __init__(
        self,
        analysis: GaussianAnalysis,
        variables: Sequence[StateVariable],
        hyperparameters: Sequence[StateVariable],
        method: Method | None = None,
    ) -> None:
        graph, changed = analysis.graph, [*variables, *hyperparameters]
        self._variables, self._hyperparameters = tuple(variables), tuple(hyperparameters)
        labels = find_marginalized_labels(analysis, variables)
        try:
            self._likelihood = Likelihood(analysis, variables, labels)
        except NotDifferentiableError as error:
            raise NotApplicableError(str(error)) from None
        if all(slope is ZERO for slope in self._likelihood.compute_slopes(self._likelihood.predictors)):
            raise NotApplicableError(f"the likelihood of {format_names(variables)} is piecewise constant")
        self._surrogate = Surrogate(self._likelihood)
        factors, labeled = graph.get_dependent_factors(changed), graph.get_dependent_factors(labels)
        self._joint_density = collect_statistics(dict.fromkeys(factors + labeled), changed + labels).compute_total()
        statistics = collect_statistics((factor for factor in factors if factor not in labeled), changed)
        self._density = statistics.compute_total() + sum_out_labels(labeled, labels)
        self._label_draws = [build_enumeration_update(graph, u, math.inf) for u in labels]
        self._sweep_count, self._follows_tuning = StateVariable("sweep_count", 1), StateVariable("follows_tuning", 1)

        starts = list(itertools.accumulate((u.size for u in variables), initial=0))
        offsets, self._column_count = dict(zip(variables, starts, strict=False)), starts[-1]
        self._surrogate_squares = [Square.from_factor(factor, offsets) for factor in self._surrogate.squares]
        self._check_assembly_cost()
        squares = [Square.from_factor(factor, offsets) for factor in self._likelihood.squares]
        self._quadratic = Quadratic(squares + self._surrogate_squares, self._column_count)
        self._subblocks = build_subblocks(self._quadratic, offsets, method, config.LATENT_JOINT_BUDGET_FACTOR)
        # A scale moves with the groupings that it weights, and any other hyperparameter with all of them.
        scales = [{u for square in s.quadratic.squares for u in square.weight.variables} for s in self._subblocks]
        self._parts = [
            WhitenedSubblock(
                graph,
                subblock,
                self._surrogate,
                self._density,
                self._compute_residual_gradient,
                [u for u in hyperparameters if u in own_scales or not any(u in others for others in scales)],
            )
            for subblock, own_scales in zip(self._subblocks, scales, strict=True)
        ]

    def _check_assembly_cost(self) -> None:
        """Refuse long rows if the likelihood changes with another large variable, as in a neural network."""
        slopes = self._likelihood.compute_slopes([StateVariable("value", x.size) for x in self._likelihood.predictors])
        terms = [term for square in self._surrogate_squares for term in square.left]
        lengths = np.concatenate([[0.0], *(np.diff(term.matrix.indptr) for term in terms)])
        limit = max(config.MAX_ALTERNATING_PRODUCTS, config.MAX_ALTERNATING_ROW_LENGTH * lengths.sum())
        if lengths @ lengths > limit and any(map(depends_on_large_variable, slopes + [t.coefficient for t in terms])):
            raise NotApplicableError(f"{format_names(self._variables)} has long rows, and depends on a large variable")

    def build_update(self) -> Update:
        """Return the update, whose `collapsed` variables are the hyperparameters."""
        squares = self._quadratic.squares
        is_well_fitted = len(self._parts) == 1 and self._likelihood.is_separable
        sweep_count = config.LATENT_SWEEP_COUNT if is_well_fitted else config.ELEMENTWISE_SWEEP_COUNT
        fallbacks = [subblock.find_cost_fallback(self._hyperparameters) for subblock in self._subblocks]
        if self._label_draws:
            message = f"{format_names(self._variables)} has a mixture likelihood, which a Gaussian may fit poorly"
            fallbacks.append(FallbackReason(FallbackCause.POOR_SURROGATE, message))
            sweep_count = config.LATENT_MIXTURE_SWEEP_COUNT
        text = f"split HMC around a fitted Gaussian, {describe_subblocks(self._subblocks)}"
        return Update(
            self._variables,
            UpdateKind.HAMILTONIAN,
            text,
            (Move(self._emit, self._joint_density),),
            collapsed=self._hyperparameters,
            fallback_reason=next(filter(None, fallbacks), None),
            sweeps=max(sweep_count, estimate_alternation_sweeps(squares, squares)),
        )

    def _compute_residual_gradient(self, displacement: Displacement) -> Expr:
        slopes = self._surrogate.compute_residual_slopes(displacement)
        squares = [
            replace(square, factor=create_square(square.factor["left"], ZERO, slope))
            for square, slope in zip(self._surrogate_squares, slopes, strict=True)
        ]
        return Quadratic(squares, self._column_count).gradient

    def _emit(self, builder: TapeBuilder) -> None:
        count, newton_count = self._sweep_count, const(config.NEWTON_SWEEP_COUNT)
        adapted = [count, *self._surrogate.variables, *(part.log_step_size for part in self._parts)]
        builder.adapted += map(builder.get_storage, adapted)
        with builder.emit_if(self._follows_tuning, 0.0):
            for part in self._parts:
                with builder.emit_if(part.is_distant, 0.0):
                    emit_line_search(builder, self._density, part.newton_step, StateVariable("gain", 1))
            store_unchecked(builder, self._follows_tuning, ZERO)
        with builder.emit_branch(builder.tuning, 0.0):
            with builder.emit_if(f.less_equal(newton_count, count), 0.0):
                self._surrogate.emit_pairs(builder, {})
                is_due = f.equal(f.remainder(count + 1, const(config.SURROGATE_REFIT_INTERVAL)), ZERO)
                with builder.emit_if(is_due * f.less(2 * newton_count, count), 0.0):
                    self._surrogate.emit_fit(builder)
            with builder.emit_if(f.less(count, newton_count), 0.0):
                self._emit_mode_search(builder)
            store_unchecked(builder, count, count + 1)
            store_unchecked(builder, self._follows_tuning, ONE)
        for part in self._parts:
            part.emit(builder, adaptation_rate=2 * (count + 4) ** -0.5)
        for update in self._label_draws:
            update.emit(builder)

    def _emit_mode_search(self, builder: TapeBuilder) -> None:
        """Append Newton iterations, which end when one gains little. If a factorization fails, W is capped."""
        gain, max_weight = StateVariable("gain", 1), StateVariable("max_weight", 1)
        # From far above an exponential's mode, each Newton step would move the predictor by only 1.
        emit_line_search(builder, self._density, {u: -u for u in self._variables}, gain)
        store_unchecked(builder, gain, ONE)
        store_unchecked(builder, max_weight, const(config.MAX_SURROGATE_VALUE / 2))
        carried = [gain, max_weight, *self._variables, *self._surrogate.variables]
        with (
            builder.emit_repeat(config.MAX_NEWTON_ITERATIONS, carried),
            builder.emit_if(f.less(const(config.MIN_NEWTON_GAIN), gain), 0.0),
        ):
            self._surrogate.emit_reference(builder)
            with builder.emit_repeat(config.CURVATURE_PROBE_COUNT, self._surrogate.moments):
                self._surrogate.emit_pairs(builder, self._draw_probe())
            self._surrogate.emit_fit(builder, max_weight)
            is_factorized = multiply(*(part.is_factorized for part in self._parts))
            store_unchecked(builder, gain, f.logical_not(is_factorized))
            reduced = self._surrogate.max_weight * config.SURROGATE_WEIGHT_REDUCTION
            store_unchecked(builder, max_weight, switch(is_factorized, max_weight, reduced))
            for part in self._parts:
                emit_line_search(builder, self._density, part.newton_step, gain)
        self._surrogate.emit_reset(builder)

    def _draw_probe(self) -> Displacement:
        """Return a random displacement that changes no predictor by more than `config.CURVATURE_PROBE_STEP`."""
        noise = {u: draw(draws.normal, u.size) for u in self._variables}
        change = compute_maximum([f.absolute(displace(x, noise) - x) for x in self._likelihood.predictors])
        return {u: config.CURVATURE_PROBE_STEP / change * step for u, step in noise.items()}
