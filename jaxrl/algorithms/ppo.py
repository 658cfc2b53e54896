"""Proximal policy optimisation."""

import functools
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepState
from jaxrl.algorithms.policy_gradient import Sample, WithCritic
from jaxrl.algorithms.recurrence import MaybeRecurrent
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec
from jaxrl.policies import ActorPolicy


class PPOState(DeepState):
    kl_coef: Array


class PPO(WithCritic, MaybeRecurrent):
    """Proximal policy optimisation (Schulman et al., 2017).

    Each rollout is reused for several epochs of minibatch steps, on an objective that keeps the
    policy near the one that collected it: by clipping probability ratios, or by a KL penalty.

    >>> PPO(num_envs=4, num_steps=128).rollout_size
    512
    """

    num_envs: int = 8
    num_steps: int = 128
    objective: Literal["clip", "kl-penalty"] = setting("clip", "What holds the policy back.")
    clip_eps: float = setting(0.2, "How far a probability ratio may leave 1 and still gain.")
    kl_coef: float = setting(1.0, "The KL penalty's weight β, or its first value.")
    adaptive_kl: bool = setting(True, "Halve or double β to keep the KL near its target.")
    kl_target: float = setting(0.01, "The KL divergence that an adaptive β aims for.")
    value_coef: float = setting(0.5, "Weight of the critic's loss.")

    @property
    def ignored_fields(self) -> dict[str, str]:
        unused = ["kl_coef", "adaptive_kl", "kl_target"] if self.objective == "clip" else []
        ignored = super().ignored_fields | dict.fromkeys(unused, "unless objective is kl-penalty")
        return ignored if self.adaptive_kl else {"kl_target": "without adaptive_kl"} | ignored

    def init(self, key: Array, spec: Spec) -> PPOState:
        fields = self.state_fields(self.new_policy(key, spec, recurrent=self.recurrent))
        return PPOState(kl_coef=jnp.float32(self.kl_coef), **fields)

    def update(
        self, state: PPOState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        state = self.track_rewards(state, batch)
        samples, fit = self.score(state.policy, self.with_memories(batch))
        loss = functools.partial(self.loss, kl_coef=state.kl_coef)
        state, metrics = self.run_epochs(state, loss, samples, noise, clock)
        if self.objective == "kl-penalty":
            everything = self.select(samples, jnp.arange(self.shuffled_items))
            kl = everything.old.kl(state.policy.distribution(everything.obs)).mean()
            metrics |= {"kl": kl, "kl_coef": state.kl_coef}
            state = state.replace(kl_coef=self.adapt(state.kl_coef, kl))
        # The normaliser moves last, so that the ratios above start at exactly 1.
        return self.track_observations(state, batch), {**metrics, **fit}

    def loss(self, policy: ActorPolicy, samples: Sample, kl_coef: Array) -> tuple[Array, Metrics]:
        distribution = policy.distribution(samples.obs)
        log_ratios = distribution.log_prob(samples.action) - samples.log_prob
        ratios, advantages = jnp.exp(log_ratios), ops.standardize(samples.advantage)
        if self.objective == "clip":
            policy_loss = ops.clipped_surrogate_loss(ratios, advantages, clip_eps=self.clip_eps)
        else:
            kl = samples.old.kl(distribution)
            policy_loss = ops.kl_penalty_loss(ratios, advantages, kl, kl_coef=kl_coef)
        value_loss = ops.value_loss(policy.scaled_value(samples.obs), samples.target)
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": ops.approximate_kl(log_ratios),
            "clip_fraction": (jnp.abs(ratios - 1) > self.clip_eps).mean(),
        }

    def adapt(self, kl_coef: Array, kl: Array) -> Array:
        if not self.adaptive_kl:
            return kl_coef
        factor = jnp.select([kl > 1.5 * self.kl_target, kl < self.kl_target / 1.5], [2, 0.5], 1)
        return jnp.clip(factor * kl_coef, 1e-4, 1e4)  # From 0 or ∞ it could never come back.
