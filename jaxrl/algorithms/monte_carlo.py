"""Monte Carlo prediction and control."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular import Control, Prediction, TableState, Tabular
from jaxrl.core.protocols import Clock, Mean, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec


class MonteCarlo(Tabular):
    """Once an episode has ended, moves each cell that it visited towards the return G."""

    num_steps: int = 100
    first_visit: bool = setting(True, "Count only an episode's first visit to a cell.")

    def backlog(self, spec: Spec) -> ops.Backlog:
        return ops.Backlog.create(spec, self.num_envs)

    def learn_returns(
        self,
        table: Array,
        cells_of: Callable[[Transition], tuple[Array, ...]],
        value_of: Callable[[Any], Array],
        backlog: ops.Backlog,
        batch: Transition,
        clock: Clock,
    ) -> tuple[Array, ops.Backlog, Metrics]:
        """Return the table after the episodes that ended in `batch`."""
        backlog, steps, due = backlog.extend(batch)
        ends = steps.terminated, steps.truncated
        tails = value_of(steps.next_obs)  # For episodes that a time limit cut short.
        returns = ops.discounted_returns(steps.reward, tails, *ends, gamma=self.gamma)
        episodes = steps.ended.cumsum(0, jnp.int32) - steps.ended

        def visit(carry: tuple[Array, Array], step: Any) -> tuple[Any, Any]:
            (table, last_visitor), (cells, target, counts, episode) = carry, step
            if self.first_visit:
                own = (jnp.arange(self.num_envs), *cells)
                counts &= last_visitor[own] != episode
                last_visitor = last_visitor.at[own].set(episode)
            table, errors = ops.nudge(table, cells, target, self.step_size(clock), counts)
            return (table, last_visitor), Mean(abs(errors), counts)

        nobody = jnp.full((self.num_envs, *table.shape), -1, jnp.int32)
        visits = cells_of(steps), returns, due, episodes
        (table, _), errors = jax.lax.scan(visit, (table, nobody), visits)
        return table, backlog, {"return_error": jax.tree.map(jnp.sum, errors)}


class MonteCarloPrediction(MonteCarlo, Prediction):
    """Monte Carlo prediction with a constant step size (Sutton and Barto, sections 5.1 and 6.1).

    V(s) ← V(s) + α [G − V(s)]
    """

    learning_rate: float = 0.01

    def init(self, key: Array, spec: Spec) -> TableState:
        return super().init(key, spec)._replace(memo=self.backlog(spec))

    def update(
        self, state: TableState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[TableState, Metrics]:
        policy = state.policy
        values, backlog, metrics = self.learn_returns(
            policy.values, lambda t: (t.state,), policy.state_value, state.memo, batch, clock
        )
        return TableState(policy.replace(values=values), backlog), metrics


class MonteCarloControl(MonteCarlo, Control):
    """On-policy Monte Carlo control with a constant step size (Sutton and Barto, section 5.4).

    Q(s, a) ← Q(s, a) + α [G − Q(s, a)]
    """

    def init(self, key: Array, spec: Spec) -> TableState:
        return super().init(key, spec)._replace(memo=self.backlog(spec))

    def update(
        self, state: TableState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[TableState, Metrics]:
        policy, value_of = state.policy, self.behaviour(state, clock).expected_value
        q_values, backlog, metrics = self.learn_returns(
            policy.q_values, lambda t: (t.state, t.action), value_of, state.memo, batch, clock
        )
        return TableState(policy.replace(q_values=q_values), backlog), metrics
