"""A sum over rows, regrouped by the functions of some variables in which it is linear."""

import heapq
import itertools
from collections.abc import Collection

from pymc_gibbs.analysis.repeated_rows import merge_repeated_rows
from pymc_gibbs.ir.expr import ONE, ZERO, Expr, StateVariable, add, get_operand_lengths, multiply, power
from pymc_gibbs.ir.linear import linear, reduce_sum


class SufficientStatistics:
    """A sum of terms as Σ `weights[f]` · f over functions f of `variables`, plus a remainder that does not read them.

    The functions identify the family of a full conditional, and the weights are its sufficient statistics. The
    weights are propagated in reverse mode, through the pullback of each operator that is linear in the variables.

    Parameters
    ----------
    variables : collection of StateVariable
    expand_squares : bool
        Whether to multiply out squared sums, which finds a Normal's mean and precision. The remainder then cancels on
        data far from zero, and must not be used.
    """

    def __init__(self, variables: Collection[StateVariable], expand_squares: bool = False) -> None:
        self._variables, self._expand_squares = frozenset(variables), expand_squares
        self._function_weights: dict[Expr, list[Expr]] = {}
        self._remainder: list[tuple[Expr, Expr, int]] = []
        self._pending_weights: dict[Expr, list[Expr]] = {}
        self._queue: list[tuple[int, int, Expr]] = []  # deepest first, so that a shared node has all its weights
        self._counter = itertools.count()

    def add_term(self, x: Expr, row_count: int, weight: Expr = ONE) -> None:
        """Add the sum of `weight * x` over `row_count` rows."""
        if weight is ZERO:
            return
        if not self._reads_variables(x):
            self._remainder.append((x, weight, row_count))
            return
        if x not in self._pending_weights:
            heapq.heappush(self._queue, (-x.depth, next(self._counter), x))
        self._pending_weights.setdefault(x, []).append(reduce_sum(weight, row_count) if x.size < row_count else weight)

    @property
    def weights(self) -> dict[Expr, Expr]:
        """The weight of each function, without those that are zero."""
        sums = {function: add(*self._function_weights[function]) for function in self.functions}
        return {function: weight for function, weight in sums.items() if weight is not ZERO}

    @property
    def functions(self) -> list[Expr]:
        self._propagate_weights()
        return list(self._function_weights)

    def compute_total(self) -> Expr:
        """Return the sum without the remainder."""
        terms = (merge_repeated_rows([function], weight, function.size) for function, weight in self.weights.items())
        return add(*(reduce_sum(weight * function, row_count) for (function,), weight, row_count in terms))

    def compute_remainder(self, other_variables: Collection[StateVariable]) -> Expr:
        """Return the terms of the remainder that read one of `other_variables`."""
        self._propagate_weights()
        statistics = SufficientStatistics(other_variables)
        for x, weight, row_count in self._remainder:
            statistics.add_term(x * weight, row_count)
        return statistics.compute_total()

    def _reads_variables(self, x: Expr) -> bool:
        return not x.variables.isdisjoint(self._variables)

    def _propagate_weights(self) -> None:
        while self._queue:
            x = heapq.heappop(self._queue)[-1]
            weights = self._pending_weights.pop(x)
            if not self._distribute_weight(x, weight := weights[0] if len(weights) == 1 else add(*weights)):
                self._function_weights.setdefault(x, []).append(weight)

    def _distribute_weight(self, x: Expr, weight: Expr) -> bool:
        """Pass the weight of `x` on to its parts and return True, if it is linear in them."""
        if x.op in (add, linear) and x.discrete and not weight.is_finite:  # (1 - z) log 0 must be 0 where z is 1
            return False
        is_linear = x.op.is_linear and not any(self._reads_variables(x.args[k]) for k in x.op.control_operands)
        if is_linear and x.op.pullback:
            for arg, length, cotangent in zip(x.args, get_operand_lengths(x), x.op.pullback(x, weight), strict=True):
                if cotangent is not None:
                    self.add_term(arg, length, cotangent)
            return True
        if x.op is multiply:
            dependent, independent = self._partition_operands(x)
            if independent:
                self.add_term(multiply(*dependent), x.size, multiply(weight, *independent))
            return bool(independent)
        if self._expand_squares and x.op is power and x.data["exponent"] == 2 and x.args[0].op is add:
            dependent, independent = self._partition_operands(x.args[0])
            if independent:
                self.add_term(add(*dependent), x.size, 2 * weight * add(*independent))
                self.add_term(add(*dependent) ** 2, x.size, weight)
            return bool(independent)
        return False

    def _partition_operands(self, x: Expr) -> tuple[list[Expr], list[Expr]]:
        """Return the operands that read the variables, and the others."""
        return list(filter(self._reads_variables, x.args)), list(itertools.filterfalse(self._reads_variables, x.args))
