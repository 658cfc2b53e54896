"""TD(0)."""

from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular import Prediction, TableState
from jaxrl.core.protocols import Clock, Transition


class TDPrediction(Prediction):
    """One-step temporal-difference prediction (Sutton and Barto, section 6.1).

    V(s) ← V(s) + α [r + γ V(s′) − V(s)]
    """

    def learn(
        self, state: TableState, step: Transition, noise: None, clock: Clock
    ) -> tuple[TableState, Array]:
        policy = state.policy
        targets = self.target(step, policy.state_value(step.next_obs))
        values, errors = ops.nudge(policy.values, (step.state,), targets, self.step_size(clock))
        return TableState(policy.replace(values=values)), errors
