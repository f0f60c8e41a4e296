"""The intermediate representation: expressions over flat vectors, their operators, and traversals."""

from pymc_gibbs.ir import derivative_rules, formatting, linalg_rules, linear_rules  # noqa: F401  (they complete the operators' records)
