"""Q-learning."""

from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular.base import ControlState, TabularControl, current_rate
from jaxrl.core import Clock, Transition


class QLearning(TabularControl):
    """Off-policy temporal-difference control (Watkins, 1989).

    Q(s, a) ← Q(s, a) + α [r + γ max Q(s′, ·) − Q(s, a)]

    >>> import jax, jaxrl
    >>> algo, env = QLearning(gamma=1, learning_rate=1), jaxrl.make("Maze", layout="S..G")
    >>> jaxrl.train(algo, env, jax.random.key(0), 1000).policy.q_values[0].tolist()
    [-4.0, -3.0, -4.0, -4.0]
    """

    def learn(
        self, state: ControlState, step: Transition, noise: None, clock: Clock
    ) -> tuple[ControlState, Array]:
        policy, cells, rate = state.policy, (step.state, step.action), current_rate(self, clock)
        next_values = policy.row(step.next_obs).max(-1)
        targets = ops.td_targets(step.reward, next_values, step.terminated, gamma=self.gamma)
        q_values, errors = ops.update_table(policy.q_values, cells, targets, rate)
        return ControlState(policy.replace(q_values=q_values)), errors
