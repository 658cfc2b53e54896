"""Brax's environments."""

import warnings
from typing import Any

import jax
from jax import Array

from jaxrl.core.spaces import Box
from jaxrl.envs.suites.task import Limit, Step, Task


class Brax(Task):
    """A bare Brax environment has no time limit, so its `done` is always a termination."""

    suite, module = "brax", "brax.envs"

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.library()._envs)

    def build(self, name: str) -> tuple[Any, int]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # That Brax now recommends MJX.
            return self.library().get_environment(name, **self.options), 1000

    def action_space(self, params: Limit) -> Box:
        return Box((self.inner.action_size,), low=-1.0, high=1.0)

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        state = self.inner.reset(key)
        return state, state.obs

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        state = self.inner.step(jax.tree.map(lambda x: x, state), action)  # It edits its dicts.
        return state, state.obs, state.reward, state.done, False
