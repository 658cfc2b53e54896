"""Jumanji's environments."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.environment import Outcome
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space
from jaxrl.core.types import EnvState, Keywords, Observation
from jaxrl.envs.adapters.suite import Native, SuiteEnv
from jaxrl.envs.task import LIMIT


class Jumanji(SuiteEnv):
    """Most of Jumanji reports its time limit as a termination, so its own is set one step later.

    Its observations hold an `action_mask`. Rewards for a team of agents are added up.
    """

    suite, module = "jumanji", "jumanji"

    @classmethod
    def names(cls) -> list[str]:
        return sorted(cls.library().registered_environments())

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        env = cls.library().make(task, **options)
        # Those with no limit end by themselves.
        return Native(env, options, {LIMIT: getattr(env, "time_limit", 10_000)})

    @property
    def action_space(self) -> Space:
        space = self.native.env.action_spec
        if jnp.issubdtype(space.dtype, jnp.floating):
            return Box(space.shape, low=space.minimum, high=space.maximum)
        if hasattr(space, "num_values"):
            sizes = np.asarray(space.num_values).tolist()
        else:  # Its declared maximum is one too many, so the mask gives the number.
            *_, options = self.native.env.observation_spec.action_mask.shape
            sizes = [options] * space.shape[0]
        return MultiDiscrete(tuple(sizes)) if space.shape else Discrete(sizes)

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        state, timestep = _with_limit(self).reset(key)
        return state, _as_numbers(timestep.observation)

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        state, timestep = _with_limit(self).step(jax.tree.map(lambda x: x, state), action)
        terminated = timestep.last() & (timestep.discount == 0).all()
        obs, truncated = _as_numbers(timestep.observation), timestep.last() & ~terminated
        return state, Outcome(obs, timestep.reward.sum(), terminated, truncated, timestep.extras)

    def render(self, state: EnvState) -> np.ndarray | None:
        """Jumanji's viewers draw in a window, so a copy is made that returns the pixels."""
        env, viewer_class = copy.copy(self.native.env), self.library().viewer.MatplotlibViewer
        for name, part in list(vars(env).items()):
            if isinstance(part, viewer_class):
                vars(env)[name] = viewer = copy.copy(part)
                frames: list[np.ndarray] = []
                viewer._display = lambda fig, v=viewer, to=frames: to.append(
                    v._display_rgb_array(fig)
                )
                viewer.figure_size = 5, 5
                env.render(jax.tree.map(jnp.asarray, state))
                viewer.close()
                return frames[0]
        return None

    @property
    def render_fps(self) -> float:
        return 5


@functools.lru_cache(256)
def _with_limit(env: Jumanji) -> Any:
    """Return Jumanji's own object, built for the present time limit."""
    if not hasattr(env.native.env, "time_limit"):
        return env.native.env
    # SearchAndRescue's rewards fade towards its limit, which must therefore stay as it is.
    limit = env.params[LIMIT] + (0 if "SearchAndRescue" in env.task else 1)
    with jax.ensure_compile_time_eval():
        return env.library().make(env.task, **env.native.options | {"time_limit": limit})


def _as_numbers(obs: Observation) -> Observation:
    """Bytes here are symbols, and a network would take them for pixels."""
    return jax.tree.map(lambda x: x.astype("int32") if jnp.result_type(x) == "uint8" else x, obs)
