"""Checking the observations that people hand to a policy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.masks import find_mask, standard_mask
from jaxrl.core.spaces import Box, Composite, Discrete, Masked, Spec, map_parts


def checked(spec: Spec, obs: Any) -> tuple[Any, tuple[int, ...]]:
    """Return observations in the form that training saw, and their batch shape."""
    space, mask, batches = spec.observation_space, None, set()
    if isinstance(obs, Masked) or (spec.masked and isinstance(space, Composite)):
        obs, mask = find_mask(obs)
    if spec.masked and mask is None:
        raise JaxrlError("This task masks actions. Pass jaxrl.Masked(obs, allowed_actions).")

    def part(space: Box | Discrete, x: Any) -> Any:
        x = _checked_part(space, x)
        batches.add(x.shape[: x.ndim - len(space.shape)])
        return x

    obs = map_parts(part, space, obs)
    if len(batches) > 1:
        raise JaxrlError(f"An observation's parts differ in their batch axes: {sorted(batches)}.")
    batch = batches.pop()
    if mask is not None:
        obs = Masked(obs, standard_mask(mask, spec.action_space, batch))
    return obs, batch


def _checked_part(space: Box | Discrete, x: Any) -> Any:
    try:
        x = x if isinstance(x, jax.Array) else np.asarray(x)
    except (ValueError, jax.errors.TracerArrayConversionError):
        raise JaxrlError(f"An observation is one array, not {x!r}.") from None
    if x.shape[x.ndim - len(space.shape) :] != space.shape:
        raise JaxrlError(
            f"This policy takes observations of shape {space.shape}, after any batch axes, "
            f"not {x.shape}."
        )
    if isinstance(space, Discrete) and not isinstance(x, jax.core.Tracer):
        states = np.asarray(x)
        if states.dtype.kind not in "iu" or ((states < 0) | (states >= space.n)).any():
            raise JaxrlError(f"This policy takes integers from 0 to {space.n - 1}, not {x}.")
    if "uint8" in (space.dtype, x.dtype.name) and jnp.issubdtype(x.dtype, jnp.number):
        x = x.astype(space.dtype)  # Networks know pixels by their dtype.
    return x
