"""Keeping a policy's observation normaliser and reward scale up to date."""

from typing import TypeVar

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.shared.settings import DeepSettings
from jaxrl.core import trees
from jaxrl.core.protocols import Transition
from jaxrl.core.spaces import map_parts
from jaxrl.core.types import AgentState, Scalar
from jaxrl.networks.state import map_states
from jaxrl.policies import NeuralPolicy

P = TypeVar("P", bound=NeuralPolicy)

# An initial policy's values are in its own reward scale, which counts as this many steps' evidence.
_WARM_START_STEPS = 100_000


def init_reward_stats(algo: DeepSettings) -> ops.RewardStats | None:
    """Return empty statistics, or None without `normalize_rewards`."""
    return ops.RewardStats.create(algo.num_envs) if algo.normalize_rewards else None


def update_reward_scale(
    policy: P, stats: ops.RewardStats | None, batch: Transition, *, gamma: Scalar
) -> tuple[P, ops.RewardStats | None]:
    """Return both with a rollout counted into `policy.reward_scale`, the size of a return."""
    if stats is None:
        return policy, None
    stats = stats.update(batch.reward, batch.ended, gamma=gamma)
    return policy.replace(reward_scale=stats.scale), stats


def update_observation_stats(policy: P, batch: Transition, *, where: Array | None = None) -> P:
    """Return the policy with a rollout counted into the mean and variance of its observations."""
    if policy.observation_moments is None:
        return policy
    moments = map_parts(
        lambda _, moments, x: moments and moments.update(x),
        policy.spec.observation_space,
        policy.observation_moments,
        batch.state,
    )
    if where is not None:
        moments = trees.select(where, moments, policy.observation_moments)
    return policy.replace(observation_moments=moments)


def warm_start(state: AgentState, policy: NeuralPolicy) -> AgentState:
    """Return a new agent's state with the weights and normalisation of a trained policy."""
    params = map_states(  # Its key and its rate of dropout stay its own.
        lambda theirs, own: own.replace(batch_stats=theirs.batch_stats),
        policy.params,
        state.policy.params,
    )
    own = state.policy.replace(
        params=params,
        observation_moments=policy.observation_moments,
        reward_scale=policy.reward_scale,
    )
    if state.reward_stats is None:
        return state.replace(policy=own)
    moments = ops.Moments(jnp.float32(0), policy.reward_scale**2, jnp.float32(_WARM_START_STEPS))
    return state.replace(policy=own, reward_stats=state.reward_stats.replace(moments=moments))
