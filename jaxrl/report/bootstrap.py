"""Resampling seeds. Scores here are in rising order, with −∞ for an agent that diverged."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxrl.core import values
from jaxrl.core.types import PyTree

RESAMPLES = 4000
MIN_SEEDS = 6  # With fewer, not even the lowest and highest scores make a 95% interval.
# A larger sample is thinned to this many quantiles, and its resamples are scaled to match.
_MAX_SEEDS = 1024
_CHUNK = 1024  # Rows whose resamples are held at once.


Values: TypeAlias = Any  # A float, or an array with one for each row of scores.


class Estimate(NamedTuple):
    """A statistic and its confidence interval, whose ends are NaN if there is none.

    That is so if the seeds are too few, or if their scores are so alike that it has no width.
    """

    value: Values
    low: Values
    high: Values


def middle_mean(ordered: np.ndarray) -> Values:
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def tail_share(confidence: float, seeds: int, sides: int = 2) -> float:
    """Return the share of resamples to cut at each end, or NaN if there are too few seeds.

    Plain percentiles are too narrow for small samples. Hesterberg (2015) widens them as Student's
    t widens a normal interval.
    """
    from scipy.special import ndtr, stdtrit

    tail = (1 - values.real("confidence", confidence, 0.5, 1)) / sides
    if seeds < MIN_SEEDS:
        return math.nan
    return float(ndtr(math.sqrt(seeds / (seeds - 1)) * stdtrit(seeds - 1, tail)))


def percentiles(draws: np.ndarray, tail: float) -> np.ndarray:
    if math.isnan(tail):
        return np.full((2, *draws.shape[:-1]), np.nan)
    cut = int(tail * RESAMPLES)
    return np.moveaxis(np.sort(draws)[..., [cut, -1 - cut]], -1, 0)


def honest(estimate: Estimate) -> Estimate:
    """Return no interval in place of one without width. Equal scores prove no certainty."""
    value, low, high = estimate
    is_point = np.isfinite(low) & np.isclose(low, high, rtol=1e-12, atol=0)
    return Estimate(value, *np.where(is_point, np.nan, [low, high]))


def chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // _CHUNK))


def middle(masses: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return weights, summing to 1, for the part of some ordered masses between two levels."""
    return np.diff(masses.cumsum(-1).clip(low, high), prepend=low) / (high - low)


def iqm_weights(seeds: int) -> np.ndarray:
    """Return each resample's IQM as weights on the ordered scores, [resamples, seeds]."""
    n = min(seeds, _MAX_SEEDS)
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)
    return middle(counts, n // 4, n - n // 4)


def resampled_iqms(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    thin = _thinned(rows)
    lost = np.isneginf(thin)
    draws = np.where(lost, 0, thin) @ weights.T
    # A resample is lost if it keeps even the highest of the diverged scores, or any below it.
    draws[lost.sum(-1, keepdims=True) > (weights > 0).argmax(-1)] = -np.inf
    return _scaled(
        draws,
        middle_mean(rows)[:, None],
        middle_mean(thin)[:, None],
        thin.shape[-1] / rows.shape[-1],
    )


def stratified(
    statistic: Callable[..., PyTree], tasks: list[np.ndarray], confidence: float
) -> Estimate:
    rng, most = np.random.default_rng(0), max(map(len, tasks))
    share = min(_MAX_SEEDS / most, 1)
    thin = [_thinned(task, max(round(share * len(task)), 1)) for task in tasks]
    batches = ([rng.choice(t, (RESAMPLES // 20, len(t))) for t in thin] for _ in range(20))
    draws, value = np.concatenate([statistic(*batch) for batch in batches]), statistic(*tasks)
    draws = _scaled(draws, value, statistic(*thin), share)
    return Estimate(value, *percentiles(draws, tail_share(confidence, min(map(len, tasks)))))


def _thinned(ordered: np.ndarray, size: int = _MAX_SEEDS) -> np.ndarray:
    n = ordered.shape[-1]
    return ordered if n <= size else ordered[..., (2 * np.arange(size) + 1) * n // (2 * size)]


def _scaled(draws: np.ndarray, whole: Values, thin: Values, share: float) -> np.ndarray:
    """Return resamples of a thinned sample, as those of the whole one would have been."""
    if share == 1:
        return draws
    return whole + (draws - np.where(np.isfinite(thin), thin, 0)) * math.sqrt(share)
