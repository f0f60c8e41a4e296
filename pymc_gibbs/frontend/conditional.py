"""Lowers a user-defined full conditional for `CustomGibbs`."""

from typing import Any

import numpy as np
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable as GraphVariable

from pymc_gibbs.errors import InvalidModelError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.tensor import Tensor, UnsupportedError
from pymc_gibbs.frontend.translation import Translator
from pymc_gibbs.ir.expr import Expr, StateVariable
from pymc_gibbs.model.factor import Factor, FactorKind


def lower_conditional(
    lowering: Lowering, name: str, conditional: Any
) -> tuple[dict[StateVariable, Expr], list[Factor]]:
    """Lower the full conditional of one free variable to a draw and a log density.

    Parameters
    ----------
    lowering : Lowering
        The lowered model.
    name : str
        The name of the free variable.
    conditional : TensorVariable
        An unnamed distribution, such as `pm.Normal.dist(...)`, whose parameters depend on other model variables.

    Returns
    -------
    draws : dict of StateVariable to Expr
        The random expression to assign to the state variable.
    factors : list of Factor
        The log density of the conditional at the variable's current value.

    Raises
    ------
    TypeError
        If `conditional` is not an unnamed distribution.
    InvalidModelError
        If it has the wrong shape, depends on the variable itself, or is not supported.
    """
    variable, builder = lowering.graph.free_variables[name], lowering.create_factor_builder(name, observed=True)
    if not isinstance(conditional, GraphVariable) or conditional in lowering.model.basic_RVs:
        raise TypeError(f"The conditional of `{name}` must be an unnamed distribution, such as `pm.Normal.dist(...)`.")
    if variable.state_variables != (variable.natural,):
        raise InvalidModelError(f"`{name}` has a constraint that CustomGibbs does not support.")
    try:
        distribution = builder.get_distribution(conditional)
        shape, event_ndim = lowering.translate.get_shape(distribution.rv), distribution.op.ndim_supp
        if shape != variable.shape:
            if len(shape) > len(variable.shape) or np.broadcast_shapes(shape, variable.shape) != variable.shape:
                raise ValueError
            resized = change_dist_size(distribution.rv, variable.shape[: len(variable.shape) - event_ndim])
            distribution = builder.get_distribution(resized)
        builder.write(distribution, Tensor(variable.natural, variable.shape))
        draw_translator = Translator(lowering.translate.known, draws=True)
        draw_translator.aliases, draw_translator.data = lowering.translate.aliases, lowering.translate.data
        value = draw_translator(distribution.rv).expr
    except UnsupportedError as error:
        raise InvalidModelError(f"The conditional of `{name}` is not supported: it contains {error}.") from None
    except InvalidModelError:
        raise
    except ValueError:
        raise InvalidModelError(
            f"`{name}` has shape {variable.shape}, but its conditional has shape {shape}."
        ) from None
    if variable.natural in value.variables:
        raise InvalidModelError(f"The conditional of `{name}` depends on `{name}` itself.")
    if builder.labels:
        raise InvalidModelError(f"The conditional of `{name}` is a mixture, which CustomGibbs does not support.")
    factors = [factor for factor in builder.factors if factor.kind is not FactorKind.START]
    return {variable.state_variables[0]: value}, factors
