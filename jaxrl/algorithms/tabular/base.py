"""The tabular methods' fields, and the one base class of those that learn action values."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.algorithms import shared
from jaxrl.core import Clock, Metrics, Observation, Scalar, Spec, Transition
from jaxrl.core.settings import Settings, setting, when
from jaxrl.core.types import AgentState, Noise, PyTree
from jaxrl.policies import QTablePolicy
from jaxrl.policies.tables import table_shape

_EPSILON, _SOFTMAX = when(exploration="epsilon-greedy"), when(exploration="softmax")


class TabularSettings(Settings):
    # Merging the updates of one cell compares every pair of environments, hence the low limit.
    num_envs: int = setting(1, "Environments that each agent steps side by side.", 1, 4096)
    num_steps: int = setting(1, "Steps of each environment between updates.", 1, 1 << 20)
    gamma: float = setting(0.99, "Discount factor.", 0, 1)
    learning_rate: float = setting(0.1, "The learning rate α.", 0, 1, schedule=True)
    anneal_learning_rate: bool = setting(False, "Lower the learning rate linearly to 0.")
    initial_value: float = setting(0.0, "The first value of every cell.", -1e9, 1e9)


class PredictionSettings(TabularSettings):
    target_policy: PyTree = setting(
        None, "An action, or probabilities, for each state. Else uniform."
    )


def current_rate(algo: TabularSettings, clock: Clock) -> Scalar:
    """Return the learning rate α at this point in training. A schedule counts updates."""
    if callable(algo.learning_rate):
        return algo.learning_rate(clock.iteration)
    return algo.learning_rate * (1 - clock.progress if algo.anneal_learning_rate else 1)


class ControlState(struct.PyTreeNode):
    policy: QTablePolicy


class TabularControl(TabularSettings):
    """Keeps a table Q(s, a) and explores on it. A subclass defines `learn`, its update rule."""

    exploration: Literal["epsilon-greedy", "softmax"] = setting("epsilon-greedy", "How to explore.")
    epsilon_start: float = setting(1.0, "The first chance of a random action.", 0, 1, used=_EPSILON)
    epsilon_end: float = setting(0.05, "Chance of a random action in the end.", 0, 1, used=_EPSILON)
    exploration_fraction: float = setting(
        0.2, "Share of the budget over which ε falls.", 0, 1, used=_EPSILON
    )
    temperature: float = setting(1.0, "Softmax follows exp(Q / temperature).", 1e-6, used=_SOFTMAX)

    def init(self, key: Array, spec: Spec) -> ControlState:
        q_values = jnp.full(table_shape(spec), self.initial_value, jnp.float32)
        temperature = jnp.float32(self.temperature) if self.exploration == "softmax" else None
        return ControlState(
            QTablePolicy(spec, q_values, jnp.float32(self.epsilon_end), temperature)
        )

    def behaviour(self, state: ControlState, clock: Clock) -> QTablePolicy:
        """Return the policy that is followed while learning."""
        return self.policy(state).replace(epsilon=shared.linear_epsilon(self, clock))

    def act(
        self, state: ControlState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        return self.behaviour(state, clock).distribution(obs).sample(noise), None, None

    def update(
        self, state: AgentState, batch: Transition, noise: Noise, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        """Apply `learn` to each step of a rollout in turn."""
        state, errors = jax.lax.scan(lambda s, x: self.learn(s, *x, clock), state, (batch, noise))
        return state, {"td_error": abs(errors).mean()}

    def learn(
        self, state: AgentState, step: Transition, noise: Noise, clock: Clock
    ) -> tuple[AgentState, Array]:
        """Return the state after one step of every environment, and the TD errors, [num_envs]."""
        raise NotImplementedError

    def policy(self, state: ControlState) -> QTablePolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Noise]:
        return shared.rollout_noise(self, key, spec.action_space, iterations), None

    def adopt(self, state: AgentState, policy: QTablePolicy) -> AgentState:
        return state.replace(policy=state.policy.replace(q_values=policy.q_values))
