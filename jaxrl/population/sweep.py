"""A grid over floats of the algorithm and the environment."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.protocols import Environment
from jaxrl.training.loop import Loop

MAX_SWEEP_POINTS = 100_000


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The values of each swept name: a field of the algorithm, or `env.` and a parameter."""

    axes: dict[str, list[float]]

    @classmethod
    def create(cls, axes: Mapping[str, Any] | None, loop: Loop) -> Self:
        """Return the sweep, having tried its extremes on the algorithm or the environment."""
        if not isinstance(axes, Mapping | None):
            raise JaxrlError("sweep maps names to values, as in {'learning_rate': [1e-4, 1e-3]}.")
        axes = axes or {}
        current = {**fields(loop.algo), **{f"env.{k}": v for k, v in loop.env.params.items()}}
        for name, points in axes.items():
            if name not in current:
                raise unknown("name to sweep", name, current)
            if not _is_float(current[name]):
                raise JaxrlError(f"Only floats can be swept, and {name} is {current[name]!r}.")
            listed = isinstance(points, Sequence) or getattr(points, "ndim", 0) == 1
            if isinstance(points, str) or not listed or len(points) == 0:
                raise JaxrlError(f"The sweep over {name} needs a list of values, not {points!r}.")
        if (count := math.prod(map(len, axes.values()))) > MAX_SWEEP_POINTS:
            raise JaxrlError(f"The sweep has {count:,} points. The limit is {MAX_SWEEP_POINTS:,}.")
        checked = {name: [values.real(name, v) for v in points] for name, points in axes.items()}
        for name, points in checked.items():
            low, high = (apply(loop, {name: value}) for value in (min(points), max(points)))
            if not trees.same_structure(low.algo, high.algo):
                raise JaxrlError(f"{name} is a static field, so it cannot be swept.")
        return cls(checked)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def solved_return(self, env: Environment) -> float | None:
        """Return the task's threshold, unless it differs across the sweep."""
        swept = {name[4:]: points for name, points in self.axes.items() if name.startswith("env.")}
        ends = [env.with_params(**{n: end(v) for n, v in swept.items()}) for end in (min, max)]
        return ends[0].solved_return if ends[0].solved_return == ends[1].solved_return else None

    def columns(self, num_seeds: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return each agent's index among the seeds, and its value of each swept name."""
        axes = [np.array(points, np.float32) for points in self.axes.values()]
        *swept, seeds = np.meshgrid(*axes, np.arange(num_seeds, dtype=np.uint32), indexing="ij")
        return seeds.ravel(), {n: grid.ravel() for n, grid in zip(self.axes, swept, strict=True)}


def fields(algo: Any) -> dict[str, Any]:
    """Return an algorithm's hyperparameters by name."""
    if not dataclasses.is_dataclass(algo):
        return {}
    return {field.name: getattr(algo, field.name) for field in dataclasses.fields(algo)}


def apply(loop: Loop, point: Mapping[str, Any]) -> Loop:
    """Return the loop at one point of a sweep. The values may be traced."""
    algo: Any = loop.algo
    of_env = {name[4:]: value for name, value in point.items() if name.startswith("env.")}
    of_algo = {name: value for name, value in point.items() if not name.startswith("env.")}
    return loop.replace(
        algo=dataclasses.replace(algo, **of_algo) if of_algo else algo,
        env=loop.env.with_params(**of_env) if of_env else loop.env,
    )


def _is_float(value: Any) -> bool:
    is_scalar_array = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return isinstance(value, float) or (is_scalar_array and value.dtype.kind == "f")
