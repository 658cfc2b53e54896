"""Cutting a population into tiles: groups of agents that one compiled `vmap` call advances.

On a CPU, one `vmap` over every agent streams all weights through memory at each operation, and
leaves cores idle. A tile is just wide enough to repay the fixed cost of launching an operation,
so it stays in cache, and each core works on tiles of its own.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxrl.core.trees import count_bytes
from jaxrl.population import machine

T = TypeVar("T")

# Per agent, launching costs a/width and cache misses cost b × width × bytes an operation. Their sum
# is least at √((a/b) / bytes). The optimum is broad: half or twice that width loses under 10%.
_LAUNCH_OVER_CACHE_COST = 400_000
_CACHED_BYTES = 24_576  # Results this small stay in the nearest cache, however wide the tile.
_ASSUMED_TRIPS = 8  # For a loop whose length is only known when it runs.


@dataclasses.dataclass(frozen=True)
class Tiling:
    agents: int
    width: int

    @classmethod
    def plan(cls, agents: int, program: Jaxpr, widest: int | None = None) -> Self:
        """Return the tiles for a population, given the program of one agent."""
        width, workers = agents, machine.count_workers()
        if machine.on_cpu():
            operations, written = _work(program)
            size = max(written, 1) / max(operations, 1)
            width = round(max(math.sqrt(_LAUNCH_OVER_CACHE_COST / size), _CACHED_BYTES / size))
        width = max(min(width, widest or agents), 1)
        # Of the widths near that, take the widest that wastes little on padding and idle workers.
        widths = range(min(width, _divide_up(agents, workers)), 0, -1)
        load = {w: w * _divide_up(agents, w * workers) for w in widths[: width // 2 + 1]}
        least = min(load.values())
        return cls(agents, next(w for w in load if load[w] <= 1.02 * least))

    def __len__(self) -> int:
        return _divide_up(self.agents, self.width)

    def members(self, tile: int) -> np.ndarray:
        """Return the indices of a tile's agents. The last tile is padded with repeats."""
        return np.minimum(tile * self.width + np.arange(self.width), self.agents - 1)

    def count_members(self, tile: int) -> int:
        return min(self.width, self.agents - tile * self.width)

    def join(self, tiles: list[T]) -> T:
        """Return the results of all tiles as one tree, on the host, without the padding."""
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.agents], *tiles)


def in_threads(function: Callable[[Any], T], items: Iterable[Any], workers: int = 0) -> Iterator[T]:
    """Yield `function(item)` for each item, in order. By default every core works."""
    with ThreadPoolExecutor(workers or machine.count_workers()) as pool:
        yield from pool.map(lambda item: jax.block_until_ready(function(item)), items)


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)


def subprograms(equation: Any) -> list[Jaxpr | ClosedJaxpr]:
    """Return the bodies of a loop, a branch or a call."""
    values = (value if isinstance(value, tuple) else [value] for value in equation.params.values())
    return [part for parts in values for part in parts if isinstance(part, Jaxpr | ClosedJaxpr)]


def _work(program: Jaxpr | ClosedJaxpr) -> tuple[float, float]:
    """Return roughly how many operations a program runs, and how many bytes they write."""
    operations = written = 0.0
    for equation in program.eqns:
        name = equation.primitive.name
        inner = subprograms(equation)
        if name.startswith("scatter") or name == "dynamic_update_slice":
            update = equation.invars[2 if name.startswith("scatter") else 1]  # Written in place.
            operations, written = operations + 1, written + count_bytes(update.aval)
        elif inner:
            trips = _ASSUMED_TRIPS if name == "while" else equation.params.get("length", 1)
            for count, size in map(_work, inner):
                operations, written = operations + trips * count, written + trips * size
        else:
            results = [v.aval for v in equation.outvars if hasattr(v.aval, "shape")]
            operations, written = operations + 1, written + count_bytes(results)
    return operations, written
