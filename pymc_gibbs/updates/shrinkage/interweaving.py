"""A joint move of a global scale, the local scales and the coefficients.

Let r be a coefficient's prior variance divided by its variance under the likelihood alone. For small r the likelihood
is flat, so the coefficient should scale with the global scale, at a fixed local scale. For large r the coefficient
should be fixed, and the local scale should compensate. The move holds fixed coordinates that interpolate between the
two cases: a partial non-centering (Papaspiliopoulos, Roberts and Sköld 2007). The change of variables is exact for any
r, so an approximate r affects only the efficiency.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, const, multiply, power
from pymc_gibbs.ir.functions import less, log, maximum
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.op import POSITIVE
from pymc_gibbs.ir.traversal import create_substitution, fold
from pymc_gibbs.updates.base import Move, collect_statistics, describe_invalid_conditional
from pymc_gibbs.updates.shrinkage.structure import ShrinkageStructure
from pymc_gibbs.updates.slice import build_slice_move

type PowerLaw = tuple[Expr, float]  # a coefficient and an exponent


@dataclass(frozen=True)
class SignalToNoise:
    """The ratio r as `unit` · g ** `exponent`, which is its limit under strong shrinkage."""

    unit: Expr
    exponent: float
    precision: Expr  # of the prior, in the same limit

    @classmethod
    def find(cls, structure: ShrinkageStructure) -> SignalToNoise | None:
        """Return the ratio for `structure`, or None if it does not tend to a power of g."""
        for direction in (1, -1):
            gain, precision = (
                _find_leading_term(x, structure.g, direction) for x in (structure.multiplier**2, structure.precision)
            )
            if gain and precision and less(ZERO, precision[0]) is ONE and direction * (gain[1] - precision[1]) > 0:
                unit = structure.curvature * gain[0] / precision[0]
                if unit.lower >= 0:
                    return cls(unit, gain[1] - precision[1], precision[0] * structure.g ** precision[1])
        return None

    def evaluate(self, g: Expr) -> Expr:
        """Return r at the local scales `g`."""
        return self.unit * g**self.exponent


def _find_leading_term(x: Expr, g: StateVariable, direction: int) -> PowerLaw | None:
    """Return the coefficient and exponent of the power of `g` that `x` tends to as g ** `direction` tends to 0."""

    def get_children(y: Expr) -> Sequence[Expr]:
        if g not in y.variables or y.op not in (add, multiply, power, maximum):
            return ()
        return y.args[:1] if y.op is maximum else y.args  # a maximum is a lower clamp, which is negligible

    def combine(y: Expr, results: list[PowerLaw | None]) -> PowerLaw | None:
        if y is g or g not in y.variables:
            return (ONE, 1) if y is g else (y, 0)
        terms = [term for term in results if term]
        return _combine_leading_terms(y, terms, direction) if terms and len(terms) == len(results) else None

    return fold([x], get_children, combine)[0]


def _combine_leading_terms(x: Expr, terms: list[PowerLaw], direction: int) -> PowerLaw | None:
    """Return the leading term of `x`, given those of its operands."""
    if x.op is maximum:
        return terms[0]
    coefficients, exponents = zip(*terms, strict=True)
    if x.op is power:
        return coefficients[0] ** x.data["exponent"], exponents[0] * x.data["exponent"]
    if x.op is multiply:
        return multiply(*coefficients), sum(exponents)
    leading_exponent = min(exponents, key=lambda exponent: direction * exponent)
    total = add(*(coefficient for coefficient, exponent in terms if exponent == leading_exponent))
    return (total, leading_exponent) if less(ZERO, total) is ONE else None


def build_interweaving_move(structure: ShrinkageStructure, ratio: SignalToNoise, global_scale: StateVariable) -> Move:
    """Build a slice move of `global_scale` at fixed gᵉ (1 + r) and fixed standardized coefficients.

    Parameters
    ----------
    structure : ShrinkageStructure
        The local scales g and their coefficients.
    ratio : SignalToNoise
        The ratio r, with exponent e.
    global_scale : StateVariable
        A scalar on which `ratio.unit` depends.

    Returns
    -------
    Move
    """
    g, b, mean = structure.g, structure.b, structure.shift / structure.precision
    invariant, standard = StateVariable("invariant", g.size, POSITIVE), StateVariable("standard", g.size)
    inflation = 1 + ratio.evaluate(g)
    coordinates = {
        invariant: g * inflation ** (1 / ratio.exponent),
        standard: (b - mean / inflation) * (ratio.precision * inflation) ** 0.5,
    }

    root = (1 + 4 * ratio.evaluate(invariant)) ** 0.5  # 1 + 2 r
    local = invariant * (1 + root) ** (-1 / ratio.exponent) * 2 ** (1 / ratio.exponent)
    substitute_local, shrinkage = create_substitution({g: local}), (1 + root) ** -1 * 2
    standard_deviation = (shrinkage / substitute_local(ratio.precision)) ** 0.5
    values = {g: local, b: substitute_local(mean) * shrinkage + standard_deviation * standard}
    rewrite = create_substitution(values)
    terms = collect_statistics(
        [f.apply_rewrite(rewrite, f.origin) for f in structure.get_factors(global_scale, g, b)], [global_scale]
    )
    terms.add_term(_compute_log_jacobian(local, standard_deviation, root), g.size)
    slice_move = build_slice_move(structure.graph, global_scale, terms.compute_total())

    # A chain may start where the coordinates overflow. The move never leads there, as its density is not finite.
    is_in_range = less(
        reduce_sum(inflation**2 + coordinates[invariant] + coordinates[standard] ** 2, g.size),
        const(config.MAX_INTERWEAVING_COORDINATE),
    )

    def emit(builder: TapeBuilder) -> None:
        with builder.emit_if(is_in_range, 1.0):
            builder.assign(coordinates, describe_invalid_conditional([g, b]))
            slice_move.emit(builder)
            builder.assign(values, describe_invalid_conditional([g, b]))

    return Move(emit, structure.compute_log_density(global_scale, g, b))


def _compute_log_jacobian(local: Expr, standard_deviation: Expr, root: Expr) -> Expr:
    return log(local) + log(1 + root) - log(root) + log(standard_deviation)
