"""Quantile regression DQN."""

from typing import NamedTuple, Self

from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.value_based.dqn import DQNState
from jaxrl.core import Clock, Metrics, Observation, Scalar, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import QuantilePolicy


class QRDQNState(DQNState):
    policy: QuantilePolicy


class Sample(NamedTuple):
    """A batch from replay, ready to be learned from. Each array is [batch_size, ...]."""

    obs: Observation
    action: Array
    target: Array  # Equally likely returns.
    weight: Scalar  # The importance weight under prioritised replay, and else 1.


class QRDQN(shared.DQNSettings):
    """Quantile regression DQN (Dabney et al., 2018).

    For each action the network gives the return's quantiles at `num_quantiles` evenly spaced
    levels. Where C51 fixes the returns and learns their probabilities, this does the reverse, and
    so needs no range. It inherits DQN's fields.

    >>> import jax, jaxrl
    >>> env, algo = jaxrl.make("Maze", layout="S..G"), QRDQN(gamma=0.5, target_period=100)
    >>> policy = jaxrl.train(algo, env, jax.random.key(0), total_steps=8000).policy
    >>> policy.quantiles(0, [0.1, 0.5, 0.9]).shape  # For each of four moves.
    (4, 3)
    """

    num_quantiles: int = setting(32, "Quantiles of each action's return.", 1, 1024)
    huber_delta: float = setting(0.01, "κ: errors below this are squared.", 1e-9)

    def init(self, key: Array, spec: Spec) -> QRDQNState:
        policy = shared.init_dqn_policy(self, key, spec, QuantilePolicy, atoms=self.num_quantiles)
        return QRDQNState.create(self, policy)

    def act(
        self, state: QRDQNState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        index = shared.explorer(self, state.policy, clock).distribution(obs).sample(noise)
        return state.policy.to_action(index), None, index

    def update(
        self, state: QRDQNState, rollout: Transition, noise: Array, clock: Clock
    ) -> tuple[QRDQNState, Metrics]:
        """Store a rollout, call `learn` num_updates times, and copy to the target if it is time."""
        state = shared.store_rollout(self, state, rollout)
        state, metrics = shared.run_updates(self, self.learn, state, noise, clock)
        return shared.update_target(self, state), metrics

    def learn(self, state: QRDQNState, randoms: Array, clock: Clock) -> tuple[QRDQNState, Metrics]:
        """Take one gradient step on a batch from replay, which `randoms` chooses."""
        online, target = state.policy, state.policy.replace(params=state.target_params)
        slots, weights = shared.draw_slots(self, state, randoms, clock)
        batch, discounts = shared.sample_batch(self, state.replay, slots)

        # 1. The targets are r + γz, for each quantile z of the action that is best on average.
        best = (online if self.double else target).scaled_q_values(batch.next_obs).argmax(-1)
        next_quantiles = ops.pick_row(target.scaled_quantiles(batch.next_obs), best)
        targets = ops.distributional_targets(
            batch.reward / online.reward_scale, next_quantiles, batch.terminated, gamma=discounts
        )

        # 2. Move each quantile towards the point that has its own share of the targets below it.
        samples = Sample(batch.obs, batch.action, targets, weights)
        grads, (losses, mean_q) = shared.gradient(self.loss, online, samples)
        optimizer = shared.make_optimizer(self, clock)
        policy, opt_state = shared.gradient_step(optimizer, online, state.opt_state, grads)

        state = state.replace(policy=policy, opt_state=opt_state)
        metrics = {"loss": (weights * losses).mean(), "mean_q": mean_q * online.reward_scale}
        return shared.update_priorities(self, state, slots, losses), metrics

    def loss(self, policy: QuantilePolicy, samples: Sample) -> tuple[Array, tuple[Array, Array]]:
        """Return the weighted mean quantile loss, and beside it each sample's, and the mean Q."""
        quantiles = ops.pick_row(policy.scaled_quantiles(samples.obs), samples.action)
        levels = ops.quantile_levels(self.num_quantiles)
        losses = ops.quantile_losses(quantiles, levels, samples.target, delta=self.huber_delta)
        return (samples.weight * losses).mean(), (losses, quantiles.mean())

    def policy(self, state: QRDQNState) -> QuantilePolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        return shared.dqn_noise(self, key, spec, iterations)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: QRDQNState, policy: QuantilePolicy) -> QRDQNState:
        return shared.warm_start(state, policy).replace(target_params=policy.params)
