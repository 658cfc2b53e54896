"""Collecting a rollout, and counting the returns and lengths of its episodes."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.core import trees
from jaxrl.core.environment import NEXT_EPISODE, Environment, Outcome
from jaxrl.core.protocols import Mean, Metrics, Transition
from jaxrl.core.types import EnvState, Noise, Observation, PyTree
from jaxrl.ops import loops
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
    act: Callable[[PyTree, Observation, Noise], tuple[Array, PyTree, PyTree]],
    env: Environment,
    episodes: Episodes,
    noise: Noise,
) -> tuple[Episodes, Transition, dict[str, Array], Metrics]:
    """Step a batch of environments once for each row of `noise`, with `act(memory, obs, noise)`.

    Return the episodes after that, the transitions, the numbers in their `info`, and the metrics of
    the episodes that ended.
    """
    envs = vectorize(env, autoreset=True)

    def step(episodes: Episodes, noise: Noise) -> tuple[Episodes, PyTree]:
        action_noise, env_noise = noise
        action, memory, extras = act(episodes.memory, episodes.obs, action_noise)
        env_state, obs, outcome = envs.step(episodes.env_state, action, env_noise)
        ends = outcome.terminated, outcome.truncated
        transition = Transition(episodes.obs, action, outcome.reward, outcome.obs, *ends, extras)
        after = episodes.after(None, outcome._replace(obs=None), memory)
        episodes = trees.select(transition.ended, jax.tree.map(jnp.zeros_like, after), after)
        episodes = episodes._replace(env_state=env_state, obs=obs)
        return episodes, (transition, info_numbers(outcome), after.returns, after.lengths)

    episodes, (batch, info, returns, lengths) = loops.scan(step, episodes, noise)
    count = batch.ended.sum()
    ended = {
        "episode_return": Mean(returns.sum(where=batch.ended), count),
        "episode_length": Mean(lengths.astype(jnp.float32).sum(where=batch.ended), count),
    }
    return episodes, batch, info, ended


def info_numbers(outcomes: Outcome) -> dict[str, Array]:
    """Return each entry of a batch's `info` that is one number a step. Nested names get a slash."""
    info = {name: entry for name, entry in outcomes.info.items() if name != NEXT_EPISODE}
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): x.astype(jnp.float32).ravel()
        for path, x in jax.tree.leaves_with_path(info)
        if x.size == outcomes.reward.size and not trees.is_key(x)
    }


def finite_mean(x: Array, where: Array | bool = True) -> Mean:
    """Return each number with a count of 1, or with 0 if it is NaN or infinite or not wanted."""
    counts = jnp.isfinite(x) & where
    return Mean(jnp.where(counts, x, 0), counts.astype(jnp.float32))


def info_metrics(info: dict[str, Array], ended: Array) -> dict[str, Mean]:
    """Return each number's mean over a rollout's steps, and over the last steps of its episodes."""
    means = {f"info/{name}": finite_mean(x) for name, x in info.items()}
    means |= {f"final_info/{name}": finite_mean(x, ended) for name, x in info.items()}
    return jax.tree.map(jnp.sum, means)
