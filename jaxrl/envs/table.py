"""Any finite `MDP` as an environment."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.errors import unknown
from jaxrl.core.grid import Grid
from jaxrl.core.mdp import MDP
from jaxrl.core.protocols import Environment, Outcome
from jaxrl.core.spaces import Discrete, Spec
from jaxrl.ops import lookup, sample_index

MAX_TIME_LIMIT = 2_000_000_000


class TimedEnv(Environment):
    """A task of jaxrl's own, which counts its steps against a time limit."""

    time_limit: int = struct.field(pytree_node=False)
    id: str | None = struct.field(pytree_node=False)
    finite_horizon: bool = struct.field(pytree_node=False, default=False, kw_only=True)

    @property
    def name(self) -> str:
        return self.id or "MDP"

    @property
    def params(self) -> dict[str, Any]:
        return {"max_steps_in_episode": self.time_limit, "finite_horizon": self.finite_horizon}

    @property
    def default_params(self) -> dict[str, Any]:
        return {"finite_horizon": False}

    @property
    def recipe(self) -> dict[str, Any] | None:
        return None if self.id is None else self.params

    def with_params(self, **params: Any) -> Self:
        for name in params.keys() - self.params.keys():
            raise unknown(f"{self.name} parameter", name, self.recipe or self.params)
        params = self.params | params
        limit = params["max_steps_in_episode"]
        return self.replace(
            time_limit=values.whole("max_steps_in_episode", limit, 1, MAX_TIME_LIMIT),
            finite_horizon=values.flag("finite_horizon", params["finite_horizon"]),
        )

    def outcome(self, obs: Any, reward: Array, terminated: Array, time: Array) -> Outcome:
        late = time >= self.time_limit
        return Outcome(obs, reward, terminated | late if self.finite_horizon else terminated, late)


class TableEnv(TimedEnv):
    """Steps an `MDP`. The observation is the state's number."""

    mdp: MDP
    grid: Grid | None = struct.field(pytree_node=False, default=None)  # How to draw the states.
    best_return: float | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def create(cls, mdp: MDP, id: str | None = None, **fields: Any) -> Self:
        # Three steps a state leave room for the longest shortest path, and for detours.
        return cls(max(100, 3 * mdp.num_states), id, mdp, **fields)

    @property
    def solved_return(self) -> float | None:
        best = self.best_return
        return best if best is not None and -best < self.time_limit else None

    @property
    def spec(self) -> Spec:
        return Spec(Discrete(self.mdp.num_states), Discrete(self.mdp.num_actions), self.time_limit)

    def reset(self, key: Array) -> tuple[Any, Array]:
        which = _draw(self.mdp.start_probabilities, jax.random.uniform(key))
        cell = jnp.asarray(self.mdp.start_states)[which]
        return (cell, jnp.int32(0)), cell

    def noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape, jnp.float32)

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Outcome]:
        (cell, time), mdp, noise = state, self.mdp, self.noise_of(key)
        entry = cell, action, _draw(lookup(mdp.probabilities, cell, action), noise)
        cell, reward, terminated = (
            lookup(t, *entry) for t in (mdp.next_states, mdp.rewards, mdp.terminated)
        )
        time += 1
        return (cell, time), self.outcome(cell, reward, terminated, time)


def _draw(probabilities: Array, uniform: Array) -> Array | int:
    # With one outcome the noise goes unused, and is then never computed.
    return 0 if len(probabilities) == 1 else sample_index(probabilities, uniform)
