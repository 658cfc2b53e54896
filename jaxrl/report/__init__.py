"""Values in; statistics, text and pictures out. Matplotlib is imported only when it is needed."""

from typing import TYPE_CHECKING

from jaxrl.core.environment import Environment
from jaxrl.core.types import PyTree
from jaxrl.report import stats
from jaxrl.report.animation import render
from jaxrl.report.grid_maps import grid_maps
from jaxrl.report.plotting import plot, plot_quantiles

if TYPE_CHECKING:
    from jaxrl.report.figure import Figure

__all__ = ["draw", "plot", "plot_quantiles", "render", "stats"]


def draw(env: Environment, policy: PyTree = None, *, gamma: float | None = None) -> "Figure":
    """Return a Matplotlib figure of a grid task's optimal values and actions.

    Given a trained `policy`, its values and greedy actions are drawn beside them. `gamma` is 1 by
    default, or 0.9 for a task that never ends; pass the agent's own to compare values. The
    optimum is that of the task inside any wrappers.
    """
    from jaxrl.report.grid_pictures import figure

    return figure(grid_maps(env, gamma, policy))
