"""A Gaussian surrogate b η − w η² / 2 for each row of each predictor η, fitted during tuning.

It is the least-squares line through pairs of η and the slope ℓ′(η): w = −Cov(ℓ′, η) / Var(η) and b = E[ℓ′] + w E[η].
Pairs from an infinitesimal neighborhood give Newton's method. Pairs from the chain give a surrogate that matches the
posterior's mean and variance, even if it is skewed.

If ℓ′ also depends on other variables, such as a dispersion, the line is fitted to ℓ′(η) − ℓ′(η₀) for a fixed reference
η₀. The surrogate adds the baseline ℓ′(η₀) at the current values of those variables, so it follows them to first order.
"""

import functools
import math
from collections.abc import Iterator, Sequence

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, const, switch
from pymc_gibbs.ir.linear import segment_max
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.kernels import arrays
from pymc_gibbs.updates.latent.likelihood import Displacement, Likelihood, create_square


def is_finite(x: Expr) -> Expr:
    """Return 1 where `x` is neither NaN nor near overflow, and 0 elsewhere."""
    return f.less(f.absolute(x), const(config.MAX_SURROGATE_VALUE))


def zero_nonfinite(x: Expr) -> Expr:
    """Return `x` where `is_finite(x)`, and 0 elsewhere."""
    return switch(is_finite(x), x, ZERO)


def compute_maximum(exprs: Sequence[Expr]) -> Expr:
    """Return the largest element of `exprs`."""
    return functools.reduce(f.maximum, (segment_max(x, 1, x.size) for x in exprs))


def store_unchecked(builder: TapeBuilder, variable: StateVariable, value: Expr) -> None:
    """Assign `value`, which need not be finite, to the real-valued `variable`."""
    builder.emit_call(arrays.copy, builder.get_storage(variable), builder.emit_expression(value))
    builder.invalidate_cache([variable])


class _PredictorFit:
    """The surrogate of one predictor, and the running moments of its pairs."""

    def __init__(self, reference: StateVariable, baseline: Expr) -> None:
        size, self.reference, self.baseline = reference.size, reference, baseline
        self.weight = StateVariable("weight", size, (config.MIN_SURROGATE_WEIGHT, math.inf))
        self.slope = StateVariable("slope", size)
        self.moments = [StateVariable(name, size) for name in ("mean", "mean_slope", "variance", "covariance")]

    def update_moments(self, value: Expr, slope: Expr, rate: Expr) -> dict[StateVariable, Expr]:
        mean, mean_slope, variance, covariance = self.moments
        slope = f.parenthesize(slope - self.baseline)
        deviation, slope_deviation = f.parenthesize(value - mean), f.parenthesize(slope - mean_slope)
        retained = f.parenthesize(1 - rate)
        return {
            mean: switch(f.equal(rate, ONE), value, mean + rate * deviation),
            mean_slope: switch(f.equal(rate, ONE), slope, mean_slope + rate * slope_deviation),
            variance: retained * (variance + rate * deviation**2),
            covariance: retained * (covariance + rate * deviation * slope_deviation),
        }

    def fit_line(self, max_weight: Expr | None) -> dict[StateVariable, Expr]:
        mean, mean_slope, variance, covariance = self.moments
        curvature = -covariance / variance
        if max_weight is None:  # the average with the previous weight keeps it positive
            weight = switch(is_finite(curvature), (self.weight + f.maximum(curvature, ZERO)) / 2, self.weight)
        else:  # the squared slope is the Fisher information of a row that is locally linear
            information = (mean_slope + self.baseline) ** 2
            weight = f.minimum(switch(f.equal(covariance, ZERO), information, f.absolute(curvature)), max_weight)
        weight = f.maximum(zero_nonfinite(weight), const(config.MIN_SURROGATE_WEIGHT))
        return {self.weight: weight, self.slope: mean_slope + weight * mean}


class Surrogate:
    """The surrogate of a likelihood.

    Parameters
    ----------
    likelihood : Likelihood

    Attributes
    ----------
    squares : list of Factor
        One for each predictor. Their weights and slopes are state variables.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        references = [StateVariable("reference", x.size) for x in likelihood.predictors]
        slopes = zip(likelihood.compute_slopes(references), likelihood.is_slope_conditional, strict=True)
        baselines = [zero_nonfinite(slope) if is_conditional else ZERO for slope, is_conditional in slopes]
        self._likelihood, self._fits = likelihood, list(map(_PredictorFit, references, baselines, strict=True))
        self._pair_count = StateVariable("pair_count", 1)
        self._precomputed: dict[Expr, StateVariable] = {}
        self.squares = [
            create_square(x, fit.weight, fit.slope + fit.baseline)
            for x, fit in zip(likelihood.predictors, self._fits, strict=True)
        ]

    @property
    def moments(self) -> list[StateVariable]:
        """The variables that `emit_pairs` changes."""
        return [self._pair_count, *(u for fit in self._fits for u in fit.moments)]

    @property
    def variables(self) -> list[StateVariable]:
        """All variables that tuning changes."""
        return [*self.moments, *self._get_parameters(), *self._precomputed.values()]

    @property
    def max_weight(self) -> Expr:
        return compute_maximum([fit.weight for fit in self._fits])

    def _get_parameters(self) -> list[StateVariable]:
        return [u for fit in self._fits for u in (fit.weight, fit.slope, fit.reference)]

    def _compute_pairs(self, displacement: Displacement) -> Iterator[tuple[_PredictorFit, Expr, Expr]]:
        values = self._likelihood.evaluate_predictors(displacement)
        return zip(self._fits, values, self._likelihood.compute_slopes(values), strict=True)

    def compute_residual_slopes(self, displacement: Displacement) -> list[Expr]:
        """Return the slope of the likelihood minus that of the surrogate, in each predictor of the displaced block."""
        pairs = self._compute_pairs(displacement)
        return [slope - fit.baseline - fit.slope + fit.weight * value for fit, value, slope in pairs]

    def precompute(self, x: Expr) -> Expr:
        """Return `x` with each subexpression that reads only the surrogate, such as AᵀWA, stored when it is fitted."""
        parameters = frozenset(self._get_parameters())
        for y in walk([x], lambda y: () if y.variables <= parameters or y.variables.isdisjoint(parameters) else y.args):
            if y.variables and y.variables <= parameters and y.args and y not in self._precomputed:
                self._precomputed[y] = StateVariable("precomputed", y.size)
        return create_substitution(self._precomputed)(x)

    def emit_reset(self, builder: TapeBuilder) -> None:
        """Discard the pairs so far."""
        store_unchecked(builder, self._pair_count, ZERO)

    def emit_reference(self, builder: TapeBuilder) -> None:
        """Make the current predictors the reference of the baselines. `emit_fit` must follow, with new pairs."""
        self._emit_assignment(builder, {fit.reference: value for fit, value, _ in self._compute_pairs({})})
        self.emit_reset(builder)

    def emit_pairs(self, builder: TapeBuilder, displacement: Displacement) -> None:
        """Add each predictor's pair at the displaced block. A pair's weight is about the square of its index."""
        rate = f.parenthesize(f.divide(const(3), self._pair_count + 3))
        values = {self._pair_count: self._pair_count + 1}
        for fit, value, slope in self._compute_pairs(displacement):
            values |= fit.update_moments(value, slope, rate)
        self._emit_assignment(builder, values)

    def emit_fit(self, builder: TapeBuilder, max_weight: Expr | None = None) -> None:
        """Fit the surrogate to the pairs: those of the chain, or with `max_weight` those of a Newton iteration."""
        self._emit_assignment(builder, {u: x for fit in self._fits for u, x in fit.fit_line(max_weight).items()})
        for x, variable in self._precomputed.items():
            store_unchecked(builder, variable, x)

    def _emit_assignment(self, builder: TapeBuilder, values: dict[StateVariable, Expr]) -> None:
        builder.assign({u: zero_nonfinite(x) for u, x in values.items()}, "The surrogate is not finite.")
