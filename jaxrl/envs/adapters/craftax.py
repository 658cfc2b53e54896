"""Craftax's environments."""

import functools
import importlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.environment import Outcome
from jaxrl.core.spaces import Discrete
from jaxrl.core.types import EnvState, Keywords, Observation, PyTree
from jaxrl.envs.adapters.suite import Native, SuiteEnv
from jaxrl.envs.task import LIMIT, MAX_TIME_LIMIT

_PIXELS_A_BLOCK = 64


class Craftax(SuiteEnv):
    """Keywords set its `EnvParams`. Its own time limit would pass for a death, and is lifted."""

    suite, module = "craftax", "craftax.craftax_env"

    @classmethod
    def names(cls) -> list[str]:
        cls.library()
        return [f"{game}{view}-v1" for game in ("Classic-", "") for view in ("Symbolic", "Pixels")]

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        env = cls.library().make_craftax_env_from_name(f"Craftax-{task}", auto_reset=False)
        limit = env.default_params.replace(**options).max_timesteps
        return Native(env, options, {LIMIT: limit})

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.native.env.num_actions)

    @property
    def _rules(self) -> PyTree:
        changed = self.native.options | {"max_timesteps": MAX_TIME_LIMIT + 1}
        return self.native.env.default_params.replace(**changed)

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        obs, state = self.native.env.reset_env(key, self._rules)
        return state, obs

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        obs, state, reward, done, _ = self.native.env.step_env(key, state, action, self._rules)
        # Its own `info` has achievements only at a death, and so none at the time limit.
        kinds = importlib.import_module(f"{self._package}.constants").Achievement
        info = {
            f"Achievements/{k.name.lower()}": 100.0 * state.achievements[k.value] for k in kinds
        }
        return state, Outcome(obs, reward, done, jnp.bool_(False), info)

    def render(self, state: EnvState) -> np.ndarray:
        return np.asarray(_renderer(self._package)(state)).astype(np.uint8)

    @property
    def _package(self) -> str:
        return "craftax.craftax_classic" if "Classic" in self.task else "craftax.craftax"


@functools.cache
def _renderer(package: str) -> Callable[[EnvState], Array]:
    renderer = importlib.import_module(f"{package}.renderer")
    return jax.jit(renderer.make_craftax_pixel_renderer(_PIXELS_A_BLOCK))
