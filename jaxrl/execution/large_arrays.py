"""Arrays, such as an Atari replay, that are too large to be held twice."""

import functools
import mmap

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees
from jaxrl.core.types import PyTree

LEAST_BYTES = 128_000_000
_PIECE_BYTES = 32_000_000


def is_large(array: PyTree) -> bool:
    """Return whether an array, or one of this shape, is that large."""
    return trees.count_bytes(array) >= LEAST_BYTES


def count_bytes(tree: PyTree) -> int:
    """Return the size of a tree's large arrays alone."""
    return trees.count_bytes(list(filter(is_large, jax.tree.leaves(tree))))


def joined(*parts: np.ndarray) -> PyTree:
    """Return arrays joined along their first axis or, if that would be large, as they are."""
    return parts if is_large(parts) else np.concatenate(parts)


def place(array: np.ndarray, sharding: jax.sharding.Sharding | None) -> Array:
    """Return a copy on the devices. A mapped file's pages are let go as they are copied."""
    mapping = getattr(array, "_mmap", None)
    if sharding or not hasattr(mapping, "madvise"):
        return jax.device_put(array, sharding, may_alias=False)
    whole, axis = jnp.zeros(array.shape, array.dtype), int(np.argmax(array.shape))
    step = max(array.shape[axis] * _PIECE_BYTES // array.nbytes, 1)
    for start in range(0, array.shape[axis], step):
        piece = array[(slice(None),) * axis + (slice(start, start + step),)]
        whole = _written(whole, piece, start, axis).block_until_ready()
        mapping.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
    return whole


@functools.partial(jax.jit, static_argnums=3, donate_argnums=0)
def _written(whole: Array, piece: Array, start: int, axis: int) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, piece, start, axis)
