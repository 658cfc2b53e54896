"""How a budget of steps is cut into iterations, blocks and metric points."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError

MAX_POINTS = 100
MAX_ITERATIONS = 4_000_000_000  # The clock is a uint32.

# Random numbers are drawn for this many steps at once, as far as they fit in this many bytes.
_BLOCK_STEPS = 128
_BLOCK_BYTES = 1 << 17


class Limits(NamedTuple):
    points: int
    block_steps: int
    block_bytes: int


@dataclasses.dataclass(frozen=True)
class Schedule:
    """An iteration is one rollout and one update. A block is a run of iterations whose random
    numbers are drawn together; the last may be short. A point averages metrics over whole blocks.
    """

    iterations: int
    steps_per_iteration: int
    block_length: int
    max_points: int

    @classmethod
    def plan(
        cls,
        total_steps: int,
        num_envs: int,
        num_steps: int,
        noise_bytes: int,
        limits: Limits | None = None,
    ) -> Self:
        """Return the schedule for a budget, given the size of one iteration's random numbers."""
        size = num_envs * num_steps
        total_steps = values.whole("total_steps", total_steps, 1, MAX_ITERATIONS * size)
        iterations = total_steps // size
        if iterations == 0:
            raise JaxrlError(
                f"total_steps={total_steps} is less than one iteration, which takes {size} steps "
                f"(num_envs={num_envs} × num_steps={num_steps})."
            )
        points, steps, room = limits or Limits(MAX_POINTS, _BLOCK_STEPS, _BLOCK_BYTES)
        longest = max(min(steps // num_steps, room // noise_bytes, iterations // points), 1)
        even = (n for n in range(longest, longest // 2, -1) if iterations % n == 0)
        return cls(iterations, size, next(even, longest), points)

    @property
    def total_steps(self) -> int:
        return self.iterations * self.steps_per_iteration

    @property
    def blocks(self) -> int:
        return -(-self.iterations // self.block_length)

    @property
    def point_ends(self) -> np.ndarray:
        """The number of blocks done when each metric point is complete."""
        points = min(self.blocks, self.max_points)
        return np.arange(1, points + 1, dtype=np.int64) * self.blocks // points

    def steps_after(self, blocks: int | np.ndarray) -> Any:
        """Return the environment steps that an agent has taken after some blocks."""
        return np.minimum(blocks * self.block_length, self.iterations) * self.steps_per_iteration
