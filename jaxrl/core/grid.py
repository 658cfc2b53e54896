"""The geometry that grid tasks share. A grid is a tuple of rows in which `#` is a wall."""

import numpy as np

Grid = tuple[str, ...]

# North, east, south and west, as changes of row and column.
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


def characters(grid: Grid) -> np.ndarray:
    """Return the grid as a [rows, columns] array of characters."""
    return np.array(grid).view("U1").reshape(len(grid), -1)


def cell_labels(grid: Grid) -> np.ndarray:
    """Return the character of each state. States are the open cells, in reading order."""
    cells = characters(grid)
    return cells[cells != "#"]


def neighbours(grid: Grid) -> np.ndarray:
    """Return the [states, 4] results of moving. A move into a wall or off the grid stays put."""
    is_open = np.pad(characters(grid) != "#", 1)
    numbers = np.where(is_open, is_open.cumsum().reshape(is_open.shape) - 1, -1)
    targets = np.argwhere(is_open)[:, None] + MOVES
    reached = numbers[targets[..., 0], targets[..., 1]]
    return np.where(reached < 0, numbers[is_open][:, None], reached).astype(np.int32)
