"""Soft actor-critic."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Metrics, Observation, Params, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import TwinCriticPolicy, action_noise

_CRITICS, _ACTOR = ["critics"], ["actor", "log_temperature"]  # Entries of `policy.params`.


class SACState(struct.PyTreeNode):
    policy: TwinCriticPolicy  # The actor, both critics and log α, with their normalisation.
    critic_optimizer_state: optax.OptState
    actor_optimizer_state: optax.OptState
    reward_stats: ops.RewardStats | None
    target_params: Params  # A moving average of `policy.params`. Only its critics are used.
    replay: ops.Replay


class SACNoise(NamedTuple):
    """The random numbers of one gradient step."""

    replay: Array  # Chooses the batch.
    next_action: Array  # Standard normal, for a′ in the critics' target.
    action: Array  # Standard normal, for the action in the actor's loss.


class SAC(shared.ReplayFields):
    """Soft actor-critic, with a learned temperature (Haarnoja et al., 2018).

    The actor maximises Q(s, a) − α log π(a|s), so it stays as random as the task allows. The
    temperature α rises while the entropy is below its target, and falls while it is above.

    >>> import jaxrl
    >>> algo = SAC(hidden_sizes=(8,), learning_starts=100)
    >>> trained = jaxrl.train(algo, jaxrl.make("Pendulum-v1"), jax.random.key(0), total_steps=500)
    >>> first, *_, last = trained.metrics["temperature"][20:]  # From the first gradient step.
    >>> bool(last < first)  # A new actor is more random than the target, so α falls.
    True
    """

    batch_size: int = 128
    target_rate: float = setting(0.005, "τ: how far the targets move at each step.", 0, 1)
    temperature: float = setting(0.01, "The first value of α.", 1e-9)
    target_entropy: float = setting(-1.0, "For each dimension of an action in [-1, 1].", -100, 0.69)
    noise_correlation: float = setting(0.0, "Of exploration noise, from step to step.", 0, 1)

    def init(self, key: Array, spec: Spec) -> SACState:
        policy = shared.init_twin_critics(self, key, spec)
        log_temperature = jnp.log(jnp.float32(self.temperature))
        policy = policy.replace(params=policy.params | {"log_temperature": log_temperature})
        return SACState(
            policy=policy,
            critic_optimizer_state=shared.init_optimizer(self, policy, only=_CRITICS),
            actor_optimizer_state=shared.init_optimizer(self, policy, only=_ACTOR),
            reward_stats=shared.init_reward_stats(self),
            target_params=policy.params,
            replay=shared.init_replay(self, policy),
        )

    def act(
        self, state: SACState, memory: Array, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Array, Array]:
        """Sample an action, uniformly before learning_starts. `memory` is the last step's noise."""
        noise = shared.correlated_noise(memory, noise, correlation=self.noise_correlation)
        started = shared.learning_has_started(self, clock)
        sample = shared.sample_or_uniform(state.policy, obs, noise, use_policy=started)
        return state.policy.to_action(sample), noise, sample  # Replay keeps it in [-1, 1].

    def update(
        self, state: SACState, batch: Transition, noise: SACNoise, clock: Clock
    ) -> tuple[SACState, Metrics]:
        """Store a rollout, update the normalisation, and call `learn` num_updates times."""
        replay = shared.add_rollout(state.replay, batch)
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, batch, gamma=self.gamma
        )
        policy = shared.update_observation_stats(policy, batch)
        state = state.replace(policy=policy, reward_stats=reward_stats, replay=replay)
        return shared.run_updates(self, self.learn, state, noise, clock)

    def learn(self, state: SACState, noise: SACNoise, clock: Clock) -> tuple[SACState, Metrics]:
        """Take one step of the critics, then of the actor and α, then of the targets."""
        policy, optimizer = state.policy, shared.make_optimizer(self, clock)  # Adam, with clipping.
        batch, discounts = shared.sample_batch(self, state.replay, state.replay.draw(noise.replay))
        temperature = jnp.exp(policy.params["log_temperature"])

        # 1. y = r + γ (min Q_target(s′, a′) − α log π(a′|s′)), or r alone after a termination.
        # Rewards are divided by the reward scale, and `scaled_q_values` are in the same units.
        target = policy.replace(params=state.target_params)
        next_pi = policy.squashed_gaussian(batch.next_obs)
        next_q = target.scaled_q_values(batch.next_obs, next_pi.sample(noise.next_action)).min(0)
        soft_values = next_q - temperature * next_pi.log_prob_of_sample(noise.next_action)
        rewards = batch.reward / policy.reward_scale
        targets = ops.td_targets(rewards, soft_values, batch.terminated, gamma=discounts)

        # 2. Fit both critics to y.
        grads, fit = shared.gradient(self.critic_loss, policy, batch, targets, only=_CRITICS)
        policy, critic = shared.gradient_step(
            optimizer, policy, state.critic_optimizer_state, grads
        )

        # 3. Improve the actor against the new critics, and adjust α.
        grads, metrics = shared.gradient(
            self.actor_loss, policy, batch.obs, noise.action, only=_ACTOR
        )
        policy, actor = shared.gradient_step(optimizer, policy, state.actor_optimizer_state, grads)

        # 4. Move the targets a fraction τ towards the new weights.
        target_params = shared.polyak_update(
            state.target_params, policy.params, rate=self.target_rate
        )
        state = SACState(policy, critic, actor, state.reward_stats, target_params, state.replay)
        return state, {**fit, **metrics, "temperature": temperature}

    def critic_loss(
        self, policy: TwinCriticPolicy, batch: Transition, targets: Array
    ) -> tuple[Array, Metrics]:
        """Return ½ mean((Q(s, a) − y)²) over both critics and `batch`, where y is `targets`."""
        q_values = policy.scaled_q_values(batch.obs, batch.action)  # [2, batch_size]
        loss = ops.value_loss(q_values, jnp.stack([targets, targets]))
        return loss, {"value_loss": loss, "mean_q": q_values.mean() * policy.reward_scale}

    def actor_loss(
        self, policy: TwinCriticPolicy, obs: Observation, noise: Array
    ) -> tuple[Array, Metrics]:
        """Return the sum of the actor's loss and α's. Neither has a gradient in the other.

        `noise` reparameterises the action at each of `obs`, so that gradients flow through it.
        """
        pi, log_temperature = policy.squashed_gaussian(obs), policy.params["log_temperature"]
        q_values = policy.scaled_q_values(obs, pi.sample(noise)).min(0)
        entropy = -pi.log_prob_of_sample(noise).mean()
        policy_loss = -q_values.mean() - jax.lax.stop_gradient(jnp.exp(log_temperature)) * entropy
        excess = jax.lax.stop_gradient(entropy) - self.target_entropy * noise.shape[-1]
        return policy_loss + log_temperature * excess, {
            "policy_loss": policy_loss,
            "entropy": entropy,
        }

    def policy(self, state: SACState) -> TwinCriticPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, SACNoise]:
        """Draw the `noise` of many calls to `act`, and of many to `update`, in advance."""
        action_key, replay_key, update_key = jax.random.split(key, 3)
        acting = shared.rollout_noise(self, action_key, spec.action_space, iterations)
        shape = iterations, self.num_updates, 2, self.batch_size
        normals = jnp.unstack(action_noise(update_key, spec.action_space, shape), axis=2)
        return acting, SACNoise(shared.replay_noise(self, replay_key, iterations), *normals)

    def first_memory(self, state: SACState) -> Array:
        return state.policy.blank_choice(self.num_envs)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        shared.check_bounded_actions(self, spec)
        return shared.fit_replay_to_budget(self, total_steps)

    def adopt(self, state: SACState, policy: TwinCriticPolicy) -> SACState:
        """Start from a trained policy. The temperature starts afresh, as schedules do."""
        params = policy.params | {"log_temperature": state.policy.params["log_temperature"]}
        return shared.warm_start(state, policy.replace(params=params)).replace(target_params=params)
