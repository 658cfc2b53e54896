"""REINFORCE."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Mean, Metrics, Observation, Spec, Transition, trees
from jaxrl.core.settings import setting
from jaxrl.core.types import Params
from jaxrl.policies import ActorPolicy


class ReinforceState(struct.PyTreeNode):
    policy: ActorPolicy
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    episode_buffer: ops.EpisodeBuffer  # Steps wait here until their episode ends.


class Sample(NamedTuple):
    """Steps of some episodes. Each array is [time, num_envs, ...]."""

    obs: Observation
    action: Array
    returns: Array
    complete: Array  # Whether a step's episode has just ended. The loss ignores the others.


class REINFORCE(shared.DeepSettings):
    """Monte Carlo policy gradient (Williams, 1992).

    Once an episode has ended, θ ← θ + α Σₜ (Gₜ − V(sₜ)) ∇ log π(aₜ | sₜ), and the baseline V is
    fitted to the returns G.

    >>> import jax, jaxrl
    >>> env, key = jaxrl.make("Maze", layout="S..G"), jax.random.key(0)
    >>> trained = jaxrl.train(REINFORCE(num_steps=32), env, key, total_steps=4000)
    >>> int(trained.policy.act(0))  # East, towards the goal.
    1
    """

    num_envs: int = 4
    num_steps: int = 256
    learning_rate: float = 3e-3
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", schedule=True)
    baseline: bool = setting(True, "Subtract a learned state value from each return.")

    def init(self, key: Array, spec: Spec) -> ReinforceState:
        shared.check_no_training_mode(self)
        policy = shared.init_actor_critic(self, key, spec, with_critic=self.baseline)
        buffer = ops.EpisodeBuffer.create(spec, self.num_steps, self.num_envs)
        samples = policy.zero_sample(*buffer.steps.ended.shape)  # In place of actions.
        buffer = buffer._replace(steps=buffer.steps._replace(action=samples))
        opt_state = shared.init_optimizer(self, policy)
        return ReinforceState(policy, opt_state, shared.init_reward_stats(self), buffer)

    def act(
        self, state: ReinforceState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        sample = state.policy.distribution(obs).sample(noise)
        return state.policy.to_action(sample), None, sample

    def update(
        self, state: ReinforceState, rollout: Transition, key: Array, clock: Clock
    ) -> tuple[ReinforceState, Metrics]:
        """Take one gradient step on the episodes that ended during a rollout."""
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, rollout, gamma=self.gamma
        )

        # The baseline stands in for the rewards that a time limit cut off. Without one they are 0.
        tails = policy.reward_scale * self.baselines(policy, rollout.next_obs, like=rollout.reward)
        sampled = rollout._replace(action=rollout.extras)
        buffer, episodes = state.episode_buffer.add(sampled, tails, gamma=self.gamma)

        # The episodes come a piece at a time, and the pieces' gradients and metrics add up.
        loss = shared.scheduled(self, state.opt_state).loss

        def piece_gradient(steps: ops.Visit, complete: Array) -> tuple[Params, Metrics]:
            samples = Sample(steps.obs, steps.action, steps.returns / policy.reward_scale, complete)
            return shared.gradient(loss, policy, samples)

        grads, metrics = episodes.total(piece_gradient)
        stepped, opt_state = shared.gradient_step(
            shared.make_optimizer(self, clock), policy, state.opt_state, grads
        )
        # If no episode ended the step is dropped, as Adam's momentum would still move the weights.
        after, before = (shared.clip_std(stepped), opt_state), (policy, state.opt_state)
        policy, opt_state = trees.select(rollout.ended.any(), after, before)

        policy = shared.update_observation_stats(policy, rollout)
        return ReinforceState(policy, opt_state, reward_stats, buffer), metrics

    def loss(self, policy: ActorPolicy, samples: Sample) -> tuple[Array, Metrics]:
        """Return the loss of `policy`'s weights on the complete episodes in `samples`."""
        obs, action, returns, complete = samples
        # Sums are divided by a constant. Counting the complete steps would favour short episodes.
        weights = complete * (complete.size / (self.num_envs * self.num_steps))
        distribution = policy.distribution(obs)
        values = self.baselines(policy, obs, like=returns)
        log_probs = distribution.log_prob(action)
        policy_loss = ops.policy_gradient_loss(log_probs, weights * (returns - values))
        entropy = (weights * distribution.entropy()).mean()
        terms = {"policy_loss": policy_loss, "entropy": entropy}
        if self.baseline:
            terms["value_loss"] = ops.value_loss(values, returns, weights)
        loss = policy_loss + terms.get("value_loss", 0) - self.entropy_coef * entropy
        return loss, {name: Mean(term, weights.mean()) for name, term in terms.items()}

    def baselines(self, policy: ActorPolicy, obs: Observation, like: Array) -> Array:
        return policy.scaled_value(obs) if self.baseline else jnp.zeros_like(like)

    def policy(self, state: ReinforceState) -> ActorPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        return shared.on_policy_noise(self, key, spec.sample_space(), iterations)

    def adopt(self, state: ReinforceState, policy: ActorPolicy) -> ReinforceState:
        return shared.warm_start(state, policy)
