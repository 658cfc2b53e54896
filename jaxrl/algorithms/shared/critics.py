"""A critic's values along a rollout, with each observation scored only once."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.algorithms.shared.minibatches import policy_inputs
from jaxrl.core import trees
from jaxrl.core.protocols import Transition
from jaxrl.core.types import Observation
from jaxrl.ops import loops
from jaxrl.policies import ActorPolicy

_PARTS = 16  # What is left to score is taken in batches of one such part of the rollout.


def rollout_values(policy: ActorPolicy, rollout: Transition) -> tuple[Array, Array]:
    """Return `scaled_value` of each `obs` and each `next_obs`, as [num_steps, num_envs].

    The second is arbitrary for a step that terminated, where no return uses it.
    """
    obs, next_obs = policy_inputs(rollout)
    values = policy.scaled_value(obs)
    if len(values) < _PARTS:
        return values, policy.scaled_value(next_obs)

    # A step's next observation is that of the step after, unless an episode or the rollout ended.
    differs = _differ(trees.take(next_obs, slice(-1)), trees.take(obs, slice(1, None)))
    is_left = jnp.pad(differs, [(0, 1), (0, 0)], constant_values=True) & ~rollout.terminated
    is_left, next_obs, later = trees.flatten_batch((is_left, next_obs, jnp.roll(values, -1, 0)))
    count = values.size // _PARTS
    next_values = loops.map_where(is_left, policy.scaled_value, next_obs, later, count)
    return values, next_values.reshape(values.shape)


def _differ(a: Observation, b: Observation) -> Array:
    parts = jax.tree.map(lambda x, y: (x != y).any(range(2, x.ndim)), a, b)
    return jax.tree.reduce(jnp.logical_or, parts)
