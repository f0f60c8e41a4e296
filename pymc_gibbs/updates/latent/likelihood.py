"""A block's log density as Gaussian terms, plus a function of the subexpressions that are affine in the block."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from scipy import sparse

from pymc_gibbs import config
from pymc_gibbs.analysis.affine import is_affine_node
from pymc_gibbs.analysis.repeated_rows import merge_repeated_rows
from pymc_gibbs.analysis.sufficient_statistics import SufficientStatistics
from pymc_gibbs.ir.autodiff import compute_gradients
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, add, gather, multiply
from pymc_gibbs.ir.functions import parenthesize
from pymc_gibbs.ir.linear import linear, reduce_sum, segment_max, segment_sum
from pymc_gibbs.ir.traversal import create_substitution, postorder, walk
from pymc_gibbs.kernels import arrays
from pymc_gibbs.model.factor import Factor, FactorKind, Origin, build_square_parts
from pymc_gibbs.updates.discrete.enumeration import sum_out_labels
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis

type Displacement = dict[StateVariable, Expr]


def displace(x: Expr, displacement: Displacement) -> Expr:
    """Return `x` with `displacement` added to its variables."""
    return create_substitution({u: parenthesize(u + step) for u, step in displacement.items()})(x)


def create_square(residual: Expr, weight: Expr, slope: Expr) -> Factor:
    """Return the factor `slope * residual - weight * residual**2 / 2`, which belongs to no variable of the model."""
    parts = build_square_parts(residual, weight, slope)
    return Factor(Origin("", "", residual, {}), residual.size, FactorKind.SQUARE, parts, observations=residual.size)


def classify_nodes(exprs: Iterable[Expr], block: frozenset[StateVariable]) -> dict[Expr, bool]:
    """Return whether each subexpression that depends on `block` is affine in it, with operands before their users."""

    def select_dependent(nodes: Iterable[Expr]) -> list[Expr]:
        return [x for x in nodes if not x.variables.isdisjoint(block)]

    is_affine: dict[Expr, bool] = {}
    for x in postorder(select_dependent(exprs), lambda y: select_dependent(y.args)):
        is_affine[x] = all(is_affine.get(arg, True) for arg in x.args) and is_affine_node(x, block)
    return is_affine


def center_softmax_inputs(density: Expr, block: frozenset[StateVariable]) -> Expr:
    """Return the same `density`, with each softmax of an affine input written in terms of its deviations from the mean.

    A softmax has no curvature along a shift of its whole input, which one weight for each input could not express.
    """
    is_affine, replacements = classify_nodes([density], block), dict[Expr, Expr]()
    for maxima in is_affine:
        if maxima.data.get("kernel") is arrays.segment_max and is_affine[inputs := maxima.args[0]]:
            count, length = maxima.size, inputs.size // maxima.size
            if length <= config.MAX_CENTERED_SOFTMAX_LENGTH:
                rows = np.arange(count).repeat(length)
                centered = linear(inputs, sparse.kron(sparse.eye_array(count), np.eye(length) - 1 / length, "csr"))
                centered_maxima = segment_max(centered, count, length)
                replacements[maxima] = segment_sum(inputs, count, length) / length + centered_maxima
                replacements[inputs - gather(maxima, rows)] = centered - gather(centered_maxima, rows)
    return create_substitution(replacements)(density)


def find_marginalized_labels(analysis: GaussianAnalysis, block: Collection[StateVariable]) -> list[StateVariable]:
    """Return the latent labels to sum out of the likelihood of `block`, whose surrogate could not follow them."""
    graph, members = analysis.graph, frozenset(block)
    others = [
        factor for factor in graph.get_dependent_factors(block) if not analysis.get_exact_squares(factor, members)
    ]
    labels = [u for u in graph.labels if any(u in factor.variables for factor in others)]
    are_independent = all(len(f.variables.intersection(labels)) == 1 for f in graph.get_dependent_factors(labels))
    return labels if are_independent else []


class Likelihood:
    """The terms of the log density that depend on a block.

    Parameters
    ----------
    analysis : GaussianAnalysis
    block : collection of StateVariable
    labels : collection of StateVariable
        Latent labels to sum out.

    Attributes
    ----------
    squares : list of Factor
        The terms that are Gaussian or linear in the block.
    predictors : list of Expr
        The maximal affine subexpressions of the other terms, whose sum ℓ depends on the block only through them.

    Raises
    ------
    NotDifferentiableError
        If ℓ has no derivative rule.
    """

    def __init__(
        self, analysis: GaussianAnalysis, block: Collection[StateVariable], labels: Collection[StateVariable]
    ) -> None:
        self._block = frozenset(block)
        self.squares: list[Factor] = []
        labeled, others, terms = analysis.graph.get_dependent_factors(labels), [], []
        for factor in analysis.graph.get_dependent_factors(block):
            if factor not in labeled:
                self.squares += (squares := analysis.get_exact_squares(factor, self._block))
                others += [] if squares else [factor]
        statistics = SufficientStatistics(block)
        for factor in others:
            statistics.add_term(center_softmax_inputs(factor.density, self._block), factor.row_count)
        statistics.add_term(sum_out_labels(labeled, labels), 1)
        for function, weight in statistics.weights.items():
            if isinstance(function, StateVariable):
                self.squares.append(create_square(function, ZERO, weight))
            else:
                (function,), weight, row_count = merge_repeated_rows([function], weight, function.size)
                terms.append(reduce_sum(weight * function, row_count))
        self._placeholders: dict[Expr, StateVariable] = {}
        total = self._replace_predictors(add(*terms))
        self.predictors = list(self._placeholders)
        self._slopes = compute_gradients(total, list(self._placeholders.values()))

    @property
    def is_slope_conditional(self) -> list[bool]:
        """Whether the slope in each predictor depends on variables outside the predictors, such as a dispersion."""
        return [not slope.variables.issubset(self._placeholders.values()) for slope in self._slopes]

    @property
    def is_separable(self) -> bool:
        """Whether ℓ is a sum of functions of one element of one predictor, so that its Hessian is diagonal."""
        placeholders = frozenset(self._placeholders.values())
        return all(
            slope.variables & placeholders <= {own}
            and all(x is own or x.op.is_pointwise for x in walk([slope]) if own in x.variables)
            for own, slope in zip(self._placeholders.values(), self._slopes, strict=True)
        )

    def evaluate_predictors(self, displacement: Displacement) -> list[Expr]:
        """Return the predictors with `displacement` added to the block."""
        return [parenthesize(displace(x, displacement)) for x in self.predictors]

    def compute_slopes(self, values: Sequence[Expr]) -> list[Expr]:
        """Return the derivative of ℓ with respect to each predictor, where the predictors have these `values`."""
        return list(map(create_substitution(dict(zip(self._placeholders.values(), values, strict=True))), self._slopes))

    def _replace_predictors(self, total: Expr) -> Expr:
        """Return `total` with a placeholder variable for each predictor."""
        is_affine = classify_nodes([total], self._block)
        nonaffine = [x for x, is_node_affine in is_affine.items() if not is_node_affine]
        # The arguments of nonlinear functions come first, so that linear uses of the same predictor refer to them.
        results = {
            arg: self._replace_predictor(arg, is_linear_use=False)
            for x in nonaffine
            if x.op not in (add, multiply)
            for arg in x.args
            if is_affine.get(arg)
        }
        for x in nonaffine:
            operands: Sequence[Expr] = x.args
            affine = [arg for arg in x.args if is_affine.get(arg)]
            if x.op is add and affine:
                operands, affine = [arg for arg in x.args if arg not in affine] + [add(*affine)], [add(*affine)]
            results |= {arg: self._replace_predictor(arg, is_linear_use=True) for arg in affine if arg not in results}
            results[x] = x.op(*(results.get(arg, arg) for arg in operands), **x.data)
        return results.get(total, total)

    def _replace_predictor(self, x: Expr, is_linear_use: bool) -> Expr:
        """Return the affine `x` in terms of a placeholder: that of an equivalent predictor, or else a new one."""
        if is_linear_use and x.op is multiply:
            return multiply(
                *(y if y.variables.isdisjoint(self._block) else self._replace_predictor(y, True) for y in x.args)
            )
        for predictor, placeholder in self._placeholders.items():
            if predictor.size == x.size and predictor.variables & self._block == x.variables & self._block:
                for sign in (1, -1):
                    offset = x - sign * predictor
                    if offset.variables.isdisjoint(self._block if is_linear_use else offset.variables):
                        return sign * placeholder + offset
        return self._placeholders.setdefault(x, StateVariable("predictor", x.size))
