"""Trust region policy optimisation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import ops
from jaxrl.algorithms.deep import DeepState
from jaxrl.algorithms.epochs import WithEpochs
from jaxrl.algorithms.policy_gradient import Sample, WithCritic, bound_std
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import ActorPolicy


class TRPO(WithCritic, WithEpochs):
    """Trust region policy optimisation (Schulman et al., 2015).

    The actor takes the natural-gradient step F⁻¹g, as far as a mean KL divergence of `max_kl`
    allows. Adam, with its learning rate and epochs, fits the critic alone.
    """

    num_envs: int = 8
    num_steps: int = 256
    learning_rate: float = 3e-3
    entropy_coef: float = 0.0
    max_kl: float = setting(0.01, "The most that one step may change the policy.")
    cg_iterations: int = setting(10, "Conjugate-gradient steps towards F⁻¹g.", 1, 10_000)
    cg_damping: float = setting(0.1, "Added to the diagonal of the Fisher matrix F.")
    line_search_steps: int = setting(10, "Ever shorter steps to try before giving up.", 1, 1000)

    def update(
        self, state: DeepState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DeepState, Metrics]:
        state = self.track_rewards(state, batch)
        samples, fit = self.score(state.policy, batch)
        policy, step = self.improve(state.policy, samples)
        state = state.replace(policy=policy)
        state, critic = self.run_epochs(state, self.critic_loss, samples, noise, clock)
        # An optimiser with weight decay would also move the actor, outside the trust region.
        params = policy.params | {"critic": state.policy.params["critic"]}
        state = state.replace(policy=policy.replace(params=params))
        return self.track_observations(state, batch), {**fit, **step, **critic}

    def improve(self, policy: ActorPolicy, samples: Sample) -> tuple[ActorPolicy, Metrics]:
        """Return the policy after one step inside the trust region, or unchanged if none helps."""
        start, unravel = _actors_weights(policy)
        advantages = ops.standardize(samples.advantage)

        def at(weights: Array) -> ActorPolicy:
            return policy.replace(params=policy.params | unravel(weights))

        def surrogate(weights: Array) -> Array:
            new = at(weights).distribution(samples.obs)
            ratios = jnp.exp(new.log_prob(samples.action) - samples.log_prob)
            return (ratios * advantages + self.entropy_coef * new.entropy()).mean()

        def kl(weights: Array) -> Array:
            return samples.old.kl(at(weights).distribution(samples.obs)).mean()

        def bounded(weights: Array) -> Array:
            return _actors_weights(bound_std(at(weights)))[0]

        def acceptable(weights: Array) -> Array:
            return (surrogate(w := bounded(weights)) > before) & (kl(w) <= self.max_kl)

        # At the old policy, the Hessian of the KL divergence is the Fisher matrix.
        _, hessian_times = jax.linearize(jax.grad(kl), start)
        before, gradient = jax.value_and_grad(surrogate)(start)
        direction = ops.conjugate_gradient(
            lambda v: hessian_times(v) + self.cg_damping * v,
            gradient,
            iterations=self.cg_iterations,
        )
        # KL ≈ ½ xᵀFx, and Fx ≈ g. The line search holds the true KL to the bound.
        step = direction * jnp.sqrt(2 * self.max_kl / jnp.maximum(direction @ gradient, 1e-20))
        weights, accepted = ops.line_search(acceptable, start, step, tries=self.line_search_steps)
        weights = jnp.where(accepted, bounded(weights), start)
        return at(weights), {
            "policy_loss": -surrogate(weights),
            "entropy": samples.old.entropy().mean(),
            "kl": jnp.where(accepted, kl(weights), 0),
            "accepted": accepted,
        }

    def critic_loss(self, policy: ActorPolicy, samples: Sample) -> tuple[Array, Metrics]:
        loss = ops.value_loss(policy.scaled_value(samples.obs), samples.target)
        return loss, {"value_loss": loss}


def _actors_weights(policy: ActorPolicy) -> tuple[Array, Callable[[Array], Any]]:
    """Return them as one vector, and the function that turns such a vector back."""
    return ravel_pytree({k: v for k, v in policy.params.items() if k != "critic"})
