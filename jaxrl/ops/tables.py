"""Tables of values and of action probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import JaxrlError
from jaxrl.core.mdp import ROUNDING
from jaxrl.core.trees import is_traced
from jaxrl.core.types import Scalar


def lookup(table: Array, *index: Array | int) -> Array:
    """Return `table[index]` for indices that are in range. On a CPU, one flat index is quicker."""
    rows = jnp.asarray(table).reshape((-1, *table.shape[len(index) :]))
    return rows.at[_flat(table, index)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _flat(table: Array, index: tuple[Array | int, ...]) -> Any:
    flat = index[0]
    for size, i in zip(table.shape[1:], index[1:], strict=False):
        flat = flat * size + i
    return flat


def update_table(
    table: Array, cells: tuple[Array, ...], targets: Array, rate: Scalar, where: Array | None = None
) -> tuple[Array, Array]:
    """Return `table` with each cell moved a fraction `rate` towards its target, and the errors.

    `cells` has an index array for each axis of the table. Those, `targets` and `where` are all
    [num_envs]. A cell that several environments name moves once, towards their mean target, so
    the learning rate does not grow with their number, and the order of writing does not matter.

    >>> update_table(jnp.zeros(2), (jnp.array([1, 1]),), jnp.array([2.0, 6.0]), 0.5)[0].tolist()
    [0.0, 2.0]
    """
    values, flat = lookup(table, *cells), _flat(table, cells)
    where = jnp.ones(len(targets), bool) if where is None else where
    errors = steps = jnp.where(where, targets - values, 0)
    if len(targets) > 1:
        alike = (flat[:, None] == flat) & where
        steps = jnp.where(alike, errors, 0).sum(1) / jnp.maximum(alike.sum(1), 1)
    moved = (
        table.ravel()
        .at[flat]
        .set(values + rate * steps, mode="promise_in_bounds", wrap_negative_indices=False)
    )
    return moved.reshape(table.shape), errors


def action_probabilities(
    policy: Any, num_states: int, num_actions: int, greedy: bool | None = False
) -> Array:
    """Return π(a | s) as [states, actions].

    `policy` is None for uniform, [states] actions, [states, actions] probabilities, or a trained
    `Policy`, whose greedy or sampled behaviour is then tabulated.
    """
    shape = (num_states, num_actions)
    if policy is None:
        return jnp.full(shape, 1 / num_actions, jnp.float32)
    if hasattr(policy, "act"):
        observed = getattr(policy.spec.observation_space, "n", None)
        if (
            observed not in (1, num_states)
            or getattr(policy.spec.action_space, "n", 0) != num_actions
        ):
            raise JaxrlError(
                f"The policy maps {policy.spec.observation_space} to {policy.spec.action_space}, "
                f"but the task has {num_states} states and {num_actions} actions."
            )
        states = np.arange(num_states) % observed  # A blind policy sees every state as 0.
        greedy = policy.greedy_by_default if greedy is None else greedy
        policy = policy.act(states) if greedy else policy.probabilities(states)
    policy = getattr(policy, "policy", policy)  # Of a planner's `Solution`.
    known = not is_traced(policy)
    try:
        table: Any = np.asarray(policy) if known else jnp.asarray(policy)
    except ValueError:
        raise JaxrlError(
            f"Expected a Policy or a table, not this {type(policy).__name__}."
        ) from None
    if table.shape == (1, num_actions):
        table = table.repeat(num_states, 0)
    if table.shape == shape[:1] and jnp.issubdtype(table.dtype, jnp.integer):
        if known and not ((table >= 0) & (table < num_actions)).all():
            raise JaxrlError(f"A policy's actions must be from 0 to {num_actions - 1}.")
        return jax.nn.one_hot(table, num_actions, dtype=jnp.float32)
    if table.shape != shape:
        raise JaxrlError(
            f"A policy is {num_states} integer actions, or probabilities of shape {shape}, "
            f"not {table.dtype} of shape {table.shape}."
        )
    if known and not ((table >= -ROUNDING).all() and np.allclose(table.sum(1), 1, atol=1e-4)):
        raise JaxrlError("A policy's probabilities must be at least 0, and sum to 1 in each state.")
    return jnp.asarray(table.clip(0), jnp.float32)
