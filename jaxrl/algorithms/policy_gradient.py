"""What the policy-gradient methods share: an actor and a critic, and how they act and score."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepLearner, DeepState, State
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Discrete, Spec, split_mask
from jaxrl.policies import ActorPolicy, action_noise


class Choice(NamedTuple):
    """How an action came about."""

    distribution: Any
    sample: Array  # Before scaling and clipping: its probability is the one that counts.


class PolicyGradient(DeepLearner):
    entropy_coef: float = setting(0.01, "Weight of the entropy bonus.")

    def init(self, key: Array, spec: Spec) -> DeepState:
        return DeepState(**self.state_fields(self.new_policy(key, spec)))

    def new_policy(self, key: Array, spec: Spec, with_critic: bool = True) -> ActorPolicy:
        actor_key, critic_key = jax.random.split(key)
        space, (obs, _) = spec.action_space, split_mask(spec.blank_observation())
        outputs = space.n if isinstance(space, Discrete) else math.prod(space.shape)
        # A small last layer starts the actor near uniform, whatever it observes.
        actor = self.build_network(spec, outputs, output_gain=0.01)
        critic = self.build_network(spec, 1) if with_critic else None
        params: dict[str, Any] = {"actor": actor.init(actor_key, obs)["params"]}
        if critic is not None:
            params["critic"] = critic.init(critic_key, obs)["params"]
        if not isinstance(space, Discrete):
            params["log_std"] = jnp.zeros(outputs, jnp.float32)
        return ActorPolicy(actor=actor, critic=critic, **self.policy_fields(spec, params))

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
        rewards, (old, action) = batch.reward / policy.reward_scale, batch.extras
        advantages = self.advantages(
            rewards, values, next_values, batch.terminated, batch.truncated
        )
        targets = values + advantages
        samples = Sample(batch.obs, action, old, old.log_prob(action), advantages, targets)
        fit = ops.explained_variance(values, targets)
        return trees.flatten_batch(samples), {"explained_variance": fit}


class WithEpochs(WithCritic):
    """A method that passes over each rollout several times, in minibatches."""

    num_epochs: int = setting(4, "Passes over each rollout.", 1, 10_000)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", 1)

    def check(self) -> None:
        size = self.rollout_size
        if size % self.num_minibatches:
            nearest = ops.nearest_divisors(size, self.num_minibatches)
            raise JaxrlError(
                f"num_minibatches={self.num_minibatches} does not divide the batch of {size} "
                f"(num_envs={self.num_envs} × num_steps={self.num_steps}). "
                f"Nearest valid: {' or '.join(map(str, nearest))}."
            )

    def run_epochs(
        self, state: State, loss: Callable[..., Any], samples: Sample, key: Array, clock: Clock
    ) -> tuple[State, dict[str, Array]]:
        """Return the state after a gradient step on each minibatch, and the mean metrics."""

        def learn(state: State, indices: Array) -> tuple[State, Metrics]:
            return self.descend(state, loss, trees.take(samples, indices), clock)

        minibatches = ops.minibatch_indices(
            key, self.rollout_size, num_minibatches=self.num_minibatches, num_epochs=self.num_epochs
        )
        state, metrics = jax.lax.scan(learn, state, minibatches)
        return state, jax.tree.map(jnp.mean, metrics)
