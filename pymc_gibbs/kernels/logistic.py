"""The passes that evaluate softplus, sigmoid and logaddexp of a vector x from a shared e**-|x|."""

import math

from pymc_gibbs.kernels import elementary, special
from pymc_gibbs.kernels.abi import Floats, kernel
from pymc_gibbs.kernels.arrays import REASSOCIATION_FLAGS
from pymc_gibbs.kernels.jit import jit
from pymc_gibbs.kernels.mapping import unary

_MAX_FACTOR_COUNT = 992  # a product of this many factors in [1, 2] does not overflow


@unary(cost=0.5)
def decay(x: float) -> float:
    return special.exp(-abs(x))


@unary(cost=0.45)
def log1p_of_fraction(x: float) -> float:
    return special.log1p_of_fraction(x)


@kernel(cost=0.08)
def finish_softplus(out: Floats, x: Floats, log1p_decay: Floats, sign: int) -> None:
    """Compute softplus(`sign` * `x`), given log(1 + e**-|x|)."""
    for i in range(out.size):
        out[i] = special.select(sign * x[i] > 0.0, sign * x[i], 0.0) + log1p_decay[i]


@kernel(cost=0.15)
def finish_sigmoid(out: Floats, x: Floats, decay: Floats, sign: int) -> None:
    """Compute sigmoid(`sign` * `x`), given e**-|x|."""
    for i in range(out.size):
        out[i] = special.finish_sigmoid(sign * x[i], decay[i])


@kernel(cost=0.12)
def finish_logaddexp(out: Floats, x: Floats, y: Floats, log1p_decay: Floats) -> None:
    """Compute logaddexp(`x`, `y`), given log(1 + e**-|x - y|). `y.size` equals `out.size`."""
    if x.size == 1:
        first = x[0]
        for i in range(out.size):
            out[i] = elementary.finish_logaddexp(first, y[i], log1p_decay[i])
    else:
        for i in range(out.size):
            out[i] = elementary.finish_logaddexp(x[i], y[i], log1p_decay[i])


@jit
def _sum_log1p(x: Floats) -> float:
    total = 0.0
    for value in x:
        total += special.log1p_of_fraction(value)
    return total


@kernel(cost=0.12, fastmath=REASSOCIATION_FLAGS)
def sum_softplus(out: Floats, x: Floats, decay: Floats, sign: int) -> None:
    """Compute the sum of softplus(`sign` * `x`), given e**-|x|, with one logarithm for many elements."""
    total = 0.0
    for start in range(0, x.size, _MAX_FACTOR_COUNT):
        arguments, terms = x[start:], decay[start : start + _MAX_FACTOR_COUNT]
        product, positive_sum = 1.0, 0.0
        for i in range(terms.size):
            product *= 1.0 + terms[i]
            positive_sum += special.select(sign * arguments[i] > 0.0, sign * arguments[i], 0.0)
        # A product near 1 has lost the relative accuracy of its logarithm.
        total += positive_sum + (math.log(product) if product > 2.0 else _sum_log1p(terms))
    out[0] = total
