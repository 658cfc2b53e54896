"""Passing over a rollout several times, in minibatches.

A recurrent policy differs only here. Its observations come with hidden states, and its minibatches
hold whole sequences, so that gradients flow back through time.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Transition
from jaxrl.core.types import Observation, PyTree, Scalar
from jaxrl.policies import RecurrentInput

Carry = TypeVar("Carry")


class Epochs(Protocol):
    @property
    def num_envs(self) -> int: ...

    @property
    def num_steps(self) -> int: ...

    @property
    def num_epochs(self) -> int: ...

    @property
    def num_minibatches(self) -> int: ...


def run_epochs(
    algo: Epochs,
    learn: Callable[[Carry, PyTree], tuple[Carry, PyTree]],
    carry: Carry,
    samples: PyTree,
    key: Array,
    *,
    max_kl: Scalar | None = None,
) -> tuple[Carry, PyTree]:
    """Scan `learn(carry, minibatch)` over shuffled minibatches, and average its metrics.

    `samples` is a named tuple of [num_steps × num_envs, ...] arrays, one of which is `obs`. Each of
    `num_epochs` epochs uses every sample once, in `num_minibatches` steps. With `max_kl`, the first
    step whose `approx_kl` metric is above that is dropped, and so are all that follow.
    """
    recurrent = isinstance(samples.obs, RecurrentInput)

    def step(carry: Carry, indices: Array) -> tuple[Carry, PyTree]:
        if recurrent:
            return learn(carry, _sequences(algo, samples, indices))
        return learn(carry, trees.take(samples, indices))

    size = algo.num_envs if recurrent else algo.num_envs * algo.num_steps
    indices = ops.minibatch_indices(
        key, size, num_minibatches=algo.num_minibatches, num_epochs=algo.num_epochs
    )
    if max_kl is None:
        carry, metrics = jax.lax.scan(step, carry, indices)
        return carry, jax.tree.map(jnp.mean, metrics)
    return _until_kl(jax.jit(step), carry, indices, max_kl)


def _until_kl(step: PyTree, carry: Carry, indices: Array, max_kl: Scalar) -> tuple[Carry, PyTree]:
    def attempt(loop: PyTree) -> PyTree:
        before, totals, taken, _ = loop
        after, metrics = step(before, indices[taken])
        # The first step is always taken: its policy is the one that collected the rollout.
        is_within = (taken == 0) | (metrics["approx_kl"] <= max_kl)
        totals_after = jax.tree.map(lambda total, x: total + x.mean(), totals, metrics)
        return *trees.select(is_within, (after, totals_after, taken + 1), loop[:3]), is_within

    zeros = jax.tree.map(lambda _: jnp.float32(0), step.eval_shape(carry, indices[0])[1])
    carry, totals, taken, _ = jax.lax.while_loop(
        lambda loop: loop[3] & (loop[2] < len(indices)), attempt, (carry, zeros, jnp.int32(0), True)
    )
    return carry, {**jax.tree.map(lambda total: total / taken, totals), "gradient_steps": taken}


def policy_inputs(batch: Transition) -> tuple[Observation, Observation]:
    """Return a rollout's `obs` and `next_obs`, with the hidden states of a recurrent policy."""
    step = batch.extras
    if getattr(step, "memory", None) is None:
        return batch.obs, batch.next_obs
    starts = jnp.roll(batch.ended, 1, 0).at[0].set(False)
    obs = RecurrentInput(batch.obs, step.memory, starts)
    return obs, RecurrentInput(batch.next_obs, step.next_memory, jnp.zeros_like(starts))


def as_one_minibatch(algo: Epochs, samples: PyTree) -> PyTree:
    """Return all the samples, in the form that `run_epochs` gives a minibatch."""
    if isinstance(samples.obs, RecurrentInput):
        return _sequences(algo, samples, jnp.arange(algo.num_envs))
    return samples


def check_minibatches(algo: Epochs) -> None:
    """Raise unless a rollout can be cut into `num_minibatches` equal parts."""
    if (size := algo.num_envs * algo.num_steps) % algo.num_minibatches:
        nearest = ops.nearest_divisors(size, algo.num_minibatches)
        raise JaxrlError(
            f"num_minibatches={algo.num_minibatches} does not divide the batch of {size} "
            f"(num_envs={algo.num_envs} × num_steps={algo.num_steps}). "
            f"Nearest valid: {' or '.join(map(str, nearest))}."
        )
    if getattr(algo, "recurrent", False):
        if not getattr(algo, "hidden_sizes", ()):
            raise JaxrlError("The GRU is as wide as the last of hidden_sizes, which is empty.")
        if algo.num_envs % algo.num_minibatches:
            raise JaxrlError(
                f"A recurrent minibatch holds whole environments, so num_minibatches="
                f"{algo.num_minibatches} must divide num_envs={algo.num_envs}."
            )


def _sequences(algo: Epochs, samples: PyTree, envs: Array) -> PyTree:
    """Return every step of some environments, with only the first step's hidden state."""
    steps = (algo.num_envs * jnp.arange(algo.num_steps)[:, None] + envs).ravel()
    chosen = trees.take(samples, steps)
    return chosen._replace(obs=chosen.obs._replace(memory=samples.obs.memory[envs]))
