"""What pictures and tables are made from."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.types import Keywords
from jaxrl.report.stats import MIN_SEEDS, Estimate


class Evaluations(NamedTuple):
    """Those of some seeds, during training."""

    steps: np.ndarray  # [evaluations]
    returns: np.ndarray  # [seeds, evaluations]
    best_returns: np.ndarray  # [seeds]
    stopped_at: np.ndarray  # [seeds]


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
    info: Mapping[str, np.ndarray] = {}  # [seeds], from the final evaluation.
    rank_by: str = "return"
    shares_task: bool = False  # Whether all settings of its run were scored on one `eval_env`.
    evaluations: Evaluations | None = None

    @property
    def scores(self) -> np.ndarray:
        return scores_by(self.rank_by, self.returns, self.info)

    @property
    def training_returns(self) -> np.ndarray:
        """Each agent's return in training, averaged over its steps. NaN if it diverged."""
        curves = np.ma.masked_invalid(carried_forward(self.metrics["episode_return"]))
        means = np.ma.average(curves, 1, np.diff(self.steps, prepend=0))
        return np.where(self.diverged_at < 0, np.ma.filled(means, np.nan), np.nan)

    @property
    def solved(self) -> np.ndarray | None:
        return reached(self.returns, self.solved_return)


class View(NamedTuple):
    """How learning curves are drawn."""

    smooth: int = 1  # Each agent's curve is averaged over a centred window of this many points.
    xlim: tuple[float, float] | None = None
    ylim: tuple[float, float] | None = None

    def checked(self) -> "View":
        def limits(name: str, given: object) -> tuple[float, float] | None:
            if given is None:
                return None
            if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
                raise JaxrlError(f"{name} must be two numbers, low and high, not {given!r}.")
            low, high = (values.scalar(name, end, -1e38, 1e38) for end in given)
            if low >= high:
                raise JaxrlError(f"{name} must rise, but it goes from {low:g} to {high:g}.")
            return low, high

        smooth = values.whole("smooth, a number of points,", self.smooth)
        return View(smooth, limits("xlim", self.xlim), limits("ylim", self.ylim))


def carried_forward(curves: np.ndarray) -> np.ndarray:
    """Return [seeds, points] with each gap filled by the value before it."""
    known = np.where(np.isfinite(curves), np.arange(curves.shape[1]), 0)
    return np.take_along_axis(curves, np.maximum.accumulate(known, 1), 1)


def check_rank_by(name: object, info: Iterable[str]) -> None:
    if str(name).removeprefix("-") not in (names := ["return", *info]) or not isinstance(name, str):
        raise unknown("score to rank by", name, names)


def scores_by(rank_by: str, returns: np.ndarray, info: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the scores with a name, of which higher is better. A minus sign negates them."""
    scores = {"return": returns, **info}[rank_by.removeprefix("-")]
    return -scores if rank_by.startswith("-") else scores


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


def mean_text(scores: np.ndarray) -> str:
    """Return the mean of those scores that exist."""
    return number(np.nanmean(scores)) if np.isfinite(scores).any() else "none"


def interval(estimate: Estimate, seeds: int, show: Callable[[float], str] = number) -> str:
    if np.isnan(estimate.low):
        return "too few seeds" if seeds < MIN_SEEDS else "scores tie"
    if estimate.high == -np.inf:
        return ""
    return f"{show(estimate.low)} to {show(estimate.high)}"
