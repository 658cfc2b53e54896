"""The statistics that Agarwal et al. (2021) recommend for comparing agents.

Scores have seeds on their last axis, in any container: rows may be a dict's values, a data frame's
columns or results.

A NaN is an agent that diverged, and counts as worse than any
other: leaving it out would flatter unstable settings. Intervals are percentile bootstraps, with a
fixed seed, so the same scores always give the same interval.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core.errors import JaxrlError
from jaxrl.report import bootstrap
from jaxrl.report.bootstrap import MIN_SEEDS as MIN_SEEDS
from jaxrl.report.bootstrap import RESAMPLES, Estimate, Values

# With seeds last: an array, nested lists, a dict's values, a data frame's columns, or results.
Scores: TypeAlias = Any


class Ranking(NamedTuple):
    """Settings in their `order`, with each one's `estimate`, and which are `leaders`."""

    order: np.ndarray  # The settings, best first.
    estimate: Estimate  # Each one's IQM, in the order given.
    leaders: np.ndarray  # Whether each may be the best, as far as these seeds can tell.


def iqm(scores: Scores) -> Values:
    """Return the interquartile mean: the mean without the lowest and highest quarters of seeds.

    >>> float(iqm([0, 1, 2, 3, 4, 5, 6, 1000]))
    3.5
    """
    return bootstrap.middle_mean(_ordered(scores))


def iqm_interval(scores: Scores, confidence: float = 0.95) -> Estimate:
    """Return the IQM with its interval, for each row of seeds."""
    ordered = _ordered(scores)
    rows = ordered.reshape(-1, ordered.shape[-1])
    tail = bootstrap.tail_share(confidence, ordered.shape[-1])
    weights = bootstrap.iqm_weights(ordered.shape[-1])
    ends = [
        bootstrap.percentiles(bootstrap.resampled_iqms(chunk, weights), tail)
        for chunk in bootstrap.chunks(rows)
    ]
    low, high = np.concatenate(ends, 1).reshape(2, *ordered.shape[:-1])
    return bootstrap.honest(Estimate(iqm(ordered), low, high))


def aggregate_iqm(tasks: Scores, confidence: float = 0.95) -> Estimate:
    """Return the IQM of normalised scores over tasks, each of which counts equally.

    Seeds are resampled within each task, and their number may differ from task to task. So
    exactly a quarter is cut at each end, where `iqm` rounds that down to whole seeds.
    """

    def pooled(*samples: np.ndarray) -> np.ndarray:
        scores = np.concatenate(samples, -1)
        shares = np.concatenate([np.full(s.shape[-1], 1 / s.shape[-1]) for s in samples])
        order = scores.argsort(-1)
        weights = bootstrap.middle(shares[order] / len(samples), 0.25, 0.75)
        kept = np.where(weights > 1e-9, np.take_along_axis(scores, order, -1), 0)
        return (weights * kept).sum(-1)

    return bootstrap.honest(bootstrap.stratified(pooled, _tasks(tasks), confidence))


def probability_of_improvement(x: Scores, y: Scores, confidence: float = 0.95) -> Estimate:
    """Return the chance that an agent of `x` beats one of `y`, with a tie as half a win.

    Given a row of seeds for each task, it is the mean chance over tasks.

    >>> float(probability_of_improvement([1, 2], [0, 2]).value)
    0.625
    """
    from scipy.stats import rankdata

    if _is_by_task(x) and _is_by_task(y):
        if set(x.keys()) != set(y.keys()):
            raise JaxrlError(f"Both sides need the same tasks, not {list(x)} and {list(y)}.")
        y = [y[task] for task in x]
    xs, ys = _tasks(x), _tasks(y)
    if len(xs) != len(ys):
        raise JaxrlError(f"Both sides need the same tasks. They have {len(xs)} and {len(ys)}.")

    def wins(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        n, m = a.shape[-1], b.shape[-1]
        ranks = rankdata(np.concatenate([a, b], -1), axis=-1)
        return (ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m)  # Mann and Whitney's U.

    def chance(*samples: np.ndarray) -> np.ndarray:
        return np.mean(list(map(wins, samples[: len(xs)], samples[len(xs) :])), 0)

    value, low, high = bootstrap.stratified(chance, xs + ys, confidence)
    # A clean sweep is one in every resample too. Independent pairs of agents bound it instead.
    pairs = sum(map(min, map(len, xs), map(len, ys)))
    sure = ((1 - confidence) / 2) ** (1 / pairs)
    low, high = sure if low == 1 else low, 1 - sure if high == 0 else high
    return bootstrap.honest(Estimate(value, low, high))


def performance_profile(
    scores: Scores, thresholds: ArrayLike, confidence: float = 0.95
) -> Estimate:
    """Return the share of agents that score above each threshold, averaged over any tasks.

    >>> performance_profile([1, 2, 3, 4], [0, 2, 4]).value.tolist()
    [1.0, 0.5, 0.0]
    """
    tasks, rng = _tasks(scores), np.random.default_rng(0)
    shares = [1 - np.searchsorted(task, thresholds, "right") / len(task) for task in tasks]
    # A Bayesian bootstrap, with half an agent added on each side (Jeffreys's prior). Plain
    # resamples would claim certainty wherever every agent is on one side.
    levels, place = np.unique(thresholds, return_inverse=True)

    def resampled(task: np.ndarray) -> np.ndarray:
        between = np.diff(np.searchsorted(task, levels, "right"), prepend=0, append=len(task))
        masses = between + np.pad([0.0] * (len(levels) - 1), 1, constant_values=0.5 / len(tasks))
        below = rng.gamma(masses, size=(RESAMPLES, len(masses))).cumsum(-1)
        return (1 - below / below[:, -1:])[:, place.reshape(np.shape(thresholds))]

    draws = [resampled(task) for task in tasks]
    too_few = math.isnan(bootstrap.tail_share(confidence, min(map(len, tasks))))
    tail, share = math.nan if too_few else (1 - confidence) / 2, np.mean(shares, 0)
    low, high = bootstrap.percentiles(np.moveaxis(np.mean(draws, 0), 0, -1), tail)
    return Estimate(share, np.minimum(low, share), np.maximum(high, share))


def rank(settings: Scores, confidence: float = 0.95) -> Ranking:
    """Return settings ranked by IQM, given a row of seeds for each.

    One leaves the leaders if the top one beats it by a one-sided test, with the error rate shared
    among all rivals. So the truly best setting stays a leader with about the given confidence.
    """
    rows = _tasks(settings)
    sizes = np.array([len(row) for row in rows])
    weights = {size: bootstrap.iqm_weights(size) for size in set(sizes.tolist())}
    value = np.array([iqm(row) for row in rows])
    order = np.lexsort(([-np.mean(row) for row in rows], -value))
    # All rows are resampled alike, so the top one's draws are reversed to make them independent.
    top = bootstrap.resampled_iqms(rows[order[0]][None], weights[sizes[order[0]]])[:, ::-1]
    rivals = max(len(rows) - 1, 1)
    ends, leaders = np.zeros((2, len(rows))), np.zeros(len(rows), bool)
    for size in weights:
        tail = bootstrap.tail_share(
            1 - (1 - confidence) / rivals, min(size, sizes[order[0]]), sides=1
        )
        for chunk in bootstrap.chunks(np.flatnonzero(sizes == size)):
            draws = bootstrap.resampled_iqms(np.array([rows[i] for i in chunk]), weights[size])
            ends[:, chunk] = bootstrap.percentiles(draws, bootstrap.tail_share(confidence, size))
            leaders[chunk] = ~((draws >= top).mean(-1) < tail)
    leaders[order[0]] = True
    return Ranking(order, bootstrap.honest(Estimate(value, *ends)), leaders)


def _ordered(scores: Scores) -> np.ndarray:
    try:
        scores = np.asarray(_unpacked(scores), float)
    except (TypeError, ValueError):
        raise JaxrlError("Scores must be one array of numbers, such as result.returns.") from None
    if scores.ndim == 0 or scores.size == 0:
        raise JaxrlError(f"Scores need a last axis of seeds. Their shape is {scores.shape}.")
    return np.sort(np.where(np.isnan(scores), -np.inf, scores))


def _unpacked(scores: Scores) -> Scores:
    """Return scores as an array or as nested lists. A table's columns count as a dict's values."""
    scores = getattr(scores, "returns", scores)  # Of a result.
    if isinstance(scores, Mapping) or hasattr(scores, "columns"):
        names = scores if isinstance(scores, Mapping) else scores.columns
        scores = [scores[name] for name in names]
    if hasattr(scores, "__array__") and np.asarray(scores).dtype != object:
        return np.asarray(scores)
    is_container = isinstance(scores, Iterable) and not isinstance(scores, str)
    return [x if isinstance(x, float) else _unpacked(x) for x in scores] if is_container else scores


def _is_by_task(scores: Scores) -> bool:
    is_named = isinstance(scores, Mapping) or hasattr(scores, "columns")
    return is_named and all(np.ndim(scores[name]) for name in scores)


def _tasks(scores: Scores) -> list[np.ndarray]:
    scores = _unpacked(scores)
    nested = (isinstance(scores, list) or np.ndim(scores)) and len(scores) and np.ndim(scores[0])
    rows = [_ordered(row) for row in (scores if nested else [scores])]
    if any(row.ndim > 1 for row in rows):
        raise JaxrlError(
            "Give one row of seeds, or a list of rows. Reshape a grid's axes into one."
        )
    return rows
