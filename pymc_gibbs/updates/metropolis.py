"""Metropolis-Hastings moves: the acceptance rule for elementwise proposals, and the update by joint proposals.

A proposal y from x is accepted if log p(y) − log p(x) > log u − (log q(x | y) − log q(y | x)), for a uniform u. Joint
proposals are made and tested inside the slice kernel, by `kernels.proposal.run_metropolis_step`, since they share its
fitted pseudo-target.
"""

from collections.abc import Sequence

from pymc_gibbs import config
from pymc_gibbs.ir.calls import draw
from pymc_gibbs.ir.expr import ZERO, Expr, StateVariable, const
from pymc_gibbs.ir.functions import absolute, less, log, require
from pymc_gibbs.kernels import draws
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Update, UpdateKind, collect_statistics
from pymc_gibbs.updates.slice import build_adaptive_move


def draw_acceptance_threshold(
    x: StateVariable, log_proposal: Expr, log_correction: Expr = ZERO, max_step: float = config.MAX_LOG_STEP
) -> Expr:
    """Draw the threshold that log p(proposed) − log p(current) must exceed, for each element of a positive variable.

    The caller makes the comparison, so a kernel can compute each element's ratio after it has moved the previous ones.

    Parameters
    ----------
    x : StateVariable
        The current value. p is a density of `x`, not of its log.
    log_proposal : Expr
        The log of the proposed value.
    log_correction : Expr
        log q(current | proposed) − log q(proposed | current), where q is the proposal density of the log.
    max_step : float
        The change in the log from which a proposal is always rejected.

    Returns
    -------
    Expr
    """
    step = log_proposal - log(x)  # also the log ratio of the Jacobians
    return log(draw(draws.uniform, x.size)) - step - log_correction - require(less(absolute(step), const(max_step)))


def build_metropolis_update(graph: FactorGraph, variables: Sequence[StateVariable], reason: str) -> Update:
    """Build an update that makes only joint Metropolis proposals, for variables that also have other updates.

    Parameters
    ----------
    graph : FactorGraph
        The model's log density.
    variables : sequence of StateVariable
        Variables that satisfy `can_move_jointly`.
    reason : str
        Why the update is needed, for the plan.

    Returns
    -------
    Update
        It does nothing after tuning if its acceptance rate is too low.
    """
    move = build_adaptive_move(
        graph,
        variables,
        collect_statistics(graph.get_dependent_factors(variables), variables).compute_total(),
        None,
        has_slice_steps=False,
    )
    return Update(tuple(variables), UpdateKind.SLICE, "Metropolis, from a tuned multivariate t", (move,), reason)
