"""Truncated quantile critics."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.continuous.sac import SAC, SACState
from jaxrl.algorithms.shared import SACNoise
from jaxrl.core import Clock, Metrics, Observation, Spec, Transition
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import setting
from jaxrl.policies import QuantileCriticPolicy

_CRITICS, _ACTOR = ["critics"], ["actor", "log_temperature"]  # Entries of `policy.params`.


class TQCState(SACState):
    policy: QuantileCriticPolicy


def _check_dropped(algo: "TQC") -> None:
    if algo.dropped_quantiles >= algo.num_quantiles:
        raise JaxrlError(
            f"dropped_quantiles={algo.dropped_quantiles} would leave none of "
            f"num_quantiles={algo.num_quantiles}."
        )


class TQC(shared.SACSettings):
    """Truncated quantile critics (Kuznetsov et al., 2020).

    It is SAC with critics that each learn quantiles of the return. SAC guards against
    overestimation with the lower of two values. This pools all the critics' quantiles and drops
    the highest few, which is a finer control. It inherits SAC's fields.

    >>> import jax, jaxrl
    >>> algo = TQC(hidden_sizes=(8,), learning_starts=100)
    >>> trained = jaxrl.train(algo, jaxrl.make("Pendulum-v1"), jax.random.key(0), total_steps=500)
    >>> bool(trained.policy.value(jnp.array([-1.0, 0, 0])) < 0)  # Hanging down has a cost.
    True
    """

    target_rate: float = setting(0.005, "τ: how far the targets move at each step.", 0, 1)
    num_critics: int = setting(2, "Critics whose quantiles are pooled.", 1, 64)
    num_quantiles: int = setting(25, "Quantiles that each critic gives.", 1, 1024)
    dropped_quantiles: int = setting(2, "Left out of a target, a critic.", check=_check_dropped)
    huber_delta: float = setting(0.01, "κ: errors below this are squared.", 1e-9)
    dropout: float | None = setting(None, "Share of the critics' units to drop.", 0, 0.99)
    layer_norm: bool = setting(False, "Normalise each of the critics' hidden layers.")
    simulator_defaults = SAC.simulator_defaults

    def init(self, key: Array, spec: Spec) -> TQCState:
        policy = shared.init_soft_policy(
            self,
            key,
            spec,
            QuantileCriticPolicy,
            num_critics=self.num_critics,
            outputs=self.num_quantiles,
            dropout=self.dropout,
            layer_norm=self.layer_norm,
        )
        return TQCState.create(self, policy)

    def act(
        self, state: TQCState, memory: Array, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Array, Array]:
        """Sample an action, uniformly before learning_starts. `memory` is the last step's noise."""
        sample, noise = shared.explore_box(self, state.policy, memory, obs, noise, clock)
        return state.policy.to_action(sample), noise, sample

    def update(
        self, state: TQCState, rollout: Transition, noise: SACNoise, clock: Clock
    ) -> tuple[TQCState, Metrics]:
        """Store a rollout, update the normalisation, and call `learn` num_updates times."""
        state = shared.store_rollout(self, state, rollout)
        return shared.run_updates(self, self.learn, state, noise, clock)

    def learn(self, state: TQCState, noise: SACNoise, clock: Clock) -> tuple[TQCState, Metrics]:
        """Take one step of the critics, then of the actor and α, then of the targets."""
        policy, critic_opt, actor_opt = state.policy, state.critic_opt_state, state.actor_opt_state
        optimizer = shared.make_optimizer(self, clock)
        batch, discounts = shared.sample_batch(self, state.replay, state.replay.draw(noise.replay))
        temperature = jnp.exp(policy.params["log_temperature"])

        # 1. The targets are r + γ (z − α log π(a′|s′)), for each quantile z of each target critic.
        next_pi = policy.squashed_gaussian(batch.next_obs)
        next_action, next_log_prob = next_pi.sample_and_log_prob(noise.next_action)
        target = policy.replace(params=state.target_params)
        pooled = jnp.hstack(list(target.scaled_quantiles(batch.next_obs, next_action)))
        soft_returns = pooled - temperature * next_log_prob[:, None]
        targets = ops.distributional_targets(
            batch.reward / policy.reward_scale, soft_returns, batch.terminated, gamma=discounts
        )

        # 2. Fit every critic to all but the highest of those. The weights have a mean of 1.
        kept = self.num_quantiles - self.dropped_quantiles
        weights = ops.is_among_lowest(pooled, self.num_critics * kept).astype(jnp.float32)
        samples = batch, targets, weights * (self.num_quantiles / kept)
        grads, metrics = shared.gradient(self.critic_loss, policy, *samples, only=_CRITICS)
        policy, critic_opt = shared.gradient_step(optimizer, policy, critic_opt, grads)

        # 3. Improve the actor against the new critics, and adjust α.
        grads, more = shared.gradient(self.actor_loss, policy, batch.obs, noise.action, only=_ACTOR)
        policy, actor_opt = shared.gradient_step(optimizer, policy, actor_opt, grads)
        state = state.replace(policy=policy, critic_opt_state=critic_opt, actor_opt_state=actor_opt)

        # 4. Move the targets a fraction τ towards the new weights.
        moved = shared.polyak_update(state.target_params, policy.params, rate=self.target_rate)
        return state.replace(target_params=moved), {**metrics, **more, "temperature": temperature}

    def critic_loss(
        self, policy: QuantileCriticPolicy, batch: Transition, targets: Array, weights: Array
    ) -> tuple[Array, Metrics]:
        """Return the mean quantile loss. `targets` and `weights` are [batch_size, targets]."""
        quantiles = jnp.hstack(list(policy.scaled_quantiles(batch.obs, batch.action)))
        levels = jnp.tile(ops.quantile_levels(self.num_quantiles), self.num_critics)
        loss = ops.quantile_losses(
            quantiles, levels, targets, delta=self.huber_delta, weights=weights
        ).mean()
        return loss, {"value_loss": loss, "mean_q": quantiles.mean() * policy.reward_scale}

    def actor_loss(
        self, policy: QuantileCriticPolicy, obs: Observation, noise: Array
    ) -> tuple[Array, Metrics]:
        """Return SAC's loss for the actor and α, where Q is the mean of every quantile."""
        action, log_prob = policy.squashed_gaussian(obs).sample_and_log_prob(noise)
        q_values = policy.scaled_q_values(obs, action).mean(0)
        return shared.soft_actor_loss(self, policy, q_values, log_prob)

    def policy(self, state: TQCState) -> QuantileCriticPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, SACNoise]:
        return shared.sac_noise(self, key, spec, iterations)

    def first_memory(self, state: TQCState) -> Array:
        return state.policy.zero_sample(self.num_envs)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        shared.check_bounded_actions(self, spec)
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: TQCState, policy: QuantileCriticPolicy) -> TQCState:
        state = shared.soft_warm_start(state, policy)
        return state.replace(target_params=state.policy.params)
