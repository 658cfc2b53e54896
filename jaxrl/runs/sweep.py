"""The settings that a run tries: a grid of values, or a list of points."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import jax
import numpy as np

from jaxrl.core import values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.fingerprints import data_digest
from jaxrl.core.protocols import Algorithm
from jaxrl.core.settings import Default, Scheduled, Settings, fields_of
from jaxrl.core.types import PyTree
from jaxrl.training.points import Point, hyperparameters

MAX_SWEEP_POINTS = 100_000

SweepLike = Mapping[str, PyTree] | Sequence[Mapping[str, PyTree]] | None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A grid has an axis for each name, and a list has one. No sweep is a grid without axes."""

    spec: dict[str, list[PyTree]] | list[Point]

    @classmethod
    def create(cls, given: SweepLike, algo: Algorithm, env: Environment, total_steps: int) -> Self:
        """Return the sweep, with each value checked by itself."""
        current = sweepable(algo, env, total_steps)

        def checked(name: str, value: object) -> PyTree:
            if name not in current:
                raise unknown("name to sweep", name, current)
            if isinstance(algo, Settings) and name in hyperparameters(algo):
                value = fields_of(type(algo))[name].check(name, value)
            if isinstance(value, Scheduled):
                return value
            if is_float(current[name]):
                return values.scalar(name, value)
            if type(current[name]) in (int, Default):
                return values.whole(name, value, -math.inf)
            return values.flag(name, value) if type(current[name]) is bool else value

        if given is None or isinstance(given, Mapping):
            grid = dict(given or {})
            for name, axis in grid.items():
                if name not in current:
                    raise unknown("name to sweep", name, current)
                if hasattr(axis, "draw"):
                    raise JaxrlError(
                        "Draw points from ranges first: sweep=jaxrl.random_search(...)"
                    )
                if not _is_list(axis):
                    raise JaxrlError(f"The sweep over {name} needs a list of values, not {axis!r}.")
            check_size(math.prod(map(len, grid.values())))
            return cls({name: [checked(name, v) for v in axis] for name, axis in grid.items()})
        if not _is_list(given) or not all(isinstance(point, Mapping) for point in given):
            raise JaxrlError(
                "sweep is a grid, as in {'gamma': [0.9, 0.99]}, or a list of points, as in "
                "[{'gamma': 0.9}, {'gamma': 0.99}]."
            )
        check_size(len(given))
        usual = {name: current.get(name) for point in given for name in point}
        return cls([{n: checked(n, v) for n, v in (usual | dict(p)).items()} for p in given])

    @property
    def shape(self) -> tuple[int, ...]:
        spec = self.spec
        return tuple(map(len, spec.values())) if isinstance(spec, dict) else (len(spec),)

    @functools.cached_property
    def points(self) -> list[Point]:
        """Every setting, in the order of a result's flattened axes."""
        if not isinstance(grid := self.spec, dict):
            return grid
        return [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]


def check_size(count: int) -> None:
    if count > MAX_SWEEP_POINTS:
        raise JaxrlError(f"The sweep has {count:,} points. The limit is {MAX_SWEEP_POINTS:,}.")


def sweepable(algo: Algorithm, env: Environment, total_steps: int) -> Point:
    """Return every name that a sweep takes, with the value that it has without one."""
    of_env = {f"env.{name}": value for name, value in env.params.items()}
    floats = [
        f.name
        for f in getattr(algo, "__dataclass_fields__", {}).values()
        if f.type in (float, "float")
    ]
    own = {
        n: float(v) if n in floats and type(v) is int else v
        for n, v in hyperparameters(algo).items()
    }
    return own | of_env | {"total_steps": total_steps}


def distinct(points: list[Point]) -> list[Point]:
    """Return points without their repeats, which would share seeds and so results."""
    return list({value_key(list(point.items())): point for point in points}.values())


def value_key(value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(value_key, value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return data_digest(value)
    return value if isinstance(value, int | float | str | None) else id(value)


def is_float(value: object) -> bool:
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.ndim == 0 and value.dtype.kind == "f"
    return isinstance(value, float)


def _is_list(axis: PyTree) -> bool:
    listed = isinstance(axis, Sequence) or getattr(axis, "ndim", 0) == 1
    return listed and not isinstance(axis, str) and len(axis) > 0
