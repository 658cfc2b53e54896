"""Final returns and sweeps, as Matplotlib figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np

from jaxrl.core.values import show
from jaxrl.report import stats
from jaxrl.report.figure import (
    COLOURS,
    MAX_LINES,
    Figure,
    band,
    drawable,
    legend,
    record,
    style,
    wrapped,
)
from jaxrl.report.series import Series, number

_MAX_DOTS = 256


@style
def final_returns(series: Sequence[Series], baselines: Mapping[str, float]) -> Figure:
    """Return each agent's final return as a dot, behind the IQM and its interval."""
    ax, rng = Figure(9.3, 0.9 + 0.3 * len(series)).subplots(), np.random.default_rng(0)
    for row, each in enumerate(series):
        healthy = np.sort(each.returns[~np.isnan(each.returns)])
        dots = healthy[np.linspace(0, len(healthy) - 1, min(len(healthy), _MAX_DOTS), dtype=int)]
        colour = COLOURS[row] if row < MAX_LINES else "#aaaaaa"
        size = 11 if len(dots) > 32 else 24
        ax.scatter(dots, row + rng.uniform(-0.3, 0.3, len(dots)), size, colour, alpha=0.55, lw=0)
        value, low, high = map(drawable, stats.iqm_interval(each.returns))
        ax.plot([low, high], [row, row], color="black", lw=2)
        ax.plot(value, row, "D", color="white", mec="black", ms=5)
        record(ax, "IQM", each.label, [None], [value], [low], [high])
        record(ax, "agents", each.label, range(len(each.returns)), each.returns)
    for place, (name, score) in enumerate(baselines.items()):
        ax.axvline(score, color="#444444", lw=1.2, dashes=[5, 2, *[1, 2] * place], label=name)
        record(ax, "baselines", name, [None], [score])
    if baselines:
        legend(ax)
    lost = (np.isnan(each.returns).sum() for each in series)
    labels = [
        wrapped(f"{s.label} ({n:,} diverged)" if n else s.label)
        for s, n in zip(series, lost, strict=True)
    ]
    ax.set_yticks(range(len(series)), labels)
    ax.set(
        ylim=(len(series) - 0.5, -0.5), xlabel="Final return: each agent, the IQM, its 95% interval"
    )
    return ax.get_figure()  # type: ignore[return-value]


@style
def profiles(methods: Mapping[str, Sequence[np.ndarray]], xlabel: str) -> Any:
    """Return the share of agents above each score, given each method's scores on each task."""
    ax = Figure(9.3, 3.6).subplots()
    scores = np.concatenate([task for tasks in methods.values() for task in tasks])
    low, high = (end(scores[np.isfinite(scores)]) for end in (np.min, np.max))
    margin = 0.02 * (high - low) or 1
    thresholds = np.linspace(low - margin, high + margin, 150)
    for name, tasks in methods.items():
        band(ax, "share above", name, thresholds, stats.performance_profile(tasks, thresholds))
    ax.set(xlabel=xlabel, ylabel="Share of agents above it, 95% band", ylim=(-0.02, 1.02))
    legend(ax)
    return ax.figure


@style
def heat_map(
    scores: np.ndarray, leaders: np.ndarray, axes: Mapping[str, Sequence[object]], label: str
) -> Figure:
    """Return a grid of IQMs along two swept names. A frame marks each leader."""
    (y_name, ys), (x_name, xs) = axes.items()
    figure = Figure(min(2.2 + 0.72 * len(xs), 9.5), min(1.1 + 0.42 * len(ys), 8))
    ax, shown = figure.subplots(), drawable(scores)
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="#dddddd")
    image = ax.imshow(shown, colours, aspect="auto", origin="lower")
    figure.colorbar(image, label=label)
    for y, row in zip(ys, shown, strict=True):
        record(ax, f"{label} by {x_name}", f"{y_name}={show(y)}", xs, row)
    for axis, name, ticks in ((ax.xaxis, x_name, xs), (ax.yaxis, y_name, ys)):
        places = range(0, len(ticks), -(-len(ticks) // 10))
        axis.set_ticks(places, [_short(ticks[place]) for place in places])
        axis.set_label_text(name)
    for (y, x), score in np.ndenumerate(scores) if len(xs) <= 10 and len(ys) <= 16 else ():
        ink = "white" if np.asarray(image.norm(shown[y, x])) < 0.55 else "black"
        frame = dict(fc="none", ec=ink, boxstyle="round") if leaders[y, x] else None
        ax.text(x, y, number(score), ha="center", va="center", color=ink, bbox=frame, size=8)
    return figure


@style
def marginals(points: Sequence[Mapping[str, Any]], ranking: stats.Ranking, label: str) -> Figure:
    """Return each setting's IQM against each swept name in turn. Leaders stand out."""
    names, shown = list(points[0]), ranking.order[:: -(-len(points) // 2000)]
    rows, columns = -(-len(names) // 3), min(len(names), 3)
    figure = Figure(1.5 + 2.7 * columns, 2.8 * rows)
    value, low, high = (drawable(each)[shown] for each in ranking.estimate)
    colours = np.where(ranking.leaders[shown], COLOURS[1], COLOURS[0]).tolist()
    for place, name in enumerate(names, 1):
        ax, xs = figure.add_subplot(rows, columns, place), [points[i][name] for i in shown]
        record(ax, f"{label} by {name}", "settings", xs, value, low, high)
        if not all(type(x) in (int, float) for x in xs):
            xs = [_short(x) for x in xs]
        elif min(xs) > 0 and max(xs) > 20 * min(xs):
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
            ax.tick_params(which="minor", labelbottom=False)
        ax.vlines(xs, low, high, colours, alpha=0.35)
        ax.scatter(xs, value, 16, colours)
        ax.set(xlabel=name, ylabel=label if place % 3 == 1 else "")
    return figure


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else show(value)[:24]
