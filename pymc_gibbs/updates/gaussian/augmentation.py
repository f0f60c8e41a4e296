"""Auxiliary draws that make a factor Gaussian in its linear predictor. Nothing is approximated.

- Logit: ω ~ PG(successes + failures, η) (Polson, Scott and Windle 2013).
- Probit and censoring: the latent Normal, truncated (Albert and Chib 1993).
- StudentT and Laplace: the precision of their scale mixtures (West 1987; Park and Casella 2008).
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_gibbs import config
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.calls import draw, draw_gamma
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, broadcast_constant, const, gather, power
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.op import POSITIVE
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor import Factor, FactorKind
from pymc_gibbs.updates.base import Move, describe_invalid_conditional


@dataclass(frozen=True)
class GaussianForm:
    """A factor as a sum of squares. If that form is conditional on auxiliary variables, `move` draws them."""

    squares: tuple[Factor, ...]
    move: Move | None = None
    name: str = ""
    frozen: frozenset[StateVariable] = frozenset()  # fixed during the update: the auxiliaries' prior depends on them
    efficiency: float = 1.0  # the estimated fraction of the information on the predictor that is observed


def find_gaussian_form(factor: Factor, candidates: frozenset[StateVariable]) -> GaussianForm | None:
    """Return `factor` as a sum of squares, or None. The caller must check that the residuals are affine."""
    if factor.kind is FactorKind.SQUARE:
        return GaussianForm((factor,))
    if factor.kind is FactorKind.PLAIN:
        return _extract_squares(factor, candidates)
    return _RULES[factor.kind](factor)


def condition_on_auxiliaries(factors: Iterable[Factor], forms: Mapping[Factor, GaussianForm]) -> list[Factor]:
    """Return `factors`, with each augmented one replaced by the squares of its entry in `forms`."""
    conditioned: list[Factor] = []
    for factor in factors:
        form = forms.get(factor)
        conditioned += form.squares if form and form.move else [factor]
    return conditioned


def _extract_squares(factor: Factor, candidates: frozenset[StateVariable]) -> GaussianForm | None:
    """Extract the squares and linear terms of a Potential, or of a density taken from PyMC's `logp`."""
    terms = SufficientStatistics(candidates & factor.variables)
    terms.add_term(factor.density, factor.row_count)
    squares = []
    for function, weight in terms.weights.items():
        unmasked = replace(factor, mask=ONE, row_count=function.size, observations=function.size)
        if function.op is power and function.data["exponent"] == 2:
            squares.append(unmasked.as_square(function.args[0], -2 * weight))
        elif isinstance(function, StateVariable):
            squares.append(unmasked.as_square(function, ZERO, weight))
        else:
            return None
    return GaussianForm(tuple(squares))


def _build_augmented_form(
    name: str, factor: Factor, auxiliary: StateVariable, value: Expr, log_density: Expr, fixed: tuple[Expr, ...]
) -> GaussianForm:
    """`log_density` is that of the conditional of `auxiliary`, without terms that depend only on it and `fixed`."""
    failure = describe_invalid_conditional([auxiliary]).replace(
        f"`{auxiliary.name}`", f"the {name} of `{auxiliary.name}`"
    )
    move = Move(
        lambda builder: builder.assign({auxiliary: value}, failure),
        reduce_sum(factor.mask * log_density, factor.row_count),
    )
    return GaussianForm((factor,), move, name, factor.mask.variables.union(*(x.variables for x in fixed)))


def _create_weight_variable(factor: Factor) -> StateVariable:
    # A lower bound just above zero avoids storing the log of the variable.
    return StateVariable(factor.origin.name, factor.row_count, (math.ulp(0), math.inf))


def _augment_binary(factor: Factor) -> GaussianForm | None:
    if (eta := f.match_logit(factor["p"])) is not None:
        return _augment_logit(factor, eta)
    eta = f.match_probit(factor["p"])
    return None if eta is None else _augment_probit(factor, eta)


def _estimate_success_rate(factor: Factor) -> float:
    """Return the success rate pooled over all rows. A count that is not data is `config.ASSUMED_TRIAL_COUNT`."""
    successes, failures = (
        np.mean(x.value) if x.op is const else config.ASSUMED_TRIAL_COUNT
        for x in (factor["successes"], factor["failures"])
    )
    return float((successes + 0.5 / factor.row_count) / (successes + failures + 1 / factor.row_count))


def _augment_logit(factor: Factor, eta: Expr) -> GaussianForm:
    successes, failures, omega = factor["successes"], factor["failures"], _create_weight_variable(factor)
    trials = successes + failures
    if trials is ONE:  # a masked row's weight is never used
        value = draw(draws.unit_polya_gamma, factor.row_count, factor.mask * eta, bounds=POSITIVE)
    else:
        value = draw(draws.polya_gamma, factor.row_count, factor.mask * trials, eta, bounds=POSITIVE)
    log_density = trials * (f.softplus(eta) - eta / 2) - omega * eta**2 / 2  # h log cosh(η / 2) − ω η² / 2
    square = factor.as_square(eta, omega, (successes - failures) / 2)
    p = _estimate_success_rate(factor)
    efficiency = 2 * p * (1 - p) * special.logit(p) / (2 * p - 1) if p != 0.5 else 1.0
    return replace(
        _build_augmented_form("Pólya-Gamma weights", square, omega, value, log_density, (trials, successes)),
        efficiency=efficiency,
    )


def _augment_probit(factor: Factor, eta: Expr) -> GaussianForm | None:
    successes, failures = factor["successes"], factor["failures"]
    if successes + failures is ONE:
        result = _augment_latent_normal(factor, (successes - failures) * eta, ONE, (successes,))
    elif successes.op is failures.op is const and (successes + failures).value.mean() <= config.MAX_MEAN_PROBIT_TRIALS:
        counts = np.concatenate(
            [broadcast_constant(successes, factor.row_count), broadcast_constant(failures, factor.row_count)]
        ).astype(int)
        row = np.tile(np.arange(factor.row_count), 2).repeat(counts)
        trials = replace(factor, row_count=row.size, observations=row.size, mask=gather(factor.mask, row))
        sign = np.repeat([1.0, -1.0], factor.row_count).repeat(counts)
        result = _augment_latent_normal(trials, sign * gather(eta, row), ONE, ()) if row.size else GaussianForm(())
    else:
        return None
    p = _estimate_success_rate(factor)
    return replace(result, efficiency=math.exp(-(special.ndtri(p) ** 2)) / (2 * math.pi * p * (1 - p)))


def _augment_latent_normal(factor: Factor, margin: Expr, scale: Expr, fixed: tuple[Expr, ...]) -> GaussianForm:
    """Augment Φ(margin / scale), the probability that z ~ Normal(margin, scale) is positive, with z."""
    z = StateVariable(factor.origin.name, factor.row_count)
    value = margin + scale * draw(draws.normal_above, factor.row_count, -margin / scale)
    log_density = -((z - margin) ** 2) / (2 * scale**2) - f.log_ndtr(margin / scale)
    # The square lacks the Normal's log(scale) term, so the scale must be frozen as well.
    return _build_augmented_form(
        "latent Normals", factor.as_square(z - margin, scale**-2), z, value, log_density, (*fixed, scale)
    )


def _augment_student_t(factor: Factor) -> GaussianForm:
    residual, scale, nu, omega = factor["residual"], factor["scale"], factor["nu"], _create_weight_variable(factor)
    shape, rate = (nu + 1) / 2, (nu + residual**2 / scale**2) / 2
    value = draw_gamma(factor.row_count, shape) / rate
    square = factor.as_square(residual, omega / scale**2)
    return _build_augmented_form("Gamma weights", square, omega, value, shape * f.log(rate) - omega * rate, (nu,))


def _augment_laplace(factor: Factor) -> GaussianForm:
    residual, kappa, omega = factor["residual"], factor["kappa"], _create_weight_variable(factor)
    # The density is slope · residual − |residual| / scale.
    slope, scale = (1 / kappa - kappa) / (2 * factor["scale"]), 2 * factor["scale"] / (kappa + 1 / kappa)
    distance = f.absolute(residual) / scale
    value = 1 / draw(draws.inverse_gaussian_reciprocal, factor.row_count, distance, ONE, bounds=POSITIVE)
    square = factor.as_square(residual, omega / scale**2, slope)
    return _build_augmented_form(
        "inverse Gaussian weights", square, omega, value, distance - omega * distance**2 / 2, ()
    )


_RULES: dict[FactorKind, Callable[[Factor], GaussianForm | None]] = {
    FactorKind.BINARY: _augment_binary,
    FactorKind.STUDENT: _augment_student_t,
    FactorKind.LAPLACE: _augment_laplace,
    FactorKind.CENSORED: lambda factor: _augment_latent_normal(factor, factor["margin"], factor["scale"], ()),
}
