"""Small helpers for pytrees of arrays."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def take(tree: T, index: Any) -> T:
    """Index the leading axes of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def select(condition: Array, if_true: T, if_false: T) -> T:
    """Choose between two trees. `condition` covers the leading axes of every leaf."""

    def choose(a: Array, b: Array) -> Array:
        extra_axes = tuple(range(condition.ndim, jnp.ndim(a)))
        return jnp.where(jnp.expand_dims(condition, extra_axes), a, b)

    return jax.tree.map(choose, if_true, if_false)


def flatten_batch(tree: T) -> T:
    """Merge the leading [num_steps, num_envs] axes of every leaf."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)


def count_bytes(tree: Any) -> int:
    """Return the size of a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def same_structure(a: Any, b: Any) -> bool:
    """Return whether two trees differ in nothing but their leaves."""
    return len({jax.tree.structure(a), jax.tree.structure(b)}) == 1
