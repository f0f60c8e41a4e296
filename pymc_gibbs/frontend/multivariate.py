"""Log densities of multivariate families. Gaussian families are written as squares of linear residuals."""

import math

import numpy as np
from pytensor.graph import Variable
from scipy import linalg, sparse

from pymc_gibbs import config
from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend import tensor, triangles
from pymc_gibbs.frontend.densities import Distribution, FactorBuilder, match_row_selection, register_rule
from pymc_gibbs.frontend.families import FactorWriter
from pymc_gibbs.frontend.matrix_rules import arrange_systems, check_order, read_lower_triangle
from pymc_gibbs.frontend.op_rules import get_op_name
from pymc_gibbs.frontend.tensor import Constant, Tensor, apply_pointwise
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir import linalg as matrices
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, const, factor_out_scalar, gather
from pymc_gibbs.ir.functions import log, log_gamma
from pymc_gibbs.ir.linear import reduce_sum, segment_sum
from pymc_gibbs.ir.traversal import walk
from pymc_gibbs.model.factor import FactorKind, build_square_parts


def _subtract(left: Tensor, right: Tensor) -> Tensor:
    return apply_pointwise(lambda x, y: x - y, left, right)


def _find_op_input(name: str, variable: Variable) -> Variable | None:
    """Return the first input of the Op `name` if `variable` is its output, ignoring added batch axes."""
    variable = triangles.strip_batch_axes(variable)
    return variable.owner.inputs[0] if variable.owner is not None and get_op_name(variable.owner.op) == name else None


def _is_symmetric(builder: FactorBuilder, variable: Variable) -> bool:
    def is_wishart(state_variable: StateVariable) -> bool:
        rvs = (rv for rv in builder.model_rvs if rv.name in state_variable.names)
        return any(Distribution(rv).family == "WishartRV" for rv in rvs)

    if triangles.find_gram_factors(variable) is not None:
        return True
    return triangles.is_symmetric(builder.translate(variable), is_wishart)


def _require_positive_diagonal(builder: FactorBuilder, root: Tensor, value: Tensor) -> Tensor:
    """Require that the Cholesky factor `root` has a positive diagonal, and return that diagonal."""
    diagonal = Tensor(matrices.extract_diagonals(root.expr, root.shape[-1]), root.shape[:-1])
    shape = (*np.broadcast_shapes(diagonal.shape[:-1], builder.mask.shape), diagonal.shape[-1])
    writer = builder.create_writer("cholesky", value, {"chol": root.expr}, shape, 1)
    writer.require(f.less(ZERO, diagonal.broadcast_to(shape)), "the diagonal of its Cholesky factor is not positive")
    return diagonal


def _read_cholesky_product(builder: FactorBuilder, root: Variable, value: Tensor) -> Tensor:
    """Return L @ L.T for the lower triangle L of `root`, and require a positive diagonal."""
    lower = triangles.zero_upper_triangle(builder.translate(root))
    _require_positive_diagonal(builder, lower, value)
    return tensor.matmul(lower, lower.reindex(np.matrix_transpose))


def _read_covariance(builder: FactorBuilder, covariance: Variable, value: Tensor) -> Tensor:
    """Return the symmetric matrix whose factor is `cholesky(covariance)` in PyMC's compiled graph."""
    if (root := triangles.find_cholesky_factor(covariance)) is not None:
        return _read_cholesky_product(builder, root, value)
    matrix = builder.translate(covariance)
    return matrix if _is_symmetric(builder, covariance) else triangles.mirror_lower_triangle(matrix)


def _has_inverse(matrix: Tensor) -> bool:
    """Return whether `matrix` may be the inverse of a precision that has a Wishart conditional."""
    return any(x.op is matrices.inverse for x in walk([matrix.expr], lambda x: x.args if x.op.is_structural else ()))


def _needs_precision(builder: FactorBuilder, matrix: Tensor, value: Tensor, residual: Tensor) -> bool:
    """Return whether to write a Normal density with the inverse of its covariance, or of the square of its root.

    That form has exact draws of the value, the mean or the precision, and sufficient statistics for each matrix.
    """
    order = matrix.shape[-1]
    is_shared = matrix.size == order**2
    if _has_inverse(matrix) or (is_shared and factor_out_scalar(matrix.expr)[1].op is const):
        return True
    if order <= config.MAX_MEAN_PRECISION_ORDER:
        return not (is_shared and residual.is_constant and builder.mask.expr is ONE)
    return not value.is_constant and residual.size * order <= config.MAX_PRECISION_PAIRS


def _write_factorized_normal(
    builder: FactorBuilder, matrix: Tensor, is_root: bool, value: Tensor, mean: Tensor, residual: Tensor
) -> None:
    """Write a Normal density by a triangular solve, from its covariance or with `is_root` its Cholesky factor."""
    order, draw_shape = matrix.shape[-1], residual.shape[:-1]
    check_order(order)
    matrix = matrix if is_root else read_lower_triangle(matrix)
    if residual.is_constant and matrix.size == order**2 < residual.size and builder.mask.expr is ONE:
        residual = Constant(np.linalg.qr(residual.array.reshape(-1, order), mode="r"))  # it has the same Gram matrix
    sources, vectors, system, shape = arrange_systems(matrix, residual)
    if is_root:
        diagonal = _require_positive_diagonal(builder, matrix, value)
        log_determinant = 2 * tensor.sum_over_axes(apply_pointwise(log, diagonal), [-1]).expr
        distances = segment_sum(matrices.solve_triangular(sources, vectors, system) ** 2, system.size // order, order)
    else:
        log_determinant = matrices.log_determinant(matrix.expr, order)
        distances = matrices.squared_mahalanobis(sources, vectors, system)
    parameters = {"mu": mean.expr, "chol" if is_root else "cov": matrix.expr}
    builder.create_writer("mvnormal", value, parameters, shape[:-1]).add_density(-0.5 * distances)
    normalizer = Tensor(log_determinant + order * math.log(2 * math.pi), matrix.shape[:-2]).broadcast_to(draw_shape)
    builder.create_writer("mvnormal", value, parameters, draw_shape).add_density(-0.5 * normalizer)


@register_rule("multivariate_normal")
def _write_multivariate_normal(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    mean, covariance = distribution.parameters
    inverted = _find_op_input("MatrixInverse", covariance)
    is_asymmetric = inverted is not None and not _is_symmetric(builder, inverted)
    # PyMC reads all of `tau` in the quadratic form and its lower triangle in the determinant, unless the inverse is
    # broadcast or folded. It is then a covariance like any other.
    if is_asymmetric and (get_op_name(covariance.owner.op) != "MatrixInverse" or triangles.is_folded(covariance)):
        inverted, is_asymmetric = None, False
    factor = triangles.find_cholesky_factor(covariance)
    matrix = builder.translate(next(x for x in (inverted, factor, covariance) if x is not None))
    order = matrix.shape[-1]
    if value.shape[-1] != order:
        return False
    shape = (*np.broadcast_shapes(value.shape[:-1], builder.translate(mean).shape[:-1], matrix.shape[:-2]), order)
    residual = Tensor(_subtract(value, builder.translate(mean)).broadcast_to(shape), shape)
    if inverted is None and not _needs_precision(builder, matrix, value, residual):
        _write_factorized_normal(builder, matrix, factor is not None, value, builder.translate(mean), residual)
        return True
    matrix = _read_covariance(builder, covariance, value) if inverted is None else matrix
    parameters = {"mu": builder.translate(mean).expr, "cov" if inverted is None else "tau": matrix.expr}
    draw_writer = builder.create_writer("mvnormal", value, parameters, shape[:-1])
    scale, core = factor_out_scalar(matrix.expr)

    if core.op is const and matrix.size == order * order and not is_asymmetric:
        scale, core = (scale, core) if core.value[0] > 0 else (-scale, -core)
        try:
            root = linalg.cholesky(Tensor(core, (order, order)).array, lower=True)
        except linalg.LinAlgError:
            raise InvalidModelError(f"`{builder.name}`: its covariance is not positive definite.") from None
        whitening_matrix = root if inverted is not None else linalg.solve_triangular(root, np.eye(order), lower=True).T
        whitened = tensor.matmul(Tensor(residual.expr, (residual.size // order, order)), Constant(whitening_matrix))
        draw_writer.require(f.less(ZERO, scale), "its covariance is not positive definite")
        draw_writer.add_density(const(np.log(np.diag(whitening_matrix)).sum()))
        builder.create_writer("mvnormal", value, parameters, shape, 1).add_gaussian(
            whitened.expr, scale ** (0.5 if inverted is None else -0.5)
        )
        return True
    check_order(order)
    if inverted is not None:
        precision = matrix
        factorized = triangles.mirror_lower_triangle(matrix) if is_asymmetric else matrix
        log_determinant = matrices.log_determinant(factorized.expr, order)
    else:
        is_factorized = order > config.MAX_MEAN_PRECISION_ORDER and not _has_inverse(matrix)
        source = (read_lower_triangle(matrix) if is_factorized else matrix).expr
        precision = Tensor(
            (matrices.symmetric_inverse if is_factorized else matrices.inverse)(source, order), matrix.shape
        )
        log_determinant = -matrices.log_determinant(source, order)
    pairs = (*shape, order)
    left, right = residual[..., :, None].broadcast_to(pairs), residual[..., None, :].broadcast_to(pairs)
    weight = precision.broadcast_to(pairs)
    builder.create_writer("mvnormal", value, parameters, pairs, 2).add(
        FactorKind.SQUARE, left=left, right=right, weight=weight, slope=ZERO
    )
    normalizer = Tensor(log_determinant - order * math.log(2 * math.pi), matrix.shape[:-2]).broadcast_to(shape[:-1])
    draw_writer.add_density(0.5 * normalizer)
    return True


@register_rule("RandomWalkRV")
def _write_random_walk(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    if builder.mask.expr.variables:
        return False
    initial, innovation = map(builder.get_distribution, distribution.rv.owner.inputs[:2])
    path = value.reindex(lambda indices: np.moveaxis(indices, -distribution.op.ndim_supp, 0))
    builder.write(initial, path[:1])
    builder.write(innovation, _subtract(path[1:], path[:-1]))
    return True


@register_rule("AutoRegressiveRV")
def _write_autoregression(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    if builder.mask.expr.variables:
        return False
    rho, sigma = map(builder.translate, distribution.rv.owner.inputs[:2])
    order, start, length = distribution.op.ar_order, int(distribution.op.constant_term), value.shape[-1]
    lagged = [
        apply_pointwise(lambda x, y: x * y, rho[..., start + lag - 1, None], value[..., order - lag : length - lag])
        for lag in range(1, order + 1)
    ]
    mean = apply_pointwise(add, *([rho[..., :1]] if start else []), *lagged)
    builder.write(builder.get_distribution(distribution.rv.owner.inputs[2]), value[..., :order])
    builder.write_family("normal", value[..., order:], [mean, sigma[..., None]])
    return True


@register_rule("ZeroSumNormalRV")
def _write_zero_sum_normal(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    if builder.observed:
        return False
    sigma = builder.translate(distribution.parameters[0]).broadcast_to(value.shape)
    free_fraction = math.prod(1 - 1 / length for length in value.shape[-distribution.op.ndim_supp :])
    writer = builder.create_writer("zerosumnormal", value, {"sigma": sigma}, value.shape, distribution.op.ndim_supp)
    writer.require(f.less(ZERO, sigma), "sigma is not positive")
    writer.add(FactorKind.SQUARE, **build_square_parts(value.expr, sigma**-2))
    writer.add_density(-free_fraction * (log(sigma) + 0.5 * math.log(2 * math.pi)))
    return True


def _read_adjacency(builder: FactorBuilder, matrix: Variable, order: int) -> sparse.coo_array:
    weights = sparse.coo_array(np.reshape(builder.translate(matrix).array, (order, order)).astype(float))
    if not np.allclose((weights - weights.T).data, 0):
        raise InvalidModelError(f"`{builder.name}`: its W is not symmetric.")
    return weights


@register_rule("car")
def _write_car(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    if len(value.shape) > 1:
        return False
    mean, matrix, *scalars, _ = distribution.parameters
    alpha, tau = (builder.translate(x).expr for x in scalars)
    weights, residual = _read_adjacency(builder, matrix, value.size), _subtract(value, builder.translate(mean)).expr
    degrees, parameters = weights.sum(axis=0), {"mu": builder.translate(mean).expr, "alpha": alpha, "tau": tau}
    builder.create_writer("car", value, parameters, value.shape, 1).add(
        FactorKind.SQUARE, **build_square_parts(residual, tau * degrees)
    )
    left, right = gather(residual, weights.row), gather(residual, weights.col)
    edge_writer = builder.create_writer("car", value, parameters, [weights.nnz], 1)
    edge_writer.add(FactorKind.SQUARE, left=left, right=right, weight=-alpha * tau * weights.data, slope=ZERO)
    draw_writer = builder.create_writer("car", value, parameters, ())
    draw_writer.require(
        f.less(f.absolute(alpha), const(1)) * f.less(ZERO, tau), "it requires -1 < alpha < 1 and tau > 0"
    )
    draw_writer.add_density(0.5 * value.size * log(tau))
    if alpha.variables or draw_writer.mask.variables:  # otherwise the O(n³) term is constant
        eigenvalues = linalg.eigvalsh(weights.toarray() / np.sqrt(np.outer(degrees, degrees)))
        draw_writer.add_density(0.5 * reduce_sum(log(1 - alpha * eigenvalues), value.size))
    return True


@register_rule("icar")
def _write_icar(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    """Write PyMC's ICAR density, which has a soft zero-sum constraint and no log(sigma) term."""
    if len(value.shape) > 1:
        return False
    edges = sparse.tril(_read_adjacency(builder, distribution.parameters[0], value.size), -1)
    sigma, zero_sum_stdev = (builder.translate(x).expr for x in distribution.parameters[1:])
    differences = gather(value.expr, edges.row) - gather(value.expr, edges.col)
    builder.create_writer("icar", value, {"sigma": sigma}, [edges.nnz], 1).add(
        FactorKind.SQUARE, **build_square_parts(differences, sigma**-2)
    )
    draw_writer = builder.create_writer("icar", value, {"sigma": sigma}, ())
    draw_writer.require(f.less(ZERO, sigma), "sigma is not positive")
    draw_writer.add_gaussian(reduce_sum(value.expr, value.size), zero_sum_stdev * value.size)
    return True


@register_rule("WishartRV")
def _write_wishart(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> bool:
    order, (degrees, root) = value.shape[-1], distribution.parameters
    check_order(order)
    factored = _find_op_input("Cholesky", root)
    cholesky = triangles.strip_batch_axes(root).owner
    if factored is not None and getattr(cholesky.op, "core_op", cholesky.op).lower:
        scale = _read_covariance(builder, factored, value)
    else:
        scale = _read_cholesky_product(builder, root, value)
    value = triangles.mirror_lower_triangle(value) if builder.observed else value
    nu = builder.translate(degrees).broadcast_to(value.shape[:-2])
    parameters = {"nu": nu, "V": scale.expr}
    inverse = Tensor(matrices.inverse(scale.expr, order), scale.shape).broadcast_to(value.shape)
    builder.create_writer("wishart", value, parameters, value.shape, 2).add_density(-0.5 * inverse * value.expr)
    writer = builder.create_writer("wishart", value, parameters, value.shape[:-2])
    writer.require(f.less(const(order - 1), nu), "nu is not above the order minus 1")
    log_normalizer = Tensor(matrices.log_determinant(scale.expr, order), scale.shape[:-2]).broadcast_to(
        value.shape[:-2]
    )
    writer.add_density(0.5 * (nu - order - 1) * matrices.log_determinant(value.expr, order))
    writer.add_density(-0.5 * nu * (log_normalizer + order * math.log(2)) - order * (order - 1) / 4 * math.log(math.pi))
    writer.add_density(-add(*(log_gamma((nu - k) / 2) for k in range(order))))
    return True


def check_probabilities(builder: FactorBuilder, writer: FactorWriter, p: Tensor) -> None:
    """Require that `p` is nonnegative, and that it sums to 1 over its last axis at the initial point."""
    sums = tensor.sum_over_axes(p, [-1])
    FactorWriter(builder.factors, writer.origin, p.size).require(
        f.less_equal(ZERO, p.expr), "a probability is negative"
    )
    is_normalized = f.less_equal(f.absolute(sums.expr - 1), const(1e-5))
    FactorWriter(builder.factors, writer.origin, sums.size).require(
        is_normalized, "its probabilities do not sum to 1", FactorKind.START
    )


@register_rule("dirichlet")
def _write_dirichlet(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> None:
    concentration = builder.translate(distribution.parameters[0])
    shape = np.broadcast_shapes(value.shape, concentration.shape)
    a = concentration.broadcast_to(shape)
    writer = builder.create_writer("dirichlet", value, {"a": a}, shape, 1)
    writer.require(f.less(ZERO, a), "a is not positive")
    writer.add_density((a - 1) * log(value.broadcast_to(shape)) - log_gamma(a))
    draw_writer = builder.create_writer("dirichlet", value, {"a": a}, shape[:-1])
    draw_writer.add_density(log_gamma(tensor.sum_over_axes(Tensor(a, shape), [-1]).expr))
    if builder.observed:
        check_probabilities(builder, writer, value)


@register_rule("categorical")
def _write_categorical(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> None:
    table, index = match_row_selection(distribution.parameters[0])
    p, category_count = builder.translate(table), builder.get_category_count(distribution.parameters[0])
    entries = [x.array.astype(int) if x.is_constant else x for x in map(builder.translate, index)]
    clipped_value = Constant(np.clip(value.array, 0, category_count - 1).astype(int)) if value.is_constant else value
    probability = (
        tensor.index_tensor(
            p,
            [*entries, clipped_value.array if clipped_value.is_constant else clipped_value],
            builder.translate.index_checks,
        )
        if index
        else tensor.take_along_last_axis(p, clipped_value)
    )
    writer = builder.create_writer("categorical", value, {"p": p.expr}, probability.shape)
    writer.require_within(value.broadcast_to(probability.shape), ZERO, const(category_count - 1))
    check_probabilities(builder, writer, p)
    writer.add_density(log(probability.expr))


@register_rule("multinomial")
def _write_multinomial(builder: FactorBuilder, distribution: Distribution, value: Tensor) -> None:
    n, p = map(builder.translate, distribution.parameters)
    shape = np.broadcast_shapes(value.shape, p.shape, (*n.shape, 1))
    counts: Expr = value.broadcast_to(shape)
    writer = builder.create_writer("multinomial", value, {"n": n.expr, "p": p.expr}, shape, 1)
    writer.require_within(counts, ZERO, const(math.inf))
    check_probabilities(builder, writer, p)
    writer.add_density(counts * log(p.broadcast_to(shape)) - log_gamma(counts + 1))
    draw_writer = builder.create_writer("multinomial", value, {"n": n.expr, "p": p.expr}, shape[:-1])
    trials = n.broadcast_to(shape[:-1])
    draw_writer.require(
        f.equal(tensor.sum_over_axes(Tensor(counts, shape), [-1]).expr, trials), "its counts do not sum to n"
    )
    draw_writer.add_density(log_gamma(trials + 1))
