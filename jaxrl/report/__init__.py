"""Values in; text and pictures out."""

from jaxrl.report.grid_maps import draw

__all__ = ["draw"]
