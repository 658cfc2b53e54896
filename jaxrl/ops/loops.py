"""Loops that suit the device, and loops whose length is only known as they run."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxrl.core import trees
from jaxrl.core.types import PyTree

Carry = TypeVar("Carry")

# On a GPU a short loop is unrolled, as each trip costs more in launches than in arithmetic.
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


def repeat(trips: Array, most: int, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Return `jax.lax.fori_loop(0, trips, body, carry)`, for `trips` of at most `most`.

    Under `vmap` every agent takes as many trips as any, and `body` must make its spare ones do
    nothing. A loop whose length differed between agents would copy its carry at every trip.
    """
    program = jax.make_jaxpr(body)(jnp.int32(0), carry)
    leaves, structure = jax.tree.flatten(carry)

    def step(constants: PyTree, i: Array, leaves: PyTree) -> PyTree:
        return jax.core.eval_jaxpr(program.jaxpr, constants, i, *leaves)

    @jax.custom_jvp
    def loop(trips: Array, constants: PyTree, leaves: PyTree) -> PyTree:
        return jax.lax.fori_loop(jnp.int32(0), trips, functools.partial(step, constants), leaves)

    def of_fixed_length(trips: Array, constants: PyTree, leaves: PyTree) -> PyTree:
        def step_if_due(leaves: PyTree, i: Array) -> PyTree:
            return jax.lax.cond(i < trips, lambda: step(constants, i, leaves), lambda: leaves), None

        return jax.lax.scan(step_if_due, leaves, jnp.arange(most, dtype=jnp.int32))[0]

    # JAX can differentiate in reverse only through a loop of a fixed length.
    loop.defjvp(lambda primals, tangents: jax.jvp(of_fixed_length, primals, tangents))
    shared = _most_of_any(trips.astype(jnp.int32))
    return jax.tree.unflatten(structure, loop(shared, program.consts, leaves))


def map_where(
    is_due: Array, function: Callable[[PyTree], Carry], inputs: PyTree, others: Carry, count: int
) -> Carry:
    """Return `function(inputs)` in the rows that are due, and `others` in the rest.

    The function takes `count` rows at a time, so its cost follows the number that are due.
    """

    def fill_some(_: Array, carry: tuple[Carry, Array]) -> tuple[Carry, Array]:
        results, left = carry
        is_left, rows = jax.lax.top_k(left, count)
        rows_due = jnp.where(is_left > 0, rows, len(left))  # A row past the end is dropped.
        new = function(trees.take(inputs, rows))
        results = jax.tree.map(lambda all, some: all.at[rows_due].set(some), results, new)
        return results, left.at[rows].set(0)

    trips, most = -(-is_due.sum() // count), -(-len(is_due) // count)
    return repeat(trips, most, fill_some, (others, is_due.astype(jnp.float32)))[0]


@custom_vmap
def _most_of_any(trips: Array) -> Array:
    return trips


@_most_of_any.def_vmap
def _(size: int, batched: list[bool], trips: Array) -> tuple[Array, bool]:
    return _most_of_any(trips.max(0) if batched[0] else trips), False


def _operations(program: Jaxpr) -> int:
    def count(params: dict[str, int]) -> int:
        copies = min(params.get("unroll", 1), params.get("length", 1))
        return copies * sum(map(_operations, jaxprs_in_params(params))) or 1

    return sum(count(equation.params) for equation in program.eqns)
