"""Learning an outside environment's spaces from what it returns, and explaining its errors."""

import functools
import operator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.masks import find_mask, standard_mask
from jaxrl.core.spaces import (
    Box,
    Discrete,
    Masked,
    MultiDiscrete,
    ObservationSpace,
    Space,
    cast_parts,
    map_parts,
    space_of,
)
from jaxrl.core.trees import agreed_dtypes
from jaxrl.core.types import EnvState, Observation, PyTree


class Layout(NamedTuple):
    observation_space: ObservationSpace
    action_space: Space
    masked: bool
    state_dtypes: PyTree

    @classmethod
    def infer(
        cls,
        name: str,
        from_reset: tuple[EnvState, Observation],
        from_step: tuple[EnvState, Observation],
        actions: Space,
        declared: PyTree = 0,
    ) -> Self:
        """Return the layout, given the shapes that `reset` and `step` return.

        `declared` has the number of values of an observation's discrete parts, and 0 elsewhere.
        """
        dtypes = agreed_dtypes(name, "observation", from_reset[1], from_step[1])
        obs = jax.tree.map(lambda x, d: jax.ShapeDtypeStruct(x.shape, d), from_step[1], dtypes)
        obs, mask = find_mask(obs)
        if not jax.tree.leaves(obs):
            raise JaxrlError(f"{name}'s observation holds no array.")
        if mask is not None:
            if isinstance(actions, MultiDiscrete):
                actions = actions.replace(joint=mask.shape == actions.sizes)
            jax.eval_shape(lambda given: standard_mask(given, actions), mask)
        dtypes = agreed_dtypes(name, "state", from_reset[0], from_step[0])
        return cls(space_of(obs, declared), actions, mask is not None, dtypes)

    def cast(self, state: EnvState, raw: Observation) -> tuple[EnvState, Observation]:
        """Return a state and an observation in the dtypes and form that they always have."""
        obs, mask = find_mask(raw)
        obs = cast_parts(self.observation_space, obs)
        obs = Masked(obs, standard_mask(mask, self.action_space)) if self.masked else obs
        return trees.cast(state, self.state_dtypes), obs

    def is_declared(self, raw: Observation) -> Array | bool:
        """Return whether each discrete part of an observation is one of its declared values."""

        def inside(space: Box | Discrete, x: Array) -> Array | None:
            if not isinstance(space, Discrete):
                return None
            x = jnp.asarray(x).reshape(())
            return (x >= 0) & (x < space.n) & (x == x.astype(jnp.int32))

        parts = jax.tree.leaves(map_parts(inside, self.observation_space, find_mask(raw)[0]))
        return functools.reduce(operator.and_, parts, True)


def with_bounds(space: Box, low: PyTree, high: PyTree) -> Box:
    """Return an action space with a bound of its own for each dimension."""
    with jax.ensure_compile_time_eval():  # Known bounds can then be checked under jit.
        low, high = (jnp.broadcast_to(jnp.asarray(x, "float32"), space.shape) for x in (low, high))
    return space.replace(low=low, high=high)
