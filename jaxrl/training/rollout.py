"""Stepping an agent's environments, resetting them, and counting their episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.protocols import Algorithm, Clock, Environment, Mean, Metrics, Transition

# A start that is larger than this is computed at the step that may need it, not in advance.
_MAX_START_BYTES = 256


class Episodes(NamedTuple):
    """The episodes under way, one in each environment."""

    env_state: Any
    obs: Any
    memory: Any
    returns: Array
    lengths: Array


def begin(env: Environment, keys: Array, memory: Any) -> Episodes:
    """Return a new episode for each key."""
    env_state, obs = jax.vmap(env.reset)(keys)
    count = len(keys)
    return Episodes(env_state, obs, memory, jnp.zeros(count, "float32"), jnp.zeros(count, "int32"))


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
        env_state, (obs, reward, *ends) = jax.vmap(env.step)(episodes.env_state, action, env_noise)
        transition = Transition(episodes.obs, action, reward, obs, ends[0], ends[1], extras)
        after = Episodes(env_state, obs, memory, episodes.returns + reward, episodes.lengths + 1)

        env_state, obs = start if isinstance(start, tuple) else jax.vmap(env.reset)(start)
        blank = jax.tree.map(jnp.zeros_like, after)._replace(env_state=env_state, obs=obs)
        episodes = trees.select(transition.ended, blank, after)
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
