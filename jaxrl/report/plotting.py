"""The public plots: learning curves of several results, and a policy's returns."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.core.errors import JaxrlError, notify, unknown
from jaxrl.core.types import Observation
from jaxrl.policies import DistributionalPolicy, Policy
from jaxrl.report.series import Series, View
from jaxrl.training import Evaluation


def plot(
    results: Any,
    metric: str = "episode_return",
    ax: Any = None,
    *,
    label: str | None = None,
    smooth: int = 1,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
) -> Any:
    """Return a Matplotlib figure of a metric's IQM over seeds, with its 95% band.

    Args:
        results: A `Result`, a list of them, or a dict of them by label. A sweep shows its best
            eight settings if it is alone, and otherwise its best. In a dict, a number or what
            `evaluate` returns is drawn as a dashed baseline.
        metric: A name in `result.metrics`, or `eval_return`.
        ax: Axes to draw on. Colours and the legend go on from the lines that it has.
        label: The name of a single result. By default, its algorithm's.
        smooth: Average each agent's curve over a centred window of this many points.
        xlim: The lowest and highest steps to show.
        ylim: The lowest and highest values to show.
    """
    from jaxrl.report.curves import curves
    from jaxrl.report.figure import MAX_LINES

    if isinstance(results, Mapping):
        named = [(str(name), each) for name, each in results.items()]
    else:
        listed = results if isinstance(results, list | tuple) else [results]
        named = [(label or "", each) for each in listed]
    baselines = {name: baseline_score(each, metric) for name, each in named if is_baseline(each)}
    runs = [(name, each) for name, each in named if not is_baseline(each)]
    for name, given in runs or [("", None)]:
        if not hasattr(given, "series"):
            raise JaxrlError(
                f"plot needs a Result, not the {type(given).__name__} {name}. "
                "For a baseline beside it, pass what jaxrl.evaluate returns."
            )
    if metric == "episode_return" and named[1:] and any(r.config["eval_env"] for _, r in runs):
        notify(
            "These are returns on each run's task of training. For eval_env's, plot eval_return."
        )

    shown: list[Series] = []
    for name, result in runs:
        series, most = result.series(), 1 if runs[1:] else MAX_LINES
        for each in (series[place] for place in result.ranking.order[:most]):
            own = name or (each.algorithm if runs[1:] or not each.point else "")
            shown.append(each._replace(label=f"{own} {each.label}".strip() if each.point else own))
    labels = [each.label for each in shown]
    shown = [
        each._replace(label=f"{each.label} ({place})") if labels.count(each.label) > 1 else each
        for place, each in enumerate(shown, 1)
    ]
    title = f"The best {MAX_LINES} of {len(series):,}" if len(series) > most > 1 else None
    return curves(shown, metric, View(smooth, xlim, ylim).checked(), baselines, ax, title)


def plot_quantiles(policy: Policy, obs: Observation, ax: Any = None) -> Any:
    """Return a Matplotlib figure of the distribution of each action's return, at one observation.

    `policy` is of C51, QRDQN or IQN. Of more than eight actions, the best eight are drawn.
    """
    from jaxrl.report.quantiles import LEVELS, distributions

    if not isinstance(policy, DistributionalPolicy):
        raise JaxrlError(
            f"Only a policy of C51, QRDQN or IQN has quantiles, not a {type(policy).__name__}."
        )
    quantiles = np.asarray(policy.quantiles(obs, LEVELS))
    if quantiles.ndim > 2:
        raise JaxrlError(
            f"plot_quantiles takes one observation, not {quantiles.shape[:-2]} of them."
        )
    return distributions(quantiles, ax)


def is_baseline(value: object) -> bool:
    return isinstance(value, Evaluation | numbers.Real) or getattr(value, "shape", None) == ()


def baseline_score(baseline: Any, metric: str = "episode_return") -> float:
    """Return the level of a number, or of an `Evaluation`, on a chart of some metric."""
    if not isinstance(baseline, Evaluation):
        return float(baseline)
    returns = dict.fromkeys(["episode_return", "eval_return"], baseline.returns)
    scores = returns | {"episode_length": baseline.lengths, **baseline.info}
    if metric not in scores:
        raise unknown("metric of a baseline:", metric, scores)
    return float(np.nanmean(scores[metric]))
