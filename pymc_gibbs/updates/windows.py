"""Random windows that keep a move out of regions where rounding error dominates its log density.

Collapsed densities and differences of log-gamma terms cancel, and the error grows with the change in a scale. The slice
kernel limits the step of a positive variable in log units. A quantity that grows faster, as in `sigma = exp(x)`, is
limited here: a window is positioned at random around its log, and the move must stay inside. The window is an auxiliary
variable with a uniform conditional, so the posterior is unchanged.
"""

from collections.abc import Collection, Iterable

from pymc_gibbs import config
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, const, gather, multiply, power, take
from pymc_gibbs.ir.gamma_functions import log_abs_gamma, log_beta
from pymc_gibbs.ir.linear import reduce_sum, segment_max
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.kernels import draws


def find_bounded_weight_logs(weights: Iterable[Expr], variables: Collection[StateVariable]) -> list[Expr]:
    """Return the logs to bound so that a move of `variables` changes the precisions `weights` by a limited factor."""
    bounded_logs = []
    for weight in weights:
        varying = multiply(
            *(x for x in (weight.args if weight.op is multiply else [weight]) if _depends_on(x, variables))
        )
        while varying.op in (gather, take):
            varying = varying.args[0]
        base, exponent = (varying.args[0], varying.data["exponent"]) if varying.op is power else (varying, 1)
        if not _is_positive(varying):
            bounded_logs += _reduce_to_extremes(map(f.log, _find_steep_subexpressions([varying], variables)))
        elif varying is not ONE and not (
            isinstance(base, StateVariable) and base.lower >= 0 and abs(exponent) <= config.MAX_UNBOUNDED_EXPONENT
        ):
            bounded_logs += _reduce_to_extremes([f.log(varying) / 2])
    return bounded_logs


def find_bounded_multiplier_logs(residuals: Iterable[Expr], variables: Collection[StateVariable]) -> list[Expr]:
    """Return the logs to bound for the multipliers of a block in `residuals`. Only the largest element is bounded."""
    return [segment_max(f.log(x), 1, x.size) for x in _find_steep_subexpressions(residuals, variables) if x.upper > 1]


def find_bounded_shape_logs(density: Expr, variables: Collection[StateVariable]) -> list[Expr]:
    """Return the logs to bound for the arguments of the log-gamma and log-beta terms of `density`."""
    shapes = (arg for x in walk([density]) if x.op in (f.log_gamma, log_abs_gamma, log_beta) for arg in x.args)
    return _reduce_to_extremes(map(f.log, _find_steep_subexpressions(shapes, variables)))


def draw_windows(bounded_logs: Iterable[Expr]) -> tuple[dict[StateVariable, Expr], Expr]:
    """Return a draw of the center of a window around each of `bounded_logs`, and the windows' log density."""
    centers, terms = {}, []
    for x in dict.fromkeys(bounded_logs):
        center = StateVariable("window", x.size)
        centers[center] = x + config.MAX_LOG_STEP * (draw(draws.uniform, x.size) - 0.5)
        terms.append(
            reduce_sum(f.require(f.less_equal(f.absolute(x - center), const(config.MAX_LOG_STEP / 2))), x.size)
        )
    return centers, add(*terms)


def _depends_on(x: Expr, variables: Collection[StateVariable]) -> bool:
    return not x.variables.isdisjoint(variables)


def _is_positive(x: Expr) -> bool:
    return f.less(ZERO, x) is ONE


def _find_steep_subexpressions(exprs: Iterable[Expr], variables: Collection[StateVariable]) -> list[Expr]:
    """Return the positive exponentials and high powers of `variables` within `exprs`."""
    return [
        x
        for x in walk(exprs)
        if x.op in (f.exp, f.sigmoid, f.softplus, f.ndtr)
        or (x.op is power and abs(x.data["exponent"]) > config.MAX_UNBOUNDED_EXPONENT)
        if _depends_on(x, variables) and _is_positive(x)
    ]


def _reduce_to_extremes(logs: Iterable[Expr]) -> list[Expr]:
    """Replace each vector longer than `config.MAX_WINDOW_COUNT` by its maximum and its negated minimum."""
    bounded_logs = []
    for x in logs:
        bounded_logs += [x] if x.size <= config.MAX_WINDOW_COUNT else [segment_max(end, 1, x.size) for end in (x, -x)]
    return bounded_logs
