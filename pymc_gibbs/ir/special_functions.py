"""Elementwise functions that have no simplifications, with their derivatives. Most are SciPy's."""

import math
from collections.abc import Callable
from typing import Any

from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir import gamma_functions as g
from pymc_gibbs.ir.calls import create_pointwise_op
from pymc_gibbs.ir.derivative_rules import define_derivatives
from pymc_gibbs.ir.expr import Expr, const
from pymc_gibbs.ir.op import POSITIVE, UNIT, Op
from pymc_gibbs.kernels import elementwise
from pymc_gibbs.kernels.interpreter import SpecialFunctionSymbol
from pymc_gibbs.kernels.scipy_special import KERNELS_BY_ARITY

_DIFFERENCE_STEP = 1e-5  # of a central difference, which is then right to about 10 digits
_HALF_SQRT_PI = math.sqrt(math.pi) / 2


def _create_scipy_op(name: str, arity: int, cost: float, **attributes: Any) -> Op[..., Expr]:
    symbol = SpecialFunctionSymbol(name, arity, cost)
    return create_pointwise_op(KERNELS_BY_ARITY[arity], name, extras=(symbol,), **attributes)


def _create_central_difference(position: int) -> Callable[..., Expr]:
    """Return the numerical derivative in the operand at `position`, for an order or a parameter with no closed form."""

    def differentiate(y: Expr, *args: Expr) -> Expr:
        start, end = (
            y.op(*args[:position], args[position] + step, *args[position + 1 :])
            for step in (-_DIFFERENCE_STEP, _DIFFERENCE_STEP)
        )
        return f.parenthesize(end - start) / (2 * _DIFFERENCE_STEP)

    return differentiate


arcsin = create_pointwise_op(elementwise.arcsin, bounds=(-math.pi / 2, math.pi / 2))
arccos = create_pointwise_op(elementwise.arccos, bounds=(0.0, math.pi))
arcsinh = create_pointwise_op(elementwise.arcsinh, is_injective=True)
arccosh = create_pointwise_op(elementwise.arccosh, bounds=POSITIVE)
arctanh = create_pointwise_op(elementwise.arctanh, has_poles=True)
arctan2 = create_pointwise_op(elementwise.arctan2, bounds=(-math.pi, math.pi))

gamma = _create_scipy_op("gamma", 1, cost=11, has_poles=True)
i0e = _create_scipy_op("i0e", 1, cost=22, bounds=UNIT)
i1e = _create_scipy_op("i1e", 1, cost=22, bounds=lambda x: UNIT if x.lower >= 0 else (-1.0, 1.0))
j0 = _create_scipy_op("j0", 1, cost=7, bounds=(-1.0, 1.0))
j1 = _create_scipy_op("j1", 1, cost=7, bounds=(-1.0, 1.0))
jv = _create_scipy_op("jv", 2, cost=80, has_poles=True)
ive = _create_scipy_op("ive", 2, cost=60, has_poles=True)
kve = _create_scipy_op("kve", 2, cost=120, bounds=POSITIVE, has_poles=True)
erfinv = _create_scipy_op("erfinv", 1, cost=15, has_poles=True)
erfcinv = _create_scipy_op("erfcinv", 1, cost=12, has_poles=True)
ndtri_exp = _create_scipy_op("ndtri_exp", 1, cost=14, has_poles=True)
owens_t = _create_scipy_op("owens_t", 2, cost=45, bounds=(-0.25, 0.25))
gammaincinv = _create_scipy_op("gammaincinv", 2, cost=250, bounds=POSITIVE, has_poles=True)
gammainccinv = _create_scipy_op("gammainccinv", 2, cost=500, bounds=POSITIVE, has_poles=True)
betaincinv = _create_scipy_op("betaincinv", 3, cost=400, bounds=UNIT)
hyp2f1 = _create_scipy_op("hyp2f1", 4, cost=110, has_poles=True)


def _compute_gamma_quantile_slope(y: Expr, a: Expr, p: Expr) -> Expr:
    """Return the reciprocal of the Gamma density at its quantile `y`."""
    return y * f.exp(-g.log_gamma_density(a, y))


def _differentiate_gamma_quantile(y: Expr, a: Expr, p: Expr) -> Expr:
    """Return the derivative of the quantile `y` in the shape `a`. `p` is either tail's probability."""
    return -p * (1 - p) * g.gamma_logit_derivative(a, y, f.log(y)) * _compute_gamma_quantile_slope(y, a, p)


def _compute_logit(p: Expr) -> Expr:
    return f.log(p) - f.log(1 - p)


def _compute_beta_quantile_slope(y: Expr, a: Expr, b: Expr, p: Expr) -> Expr:
    return y * (1 - y) * f.exp(-g.logit_beta_density(a, b, _compute_logit(y)))


def _differentiate_beta_quantile(y: Expr, a: Expr, b: Expr, p: Expr, logit_derivative: Expr) -> Expr:
    return -p * (1 - p) * logit_derivative * _compute_beta_quantile_slope(y, a, b, p)


_differentiate_order = _create_central_difference(0)
define_derivatives(arcsin, lambda y, x: ((1 - x) * (1 + x)) ** -0.5)
define_derivatives(arccos, lambda y, x: -(((1 - x) * (1 + x)) ** -0.5))
define_derivatives(arcsinh, lambda y, x: 2 / (f.exp(y) + f.exp(-y)))
define_derivatives(arccosh, lambda y, x: (x - 1) ** -0.5 * (x + 1) ** -0.5)
define_derivatives(arctanh, lambda y, x: 1 / ((1 - x) * (1 + x)))
define_derivatives(arctan2, lambda y, a, b: b / (a**2 + b**2), lambda y, a, b: -a / (a**2 + b**2))
define_derivatives(gamma, lambda y, x: y * g.digamma(x))
define_derivatives(i0e, lambda y, x: i1e(x) - f.sign(x) * y)
define_derivatives(i1e, lambda y, x: (i0e(x) + ive(const(2), x)) / 2 - f.sign(x) * y)
define_derivatives(j0, lambda y, x: -j1(x))
define_derivatives(j1, lambda y, x: (j0(x) - jv(const(2), x)) / 2)
define_derivatives(jv, _differentiate_order, lambda y, v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2)
define_derivatives(ive, _differentiate_order, lambda y, v, x: (ive(v - 1, x) + ive(v + 1, x)) / 2 - f.sign(x) * y)
define_derivatives(kve, _differentiate_order, lambda y, v, x: y * (1 - v / x) - kve(v - 1, x))
define_derivatives(erfinv, lambda y, x: _HALF_SQRT_PI * f.exp(y**2))
define_derivatives(erfcinv, lambda y, x: -_HALF_SQRT_PI * f.exp(y**2))
define_derivatives(ndtri_exp, lambda y, x: math.sqrt(math.pi / 2) * f.erfcx(-y / math.sqrt(2)))
define_derivatives(
    owens_t,
    lambda y, h, a: -f.exp(-(h**2) / 2) * f.erf(a * h / math.sqrt(2)) / math.sqrt(8 * math.pi),
    lambda y, h, a: f.exp(-(h**2) * (1 + a**2) / 2) / (1 + a**2) / (2 * math.pi),
)
define_derivatives(gammaincinv, _differentiate_gamma_quantile, _compute_gamma_quantile_slope)
define_derivatives(gammainccinv, _differentiate_gamma_quantile, lambda *args: -_compute_gamma_quantile_slope(*args))
define_derivatives(
    betaincinv,
    lambda y, a, b, p: _differentiate_beta_quantile(y, a, b, p, g.beta_logit_derivative(a, b, _compute_logit(y))),
    lambda y, a, b, p: _differentiate_beta_quantile(y, a, b, p, -g.beta_logit_derivative(b, a, -_compute_logit(y))),
    _compute_beta_quantile_slope,
)
define_derivatives(
    hyp2f1,
    *map(_create_central_difference, range(3)),
    lambda y, a, b, c, z: a * b / c * hyp2f1(a + 1, b + 1, c + 1, z),
)
