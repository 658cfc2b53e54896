"""Deep Q-learning."""

import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.base import EpsilonSchedule
from jaxrl.algorithms.deep import DeepLearner, DeepState
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Mean, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec, split_mask
from jaxrl.networks import Activation
from jaxrl.policies import QPolicy, action_noise


class DQNState(DeepState):
    target_params: Any
    steps_since_copy: Array
    replay: Any
    priorities: ops.Priorities | None


class DQN(EpsilonSchedule, DeepLearner):
    """Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016).

    A network is fitted to bootstrapped targets on transitions drawn from replay. The targets come
    from a copy of the network that is refreshed every `target_period` environment steps.

    >>> DQN(buffer_size=1e4).buffer_size
    10000
    """

    num_envs: int = 8
    activation: Activation = "relu"
    max_grad_norm: float = 10.0
    buffer_size: int = setting(100_000, "Transitions that replay holds.", 1)
    batch_size: int = setting(64, "Transitions in each gradient step.", 1, 1 << 20)
    learning_starts: int = setting(1_000, "Environment steps before the first gradient step.")
    num_updates: int = setting(1, "Gradient steps in each iteration.", 1, 1 << 20)
    target_period: int = setting(500, "Environment steps between copies to the target.", 1)
    double: bool = setting(True, "Choose the next action online, and value it by the target.")
    dueling: bool = setting(False, "Learn a state value and advantages, and add them.")
    n_step: int = setting(1, "Rewards in each target before it bootstraps.", 1, 1000)
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_exponent: float = setting(0.6, "A priority is |error| to this power.", 0, 1)
    importance_exponent: float = setting(0.4, "Starting correction for that; it rises to 1.", 0, 1)

    def check(self) -> None:
        if self.buffer_size < self.rollout_size:
            raise JaxrlError(
                f"buffer_size={self.buffer_size} cannot hold one iteration. It must be at least "
                f"num_envs × num_steps = {self.rollout_size}."
            )

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        """Replay needs no room for more than will ever be collected."""
        if total_steps < self.learning_starts:
            warnings.warn("DQN will not learn: learning_starts is above total_steps.", stacklevel=4)
        return self.replace(buffer_size=min(self.buffer_size, max(total_steps, self.rollout_size)))

    def init(self, key: Array, spec: Spec) -> DQNState:
        network = self.build_network(spec, self.count_actions(spec), dueling=self.dueling)
        params = network.init(key, split_mask(spec.blank_observation())[0])["params"]
        epsilon = jnp.float32(self.epsilon_end)
        policy = QPolicy(network=network, epsilon=epsilon, **self.policy_fields(spec, params))
        return DQNState(
            target_params=params,
            steps_since_copy=jnp.int32(0),
            replay=ops.Replay.create(Transition.blank(spec), self.buffer_size),
            priorities=ops.Priorities.create(self.buffer_size) if self.prioritized else None,
            **self.state_fields(policy),
        )

    def adopt(self, state: Any, policy: QPolicy) -> Any:
        return super().adopt(state, policy).replace(target_params=policy.params)

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, replay_key = jax.random.split(key)
        acting = action_noise(
            action_key, spec.action_space, (iterations, self.num_steps, self.num_envs)
        )
        updates = iterations, self.num_updates
        if self.prioritized:
            shape = *updates, ops.Priorities.depth(self.buffer_size), self.batch_size
            return acting, jax.random.uniform(replay_key, shape, jnp.float32)
        return acting, jax.random.bits(replay_key, (*updates, self.batch_size), jnp.uint32)

    def act(
        self, state: DQNState, memory: None, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        explorer = state.policy.replace(epsilon=self.epsilon(clock))
        return explorer.distribution(obs).sample(noise), memory, None

    def update(
        self, state: DQNState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DQNState, Metrics]:
        if (priorities := state.priorities) is not None:
            slots = state.replay.next_slots(self.rollout_size)
            state = state.replace(priorities=priorities.set(slots, priorities.highest))
        replay = state.replay.add(trees.flatten_batch(batch))
        state = self.track_observations(self.track_rewards(state, batch), batch)

        def learn(i: Array, carry: tuple[DQNState, Array]) -> tuple[DQNState, Array]:
            state, metrics = self.learn(carry[0], replay, noise[i], clock)
            return state, carry[1] + metrics

        # Replay stays outside the loop's carry, as the loop only reads it.
        warm_up = max(self.learning_starts - 1, 0) // self.rollout_size
        count = jnp.where(clock.iteration >= warm_up, self.num_updates, 0)
        start = state.replace(replay=None), jnp.zeros(2, jnp.float32)
        state, (loss, mean_q) = jax.lax.fori_loop(0, count, learn, start)

        steps = state.steps_since_copy + self.rollout_size
        due = steps >= self.target_period
        return state.replace(
            target_params=trees.select(due, state.policy.params, state.target_params),
            steps_since_copy=steps % self.target_period,
            replay=replay,
        ), {"loss": Mean(loss, count), "mean_q": Mean(mean_q, count)}

    def learn(
        self, state: DQNState, replay: ops.Replay, noise: Array, clock: Clock
    ) -> tuple[DQNState, Array]:
        """Return the state after one gradient step, and its loss and mean Q."""
        priorities = state.priorities
        if priorities is None:
            slots, weights = replay.draw(noise), jnp.float32(1)
        else:
            correction = 1 - (1 - self.importance_exponent) * (1 - clock.progress)
            slots, weights = priorities.draw(noise, correction=correction)
        sample, discounts = replay.get_n_step(
            slots, n=self.n_step, stride=self.num_envs, gamma=self.gamma
        )

        online, target = state.policy, state.policy.replace(params=state.target_params)
        next_q = target.scaled_q_values(sample.next_obs)
        chooser_q = online.scaled_q_values(sample.next_obs) if self.double else next_q
        rewards = sample.reward / online.reward_scale
        targets = ops.q_learning_targets(
            rewards, next_q, chooser_q, sample.terminated, gamma=discounts
        )

        state, (loss, q_values) = self.descend(state, self.loss, (sample, targets, weights), clock)
        if priorities is not None:
            sizes = (abs(targets - q_values) + 1e-6) ** self.priority_exponent
            state = state.replace(priorities=priorities.set(slots, sizes))
        return state, jnp.stack([loss, q_values.mean() * online.reward_scale])

    def loss(self, policy: QPolicy, data: tuple[Transition, Array, Array]) -> tuple[Array, Any]:
        sample, targets, weights = data
        q_values = ops.pick(policy.scaled_q_values(sample.obs), sample.action)
        loss = ops.value_loss(q_values, targets, weights)
        return loss, (loss, q_values)
