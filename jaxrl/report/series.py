"""What pictures and tables are made from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl.core.types import Keywords
from jaxrl.report.stats import MIN_SEEDS, Estimate


class Series(NamedTuple):
    """The agents of one setting: the same in all but their seeds."""

    label: str
    algorithm: str
    env: str
    point: Keywords  # The swept values.
    seed: int
    returns: np.ndarray  # [seeds]. NaN for an agent that diverged.
    diverged_at: np.ndarray  # [seeds]
    solved_return: float | None
    steps: np.ndarray  # [points]
    metrics: dict[str, np.ndarray]  # [seeds, points]

    @property
    def solved(self) -> np.ndarray | None:
        return reached(self.returns, self.solved_return)


def reached(returns: np.ndarray, solved_return: float | None) -> np.ndarray | None:
    """Return whether each agent reached a task's threshold, or None if the task has none."""
    return None if solved_return is None else returns >= solved_return


def number(value: float) -> str:
    """Return a score to four digits. One that is infinitely bad comes from agents that diverged.

    >>> number(499.96), number(-12345.6), number(0.012345)
    ('500', '-12,346', '0.01235')
    """
    if value == -np.inf:
        return "diverged"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0:.4g}"


def interval(estimate: Estimate, seeds: int, show: Callable[[float], str] = number) -> str:
    if np.isnan(estimate.low):
        return "too few seeds" if seeds < MIN_SEEDS else "scores tie"
    if estimate.high == -np.inf:
        return ""
    return f"{show(estimate.low)} to {show(estimate.high)}"
