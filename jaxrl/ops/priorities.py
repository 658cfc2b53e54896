"""Drawing replay slots in proportion to their priorities (Schaul et al., 2016)."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxrl.ops.distributions import sample_index

_FAN_OUT = 16


class Priorities(NamedTuple):
    """A sum tree, so that a draw or a change costs log(capacity). A row holds a node's children."""

    levels: tuple[Array, ...]  # From the root's row down to the leaves.
    highest: Array  # The greatest priority so far, which new items get.

    @staticmethod
    def depth(capacity: int) -> int:
        return max(-(-(capacity - 1).bit_length() // 4), 1)

    @classmethod
    def create(cls, capacity: int) -> Self:
        rows = [-(-capacity // _FAN_OUT**height) for height in range(cls.depth(capacity), 0, -1)]
        return cls(tuple(jnp.zeros((n, _FAN_OUT), jnp.float32) for n in rows), jnp.float32(1))

    def get(self, slots: Array) -> Array:
        return self.levels[-1][jnp.divmod(slots, _FAN_OUT)]

    def set(self, slots: Array, priorities: Array) -> Self:
        highest, levels = jnp.maximum(self.highest, priorities.max()), []
        for level in reversed(self.levels):
            slots, columns = jnp.divmod(slots, _FAN_OUT)
            levels.append(level.at[slots, columns].set(priorities))
            priorities = levels[-1][slots].sum(-1)  # Summed afresh, so no error builds up.
        return self._replace(levels=tuple(reversed(levels)), highest=highest)

    def draw(self, uniforms: Array, *, beta: float | Array) -> tuple[Array, Array]:
        """Return slots and their importance weights, given [depth, count] uniform numbers.

        A weight is P^(−beta), scaled so that the largest in the batch is 1.
        """
        slots = jnp.zeros(uniforms.shape[1], jnp.int32)
        for level, uniform in zip(self.levels, uniforms, strict=True):
            slots = slots * _FAN_OUT + sample_index(level[slots], uniform)
        priorities = self.get(slots)
        return slots, (priorities.min() / priorities) ** beta
