"""A ring buffer of experience."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core.protocols import Transition
from jaxrl.core.spaces import Masked, split_mask
from jaxrl.core.types import AgentState, Observation, PyTree
from jaxrl.ops.frames import Frames
from jaxrl.ops.priorities import Priorities

_LEAST_FRAME_BYTES = 64  # A smaller frame is quicker to copy than to look up.
_MOST_DEPTH = 32  # The program grows with a stack's depth, and the ring's margin with its square.


class Replay(struct.PyTreeNode):
    """The newest `capacity` items of a stream. Each leaf is stored in its own dtype.

    >>> replay = Replay.create(jnp.int32(0), capacity=3).add(jnp.array([1, 2]))
    >>> replay.add(jnp.array([3, 4])).items.tolist()
    [4, 2, 3]
    """

    items: PyTree  # A pytree of [capacity, ...] arrays.
    cursor: Array  # The slot that is written next.
    size: Array  # How many slots have been written.
    frames: Frames | None = None  # After `share_frames`, observations in `items` are slots of this.
    lost: Array | None = None  # How many of the oldest items have lost a frame, and are not drawn.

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
        slots, frames = self.next_slots(count), self.frames
        if frames is not None:
            frames, *stacks = frames.add(*_observations(batch))
            batch = _with_observations(batch, *stacks)

        def write(stored: Array, new: Array) -> Array:
            kept = new[-len(slots) :]
            return stored.at[slots].set(kept, unique_indices=True, mode="promise_in_bounds")

        after = self.replace(
            items=jax.tree.map(write, self.items, batch),
            cursor=(self.cursor + count) % self.capacity,
            size=jnp.minimum(self.size + count, self.capacity),
            frames=frames,
        )
        return after if frames is None else after.replace(lost=after._count_lost(self, count))

    def _count_lost(self, before: Self, count: int) -> Array:
        """Where episodes are short, their first frames fill the ring before the buffer is full."""
        assert self.frames and before.frames and before.lost is not None
        lost = jnp.maximum(before.lost - (before.size + count - self.size), 0)
        oldest = jnp.arange(min(self.frames.most_overwritten(count), self.capacity), dtype="int32")
        slots = (self.cursor - self.size + lost + oldest) % self.capacity
        stacks = jnp.concatenate([x[slots] for x in _observations(self.items)], -1)
        is_hit = self.frames.overwritten(stacks, before.frames) & (
            oldest < self.size - lost - count
        )
        return lost + jnp.where(is_hit, oldest + 1, 0).max()

    def prioritize(self, priorities: Priorities, count: int) -> Priorities:
        """Return priorities with the highest so far for the `count` items that were just added."""
        if self.frames is not None and self.lost is not None:
            behind = jnp.arange(min(self.frames.most_overwritten(count), self.capacity))
            slots = (self.cursor - self.size + self.lost - 1 - behind) % self.capacity
            priorities = priorities.set(slots, priorities.get(slots) * (behind >= self.lost))
        newest = self.replace(cursor=self.cursor - count).next_slots(count)
        return priorities.set(newest, priorities.highest)

    def next_slots(self, count: int) -> Array:
        """Return the slots that adding `count` items will fill."""
        return (self.cursor + jnp.arange(max(count - self.capacity, 0), count)) % self.capacity

    def draw(self, bits: Array) -> Array:
        """Return a uniformly drawn slot for each of the random uint32 `bits`."""
        if self.lost is None:
            return (bits % self.size.astype(jnp.uint32)).astype(jnp.int32)
        first = jnp.where(self.lost > 0, self.cursor - self.size + self.lost, 0)
        drawn = (bits % (self.size - self.lost).astype(jnp.uint32)).astype(jnp.int32)
        return (first + drawn) % self.capacity

    def get(self, slots: Array) -> PyTree:
        items = jax.tree.map(lambda x: x.at[slots].get(mode="promise_in_bounds"), self.items)
        if self.frames is None:
            return items
        return _with_observations(items, *map(self.frames.get, _observations(items)))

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


def share_frames(
    state: AgentState, depth: int, rollout: tuple[int, int], axis: int = -1
) -> AgentState:
    """Return a new learner's state, whose replay stores each frame of its stacks only once.

    An observation is `depth` frames along a negative `axis`. Rollouts are [num_steps, num_envs].
    """

    def share(part: PyTree) -> PyTree:
        if not isinstance(part, Replay) or not isinstance(part.items, Transition):
            return part
        stack = _observations(part.items)[0][0]
        if stack.nbytes < depth * _LEAST_FRAME_BYTES:
            return part
        slots = jnp.zeros((part.capacity, depth), jnp.int32)
        frames = Frames.create(stack, depth, axis, part.capacity, rollout)
        items = _with_observations(part.items, slots, slots)
        return part.replace(items=items, frames=frames, lost=jnp.int32(0))

    if not 1 < depth <= _MOST_DEPTH:
        return state
    return jax.tree.map(share, state, is_leaf=lambda x: isinstance(x, Replay))


def _observations(steps: Transition) -> tuple[Array, Array]:
    return split_mask(steps.obs)[0], split_mask(steps.next_obs)[0]


def _with_observations(steps: Transition, obs: Array, next_obs: Array) -> Transition:
    def beside_mask(old: Observation, new: Array) -> Observation:
        return old._replace(obs=new) if isinstance(old, Masked) else new

    return steps._replace(
        obs=beside_mask(steps.obs, obs), next_obs=beside_mask(steps.next_obs, next_obs)
    )
