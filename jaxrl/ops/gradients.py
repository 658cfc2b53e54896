"""Keeping a gradient step within bounds."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.types import PyTree


def clip_by_norm(grads: PyTree, max_norm: float | Array) -> PyTree:
    """Return a tree of gradients, scaled down together if their joint norm is above `max_norm`.

    >>> [part.tolist() for part in clip_by_norm([jnp.array([3.0]), jnp.array([4.0])], 2.5)]
    [[1.5], [2.0]]
    """
    norm = jnp.sqrt(sum(map(_sum_of_squares, jax.tree.leaves(grads))))
    scale = 1 / jnp.maximum(norm / max_norm, 1)
    return jax.tree.map(lambda leaf: leaf * scale.astype(leaf.dtype), grads)


def _sum_of_squares(x: Array) -> Array:
    if x.ndim < 2:
        return jnp.square(x).sum()
    # On a CPU, XLA adds up whole rows in vector registers, but a whole matrix number by number.
    # The barrier stops it from merging the two sums into that.
    return jax.lax.optimization_barrier(jnp.square(x).sum(0)).sum()
