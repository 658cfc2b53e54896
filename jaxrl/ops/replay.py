"""A ring buffer of experience."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array


class Replay(struct.PyTreeNode):
    """The newest `capacity` items of a stream. Each leaf is stored in its own dtype.

    >>> replay = Replay.create(jnp.int32(0), capacity=3).add(jnp.array([1, 2]))
    >>> replay.add(jnp.array([3, 4])).items.tolist()
    [4, 2, 3]
    """

    items: Any  # A pytree of [capacity, ...] arrays.
    cursor: Array  # The slot that is written next.
    size: Array  # How many slots have been written.

    @classmethod
    def create(cls, example: Any, capacity: int) -> Self:
        items = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), example)
        return cls(items, jnp.int32(0), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def add(self, batch: Any) -> Self:
        """Return the buffer with a [count, ...] batch written over its oldest items."""
        count = len(jax.tree.leaves(batch)[0])
        kept = min(count, self.capacity)
        slots = (self.cursor + jnp.arange(count - kept, count)) % self.capacity

        def write(stored: Array, new: Array) -> Array:
            return stored.at[slots].set(new[-kept:], unique_indices=True, mode="promise_in_bounds")

        return self.replace(
            items=jax.tree.map(write, self.items, batch),
            cursor=(self.cursor + count) % self.capacity,
            size=jnp.minimum(self.size + count, self.capacity),
        )

    def sample(self, bits: Array) -> Any:
        """Return one uniformly drawn item for each of the random uint32 `bits`."""
        slots = bits % self.size.astype(jnp.uint32)
        return jax.tree.map(lambda x: x.at[slots].get(mode="promise_in_bounds"), self.items)
