"""A draw from a full conditional that the user wrote."""

from typing import Any

from pymc_gibbs.frontend.conditional import lower_conditional
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.ir.expr import ZERO, StateVariable
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.updates.base import Update, UpdateKind, build_assignment


def build_custom_update(lowering: Lowering, name: str, conditional: Any) -> Update:
    """Build a draw of a variable from a user-supplied full conditional.

    Parameters
    ----------
    lowering : Lowering
    name : str
        The name of the free variable.
    conditional : TensorVariable
        A PyMC `.dist()` whose parameters may depend on the model's other variables.

    Returns
    -------
    Update
    """
    values, factors = lower_conditional(lowering, name, conditional)
    variables: tuple[StateVariable, ...] = tuple(values)
    log_density = sum((reduce_sum(factor.density, factor.row_count) for factor in factors), ZERO)
    return Update(variables, UpdateKind.EXACT, "user-supplied conditional", (build_assignment(values, log_density),))
