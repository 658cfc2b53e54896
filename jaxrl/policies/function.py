"""A plain function, such as a heuristic, in the form of a policy."""

import functools
import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core.errors import JaxrlError, explained
from jaxrl.core.spaces import Box, Discrete, Spec, batch_shape, split_mask
from jaxrl.core.types import Observation, PyTree
from jaxrl.policies.policy import Policy


class FunctionPolicy(Policy):
    function: Callable[[Observation, Array], PyTree] = struct.field(pytree_node=False)

    @classmethod
    def create(cls, function: Callable[[Observation, Array], PyTree], spec: Spec) -> Self:
        """Raise unless `function(obs, key)` gives one action for one observation."""
        # A new object is traced afresh, and so sees any global that has changed since the last use.
        function, space = functools.partial(function), spec.action_space
        with explained("The policy function, which takes (obs, key),"):
            action = jax.eval_shape(
                lambda: jnp.asarray(function(spec.blank_observation(), jax.random.key(0)))
            )
        is_fraction = jnp.issubdtype(action.dtype, jnp.floating) and not isinstance(space, Box)
        if action.size != math.prod(space.shape) or is_fraction:
            raise JaxrlError(
                f"The policy function must return an action in {space}, not {action.dtype} of "
                f"shape {action.shape}."
            )
        return cls(spec, function)

    def act(self, obs: Observation, key: Array | None = None) -> Array:
        """Return an action for each of a batch of observations."""
        assert key is not None
        (count,) = batch_shape(self.spec.observation_space, split_mask(obs)[0])
        space, keys = self.spec.action_space, jax.random.split(key, count)
        actions = jax.vmap(lambda *both: jnp.asarray(self.function(*both)))(obs, keys)
        actions = actions.astype(space.dtype).reshape(count, *space.shape)
        return actions.clip(space.low, space.high) if isinstance(space, Box) else actions

    def allows(self, actions: Array) -> Array | bool:
        """Return whether each of a batch of actions is in the space. A box's are clipped."""
        if isinstance(space := self.spec.action_space, Box):
            return True
        sizes = jnp.asarray(space.n if isinstance(space, Discrete) else space.sizes)
        return ((actions >= 0) & (actions < sizes)).reshape(len(actions), -1).all(1)
