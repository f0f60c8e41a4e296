"""Recognition of a vector g that selects or shrinks coefficients b elementwise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_gibbs.analysis.affine import compute_affine_form, find_nonlinear_subexpression
from pymc_gibbs.analysis.coloring import compute_coloring
from pymc_gibbs.ir.calls import Workspace, draw, invoke
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, concat, gather
from pymc_gibbs.ir.functions import log
from pymc_gibbs.ir.interning import intern_array
from pymc_gibbs.ir.linear import Matrix, linear
from pymc_gibbs.ir.traversal import create_substitution, walk
from pymc_gibbs.kernels import discrete, draws
from pymc_gibbs.model.factor import Factor
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Move, NotApplicableError, collect_statistics, format_names
from pymc_gibbs.updates.gaussian.analysis import GaussianAnalysis
from pymc_gibbs.updates.gaussian.augmentation import GaussianForm, condition_on_auxiliaries


@dataclass(frozen=True)
class ShrinkageStructure:
    """Vectors g and b, where the prior of b and the effects m(g) · b are elementwise in both."""

    g: StateVariable
    b: StateVariable
    graph: FactorGraph
    forms: dict[Factor, GaussianForm]  # of the factors that read b
    data: list[Factor]
    effects: Expr
    matrix: Matrix
    log_prior: Expr  # of g, and of b at zero
    multiplier: Expr
    precision: Expr  # of b's prior
    shift: Expr  # that precision times the prior's mean

    @classmethod
    def find(
        cls, analysis: GaussianAnalysis, g: StateVariable, coefficients: Sequence[StateVariable]
    ) -> ShrinkageStructure:
        """Return the structure of `g` and the first match in `coefficients`, or raise `NotApplicableError`."""
        neighbors = {variable for factor in analysis.graph.get_dependent_factors([g]) for variable in factor.variables}
        for b in coefficients:
            if b in neighbors and b.size == g.size and (structure := cls._match(analysis, g, b)):
                return structure
        raise NotApplicableError(f"{format_names([g])} does not select coefficients")

    @classmethod
    def _match(cls, analysis: GaussianAnalysis, g: StateVariable, b: StateVariable) -> ShrinkageStructure | None:
        forms = analysis.get_forms([b])
        squares = [square for form in forms.values() for square in form.squares]
        priors = [square for square in squares if square.is_prior_of(b)]
        data = [square for square in squares if square not in priors]
        if any(g in form.frozen for form in forms.values()) or any(s["left"] is not s["right"] for s in squares):
            return None
        if not data or any(s.row_count != g.size or not _is_elementwise(s.density, (g, b)) for s in priors):
            return None
        effects_and_matrix = _find_effects(data, g, b)
        other_factors = [factor for factor in analysis.graph.get_dependent_factors([g]) if factor not in forms]
        coloring = compute_coloring(collect_statistics(other_factors, [g]), g)
        prior_weights = collect_statistics(priors, [b], expand_squares=True).weights
        if effects_and_matrix is None or coloring.count > 1 or not set(prior_weights) <= {b, b**2}:
            return None
        log_prior = add(coloring.density, *(create_substitution({b: ZERO})(square.density) for square in priors))
        effects, matrix = effects_and_matrix
        return cls(
            g=g,
            b=b,
            graph=analysis.graph,
            forms=forms,
            data=data,
            effects=effects,
            matrix=matrix,
            log_prior=log_prior,
            multiplier=create_substitution({b: ONE})(effects),
            precision=-2 * prior_weights.get(b**2, ZERO),
            shift=prior_weights.get(b, ZERO),
        )

    @property
    def auxiliaries(self) -> tuple[Move, ...]:
        """The draws of the auxiliary variables that make the factors of b Gaussian."""
        return tuple(form.move for form in self.forms.values() if form.move)

    def get_factors(self, *variables: StateVariable) -> list[Factor]:
        """Return the factors that depend on `variables`, conditional on the auxiliary variables."""
        return condition_on_auxiliaries(self.graph.get_dependent_factors(variables), self.forms)

    def compute_log_density(self, *variables: StateVariable) -> Expr:
        """Return the conditional log density of `variables`, up to a constant."""
        return collect_statistics(self.get_factors(*variables), variables).compute_total()

    @cached_property
    def weights(self) -> Expr:
        """The precision of each row of the likelihood."""
        return concat(*(s.mask * s["weight"] for s in self.data), sizes=[s.row_count for s in self.data])

    @cached_property
    def curvature(self) -> Expr:
        """The conditional precision of each effect under the likelihood alone."""
        return linear(self.weights, self.matrix.power(2).T)

    def select_values(self, off: Expr, on: Expr, threshold: Expr) -> tuple[Expr, Expr]:
        """Select one of two values for each element of g in turn, and draw its coefficient.

        Parameters
        ----------
        off, on : Expr
            The two candidate values of g.
        threshold : Expr
            `on` is selected where its log odds against `off`, with the coefficient integrated out, exceed this.

        Returns
        -------
        is_selected : Expr
            1 where `on` is selected, and 0 otherwise.
        coefficients : Expr
            The new value of b.
        """
        p, row_counts, columns = self.g.size, [square.row_count for square in self.data], self.matrix.tocsc()
        noise = draw(draws.normal, p)
        (log_off, state_off), (log_on, state_on) = self._compute_state(off, noise), self._compute_state(on, noise)
        # A slope s shifts the residual by −s / weight.
        residual = concat(*(s["left"] - s["slope"] / s["weight"] for s in self.data), sizes=row_counts)
        pattern = [intern_array(x, np.uint32) for x in (columns.indptr, columns.indices)]
        result = invoke(
            self.effects,
            self.curvature,
            residual,
            self.weights,
            state_off,
            state_on,
            2 * (threshold + log_off - log_on),
            kernel=discrete.choose_with_coefficients,
            size=2 * p,
            lengths=[p, p, sum(row_counts), sum(row_counts), 4 * p, 4 * p, p],
            extras=(*pattern, intern_array(columns.data, np.float64), Workspace(sum(row_counts))),
        )
        return gather(result, np.arange(p)), gather(result, p + np.arange(p))

    def _compute_state(self, value: Expr, noise: Expr) -> tuple[Expr, Expr]:
        """Return the part of the log weight at g = `value` that is independent of b, and the kernel's input vectors."""
        vectors = self.log_prior, self.multiplier, self.precision, self.shift
        log_prior, multiplier, precision, shift = map(create_substitution({self.g: value}), vectors)
        variance = 1 / (precision + self.curvature * multiplier**2)
        state = concat(multiplier, shift, variance, noise * variance**0.5, sizes=[self.g.size] * 4)
        return log_prior + log(variance) / 2, state


def _find_effects(data: list[Factor], g: StateVariable, b: StateVariable) -> tuple[Expr, Matrix] | None:
    """Return the one vector m(g) · b through which the residuals depend on g and b, and its constant matrix."""
    effects, blocks = set(), []
    for square in data:
        atoms, matrix, _ = compute_affine_form(square["left"], square.row_count)
        dependent = [k for k, atom in enumerate(atoms) if atom.variables & {g, b}]
        if len(dependent) != 1 or g in square.mask.variables | square["weight"].variables | square["slope"].variables:
            return None
        start = sum(atom.size for atom in atoms[: dependent[0]])
        effects.add(atoms[dependent[0]])
        blocks.append(matrix[:, start : start + b.size])
    effect = effects.pop()
    if (
        effects
        or effect.size != b.size
        or not _is_elementwise(effect, (g, b))
        or find_nonlinear_subexpression(effect, frozenset([b]))
    ):
        return None
    return (effect, sparse.vstack(blocks, "csr")) if create_substitution({b: ZERO})(effect) is ZERO else None


def _is_elementwise(x: Expr, variables: tuple[StateVariable, StateVariable]) -> bool:
    return all(
        y in variables or (y.op.is_pointwise and y.size == variables[0].size)
        for y in walk([x])
        if y.variables & set(variables)
    )
