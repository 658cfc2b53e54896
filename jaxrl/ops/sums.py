"""Adding up many float32 numbers: without losing the small ones, and without storing them."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

LONG_SUM = 1000  # A plain sum of up to this many terms keeps about five digits.
_MOST_FUSED = 32


def kahan_add(total: Array, term: Array, rounding: Array | None) -> tuple[Array, Any]:
    """Return `total + term`, and what rounding lost, to be passed back next time (Kahan, 1965).

    If `rounding` is None, the sum is a plain one.

    >>> total, rounding = jnp.float32(2**24), jnp.float32(0)
    >>> for _ in range(4):
    ...     total, rounding = kahan_add(total, 1.0, rounding)
    >>> int(total) - 2**24
    4
    """
    if rounding is None:
        return total + term, None
    owed = term + rounding
    new = total + owed
    return new, jnp.where(jnp.isfinite(new), owed - (new - total), 0)


def sum_rows(x: Array) -> Array:
    """Return `x.sum(-2)`. On a CPU, XLA stores a long sum's terms first, so it is cut in pieces."""
    pieces = jnp.array_split(x, -(-x.shape[-2] // _MOST_FUSED), -2)
    return functools.reduce(jnp.add, (piece.sum(-2) for piece in pieces))
