"""Storing stacks of frames, with each frame once however many stacks it is in."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

# An episode's first frame takes a slot beside those of its steps. There are spare slots for every
# step to begin an episode, up to this many bytes of them, and always for one step in 32.
_SPARE_BYTES, _STEPS_PER_SPARE = 100_000_000, 32


class Frames(struct.PyTreeNode):
    """A ring of frames. A stack, joined along one axis, is known by its frames' slots."""

    ring: Array  # [slots, size]. With an axis of length 1, XLA would copy it at every call.
    cursor: Array  # The slot that is written next.
    latest: Array  # The slots of each environment's latest stack, [num_envs, depth].
    shape: tuple[int, ...] = struct.field(pytree_node=False)  # Of a frame.
    axis: int = struct.field(pytree_node=False)  # Of the join, counted from the last.

    @classmethod
    def create(
        cls, stack: Array, depth: int, axis: int, steps: int, rollout: tuple[int, int]
    ) -> Self:
        """Return room for `steps` that are added in rollouts of [num_steps, num_envs]."""
        (num_steps, num_envs), frame = rollout, jnp.split(stack, depth, axis)[0]
        spare = min(steps, max(steps // _STEPS_PER_SPARE, _SPARE_BYTES // frame.nbytes))
        reach = 2 * depth * (num_steps + depth) * num_envs  # The most that one rollout can need.
        ring = jnp.zeros((steps + spare + reach, frame.size), frame.dtype)
        blank = jnp.zeros((num_envs, depth), jnp.int32)  # Slot 0 holds zeros.
        return cls(ring, jnp.int32(1), blank, frame.shape, axis)

    def get(self, slots: Array) -> Array:
        """Return the stacks for [..., depth] slots."""
        frames = (
            self.ring.at[x].get(mode="promise_in_bounds") for x in jnp.unstack(slots, axis=-1)
        )
        return jnp.concatenate(
            [x.reshape(*slots.shape[:-1], *self.shape) for x in frames], self.axis
        )

    def add(self, obs: Array, next_obs: Array) -> tuple[Self, Array, Array]:
        """Return the ring with a flattened rollout's stacks in it, and the slots of both.

        Frames are compared, not assumed equal, so any observations come back as they were.
        """
        (num_envs, depth), size, count = self.latest.shape, len(self.ring), len(obs)
        before = jnp.concatenate([self.get(self.latest), next_obs[:-num_envs]])
        goes_on = _equal(before, obs)
        frames = jnp.split(obs, depth, self.axis) + jnp.split(next_obs, depth, self.axis)

        # Each frame is new, or else the same as one before it. In `obs` that is its neighbour, as
        # at the start of an episode, and in `next_obs` the one that has moved along by a place.
        twins = {i: i - 1 for i in range(1, depth)} | {depth + i - 1: i for i in range(1, depth)}
        repeats = [
            _equal(frame, frames[twins[i]]) if i in twins else jnp.zeros(count, bool)
            for i, frame in enumerate(frames)
        ]
        is_new = ~jnp.stack(repeats, 1) & ~(goes_on[:, None] & (jnp.arange(2 * depth) < depth))
        fresh = (self.cursor + is_new.cumsum(dtype=jnp.int32).reshape(is_new.shape) - 1) % size

        def locate(latest: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
            (goes_on, is_new, fresh), slots = step, list[Array]()
            for i in range(2 * depth):
                slot = jnp.where(is_new[:, i], fresh[:, i], slots[twins[i]] if i in twins else 0)
                slots.append(jnp.where(goes_on, latest[:, i], slot) if i < depth else slot)
            return jnp.stack(slots[depth:], 1), jnp.stack(slots, 1)

        steps = tuple(x.reshape(-1, num_envs, *x.shape[1:]) for x in (goes_on, is_new, fresh))
        latest, slots = jax.lax.scan(locate, self.latest, steps)
        # The barrier puts the reading of the ring before its writing, which is then in place.
        ring, places = jax.lax.optimization_barrier((self.ring, jnp.where(is_new, fresh, size)))
        ring = ring.at[places].set(jnp.stack(frames, 1).reshape(*places.shape, -1), mode="drop")
        cursor = (self.cursor + is_new.sum(dtype=jnp.int32)) % size
        slots = slots.reshape(count, 2, depth)
        return self.replace(ring=ring, cursor=cursor, latest=latest), slots[:, 0], slots[:, 1]

    def overwritten(self, slots: Array, since: Self) -> Array:
        """Return whether each stack has lost a frame to the last `add`."""
        size = len(self.ring)
        return ((slots - since.cursor) % size < (self.cursor - since.cursor) % size).any(-1)

    def most_overwritten(self, count: int) -> int:
        """Return how many steps can lose a frame when `count` are added."""
        num_envs, depth = self.latest.shape
        return 2 * depth * count + (depth + 1) * num_envs


def _equal(a: Array, b: Array) -> Array:
    return (a == b).reshape(len(a), -1).all(1)
