"""What the policy-gradient methods share: an actor and a critic, and how they act and score."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepLearner, DeepState
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Discrete, Spec
from jaxrl.policies import ActorPolicy, action_noise


class Choice(NamedTuple):
    """How an action came about."""

    distribution: Any
    sample: Array  # Before scaling and clipping: its probability is the one that counts.


class PolicyGradient(DeepLearner):
    entropy_coef: float = setting(0.01, "Weight of the entropy bonus.")

    def init(self, key: Array, spec: Spec) -> DeepState:
        actor_key, critic_key = jax.random.split(key)
        space, obs = spec.action_space, spec.blank_observation()
        outputs = space.n if isinstance(space, Discrete) else math.prod(space.shape)
        # A small last layer starts the actor near uniform, whatever it observes.
        actor = self.build_network(spec, outputs, output_gain=0.01)
        critic = self.build_network(spec, 1)
        params: dict[str, Any] = {
            "actor": actor.init(actor_key, obs)["params"],
            "critic": critic.init(critic_key, obs)["params"],
        }
        if not isinstance(space, Discrete):
            params["log_std"] = jnp.zeros(outputs, jnp.float32)
        policy = ActorPolicy(actor=actor, critic=critic, **self.policy_fields(spec, params))
        return DeepState(**self.state_fields(policy))

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, update_key = jax.random.split(key)
        shape = (iterations, self.num_steps, self.num_envs)
        update_keys = jax.random.split(update_key, iterations)
        return action_noise(action_key, spec.action_space, shape), update_keys

    def act(
        self, state: DeepState, memory: None, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, None, Choice]:
        distribution = state.policy.distribution(obs)
        sample = distribution.sample(noise)
        return state.policy.to_action(sample), memory, Choice(distribution, sample)

    def estimate(
        self, policy: ActorPolicy, batch: Transition, gae_lambda: float
    ) -> tuple[Array, Array]:
        """Return a rollout's values and its GAE advantages, in units of `policy.reward_scale`."""
        values, next_values = policy.scaled_value(batch.obs), policy.scaled_value(batch.next_obs)
        rewards = batch.reward / policy.reward_scale
        ends = batch.terminated, batch.truncated
        return values, ops.gae(
            rewards, values, next_values, *ends, gamma=self.gamma, gae_lambda=gae_lambda
        )
