"""Deep Q-learning."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Metrics, Observation, Params, Scalar, Spec, Transition
from jaxrl.policies import QPolicy


class DQNState(struct.PyTreeNode):
    policy: QPolicy  # The online network, with its normalisation.
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    target_params: Params  # The target network's weights.
    replay: ops.Replay
    steps_since_copy: Array
    priorities: ops.Priorities | None

    @classmethod
    def create(cls, algo: shared.DQNSettings, policy: QPolicy, **more: Any) -> Self:
        return cls(
            policy=policy,
            opt_state=shared.init_optimizer(algo, policy),
            reward_stats=shared.init_reward_stats(algo),
            target_params=policy.params,
            replay=shared.init_replay(algo, policy),
            steps_since_copy=jnp.int32(0),
            priorities=ops.Priorities.create(algo.buffer_size) if algo.prioritized else None,
            **more,
        )


class Sample(NamedTuple):
    """A batch from replay, ready to be learned from. Each array is [batch_size, ...]."""

    obs: Observation
    action: Array
    target: Array
    weight: Scalar  # The importance weight under prioritised replay, and else 1.


class DQN(shared.DQNSettings):
    """Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016).

    A network is fitted to bootstrapped targets on transitions drawn from replay. The targets come
    from a copy of the network that is refreshed every `target_period` environment steps. Squared
    error and gradient clipping take the place of the paper's Huber loss. Its fields, which C51,
    QRDQN and IQN have too, are in `shared.DQNSettings`. Normalisation is on.

    >>> import jax, jaxrl
    >>> env, algo = jaxrl.make("Maze", layout="S..G"), DQN(gamma=1, target_period=100)
    >>> trained = jaxrl.train(algo, env, jax.random.key(0), total_steps=8000)
    >>> round(float(trained.policy.value(0)))  # Three steps from the goal, at a cost of 1 each.
    -3
    """

    def init(self, key: Array, spec: Spec) -> DQNState:
        return DQNState.create(self, shared.init_dqn_policy(self, key, spec, QPolicy))

    def act(
        self, state: DQNState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        """Act ε-greedily, from `noise` in place of a key. Replay keeps the action's index."""
        index = shared.explorer(self, state.policy, clock).distribution(obs).sample(noise)
        return state.policy.to_action(index), None, index

    def update(
        self, state: DQNState, rollout: Transition, noise: Array, clock: Clock
    ) -> tuple[DQNState, Metrics]:
        """Learn from replay, after a rollout whose arrays are [num_steps, num_envs, ...]."""
        # 1. Store the rollout, at the highest priority so far, and update the normalisation.
        state = shared.store_rollout(self, state, rollout)

        # 2. Call `learn` num_updates times, once replay holds learning_starts transitions.
        state, metrics = shared.run_updates(self, self.learn, state, noise, clock)

        # 3. Copy the online weights to the target network, if target_period steps have passed.
        return shared.update_target(self, state), metrics

    def learn(self, state: DQNState, randoms: Array, clock: Clock) -> tuple[DQNState, Metrics]:
        """Take one gradient step on a batch from replay, which `randoms` chooses."""
        online = state.policy
        slots, weights = shared.draw_slots(self, state, randoms, clock)  # Uniform, or by priority.
        batch, discounts = shared.sample_batch(self, state.replay, slots)

        # y = r + γ Q_target(s′, argmax Q(s′, ·)), or r alone after a termination. With n_step, r
        # sums n rewards and the discount is γⁿ. All are in units of the running RMS of the return.
        next_q = online.replace(params=state.target_params).scaled_q_values(batch.next_obs)
        selection_q = online.scaled_q_values(batch.next_obs) if self.double else next_q
        rewards = batch.reward / online.reward_scale
        targets = ops.q_learning_targets(
            rewards, next_q, selection_q, batch.terminated, gamma=discounts
        )

        samples = Sample(batch.obs, batch.action, targets, weights)
        grads, (loss, q_values) = shared.gradient(self.loss, online, samples)
        optimizer = shared.make_optimizer(self, clock)  # Clipping and Adam, at the annealed rate.
        policy, opt_state = shared.gradient_step(optimizer, online, state.opt_state, grads)

        state = state.replace(policy=policy, opt_state=opt_state)
        state = shared.update_priorities(self, state, slots, targets - q_values)
        return state, {"loss": loss, "mean_q": q_values.mean() * online.reward_scale}

    def loss(self, policy: QPolicy, samples: Sample) -> tuple[Array, tuple[Array, Array]]:
        """Return ½ mean(w (Q(s, a) − y)²), and beside it the loss to report and each Q(s, a).

        `policy` holds the weights that are being differentiated. `samples` is constant.
        """
        q_values = ops.pick(policy.scaled_q_values(samples.obs), samples.action)
        loss = ops.value_loss(q_values, samples.target, samples.weight)
        return loss, (loss, q_values)

    def policy(self, state: DQNState) -> QPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        """Draw the `noise` of many calls to `act`, and of many to `update`, in advance."""
        return shared.dqn_noise(self, key, spec, iterations)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: DQNState, policy: QPolicy) -> DQNState:
        """Start from a trained policy."""
        return shared.warm_start(state, policy).replace(target_params=policy.params)
