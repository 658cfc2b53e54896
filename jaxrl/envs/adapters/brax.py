"""Brax's environments."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.environment import Outcome
from jaxrl.core.spaces import Box
from jaxrl.core.types import EnvState, Keywords, Observation
from jaxrl.envs.adapters.bodies import draw_bodies
from jaxrl.envs.adapters.suite import Native, SuiteEnv
from jaxrl.envs.task import LIMIT

_SEEN_FROM_ABOVE = "reacher", "pusher", "swimmer"
_TRAVELLING = "ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "swimmer", "walker2d"
_HALF_VIEW = {"reacher": 0.42}  # In metres.


class Brax(SuiteEnv):
    """A bare Brax environment has no time limit, so its `done` is always a termination."""

    suite, module = "brax", "brax.envs"

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.library()._envs)

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # That Brax now recommends MJX.
            return Native(cls.library().get_environment(task, **options), options, {LIMIT: 1000})

    @property
    def action_space(self) -> Box:
        return Box((self.native.env.action_size,), low=-1.0, high=1.0)

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        state = self.native.env.reset(key)
        return state, state.obs

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        copy = jax.tree.map(lambda x: x, state)  # Brax edits the dicts of the state that it gets.
        state = self.native.env.step(copy, action)
        return state, Outcome(state.obs, state.reward, state.done, jnp.bool_(False), state.metrics)

    def render(self, state: EnvState) -> np.ndarray:
        model, is_above = self.native.env.sys.mj_model, self.task in _SEEN_FROM_ABOVE
        half, travels = _HALF_VIEW.get(self.task, 1.6), self.task in _TRAVELLING
        return draw_bodies(model, state.pipeline_state.q, half, is_above, travels)

    @property
    def render_fps(self) -> float:
        return 1 / float(self.native.env.dt)
