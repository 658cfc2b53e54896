"""The contract between an algorithm and the training loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array

from jaxrl.core.spaces import Spec, split_mask
from jaxrl.core.types import AgentState, Noise, Observation, PyTree


class Transition(NamedTuple):
    """One step of experience. In a batch, each array starts with [num_steps, num_envs]."""

    obs: Observation
    action: Array
    reward: Array
    next_obs: Observation  # From before any reset.
    terminated: Array
    truncated: Array
    extras: PyTree = None  # Whatever `act` returned beside the action.

    @classmethod
    def blank(cls, spec: Spec, *batch: int) -> Self:
        """Return placeholder steps, each an episode of its own that has ended."""
        obs, space = spec.blank_observation(*batch), spec.action_space
        action, ended = jnp.zeros((*batch, *space.shape), space.dtype), jnp.ones(batch, bool)
        return cls(obs, action, jnp.zeros(batch, jnp.float32), obs, ended, ~ended)

    @property
    def state(self) -> Observation:
        """The observation without any action mask."""
        return split_mask(self.obs)[0]

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


class Clock(NamedTuple):
    """Where training stands. It is the same for all agents, so `lax.cond` on it skips work."""

    iteration: Array  # uint32, counted from 0.
    progress: Array  # The fraction of the budget that was spent before this iteration.


class Mean(NamedTuple):
    """A metric that is sometimes absent: `total / count`, which is NaN while `count` is 0."""

    total: PyTree  # A number, or an array of them.
    count: PyTree


Metrics = Mapping[str, Array | Mean]


class Algorithm(Protocol):
    """A learning method for one agent: a pytree of hyperparameters with four pure methods.

    `noise` is a key, unless the class has a fifth method, `noise(key, spec, iterations)`. That
    returns the random numbers for `act`, as [iterations, num_steps, ...], and for `update`, as
    [iterations, ...]. Drawing them in bulk is several times faster than a key at every step.

    Another optional method, `prepare(spec, total_steps)`, is called before training. It
    raises if the task does not suit the method, and returns the algorithm to run. With
    `adopt(state, policy)`, which returns the first state changed to hold what that policy has
    learned, training can start from a saved policy. `first_memory(state)` returns zeros shaped like
    the memory that `act` carries, [num_envs, ...]. The loop clears it at the end of each episode.
    """

    @property
    def num_envs(self) -> int: ...

    @property
    def num_steps(self) -> int: ...

    def init(self, key: Array, spec: Spec) -> AgentState:
        """Return the learner's first state."""

    def act(
        self, state: AgentState, memory: PyTree, obs: Observation, noise: Noise, clock: Clock
    ) -> tuple[Array, PyTree, PyTree]:
        """Return actions, the next memory, and extras for `update`. `obs` is [num_envs, ...]."""

    def update(
        self, state: AgentState, batch: Transition, noise: Noise, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        """Return the state after learning from one rollout, and scalar metrics."""

    def policy(self, state: AgentState) -> Any:
        """Return what has been learned, as a `Policy`."""
