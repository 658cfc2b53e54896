"""Trust region policy optimisation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Metrics, Observation, Params, Spec, Transition, flatten_batch
from jaxrl.core.settings import setting
from jaxrl.policies import ActorPolicy


class TRPOState(struct.PyTreeNode):
    policy: ActorPolicy
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None


class Sample(NamedTuple):
    """Steps of a rollout, each [steps, ...], with the distribution that chose their actions."""

    obs: Observation
    action: Array
    old: ops.ActorDistribution
    log_prob: Array
    advantage: Array
    target: Array  # For the critic.


class TRPO(shared.DeepSettings):
    """Trust region policy optimisation (Schulman et al., 2015).

    The actor takes the natural-gradient step F⁻¹g, as far as a mean KL divergence of `max_kl`
    allows. Adam, with its learning rate and epochs, fits the critic alone.

    >>> import jax, jaxrl
    >>> env, key = jaxrl.make("Maze", layout="S..G"), jax.random.key(0)
    >>> trained = jaxrl.train(TRPO(num_steps=16), env, key, total_steps=2000)
    >>> bool((trained.metrics["kl"] <= 0.01).all())  # No step leaves the trust region.
    True
    """

    num_envs: int = 8
    num_steps: int = 256
    learning_rate: float = 3e-3
    num_epochs: int = setting(4, "The critic's passes over each rollout.", 1, 10_000)
    num_minibatches: int = setting(4, "Minibatches in a pass.", 1, check=shared.check_minibatches)
    gae_lambda: float = setting(0.95, "GAE's λ: 0 is one-step TD, 1 is Monte Carlo.", 0, 1)
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", schedule=True)
    max_kl: float = setting(0.01, "The most that one step may change the policy.")
    cg_iterations: int = setting(10, "Conjugate-gradient steps towards F⁻¹g.", 1, 10_000)
    cg_damping: float = setting(0.1, "Added to the diagonal of the Fisher matrix F.")
    line_search_steps: int = setting(10, "Ever shorter steps to try before giving up.", 1, 1000)

    def init(self, key: Array, spec: Spec) -> TRPOState:
        shared.check_no_training_mode(self)
        policy = shared.init_actor_critic(self, key, spec)
        return TRPOState(
            policy, shared.init_optimizer(self, policy), shared.init_reward_stats(self)
        )

    def act(
        self, state: TRPOState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, shared.ActorStep]:
        distribution = state.policy.distribution(obs)
        sample = distribution.sample(noise)
        return state.policy.to_action(sample), None, shared.ActorStep(distribution, sample)

    def update(
        self, state: TRPOState, rollout: Transition, key: Array, clock: Clock
    ) -> tuple[TRPOState, Metrics]:
        """Learn from one rollout, whose arrays are [num_steps, num_envs, ...]."""
        # 1. Estimate advantages, in units of the reward scale.
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, rollout, gamma=self.gamma
        )
        values, next_values = shared.rollout_values(policy, rollout)
        rewards, ends = (
            rollout.reward / policy.reward_scale,
            (rollout.terminated, rollout.truncated),
        )
        advantages = ops.gae(
            rewards, values, next_values, *ends, gamma=self.gamma, gae_lambda=self.gae_lambda
        )
        targets, old, action = (
            values + advantages,
            rollout.extras.distribution,
            rollout.extras.sample,
        )
        samples = Sample(rollout.obs, action, old, old.log_prob(action), advantages, targets)
        samples = flatten_batch(samples)

        # 2. Move the actor once, on the whole rollout.
        policy, metrics = shared.scheduled(self, clock.iteration).natural_gradient_step(
            policy, samples
        )

        # 3. Fit the critic, in minibatches.
        optimizer = shared.make_optimizer(self, clock)

        def fit_critic(state: TRPOState, minibatch: Sample) -> tuple[TRPOState, Metrics]:
            grads, metrics = shared.gradient(self.critic_loss, state.policy, minibatch)
            stepped = shared.gradient_step(optimizer, state.policy, state.opt_state, grads)
            return TRPOState(*stepped, reward_stats), metrics

        state = TRPOState(policy, state.opt_state, reward_stats)
        state, critic_metrics = shared.run_epochs(self, fit_critic, state, samples, key)
        # Only the critic is kept: weight decay would also move the actor, out of the trust region.
        policy = policy.replace(params=policy.params | {"critic": state.policy.params["critic"]})

        state = state.replace(policy=shared.update_observation_stats(policy, rollout))
        fit = ops.explained_variance(values, targets)
        return state, {**metrics, **critic_metrics, "explained_variance": fit}

    def natural_gradient_step(
        self, policy: ActorPolicy, samples: Sample
    ) -> tuple[ActorPolicy, Metrics]:
        """Return the policy after one step inside the trust region, or unchanged if none helps."""
        start, unravel = _actor_weights(policy)
        advantages = ops.standardize(samples.advantage)

        def at(weights: Array) -> ActorPolicy:
            return policy.replace(params=policy.params | unravel(weights))

        def surrogate(weights: Array) -> Array:
            new = at(weights).distribution(samples.obs)
            ratios = jnp.exp(new.log_prob(samples.action) - samples.log_prob)
            return (ratios * advantages + self.entropy_coef * new.entropy()).mean()

        def kl(weights: Array) -> Array:
            return samples.old.kl(at(weights).distribution(samples.obs)).mean()

        def clipped(weights: Array) -> Array:
            return _actor_weights(shared.clip_std(at(weights)))[0]

        def acceptable(weights: Array) -> Array:
            weights = clipped(weights)
            return (surrogate(weights) > before) & (kl(weights) <= self.max_kl)

        # At the old policy, the Hessian of the KL divergence is the Fisher matrix.
        _, fisher_times = jax.linearize(jax.grad(kl), start)
        before, gradient = jax.value_and_grad(surrogate)(start)
        direction = ops.conjugate_gradient(
            lambda v: fisher_times(v) + self.cg_damping * v, gradient, iterations=self.cg_iterations
        )
        # KL ≈ ½ xᵀFx, and Fx ≈ g. The line search holds the true KL to the bound.
        step = direction * jnp.sqrt(2 * self.max_kl / jnp.maximum(direction @ gradient, 1e-20))
        weights, accepted = ops.line_search(acceptable, start, step, tries=self.line_search_steps)
        weights = jnp.where(accepted, clipped(weights), start)
        return at(weights), {
            "policy_loss": -surrogate(weights),
            "entropy": samples.old.entropy().mean(),
            "kl": jnp.where(accepted, kl(weights), 0),
            "accepted": accepted,
        }

    def critic_loss(self, policy: ActorPolicy, samples: Sample) -> tuple[Array, Metrics]:
        """Return half the squared error of `policy`'s critic on a minibatch, and the metrics."""
        loss = ops.value_loss(policy.scaled_value(samples.obs), samples.target)
        return loss, {"value_loss": loss}

    def policy(self, state: TRPOState) -> ActorPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        return shared.on_policy_noise(self, key, spec.sample_space(), iterations)

    def adopt(self, state: TRPOState, policy: ActorPolicy) -> TRPOState:
        return shared.warm_start(state, policy)


def _actor_weights(policy: ActorPolicy) -> tuple[Array, Callable[[Array], Params]]:
    """Return them as one vector, and the function that turns such a vector back."""
    return ravel_pytree({name: p for name, p in policy.params.items() if name != "critic"})
