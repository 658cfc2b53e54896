"""Holding steps until their episodes end, for Monte Carlo methods.

The work follows the length of the episodes that end, however long the time limit is.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Transition
from jaxrl.core.spaces import NO_TIME_LIMIT, Spec
from jaxrl.core.types import Observation, Scalar
from jaxrl.ops import loops
from jaxrl.ops.returns import discounted_returns

Carry = TypeVar("Carry")


class Visit(NamedTuple):
    """Steps of episodes. Each array is [time, num_envs, ...]."""

    obs: Observation
    action: Array
    returns: Array  # G. Until its episode ends, a step holds its reward alone.
    ended: Array


class EpisodeBuffer(NamedTuple):
    """A ring of the latest steps, long enough for any whole episode and one more rollout."""

    steps: Visit
    cursor: Array  # The row that is written next.
    waiting: Array  # The steps of each environment's episode under way.

    @classmethod
    def create(cls, spec: Spec, num_steps: int, num_envs: int) -> Self:
        if spec.max_steps_in_episode >= NO_TIME_LIMIT:
            raise JaxrlError(
                "A Monte Carlo method holds whole episodes, and this task has no time limit. "
                "Pass max_steps_in_episode to make."
            )
        blank = Transition.blank(spec, spec.max_steps_in_episode - 1 + num_steps, num_envs)
        steps = Visit(blank.obs, blank.action, blank.reward, blank.ended)
        return cls(steps, jnp.int32(0), jnp.zeros(num_envs, jnp.int32))

    def add(self, batch: Transition, next_values: Array, *, gamma: Scalar) -> tuple[Self, "Ended"]:
        """Return the buffer with a rollout in it, and the episodes that ended during that.

        `next_values` count only where a time limit cut an episode short. The end of a rollout is
        never taken for the end of an episode.
        """
        count, size = len(batch.reward), len(self.steps.ended)
        tails = jnp.where(batch.truncated & ~batch.terminated, next_values, 0)
        new = Visit(batch.obs, batch.action, batch.reward + gamma * tails, batch.ended)
        steps = _written(self.steps, (self.cursor + jnp.arange(count)) % size, new)
        cursor, oldest = (self.cursor + count) % size, jnp.minimum(self.waiting + count, size)
        ages = jnp.arange(count, dtype=jnp.int32)[::-1, None]
        waiting = jnp.where(batch.ended, ages, oldest).min(0)
        ended = Ended(steps, cursor, waiting, oldest, _piece_length(size, count))

        def sum_back(piece: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (stored, later), (rows, complete) = carry, ended.rows(piece)
            held, ends = stored[rows], steps.ended[rows]
            rewards, later = jnp.where(complete, held, 0), jnp.broadcast_to(later, held.shape)
            returns = discounted_returns(rewards, later, ends, ends, gamma=gamma)
            return _written(stored, rows, jnp.where(complete, returns, held)), returns[0]

        start = steps.returns, jnp.zeros_like(steps.returns[0])
        steps = steps._replace(returns=ended.repeat(sum_back, start)[0])
        return type(self)(steps, cursor, waiting), ended._replace(steps=steps)


class Ended(NamedTuple):
    """Whole episodes in a ring. A step's age is the number of steps that came after it."""

    steps: Visit
    cursor: Array
    youngest: Array  # Each environment's are those from this age,
    oldest: Array  # up to but not including this one.
    length: int  # Of a piece. The first piece holds the youngest steps.

    @property
    def pieces(self) -> Array:
        reach = jnp.where(self.youngest < self.oldest, self.oldest, 0).max()
        return -(-reach // self.length)

    def repeat(self, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
        return loops.repeat(self.pieces, -(-len(self.steps.ended) // self.length), body, carry)

    def rows(self, piece: Array) -> tuple[Array, Array]:
        """Return a piece's rows in the order of time, and which steps are of these episodes."""
        ages = piece * self.length + jnp.arange(self.length)[::-1]
        complete = (self.youngest <= ages[:, None]) & (ages[:, None] < self.oldest)
        return (self.cursor - 1 - ages) % len(self.steps.ended), complete

    def fold(self, learn: Callable[[Carry, Visit, Array], Carry], carry: Carry) -> Carry:
        """Return the carry after `learn(carry, steps, complete)` on each piece, oldest first.

        It must ignore steps that are not `complete`, as all of a piece's may be.
        """

        def step(done: Array, carry: Carry) -> Carry:
            rows, complete = self.rows(pieces - 1 - done)  # A negative piece has nothing complete.
            return learn(carry, trees.take(self.steps, rows), complete)

        pieces = self.pieces
        return self.repeat(step, carry)

    def total(self, term: Callable[[Visit, Array], Carry]) -> Carry:
        """Return the sum of `term(steps, complete)` over the pieces that have a complete step."""

        def add(sums: Carry, steps: Visit, complete: Array) -> Carry:
            terms = term(steps, complete)
            return jax.tree.map(lambda x, y: x + jnp.where(complete.any(), y, 0), sums, terms)

        term = jax.jit(term)  # So that it is traced once.
        rows, complete = self.rows(jnp.int32(0))
        shapes = jax.eval_shape(term, trees.take(self.steps, rows), complete)
        return self.fold(add, jax.tree.map(jnp.zeros_like, shapes))


def _piece_length(size: int, num_steps: int) -> int:
    """Return an even share of the ring. A shorter one wastes less, and takes more calls."""
    return -(-size // max(size // max(num_steps // 4, 32), 1))


def _written(ring: Carry, rows: Array, new: Carry) -> Carry:
    return jax.tree.map(
        lambda old, x: old.at[rows].set(x, unique_indices=True, mode="promise_in_bounds"), ring, new
    )
