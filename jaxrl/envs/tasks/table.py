"""Any finite `MDP` as an environment."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core.environment import Outcome
from jaxrl.core.grid import Grid, characters
from jaxrl.core.mdp import MDP
from jaxrl.core.spaces import Discrete, Spec
from jaxrl.core.types import Keywords
from jaxrl.envs import drawing
from jaxrl.envs.task import MAX_TIME_LIMIT, Dynamics
from jaxrl.ops import lookup, sample_index


class TableEnv(Dynamics):
    """Steps an `MDP`. The state and the observation are the state's number."""

    mdp: MDP
    id: str | None = struct.field(pytree_node=False, default=None)
    grid: Grid | None = struct.field(pytree_node=False, default=None)  # How to draw the states.
    best_return: float | None = struct.field(pytree_node=False, default=None)  # At −1 a step.
    wind: tuple[int, ...] = struct.field(pytree_node=False, default=())  # Drawn in each column.

    @property
    def name(self) -> str:
        return self.id or "MDP"

    @property
    def spec(self) -> Spec:
        return Spec(Discrete(self.mdp.num_states), Discrete(self.mdp.num_actions), MAX_TIME_LIMIT)

    def reset(self, key: Array) -> tuple[Array, Array]:
        which = _draw(self.mdp.start_probabilities, jax.random.uniform(key))
        cell = jnp.asarray(self.mdp.start_states)[which]
        return cell, cell

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape, jnp.float32)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        mdp, noise = self.mdp, self.noise_of(key)
        entry = state, action, _draw(lookup(mdp.probabilities, state, action), noise)
        cell, reward, terminated = (
            lookup(t, *entry) for t in (mdp.next_states, mdp.rewards, mdp.terminated)
        )
        return cell, Outcome(cell, reward, terminated, jnp.bool_(False))

    def render(self, state: Array) -> np.ndarray | None:
        if self.grid is None:
            return None
        cells = characters(self.grid)
        return drawing.board(cells, [(np.argwhere(cells != "#")[state], drawing.BODY)], self.wind)

    @property
    def render_fps(self) -> float:
        return 5

    @property
    def recipe(self) -> Keywords | None:
        return None if self.id is None else {}

    @property
    def usual_time_limit(self) -> int:
        """Three steps a state leave room for the longest shortest path, and for detours."""
        return max(100, 3 * self.mdp.num_states)

    def threshold(self, time_limit: int) -> float | None:
        best = self.best_return
        return best if best is not None and -best < time_limit else None


def _draw(probabilities: Array, uniform: Array) -> Array | int:
    # With one outcome the noise goes unused, and is then never computed.
    return 0 if len(probabilities) == 1 else sample_index(probabilities, uniform)
