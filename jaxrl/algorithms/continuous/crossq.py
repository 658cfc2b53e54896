"""CrossQ."""

from typing import Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.shared import SACNoise
from jaxrl.core import Clock, Metrics, Observation, Scalar, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import TwinCriticPolicy

_CRITICS, _ACTOR = ["critics"], ["actor", "log_temperature"]  # Entries of `policy.params`.
Stepped = tuple[TwinCriticPolicy, optax.OptState]


class CrossQState(struct.PyTreeNode):
    policy: TwinCriticPolicy  # The actor, both critics and log α, with their batch statistics.
    critic_opt_state: optax.OptState
    actor_opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    replay: ops.Replay


def _unless_own_optimizer(algo: "CrossQ") -> str | None:
    return None if algo.optimizer is None else "beside an optimizer of your own"


class CrossQ(shared.SACSettings):
    """SAC with batch normalisation in place of target networks (Bhatt et al., 2024).

    Targets that come from the critics themselves are never out of date, so fewer steps are needed.
    They stay stable because (s, a) and (s′, a′) pass through the critics as one batch, and so are
    normalised by the same statistics. It inherits SAC's fields, but for target_rate.

    >>> import jaxrl
    >>> algo = CrossQ(hidden_sizes=(8,), critic_sizes=(16,), learning_starts=100)
    >>> trained = jaxrl.train(algo, jaxrl.make("Pendulum-v1"), jax.random.key(0), total_steps=500)
    >>> bool(trained.metrics["temperature"][-1] < algo.temperature)  # It starts out too random.
    True
    """

    critic_sizes: tuple[int, ...] = setting((128, 128), "The critics' hidden layers.", 1, 1 << 16)
    policy_delay: int = setting(3, "Critic steps for each step of the actor.", 1)
    adam_beta1: float = setting(0.5, "Adam's momentum.", 0, 0.999, used=_unless_own_optimizer)
    dropout: float | None = setting(None, "Share of the critics' units to drop.", 0, 0.99)
    simulator_defaults = dict(hidden_sizes=(128, 128), critic_sizes=(256, 256), learning_starts=200)

    def init(self, key: Array, spec: Spec) -> CrossQState:
        policy = shared.init_soft_policy(
            self,
            key,
            spec,
            TwinCriticPolicy,
            batch_norm=True,
            dropout=self.dropout,
            hidden_sizes=self.critic_sizes,
        )
        return CrossQState(
            policy=policy,
            critic_opt_state=shared.init_optimizer(self, policy, only=_CRITICS),
            actor_opt_state=shared.init_optimizer(self, policy, only=_ACTOR),
            reward_stats=shared.init_reward_stats(self),
            replay=shared.init_replay(self, policy),
        )

    def act(
        self, state: CrossQState, memory: Array, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Array, Array]:
        """Sample an action, uniformly before learning_starts. `memory` is the last step's noise."""
        sample, noise = shared.explore_box(self, state.policy, memory, obs, noise, clock)
        return state.policy.to_action(sample), noise, sample

    def update(
        self, state: CrossQState, rollout: Transition, noise: SACNoise, clock: Clock
    ) -> tuple[CrossQState, Metrics]:
        """Store a rollout, update the normalisation, and call `learn` num_updates times."""
        state = shared.store_rollout(self, state, rollout)
        numbers = shared.update_numbers(self, clock)
        return shared.run_updates(self, self.learn, state, (noise, numbers), clock)

    def learn(
        self, state: CrossQState, inputs: tuple[SACNoise, Array], clock: Clock
    ) -> tuple[CrossQState, Metrics]:
        """Take one step of the critics, given its noise and its number among all such steps.

        A network uses a batch's own statistics in its own loss, and running ones everywhere else.
        """
        (noise, number), policy = inputs, state.policy
        batch, discounts = shared.sample_batch(self, state.replay, state.replay.draw(noise.replay))
        temperature = jnp.exp(policy.params["log_temperature"])

        # 1. Draw a′, and fit both critics.
        next_pi = policy.squashed_gaussian(batch.next_obs)
        next_action, next_log_prob = next_pi.sample_and_log_prob(noise.next_action)
        samples = batch, discounts, next_action, -temperature * next_log_prob
        grads, metrics = shared.gradient(self.critic_loss, policy, *samples, only=_CRITICS)
        optimizer = shared.make_optimizer(self, clock)
        policy, critic_opt = shared.gradient_step(optimizer, policy, state.critic_opt_state, grads)

        # 2. Every policy_delay steps, improve the actor and adjust α.
        def improve(policy: TwinCriticPolicy, actor_opt: optax.OptState) -> Stepped:
            loss = self.actor_loss
            grads, _ = shared.gradient(loss, policy, batch.obs, noise.action, only=_ACTOR)
            return shared.gradient_step(optimizer, policy, actor_opt, grads)

        policy, actor_opt = jax.lax.cond(
            number % self.policy_delay == 0,
            improve,
            lambda *same: same,
            policy,
            state.actor_opt_state,
        )
        state = state.replace(policy=policy, critic_opt_state=critic_opt, actor_opt_state=actor_opt)
        return state, {**metrics, "entropy": -next_log_prob.mean(), "temperature": temperature}

    def critic_loss(
        self,
        policy: TwinCriticPolicy,
        batch: Transition,
        discounts: Scalar,
        next_action: Array,
        entropy_bonus: Array,
    ) -> tuple[Array, Metrics]:
        """Return ½ mean((Q(s, a) − y)²), with y = r + γ (min Q(s′, a′) + bonus) held constant."""
        now, later = (batch.obs, batch.action), (batch.next_obs, next_action)
        both = jax.tree.map(lambda *halves: jnp.concatenate(halves), now, later)
        q_values, next_q = jnp.split(policy.scaled_q_values(*both), 2, -1)  # Each [2, batch_size].
        rewards, soft_values = batch.reward / policy.reward_scale, next_q.min(0) + entropy_bonus
        targets = ops.td_targets(rewards, soft_values, batch.terminated, gamma=discounts)
        loss = ops.value_loss(q_values, jnp.stack([targets, targets]))
        return loss, {"value_loss": loss, "mean_q": q_values.mean() * policy.reward_scale}

    def actor_loss(
        self, policy: TwinCriticPolicy, obs: Observation, noise: Array
    ) -> tuple[Array, Metrics]:
        """Return SAC's loss for the actor and α, where Q is the lower critic."""
        action, log_prob = policy.squashed_gaussian(obs).sample_and_log_prob(noise)
        q_values = policy.scaled_q_values(obs, action).min(0)
        return shared.soft_actor_loss(self, policy, q_values, log_prob)

    def policy(self, state: CrossQState) -> TwinCriticPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, SACNoise]:
        return shared.sac_noise(self, key, spec, iterations)

    def first_memory(self, state: CrossQState) -> Array:
        return state.policy.zero_sample(self.num_envs)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        shared.check_bounded_actions(self, spec)
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: CrossQState, policy: TwinCriticPolicy) -> CrossQState:
        return shared.soft_warm_start(state, policy)
