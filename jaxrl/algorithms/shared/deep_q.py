"""What DQN and its distributional relatives share: exploration, priorities and the target copy."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.shared.exploration import linear_epsilon, rollout_noise
from jaxrl.algorithms.shared.replay import replay_noise
from jaxrl.algorithms.shared.settings import DQNSettings
from jaxrl.core import trees
from jaxrl.core.protocols import Clock
from jaxrl.core.spaces import Spec
from jaxrl.core.types import AgentState, Scalar
from jaxrl.networks.state import map_states
from jaxrl.policies import QPolicy

P = TypeVar("P", bound=QPolicy)


def explorer(algo: DQNSettings, policy: P, clock: Clock) -> P:
    """Return the policy that acts while learning: ε-greedy, or greedy through noisy layers."""
    if not algo.noisy:
        return policy.replace(epsilon=linear_epsilon(algo, clock))
    noisy = map_states(lambda state: state.explore(clock.iteration), policy.params)
    return policy.replace(params=noisy)


def draw_slots(
    algo: DQNSettings, state: AgentState, randoms: Array, clock: Clock
) -> tuple[Array, Scalar]:
    """Return slots of replay, and their importance weights.

    Those are 1 or, with priorities, P(i)^−β over its largest value in the batch.
    """
    if state.priorities is None:
        return state.replay.draw(randoms), jnp.float32(1)
    beta = 1 - (1 - algo.importance_exponent) * (1 - clock.progress)
    return state.priorities.draw(randoms, beta=beta)


def update_priorities(
    algo: DQNSettings, state: AgentState, slots: Array, errors: Array
) -> AgentState:
    """Return the state with the priority |error|^α in each of some slots, if it has priorities."""
    if state.priorities is None:
        return state
    priorities = (abs(errors) + 1e-6) ** algo.priority_exponent
    return state.replace(priorities=state.priorities.set(slots, priorities))


def update_target(algo: DQNSettings, state: AgentState) -> AgentState:
    """Count a rollout's steps, and copy the online weights once `target_period` have passed."""
    steps = state.steps_since_copy + algo.num_envs * algo.num_steps
    target = trees.select(steps >= algo.target_period, state.policy.params, state.target_params)
    return state.replace(target_params=target, steps_since_copy=steps % algo.target_period)


def dqn_noise(algo: DQNSettings, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
    """Return `rollout_noise` for `act`, and the `randoms` of each call to `draw_slots`."""
    action_key, replay_key = jax.random.split(key)
    acting = rollout_noise(algo, action_key, spec.sample_space(jointly=True), iterations)
    if not algo.prioritized:
        return acting, replay_noise(algo, replay_key, iterations)
    depth = ops.Priorities.depth(algo.buffer_size)  # Each level of the sum tree takes a draw.
    shape = iterations, algo.num_updates, depth, algo.batch_size
    return acting, jax.random.uniform(replay_key, shape, jnp.float32)
