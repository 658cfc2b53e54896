"""Wrappers that change how a task is seen, paid or played."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, Outcome, Wrapper, standard_outcome, with_time_limit
from jaxrl.core.errors import JaxrlError, explained
from jaxrl.core.ranges import Range
from jaxrl.core.spaces import (
    NO_TIME_LIMIT,
    Box,
    Masked,
    ObservationSpace,
    Spec,
    cast_parts,
    space_of,
    split_mask,
)
from jaxrl.core.types import EnvState, Keywords, Noise, Observation, PyTree
from jaxrl.simulators.calls import map_handles


class FrameStack(Wrapper):
    """Shows the latest `frames` observations, joined along the last axis with the oldest first.

    A new episode repeats its first observation. The task itself stays the same, so this keeps its
    `recipe` and `solved_return`.
    """

    frames: int = struct.field(pytree_node=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", values.whole("frame_stack", self.frames, 1, 1024))

    @property
    def spec(self) -> Spec:
        (*rest, channels), inner = self._frame_shape, self.env.spec
        if not isinstance(inner.observation_space, Box):
            raise JaxrlError(f"frame_stack needs one array, not {inner.observation_space}.")
        space = inner.observation_space.replace(shape=(*rest, channels * self.frames))
        return inner.replace(observation_space=space)

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        state, obs = self.env.reset(key)
        stack = jnp.tile(self._frame_of(obs), self.frames)
        return (state, stack), _in_place_of(obs, stack)

    def step(self, state: EnvState, action: Array, key: Noise) -> tuple[EnvState, Outcome]:
        inner, outcome = self.env.step(state[0], action, key)
        frame = self._frame_of(outcome.obs)
        stack = jnp.concatenate([state[1][..., frame.shape[-1] :], frame], -1)
        return (inner, stack), outcome._replace(obs=_in_place_of(outcome.obs, stack))

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.step_noise(key, shape)

    @property
    def params(self) -> Keywords:
        return self.env.params | {"frame_stack": self.frames}

    def with_params(self, **params: PyTree) -> Environment:  # type: ignore[override]
        frames = values.whole("frame_stack", params.pop("frame_stack", self.frames))
        env = self.env.with_params(**params)
        return env if frames == 1 else self.replace(env=env, frames=frames)

    @property
    def recipe(self) -> Keywords | None:
        return self.env.recipe and self.env.recipe | {"frame_stack": self.frames}

    @property
    def solved_return(self) -> float | None:
        return self.env.solved_return

    @property
    def stacked_frames(self) -> tuple[int, int]:
        return self.frames, -1

    def _frame_of(self, obs: Observation) -> Array:
        return split_mask(obs)[0].reshape(self._frame_shape)

    @property
    def _frame_shape(self) -> tuple[int, ...]:
        shape = getattr(self.env.spec.observation_space, "shape", ())
        return (*shape, 1) if len(shape) in (0, 2) else shape  # A plane gains a channel axis.


class ActionRepeat(Wrapper):
    """Takes each action `repeat` times, or until the episode ends, and adds up the rewards.

    `info` is the last step's. Budgets, discounts and episode lengths count the repeats as one.
    Around a user's task that has a time limit, its state is that task's and the steps so far.
    """

    repeat: int = struct.field(pytree_node=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "repeat", values.whole("repeat", self.repeat, 1, 10_000))

    @property
    def spec(self) -> Spec:
        limit = self.env.max_steps_in_episode
        shorter = limit if limit >= NO_TIME_LIMIT else -(-limit // self.repeat)
        return self.env.spec.replace(max_steps_in_episode=shorter)

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        return with_time_limit(self.env).reset(key)

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        if self.params.get("episodic_life") is True:
            raise JaxrlError("ActionRepeat would hide lives from episodic_life. Raise frameskip.")

        @jax.jit  # So that it is traced once, for its shapes and for the loop.
        def step(state: EnvState, key: Array) -> tuple[EnvState, Outcome]:
            state, outcome = with_time_limit(self.env).step(state, action, key)
            return state, standard_outcome(outcome)

        def repeat(before: tuple[EnvState, Outcome], key: Array) -> tuple[PyTree, None]:
            ended = before[1].terminated | before[1].truncated
            state, outcome = step(map_handles(lambda own: own.only(~ended), before[0]), key)
            after = state, outcome._replace(reward=before[1].reward + outcome.reward)
            return trees.select(ended, before, after), None

        keys = jax.random.split(key, self.repeat)
        nothing = jax.tree.map(jnp.zeros_like, step.eval_shape(state, key)[1])
        return jax.lax.scan(repeat, (state, nothing), keys)[0]

    @property
    def render_fps(self) -> float:
        return self.env.render_fps / self.repeat


class MapReward(Wrapper):
    """Pays `function(reward)`. Scores are then in those units, unless `eval_env` is given."""

    function: Callable[[Array], Array] = struct.field(pytree_node=False)
    keeps_observations = True

    def step(self, state: EnvState, action: Array, key: Noise) -> tuple[EnvState, Outcome]:
        state, outcome = self.env.step(state, action, key)
        reward = self.function(standard_outcome(outcome).reward)
        return state, standard_outcome(outcome._replace(reward=reward))

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.step_noise(key, shape)


class MapObservation(Wrapper):
    """Shows `function(obs)`, which is an array or a dict or tuple of them. A mask is kept.

    The new space follows from the function's shapes. For a table, say which `Discrete` it is as
    `space`.
    """

    function: Callable[[Observation], Observation] = struct.field(pytree_node=False)
    space: ObservationSpace | None = struct.field(pytree_node=False, default=None)

    @property
    def spec(self) -> Spec:
        inner = self.env.spec
        if self.space is not None:
            return inner.replace(observation_space=self.space)
        with explained("MapObservation's function"):
            shapes = jax.eval_shape(lambda: self.function(split_mask(inner.blank_observation())[0]))
        return inner.replace(observation_space=space_of(shapes))

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        state, obs = self.env.reset(key)
        return state, self._mapped(obs)

    def step(self, state: EnvState, action: Array, key: Noise) -> tuple[EnvState, Outcome]:
        state, outcome = self.env.step(state, action, key)
        return state, outcome._replace(obs=self._mapped(outcome.obs))

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.step_noise(key, shape)

    def _mapped(self, obs: Observation) -> Observation:
        mapped = self.function(split_mask(obs)[0])
        return _in_place_of(obs, cast_parts(self.spec.observation_space, mapped))


class Randomize(Wrapper):
    """Draws some float parameters anew for each episode, each from a `Range` or a list of values.

    Its state is `env`'s and the values that were drawn. Agents do not observe them.

    Examples:
        >>> import jaxrl
        >>> env = Randomize(jaxrl.make("CartPole-v1"), gravity=jaxrl.Range(5, 15))
        >>> (_, drawn), _ = env.reset(jax.random.key(0))
        >>> bool(5 <= drawn["gravity"] <= 15)
        True
    """

    ranges: tuple[tuple[str, Range | tuple[float, ...]], ...] = struct.field(pytree_node=False)
    keeps_observations = True

    def __init__(self, env: Environment, ranges: PyTree = (), **named: Range | list[float]) -> None:
        checked = ((name, _checked_range(env, name, named[name])) for name in sorted(named))
        vars(self).update(env=env, ranges=(*ranges, *checked))

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        draw_key, reset_key = jax.random.split(key)
        uniforms, drawn = jax.random.uniform(draw_key, (len(self.ranges),), jnp.float32), {}
        for (name, options), uniform in zip(self.ranges, uniforms, strict=True):
            if isinstance(options, Range):
                drawn[name] = options.quantile(uniform)
            else:
                drawn[name] = jnp.asarray(options, "float32")[(len(options) * uniform).astype(int)]
        state, obs = self.env.with_params(**drawn).reset(reset_key)
        return (state, drawn), obs

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        inner, outcome = self.env.with_params(**state[1]).step(state[0], action, key)
        return (inner, state[1]), outcome

    def render(self, state: EnvState) -> np.ndarray | None:
        return self.env.with_params(**state[1]).render(state[0])

    @property
    def params(self) -> Keywords:
        return {n: value for n, value in self.env.params.items() if n not in dict(self.ranges)}

    def with_params(self, **params: PyTree) -> Self:
        for name in params.keys() & dict(self.ranges).keys():
            raise JaxrlError(f"{name} is drawn for each episode, so setting it has no effect.")
        return super().with_params(**params)


def _checked_range(env: Environment, name: str, given: object) -> Range | tuple[float, ...]:
    if isinstance(given, Range):
        options: Range | tuple[float, ...] = given.checked(name)
    elif isinstance(given, list) and given:
        options = tuple(values.scalar(name, value) for value in given)
    else:
        raise JaxrlError(f"{name} needs a jaxrl.Range or a list of values, not {given!r}.")
    if isinstance(env.params.get(name), int | str):
        raise JaxrlError(f"{name} is not a float, so it cannot change from episode to episode.")
    for end in options[:2] if isinstance(options, Range) else options:
        env.with_params(**{name: float(end)})
    return options


def _in_place_of(obs: Observation, new: Observation) -> Observation:
    return obs._replace(obs=new) if isinstance(obs, Masked) else new
