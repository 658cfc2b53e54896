"""Scoring a policy on fresh episodes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, Outcome
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import NO_TIME_LIMIT
from jaxrl.core.tracing import jit_recent, usual_rules
from jaxrl.core.types import EnvState, Observation, PyTree
from jaxrl.policies import Policy, TablePolicy
from jaxrl.training import checks, rollout
from jaxrl.training.vector_env import vectorize

MAX_EPISODES = 10_000_000
ENDLESS_STEPS = 100_000  # Without a time limit, episodes are scored on this many steps.


class Evaluation(NamedTuple):
    returns: Array  # [episodes], undiscounted, in the environment's units.
    lengths: Array  # [episodes]


@usual_rules()
def evaluate(
    policy: Policy | Array,
    env: Environment,
    key: Array,
    episodes: int = 32,
    greedy: bool | None = None,
) -> Evaluation:
    """Return the outcome of `episodes` episodes, acting greedily or by sampling.

    Every episode runs to its own end, so short ones are not favoured. The function is pure.
    `policy` may also be a table of actions or of their probabilities, such as a planner's.
    By default a learned policy acts greedily, and a given table of probabilities is sampled.
    """
    policy, greedy = _checked(policy, env, key, greedy)
    return _evaluate(policy, env, key, values.whole("episodes", episodes, 1, MAX_EPISODES), greedy)


@usual_rules()
def play(
    policy: Policy | Array, env: Environment, key: Array, max_steps: int, greedy: bool | None = None
) -> tuple[EnvState, Observation, np.ndarray]:
    """Return one episode's states, observations and rewards, as NumPy arrays.

    The first two have a row more than the rewards, as they include the start.
    """
    policy, greedy = _checked(policy, env, key, greedy)
    reset_key, loop_key = jax.random.split(key)

    def step(episode: rollout.Episodes, time: Array) -> PyTree:
        after, outcome = _step(policy, env, episode, jax.random.fold_in(loop_key, time), greedy)
        return after, (after.env_state, outcome._replace(info={}))

    first = rollout.begin(
        env, jax.random.split(reset_key, 1), policy.blank_memory(1), autoreset=False
    )
    times = jnp.arange(min(max_steps, env.max_steps_in_episode))
    states, outcomes = trees.take(trees.to_host(jax.lax.scan(step, first, times)[1]), np.s_[:, 0])
    steps = np.append((outcomes.terminated | outcomes.truncated)[:-1], True).argmax() + 1
    later = trees.take((states, outcomes.obs), slice(steps))
    return *trees.concatenate([trees.to_host(first[:2]), later]), outcomes.reward[:steps]


def fresh_key(seed: ArrayLike, index: PyTree) -> Array:
    """Return a key for episodes that no run's training or evaluation has played."""
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), index), 3)[2]


def _checked(
    policy: object, env: Environment, key: Array, greedy: bool | None
) -> tuple[Policy, bool]:
    checks.check_environment(env)
    values.key(key)
    if isinstance(policy, list | np.ndarray | jax.Array):
        policy = TablePolicy.create(policy, env.spec)
    if not isinstance(policy, Policy):
        raise JaxrlError(f"Expected a Policy such as trained.policy, not {type(policy).__name__}.")
    policy.check_single()
    checks.check_fits("The policy", policy.spec, env)
    return policy, values.flag("greedy", policy.greedy_by_default if greedy is None else greedy)


def _step(
    policy: Policy, env: Environment, episodes: rollout.Episodes, key: Array, greedy: bool
) -> tuple[rollout.Episodes, Outcome]:
    action_key, env_key = jax.random.split(key)
    action, memory = policy.step(episodes.memory, episodes.obs, None if greedy else action_key)
    envs = vectorize(env, autoreset=False)
    noise = envs.noise(env_key, episodes.returns.shape)
    env_state, _, outcome = envs.step(episodes.env_state, action, noise)
    return episodes.after(env_state, outcome, memory), outcome


@functools.partial(jit_recent, static_argnums=(3, 4))
def _evaluate(policy: Policy, env: Environment, key: Array, count: int, greedy: bool) -> Evaluation:
    reset_key, loop_key = jax.random.split(key)

    def step(carry: tuple[Array, rollout.Episodes, Array]) -> PyTree:
        time, episodes, running = carry
        after, outcome = _step(policy, env, episodes, jax.random.fold_in(loop_key, time), greedy)
        episodes = trees.select(running, after, episodes)
        return time + 1, episodes, running & ~outcome.terminated & ~outcome.truncated

    reset_keys = jax.random.split(reset_key, count)
    episodes = rollout.begin(env, reset_keys, policy.blank_memory(count), autoreset=False)
    start = jnp.int32(0), episodes, jnp.ones(count, bool)
    limit = env.max_steps_in_episode if env.max_steps_in_episode < NO_TIME_LIMIT else ENDLESS_STEPS
    _, episodes, _ = jax.lax.while_loop(lambda c: c[2].any() & (c[0] < limit), step, start)
    # Traced action bounds cannot raise if they differ, so they give NaN.
    fits = checks.check_fits("The policy", policy.spec, env)
    return Evaluation(jnp.where(fits, episodes.returns, jnp.nan), episodes.lengths)
