"""The public exception types."""

from typing import Any


class NotConjugateError(ValueError):
    """A step has no update for a variable. The message names the variable and the term that prevents one."""


class InvalidModelError(ValueError):
    """The model, its data or its initial point has no posterior. The message names the variable and cause."""


class ChainError(RuntimeError):
    """Some chains failed, or their workers did.

    Attributes
    ----------
    chains : list of int
        The chains that failed.
    finished : DataTree or None
        The trace of the other chains, under their original indices, if any finished.
    """

    def __init__(self, message: str, chains: list[int] | None = None, finished: Any = None) -> None:
        super().__init__(message)
        self.chains = chains or []
        self.finished = finished


class VerificationError(AssertionError):
    """An update disagrees with the model's log density. The message names its variables."""
