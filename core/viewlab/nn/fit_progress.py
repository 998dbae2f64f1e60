"""The progress report of a fit. It is separate from the trainer so that it imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass

LossHistory = dict[str, dict[str, list[float]]]  # stage -> loss term -> value at each step


@dataclass(frozen=True)
class FitProgress:
    """The argument of a `progress` callback, which can raise `Cancelled` to stop the fit.

    Attributes
    ----------
    stage : str
        The name of the current training stage.
    fraction : float
        The completed fraction of the entire fit, from 0 to 1.
    history : dict
        The value of each loss term at each step so far, as `history[stage][term][step]`.
    """

    stage: str
    fraction: float
    history: LossHistory


FitCallback = Callable[[FitProgress], None] | None
