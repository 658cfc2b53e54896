"""Tasks from Sutton and Barto, Reinforcement Learning: An Introduction, 2nd trace_id.

On a grid, states count the cells in reading order, and actions are north, east, south and west.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.environment import Outcome
from jaxrl.core.grid import Grid, cell_labels, neighbours
from jaxrl.core.mdp import MDP
from jaxrl.core.spaces import Discrete, Masked, Spec
from jaxrl.core.types import Keywords
from jaxrl.envs.task import MAX_TIME_LIMIT, Dynamics
from jaxrl.envs.tasks.table import TableEnv

NORTH = 0
WIND = 0, 0, 0, 1, 1, 1, 2, 2, 1, 0  # In each column of the windy gridworld.


def gridworld() -> TableEnv:
    """Example 3.5. A jumps to a for 10, and B to b for 5. Bumping an edge costs 1, for ever."""
    grid = (".A.B.", ".....", "...b.", ".....", ".a...")
    cells = "".join(grid)

    def rule(state: int, ahead: int) -> tuple[int, float]:
        if prize := {"A": 10, "B": 5}.get(cells[state]):
            return cells.index(cells[state].lower()), prize
        return ahead, -1 if ahead == state else 0

    return _grid_task("Gridworld", grid, rule)


def small_gridworld() -> TableEnv:
    """Example 4.1. Every step costs 1, from a random cell until either of two corners."""
    grid = ("G...", "....", "....", "...G")
    return _grid_task("SmallGridworld", grid, lambda _, ahead: (ahead, -1))


def windy_gridworld() -> TableEnv:
    """Example 6.5. Every step costs 1, and wind in the column that is left pushes north."""
    grid = ("." * 10,) * 3 + ("S......G..",) + ("." * 10,) * 3
    moves = neighbours(grid)

    def rule(state: int, ahead: int) -> tuple[int, float]:
        for _ in range(WIND[state % 10]):
            ahead = moves[ahead, NORTH]
        return ahead, -1

    return _grid_task("WindyGridworld", grid, rule, best_return=-15).replace(wind=WIND)


def cliff_walking() -> TableEnv:
    """Example 6.6. A step costs 1, but one off the cliff costs 100 and leads to the start."""
    grid = ("." * 12,) * 3 + ("S" + "C" * 10 + "G",)
    cells = "".join(grid)

    def rule(_: int, ahead: int) -> tuple[int, float]:
        return (cells.index("S"), -100) if cells[ahead] == "C" else (ahead, -1)

    return _grid_task("CliffWalking", grid, rule, best_return=-13)


def random_walk() -> TableEnv:
    """Example 6.2. Five states; action 0 is left and 1 right. Leaving on the right pays 1."""
    table = [
        [[(1, min(max(to, 0), 4), to == 5, to in (-1, 5))] for to in (state - 1, state + 1)]
        for state in range(5)
    ]
    mdp = MDP.from_table(table, start=2)
    return TableEnv(mdp, "RandomWalk", grid=("..S..",))


def short_corridor() -> TableEnv:
    """Example 13.1. Action 1 is right, except in the second state. All states look alike."""
    moves = [(0, 1), (2, 0), (1, 3)]
    table = [[[(1, to, -1, to == 3)] for to in row] for row in moves] + [[[(1, 3, 0, True)]] * 2]
    return Blindfolded(MDP.from_table(table), "ShortCorridor")


class Blindfolded(TableEnv):
    """A table in which every state is observed as 0."""

    @property
    def spec(self) -> Spec:
        return super().spec.replace(observation_space=Discrete(1))

    def reset(self, key: Array) -> tuple[Array, Array]:
        return super().reset(key)[0], jnp.int32(0)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(obs=jnp.int32(0))


class MaximizationBias(Dynamics):
    """Example 6.7. From A, right (1) ends and left (0) leads to B, whose arms pay N(−0.1, 1).

    State 0 is A, which allows two actions. State 1 is B, which allows ten.
    """

    @property
    def spec(self) -> Spec:
        return Spec(Discrete(2), Discrete(10), MAX_TIME_LIMIT, masked=True)

    @property
    def recipe(self) -> Keywords:
        return {}

    @property
    def usual_time_limit(self) -> int:
        return 100

    def reset(self, key: Array) -> tuple[Array, Masked]:
        return jnp.int32(0), Masked(jnp.int32(0), jnp.arange(10) < 2)

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, jnp.float32)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        at_b, obs = state == 1, Masked(jnp.int32(1), jnp.ones(10, bool))
        reward = jnp.where(at_b, self.noise_of(key) - 0.1, 0)
        return jnp.int32(1), Outcome(obs, reward, at_b | (action != 0), jnp.bool_(False))


def _grid_task(
    name: str,
    grid: Grid,
    rule: Callable[[int, int], tuple[int, float]],
    best_return: float | None = None,
) -> TableEnv:
    """Return the task in which `rule(state, cell ahead)` gives the next state and the reward.

    Episodes end at a G. They start at the S or, if there is none, anywhere else.
    """
    labels = cell_labels(grid)

    def outcome(state: int, ahead: int) -> tuple[float, int, float, bool]:
        arrival, reward = (state, 0) if labels[state] == "G" else rule(state, ahead)
        return 1, arrival, reward, labels[arrival] == "G"

    table = [[[outcome(s, ahead)] for ahead in row] for s, row in enumerate(neighbours(grid))]
    starts = labels == "S" if "S" in labels else labels != "G"
    return TableEnv(MDP.from_table(table, starts / starts.sum()), name, grid, best_return)
