"""The wrappers that `make` applies: a time limit, and frame stacking."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.environment import Environment, Outcome, Wrapper
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Box, Masked, Spec, split_mask
from jaxrl.core.types import EnvState, Keywords, Noise, Observation, PyTree


class TimeLimit(Wrapper):
    """Truncates an episode after `max_steps` steps. Its state is `env`'s and the steps so far.

    With `finite_horizon` the limit is part of the task, so a truncation is also a termination.
    """

    max_steps: int = struct.field(pytree_node=False)
    finite_horizon: bool = struct.field(pytree_node=False, default=False)

    @property
    def spec(self) -> Spec:
        inner = self.env.spec
        return inner.replace(max_steps_in_episode=min(self.max_steps, inner.max_steps_in_episode))

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        state, obs = self.env.reset(key)
        return (state, jnp.int32(0)), obs

    def step(self, state: EnvState, action: Array, key: Noise) -> tuple[EnvState, Outcome]:
        (inner, outcome), time = self.env.step(state[0], action, key), state[1] + 1
        truncated = outcome.truncated | (time >= self.max_steps)
        terminated = outcome.terminated | truncated if self.finite_horizon else outcome.terminated
        return (inner, time), outcome._replace(terminated=terminated, truncated=truncated)

    def noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.noise(key, shape)


class FrameStack(Wrapper):
    """Shows the latest `frames` observations, joined along the last axis with the oldest first.

    A new episode repeats its first observation. The task itself stays the same, so this keeps its
    `recipe` and `solved_return`.
    """

    frames: int = struct.field(pytree_node=False)

    @classmethod
    def create(cls, env: Environment, frames: int) -> Self:
        if not isinstance(env.spec.observation_space, Box):
            raise JaxrlError(f"frame_stack needs one array, not {env.spec.observation_space}.")
        return cls(env, values.whole("frame_stack", frames, 1, 1024))

    @property
    def spec(self) -> Spec:
        (*rest, channels), inner = self._frame_shape, self.env.spec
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

    def noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.noise(key, shape)

    @property
    def params(self) -> Keywords:
        return self.env.params | {"frame_stack": self.frames}

    def with_params(self, **params: PyTree) -> Environment:  # type: ignore[override]
        frames = values.whole("frame_stack", params.pop("frame_stack", self.frames))
        env = self.env.with_params(**params)
        return env if frames == 1 else self.create(env, frames)

    @property
    def recipe(self) -> Keywords | None:
        return self.env.recipe and self.env.recipe | {"frame_stack": self.frames}

    @property
    def solved_return(self) -> float | None:
        return self.env.solved_return

    def _frame_of(self, obs: Observation) -> Array:
        return split_mask(obs)[0].reshape(self._frame_shape)

    @property
    def _frame_shape(self) -> tuple[int, ...]:
        shape = getattr(self.env.spec.observation_space, "shape", ())
        return (*shape, 1) if len(shape) in (0, 2) else shape  # A plane gains a channel axis.


def _in_place_of(obs: Observation, stack: Array) -> Observation:
    return obs._replace(obs=stack) if isinstance(obs, Masked) else stack
