"""A maze: every step costs 1, and reaching a goal ends the episode."""

import os
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxrl.core import grid as grids
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import read_text
from jaxrl.core.mdp import MDP
from jaxrl.core.types import FilePath, Keywords, PyTree, Scalar
from jaxrl.envs.tasks.maze_text import parse_maze
from jaxrl.envs.tasks.table import TableEnv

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

    slip: Scalar = 0.0  # The chance of moving to one side or the other, instead of ahead.

    @classmethod
    def build(cls, layout: str | None = None, file: FilePath | None = None) -> Self:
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
        return cls(_table(moves, labels), "Maze", grid, best_return=-float(shortest_path))

    @property
    def params(self) -> Keywords:
        return {"slip": self.slip}

    @property
    def recipe(self) -> Keywords:
        return {"layout": "\n".join(self.grid or ()), "file": None}

    def threshold(self, time_limit: int) -> float | None:
        return super().threshold(time_limit) if self.mdp.probabilities.shape[-1] == 1 else None

    def with_params(self, **params: PyTree) -> Self:
        if "slip" not in params:
            return super().with_params(**params)
        slip = values.scalar("slip", params.pop("slip"), 0, 1)
        return super().with_params(**params).replace(slip=slip, mdp=_with_slip(self.mdp, slip))


def _with_slip(mdp: MDP, slip: Scalar) -> MDP:
    """Return a maze's table for another slip. Outcome 0 is always the move that was intended."""
    certain = isinstance(slip, float) and slip == 0  # One outcome needs no random numbers.
    turns, chances = ([0], [1.0]) if certain else ([0, -1, 1], [1 - slip, slip / 2, slip / 2])
    directions = (np.arange(4)[:, None] + turns) % 4
    next_states = mdp.next_states[:, directions, 0]
    return mdp.replace(
        probabilities=jnp.broadcast_to(jnp.array(chances, jnp.float32), next_states.shape),
        next_states=next_states,
        rewards=mdp.rewards[:, directions, 0],
        terminated=mdp.terminated[:, directions, 0],
    )


def _table(moves: np.ndarray, labels: np.ndarray) -> MDP:
    goal = labels == "G"
    at_goal = np.broadcast_to(goal[:, None, None], (*moves.shape, 1))
    next_states = np.where(at_goal, np.arange(len(goal))[:, None, None], moves[..., None])
    arrays: PyTree = (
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
