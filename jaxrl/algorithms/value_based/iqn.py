"""Implicit quantile networks."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.value_based.dqn import DQNState
from jaxrl.core import Clock, Metrics, Observation, Scalar, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import ImplicitQuantilePolicy


class IQNState(DQNState):
    policy: ImplicitQuantilePolicy


class IQNNoise(NamedTuple):
    """The random numbers of one gradient step."""

    replay: Array  # Chooses the batch.
    levels: Array  # τ: uniform, as [batch_size, num_quantiles].
    next_levels: Array  # τ′, for the targets.


class Sample(NamedTuple):
    """A batch from replay, ready to be learned from. Each array is [batch_size, ...]."""

    obs: Observation
    action: Array
    levels: Array
    target: Array  # Equally likely returns.
    weight: Scalar  # The importance weight under prioritised replay, and else 1.


class IQN(shared.DQNSettings):
    """Implicit quantile network (Dabney et al., 2018).

    The network takes a level τ beside the observation, and gives that quantile of each action's
    return. It learns as QR-DQN does, at levels that are drawn afresh for each sample. The paper
    also draws those that choose an action, which are evenly spaced here. It inherits DQN's fields.

    >>> import jaxrl
    >>> env, algo = jaxrl.make("Maze", layout="S..G"), IQN(hidden_sizes=(16,), target_period=100)
    >>> int(jaxrl.train(algo, env, jax.random.key(0), total_steps=8000).policy.act(0))  # East.
    1
    """

    num_quantiles: int = setting(8, "Levels drawn for each sample, and for its targets.", 1, 1024)
    num_policy_quantiles: int = setting(16, "Levels whose mean is an action's value.", 1, 1024)
    huber_delta: float = setting(0.01, "κ: errors below this are squared.", 1e-9)

    def init(self, key: Array, spec: Spec) -> IQNState:
        kind, count = ImplicitQuantilePolicy, self.num_policy_quantiles
        policy = shared.init_dqn_policy(self, key, spec, kind, implicit=True, num_levels=count)
        return IQNState.create(self, policy)

    def act(
        self, state: IQNState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        index = shared.explorer(self, state.policy, clock).distribution(obs).sample(noise)
        return state.policy.to_action(index), None, index

    def update(
        self, state: IQNState, rollout: Transition, noise: IQNNoise, clock: Clock
    ) -> tuple[IQNState, Metrics]:
        """Store a rollout, call `learn` num_updates times, and copy to the target if it is time."""
        state = shared.store_rollout(self, state, rollout)
        state, metrics = shared.run_updates(self, self.learn, state, noise, clock)
        return shared.update_target(self, state), metrics

    def learn(self, state: IQNState, noise: IQNNoise, clock: Clock) -> tuple[IQNState, Metrics]:
        """Take one gradient step on a batch from replay."""
        online, target = state.policy, state.policy.replace(params=state.target_params)
        slots, weights = shared.draw_slots(self, state, noise.replay, clock)
        batch, discounts = shared.sample_batch(self, state.replay, slots)

        # 1. The targets are r + γ Z_target(s′, a′, τ′), where a′ is the best action on average.
        best = (online if self.double else target).scaled_q_values(batch.next_obs).argmax(-1)
        next_quantiles = target.scaled_quantiles(batch.next_obs, noise.next_levels)
        rewards, next_returns = batch.reward / online.reward_scale, _of(next_quantiles, best)
        targets = ops.distributional_targets(
            rewards, next_returns, batch.terminated, gamma=discounts
        )

        # 2. Move each Z(s, a, τ) towards the point that has a share τ of the targets below it.
        samples = Sample(batch.obs, batch.action, noise.levels, targets, weights)
        grads, (losses, mean_q) = shared.gradient(self.loss, online, samples)
        optimizer = shared.make_optimizer(self, clock)
        policy, opt_state = shared.gradient_step(optimizer, online, state.opt_state, grads)

        state = state.replace(policy=policy, opt_state=opt_state)
        metrics = {"loss": (weights * losses).mean(), "mean_q": mean_q * online.reward_scale}
        return shared.update_priorities(self, state, slots, losses), metrics

    def loss(
        self, policy: ImplicitQuantilePolicy, samples: Sample
    ) -> tuple[Array, tuple[Array, Array]]:
        """Return the weighted mean quantile loss, and beside it each sample's, and the mean Q."""
        levels = samples.levels
        quantiles = _of(policy.scaled_quantiles(samples.obs, levels), samples.action)
        losses = ops.quantile_losses(quantiles, levels, samples.target, delta=self.huber_delta)
        return (samples.weight * losses).mean(), (losses, quantiles.mean())

    def policy(self, state: IQNState) -> ImplicitQuantilePolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, IQNNoise]:
        dqn_key, level_key = jax.random.split(key)
        acting, replay = shared.dqn_noise(self, dqn_key, spec, iterations)
        shape = 2, iterations, self.num_updates, self.batch_size, self.num_quantiles
        return acting, IQNNoise(replay, *jax.random.uniform(level_key, shape, jnp.float32))

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: IQNState, policy: ImplicitQuantilePolicy) -> IQNState:
        return shared.warm_start(state, policy).replace(target_params=policy.params)


def _of(quantiles: Array, actions: Array) -> Array:
    """Return each sample's own action's, as [batch, levels] from [batch, levels, actions]."""
    return ops.pick(quantiles, actions[:, None])
