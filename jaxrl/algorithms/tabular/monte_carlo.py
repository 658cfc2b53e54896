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
from jaxrl.core import Clock, Mean, Metrics, Observation, Scalar, Spec, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import split_mask
from jaxrl.core.types import PyTree
from jaxrl.policies import TablePolicy


class Visited(NamedTuple):
    """What tells a first visit from a later one."""

    episode: Array  # The number of each environment's episode.
    last: Array  # That of its latest visit to each cell, as [num_envs, *table.shape].

    @classmethod
    def create(cls, table: Array, num_envs: int) -> Self:
        return cls(jnp.ones(num_envs, jnp.int32), jnp.zeros((num_envs, *table.shape), jnp.int32))


Learned = tuple[Array, Visited | None]


class PredictionState(NamedTuple):
    policy: TablePolicy
    episode_buffer: ops.EpisodeBuffer  # Steps wait here until their episode ends.
    visited: Visited | None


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
        buffer = ops.EpisodeBuffer.create(spec, self.num_steps, self.num_envs)
        visited = Visited.create(policy.values, self.num_envs) if self.first_visit else None
        return PredictionState(policy, buffer, visited)

    def act(
        self, state: PredictionState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, None]:
        return state.policy.distribution(obs).sample(noise), None, None

    def update(
        self, state: PredictionState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[PredictionState, Metrics]:
        policy, next_values = state.policy, state.policy.state_value(batch.next_obs)
        buffer, episodes = state.episode_buffer.add(batch, next_values, gamma=self.gamma)
        values, visited, metrics = move_towards_returns(
            policy.values, state.visited, episodes, rate=current_rate(self, clock)
        )
        return PredictionState(policy.replace(values=values), buffer, visited), metrics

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
    visited: Visited | None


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
        buffer = ops.EpisodeBuffer.create(spec, self.num_steps, self.num_envs)
        visited = Visited.create(policy.q_values, self.num_envs) if self.first_visit else None
        return MonteCarloState(policy, buffer, visited)

    def update(
        self, state: MonteCarloState, batch: Transition, noise: None, clock: Clock
    ) -> tuple[MonteCarloState, Metrics]:
        next_values = self.behaviour(state, clock).expected_value(batch.next_obs)
        buffer, episodes = state.episode_buffer.add(batch, next_values, gamma=self.gamma)
        q_values, visited, metrics = move_towards_returns(
            state.policy.q_values, state.visited, episodes, rate=current_rate(self, clock)
        )
        return MonteCarloState(state.policy.replace(q_values=q_values), buffer, visited), metrics


def move_towards_returns(
    table: Array, visited: Visited | None, episodes: ops.Ended, *, rate: Scalar
) -> tuple[Array, Visited | None, Metrics]:
    """Return V or Q with each cell that the episodes visited moved towards its return G.

    With `visited`, only an episode's first visit to a cell counts.
    """

    def visit(learned: Learned, step: tuple[ops.Visit, Array]) -> tuple[Learned, Mean]:
        (table, visited), ((obs, action, target, ended), complete) = learned, step
        cells, counts = (split_mask(obs)[0], action)[: table.ndim], complete
        if visited is not None:
            in_each_env = (jnp.arange(len(complete)), *cells)
            before = visited.last[in_each_env]
            counts &= before != visited.episode
            last = visited.last.at[in_each_env].set(jnp.where(counts, visited.episode, before))
            visited = Visited(visited.episode + (ended & complete), last)
        table, errors = ops.update_table(table, cells, target, rate, where=counts)
        return (table, visited), Mean(abs(errors), counts)

    def visit_each(carry: tuple[Learned, Mean], *steps: PyTree) -> tuple[Learned, Mean]:
        learned, errors = jax.lax.scan(visit, carry[0], steps)
        return learned, jax.tree.map(lambda total, x: total + x.sum(), carry[1], errors)

    start = (table, visited), Mean(jnp.float32(0), jnp.float32(0))
    (table, visited), errors = episodes.fold(visit_each, start)
    return table, visited, {"return_error": errors}
