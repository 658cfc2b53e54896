"""Q-learning."""

from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular import Control, TableState
from jaxrl.core.protocols import Clock, Transition


class QLearning(Control):
    """Off-policy temporal-difference control (Watkins, 1989).

    Q(s, a) ← Q(s, a) + α [r + γ max Q(s′, ·) − Q(s, a)]
    """

    def learn(
        self, state: TableState, step: Transition, noise: None, clock: Clock
    ) -> tuple[TableState, Array]:
        policy, cells = state.policy, (step.state, step.action)
        targets = self.target(step, policy.row(step.next_obs).max(-1))
        q_values, errors = ops.nudge(policy.q_values, cells, targets, self.step_size(clock))
        return TableState(policy.replace(q_values=q_values)), errors
