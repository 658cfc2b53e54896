"""Learning curves, as Matplotlib figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from scipy.ndimage import convolve1d

from jaxrl.core.errors import unknown
from jaxrl.report import stats
from jaxrl.report.figure import Figure, band, legend, record, style
from jaxrl.report.series import Series, View, carried_forward

EVAL_RETURN = "eval_return"
_TITLES = {
    "episode_return": "Return in training",
    EVAL_RETURN: "Return in evaluation",
    "episode_length": "Episode length",
}


@style
def curves(
    series: Sequence[Series],
    metric: str,
    view: View,
    baselines: Mapping[str, float],
    ax: Axes | None = None,
    title: str | None = None,
) -> Any:
    """Return the IQM of a metric, with its 95% band. `title` is the legend's."""
    if metric not in (names := metric_names(series)):
        raise unknown("metric", metric, names)
    is_new, has_legend = ax is None, len(series) + len(baselines) > 1 or bool(ax and ax.lines)
    ax = ax or Figure(9.3 if has_legend else 7, 4).subplots()
    _draw(ax, series, metric, view)
    for place, (name, score) in enumerate(baselines.items()):
        ax.axhline(score, color="#444444", lw=1.2, dashes=[5, 2, *[1, 2] * place], label=name)
        record(ax, metric, name, [None], [score])
    ax.set(ylabel=f"{_TITLES.get(metric, metric)}: IQM, 95% band", xlabel="Steps of each agent")
    if view.ylim:
        ax.set_ylim(*view.ylim)
    if has_legend:
        legend(ax, title, beside=is_new)
    return ax.figure


@style
def panels(series: Sequence[Series], names: Sequence[str], view: View) -> Figure:
    """Return a small chart for each of some metrics."""
    rows = -(-len(names) // 3)
    figure = Figure(9.5, 2.3 * rows)
    for place, name in enumerate(names, 1):
        _draw(figure.add_subplot(rows, 3, place, title=_TITLES.get(name, name)), series, name, view)
    figure.supxlabel("Steps of each agent", size="medium")
    return figure


def metric_names(series: Sequence[Series]) -> list[str]:
    evaluated = [EVAL_RETURN] if any(each.evaluations for each in series) else []
    return [*{name: None for each in series for name in each.metrics}, *evaluated]


def curve(series: Series, metric: str, smooth: int = 1) -> tuple[np.ndarray, stats.Estimate]:
    """Return the steps, and a metric's IQM at each, from when every agent has had a value.

    An agent with nothing new, as when no episode has ended, keeps its last value. From the step
    at which one diverges it has the worst return, and it has no part in the other metrics.
    """
    steps, blank = series.steps, np.full((1, len(series.steps)), np.nan)
    if metric == EVAL_RETURN and series.evaluations:
        steps, values = series.evaluations[:2]
    else:
        values = series.metrics.get(metric, blank)
    values, failed = carried_forward(values), series.diverged_at[: len(values), None] >= 0
    if smooth > 1:
        known, window = np.isfinite(values), np.ones(min(smooth, 2 * len(steps)))
        sums, counts = (
            convolve1d(x, window, mode="constant")
            for x in (np.where(known, values, 0), 1.0 * known)
        )
        values = np.where(known, sums / np.maximum(counts, 1), np.nan)
    if metric in ("episode_return", EVAL_RETURN):
        values[failed & (steps >= series.diverged_at[:, None])[: len(values)]] = -np.inf
    else:
        values = values[~failed[:, 0]]
    values = values[~np.isnan(values).all(1)]
    if not len(values):
        return steps, stats.Estimate(*np.full((3, len(steps)), np.nan))
    waiting = np.isnan(values).any(0)
    return steps, stats.Estimate(*np.where(waiting, np.nan, stats.iqm_interval(values.T)))


def _draw(ax: Axes, series: Sequence[Series], metric: str, view: View) -> None:
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    earlier = ax.get_xlim()[1] if ax.lines else 0
    for each in series:
        band(ax, metric, each.label, *curve(each, metric, view.smooth))
    ax.set_xlim(*view.xlim or (0, max(earlier, 1.01 * max(each.steps[-1] for each in series))))
