"""Cutting a population into tiles: groups of agents that one compiled `vmap` call advances.

On a CPU, one `vmap` over every agent streams all weights through memory at each operation, and
leaves cores idle. A tile is just wide enough to repay the fixed cost of launching an operation,
so it stays in cache, and each core works on tiles of its own. A row is a tile for each device.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from jaxrl.core import trees
from jaxrl.core.tracing import count_work, equations, in_this_context
from jaxrl.core.trees import count_bytes
from jaxrl.core.types import PyTree
from jaxrl.execution import machine
from jaxrl.training.grouping import has_groups

T = TypeVar("T")
Item = TypeVar("Item")

# Per agent, launching costs a/width and cache misses cost b × width × bytes an operation. Their sum
# is least at √((a/b) / bytes). The optimum is broad: half or twice that width loses under 10%.
_LAUNCH_OVER_CACHE_COST = 400_000
_CACHED_BYTES = 24_576  # Results this small stay in the nearest cache, however wide the tile.
_PRODUCT_BYTES = 3_000_000  # A product of larger arrays waits on memory, however rare it is.


def tile_width(
    agents: int, program: Jaxpr, concurrency: int, widest: int | None = None, exact: bool = False
) -> int:
    """Return the width of tiles, given one agent's program and how many tiles run at once.

    An `exact` width divides the agents, so that no simulator is stepped for padding.
    """
    width = agents
    if machine.on_cpu():
        operations, written = count_work(program)
        size = max(written, 1) / max(operations, 1)
        width = round(max(math.sqrt(_LAUNCH_OVER_CACHE_COST / size), _CACHED_BYTES / size))
        products = (e for e in equations(program) if e.primitive.name == "dot_general")
        largest = max((count_bytes(v.aval) for e in products for v in e.invars), default=1)
        # Where the large products see only a group of agents, the rest gains from more of them.
        width = 2 * width if has_groups(program) else min(width, _PRODUCT_BYTES // max(largest, 1))
    width = max(min(width, widest or agents), 1)
    # Of the widths near that, take the widest that wastes little on padding and idle concurrency.
    widths = range(min(width, _divide_up(agents, concurrency)), 0, -1)
    if exact:
        return next(w for w in widths if agents % w == 0)
    load = {w: w * _divide_up(agents, w * concurrency) for w in widths[: width // 2 + 1]}
    least = min(load.values())
    return next(w for w in load if load[w] <= 1.02 * least)


def over_tile(function: Callable[..., T], split: list[bool]) -> Callable[..., T]:
    """Return `function` mapped over the first axis of the arguments that `split` marks."""

    def tiled(*args: PyTree) -> T:
        if len(jax.tree.leaves(args[split.index(True)])[0]) > 1:
            return jax.vmap(function, [0 if cut else None for cut in split])(*args)
        # An axis of length 1 would keep XLA from fusing operations across each matrix product.
        own = (trees.take(arg, 0) if cut else arg for arg, cut in zip(args, split, strict=True))
        return jax.tree.map(lambda x: jnp.asarray(x)[None], function(*own))

    return tiled


def rows_of(agents: int, size: int) -> np.ndarray:
    """Return the agents' indices as [rows, size]. The last row is padded with repeats."""
    return np.minimum(np.arange(_divide_up(agents, size) * size), agents - 1).reshape(-1, size)


def join_rows(rows: list[T], agents: int) -> T:
    """Return the results of all rows as one tree, on the host, without the padding."""
    return trees.take(trees.concatenate(list(map(trees.to_host, rows))), slice(agents))


def in_threads(function: Callable[[Item], T], items: Sequence[Item], workers: int) -> list[T]:
    """Return `function(item)` for each item, in order."""

    def call(item: Item) -> T:
        return jax.block_until_ready(function(item))

    if min(workers, len(items)) < 2:
        return list(map(call, items))
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(in_this_context(call), items))


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
