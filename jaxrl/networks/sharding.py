"""Data parallelism: one agent's batches are split among devices, which each hold all its weights.

Only the batches are marked. XLA works out the rest, and adds up the devices' gradients.
"""

from typing import TypeVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

# The devices of the agent that is being traced, or none. Unlike a global, jit's cache sees it.
among = jax.make_user_context(default_value=())


def layout(devices: tuple[jax.Device, ...], *axes: str) -> NamedSharding:
    """Return a copy on each device or, with the axis "batch", a part of an array's first axis."""
    return NamedSharding(Mesh(devices, ("batch",)), PartitionSpec(*axes))  # type: ignore[arg-type]


def split(batch: T) -> T:
    """Return a tree whose arrays' first axes are shared out among the agent's devices."""
    return _marked(batch, "batch")


def whole(batch: T) -> T:
    """Return a tree of which each of the agent's devices has a copy."""
    return _marked(batch)


def _marked(batch: T, *axes: str) -> T:
    if not among.value:
        return batch
    return jax.lax.with_sharding_constraint(batch, layout(among.value, *axes))
