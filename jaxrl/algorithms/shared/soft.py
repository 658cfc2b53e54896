"""What soft actor-critic and its relatives share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.algorithms.shared.exploration import rollout_noise
from jaxrl.algorithms.shared.normalization import warm_start
from jaxrl.algorithms.shared.replay import replay_noise
from jaxrl.algorithms.shared.settings import SACSettings
from jaxrl.core.protocols import Metrics
from jaxrl.core.spaces import Spec
from jaxrl.core.types import AgentState
from jaxrl.policies import TwinCriticPolicy, action_noise


class SACNoise(NamedTuple):
    """The random numbers of one gradient step."""

    replay: Array  # Chooses the batch.
    next_action: Array  # Standard normal, for a′ in the critics' target.
    action: Array  # Standard normal, for the action in the actor's loss.


def sac_noise(algo: SACSettings, key: Array, spec: Spec, iterations: int) -> tuple[Array, SACNoise]:
    """Return `rollout_noise` for `act`, and the noise of each gradient step."""
    action_key, replay_key, update_key = jax.random.split(key, 3)
    acting = rollout_noise(algo, action_key, spec.action_space, iterations)
    shape = iterations, algo.num_updates, 2, algo.batch_size
    normals = jnp.unstack(action_noise(update_key, spec.action_space, shape), axis=2)
    return acting, SACNoise(replay_noise(algo, replay_key, iterations), *normals)


def soft_actor_loss(
    algo: SACSettings, policy: TwinCriticPolicy, q_values: Array, log_probs: Array
) -> tuple[Array, Metrics]:
    """Return mean(α log π − Q) + log α (H − target), with α, and then H, held constant."""
    log_alpha, constant = policy.params["log_temperature"], jax.lax.stop_gradient
    entropy, target = -log_probs.mean(), algo.target_entropy * policy.zero_sample().size
    policy_loss = -q_values.mean() - constant(jnp.exp(log_alpha)) * entropy
    temperature_loss = log_alpha * (constant(entropy) - target)
    return policy_loss + temperature_loss, {"policy_loss": policy_loss, "entropy": entropy}


def soft_warm_start(state: AgentState, policy: TwinCriticPolicy) -> AgentState:
    """Return what `warm_start` does, but the temperature starts afresh, as schedules do."""
    params = policy.params | {"log_temperature": state.policy.params["log_temperature"]}
    return warm_start(state, policy.replace(params=params))
