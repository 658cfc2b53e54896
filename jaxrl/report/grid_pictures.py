"""Grid maps as Matplotlib figures."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize

from jaxrl.core.grid import MOVES, cell_labels, characters
from jaxrl.report.figure import Figure, record
from jaxrl.report.grid_maps import GridMap

_WALL, _NO_VALUE = "#33363d", "#e3e3e3"
_COLOURS = ListedColormap(colormaps["YlGnBu_r"](np.linspace(0.4, 1, 256)))  # Light enough for text.


def figure(maps: list[GridMap], values: bool = True, arrows: bool = True) -> Figure:
    """Return a figure with a column for each map, and a row each for values and arrows."""
    layers = [
        layer for layer, wanted in ((_write_values, values), (_draw_arrows, arrows)) if wanted
    ]
    rows, columns = len(maps[0].grid), len(maps[0].grid[0])
    cell = min(0.55, (16 if maps[0].labelled else 10) / max(rows, columns))  # In inches.
    size = len(maps) * max(columns * cell, 2.5) + 1.2, len(layers) * (rows * cell + 0.6)
    fig = Figure(*size, layout="compressed")
    axes = fig.subplots(len(layers), len(maps), squeeze=False)
    known = np.concatenate([m.values[np.isfinite(m.values)] for m in maps])
    scale = Normalize(*((known.min(), known.max()) if known.size else (0, 1)))
    for layer, row in zip(layers, axes, strict=True):
        for grid_map, ax in zip(maps, row, strict=True):
            walls = characters(grid_map.grid) == "#"
            shown = grid_map.on_grid(grid_map.values, np.nan)
            shown[characters(grid_map.grid) == "C"] = np.nan
            ax.imshow(walls, cmap=ListedColormap([_NO_VALUE, _WALL]), vmin=0, vmax=1)
            image = ax.imshow(shown, cmap=_COLOURS, norm=scale, interpolation="nearest")
            ax.set(xticks=[], yticks=[], title=grid_map.title)
            layer(ax, grid_map, np.argwhere(~walls), cell)
    for grid_map, ax in zip(maps, axes[0], strict=True):
        record(
            ax, "value of each state", grid_map.title, range(len(grid_map.values)), grid_map.values
        )
    fig.colorbar(image, ax=axes, label="Value")
    return fig


def _write_values(ax: Axes, grid_map: GridMap, places: np.ndarray, cell: float) -> None:
    if grid_map.labelled:
        for (row, column), label in zip(places, grid_map.value_labels, strict=True):
            ax.text(column, row, label, ha="center", va="center", size=17 * cell)
    _mark_cells(ax, grid_map, places, cell)


def _draw_arrows(ax: Axes, grid_map: GridMap, places: np.ndarray, cell: float) -> None:
    states, directions = np.nonzero(grid_map.arrows)
    # A lone arrow is centred in its cell. Tied ones fan out from the centre.
    alone = grid_map.arrows.sum(1)[states, None] == 1
    moves = MOVES[directions] * np.where(alone, 0.56, 0.4)
    tails = places[states] - alone * moves / 2
    if len(states):
        in_cells: Any = dict(angles="xy", scale_units="xy", scale=1, units="xy", width=0.055)
        ax.quiver(
            *tails.T[::-1],
            *moves.T[::-1],
            headwidth=4,
            headlength=3.5,
            headaxislength=3.2,
            **in_cells,
        )
    _mark_cells(ax, grid_map, places, cell)


def _mark_cells(ax: Axes, grid_map: GridMap, places: np.ndarray, cell: float) -> None:
    labels = cell_labels(grid_map.grid)
    style: Any = dict(va="top", size=max(14 * cell, 7), weight="bold", color="#b3261e")
    for (row, column), label in zip(places[labels != "."], labels[labels != "."], strict=True):
        ax.text(column - 0.46, row - 0.45, label, **style)
