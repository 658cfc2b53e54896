"""A new maze for every episode, for experiments on generalisation."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.environment import Outcome
from jaxrl.core.errors import JaxrlError
from jaxrl.core.grid import MOVES
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.core.types import Keywords, PyTree
from jaxrl.envs import drawing
from jaxrl.envs.task import MAX_TIME_LIMIT, Dynamics

MAX_SIZE = 31  # Generating takes time in proportion to the size's fourth power.


class MazeState(NamedTuple):
    walls: Array  # [size, size]
    agent: Array  # Its row and column.
    goal: Array


class RandomMaze(Dynamics):
    """Reaching the goal pays 1 and ends the episode. Actions are north, east, south and west.

    The observation is an image whose channels mark the agent, the goal and the walls.
    """

    size: int = struct.field(pytree_node=False, default=7)
    first_level: int = struct.field(pytree_node=False, default=0)
    num_levels: int = struct.field(pytree_node=False, default=0)  # 0 means unlimited.

    @property
    def params(self) -> Keywords:
        return {name: getattr(self, name) for name in ("size", "first_level", "num_levels")}

    @property
    def recipe(self) -> Keywords:
        return self.params

    @property
    def usual_time_limit(self) -> int:
        return self.size**2

    @property
    def spec(self) -> Spec:
        return Spec(Box((self.size, self.size, 3), "bool"), Discrete(4), MAX_TIME_LIMIT)

    def with_params(self, **params: PyTree) -> Self:
        size = values.whole("size", params.pop("size", self.size), 5, MAX_SIZE)
        if size % 2 == 0:
            raise JaxrlError(f"size must be odd, as rooms alternate with walls. It is {size}.")
        levels = {
            name: values.whole(name, params.pop(name, getattr(self, name)), 0, 10**9)
            for name in ("first_level", "num_levels")
        }
        return super().with_params(**params).replace(size=size, **levels)

    def reset(self, key: Array) -> tuple[MazeState, Array]:
        if self.num_levels:
            level = self.first_level + jax.random.randint(key, (), 0, self.num_levels)
            key = jax.random.fold_in(jax.random.key(0), level)
        priorities, places = jax.random.uniform(key, (2, self.size, self.size), jnp.float32)
        walls = _spanning_tree(priorities)
        # The agent and the goal get the floor cells with the two highest numbers.
        cells = jax.lax.top_k(jnp.where(walls, -1, places).ravel(), 2)[1]
        agent, goal = jnp.stack(jnp.divmod(cells, self.size), -1)
        state = MazeState(walls, agent, goal)
        return state, self._observe(state)

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> None:
        return None

    def step(self, state: MazeState, action: Array, key: Array) -> tuple[MazeState, Outcome]:
        ahead = jnp.clip(state.agent + jnp.asarray(MOVES, jnp.int32)[action], 0, self.size - 1)
        agent = jnp.where(state.walls[ahead[0], ahead[1]], state.agent, ahead)
        state = state._replace(agent=agent)
        arrived = (agent == state.goal).all()
        reward = arrived.astype(jnp.float32)
        return state, Outcome(self._observe(state), reward, arrived, jnp.bool_(False))

    def render(self, state: MazeState) -> np.ndarray:
        cells = np.pad(np.where(state.walls, "#", "."), 1, constant_values="#")
        cells[*np.add(state.goal, 1)] = "G"
        return drawing.board(cells, [(np.add(state.agent, 1), drawing.BODY)])

    @property
    def render_fps(self) -> float:
        return 5

    def _observe(self, state: MazeState) -> Array:
        rows, columns = np.indices(state.walls.shape)
        marks = [(rows == place[0]) & (columns == place[1]) for place in (state.agent, state.goal)]
        return jnp.stack([*marks, state.walls], -1)


def _spanning_tree(priorities: Array) -> Array:
    """Return walls that leave exactly one path between any two cells, by Prim's algorithm.

    Rooms are the cells whose row and column are both even. The cell between two is a door.
    """
    rows, columns = np.indices(priorities.shape)
    is_door, side = (rows + columns) % 2 == 1, len(priorities) // 2 + 1
    # The numbers of the two rooms that each door joins.
    rooms = [
        ((rows + i) // 2 * side + (columns + i) // 2)[is_door].astype(np.int32) for i in (0, 1)
    ]
    order = priorities[is_door]

    def open_door(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, opened = carry  # Of each door's two rooms, and of each door.
        door = jnp.where(reached[0] != reached[1], order, 2).argmin()
        pair, both = jnp.stack(rooms)[:, door], np.stack(rooms)
        reached |= (both == pair[0]) | (both == pair[1])
        return reached, opened | (np.arange(len(order)) == door)

    start = jnp.stack(rooms) == 0, jnp.zeros(len(order), bool)
    _, opened = jax.lax.fori_loop(0, side**2 - 1, open_door, start)
    is_room = (rows % 2 == 0) & (columns % 2 == 0)
    return ~jnp.asarray(is_room).at[is_door].set(opened)
