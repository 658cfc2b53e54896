"""TD(0)."""

from typing import NamedTuple, Self

import jax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.tabular.base import PredictionSettings, current_rate
from jaxrl.core import Clock, Metrics, Observation, Spec, Transition
from jaxrl.policies import TablePolicy


class TDState(NamedTuple):
    policy: TablePolicy  # The given policy, with the estimate of its values.


class TDPrediction(PredictionSettings):
    """One-step temporal-difference prediction (Sutton and Barto, section 6.1).

    V(s) ← V(s) + α [r + γ V(s′) − V(s)]

    >>> import jaxrl
    >>> algo = TDPrediction(gamma=1, learning_rate=0.01, anneal_learning_rate=True)
    >>> policy = jaxrl.train(algo, jaxrl.make("RandomWalk"), jax.random.key(0), 50_000).policy
    >>> [round(6 * value) for value in policy.values.tolist()]  # The true values are 1/6 to 5/6.
    [1, 2, 3, 4, 5]
    """

    def init(self, key: Array, spec: Spec) -> TDState:
        return TDState(TablePolicy.create(self.target_policy, spec, self.initial_value))

    def act(
        self, state: TDState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        return state.policy.distribution(obs).sample(noise), None, None

    def update(
        self, state: TDState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[TDState, Metrics]:
        rate = current_rate(self, clock)

        def learn(policy: TablePolicy, step: Transition) -> tuple[TablePolicy, Array]:
            next_values = policy.state_value(step.next_obs)
            targets = ops.td_targets(step.reward, next_values, step.terminated, gamma=self.gamma)
            values, errors = ops.update_table(policy.values, (step.state,), targets, rate)
            return policy.replace(values=values), errors

        policy, errors = jax.lax.scan(learn, state.policy, batch)
        return TDState(policy), {"td_error": abs(errors).mean()}

    def policy(self, state: TDState) -> TablePolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, None]:
        return shared.rollout_noise(self, key, spec.action_space, iterations), None

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        """Check the given policy, and turn it into a table of probabilities."""
        return self.replace(target_policy=TablePolicy.create(self.target_policy, spec).table)

    def adopt(self, state: TDState, policy: TablePolicy) -> TDState:
        return TDState(state.policy.replace(values=policy.values))
