"""REINFORCE."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepState
from jaxrl.algorithms.policy_gradient import PolicyGradient
from jaxrl.core import trees
from jaxrl.core.protocols import Clock, Mean, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec
from jaxrl.policies import ActorPolicy


class ReinforceState(DeepState):
    backlog: ops.Backlog


class REINFORCE(PolicyGradient):
    """Monte Carlo policy gradient (Williams, 1992).

    Once an episode has ended, θ ← θ + α Σₜ (Gₜ − V(sₜ)) ∇ log π(aₜ | sₜ), and the baseline V is
    fitted to the returns G.
    """

    num_envs: int = 4
    num_steps: int = 256
    learning_rate: float = 3e-3
    entropy_coef: float = 0.0
    baseline: bool = setting(True, "Subtract a learned state value from each return.")

    def init(self, key: Array, spec: Spec) -> ReinforceState:
        blank = ops.Backlog.create(spec, self.num_envs).steps
        policy = self.new_policy(key, spec, with_critic=self.baseline)
        blank = blank._replace(action=policy.blank_choice(*blank.reward.shape))
        return ReinforceState(backlog=ops.Backlog(blank), **self.state_fields(policy))

    def update(
        self, state: ReinforceState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[ReinforceState, Metrics]:
        state = self.track_rewards(state, batch)
        sampled = batch._replace(action=batch.extras.sample, extras=None)
        backlog, steps, due = state.backlog.extend(sampled)
        state, policy = state.replace(backlog=backlog), state.policy

        # Without a baseline there is no value to stand in for what a time limit cut off.
        rewards, ends = steps.reward / policy.reward_scale, (steps.terminated, steps.truncated)
        tails = policy.scaled_value(steps.next_obs) if self.baseline else jnp.zeros_like(rewards)
        returns = ops.discounted_returns(rewards, tails, *ends, gamma=self.gamma)

        learned, metrics = self.descend(state, self.loss, (steps, returns, due), clock)
        # If no episode ended, Adam must not coast on its momentum.
        state = trees.select(due.any(), learned, state)
        return self.track_observations(state, batch), metrics

    def loss(self, policy: ActorPolicy, data: tuple[Any, Array, Array]) -> tuple[Array, Metrics]:
        steps, returns, due = data
        # A divisor that counted the steps that are due would favour short episodes.
        weights = due * (due.size / self.rollout_size)
        distribution = policy.distribution(steps.obs)
        values = policy.scaled_value(steps.obs) if self.baseline else jnp.zeros_like(returns)
        log_probs = distribution.log_prob(steps.action)
        terms = {
            "policy_loss": ops.policy_gradient_loss(log_probs, weights * (returns - values)),
            "entropy": (weights * distribution.entropy()).mean(),
        }
        if self.baseline:
            terms["value_loss"] = ops.value_loss(values, returns, weights)
        loss = (
            terms["policy_loss"] + terms.get("value_loss", 0) - self.entropy_coef * terms["entropy"]
        )
        return loss, {name: Mean(term, weights.mean()) for name, term in terms.items()}
