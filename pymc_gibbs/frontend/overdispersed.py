"""Multivariate families whose normalizer is a difference of log-gamma values, in forms that do not cancel."""

import math

import numpy as np
from pymc.distributions.multivariate import quaddist_chol

from pymc_gibbs.frontend import tensor
from pymc_gibbs.frontend.densities import Distribution, FactorBuilder, register_rule
from pymc_gibbs.frontend.families import clamp_concentration, clamp_shape, compute_student_normalizer
from pymc_gibbs.frontend.tensor import Tensor
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.expr import ZERO, const, factor_out_scalar
from pymc_gibbs.ir.gamma_functions import log_multiset_coefficient


@register_rule("dirichlet_multinomial")
def _write_dirichlet_multinomial(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> None:
    n, a = map(builder.translate, distribution.parameters)
    scalar, vector = factor_out_scalar(a.expr)
    a = Tensor(clamp_concentration(scalar)[0] * vector, a.shape)
    shape = np.broadcast_shapes(value.shape, a.shape, (*n.shape, 1))
    counts, trials, named_parameters = value.broadcast_to(shape), n.broadcast_to(shape[:-1]), {"n": n.expr, "a": a.expr}
    category_writer = builder.create_writer("dirichlet_multinomial", value, named_parameters, shape, 1)
    category_writer.require(f.less(ZERO, a.broadcast_to(shape)), "a is not positive")
    category_writer.require_within(counts, ZERO, const(math.inf))
    category_writer.add_density(log_multiset_coefficient(a.broadcast_to(shape), counts))
    draw_writer = builder.create_writer("dirichlet_multinomial", value, named_parameters, shape[:-1])
    draw_writer.require(
        f.equal(tensor.sum_over_axes(Tensor(counts, shape), [-1]).expr, trials), "its counts do not sum to n"
    )
    draw_writer.add_density(-log_multiset_coefficient(tensor.sum_over_axes(a, [-1]).broadcast_to(shape[:-1]), trials))


@register_rule("multivariate_studentt")
def _write_multivariate_student(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> None:
    placeholder, dimension = distribution.rv.type(), value.shape[-1]
    builder.translate.known[placeholder] = value
    degrees, mu, scale = distribution.parameters
    parts = [builder.translate(x) for x in (degrees, *quaddist_chol(placeholder, mu, scale))]
    shape = np.broadcast_shapes(*(x.shape for x in parts))
    nu, distance, log_determinant, is_positive_definite = (x.broadcast_to(shape) for x in parts)
    writer = builder.create_writer("multivariate_studentt", value, {"nu": nu}, shape)
    writer.require(f.less(ZERO, nu), "nu is not positive")
    writer.require(is_positive_definite, "its scale is not positive definite")
    nu = clamp_shape(nu)
    writer.add_density(compute_student_normalizer(nu, dimension) - log_determinant)
    writer.add_density(-0.5 * (nu + dimension) * f.log1p(distance / nu))
