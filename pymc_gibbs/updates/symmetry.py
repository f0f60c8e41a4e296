"""The Metropolis step of the moves that follow a symmetry of the likelihood."""

from collections.abc import Mapping

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import Expr, StateVariable
from pymc_gibbs.ir.functions import less, log
from pymc_gibbs.kernels import draws
from pymc_gibbs.updates.base import describe_invalid_conditional


def emit_attempts(
    builder: TapeBuilder,
    random_values: Mapping[StateVariable, Expr],
    proposed: Mapping[StateVariable, Expr],
    log_ratio: Expr,
    count: int = 1,
) -> None:
    """Emit Metropolis steps, each of which runs with a probability in proportion to the acceptance rate in warm-up.

    Parameters
    ----------
    builder : TapeBuilder
    random_values : mapping from StateVariable to Expr
        The draws that select a map of the state. A map must be as probable as its inverse.
    proposed : mapping from StateVariable to Expr
        The state after that map.
    log_ratio : Expr
        The change in the log density, plus the log Jacobian of the map.
    count : int
        The number of steps.
    """
    attempts, acceptances, is_accepted = (StateVariable(name, 1) for name in ("attempts", "acceptances", "is_accepted"))
    builder.adapted += map(builder.get_storage, (attempts, acceptances))
    probability = config.SYMMETRY_ATTEMPTS_PER_ACCEPTANCE_RATE * (acceptances + 1) / (attempts + 1)
    failure = describe_invalid_conditional(proposed)
    with (
        builder.emit_repeat(count, [*proposed, attempts, acceptances]),
        builder.emit_if(less(draw(draws.uniform, 1), probability), config.EXPECTED_SYMMETRY_PROBABILITY),
    ):
        builder.assign(random_values, failure)
        builder.assign({is_accepted: less(log(draw(draws.uniform, 1)), log_ratio)}, failure)
        with builder.emit_if(is_accepted, config.EXPECTED_SYMMETRY_PROBABILITY):
            builder.assign(proposed, failure)
        with builder.emit_branch(builder.tuning, 0):
            builder.assign({attempts: attempts + 1, acceptances: acceptances + is_accepted}, failure)
