"""Showing an agent its latest few observations, so that it can see motion."""

from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core import trees, values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Environment, Outcome
from jaxrl.core.spaces import Box, Masked, Spec, split_mask


class FrameStack(Environment):
    """Frames are joined along the last axis, oldest first. A new episode repeats its first."""

    env: Environment
    frames: int = struct.field(pytree_node=False)

    @classmethod
    def create(cls, env: Environment, frames: int) -> Self:
        if not isinstance(env.spec.observation_space, Box):
            raise JaxrlError(f"frame_stack needs one array, not {env.spec.observation_space}.")
        return cls(env, values.whole("frame_stack", frames, 1, 1024))

    @property
    def name(self) -> str:
        return self.env.name

    @property
    def spec(self) -> Spec:
        *rest, channels = self._frame_shape
        space = self._frame.replace(shape=(*rest, channels * self.frames))
        return self.env.spec.replace(observation_space=space)

    @property
    def params(self) -> dict[str, Any]:
        return self.env.params | {"frame_stack": self.frames}

    @property
    def default_params(self) -> dict[str, Any]:
        return self.env.default_params

    @property
    def recipe(self) -> dict[str, Any] | None:
        return self.env.recipe and self.env.recipe | {"frame_stack": self.frames}

    @property
    def solved_return(self) -> float | None:
        return self.env.solved_return

    def with_params(self, **params: Any) -> Any:
        frames = values.whole("frame_stack", params.pop("frame_stack", self.frames))
        env = self.env.with_params(**params)
        return env if frames == 1 else self.create(env, frames)

    def reset(self, key: Array) -> tuple[Any, Array]:
        return self._begun(*self.env.reset(key))

    def noise(self, key: Array, shape: tuple[int, ...]) -> Any:
        return self.env.noise(key, shape)

    def step(self, state: Any, action: Array, key: Any) -> tuple[Any, Outcome]:
        return self._pushed(state[1], *self.env.step(state[0], action, key))

    def step_or_restart(
        self, state: Any, action: Array, key: Any, start: tuple[Any, Any]
    ) -> tuple[tuple[Any, Any], Outcome]:
        (first_state, stack), obs = start
        frame = stack[..., : self._frame_shape[-1]].reshape(self._frame.shape)
        first = first_state, _in_place_of(obs, frame)
        after, outcome = self.env.step_or_restart(state[0], action, key, first)
        state, outcome = self._pushed(state[1], after[0], outcome)
        ended = jnp.asarray(outcome.terminated | outcome.truncated)
        return trees.select(ended, self._begun(*after), (state, outcome.obs)), outcome

    def _begun(self, state: Any, obs: Any) -> tuple[Any, Any]:
        stack = jnp.tile(split_mask(obs)[0].reshape(self._frame_shape), self.frames)
        return (state, stack), _in_place_of(obs, stack)

    def _pushed(self, stack: Array, state: Any, outcome: Outcome) -> tuple[Any, Outcome]:
        frame = split_mask(outcome.obs)[0].reshape(self._frame_shape)
        stack = jnp.concatenate([stack[..., frame.shape[-1] :], frame], -1)
        return (state, stack), outcome._replace(obs=_in_place_of(outcome.obs, stack))

    @property
    def _frame(self) -> Any:
        return self.env.spec.observation_space

    @property
    def _frame_shape(self) -> tuple[int, ...]:
        shape = self._frame.shape
        return (*shape, 1) if len(shape) in (0, 2) else shape  # A plane gains a channel axis.


def _in_place_of(obs: Any, stack: Array) -> Any:
    return obs._replace(obs=stack) if isinstance(obs, Masked) else stack
