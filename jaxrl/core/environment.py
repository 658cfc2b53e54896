"""What an environment is, and how one wraps another."""

import dataclasses
import inspect
import math
import numbers
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import trees, values
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.settings import check_overrides, is_static
from jaxrl.core.spaces import NO_TIME_LIMIT, Spec
from jaxrl.core.types import EnvState, Keywords, Noise, Observation, PyTree

# In `info`, from an environment that carries something from one episode to the next, such as
# running statistics: whether this step began another episode, and its state and observation.
NEXT_EPISODE = "next_episode"
_RESERVED = "reset", "step", "render", "replace", "params", "with_params", "recipe", "unwrapped"


def is_users_layer(env: "Environment | type") -> bool:
    return not env.__module__.startswith("jaxrl.")


class Outcome(NamedTuple):
    """What one step of an environment gives. `obs` is from before any reset."""

    obs: Observation
    reward: Array
    terminated: Array  # The task ended: nothing follows, so nothing is bootstrapped.
    truncated: Array  # Time ran out: the episode stops, but its future still has a value.
    info: dict[str, PyTree] = {}  # Any other arrays, by name.


class Environment(struct.PyTreeNode):
    """A task, as a pytree whose leaves are its float parameters. It never resets by itself.

    A subclass defines `spec`, `reset` and `step`. Its fields that are numbers are its parameters.
    Training and evaluation truncate episodes at `spec.max_steps_in_episode`.
    """

    def __init_subclass__(cls, **options: PyTree) -> None:
        """Make ints, flags, text and functions static, so that they can fix shapes and branches."""
        check_overrides(cls)
        for name, kind in inspect.get_annotations(cls).items():
            if name in _RESERVED and is_users_layer(cls):
                raise JaxrlError(
                    f"Every environment has a `{name}`. Rename {cls.__name__}'s field."
                )
            default = vars(cls).get(name, dataclasses.MISSING)
            is_fixed = kind in ("int", "bool", "str") or is_static(kind)
            if is_fixed and not isinstance(default, dataclasses.Field):
                setattr(cls, name, struct.field(pytree_node=False, default=default))
        super().__init_subclass__(**options)

    @property
    def name(self) -> str:
        """What results and reports call it."""
        return type(self).__name__

    @property
    def spec(self) -> Spec:
        """Its spaces and its time limit."""
        raise NotImplementedError

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        """Return the state and the observation that a new episode starts with."""
        raise NotImplementedError

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        """Return the next state and the outcome."""
        raise NotImplementedError

    def render(self, state: EnvState) -> np.ndarray | None:
        """Return a state as an image, [height, width, 3], or None if it cannot be drawn.

        It is called on the host, with NumPy arrays, so it may use any library.
        """
        return None

    @property
    def render_fps(self) -> float:
        """The steps that an animation shows in a second."""
        return 10

    @property
    def params(self) -> Keywords:
        """The keywords that `with_params` takes, and their present values."""
        return _own_params(self)

    def with_params(self, **params: PyTree) -> Self:
        """Return a copy with some parameters changed. Floats may be traced."""
        current = _own_params(self)
        for name, value in params.items():
            if name not in current:
                raise unknown(f"{self.name} parameter", name, self.params)
            is_leaf = self.__dataclass_fields__[name].metadata.get("pytree_node", True)
            if isinstance(current[name], bool):
                params[name] = values.flag(name, value)
            elif isinstance(current[name], int) or (trees.is_traced(value) and not is_leaf):
                params[name] = values.whole(name, value, -math.inf)
            else:
                params[name] = values.scalar(name, value)
        return self.replace(**params) if params else self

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

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        """Return what the loop passes to an array of steps: by default, a key for each.

        A task may draw its random numbers here instead, which is faster. Its `step` then gets one
        of those from the loop and a key from anyone else, and `noise_of` turns either into one.
        """
        return jax.random.split(key, shape)

    def noise_of(self, key: Noise) -> Noise:
        """Return one element of `step_noise`, given a key or such an element."""
        is_key = hasattr(key, "dtype") and (trees.is_key(key) or key.dtype == jnp.uint32)
        return self.step_noise(key, ()) if is_key else key


class Wrapper(Environment):
    """Forwards the spaces, parameters, `reset` and `step` of `env`. A subclass overrides some.

    A wrapper changes the task, so it inherits neither `solved_return` nor `recipe`. Its own fields
    that are numbers are further parameters.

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

    def render(self, state: EnvState) -> np.ndarray | None:
        return self.env.render(inner_state(self.env, state))

    @property
    def render_fps(self) -> float:
        return self.env.render_fps

    @property
    def params(self) -> Keywords:
        return self.env.params | _own_params(self)

    def with_params(self, **params: PyTree) -> Self:
        own = {name: params.pop(name) for name in _own_params(self) if name in params}
        for name in params.keys() - self.env.params.keys():
            if self.env.recipe is None or _own_params(self):  # Else the task has the best hint.
                raise unknown(f"{self.name} parameter", name, self.params)
        return Environment.with_params(self, **own).replace(env=self.env.with_params(**params))

    @property
    def default_params(self) -> Keywords:
        return self.env.default_params

    @property
    def unwrapped(self) -> Environment:
        return self.env.unwrapped


class TimeLimit(Wrapper):
    """Truncates an episode after `max_steps` steps. Its state is `env`'s and the steps so far.

    With `finite_horizon` the limit is part of the task, so a truncation is also a termination. Any
    tighter limit of `env` still holds.
    """

    max_steps: int = struct.field(pytree_node=False)
    finite_horizon: bool = struct.field(pytree_node=False, default=False)
    keeps_observations = True

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "max_steps", values.whole("max_steps", self.max_steps, 1, 2**31 - 1)
        )

    @property
    def spec(self) -> Spec:
        inner = self.env.spec
        return inner.replace(max_steps_in_episode=min(self.max_steps, inner.max_steps_in_episode))

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        state, obs = self.env.reset(key)
        return (state, jnp.int32(0)), obs

    def step(self, state: EnvState, action: Array, key: Noise) -> tuple[EnvState, Outcome]:
        (inner, outcome), time = self.env.step(state[0], action, key), state[1] + 1
        truncated = jnp.logical_or(outcome.truncated, time >= self.max_steps)
        terminated = jnp.logical_or(outcome.terminated, truncated if self.finite_horizon else False)
        return (inner, time), outcome._replace(terminated=terminated, truncated=truncated)

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.step_noise(key, shape)


def layers(env: Environment) -> list[Environment]:
    """Return an environment and all that it wraps, from the outside in."""
    return [env, *layers(env.env)] if isinstance(env, Wrapper) else [env]


def with_time_limit(env: Environment) -> Environment:
    """Return an environment that truncates by itself, if a user's `spec` only states a limit."""

    def declares(layer: Environment) -> bool:
        inner = layer.env.max_steps_in_episode if isinstance(layer, Wrapper) else NO_TIME_LIMIT
        return is_users_layer(layer) and layer.max_steps_in_episode < inner

    return TimeLimit(env, env.max_steps_in_episode) if any(map(declares, layers(env))) else env


def inner_state(env: Environment, state: EnvState) -> EnvState:
    """Return `env`'s own state, from wherever in theirs the wrappers around it keep it."""
    return trees.find(state, like=jax.eval_shape(lambda: env.reset(jax.random.key(0))[0]))


def standard_outcome(outcome: Outcome) -> Outcome:
    """Return an outcome with one float32 as its reward, and one boolean for each ending."""
    obs, reward, terminated, truncated, info = Outcome(*outcome)
    terminated, truncated = (jnp.asarray(end, bool).reshape(()) for end in (terminated, truncated))
    reward = jnp.asarray(reward, jnp.float32).reshape(())
    return Outcome(obs, reward, terminated, truncated, numeric_info(info))


def numeric_info(info: object) -> dict[str, PyTree]:
    """Return the entries of an environment's `info` that can pass through `jit`."""
    numeric = numbers.Number | np.bool_ | np.ndarray | Array
    return {
        name: entry
        for name, entry in (info.items() if isinstance(info, dict) else ())
        if isinstance(name, str) and all(isinstance(x, numeric) for x in jax.tree.leaves(entry))
    }


def _own_params(env: Environment) -> Keywords:
    """Return the fields that hold one number. An int in a field declared `float` is a float."""
    params = {}
    for field in dataclasses.fields(env):
        value = getattr(env, field.name)
        if isinstance(value, numbers.Real | np.ndarray | Array) and not getattr(value, "ndim", 0):
            is_float = field.type in (float, "float") and isinstance(value, int)
            params[field.name] = float(value) if is_float else value
    return params
