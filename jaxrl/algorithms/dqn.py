"""Deep Q-learning."""

from typing import Any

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
from jaxrl.core.spaces import Spec
from jaxrl.networks import Activation
from jaxrl.policies import QPolicy, action_noise


class DQNState(DeepState):
    target_params: Any
    steps_since_copy: Array
    replay: Any


class DQN(EpsilonSchedule, DeepLearner):
    """Deep Q-learning (Mnih et al., 2015), with double targets (van Hasselt et al., 2016).

    A network is fitted to one-step targets on transitions drawn from replay. The targets come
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

    def check(self) -> None:
        if self.buffer_size < self.rollout_size:
            raise JaxrlError(
                f"buffer_size={self.buffer_size} cannot hold one iteration. It must be at least "
                f"num_envs × num_steps = {self.rollout_size}."
            )

    def init(self, key: Array, spec: Spec) -> DQNState:
        obs, no = spec.blank_observation(), jnp.bool_(False)
        network = self.build_network(spec, self.count_actions(spec))
        params = network.init(key, obs)["params"]
        epsilon = jnp.float32(self.epsilon_end)
        policy = QPolicy(network=network, epsilon=epsilon, **self.policy_fields(spec, params))
        example = Transition(obs, jnp.int32(0), jnp.float32(0), obs, no, no)
        return DQNState(
            target_params=params,
            steps_since_copy=jnp.int32(0),
            replay=ops.Replay.create(example, self.buffer_size),
            **self.state_fields(policy),
        )

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, replay_key = jax.random.split(key)
        shape = (iterations, self.num_steps, self.num_envs)
        draws = (iterations, self.num_updates, self.batch_size)
        bits = jax.random.bits(replay_key, draws, jnp.uint32)
        return action_noise(action_key, spec.action_space, shape), bits

    def act(
        self, state: DQNState, memory: None, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        explorer = state.policy.replace(epsilon=self.epsilon(clock))
        return explorer.distribution(obs).sample(noise), memory, None

    def update(
        self, state: DQNState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DQNState, Metrics]:
        replay = state.replay.add(trees.flatten_batch(batch))
        # Replay stays outside the loop below, which only reads it. Inside, XLA would copy it.
        state = self.track_observations(self.track_rewards(state, batch), batch)
        state = state.replace(replay=None)

        def learn(i: Array, carry: tuple[DQNState, Array]) -> tuple[DQNState, Array]:
            state, totals = carry
            sample = replay.sample(noise[i])
            data = sample, self.targets(state, sample)
            state, metrics = self.descend(state, self.loss, data, clock)
            return state, totals + metrics

        warm_up = max(self.learning_starts - 1, 0) // self.rollout_size
        count = jnp.where(clock.iteration >= warm_up, self.num_updates, 0)
        state, (loss, mean_q) = jax.lax.fori_loop(0, count, learn, (state, jnp.zeros(2)))

        steps = state.steps_since_copy + self.rollout_size
        due = steps >= self.target_period
        return state.replace(
            target_params=trees.select(due, state.policy.params, state.target_params),
            steps_since_copy=steps % self.target_period,
            replay=replay,
        ), {"loss": Mean(loss, count), "mean_q": Mean(mean_q, count)}

    def targets(self, state: DQNState, sample: Transition) -> Array:
        online, target = state.policy, state.policy.replace(params=state.target_params)
        next_q = target.scaled_q_values(sample.next_obs)
        chooser_q = online.scaled_q_values(sample.next_obs) if self.double else next_q
        rewards = sample.reward / online.reward_scale
        return ops.q_learning_targets(
            rewards, next_q, chooser_q, sample.terminated, gamma=self.gamma
        )

    def loss(self, policy: QPolicy, data: tuple[Transition, Array]) -> tuple[Array, Array]:
        sample, targets = data
        q_values = ops.pick(policy.scaled_q_values(sample.obs), sample.action)
        loss = ops.value_loss(q_values, targets)
        return loss, jnp.stack([loss, q_values.mean() * policy.reward_scale])
