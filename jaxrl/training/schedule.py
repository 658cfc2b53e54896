"""How a budget of steps is cut into iterations, blocks, metric points and evaluations."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError

MAX_POINTS = 100
MAX_ITERATIONS = 4_000_000_000  # The clock is a uint32.
MAX_EVALUATIONS = 10_000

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
    numbers are drawn together. A point averages metrics over whole blocks.

    A run that was extended has a stage for each of its budgets. A stage's last block may be short,
    and its blocks, points and evaluations stay as they are when a further stage is added.
    """

    iterations: int
    steps_per_iteration: int
    block_length: int
    max_points: int
    earlier: tuple[int, ...] = ()  # The iterations of the budgets that it was extended from.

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

    def extended(self, iterations: int) -> Self:
        """Return the schedule with a further stage, up to `iterations` in all."""
        if iterations <= self.iterations:
            least = self.total_steps + self.steps_per_iteration
            raise JaxrlError(f"To add an iteration, total_steps must be at least {least:,}.")
        earlier = (*self.earlier, self.iterations)
        return dataclasses.replace(self, iterations=iterations, earlier=earlier)

    @property
    def total_steps(self) -> int:
        return self.iterations * self.steps_per_iteration

    @property
    def stage_iterations(self) -> np.ndarray:
        """The iterations done at the start, and at the end of each stage."""
        return np.array([0, *self.earlier, self.iterations], np.int64)

    @property
    def stage_blocks(self) -> np.ndarray:
        """The blocks done at the start, and at the end of each stage."""
        return np.cumsum([0, *-(-np.diff(self.stage_iterations) // self.block_length)])

    @property
    def blocks(self) -> int:
        return int(self.stage_blocks[-1])

    @property
    def point_ends(self) -> np.ndarray:
        """The number of blocks done when each metric point is complete."""
        ends = []
        for first, last in zip(self.stage_blocks, self.stage_blocks[1:], strict=False):
            count = min(last - first, -(-self.max_points * (last - first) // last))
            ends.append(first + np.arange(1, count + 1) * (last - first) // count)
        return np.concatenate(ends)

    def eval_ends(self, every: int) -> np.ndarray:
        """The number of blocks done at each evaluation.

        One follows the block that reaches each multiple of `every` steps, and each stage's last.
        """
        if (count := self.total_steps // every) > MAX_EVALUATIONS:
            raise JaxrlError(
                f"eval_every={every:,} makes {count:,} evaluations. The limit is "
                f"{MAX_EVALUATIONS:,}."
            )
        iterations = -(-every * np.arange(1, count + 1) // self.steps_per_iteration)
        stage = self.stage_iterations.searchsorted(iterations) - 1
        into_stage = -((self.stage_iterations[stage] - iterations) // self.block_length)
        return np.union1d(self.stage_blocks[stage] + into_stage, self.stage_blocks[1:])

    def steps_after(self, blocks: ArrayLike) -> np.ndarray:
        """Return the environment steps that an agent has taken after some blocks."""
        blocks, starts = np.asarray(blocks, np.int64), self.stage_iterations
        stage = np.maximum(self.stage_blocks.searchsorted(blocks) - 1, 0)
        iterations = starts[stage] + (blocks - self.stage_blocks[stage]) * self.block_length
        return np.minimum(iterations, starts[stage + 1]) * self.steps_per_iteration
