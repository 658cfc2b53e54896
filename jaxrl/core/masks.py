"""Action masks, from the forms that environments and people give them in."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Box, Discrete, Masked, Space, children
from jaxrl.core.types import Observation

PART = "action_mask"  # An observation's part of this name is its mask.


def find_mask(obs: Observation) -> tuple[Any, Any]:
    """Return an observation without its mask, and the mask or None."""
    if isinstance(obs, Masked):
        return obs
    if PART not in (parts := children(obs)):
        return obs, None
    return parts, parts.pop(PART)


def standard_mask(mask: ArrayLike, space: Space, batch: tuple[int, ...] = ()) -> Array:
    """Return a mask in the space's `mask_shape`. Where it allows nothing, it allows everything.

    Environments give such masks once an episode is over.
    """
    mask = jnp.asarray(mask).astype(bool)
    if isinstance(space, Box):
        raise JaxrlError("Continuous actions cannot be masked.")
    forms = [space.mask_shape]
    if not isinstance(space, Discrete):
        forms.append(space.sizes if space.joint else (sum(space.sizes),))
    if mask.shape in forms:  # One mask for a whole batch.
        mask = jnp.broadcast_to(mask, (*batch, *mask.shape))
    if mask.shape not in [(*batch, *form) for form in forms]:
        wanted = " or ".join(str((*batch, *form)) for form in dict.fromkeys(forms))
        raise JaxrlError(f"A mask for {space} must have the shape {wanted}, not {mask.shape}.")
    if isinstance(space, Discrete) or space.joint:
        mask = mask.reshape(*batch, *space.mask_shape)
        return mask | ~mask.any(-1, keepdims=True)
    if mask.ndim == len(batch) + 1:  # Each choice's options, end to end.
        mask = mask[..., np.cumsum(space.options).reshape(space.mask_shape) - 1]
    mask &= space.options
    return (mask | ~mask.any(-1, keepdims=True)) & space.options
