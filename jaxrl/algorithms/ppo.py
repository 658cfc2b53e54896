"""Proximal policy optimisation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepState
from jaxrl.algorithms.policy_gradient import PolicyGradient
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import ActorPolicy


class Sample(NamedTuple):
    obs: Any
    action: Array
    log_prob: Array
    advantage: Array
    target: Array


class PPO(PolicyGradient):
    """Proximal policy optimisation (Schulman et al., 2017).

    Each rollout is reused for several epochs of minibatch steps, on an objective that gains
    nothing from moving an action's probability more than `clip_eps` from where it was.

    >>> PPO(num_envs=4, num_steps=128).rollout_size
    512
    """

    num_envs: int = 8
    num_steps: int = 128
    learning_rate: float = 1e-3
    num_epochs: int = setting(4, "Passes over each rollout.", 1, 10_000)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", 1)
    gae_lambda: float = setting(0.95, "GAE's λ: 0 is one-step TD, 1 is Monte Carlo.", 0, 1)
    clip_eps: float = setting(0.2, "How far a probability ratio may leave 1 and still gain.")
    value_coef: float = setting(0.5, "Weight of the critic's loss.")

    def check(self) -> None:
        size = self.rollout_size
        if size % self.num_minibatches:
            nearest = ops.nearest_divisors(size, self.num_minibatches)
            raise JaxrlError(
                f"num_minibatches={self.num_minibatches} does not divide the batch of {size} "
                f"(num_envs={self.num_envs} × num_steps={self.num_steps}). "
                f"Nearest valid: {' or '.join(map(str, nearest))}."
            )

    def update(
        self, state: DeepState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DeepState, Metrics]:
        state = self.track_rewards(state, batch)
        values, advantages = self.estimate(state.policy, batch, self.gae_lambda)
        old, action = batch.extras
        samples = Sample(batch.obs, action, old.log_prob(action), advantages, values + advantages)
        samples = trees.flatten_batch(samples)

        def learn(state: DeepState, indices: Array) -> tuple[DeepState, Metrics]:
            return self.descend(state, self.loss, trees.take(samples, indices), clock)

        minibatches = ops.minibatch_indices(
            noise, values.size, num_minibatches=self.num_minibatches, num_epochs=self.num_epochs
        )
        state, metrics = jax.lax.scan(learn, state, minibatches)
        metrics = jax.tree.map(jnp.mean, metrics)
        metrics["explained_variance"] = ops.explained_variance(values, values + advantages)
        # The normaliser moves last, so that the ratios above start at exactly 1.
        return self.track_observations(state, batch), metrics

    def loss(self, policy: ActorPolicy, samples: Sample) -> tuple[Array, Metrics]:
        distribution = policy.distribution(samples.obs)
        log_ratios = distribution.log_prob(samples.action) - samples.log_prob
        ratios = jnp.exp(log_ratios)
        advantages = ops.standardize(samples.advantage)
        policy_loss = ops.clipped_surrogate_loss(ratios, advantages, clip_eps=self.clip_eps)
        value_loss = ops.value_loss(policy.scaled_value(samples.obs), samples.target)
        entropy = distribution.entropy().mean()
        return policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": ops.approximate_kl(log_ratios),
            "clip_fraction": (jnp.abs(ratios - 1) > self.clip_eps).mean(),
        }
