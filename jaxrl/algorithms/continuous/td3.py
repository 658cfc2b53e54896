"""Twin delayed deep deterministic policy gradient."""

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

_CRITICS, _ACTOR = ["critics"], ["actor"]  # Entries of `policy.params`.
Delayed = tuple[TwinCriticPolicy, optax.OptState, Params]  # What a delayed step changes.


class TD3State(struct.PyTreeNode):
    policy: TwinCriticPolicy
    critic_opt_state: optax.OptState
    actor_opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    target_params: Params  # A moving average of the actor and the critics.
    replay: ops.Replay


class TD3Noise(NamedTuple):
    """The random numbers of one gradient step."""

    replay: Array  # Chooses the batch.
    smoothing: Array  # Standard normal, for a′ in the critics' target.


class TD3(shared.ReplaySettings):
    """Twin delayed DDPG (Fujimoto et al., 2018).

    A deterministic actor maximises Q(s, a). Three things stop it exploiting Q's errors: targets
    take the lower of two critics, they smooth over nearby actions, and the actor moves less often.

    >>> import jaxrl
    >>> algo = TD3(hidden_sizes=(8,), learning_starts=100)
    >>> trained = jaxrl.train(algo, jaxrl.make("Pendulum-v1"), jax.random.key(0), total_steps=500)
    >>> bool(trained.policy.value(jnp.array([-1.0, 0, 0])) < 0)  # Hanging down has a cost.
    True
    """

    batch_size: int = 128
    target_rate: float = setting(0.005, "τ: how far the targets move at each step.", 0, 1)
    exploration_noise: float = setting(0.1, "Its standard deviation, where the bounds are ±1.")
    noise_correlation: float = setting(0.0, "Of exploration noise in time. The paper has 0.", 0, 1)
    target_noise: float = setting(0.2, "Standard deviation of the noise on a target's action.")
    target_noise_clip: float = setting(0.5, "That noise is clipped to ± this.")
    policy_delay: int = setting(2, "Critic steps for each step of the actor and the targets.", 1)

    def init(self, key: Array, spec: Spec) -> TD3State:
        policy = shared.init_twin_critics(self, key, spec, noise_std=self.exploration_noise)
        critic_opt, actor_opt = (
            shared.init_optimizer(self, policy, only) for only in (_CRITICS, _ACTOR)
        )
        stats, replay = shared.init_reward_stats(self), shared.init_replay(self, policy)
        return TD3State(policy, critic_opt, actor_opt, stats, policy.params, replay)

    def act(
        self, state: TD3State, memory: Array, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Array, Array]:
        """Add noise to the actor's action, or act uniformly before learning_starts."""
        sample, noise = shared.explore_box(self, state.policy, memory, obs, noise, clock)
        return state.policy.to_action(sample), noise, sample

    def update(
        self, state: TD3State, rollout: Transition, noise: TD3Noise, clock: Clock
    ) -> tuple[TD3State, Metrics]:
        """Store a rollout, update the normalisation, and call `learn` num_updates times."""
        state = shared.store_rollout(self, state, rollout)
        numbers = shared.update_numbers(self, clock)
        return shared.run_updates(self, self.learn, state, (noise, numbers), clock)

    def learn(
        self, state: TD3State, inputs: tuple[TD3Noise, Array], clock: Clock
    ) -> tuple[TD3State, Metrics]:
        """Take one step of the critics, given its noise and its number among all such steps."""
        noise, number = inputs
        policy, target = state.policy, state.policy.replace(params=state.target_params)
        batch, discounts = shared.sample_batch(self, state.replay, state.replay.draw(noise.replay))

        # 1. y = r + γ min Q_target(s′, π_target(s′) + clipped noise), or r after a termination.
        limit = self.target_noise_clip
        smoothing = jnp.clip(self.target_noise * noise.smoothing, -limit, limit)
        next_action = jnp.clip(target.distribution(batch.next_obs).mode() + smoothing, -1, 1)
        next_q = target.scaled_q_values(batch.next_obs, next_action).min(0)
        rewards = batch.reward / policy.reward_scale
        targets = ops.td_targets(rewards, next_q, batch.terminated, gamma=discounts)

        # 2. Fit both critics to y.
        optimizer = shared.make_optimizer(self, clock)
        grads, metrics = shared.gradient(self.critic_loss, policy, batch, targets, only=_CRITICS)
        policy, critic_opt = shared.gradient_step(optimizer, policy, state.critic_opt_state, grads)

        # 3. Every policy_delay steps, improve the actor and move the targets.
        def delayed(policy: TwinCriticPolicy, actor_opt: optax.OptState, old: Params) -> Delayed:
            grads, _ = shared.gradient(self.actor_loss, policy, batch.obs, only=_ACTOR)
            optimizer = shared.make_optimizer(self, clock)
            policy, actor_opt = shared.gradient_step(optimizer, policy, actor_opt, grads)
            moved = shared.polyak_update(old, policy.params, rate=self.target_rate)
            return policy, actor_opt, moved

        before = policy, state.actor_opt_state, state.target_params
        policy, actor_opt, target_params = jax.lax.cond(
            number % self.policy_delay == 0, delayed, lambda *same: same, *before
        )
        state = TD3State(
            policy, critic_opt, actor_opt, state.reward_stats, target_params, state.replay
        )
        return state, metrics

    def critic_loss(
        self, policy: TwinCriticPolicy, batch: Transition, targets: Array
    ) -> tuple[Array, Metrics]:
        """Return the squared error of both of `policy`'s critics from `targets`, on `batch`."""
        q_values = policy.scaled_q_values(batch.obs, batch.action)
        loss = ops.value_loss(q_values, jnp.stack([targets, targets]))
        return loss, {"value_loss": loss, "mean_q": q_values.mean() * policy.reward_scale}

    def actor_loss(self, policy: TwinCriticPolicy, obs: Observation) -> tuple[Array, None]:
        """Return −mean(Q₁(s, π(s))) over `obs`."""
        return -policy.scaled_q_values(obs, policy.distribution(obs).mode(), critics=1).mean(), None

    def policy(self, state: TD3State) -> TwinCriticPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, TD3Noise]:
        action_key, replay_key, smoothing_key = jax.random.split(key, 3)
        acting = shared.rollout_noise(self, action_key, spec.action_space, iterations)
        shape = iterations, self.num_updates, self.batch_size
        smoothing = action_noise(smoothing_key, spec.action_space, shape)
        return acting, TD3Noise(shared.replay_noise(self, replay_key, iterations), smoothing)

    def first_memory(self, state: TD3State) -> Array:
        """The memory is the last step's exploration noise."""
        return state.policy.zero_sample(self.num_envs)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        shared.check_bounded_actions(self, spec)
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: TD3State, policy: TwinCriticPolicy) -> TD3State:
        return shared.warm_start(state, policy).replace(target_params=policy.params)
