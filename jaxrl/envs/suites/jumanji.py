"""Jumanji's environments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.spaces import Box, Discrete, MultiDiscrete
from jaxrl.envs.suites.task import Limit, Step, Task


class Jumanji(Task):
    """Most of Jumanji reports its time limit as a termination, so its own is set one step later.

    Its observations hold an `action_mask`. Rewards for a team of agents are added up.
    """

    suite, module = "jumanji", "jumanji"

    @classmethod
    def names(cls) -> list[str]:
        return sorted(cls.library().registered_environments())

    def build(self, name: str) -> tuple[Any, int]:
        self._make = functools.partial(self.library().make, name, **self.options)
        self._limited = functools.cache(self._with_limit)
        env = self._make()
        return env, getattr(env, "time_limit", 10_000)  # Those with no limit end by themselves.

    def action_space(self, params: Limit) -> Any:
        space = self.inner.action_spec
        if jnp.issubdtype(space.dtype, jnp.floating):
            return Box(space.shape, low=space.minimum, high=space.maximum)
        if hasattr(space, "num_values"):
            sizes = np.asarray(space.num_values).tolist()
        else:  # Its declared maximum is one too many, so the mask is asked.
            *_, options = self.inner.observation_spec.action_mask.shape
            sizes = [options] * space.shape[0]
        return MultiDiscrete(tuple(sizes)) if space.shape else Discrete(sizes)

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        state, moment = self._limited(limit).reset(key)
        return state, _as_numbers(moment.observation)

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        state, moment = self._limited(limit).step(jax.tree.map(lambda x: x, state), action)
        terminated = moment.last() & (moment.discount == 0).all()
        return (
            state,
            _as_numbers(moment.observation),
            moment.reward.sum(),
            terminated,
            moment.last() & ~terminated,
        )

    def _with_limit(self, limit: int) -> Any:
        if not hasattr(self.inner, "time_limit"):
            return self.inner
        limit += "SearchAndRescue" not in self.name  # Its rewards fade towards the horizon.
        with jax.ensure_compile_time_eval():
            return self._make(time_limit=limit)


def _as_numbers(obs: Any) -> Any:
    """Bytes here are symbols, which must not pass for pixels."""
    return jax.tree.map(lambda x: x.astype("int32") if jnp.result_type(x) == "uint8" else x, obs)
