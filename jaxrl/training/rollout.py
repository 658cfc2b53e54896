"""Collecting a rollout, and counting the returns and lengths of its episodes."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.core import trees
from jaxrl.core.environment import Environment, Outcome
from jaxrl.core.protocols import Algorithm, Clock, Mean, Metrics, Transition
from jaxrl.core.types import AgentState, EnvState, Noise, Observation, PyTree
from jaxrl.training.vector_env import vectorize


class Episodes(NamedTuple):
    """The episodes under way, one in each environment."""

    env_state: EnvState
    obs: Observation
    memory: PyTree
    returns: Array
    lengths: Array
    rounding: Array | None  # Kahan compensation for `returns`, where episodes are long.

    def after(self, env_state: EnvState, outcome: Outcome, memory: PyTree) -> Self:
        returns, rounding = ops.kahan_add(self.returns, outcome.reward, self.rounding)
        return type(self)(env_state, outcome.obs, memory, returns, self.lengths + 1, rounding)


def begin(env: Environment, keys: Array, memory: PyTree, *, autoreset: bool) -> Episodes:
    """Return a new episode for each key."""
    env_state, obs = vectorize(env, autoreset=autoreset).reset(keys)
    zeros = jnp.zeros(len(keys), "float32")
    rounding = zeros if env.max_steps_in_episode > ops.LONG_SUM else None
    return Episodes(env_state, obs, memory, zeros, zeros.astype("int32"), rounding)


def collect(
    algo: Algorithm,
    env: Environment,
    state: AgentState,
    episodes: Episodes,
    noise: Noise,
    clock: Clock,
) -> tuple[Episodes, Transition, Metrics]:
    """Return the episodes `num_steps` later, the transitions, and the ended episodes' metrics."""
    envs = vectorize(env, autoreset=True)

    def step(episodes: Episodes, noise: Noise) -> tuple[Episodes, PyTree]:
        action_noise, env_noise = noise
        action, memory, extras = algo.act(state, episodes.memory, episodes.obs, action_noise, clock)
        env_state, obs, outcome = envs.step(episodes.env_state, action, env_noise)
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
