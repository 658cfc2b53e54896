"""The values and arrows of a grid task: what to show, and how it reads as text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.grid import Grid, cell_labels, characters
from jaxrl.core.types import PyTree
from jaxrl.ops import action_probabilities
from jaxrl.planning import policy_evaluation, policy_iteration, table_of

# Past this many rows or columns, numbers are too many to print and too small to draw.
MAX_LABELLED = 40


class GridMap(NamedTuple):
    title: str
    grid: Grid
    values: np.ndarray  # [states]
    arrows: np.ndarray  # [states, 4]: whether to draw north, east, south and west.

    @property
    def labelled(self) -> bool:
        return max(len(self.grid), len(self.grid[0])) <= MAX_LABELLED

    def on_grid(self, per_state: Sequence[object] | np.ndarray, wall: float | str) -> np.ndarray:
        """Return one entry for each state, laid out as [rows, columns]."""
        is_open = characters(self.grid) != "#"
        laid_out = np.full(is_open.shape, wall, object if isinstance(wall, str) else float)
        laid_out[is_open] = per_state
        return laid_out

    @property
    def value_labels(self) -> list[str]:
        """Each state's value as text. Nobody ever stands on a cliff, so that has none."""
        pairs = zip(cell_labels(self.grid), self.values, strict=True)
        return ["" if label == "C" else format_value(value) for label, value in pairs]

    def value_text(self) -> str:
        return _aligned(self.on_grid([label or "C" for label in self.value_labels], "#"))

    def arrow_text(self) -> str:
        drawn = ["".join(np.array(list("↑→↓←"))[row]) for row in self.arrows]
        marked = zip(cell_labels(self.grid), drawn, strict=True)
        return _aligned(self.on_grid([label.strip(".") + arrows for label, arrows in marked], "#"))


def grid_maps(env: Any, gamma: float | None = None, policy: PyTree = None) -> list[GridMap]:
    """Return the optimum of a grid task and, given a trained policy, that agent's own view."""
    env = getattr(env, "unwrapped", env)
    mdp = table_of(env)
    if getattr(env, "grid", None) is None:
        raise JaxrlError(f"{getattr(env, 'name', 'An MDP')} has no grid to draw on.")
    gamma = default_gamma(env) if gamma is None else gamma
    best = policy_iteration(mdp, gamma)
    values = np.asarray(best.values)
    optimal = best.best_actions & np.isfinite(values)[:, None]
    maps = [_map(f"Optimal, γ = {gamma:g}", env.grid, values, np.asarray(optimal))]
    if policy is not None:
        chances = np.asarray(action_probabilities(policy, mdp.num_states, mdp.num_actions, None))
        if hasattr(policy, "value") and getattr(policy, "critic", True) is not None:
            title, own = "The agent's estimate", policy.value(np.arange(mdp.num_states))
        else:
            title = "The policy's exact value"
            own = policy_evaluation(mdp, chances, gamma=gamma).values
        likeliest = chances == chances.max(1, keepdims=True)
        maps.append(
            _map(title, env.grid, np.where(cell_labels(env.grid) == "G", 0, own), likeliest)
        )
    return maps


def default_gamma(env: Environment) -> float:
    return 1.0 if table_of(env).terminated.any() else 0.9


def format_value(value: float) -> str:
    if not np.isfinite(value):
        return str(value).replace("inf", "∞")
    return np.format_float_positional(value + 0.0, 2 if abs(value) < 10 else 1, trim="-")


def _map(title: str, grid: Grid, values: np.ndarray, actions: np.ndarray) -> GridMap:
    arrows = np.zeros((len(values), 4), bool)
    arrows[:, [3, 1] if actions.shape[1] == 2 else slice(None)] = actions  # Left, then right.
    arrows[np.isin(cell_labels(grid), ["G", "C"])] = False  # Nobody acts at a goal or mid-fall.
    return GridMap(title, grid, values, arrows)


def _aligned(cells: np.ndarray) -> str:
    width = max(map(len, cells.flat))
    return "\n".join(" ".join(cell.rjust(width) for cell in row) for row in cells)
