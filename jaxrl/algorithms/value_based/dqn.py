"""Deep Q-learning."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Metrics, Observation, Params, Scalar, Spec, Transition, trees
from jaxrl.core.settings import setting, when
from jaxrl.policies import QPolicy

_PRIORITIZED = when(prioritized=True)


class DQNState(struct.PyTreeNode):
    policy: QPolicy  # The online network, with its normalisation.
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    target_params: Params  # The target network's weights.
    replay: ops.Replay
    steps_since_copy: Array
    priorities: ops.Priorities | None


class Sample(NamedTuple):
    """A batch from replay, ready to be learned from. Each array is [batch_size, ...]."""

    obs: Observation
    action: Array
    target: Array
    weight: Scalar  # The importance weight under prioritised replay, and else 1.


class DQN(shared.ReplaySettings):
    """Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016).

    A network is fitted to bootstrapped targets on transitions drawn from replay. The targets come
    from a copy of the network that is refreshed every `target_period` environment steps. Squared
    error and gradient clipping take the place of the paper's Huber loss. It inherits gamma,
    learning_rate, replay's sizes, and normalisation, which is on.

    >>> import jaxrl
    >>> env, algo = jaxrl.make("Maze", layout="S..G"), DQN(gamma=1, target_period=100)
    >>> trained = jaxrl.train(algo, env, jax.random.key(0), total_steps=8000)
    >>> round(float(trained.policy.value(0)))  # Three steps from the goal, at a cost of 1 each.
    -3
    """

    num_envs: int = 8
    epsilon_start: float = setting(1.0, "Chance of a random action at the start.", 0, 1)
    epsilon_end: float = setting(0.05, "Chance of a random action in the end.", 0, 1)
    exploration_fraction: float = setting(0.2, "Share of the budget over which ε falls.", 0, 1)
    target_period: int = setting(500, "Environment steps between copies to the target.", 1)
    double: bool = setting(True, "Choose the next action online, and value it by the target.")
    dueling: bool = setting(False, "Learn a state value and advantages, and add them.")
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_exponent: float = setting(0.6, "α: priority is |error|^α.", 0, 1, used=_PRIORITIZED)
    importance_exponent: float = setting(0.4, "β, which rises to 1.", 0, 1, used=_PRIORITIZED)
    simulator_defaults = dict(
        num_envs=4, learning_rate=2e-3, n_step=3, target_period=100, dueling=True
    )

    def init(self, key: Array, spec: Spec) -> DQNState:
        policy = shared.init_q_network(
            self, key, spec, epsilon=self.epsilon_end, dueling=self.dueling
        )
        return DQNState(
            policy=policy,
            opt_state=shared.init_optimizer(self, policy),
            reward_stats=shared.init_reward_stats(self),
            target_params=policy.params,
            replay=shared.init_replay(self, policy),
            steps_since_copy=jnp.int32(0),
            priorities=ops.Priorities.create(self.buffer_size) if self.prioritized else None,
        )

    def act(
        self, state: DQNState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        """Act ε-greedily, from `noise` in place of a key. Replay keeps the action's index."""
        explorer = state.policy.replace(epsilon=shared.linear_epsilon(self, clock))
        index = explorer.distribution(obs).sample(noise)
        return explorer.to_action(index), None, index

    def update(
        self, state: DQNState, rollout: Transition, noise: Array, clock: Clock
    ) -> tuple[DQNState, Metrics]:
        """Learn from replay, after a rollout whose arrays are [num_steps, num_envs, ...]."""
        # 1. Store the rollout, at the highest priority so far, and update the normalisation.
        new_steps = self.num_envs * self.num_steps
        replay = shared.add_rollout(state.replay, rollout)
        priorities = state.priorities and replay.prioritize(state.priorities, new_steps)
        state = state.replace(replay=replay, priorities=priorities)
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, rollout, gamma=self.gamma
        )
        policy = shared.update_observation_stats(policy, rollout)
        state = state.replace(policy=policy, reward_stats=reward_stats)

        # 2. Call `learn` num_updates times, once replay holds learning_starts transitions.
        state, metrics = shared.run_updates(self, self.learn, state, noise, clock)

        # 3. Copy the online weights to the target network, if target_period steps have passed.
        steps = state.steps_since_copy + new_steps
        target = trees.select(steps >= self.target_period, state.policy.params, state.target_params)
        state = state.replace(target_params=target, steps_since_copy=steps % self.target_period)
        return state, metrics

    def learn(self, state: DQNState, randoms: Array, clock: Clock) -> tuple[DQNState, Metrics]:
        """Take one gradient step on a batch from replay, which `randoms` chooses."""
        online, priorities = state.policy, state.priorities
        if priorities is None:
            indices, weights = state.replay.draw(randoms), jnp.float32(1)
        else:  # w = P(i)^−β, over its largest value in the batch.
            beta = 1 - (1 - self.importance_exponent) * (1 - clock.progress)
            indices, weights = priorities.draw(randoms, beta=beta)
        batch, discounts = shared.sample_batch(self, state.replay, indices)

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

        if priorities is not None:
            errors = abs(targets - q_values) + 1e-6
            priorities = priorities.set(indices, errors**self.priority_exponent)
        state = state.replace(policy=policy, opt_state=opt_state, priorities=priorities)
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
        action_key, replay_key = jax.random.split(key)
        acting = shared.rollout_noise(self, action_key, spec.sample_space(jointly=True), iterations)
        if not self.prioritized:
            return acting, shared.replay_noise(self, replay_key, iterations)
        levels = ops.Priorities.depth(self.buffer_size)  # Each level of the sum tree takes a draw.
        shape = iterations, self.num_updates, levels, self.batch_size
        return acting, jax.random.uniform(replay_key, shape, jnp.float32)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: DQNState, policy: QPolicy) -> DQNState:
        """Start from a trained policy."""
        return shared.warm_start(state, policy).replace(target_params=policy.params)
