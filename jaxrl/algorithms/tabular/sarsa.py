"""SARSA and Expected SARSA."""

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular.base import ControlState, TabularControl, current_rate
from jaxrl.core import Clock, Spec, Transition
from jaxrl.core.settings import setting


class SARSAState(ControlState):
    previous: Transition  # Its update waits for a′, the action of the step after it.


class SARSA(TabularControl):
    """On-policy temporal-difference control (Rummery and Niranjan, 1994).

    Q(s, a) ← Q(s, a) + α [r + γ Q(s′, a′) − Q(s, a)]

    >>> import jax, jaxrl
    >>> algo, env = SARSA(gamma=1, epsilon_end=0.5), jaxrl.make("Maze", layout="S..G")
    >>> value = jaxrl.train(algo, env, jax.random.key(0), 5000).policy.value(0)
    >>> bool(value < -4)  # The goal is 3 steps away, but it counts the cost of exploring too.
    True
    """

    expected: bool = setting(False, "Replace Q(s′, a′) by its mean under the policy.")

    def init(self, key: Array, spec: Spec) -> SARSAState:
        return SARSAState(super().init(key, spec).policy, Transition.blank(spec, self.num_envs))

    def learn(
        self, state: SARSAState, step: Transition, noise: None, clock: Clock
    ) -> tuple[SARSAState, Array]:
        explorer, previous = self.behaviour(state, clock), state.previous
        rate, previous_errors = current_rate(self, clock), jnp.zeros(self.num_envs, jnp.float32)
        if not self.expected:  # This step's action is the previous step's a′.
            next_q = explorer.q_values[step.state, step.action]
            targets = ops.td_targets(previous.reward, next_q, previous.terminated, gamma=self.gamma)
            cells = previous.state, previous.action
            q_values, previous_errors = ops.update_table(
                explorer.q_values, cells, targets, rate, where=~previous.ended
            )
            explorer = explorer.replace(q_values=q_values)

        # Expected SARSA updates every step at once. So does SARSA at an episode's last step, which
        # no action follows.
        next_values = explorer.expected_value(step.next_obs)
        targets = ops.td_targets(step.reward, next_values, step.terminated, gamma=self.gamma)
        cells, now = (step.state, step.action), step.ended | self.expected
        q_values, errors = ops.update_table(explorer.q_values, cells, targets, rate, where=now)
        state = SARSAState(state.policy.replace(q_values=q_values), step)
        return state, abs(previous_errors) + abs(errors)
