"""Soft actor-critic."""

from typing import Self

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.shared import SACNoise
from jaxrl.core import Clock, Metrics, Observation, Params, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import TwinCriticPolicy

_CRITICS, _ACTOR = ["critics"], ["actor", "log_temperature"]  # Entries of `policy.params`.


class SACState(struct.PyTreeNode):
    policy: TwinCriticPolicy  # The actor, both critics and log α, with their normalisation.
    critic_opt_state: optax.OptState
    actor_opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    target_params: Params  # A moving average of `policy.params`. Only its critics are used.
    replay: ops.Replay

    @classmethod
    def create(cls, algo: shared.SACSettings, policy: TwinCriticPolicy) -> Self:
        return cls(
            policy=policy,
            critic_opt_state=shared.init_optimizer(algo, policy, only=_CRITICS),
            actor_opt_state=shared.init_optimizer(algo, policy, only=_ACTOR),
            reward_stats=shared.init_reward_stats(algo),
            target_params=policy.params,
            replay=shared.init_replay(algo, policy),
        )


class SAC(shared.SACSettings):
    """Soft actor-critic, with a learned temperature (Haarnoja et al., 2018).

    The actor maximises Q(s, a) − α log π(a|s), so it stays as random as the task allows. The
    temperature α rises while the entropy is below its target, and falls while it is above. It
    inherits the fields of `shared.SACSettings`, among them normalisation, which is on.

    >>> import jax, jaxrl
    >>> algo = SAC(hidden_sizes=(8,), learning_starts=100)
    >>> trained = jaxrl.train(algo, jaxrl.make("Pendulum-v1"), jax.random.key(0), total_steps=500)
    >>> bool(trained.metrics["temperature"][-1] < algo.temperature)  # It starts out too random.
    True
    """

    target_rate: float = setting(0.005, "τ: how far the targets move at each step.", 0, 1)
    simulator_defaults = dict(
        hidden_sizes=(128, 128),
        learning_rate=3e-3,
        learning_starts=200,
        target_rate=0.02,
        normalize_rewards=False,
        temperature=0.3,
    )

    def init(self, key: Array, spec: Spec) -> SACState:
        return SACState.create(self, shared.init_soft_policy(self, key, spec, TwinCriticPolicy))

    def act(
        self, state: SACState, memory: Array, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Array, Array]:
        """Sample an action, uniformly before learning_starts. `memory` is the last step's noise."""
        sample, noise = shared.explore_box(self, state.policy, memory, obs, noise, clock)
        return state.policy.to_action(sample), noise, sample  # Replay keeps it in [-1, 1].

    def update(
        self, state: SACState, rollout: Transition, noise: SACNoise, clock: Clock
    ) -> tuple[SACState, Metrics]:
        """Store a rollout, update the normalisation, and call `learn` num_updates times."""
        state = shared.store_rollout(self, state, rollout)
        return shared.run_updates(self, self.learn, state, noise, clock)

    def learn(self, state: SACState, noise: SACNoise, clock: Clock) -> tuple[SACState, Metrics]:
        """Take one step of the critics, then of the actor and α, then of the targets."""
        policy, critic_opt, actor_opt = state.policy, state.critic_opt_state, state.actor_opt_state
        optimizer = shared.make_optimizer(self, clock)  # Clipping and Adam, at the annealed rate.
        batch, discounts = shared.sample_batch(self, state.replay, state.replay.draw(noise.replay))
        temperature = jnp.exp(policy.params["log_temperature"])

        # 1. y = r + γ (min Q_target(s′, a′) − α log π(a′|s′)), or r alone after a termination. With
        # n_step the discount is γⁿ. All are in units of the running RMS of the return.
        next_pi = policy.squashed_gaussian(batch.next_obs)
        next_action, next_log_prob = next_pi.sample_and_log_prob(noise.next_action)
        target = policy.replace(params=state.target_params)
        next_q = target.scaled_q_values(batch.next_obs, next_action).min(0)
        soft_values = next_q - temperature * next_log_prob
        rewards = batch.reward / policy.reward_scale
        targets = ops.td_targets(rewards, soft_values, batch.terminated, gamma=discounts)

        # 2. Fit both critics to y.
        grads, metrics = shared.gradient(self.critic_loss, policy, batch, targets, only=_CRITICS)
        policy, critic_opt = shared.gradient_step(optimizer, policy, critic_opt, grads)

        # 3. Improve the actor against the new critics, and adjust α.
        grads, more = shared.gradient(self.actor_loss, policy, batch.obs, noise.action, only=_ACTOR)
        policy, actor_opt = shared.gradient_step(optimizer, policy, actor_opt, grads)
        state = state.replace(policy=policy, critic_opt_state=critic_opt, actor_opt_state=actor_opt)

        # 4. Move the targets a fraction τ towards the new weights.
        moved = shared.polyak_update(state.target_params, policy.params, rate=self.target_rate)
        return state.replace(target_params=moved), {**metrics, **more, "temperature": temperature}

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
        """Return mean(α log π − min Q) + log α (H − target), with α, and then H, held constant.

        `noise` reparameterises the action at each of `obs`, so that gradients flow through it.
        """
        action, log_prob = policy.squashed_gaussian(obs).sample_and_log_prob(noise)
        q_values = policy.scaled_q_values(obs, action).min(0)
        return shared.soft_actor_loss(self, policy, q_values, log_prob)

    def policy(self, state: SACState) -> TwinCriticPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, SACNoise]:
        """Draw the `noise` of many calls to `act`, and of many to `update`, in advance."""
        return shared.sac_noise(self, key, spec, iterations)

    def first_memory(self, state: SACState) -> Array:
        return state.policy.zero_sample(self.num_envs)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        shared.check_bounded_actions(self, spec)
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: SACState, policy: TwinCriticPolicy) -> SACState:
        """Start from a trained policy. The temperature starts afresh, as schedules do."""
        state = shared.soft_warm_start(state, policy)
        return state.replace(target_params=state.policy.params)
