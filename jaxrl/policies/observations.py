"""Checking the observations that people hand to a policy."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.masks import find_mask, standard_mask
from jaxrl.core.spaces import Box, Composite, Discrete, Masked, Spec, map_parts
from jaxrl.core.trees import is_traced
from jaxrl.core.types import Observation


def checked(spec: Spec, obs: Observation) -> tuple[Observation, tuple[int, ...]]:
    """Return observations in the form that training saw, and their batch shape."""
    space, mask, batches = spec.observation_space, None, set()
    if isinstance(obs, Masked) or (spec.masked and isinstance(space, Composite)):
        obs, mask = find_mask(obs)
    if spec.masked and mask is None:
        raise JaxrlError("This task masks actions. Pass jaxrl.Masked(obs, allowed_actions).")

    def part(space: Box | Discrete, x: Observation) -> Observation:
        x = _checked_part(space, x)
        batches.add(x.shape[: x.ndim - len(space.shape)])
        return x

    obs = map_parts(part, space, obs)
    if len(batches) > 1:
        raise JaxrlError(f"An observation's parts differ in their batch axes: {sorted(batches)}.")
    batch = batches.pop()
    if mask is not None:
        if not is_traced(mask) and not np.isin(mask, (0, 1)).all():
            raise JaxrlError(
                "A mask holds true or 1 for each allowed action, and false or 0 for the rest."
            )
        obs = Masked(obs, standard_mask(mask, spec.action_space, batch))
    return obs, batch


def _checked_part(space: Box | Discrete, x: Observation) -> Observation:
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
    if x.dtype == space.dtype:
        return x
    # Networks know pixels by their dtype, and read all other numbers as floats.
    stays_whole = x.dtype.kind in "iu" and np.dtype(space.dtype).kind in "iu"
    is_exact = stays_whole or space.dtype == "uint8" or isinstance(space, Discrete)
    return _cast(
        x, np.dtype("uint8" if space.dtype == "uint8" else "int32" if is_exact else "float32")
    )


def _cast(x: Observation, dtype: np.dtype) -> Observation:
    """Return an array as the policy was trained on it, unless more than rounding would be lost."""
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    if not (is_float or jnp.issubdtype(x.dtype, jnp.integer) or x.dtype == bool):
        raise JaxrlError(f"An observation holds real numbers, not {x.dtype}.")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = x.astype(dtype)
    if isinstance(x, jax.core.Tracer):  # Its values are unknown, so its type has to show it.
        is_kept = dtype.kind == "f" or (not is_float and dtype != np.uint8)
    elif dtype.kind == "f":
        is_kept = np.array_equal(np.isfinite(cast), np.isfinite(x))
    else:
        # Pixels that are all 0 or 255 are still whole numbers after they are divided by 255.
        is_scaled = is_float and dtype == np.uint8 and np.max(x, initial=0) == 1
        is_kept = np.array_equal(cast, x) and not is_scaled
    if not is_kept:
        hint = " Pass pixels as they come, from 0 to 255." if dtype == np.uint8 else ""
        raise JaxrlError(
            f"This policy takes {dtype} observations, which cannot hold these {x.dtype} ones.{hint}"
        )
    return cast
