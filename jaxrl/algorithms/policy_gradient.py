"""What the policy-gradient methods share: an actor and a critic, and how they act and score."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepLearner, DeepState, State
from jaxrl.core import trees
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Box, Spec, split_mask
from jaxrl.policies import ActorPolicy, RecurrentPolicy, action_noise


class Choice(NamedTuple):
    """How an action came about."""

    distribution: Any
    sample: Array  # Before scaling and clipping: its probability is the one that counts.
    memories: Any = (None, None)  # From before and after the observation.


def bound_std(policy: ActorPolicy) -> ActorPolicy:
    """Return the policy with no standard deviation above its action's range, or 100 without one.

    Samples are clipped, so past that a wider Gaussian earns the entropy bonus at no cost, for ever.
    """
    space = policy.spec.action_space
    if not isinstance(space, Box):
        return policy
    bounded = jnp.broadcast_to(space.bounded, space.shape).ravel()
    most = jnp.where(bounded, jnp.float32(math.log(2)), jnp.float32(math.log(100)))
    log_std = jnp.minimum(policy.params["log_std"], most)
    return policy.replace(params=policy.params | {"log_std": log_std})


class PolicyGradient(DeepLearner):
    entropy_coef: float = setting(0.01, "Weight of the entropy bonus.")

    def init(self, key: Array, spec: Spec) -> DeepState:
        return DeepState(**self.state_fields(self.new_policy(key, spec)))

    def new_policy(
        self, key: Array, spec: Spec, with_critic: bool = True, recurrent: bool = False
    ) -> ActorPolicy:
        actor_key, critic_key = jax.random.split(key)
        space, (obs, _) = spec.choice_space(), split_mask(spec.blank_observation())
        outputs = math.prod(space.shape if isinstance(space, Box) else space.mask_shape)
        # A small last layer starts the actor near uniform, whatever it observes.
        actor = self.build_network(spec, outputs, output_gain=0.01)
        critic = self.build_network(spec, 1) if with_critic else None
        recall = (
            (jnp.zeros(self.hidden_sizes[-1], "float32"), jnp.bool_(True)) if recurrent else None
        )
        params = {"actor": actor.first_params(actor_key, obs, recall=recall)}
        if critic is not None:
            params["critic"] = critic.first_params(critic_key, obs, recall=recall)
        if isinstance(space, Box):
            params["log_std"] = jnp.zeros(outputs, jnp.float32)
        kind = RecurrentPolicy if recurrent else ActorPolicy
        return kind(actor=actor, critic=critic, **self.policy_fields(spec, params))

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, update_key = jax.random.split(key)
        shape = (iterations, self.num_steps, self.num_envs)
        update_keys = jax.random.split(update_key, iterations)
        return action_noise(action_key, spec.choice_space(), shape), update_keys

    def descend(self, state: State, *arguments: Any, **options: Any) -> tuple[State, Any]:
        state, metrics = super().descend(state, *arguments, **options)
        return state.replace(policy=bound_std(state.policy)), metrics

    def first_memory(self, state: DeepState) -> Array | None:
        return state.policy.blank_memory(self.num_envs)

    def act(
        self, state: DeepState, memory: Any, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, Any, Choice]:
        distribution, after = state.policy.observe(memory, obs)
        sample = distribution.sample(noise)
        return state.policy.to_action(sample), after, Choice(distribution, sample, (memory, after))


class Sample(NamedTuple):
    """A step, ready to be learned from."""

    obs: Any
    action: Array  # As it was sampled.
    old: Any  # The distribution that it was sampled from.
    log_prob: Array
    advantage: Array
    target: Array  # For the critic.


class WithCritic(PolicyGradient):
    """A method that scores each rollout with its critic, as soon as the rollout is collected."""

    gae_lambda: float = setting(0.95, "GAE's λ: 0 is one-step TD, 1 is Monte Carlo.", 0, 1)

    def advantages(self, rewards: Array, values: Array, next_values: Array, *ends: Array) -> Array:
        return ops.gae(
            rewards, values, next_values, *ends, gamma=self.gamma, gae_lambda=self.gae_lambda
        )

    def score(self, policy: ActorPolicy, batch: Transition) -> tuple[Sample, Metrics]:
        """Return a rollout as flat samples, in units of `policy.reward_scale`."""
        values, next_values = policy.scaled_value(batch.obs), policy.scaled_value(batch.next_obs)
        rewards, (old, action, _) = batch.reward / policy.reward_scale, batch.extras
        advantages = self.advantages(
            rewards, values, next_values, batch.terminated, batch.truncated
        )
        targets = values + advantages
        samples = Sample(batch.obs, action, old, old.log_prob(action), advantages, targets)
        fit = ops.explained_variance(values, targets)
        return trees.flatten_batch(samples), {"explained_variance": fit}
