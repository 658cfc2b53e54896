"""Soft actor-critic."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.off_policy import ReplayState
from jaxrl.algorithms.twin_critics import TwinCritics
from jaxrl.core.protocols import Clock
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec
from jaxrl.policies import TwinCriticPolicy


class SAC(TwinCritics):
    """Soft actor-critic, with a learned temperature (Haarnoja et al., 2018).

    The actor maximises Q(s, a) − α log π(a|s), so it stays as random as the task allows. The
    temperature α rises while the entropy is below its target, and falls while it is above.

    >>> SAC().target_entropy
    -1.0
    """

    metric_names = "value_loss", "mean_q", "policy_loss", "entropy", "temperature"
    draws_in_update = 2

    temperature: float = setting(0.01, "The first value of α.", 1e-9)
    target_entropy: float = setting(-1.0, "For each dimension of an action in [-1, 1].", -100, 0.69)

    def init(self, key: Array, spec: Spec) -> ReplayState:
        log_temperature = jnp.log(jnp.float32(self.temperature))
        policy = self.new_policy(key, spec, None, log_temperature=log_temperature)
        return ReplayState(**self.state_fields(policy))

    def adopt(self, state: Any, policy: Any) -> Any:
        """The temperature starts afresh, as schedules do."""
        fresh = {"log_temperature": state.policy.params["log_temperature"]}
        return super().adopt(state, policy.replace(params=policy.params | fresh))

    def learn(
        self, state: ReplayState, replay: ops.Replay, noise: Any, number: Array, clock: Clock
    ) -> tuple[ReplayState, list[Array]]:
        bits, (next_noise, actor_noise) = noise
        sample, discounts = self.recall(state, replay, replay.draw(bits))
        temperature = jnp.exp(state.policy.params["log_temperature"])

        following = state.policy.distribution(sample.next_obs)
        next_q = state.target.scaled_q_values(sample.next_obs, following.sample(next_noise)).min(0)
        soft_values = next_q - temperature * following.log_prob_of_sample(next_noise)
        state, fit = self.fit_critics(state, sample, soft_values, discounts, clock)

        state, metrics = self.descend(state, self.actor_loss, (sample.obs, actor_noise), clock)
        return self.trail(state), [*fit, *metrics, temperature]

    def actor_loss(self, policy: TwinCriticPolicy, data: Any) -> tuple[Array, list[Array]]:
        (obs, noise), log_temperature = data, policy.params["log_temperature"]
        distribution = policy.distribution(obs)
        q_values = policy.scaled_q_values(obs, distribution.sample(noise)).min(0)
        entropy = -distribution.log_prob_of_sample(noise).mean()
        loss = -q_values.mean() - jax.lax.stop_gradient(jnp.exp(log_temperature)) * entropy
        excess = jax.lax.stop_gradient(entropy) - self.target_entropy * noise.shape[-1]
        return loss + log_temperature * excess, [loss, entropy]
