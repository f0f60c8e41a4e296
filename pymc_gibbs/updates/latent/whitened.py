"""The moves of a block in the coordinates that whiten its surrogate posterior.

Under the surrogate, the block is Normal with mean m(θ) and precision L(θ) L(θ)ᵀ, where θ are its hyperparameters. In
z = Lᵀ(x − m), the model's own log density is log p(x, θ) − log det L. Both moves target it, so the surrogate affects
only their acceptance rates: θ moves with z fixed, which nearly integrates the block out, and then z moves by split HMC.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import BufferRef, TapeBuilder
from pymc_gibbs.ir import functions as f
from pymc_gibbs.ir.calls import Workspace, draw
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, const, switch
from pymc_gibbs.ir.linear import linear, reduce_sum
from pymc_gibbs.kernels import draws
from pymc_gibbs.kernels import split_hamiltonian as kernels
from pymc_gibbs.kernels.interpreter import Rng, Routine
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import describe_invalid_conditional
from pymc_gibbs.updates.gaussian.subblocks import Subblock
from pymc_gibbs.updates.latent.likelihood import Displacement, displace
from pymc_gibbs.updates.latent.surrogate import Surrogate, is_finite, store_unchecked, zero_nonfinite
from pymc_gibbs.updates.slice import build_adaptive_move


def emit_line_search(builder: TapeBuilder, density: Expr, direction: Displacement, gain: StateVariable) -> None:
    """Move along `direction` to a higher `density` if there is one, and add the increase to `gain`."""
    length = StateVariable("length", 1)
    direction = {u: zero_nonfinite(step) for u, step in direction.items()}
    displacement = {u: length * step for u, step in direction.items()}

    def emit_search(body: Routine, result: BufferRef) -> None:
        builder.emit_call(kernels.search_line, builder.get_storage(length), result, body, builder.get_storage(gain))

    builder.emit_loop(displace(density, displacement), [length, gain], emit_search)
    builder.assign({u: u + step for u, step in displacement.items()}, describe_invalid_conditional(direction))


class WhitenedSubblock:
    """The moves of one subblock. The block's variables change only at the end, so each position is a step from them.

    Parameters
    ----------
    graph : FactorGraph
    subblock : Subblock
        A factorization of the Gaussian terms and the surrogate.
    surrogate : Surrogate
    density : Expr
        The model's log density, as a function of the block and `hyperparameters`.
    compute_residual_gradient : callable
        From a displacement of the block to the gradient there of the likelihood minus the surrogate.
    hyperparameters : sequence of StateVariable
        The variables to move with the whitened subblock fixed.

    Attributes
    ----------
    newton_step : dict
        The displacement to the mean of the surrogate posterior.
    is_factorized : Expr
        0 if the precision is singular to rounding error. The moves must then be skipped.
    is_distant : Expr
        1 if the subblock is so far into the surrogate's tail that its moves may all be rejected.
    log_step_size : StateVariable
        The tuned log of the angle of one step, as a fraction of a quarter turn.
    """

    def __init__(
        self,
        graph: FactorGraph,
        subblock: Subblock,
        surrogate: Surrogate,
        density: Expr,
        compute_residual_gradient: Callable[[Displacement], Expr],
        hyperparameters: Sequence[StateVariable],
    ) -> None:
        factorization, size = subblock.factorization, subblock.quadratic.column_count
        self._position, self._proposal = StateVariable("whitened", size), StateVariable("proposal", size)
        self._kinetic_change, self.log_step_size = StateVariable("kinetic_change", 1), StateVariable("log_step_size", 1)
        mean = factorization.whiten(subblock.quadratic.gradient)

        def compute_displacement(position: Expr) -> Displacement:
            return subblock.split_step(factorization.unwhiten(f.parenthesize(mean + position)))

        def precompute(displacement: Displacement) -> Displacement:
            return {u: surrogate.precompute(step) for u, step in displacement.items()}

        self._mean = surrogate.precompute(mean)
        squared_distance = reduce_sum(self._mean**2, size)
        self.is_factorized = is_finite(squared_distance)
        self.is_distant = f.less(const(config.MAX_WHITENED_MEAN_SQUARE * size), squared_distance)
        self.newton_step = precompute(compute_displacement(ZERO))
        self._current, self._proposed = (precompute(compute_displacement(z)) for z in (self._position, self._proposal))
        residual_gradient = linear(compute_residual_gradient(self._proposed), subblock.basis.T)
        self._gradient = surrogate.precompute(factorization.whiten(residual_gradient))
        self._hyperparameter_move = None
        if hyperparameters:
            target = displace(density, self._current) - surrogate.precompute(factorization.half_log_determinant)
            bounded_logs, stable = subblock.find_step_limits(graph, hyperparameters)
            self._hyperparameter_move = build_adaptive_move(
                graph, hyperparameters, target, None, bounded_logs=bounded_logs, has_cancellation=True, stable=stable
            )
        else:
            self._current = dict.fromkeys(self._current, ZERO)
        current_density = displace(density, self._current) if hyperparameters else density
        self._log_ratio = displace(density, self._proposed) - current_density - self._kinetic_change

    def emit(self, builder: TapeBuilder, adaptation_rate: Expr) -> None:
        """Append the moves. During tuning, the step size follows the acceptance rate at `adaptation_rate`."""
        with builder.emit_if(self.is_factorized, 1.0):
            store_unchecked(builder, self._position, -self._mean)
            if self._hyperparameter_move:
                self._hyperparameter_move.emit(builder)
            self._emit_trajectory(builder)
            log_ratio = StateVariable("log_ratio", 1)
            store_unchecked(builder, log_ratio, switch(is_finite(self._log_ratio), self._log_ratio, const(-math.inf)))
            is_accepted = f.less(f.log(draw(draws.uniform, 1)), log_ratio)
            values = {u: u + switch(is_accepted, self._proposed[u], step) for u, step in self._current.items()}
            builder.assign(values, describe_invalid_conditional(values))
            with builder.emit_branch(builder.tuning, 0.0):
                error = f.exp(f.minimum(log_ratio, ZERO)) - config.SPLIT_TARGET_ACCEPTANCE
                log_step_size = f.minimum(self.log_step_size + adaptation_rate * error, ZERO)
                lower_bound = const(math.log(config.MIN_SPLIT_STEP_FRACTION))
                store_unchecked(builder, self.log_step_size, f.maximum(log_step_size, lower_bound))

    def _emit_trajectory(self, builder: TapeBuilder) -> None:
        store_unchecked(builder, self._proposal, self._position)
        step_size, size = builder.emit_expression(math.pi / 2 * f.exp(self.log_step_size)), self._proposal.size

        def emit_integrator(body: Routine, gradient: BufferRef) -> None:
            costs = body.cost * np.array([1, config.EXPECTED_SPLIT_STEP_COUNT])
            builder.emit_call(
                kernels.integrate_trajectory,
                Rng,
                builder.get_storage(self._proposal),
                gradient,
                body,
                step_size,
                builder.get_storage(self._kinetic_change),
                costs,
                builder.cost_correction,
                Workspace(size),
                cost=costs[1] + kernels.integrate_trajectory.cost * size,
            )

        builder.emit_loop(self._gradient, [self._proposal, self._kinetic_change], emit_integrator)
