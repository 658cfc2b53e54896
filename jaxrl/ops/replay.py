"""A ring buffer of experience."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core.protocols import Transition
from jaxrl.core.types import PyTree


class Replay(struct.PyTreeNode):
    """The newest `capacity` items of a stream. Each leaf is stored in its own dtype.

    >>> replay = Replay.create(jnp.int32(0), capacity=3).add(jnp.array([1, 2]))
    >>> replay.add(jnp.array([3, 4])).items.tolist()
    [4, 2, 3]
    """

    items: PyTree  # A pytree of [capacity, ...] arrays.
    cursor: Array  # The slot that is written next.
    size: Array  # How many slots have been written.

    @classmethod
    def create(cls, example: PyTree, capacity: int) -> Self:
        items = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), example)
        return cls(items, jnp.int32(0), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def add(self, batch: PyTree) -> Self:
        """Return the buffer with a [count, ...] batch written over its oldest items."""
        count = len(jax.tree.leaves(batch)[0])
        slots = self.next_slots(count)

        def write(stored: Array, new: Array) -> Array:
            kept = new[-len(slots) :]
            return stored.at[slots].set(kept, unique_indices=True, mode="promise_in_bounds")

        return self.replace(
            items=jax.tree.map(write, self.items, batch),
            cursor=(self.cursor + count) % self.capacity,
            size=jnp.minimum(self.size + count, self.capacity),
        )

    def next_slots(self, count: int) -> Array:
        """Return the slots that adding `count` items will fill."""
        return (self.cursor + jnp.arange(max(count - self.capacity, 0), count)) % self.capacity

    def draw(self, bits: Array) -> Array:
        """Return a uniformly drawn slot for each of the random uint32 `bits`."""
        return (bits % self.size.astype(jnp.uint32)).astype(jnp.int32)

    def get(self, slots: Array) -> PyTree:
        return jax.tree.map(lambda x: x.at[slots].get(mode="promise_in_bounds"), self.items)

    def get_n_step(
        self, slots: Array, *, n: int, stride: int, gamma: float | Array
    ) -> tuple[Transition, float | Array]:
        """Return stored transitions stretched over up to `n` steps, and the discounts that follow.

        One environment's steps lie `stride` slots apart. A stretch stops at the end of its
        episode, and at the newest step.
        """
        first = self.get(slots)
        if n == 1:
            return first, gamma
        ahead = jnp.arange(n)[:, None]
        steps = self.get((slots + ahead * stride) % self.capacity)
        newer = (self.cursor - 1 - slots) % self.capacity // stride
        extra = jnp.minimum(steps.ended.at[-1].set(True).argmax(0), newer)
        reward = (gamma**ahead * steps.reward).sum(0, where=ahead <= extra)
        last = self.get((slots + extra * stride) % self.capacity)
        stretched = last._replace(obs=first.obs, action=first.action, reward=reward)
        return stretched, gamma ** (extra + 1)
