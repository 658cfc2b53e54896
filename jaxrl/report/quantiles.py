"""A picture of the returns that a distributional policy expects."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxrl.report import figure

LEVELS = (np.arange(200) + 0.5) / 200


@figure.style
def distributions(quantiles: np.ndarray, ax: Axes | None) -> Any:
    """Return a figure of each action's distribution function, given its quantiles at `LEVELS`."""
    ax = ax or figure.Figure(6, 3.2).subplots()
    means = quantiles.mean(-1)
    allowed = [int(action) for action in np.argsort(-means) if np.isfinite(means[action])]
    for action, colour in zip(sorted(allowed[: figure.MAX_LINES]), figure.COLOURS, strict=False):
        returns, label = np.sort(quantiles[action]), f"Action {action}, mean {means[action]:.3g}"
        figure.record(ax, "quantiles", f"action {action}", LEVELS, returns)
        ax.plot(returns, LEVELS, color=colour, label=label)
    ax.set(xlabel="Discounted return", ylabel="Chance of no more than that", ylim=(0, 1))
    ax.grid(alpha=0.25)
    is_cut = len(allowed) > figure.MAX_LINES
    figure.legend(ax, f"The best {figure.MAX_LINES} of {len(allowed):,}" if is_cut else None)
    return ax.figure
