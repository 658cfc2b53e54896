"""SARSA and Expected SARSA."""

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular import Control, TableState
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec


class SARSA(Control):
    """On-policy temporal-difference control (Rummery and Niranjan, 1994).

    Q(s, a) ← Q(s, a) + α [r + γ Q(s′, a′) − Q(s, a)]

    a′ is the very action that is taken next, so each step is held until that has been chosen.
    """

    expected: bool = setting(False, "Replace Q(s′, a′) by its mean under the policy.")

    def init(self, key: Array, spec: Spec) -> TableState:
        return super().init(key, spec)._replace(memo=Transition.blank(spec, self.num_envs))

    def learn(
        self, state: TableState, step: Transition, noise: None, clock: Clock
    ) -> tuple[TableState, Array]:
        explorer, held, rate = self.behaviour(state, clock), state.memo, self.step_size(clock)
        late = jnp.zeros(self.num_envs, jnp.float32)
        if not self.expected:
            targets = self.target(held, explorer.q_values[step.state, step.action])
            cells = held.state, held.action
            q_values, late = ops.nudge(explorer.q_values, cells, targets, rate, ~held.ended)
            explorer = explorer.replace(q_values=q_values)

        # No action follows an episode's last step, so at a time limit that uses the mean too.
        targets = self.target(step, explorer.expected_value(step.next_obs))
        cells, due = (step.state, step.action), step.ended | self.expected
        q_values, errors = ops.nudge(explorer.q_values, cells, targets, rate, due)
        return TableState(state.policy.replace(q_values=q_values), step), abs(late) + abs(errors)
