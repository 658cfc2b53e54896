"""What the tabular methods share: a table, a way to explore, and learning one step at a time."""

from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.base import EpsilonSchedule, Learner
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import fields_of, setting
from jaxrl.core.spaces import Spec
from jaxrl.policies import QTablePolicy, TablePolicy, action_noise
from jaxrl.policies.tables import table_shape


class TableState(NamedTuple):
    policy: Any
    memo: Any = None  # Whatever else a method keeps.


class Tabular(Learner):
    """A subclass defines `learn`, which is its update rule."""

    # Merging the updates of one cell compares every pair of environments.
    num_envs: int = setting(1, "Environments that each agent steps side by side.", 1, 4096)
    learning_rate: float = setting(0.1, "Step size.", 0, 1)
    anneal_learning_rate: bool = False
    initial_value: float = setting(0.0, "What the table starts out holding.", -1e9, 1e9)

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Any]:
        shape = (iterations, self.num_steps, self.num_envs)
        return action_noise(key, spec.action_space, shape), None

    def act(
        self, state: TableState, memory: None, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        return self.behaviour(state, clock).distribution(obs).sample(noise), memory, None

    def update(
        self, state: TableState, batch: Transition, noise: Any, clock: Clock
    ) -> tuple[TableState, Metrics]:
        state, errors = jax.lax.scan(lambda s, x: self.learn(s, *x, clock), state, (batch, noise))
        return state, {"td_error": abs(errors).mean()}

    def learn(
        self, state: TableState, step: Transition, noise: Any, clock: Clock
    ) -> tuple[TableState, Array]:
        """Return the state after one step of every environment, and the errors it corrected."""
        raise NotImplementedError

    def behaviour(self, state: TableState, clock: Clock) -> Any:
        """Return the policy that is followed while learning."""
        return self.policy(state)

    def policy(self, state: TableState) -> Any:
        return state.policy

    def target(self, step: Transition, next_values: Array) -> Array:
        """Return r + γV(s′), or r alone where the episode terminated."""
        return ops.td_targets(step.reward, next_values, step.terminated, gamma=self.gamma)


class Prediction(Tabular):
    """Estimates the state values of a given policy."""

    target_policy: Any = setting(None, "An action, or probabilities, for each state. Else uniform.")

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return self.replace(target_policy=TablePolicy.create(self.target_policy, spec).table)

    def init(self, key: Array, spec: Spec) -> TableState:
        return TableState(TablePolicy.create(self.target_policy, spec, self.initial_value))

    def adopt(self, state: TableState, policy: TablePolicy) -> TableState:
        return state._replace(policy=state.policy.replace(values=policy.values))


class Control(EpsilonSchedule, Tabular):
    """Estimates action values, and acts on them."""

    exploration: Literal["epsilon-greedy", "softmax"] = setting("epsilon-greedy", "How to explore.")
    temperature: float = setting(1.0, "Softmax exploration follows exp(Q / temperature).", 1e-6)

    @property
    def ignored_fields(self) -> dict[str, str]:
        unused = fields_of(EpsilonSchedule) if self.exploration == "softmax" else ["temperature"]
        return dict.fromkeys(unused, f"when exploration is {self.exploration}")

    def init(self, key: Array, spec: Spec) -> TableState:
        q_values = jnp.full(table_shape(spec), self.initial_value, jnp.float32)
        temperature = jnp.float32(self.temperature) if self.exploration == "softmax" else None
        return TableState(QTablePolicy(spec, q_values, jnp.float32(self.epsilon_end), temperature))

    def adopt(self, state: TableState, policy: QTablePolicy) -> TableState:
        return state._replace(policy=state.policy.replace(q_values=policy.q_values))

    def behaviour(self, state: TableState, clock: Clock) -> QTablePolicy:
        return self.policy(state).replace(epsilon=self.epsilon(clock))
