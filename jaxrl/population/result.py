"""What a run returns."""

import dataclasses
import operator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.policies import Policy


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A trained population. Its arrays have an axis for each swept name, then one for seeds."""

    config: dict[str, Any]  # Everything that was asked for.
    returns: np.ndarray  # Each final policy's mean evaluation return. NaN if it diverged.
    diverged_at: np.ndarray  # The step by which a NaN or an infinity appeared, or -1.
    metrics: dict[str, np.ndarray]  # With a last axis of points.
    steps: np.ndarray  # [points]
    policies: Policy  # Every final policy, stacked.
    solved_return: float | None
    device: str
    compile_seconds: float
    train_seconds: float
    eval_seconds: float
    out: Path | None = None

    @property
    def steps_per_agent(self) -> int:
        return int(self.steps[-1])

    @property
    def diverged(self) -> np.ndarray:
        return self.diverged_at >= 0

    @property
    def solved(self) -> np.ndarray | None:
        """Whether each agent reached the task's threshold. None if the task has none."""
        return None if self.solved_return is None else self.returns >= self.solved_return

    def policy(self, index: int | tuple[int, ...] = 0) -> Policy:
        """Return one agent's final policy. `index` is as for `returns`."""
        place, shape = index if isinstance(index, tuple) else (index,), self.returns.shape
        try:
            place = tuple(range(n)[operator.index(i)] for i, n in zip(place, shape, strict=True))
        except (IndexError, TypeError, ValueError):
            raise JaxrlError(f"There is no agent {index!r} in a result of shape {shape}.") from None
        return jax.device_put(trees.take(self.policies, place))

    def __repr__(self) -> str:
        return (
            f"Result({self.config['algorithm']} on {self.config['env']}, shape "
            f"{self.returns.shape}, {self.steps_per_agent:,} steps each)"
        )
