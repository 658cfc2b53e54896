"""The contracts between environments, algorithms and the training loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core import trees
from jaxrl.core.spaces import Spec, split_mask


class Outcome(NamedTuple):
    """What one step of an environment gives. `obs` is from before any reset."""

    obs: Any
    reward: Array
    terminated: Array  # The task ended: nothing follows, so nothing is bootstrapped.
    truncated: Array  # Time ran out: the episode stops, but its future still has a value.


class Transition(NamedTuple):
    """One step of experience. In a batch, each array starts with [num_steps, num_envs]."""

    obs: Any
    action: Array
    reward: Array
    next_obs: Any  # From before any reset.
    terminated: Array
    truncated: Array
    extras: Any = None  # Whatever `act` returned beside the action.

    @classmethod
    def blank(cls, spec: Spec, *batch: int) -> Self:
        """Return placeholder steps, each an episode of its own that has ended."""
        obs, space = spec.blank_observation(*batch), spec.action_space
        action, ended = jnp.zeros((*batch, *space.shape), space.dtype), jnp.ones(batch, bool)
        return cls(obs, action, jnp.zeros(batch, jnp.float32), obs, ended, ~ended)

    @property
    def state(self) -> Any:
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

    total: Any
    count: Any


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

    def init(self, key: Array, spec: Spec) -> Any:
        """Return the learner's first state."""

    def act(
        self, state: Any, memory: Any, obs: Any, noise: Any, clock: Clock
    ) -> tuple[Array, Any, Any]:
        """Return actions, the next memory, and extras for `update`. `obs` is [num_envs, ...]."""

    def update(
        self, state: Any, batch: Transition, noise: Any, clock: Clock
    ) -> tuple[Any, Metrics]:
        """Return the state after learning from one rollout, and scalar metrics."""

    def policy(self, state: Any) -> Any:
        """Return what has been learned, as a `Policy`."""


class Environment(struct.PyTreeNode):
    """A task, as a pytree whose leaves are its float parameters. It never resets by itself."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def spec(self) -> Spec:
        raise NotImplementedError

    @property
    def params(self) -> dict[str, Any]:
        """The keywords that `with_params` takes, and their present values."""
        raise NotImplementedError

    @property
    def default_params(self) -> dict[str, Any]:
        """Defaults that an upgrade may change. A stored run that took one keeps its own."""
        return {}

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The keywords with which `make(name)` builds this again. None for a user's own task."""
        return None

    @property
    def solved_return(self) -> float | None:
        """The mean evaluation return that counts as solved, where the task has one."""
        return None

    @property
    def max_steps_in_episode(self) -> int:
        return self.spec.max_steps_in_episode

    def with_params(self, **params: Any) -> Self:
        """Return a copy with some parameters changed. Floats may be traced."""
        raise NotImplementedError

    def reset(self, key: Array) -> tuple[Any, Any]:
        """Return the state and the observation that a new episode starts with."""
        raise NotImplementedError

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Outcome]:
        """Return the next state and the outcome."""
        raise NotImplementedError

    def noise(self, key: Array, shape: tuple[int, ...]) -> Any:
        """Return what the loop passes to an array of steps: by default, a key for each.

        A task may draw its random numbers here instead, which is faster. Its `step` then gets one
        of those from the loop and a key from anyone else, and `noise_of` makes the two alike.
        """
        return jax.random.split(key, shape)

    def noise_of(self, key: Any) -> Any:
        """Return one element of `noise`, given a key or such an element."""
        is_key = hasattr(key, "dtype") and (trees.is_key(key) or key.dtype == jnp.uint32)
        return self.noise(key, ()) if is_key else key

    def step_or_restart(
        self, state: Any, action: Array, key: Array, start: tuple[Any, Any]
    ) -> tuple[tuple[Any, Any], Outcome]:
        """Return the state and observation to go on from, which after an ending are `start`."""
        state, outcome = self.step(state, action, key)
        ended = jnp.asarray(outcome.terminated | outcome.truncated)
        return trees.select(ended, start, (state, outcome.obs)), outcome
