"""Keeps a precision finite when the prior of its scale has mass below the range of float64.

Under `Gamma(0.005, 1)`, one variance in 35 is below 1e-308. Rejecting those values would change the posterior. So
the scale is stored as its log, without a bound, and the other factors clamp it to a standard deviation of 1e-75.
"""

from collections.abc import Collection
from dataclasses import replace

from pymc_gibbs import config
from pymc_gibbs.ir.expr import const
from pymc_gibbs.ir.functions import less, maximum
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.passes.centering import center_variables
from pymc_gibbs.passes.noncentering import find_exponents, get_prior_scale, get_tail_direction


def clamp_scales(graph: FactorGraph, owned: Collection[str]) -> FactorGraph:
    """Bound each owned scale with a diffuse prior from below, in all factors but its own prior.

    Parameters
    ----------
    graph : FactorGraph
    owned : collection of str
        The names of the free variables that the step samples.

    Returns
    -------
    FactorGraph
        Its `clamps` tell where a bound is active.
    """
    diffuse = [x for x in graph.get_state_variables(owned) if get_tail_direction(graph, x) < 0]
    if not diffuse:
        return graph
    scales = [get_prior_scale(f) for f in center_variables(graph, owned).factors if f.origin.name in owned]
    for x in diffuse:
        exponents = find_exponents(x, [scale**-2 for scale in scales if scale is not None])
        if min(exponents, default=0) < 0:
            lower = const(config.MIN_CLAMPED_VARIANCE ** (1 / max(1, -min(exponents))))
            rewrite = create_substitution({x: maximum(x, lower)})
            factors = (f if f.is_prior_of(x) else f.apply_rewrite(rewrite, f.origin) for f in graph.factors)
            graph = replace(graph, factors=tuple(factors), clamps=(*graph.clamps, less(x, lower)))
    return graph
