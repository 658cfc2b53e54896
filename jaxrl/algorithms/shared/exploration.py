"""Choosing actions while learning, and the random numbers for it."""

import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.shared.replay import learning_has_started
from jaxrl.algorithms.shared.settings import DeepSettings, ReplaySettings
from jaxrl.core.protocols import Algorithm, Clock
from jaxrl.core.spaces import Space
from jaxrl.core.types import Memory, Observation, Scalar
from jaxrl.policies import TwinCriticPolicy, action_noise


class ActorStep(NamedTuple):
    """What a policy gradient's `act` keeps for `update`, which finds it in `batch.extras`."""

    distribution: ops.ActorDistribution
    sample: Array  # The action before scaling and clipping. Its probability is the one that counts.
    memory: Memory = None  # A recurrent policy's hidden state before the observation.
    next_memory: Memory = None  # And after it.


class EpsilonSchedule(Protocol):
    @property
    def epsilon_start(self) -> float: ...

    @property
    def epsilon_end(self) -> float: ...

    @property
    def exploration_fraction(self) -> float: ...


def linear_epsilon(algo: EpsilonSchedule, clock: Clock) -> Array:
    """Return ε, which falls in a straight line over `exploration_fraction` of the budget."""
    left = jnp.maximum(algo.exploration_fraction - clock.progress, 0)
    left /= jnp.maximum(algo.exploration_fraction, 1e-12)
    return algo.epsilon_end + left * (algo.epsilon_start - algo.epsilon_end)


def rollout_noise(
    algo: Algorithm | DeepSettings, key: Array, space: Space, iterations: int
) -> Array:
    """Return the noise that sampling actions takes, as [iterations, num_steps, num_envs, ...]."""
    return action_noise(key, space, (iterations, algo.num_steps, algo.num_envs))


def on_policy_noise(
    algo: Algorithm, key: Array, space: Space, iterations: int
) -> tuple[Array, Array]:
    """Return `rollout_noise` for `act`, and a key for each `update`."""
    action_key, update_key = jax.random.split(key)
    update_keys = jax.random.split(update_key, iterations)
    return rollout_noise(algo, action_key, space, iterations), update_keys


def correlated_noise(previous: Array, fresh: Array, *, correlation: Scalar) -> Array:
    """Return the next step of an AR(1) process of unit variance. It restarts where it was 0."""
    kept = jnp.where(previous == 0, 0, correlation)
    return kept * previous + jnp.sqrt(1 - kept**2) * fresh


def sample_or_uniform(
    policy: TwinCriticPolicy, obs: Observation, normal: Array, *, use_policy: Array
) -> Array:
    """Return an action in [-1, 1] from standard normal noise: the policy's, or a uniform one."""
    uniform = jax.lax.erf(normal / math.sqrt(2))
    return jnp.where(use_policy, policy.distribution(obs).sample(normal), uniform)


def explore_box(
    algo: ReplaySettings,
    policy: TwinCriticPolicy,
    previous: Array,
    obs: Observation,
    normal: Array,
    clock: Clock,
) -> tuple[Array, Array]:
    """Return an action in [-1, 1], which is uniform before `learning_starts`, and its noise.

    That follows the `previous` step's as closely as the algorithm's `noise_correlation` says.
    """
    correlation = algo.noise_correlation  # type: ignore[attr-defined]
    noise = correlated_noise(previous, normal, correlation=correlation)
    started = learning_has_started(algo, clock)
    return sample_or_uniform(policy, obs, noise, use_policy=started), noise
