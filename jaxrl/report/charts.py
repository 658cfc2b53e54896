"""Learning curves, final returns and sweeps, as Matplotlib figures."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from jaxrl.core.errors import unknown
from jaxrl.core.values import show
from jaxrl.report import stats
from jaxrl.report.bootstrap import Values
from jaxrl.report.figure import Figure
from jaxrl.report.series import Series, number

MAX_LINES = 8
_MAX_DOTS = 256
# Okabe and Ito's colours, which colour-blind readers can tell apart, with grey for their yellow.
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888"
_TITLES = {"episode_return": "Return in training", "episode_length": "Episode length"}
_style = matplotlib.rc_context(
    {
        "text.parse_math": False,  # A $ in a user's label is only a $.
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


@_style
def curves(series: Sequence[Series], metric: str, ax: Axes | None = None) -> Any:
    """Return the IQM of a metric, with its 95% band, for the first few series."""
    if metric not in (names := metric_names(series)):
        raise unknown("metric", metric, names)
    ax = ax or _figure(9.3 if len(series) > 1 else 7, 4).subplots()
    lines = _draw_curves(ax, series, metric)
    ax.set(ylabel=f"{_TITLES.get(metric, metric)}: IQM, 95% band", xlabel="Steps of each agent")
    if len(series) > 1:
        title = f"The best {MAX_LINES} of {len(series):,}" if len(series) > MAX_LINES else None
        _legend(ax, lines, [each.label for each in series], title)
    return ax.figure


@_style
def diagnostics(series: Sequence[Series]) -> Figure:
    """Return a small chart for each metric but the return."""
    names = [name for name in metric_names(series) if name != "episode_return"]
    rows = -(-len(names) // 3)
    figure = _figure(9.5, 2.1 * rows)
    for place, name in enumerate(names, 1):
        ax = figure.add_subplot(rows, 3, place, title=_TITLES.get(name, name))
        _draw_curves(ax, series, name)
    return figure


@_style
def final_returns(series: Sequence[Series]) -> Figure:
    """Return each agent's final return as a dot, behind the IQM and its interval."""
    ax, rng = _figure(9.3, 0.9 + 0.3 * len(series)).subplots(), np.random.default_rng(0)
    for row, each in enumerate(series):
        healthy = np.sort(each.returns[~np.isnan(each.returns)])
        dots = healthy[np.linspace(0, len(healthy) - 1, min(len(healthy), _MAX_DOTS), dtype=int)]
        colour = _COLOURS[row] if row < MAX_LINES else "#aaaaaa"
        ax.scatter(dots, row + rng.uniform(-0.3, 0.3, len(dots)), 11, colour, alpha=0.45, lw=0)
        value, low, high = map(_drawable, stats.iqm_interval(each.returns))
        ax.plot([low, high], [row, row], color="black", lw=2)
        ax.plot(value, row, "D", color="white", mec="black", ms=5)
    lost = (np.isnan(each.returns).sum() for each in series)
    labels = [
        _wrapped(f"{s.label} ({n:,} diverged)" if n else s.label)
        for s, n in zip(series, lost, strict=True)
    ]
    ax.set_yticks(range(len(series)), labels)
    ax.set(
        ylim=(len(series) - 0.5, -0.5), xlabel="Final return: each agent, the IQM, its 95% interval"
    )
    return ax.get_figure()  # type: ignore[return-value]


@_style
def profiles(methods: Mapping[str, Sequence[np.ndarray]], xlabel: str) -> Any:
    """Return the share of agents above each score, given each method's scores on each task."""
    ax, lines = _figure(9.3, 3.6).subplots(), []
    scores = np.concatenate([task for tasks in methods.values() for task in tasks])
    low, high = (end(scores[np.isfinite(scores)]) for end in (np.min, np.max))
    margin = 0.02 * (high - low) or 1
    thresholds = np.linspace(low - margin, high + margin, 150)
    for tasks, colour in zip(methods.values(), _COLOURS, strict=False):
        lines.append(_band(ax, thresholds, stats.performance_profile(tasks, thresholds), colour))
    ax.set(xlabel=xlabel, ylabel="Share of agents above it, 95% band", ylim=(-0.02, 1.02))
    _legend(ax, lines, list(methods))
    return ax.figure


@_style
def heat_map(
    scores: np.ndarray, leaders: np.ndarray, axes: Mapping[str, Sequence[object]]
) -> Figure:
    """Return a grid of IQMs along two swept names. A frame marks each leader."""
    (y_name, ys), (x_name, xs) = axes.items()
    figure = _figure(min(2.2 + 0.72 * len(xs), 9.5), min(1.1 + 0.42 * len(ys), 8))
    ax, shown = figure.subplots(), _drawable(scores)
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="#dddddd")
    image = ax.imshow(shown, colours, aspect="auto", origin="lower")
    figure.colorbar(image, label="IQM of final returns")
    for axis, name, ticks in ((ax.xaxis, x_name, xs), (ax.yaxis, y_name, ys)):
        places = range(0, len(ticks), -(-len(ticks) // 10))
        axis.set_ticks(places, [_short(ticks[place]) for place in places])
        axis.set_label_text(name)
    for (y, x), score in np.ndenumerate(scores) if len(xs) <= 10 and len(ys) <= 16 else ():
        ink = "white" if np.asarray(image.norm(shown[y, x])) < 0.55 else "black"
        frame = dict(fc="none", ec=ink, boxstyle="round") if leaders[y, x] else None
        ax.text(x, y, number(score), ha="center", va="center", color=ink, bbox=frame, size=8)
    return figure


@_style
def marginals(points: Sequence[Mapping[str, Any]], ranking: stats.Ranking) -> Figure:
    """Return each setting's IQM against each swept name in turn. Leaders stand out."""
    names, shown = list(points[0]), ranking.order[:: -(-len(points) // 2000)]
    rows, columns = -(-len(names) // 3), min(len(names), 3)
    figure = _figure(1.5 + 2.7 * columns, 2.8 * rows)
    value, low, high = (_drawable(each)[shown] for each in ranking.estimate)
    colours = np.where(ranking.leaders[shown], _COLOURS[1], _COLOURS[0]).tolist()
    for place, name in enumerate(names, 1):
        ax, xs = figure.add_subplot(rows, columns, place), [points[i][name] for i in shown]
        if not all(type(x) in (int, float) for x in xs):
            xs = [_short(x) for x in xs]
        elif min(xs) > 0 and max(xs) > 20 * min(xs):
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
            ax.tick_params(which="minor", labelbottom=False)
        ax.vlines(xs, low, high, colours, alpha=0.35)
        ax.scatter(xs, value, 16, colours)
        ax.set(xlabel=name, ylabel="IQM of final returns" if place % 3 == 1 else "")
    return figure


def metric_names(series: Sequence[Series]) -> list[str]:
    return list({name: None for each in series for name in each.metrics})


def curve(series: Series, metric: str) -> stats.Estimate:
    """Return a metric's IQM at each point, from when every agent has had a value.

    An agent with nothing new, as when no episode has ended, keeps its last value. From the step
    at which one diverges it has the worst return, and it has no part in the other metrics.
    """
    values = series.metrics.get(metric, np.full((1, len(series.steps)), np.nan))
    known, failed = np.isfinite(values), series.diverged_at[: len(values), None] >= 0
    latest = np.maximum.accumulate(np.where(known, np.arange(len(series.steps)), 0), 1)
    values = np.take_along_axis(values, latest, 1)
    if metric == "episode_return":
        values[failed & (series.steps >= series.diverged_at[:, None])] = -np.inf
    else:
        values = values[~failed[:, 0]]
    values = values[~np.isnan(values).all(1)]
    if not len(values):
        return stats.Estimate(*np.full((3, len(series.steps)), np.nan))
    waiting = np.isnan(values).any(0)
    return stats.Estimate(*np.where(waiting, np.nan, stats.iqm_interval(values.T)))


def _draw_curves(ax: Axes, series: Sequence[Series], metric: str) -> list[Line2D]:
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    pairs = zip(series, _COLOURS, strict=False)
    lines = [_band(ax, each.steps, curve(each, metric), colour) for each, colour in pairs]
    ax.set_xlim(0, 1.01 * max(each.steps[-1] for each in series[:MAX_LINES]))
    return lines


def _band(ax: Axes, xs: np.ndarray, estimate: stats.Estimate, colour: str) -> Line2D:
    value, low, high = map(_drawable, estimate)
    ax.fill_between(xs, low, high, color=colour, alpha=0.18, lw=0)
    ax.grid(alpha=0.25)
    return ax.plot(xs, value, "o-" if np.isfinite(value).sum() < 3 else "-", color=colour)[0]


def _legend(ax: Axes, lines: list[Line2D], labels: list[str], title: str | None = None) -> None:
    labels = [_wrapped(label) for label in labels[: len(lines)]]
    ax.legend(lines, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), alignment="left")


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def _drawable(values: Values) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _wrapped(label: str) -> str:
    return textwrap.fill(label, 38, max_lines=3, placeholder="…")


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else show(value)[:24]
