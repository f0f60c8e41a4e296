"""Exact, compiled Gibbs steps for PyMC."""

from pymc_gibbs.errors import ChainError, InvalidModelError, NotConjugateError, VerificationError
from pymc_gibbs.explanation import explain
from pymc_gibbs.plan import Plan
from pymc_gibbs.sampling import sample
from pymc_gibbs.steps import (
    BetaBinomialGibbs,
    CustomGibbs,
    DirichletGibbs,
    DiscreteGibbs,
    GammaGibbs,
    GaussianGibbs,
    Gibbs,
    WishartGibbs,
)
from pymc_gibbs.verification import verify
from pymc_gibbs.version import __version__ as __version__

__all__ = [
    "BetaBinomialGibbs",
    "ChainError",
    "CustomGibbs",
    "DirichletGibbs",
    "DiscreteGibbs",
    "GammaGibbs",
    "GaussianGibbs",
    "Gibbs",
    "InvalidModelError",
    "NotConjugateError",
    "Plan",
    "VerificationError",
    "WishartGibbs",
    "explain",
    "sample",
    "verify",
]
