"""Effects standardized by their conditional mean and standard deviation under a Gaussian surrogate likelihood.

An effect c with prior mean m and prior precision w is written c = m + r (u + r (b − q m)), with r = (w + q)^(−1/2).
If its log likelihood were b c − q c² / 2, u would be standard Normal whatever m and w are. So u is non-centered where
the data are weak and centered where they are strong (Papaspiliopoulos, Roberts and Sköld 2007), without a funnel in
either case. Warm-up fits q and b, which affect only the efficiency.
"""

from collections.abc import Sequence

import numpy as np

from pymc_gibbs.ir.autodiff import define_pullback
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import Expr, gather
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.op import POSITIVE
from pymc_gibbs.kernels import standardization as kernels


class Standardization:
    """The map between effects c and their standardized values u.

    Parameters
    ----------
    mean, precision : Expr
        m and w, each of size 1 or that of the effects.
    precisions, slopes : Expr
        q and b, of the size of the effects.
    """

    def __init__(self, mean: Expr, precision: Expr, precisions: Expr, slopes: Expr) -> None:
        self._mean, self._precision, self._precisions, self._slopes = mean, precision, precisions, slopes
        self._scales = invoke(precision, precisions, kernel=kernels.compute_scales, size=slopes.size, bounds=POSITIVE)

    @property
    def log_jacobian(self) -> Expr:
        """That of `inverse`."""
        return invoke(self._precision, self._scales, kernel=kernels.sum_log_scales, size=1)

    def forward(self, effects: Expr) -> Expr:
        return (effects - self._mean) / self._scales - self._scales * (self._slopes - self._precisions * self._mean)

    def inverse(self, standardized: Expr) -> Expr:
        operands = standardized, self._mean, self._precision, self._scales, self._precisions, self._slopes
        return self._mean + invoke(*operands, kernel=kernels.compute_deviations, size=standardized.size)

    def compute_scores(self, effects: Expr, gradient: Expr) -> Expr:
        """Return the derivatives of the log likelihood by c, from those of the log density by u."""
        return gradient / self._scales + self._precision * (effects - self._mean)


@define_pullback(kernels.sum_log_scales)
def _pull_back_log_scales(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    precision, scales = x.args
    variances = scales**2 if precision.size > 1 else reduce_sum(scales**2, scales.size)
    return [-0.5 * cotangent * variances, None]


@define_pullback(kernels.compute_deviations)
def _pull_back_deviations(x: Expr, cotangent: Expr) -> Sequence[Expr | None]:
    (standardized, mean, precision, scales, precisions, _), size = x.args, x.size
    operands = cotangent, x, standardized, scales, precisions
    result = invoke(*operands, kernel=kernels.pull_back_deviations, size=3 * size + 2, lengths=[size])
    indices = [np.arange(size)]
    for k, parameter in enumerate((mean, precision)):
        indices.append(np.arange(size) + (1 + k) * size if parameter.size > 1 else np.array([3 * size + k]))
    return [*(gather(result, index) for index in indices), None, None, None]
