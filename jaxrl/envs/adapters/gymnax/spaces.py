"""Reading the spaces that an environment declares, as gymnax or Gymnasium spells them."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import (
    Box,
    Discrete,
    Masked,
    MultiDiscrete,
    Space,
    children,
)
from jaxrl.core.types import Observation, PyTree
from jaxrl.envs.adapters.gymnax.library import EnvParams, GymnaxObject
from jaxrl.envs.adapters.gymnax.stepping import name_of


def declared_actions(env: GymnaxObject, params: EnvParams) -> Any:
    """Some environments declare it as an attribute, or as a method without parameters."""
    space = env.action_space
    if not callable(space):
        return space
    return space(params) if inspect.signature(space).parameters else space()


def action_space(env: GymnaxObject, params: EnvParams) -> Space:
    space = declared_actions(env, params)
    sizes = getattr(space, "sizes", getattr(space, "nvec", None))
    if isinstance(parts := getattr(space, "spaces", None), list | tuple):
        sizes = [getattr(part, "n", 0) for part in parts]
    if np.ndim(sizes) == 1 and min(sizes, default=0) > 0:  # type: ignore[arg-type]
        return MultiDiscrete(tuple(map(int, sizes)))  # type: ignore[arg-type]
    if np.ndim(getattr(space, "n", [])) == 0 and int(space.n) > 0:
        return Discrete(int(space.n))
    if hasattr(space, "low") and jnp.issubdtype(space.dtype, jnp.floating):
        return Box((space.shape,) if isinstance(space.shape, int) else tuple(space.shape))
    raise JaxrlError(
        f"{name_of(env)}'s action space is a {type(space).__name__} that cannot be handled. "
        "Use Discrete, a Tuple of Discretes, or a Box of floats."
    )


def declared_observations(env: GymnaxObject, params: EnvParams, obs: Observation) -> Any:
    """Return how many values each discrete part takes, as a number or a dict of such."""

    def counts(space: Any) -> Any:
        parts = getattr(space, "spaces", None)
        if parts is None:
            return int(getattr(space, "n", 0))
        named = parts.items() if hasattr(parts, "items") else enumerate(parts)
        return {name: counts(part) for name, part in named}

    if not any(jnp.size(leaf) == 1 for leaf in jax.tree.leaves(obs)):
        return 0  # Some of gymnax's own declarations fail, so they are read only if they matter.
    try:
        return _by_field(counts(env.observation_space(params)), obs)
    except (NotImplementedError, AttributeError, TypeError):
        return 0


def _by_field(declared: PyTree, obs: Observation) -> Any:
    """A Tuple may describe a named tuple or a dataclass, whose parts go by name."""
    if isinstance(obs, Masked):
        return _by_field(declared, obs.obs)
    if not isinstance(declared, dict):
        return declared
    parts = enumerate(children(obs).items())
    return {n: _by_field(declared.get(n, declared.get(i, 0)), part) for i, (n, part) in parts}
