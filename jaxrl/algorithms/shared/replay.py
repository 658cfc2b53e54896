"""Learning from a replay buffer: filling it, sampling it, and the warm-up before the first step."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.shared.normalization import update_observation_stats, update_reward_scale
from jaxrl.algorithms.shared.settings import ReplaySettings
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Mean, Metrics, Transition
from jaxrl.core.types import AgentState, Noise, Params, PyTree, Scalar
from jaxrl.networks.state import weights_of, with_states
from jaxrl.policies import NeuralPolicy

A = TypeVar("A", bound=ReplaySettings)


def init_replay(algo: ReplaySettings, policy: NeuralPolicy) -> ops.Replay:
    """Return an empty buffer of `buffer_size` transitions."""
    blank = Transition.blank(policy.spec)._replace(action=policy.zero_sample())
    return ops.Replay.create(blank, algo.buffer_size)


def add_rollout(replay: ops.Replay, batch: Transition) -> ops.Replay:
    """Return the buffer with a rollout added. Its actions are stored as `act`'s extras hold them:
    as the networks see them, and not in the environment's units.
    """
    return replay.add(trees.flatten_batch(batch._replace(action=batch.extras, extras=None)))


def store_rollout(algo: ReplaySettings, state: AgentState, rollout: Transition) -> AgentState:
    """Return the state with a rollout added to its replay, and counted into its normalisation.

    If it has priorities, the new transitions get the highest so far.
    """
    replay = add_rollout(state.replay, rollout)
    if getattr(state, "priorities", None) is not None:
        state = state.replace(priorities=replay.prioritize(state.priorities, rollout.reward.size))
    policy, stats = update_reward_scale(state.policy, state.reward_stats, rollout, gamma=algo.gamma)
    policy = update_observation_stats(policy, rollout)
    return state.replace(policy=policy, reward_stats=stats, replay=replay)


def sample_batch(
    algo: ReplaySettings, replay: ops.Replay, slots: Array
) -> tuple[Transition, Scalar]:
    """Return the transitions in some slots, and the discount on each one's `next_obs`.

    The discount is γ. With `n_step`, a transition spans up to that many steps, its reward is their
    discounted sum, and the discount is γ to the power of their number.
    """
    return replay.get_n_step(slots, n=algo.n_step, stride=algo.num_envs, gamma=algo.gamma)


def replay_noise(algo: ReplaySettings, key: Array, iterations: int) -> Array:
    """Return the bits that `Replay.draw` takes, as [iterations, num_updates, batch_size]."""
    return jax.random.bits(key, (iterations, algo.num_updates, algo.batch_size), jnp.uint32)


def learning_has_started(algo: ReplaySettings, clock: Clock) -> Array:
    """Return whether replay holds `learning_starts` transitions after this iteration's rollout."""
    return clock.iteration >= max(algo.learning_starts - 1, 0) // (algo.num_envs * algo.num_steps)


def run_updates(
    algo: ReplaySettings,
    learn: Callable[[AgentState, Noise, Clock], tuple[AgentState, Metrics]],
    state: AgentState,
    noise: Noise,
    clock: Clock,
) -> tuple[AgentState, Metrics]:
    """Apply `learn(state, noise[i], clock)` `num_updates` times, and average its metrics.

    Before `learning_starts` it is not applied at all. It may read `state.replay`, but not write it.
    """
    replay, state = state.replay, state.replace(replay=None)  # The loop would copy what it carries.

    @jax.jit  # So that it is traced once, for its metrics' names and for the loop.
    def learn_once(state: AgentState, noise: Noise) -> tuple[AgentState, Metrics]:
        state, metrics = learn(state.replace(replay=replay), noise, clock)
        return state.replace(replay=None), metrics

    names = list(learn_once.eval_shape(state, trees.take(noise, 0))[1])

    def step(i: Array, carry: tuple[AgentState, Array]) -> tuple[AgentState, Array]:
        state, metrics = learn_once(carry[0], trees.take(noise, i))
        return state, carry[1] + jnp.stack([metrics[name] for name in names])

    count = jnp.where(learning_has_started(algo, clock), algo.num_updates, 0)
    state, totals = jax.lax.fori_loop(0, count, step, (state, jnp.zeros(len(names), jnp.float32)))
    means = {name: Mean(totals[i], count) for i, name in enumerate(names)}
    return state.replace(replay=replay), means


def update_numbers(algo: ReplaySettings, clock: Clock) -> Array:
    """Return the number of each of this iteration's gradient steps, counting any warm-up's too."""
    return clock.iteration * algo.num_updates + jnp.arange(algo.num_updates, dtype="uint32")


def polyak_update(target_params: Params, params: Params, *, rate: Scalar) -> Params:
    """Return `rate · params + (1 − rate) · target_params`. Batch statistics are copied."""
    moved: PyTree = optax.incremental_update(weights_of(params), weights_of(target_params), rate)
    return with_states(moved, params)


def cap_buffer_size(algo: A, total_steps: int) -> A:
    """Return the algorithm with no more replay than it can fill. Raise if it would never learn."""
    rollout_size = algo.num_envs * algo.num_steps
    budget = total_steps - total_steps % rollout_size
    if 0 < budget < algo.learning_starts:
        raise JaxrlError(
            f"{type(algo).__name__} would never learn: learning_starts is "
            f"{algo.learning_starts:,}, and total_steps allows {budget:,} steps in whole "
            "iterations. Lower the first, or raise the second."
        )
    return algo.replace(buffer_size=min(algo.buffer_size, max(total_steps, rollout_size)))
