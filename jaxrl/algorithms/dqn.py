"""Deep Q-learning."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.off_policy import OffPolicy, ReplayState
from jaxrl.algorithms.q_network import QNetworkLearner
from jaxrl.core import trees
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec


class DQNState(ReplayState):
    steps_since_copy: Array
    priorities: ops.Priorities | None


class DQN(QNetworkLearner, OffPolicy):
    """Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016).

    A network is fitted to bootstrapped targets on transitions drawn from replay. The targets come
    from a copy of the network that is refreshed every `target_period` environment steps.

    >>> DQN(buffer_size=1e4).buffer_size
    10000
    """

    metric_names = "loss", "mean_q"

    num_envs: int = 8
    target_period: int = setting(500, "Environment steps between copies to the target.", 1)
    double: bool = setting(True, "Choose the next action online, and value it by the target.")
    dueling: bool = setting(False, "Learn a state value and advantages, and add them.")
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_exponent: float = setting(0.6, "A priority is |error| to this power.", 0, 1)
    importance_exponent: float = setting(0.4, "Starting correction for that; it rises to 1.", 0, 1)

    @property
    def ignored_fields(self) -> dict[str, str]:
        unused = [] if self.prioritized else ["priority_exponent", "importance_exponent"]
        return super().ignored_fields | dict.fromkeys(unused, "without prioritized")

    def init(self, key: Array, spec: Spec) -> DQNState:
        return DQNState(
            steps_since_copy=jnp.int32(0),
            priorities=ops.Priorities.create(self.buffer_size) if self.prioritized else None,
            **self.state_fields(self.new_policy(key, spec, dueling=self.dueling)),
        )

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, replay_key = jax.random.split(key)
        acting = self.acting_noise(action_key, spec, iterations)
        if not self.prioritized:
            return acting, self.replay_noise(replay_key, iterations)
        shape = self.num_updates, ops.Priorities.depth(self.buffer_size), self.batch_size
        return acting, jax.random.uniform(replay_key, (iterations, *shape), jnp.float32)

    def update(
        self, state: DQNState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DQNState, Metrics]:
        if (priorities := state.priorities) is not None:
            slots = state.replay.next_slots(self.rollout_size)
            state = state.replace(priorities=priorities.set(slots, priorities.highest))
        state, metrics = super().update(state, batch, noise, clock)
        steps = state.steps_since_copy + self.rollout_size
        target = trees.select(steps >= self.target_period, state.policy.params, state.target_params)
        state = state.replace(target_params=target, steps_since_copy=steps % self.target_period)
        return state, metrics

    def learn(
        self, state: DQNState, replay: ops.Replay, noise: Array, number: Array, clock: Clock
    ) -> tuple[DQNState, Any]:
        priorities, online = state.priorities, state.policy
        if priorities is None:
            slots, weights = replay.draw(noise), jnp.float32(1)
        else:
            correction = 1 - (1 - self.importance_exponent) * (1 - clock.progress)
            slots, weights = priorities.draw(noise, correction=correction)
        sample, discounts = self.recall(state, replay, slots)

        next_q = state.target.scaled_q_values(sample.next_obs)
        chooser_q = online.scaled_q_values(sample.next_obs) if self.double else next_q
        targets = ops.q_learning_targets(
            sample.reward, next_q, chooser_q, sample.terminated, gamma=discounts
        )

        data = sample.obs, sample.action, targets, weights
        state, (loss, q_values) = self.descend(state, self.loss, data, clock)
        if priorities is not None:
            sizes = (abs(targets - q_values) + 1e-6) ** self.priority_exponent
            state = state.replace(priorities=priorities.set(slots, sizes))
        return state, [loss, q_values.mean() * online.reward_scale]
