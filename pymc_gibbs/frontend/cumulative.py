"""Log tail probabilities of a family in `TAILS`, or of a truncation or mixture of such families."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.frontend.densities import Distribution, FactorBuilder, unpack_truncation
from pymc_gibbs.frontend.families import FAMILIES, FactorWriter, subtract_log_probabilities
from pymc_gibbs.frontend.tails import SUMMED_FAMILIES, TAILS, LogTails
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, add, const, gather, multiply, switch
from pymc_gibbs.model.factor import Origin


@dataclass(frozen=True)
class Cumulative(ABC):
    """The distribution function of each row of a distribution.

    Attributes
    ----------
    family : str
        The key in `TAILS`, or "truncated" or "mixture".
    is_discrete : bool
        Whether the values are integers.
    parameters : mapping of str to Expr
        The parameters, each with one element per row.
    components : sequence of Cumulative
        The base of a truncation, or the components of a mixture.
    """

    family: str
    is_discrete: bool
    parameters: Mapping[str, Expr]
    components: Sequence[Cumulative] = ()

    @abstractmethod
    def compute_tails(self, x: Expr) -> LogTails:
        """Return log P(X <= x) and log P(X > x)."""

    def compute_validity(self) -> Expr:
        """Return the condition on the parameters that `write_parameter_checks` does not cover."""
        return multiply(ONE, *(component.compute_validity() for component in self.components))

    def estimate_narrow_mass(self, lower: Expr, upper: Expr) -> Expr | None:
        """Return the log mass of an interval by the midpoint rule, if the density is known."""
        return None

    def select_rows(self, rows: np.ndarray) -> Cumulative:
        """Return the distribution function of the rows with these indices."""
        parameters = {name: gather(x, rows) for name, x in self.parameters.items()}
        return replace(self, parameters=parameters, components=[x.select_rows(rows) for x in self.components])

    def compute_log_cdf(self, x: Expr) -> Expr:
        """Return log P(X <= x)."""
        return self.compute_tails(x)[0]

    def compute_log_survival(self, x: Expr) -> Expr:
        """Return log P(X >= x)."""
        return self.compute_tails(x - self.is_discrete)[1]

    def compute_log_mass(self, lower: Expr, upper: Expr) -> Expr:
        """Return log P(lower <= X <= upper), as a difference within the smaller tail."""
        below_lower, above_lower = self.compute_tails(lower - self.is_discrete)
        below_upper, above_upper = self.compute_tails(upper)
        if above_upper.upper == -math.inf:
            return above_lower
        if below_lower.upper == -math.inf:
            return below_upper
        is_left = f.less(below_upper, above_lower)
        larger, smaller = switch(is_left, below_upper, above_lower), switch(is_left, below_lower, above_upper)
        return subtract_log_probabilities(larger, smaller, self.estimate_narrow_mass(lower, upper))


class _FamilyCumulative(Cumulative):
    def compute_tails(self, x: Expr) -> LogTails:
        return TAILS[self.family].compute_tails(x, list(self.parameters.values()), self.is_discrete)

    def compute_validity(self) -> Expr:
        return multiply(ONE, *(f.less(ZERO, self.parameters[name]) for name in TAILS[self.family].positive))

    def estimate_narrow_mass(self, lower: Expr, upper: Expr) -> Expr | None:
        if self.family not in FAMILIES:
            return None
        family = FAMILIES[self.family]
        minimum, maximum = family.get_bounds(*self.parameters.values())
        lower, upper = f.maximum(lower, minimum), f.minimum(upper, maximum)
        midpoint = (lower + upper) / 2
        writer = FactorWriter([], Origin("", self.family, midpoint, {}), 1)
        family.density(writer, midpoint, *self.parameters.values())
        log_density = add(*(factor.density for factor in writer.factors if not factor.condition))
        return log_density + f.log(upper - lower + self.is_discrete)


class _TruncatedCumulative(Cumulative):
    def compute_tails(self, x: Expr) -> LogTails:
        (base,), (lower, upper) = self.components, self.parameters.values()
        log_mass, next_value = base.compute_log_mass(lower, upper), x + self.is_discrete
        is_below, is_above = f.less(x, lower), f.less_equal(upper, x)
        log_cdf, log_survival = (base.compute_log_mass(*ends) - log_mass for ends in ((lower, x), (next_value, upper)))
        return (
            switch(is_below, const(-math.inf), switch(is_above, ZERO, log_cdf)),
            switch(is_below, ZERO, switch(is_above, const(-math.inf), log_survival)),
        )


class _MixtureCumulative(Cumulative):
    def compute_tails(self, x: Expr) -> LogTails:
        weighted_tails = [
            [f.log(weight) + log_tail for log_tail in component.compute_tails(x)]
            for weight, component in zip(self.parameters.values(), self.components, strict=True)
        ]
        log_cdf, log_survival = (functools.reduce(f.logaddexp, logs) for logs in zip(*weighted_tails, strict=True))
        return log_cdf, log_survival


def build_cumulative(builder: FactorBuilder, distribution: Distribution, shape: Sequence[int]) -> Cumulative | None:
    """Build the distribution function of `distribution`.

    Parameters
    ----------
    builder : FactorBuilder
        Translates the parameters.
    distribution : Distribution
        A univariate distribution.
    shape : sequence of int
        The shape to which the parameters are broadcast.

    Returns
    -------
    Cumulative or None
        None if the distribution contains a family that is not in `TAILS`, or whose support is too large to sum.
    """
    is_discrete = "int" in distribution.rv.type.dtype
    if distribution.family in TAILS:
        names = TAILS[distribution.family].get_parameter_names()
        parameters = {
            name: builder.translate(x).broadcast_to(shape)
            for name, x in zip(names, distribution.parameters, strict=True)
        }
        if distribution.family in SUMMED_FAMILIES and parameters["n"].upper > config.MAX_SUMMED_TRIAL_COUNT:
            return None
        return _FamilyCumulative(distribution.family, is_discrete, parameters)
    if distribution.family == "TruncatedRV":
        base, *limits = unpack_truncation(distribution)
        lower, upper = (builder.translate(x).broadcast_to(shape) for x in limits)
        inner = build_cumulative(builder, base, shape)
        return inner and _TruncatedCumulative("truncated", is_discrete, {"lower": lower, "upper": upper}, [inner])
    if distribution.family == "MixtureRV":
        weights = builder.translate(distribution.rv.owner.inputs[1])
        components = _build_components(builder, distribution, shape, weights.shape[-1])
        parameters = {f"w[{k}]": weights[..., k].broadcast_to(shape) for k in range(weights.shape[-1])}
        return None if components is None else _MixtureCumulative("mixture", is_discrete, parameters, components)
    return None


def _build_components(
    builder: FactorBuilder, mixture: Distribution, shape: Sequence[int], component_count: int
) -> list[Cumulative] | None:
    distributions = list(map(builder.get_distribution, mixture.rv.owner.inputs[2:]))
    if len(distributions) > 1:
        components = [x for distribution in distributions if (x := build_cumulative(builder, distribution, shape))]
        return components if len(components) == component_count else None
    batch = build_cumulative(builder, distributions[0], (*shape, component_count))
    return (
        None
        if batch is None
        else [batch.select_rows(np.arange(math.prod(shape)) * component_count + k) for k in range(component_count)]
    )
