"""A maze: every step costs 1, and reaching a goal ends the episode."""

import os
from typing import Any, Self

import numpy as np
from flax import struct

from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import read_text
from jaxrl.core.mdp import MDP
from jaxrl.envs import grid as grids
from jaxrl.envs.maze_text import parse_maze
from jaxrl.envs.table import TableEnv, default_time_limit

# From the first lecture of David Silver's course on reinforcement learning.
SILVER_MAZE = """
#########
#......##
S.##.#.##
#..##..##
##..#.###
#.#.#..##
#....#..G
#########
"""


class Maze(TableEnv):
    """States count the open cells in reading order. Actions are north, east, south and west."""

    grid: grids.Grid = struct.field(pytree_node=False)
    shortest_path: int = struct.field(pytree_node=False)

    @classmethod
    def build(
        cls, layout: str | None = None, file: str | os.PathLike[str] | None = None, **params: Any
    ) -> Self:
        """Return the maze drawn in the text `layout` or in `file`, or else David Silver's."""
        if layout is not None and file is not None:
            raise JaxrlError("Give the maze a layout or a file, not both.")
        if not isinstance(layout, str | None) or not isinstance(file, str | os.PathLike | None):
            raise JaxrlError("A maze's layout is one string of lines, and its file is a path.")
        source = "The maze" if file is None else str(file)
        text = read_text(file) if file is not None else SILVER_MAZE if layout is None else layout
        grid = parse_maze(text, source)
        moves, labels = grids.neighbours(grid), grids.cell_labels(grid)
        shortest_path = _distance(moves, labels)
        if np.isinf(shortest_path):
            raise JaxrlError(f"{source} has no path from the start S to a goal G.")
        mdp = _table(moves, labels)
        return cls(mdp, default_time_limit(mdp), grid, int(shortest_path)).with_params(**params)

    @property
    def name(self) -> str:
        return "Maze"

    @property
    def recipe(self) -> dict[str, Any]:
        return {"layout": "\n".join(self.grid), "file": None, **self.params}

    @property
    def solved_return(self) -> float | None:
        return -self.shortest_path if self.shortest_path < self.time_limit else None


def _table(moves: np.ndarray, labels: np.ndarray) -> MDP:
    goal = labels == "G"
    at_goal = np.broadcast_to(goal[:, None, None], (*moves.shape, 1))
    next_states = np.where(at_goal, np.arange(len(goal))[:, None, None], moves[..., None])
    arrays: Any = (
        np.ones(at_goal.shape, np.float32),
        next_states.astype(np.int32),
        np.where(at_goal, 0, -1).astype(np.float32),
        goal[next_states],
        np.flatnonzero(labels == "S").astype(np.int32),
        np.ones(1, np.float32),
    )
    return MDP(*arrays)


def _distance(moves: np.ndarray, labels: np.ndarray) -> float:
    from scipy.sparse import csgraph, csr_array

    rows = np.arange(0, moves.size + 1, moves.shape[1])
    graph = csr_array((np.ones(moves.size), moves.ravel(), rows), shape=(len(moves), len(moves)))
    distances = csgraph.dijkstra(graph, indices=np.argmax(labels == "S"), unweighted=True)
    return distances[labels == "G"].min()
