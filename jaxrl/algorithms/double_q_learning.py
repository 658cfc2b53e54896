"""Double Q-learning."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular import Control, TableState
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.spaces import Spec, split_mask
from jaxrl.policies import QTablePolicy


class DoubleQLearning(Control):
    """Q-learning without its upward bias, from two tables (van Hasselt, 2010).

    A coin decides which table is Q₁. The agent acts on the mean of both.

    Q₁(s, a) ← Q₁(s, a) + α [r + γ Q₂(s′, argmax Q₁(s′, ·)) − Q₁(s, a)]
    """

    def init(self, key: Array, spec: Spec) -> TableState:
        policy = super().init(key, spec).policy
        return TableState(policy, memo=jnp.stack([policy.q_values] * 2))

    def adopt(self, state: TableState, policy: QTablePolicy) -> TableState:
        return super().adopt(state, policy)._replace(memo=jnp.stack([policy.q_values] * 2))

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, coin_key = jax.random.split(key)
        acting, _ = super().noise(action_key, spec, iterations)
        return acting, jax.random.bernoulli(coin_key, shape=acting.shape).astype(jnp.int32)

    def learn(
        self, state: TableState, step: Transition, noise: Array, clock: Clock
    ) -> tuple[TableState, Array]:
        tables, coin, cells = state.memo, noise, (step.state, step.action)
        next_state, mask = split_mask(step.next_obs)
        best = ops.mask_out(tables[coin, next_state], mask).argmax(-1)
        targets = self.target(step, tables[1 - coin, next_state, best])
        tables, errors = ops.nudge(tables, (coin, *cells), targets, self.step_size(clock))
        means = state.policy.q_values.at[cells].set(tables[:, *cells].mean(0))
        return TableState(state.policy.replace(q_values=means), tables), errors
