"""Splitting a batch into minibatches without the sort that a full shuffle costs."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def minibatch_indices(key: Array, size: int, *, num_minibatches: int, num_epochs: int) -> Array:
    """Return [num_epochs × num_minibatches, size / num_minibatches] indices into a batch.

    Each epoch uses every index once. Consecutive indices go to the minibatches in rotation, from a
    random start for every `num_minibatches` of them. So an index is equally likely to land in any
    minibatch, and neighbouring samples, which are correlated, land in different ones.
    """
    runs = size // num_minibatches
    starts = jax.random.bits(key, (num_epochs, 1, runs), jnp.uint32) % num_minibatches
    places = (starts.astype(jnp.int32) + jnp.arange(num_minibatches)[:, None]) % num_minibatches
    return (jnp.arange(runs) * num_minibatches + places).reshape(-1, runs)


def nearest_divisors(size: int, wanted: int) -> list[int]:
    """Return the divisors of `size` that lie closest below and above `wanted`."""
    small = [d for d in range(1, math.isqrt(size) + 1) if size % d == 0]
    divisors = sorted({*small, *(size // d for d in small)})
    return [d for d in divisors if d < wanted][-1:] + [d for d in divisors if d > wanted][:1]
