"""Stepping an agent's environments, resetting them, and counting their episodes."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.core import trees
from jaxrl.core.protocols import Algorithm, Clock, Environment, Mean, Metrics, Outcome, Transition

# A start that is larger than this is computed at the step that may need it, not in advance.
_MAX_START_BYTES = 256


class Episodes(NamedTuple):
    """The episodes under way, one in each environment."""

    env_state: Any
    obs: Any
    memory: Any
    returns: Array
    lengths: Array
    rounding: Array | None  # What `returns` has lost to it, where episodes are long.

    def after(self, env_state: Any, outcome: Outcome, memory: Any) -> Self:
        returns, rounding = ops.kahan_add(self.returns, outcome.reward, self.rounding)
        return type(self)(env_state, outcome.obs, memory, returns, self.lengths + 1, rounding)


def begin(env: Environment, keys: Array, memory: Any) -> Episodes:
    """Return a new episode for each key."""
    env_state, obs = jax.vmap(env.reset)(keys)
    zeros = jnp.zeros(len(keys), "float32")
    rounding = zeros if env.max_steps_in_episode > ops.LONG_SUM else None
    return Episodes(env_state, obs, memory, zeros, zeros.astype("int32"), rounding)


def draw(env: Environment, key: Array, shape: tuple[int, int, int]) -> tuple[Any, Any]:
    """Return each step's noise, and the start that follows it if it ends its episode."""
    step_key, reset_key = jax.random.split(key)
    starts: Any = jax.random.split(reset_key, shape)
    if trees.count_bytes(jax.eval_shape(env.reset, key)) <= _MAX_START_BYTES:
        starts = jax.vmap(jax.vmap(jax.vmap(env.reset)))(starts)
    return env.noise(step_key, shape), starts


def collect(
    algo: Algorithm, env: Environment, state: Any, episodes: Episodes, noise: Any, clock: Clock
) -> tuple[Episodes, Transition, Metrics]:
    """Return the episodes `num_steps` later, the transitions, and the ended episodes' metrics."""

    def step(episodes: Episodes, noise: Any) -> tuple[Episodes, Any]:
        action_noise, (env_noise, start) = noise
        action, memory, extras = algo.act(state, episodes.memory, episodes.obs, action_noise, clock)
        start = start if isinstance(start, tuple) else jax.vmap(env.reset)(start)
        (env_state, obs), outcome = jax.vmap(env.step_or_restart)(
            episodes.env_state, action, env_noise, start
        )
        ends = outcome.terminated, outcome.truncated
        transition = Transition(episodes.obs, action, outcome.reward, outcome.obs, *ends, extras)
        after = episodes.after(None, outcome._replace(obs=None), memory)
        episodes = trees.select(transition.ended, jax.tree.map(jnp.zeros_like, after), after)
        episodes = episodes._replace(env_state=env_state, obs=obs)
        return episodes, (transition, after.returns, after.lengths)

    episodes, (batch, returns, lengths) = jax.lax.scan(step, episodes, noise)
    count = batch.ended.sum()
    return (
        episodes,
        batch,
        {
            "episode_return": Mean(returns.sum(where=batch.ended), count),
            "episode_length": Mean(lengths.astype(jnp.float32).sum(where=batch.ended), count),
        },
    )
