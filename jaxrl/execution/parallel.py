"""`jit(vmap(f))` that keeps every core and device busy."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.stages import Wrapped

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.tracing import KEPT_PROGRAMS, equations
from jaxrl.core.types import PyTree
from jaxrl.execution import machine
from jaxrl.execution.tiles import in_threads, join_rows, over_tile, rows_of, tile_width
from jaxrl.simulators.calls import interruptibly, simulator_p
from jaxrl.simulators.pool import Watcher

T = TypeVar("T")


def parallel(function: Callable[..., T]) -> Callable[..., T]:
    """Return a function that means `jax.jit(jax.vmap(function))`, and runs it tile by tile.

    Every argument is mapped over its first axis. Like `jit`, it compiles once for each shape.

    >>> parallel(lambda x, y: x * y)(jnp.arange(3), jnp.arange(3)).tolist()
    [0, 1, 4]
    """
    single: PyTree = _single(function)

    @functools.wraps(function)
    def mapped(*args: PyTree, **kwargs: PyTree) -> T:
        leaves = jax.tree.leaves((args, kwargs))
        sizes = {np.shape(leaf)[:1] for leaf in leaves}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise JaxrlError(
                "parallel maps over the first axis, which every argument must have, with one "
                f"length above 0. The shapes are {[np.shape(leaf) for leaf in leaves]}."
            )
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[1:], jax.typeof(x).dtype), (args, kwargs)
        )
        program = single.trace(shapes).jaxpr
        closes_over_tracers = len(program.in_avals) > len(leaves)
        if closes_over_tracers or any(isinstance(x, Tracer) for x in (*leaves, jnp.zeros(()))):
            return jax.vmap(single)((args, kwargs))  # Inside another transformation.
        agents = len(leaves[0])
        simulated = any(equation.primitive is simulator_p for equation in equations(program))
        width = tile_width(agents, program.jaxpr, machine.concurrency(), exact=simulated)
        devices = machine.devices()[: 1 if simulated else -(-agents // width)]
        run = functools.partial(_in_tiles, single, (args, kwargs), shapes, width, devices)
        threads = min(machine.count_workers(), agents // width)
        return interruptibly(run, Watcher(threads=threads)) if simulated else run()

    return mapped


def _in_tiles(
    single: PyTree, arguments: PyTree, shapes: PyTree, width: int, devices: machine.Devices
) -> PyTree:
    agents = len(jax.tree.leaves(arguments)[0])
    tiled = _tiled(single, devices, machine.fills_cores(-(-agents // width)))
    if width == agents:
        return tiled(arguments)
    # Slicing and joining on the host compiles nothing.
    hosted, rows = trees.to_host(arguments), rows_of(agents, width * len(devices))
    sharded = (machine.shard(trees.take(hosted, row), devices) for row in rows)
    inputs = [trees.with_keys(row, shapes) for row in sharded]
    compiled = tiled.lower(inputs[0]).compile()
    results = in_threads(compiled, inputs, machine.count_workers())
    return trees.with_keys(jax.device_put(join_rows(results, agents)), results[0])


@functools.lru_cache(KEPT_PROGRAMS)
def _single(function: Callable[..., PyTree]) -> Wrapped:
    # This inner jit keeps the one trace that both planning and compiling need.
    return jax.jit(lambda arguments: function(*arguments[0], **arguments[1]))


@functools.lru_cache(KEPT_PROGRAMS)
def _tiled(single: Wrapped, devices: machine.Devices, cores_busy: bool) -> Wrapped:
    return machine.jit_over_devices(over_tile(single, [True]), [True], devices, cores_busy)
