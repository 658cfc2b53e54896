"""MuJoCo Playground's environments, on MuJoCo's implementation in JAX."""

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

_SEEN_FROM_ABOVE = "Reacher", "PointMass", "Swimmer", "Fish"
_TRAVELLING = "Cheetah", "Hopper", "Humanoid", "Swimmer", "Walker", "Joystick"
_HALF_VIEW = {
    "Reacher": 0.4,
    "PointMass": 0.4,
    "Swimmer": 0.6,
    "Fish": 0.5,
    "Finger": 0.5,
    "Ball": 0.6,
    "Acrobot": 3.0,
    "Cartpole": 2.0,
}


class Playground(SuiteEnv):
    """Keywords override entries of a task's config. Its `done` is always a termination."""

    suite, module = "playground", "mujoco_playground"

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.library().registry.ALL_ENVS)

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        env = cls.library().registry.load(task, config_overrides={"impl": "jax"} | options)
        return Native(env, options, {LIMIT: env._config.episode_length})

    @property
    def action_space(self) -> Box:
        return Box((self.native.env.action_size,), low=-1.0, high=1.0)

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        state = self.native.env.reset(key)
        return state, _observed(state.obs)

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        state = self.native.env.step(jax.tree.map(lambda x: x, state), action)  # It edits dicts.
        obs = _observed(state.obs)
        return state, Outcome(obs, state.reward, state.done, jnp.bool_(False), state.metrics)

    def render(self, state: EnvState) -> np.ndarray:
        half = next((metres for name, metres in _HALF_VIEW.items() if name in self.task), 1.6)
        is_above, travels = (
            any(n in self.task for n in own) for own in (_SEEN_FROM_ABOVE, _TRAVELLING)
        )
        return draw_bodies(self.native.env.mj_model, state.data.qpos, half, is_above, travels)

    @property
    def render_fps(self) -> float:
        return 1 / float(self.native.env.dt)


def _observed(obs: Observation) -> Observation:
    """A robot's `privileged_state` is what no policy on that robot could sense."""
    return obs["state"] if isinstance(obs, dict) and "privileged_state" in obs else obs
