"""Unrolling short loops on a GPU, where each trip costs more in launches than in arithmetic."""

from collections.abc import Callable

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxrl.core import trees
from jaxrl.core.types import PyTree

# Compile time grows with the operations in an unrolled body, so a physics engine's stays as it is.
_MOST_OPERATIONS = 3_000
_MOST_TRIPS = 32


def platform() -> str:
    """Return the kind of device that new programs run on: cpu, gpu or tpu."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen.platform if isinstance(chosen, jax.Device) else jax.devices(chosen)[0].platform


def trips_to_unroll(body: Callable[..., PyTree], *args: PyTree) -> int:
    """Return the `unroll` for a loop whose body takes arguments like these: a power of 2."""
    if platform() != "gpu":
        return 1
    fit = _MOST_OPERATIONS // max(_operations(jax.make_jaxpr(body)(*args).jaxpr), 1)
    return min(1 << max(fit.bit_length() - 1, 0), _MOST_TRIPS)


def scan(
    step: Callable[..., PyTree], carry: PyTree, steps: PyTree, reverse: bool = False
) -> tuple[PyTree, PyTree]:
    """Return `jax.lax.scan(step, carry, steps)`, unrolled where that is quicker."""
    unroll = trips_to_unroll(lambda carry, steps: step(carry, trees.take(steps, 0)), carry, steps)
    return jax.lax.scan(step, carry, steps, reverse=reverse, unroll=unroll)


def _operations(program: Jaxpr) -> int:
    def count(params: dict[str, int]) -> int:
        copies = min(params.get("unroll", 1), params.get("length", 1))
        return copies * sum(map(_operations, jaxprs_in_params(params))) or 1

    return sum(count(equation.params) for equation in program.eqns)
