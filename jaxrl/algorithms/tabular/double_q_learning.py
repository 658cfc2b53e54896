"""Double Q-learning."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.tabular.base import ControlState, TabularControl, current_rate
from jaxrl.core import Clock, Spec, Transition
from jaxrl.core.spaces import split_mask
from jaxrl.policies import QTablePolicy


class DoubleQState(ControlState):
    tables: Array  # [2, states, actions]. The policy holds their mean.


class DoubleQLearning(TabularControl):
    """Q-learning without its upward bias, from two tables (van Hasselt, 2010).

    A coin decides which table is Q₁. The agent acts on the mean of both.

    Q₁(s, a) ← Q₁(s, a) + α [r + γ Q₂(s′, argmax Q₁(s′, ·)) − Q₁(s, a)]

    >>> import jaxrl
    >>> env = jaxrl.make("MaximizationBias")
    >>> policy = jaxrl.train(DoubleQLearning(), env, jax.random.key(0), 2000).policy
    >>> bool(policy.q_values[0, 0] < 0)  # Going left looks lucky to Q-learning, but costs 0.1.
    True
    """

    def init(self, key: Array, spec: Spec) -> DoubleQState:
        policy = super().init(key, spec).policy
        return DoubleQState(policy, jnp.stack([policy.q_values] * 2))

    def learn(
        self, state: DoubleQState, step: Transition, coin: Array, clock: Clock
    ) -> tuple[DoubleQState, Array]:
        tables, cells, rate = state.tables, (step.state, step.action), current_rate(self, clock)
        next_state, mask = split_mask(step.next_obs)
        best = ops.mask_out(tables[coin, next_state], mask).argmax(-1)
        next_values = tables[1 - coin, next_state, best]
        targets = ops.td_targets(step.reward, next_values, step.terminated, gamma=self.gamma)
        tables, errors = ops.update_table(tables, (coin, *cells), targets, rate)
        means = state.policy.q_values.at[cells].set(tables[:, *cells].mean(0))
        return DoubleQState(state.policy.replace(q_values=means), tables), errors

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, coin_key = jax.random.split(key)
        acting, _ = super().noise(action_key, spec, iterations)
        return acting, jax.random.bernoulli(coin_key, shape=acting.shape).astype(jnp.int32)

    def adopt(self, state: DoubleQState, policy: QTablePolicy) -> DoubleQState:
        return super().adopt(state, policy).replace(tables=jnp.stack([policy.q_values] * 2))
