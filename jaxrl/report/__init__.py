"""Values in; statistics, text and pictures out. Matplotlib is imported only when it is needed."""

from jaxrl.report import stats
from jaxrl.report.animation import render
from jaxrl.report.grid_maps import draw

__all__ = ["draw", "render", "stats"]
