"""The supplementary rule for products of two free matrices, as in factor analysis and matrix factorization."""

from collections.abc import Iterator
from contextlib import suppress

from pymc_gibbs.planner.candidates import Candidate, Phase, RuleResult
from pymc_gibbs.planner.context import PlanningContext
from pymc_gibbs.updates.base import NotApplicableError
from pymc_gibbs.updates.bilinear import build_ridge_update, find_bilinear_products


def propose_ridge_updates(context: PlanningContext) -> Iterator[RuleResult]:
    """Propose moves along the ridges of each pair of variables that the likelihood reads only through their product."""
    covered = set()
    for product in find_bilinear_products(context.graph, context.analysis.candidates):
        if (pair := frozenset(product.rows)) not in covered:
            with suppress(NotApplicableError):
                yield Candidate(build_ridge_update(context.graph, product), Phase.INTERWEAVING)
                covered.add(pair)
