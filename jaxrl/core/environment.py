"""What an environment is, and how one wraps another."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core import trees
from jaxrl.core.errors import unknown
from jaxrl.core.spaces import Spec
from jaxrl.core.types import EnvState, Keywords, Noise, Observation, PyTree

# In `info`, from an environment that carries something from one episode to the next, such as
# running statistics: whether this step began another episode, and its state and observation.
NEXT_EPISODE = "next_episode"


class Outcome(NamedTuple):
    """What one step of an environment gives. `obs` is from before any reset."""

    obs: Observation
    reward: Array
    terminated: Array  # The task ended: nothing follows, so nothing is bootstrapped.
    truncated: Array  # Time ran out: the episode stops, but its future still has a value.
    info: dict[str, PyTree] = {}  # Any other arrays, by name.  # noqa: RUF012


class Environment(struct.PyTreeNode):
    """A task, as a pytree whose leaves are its float parameters. It never resets by itself.

    A subclass defines `spec`, `reset` and `step`.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def spec(self) -> Spec:
        raise NotImplementedError

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        """Return the state and the observation that a new episode starts with."""
        raise NotImplementedError

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        """Return the next state and the outcome."""
        raise NotImplementedError

    @property
    def params(self) -> Keywords:
        """The keywords that `with_params` takes, and their present values."""
        return {}

    def with_params(self, **params: PyTree) -> Self:
        """Return a copy with some parameters changed. Floats may be traced."""
        for name in params:
            raise unknown(f"{self.name} parameter", name, self.params)
        return self

    @property
    def default_params(self) -> Keywords:
        """Defaults that an upgrade may change. A stored run that took one keeps its own."""
        return {}

    @property
    def recipe(self) -> Keywords | None:
        """The keywords with which `make(name)` builds this again. None for a user's own task."""
        return None

    @property
    def solved_return(self) -> float | None:
        """The mean evaluation return that counts as solved, where the task has one."""
        return None

    @property
    def max_steps_in_episode(self) -> int:
        return self.spec.max_steps_in_episode

    @property
    def unwrapped(self) -> "Environment":
        """The task inside any wrappers, as `make` builds it: with its own time limit."""
        return self

    def noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        """Return what the loop passes to an array of steps: by default, a key for each.

        A task may draw its random numbers here instead, which is faster. Its `step` then gets one
        of those from the loop and a key from anyone else, and `noise_of` turns either into one.
        """
        return jax.random.split(key, shape)

    def noise_of(self, key: Noise) -> Noise:
        """Return one element of `noise`, given a key or such an element."""
        is_key = hasattr(key, "dtype") and (trees.is_key(key) or key.dtype == jnp.uint32)
        return self.noise(key, ()) if is_key else key


class Wrapper(Environment):
    """Forwards the spaces, parameters, `reset` and `step` of `env`. A subclass overrides some.

    A wrapper changes the task, so it inherits neither `solved_return` nor `recipe`.

    >>> import jaxrl
    >>> class Shaped(Wrapper):
    ...     def step(self, state, action, key):
    ...         state, outcome = self.env.step(state, action, key)
    ...         return state, outcome._replace(reward=outcome.reward + 1)
    >>> env, key = Shaped(jaxrl.make("Maze")), jax.random.key(0)
    >>> float(env.step(env.reset(key)[0], 1, key)[1].reward), env.unwrapped.solved_return
    (0.0, -16.0)
    """

    env: Environment

    @property
    def name(self) -> str:
        return self.env.name

    @property
    def spec(self) -> Spec:
        return self.env.spec

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        return self.env.reset(key)

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        return self.env.step(state, action, key)

    @property
    def params(self) -> Keywords:
        return self.env.params

    def with_params(self, **params: PyTree) -> Self:
        return self.replace(env=self.env.with_params(**params))

    @property
    def default_params(self) -> Keywords:
        return self.env.default_params

    @property
    def unwrapped(self) -> Environment:
        return self.env.unwrapped
