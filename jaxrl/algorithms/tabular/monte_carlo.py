"""Monte Carlo prediction and control."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.tabular.base import (
    ControlState,
    PredictionSettings,
    TabularControl,
    current_rate,
)
from jaxrl.core import Clock, Mean, Metrics, Observation, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.policies import TablePolicy


class PredictionState(NamedTuple):
    policy: TablePolicy
    episode_buffer: ops.EpisodeBuffer  # Steps wait here until their episode ends.


class MonteCarloPrediction(PredictionSettings):
    """Monte Carlo prediction with a constant learning rate (Sutton and Barto, sections 5.1, 6.1).

    V(s) ← V(s) + α [G − V(s)]

    >>> import jaxrl
    >>> algo = MonteCarloPrediction(gamma=1, anneal_learning_rate=True)
    >>> policy = jaxrl.train(algo, jaxrl.make("RandomWalk"), jax.random.key(0), 50_000).policy
    >>> [round(6 * value) for value in policy.values.tolist()]  # The true values are 1/6 to 5/6.
    [1, 2, 3, 4, 5]
    """

    num_steps: int = 100
    learning_rate: float = 0.01
    first_visit: bool = setting(True, "Count only an episode's first visit to a state.")

    def init(self, key: Array, spec: Spec) -> PredictionState:
        policy = TablePolicy.create(self.target_policy, spec, self.initial_value)
        return PredictionState(policy, ops.EpisodeBuffer.create(spec, self.num_envs))

    def act(
        self, state: PredictionState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        return state.policy.distribution(obs).sample(noise), None, None

    def update(
        self, state: PredictionState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[PredictionState, Metrics]:
        policy, (buffer, steps, complete) = state.policy, state.episode_buffer.extend(batch)
        next_values = policy.state_value(steps.next_obs)
        values, metrics = move_towards_returns(
            self, policy.values, (steps.state,), steps, next_values, complete, clock
        )
        return PredictionState(policy.replace(values=values), buffer), metrics

    def policy(self, state: PredictionState) -> TablePolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, None]:
        return shared.rollout_noise(self, key, spec.action_space, iterations), None

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return self.replace(target_policy=TablePolicy.create(self.target_policy, spec).table)

    def adopt(self, state: PredictionState, policy: TablePolicy) -> PredictionState:
        return state._replace(policy=state.policy.replace(values=policy.values))


class MonteCarloState(ControlState):
    episode_buffer: ops.EpisodeBuffer


class MonteCarloControl(TabularControl):
    """On-policy Monte Carlo control with a constant learning rate (Sutton and Barto, section 5.4).

    Q(s, a) ← Q(s, a) + α [G − Q(s, a)]

    >>> import jaxrl
    >>> env = jaxrl.make("Maze", layout="S..G")
    >>> policy = jaxrl.train(MonteCarloControl(), env, jax.random.key(0), 10_000).policy
    >>> policy.act(jnp.arange(3)).tolist()  # East, all the way.
    [1, 1, 1]
    """

    num_steps: int = 100
    first_visit: bool = setting(True, "Count only an episode's first visit to a state and action.")

    def init(self, key: Array, spec: Spec) -> MonteCarloState:
        policy = super().init(key, spec).policy
        return MonteCarloState(policy, ops.EpisodeBuffer.create(spec, self.num_envs))

    def update(
        self, state: MonteCarloState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[MonteCarloState, Metrics]:
        policy, (buffer, steps, complete) = state.policy, state.episode_buffer.extend(batch)
        next_values = self.behaviour(state, clock).expected_value(steps.next_obs)
        q_values, metrics = move_towards_returns(
            self, policy.q_values, (steps.state, steps.action), steps, next_values, complete, clock
        )
        return MonteCarloState(policy.replace(q_values=q_values), buffer), metrics


def move_towards_returns(
    algo: MonteCarloPrediction | MonteCarloControl,
    table: Array,
    cells: tuple[Array, ...],
    steps: Transition,
    next_values: Array,
    complete: Array,
    clock: Clock,
) -> tuple[Array, Metrics]:
    """Return the table with each cell that a complete episode visited moved towards its return G.

    `cells` indexes the table for each of `steps`. Those, `next_values` and `complete` are all
    [time, num_envs]. A next value counts only where a time limit cut an episode short.
    """
    ends, rate = (steps.terminated, steps.truncated), current_rate(algo, clock)
    returns = ops.discounted_returns(steps.reward, next_values, *ends, gamma=algo.gamma)
    episodes = steps.ended.cumsum(0, jnp.int32) - steps.ended  # Each step's episode's number.

    def visit(
        carry: tuple[Array, Array], step: tuple[tuple[Array, ...], Array, Array, Array]
    ) -> tuple[tuple[Array, Array], Mean]:
        (table, last_visit), (cells, target, counts, episode) = carry, step
        if algo.first_visit:
            in_each_env = (jnp.arange(algo.num_envs), *cells)
            counts &= last_visit[in_each_env] != episode
            last_visit = last_visit.at[in_each_env].set(episode)
        table, errors = ops.update_table(table, cells, target, rate, where=counts)
        return (table, last_visit), Mean(abs(errors), counts)

    never = jnp.full((algo.num_envs, *table.shape), -1, jnp.int32)
    (table, _), errors = jax.lax.scan(visit, (table, never), (cells, returns, complete, episodes))
    return table, {"return_error": jax.tree.map(jnp.sum, errors)}
