"""Small helpers for pytrees of arrays."""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.types import PyTree

T = TypeVar("T")


def take(tree: T, index: PyTree) -> T:
    """Index the leading axes of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(parts: Sequence[T]) -> T:
    """Join trees along the first axis of every leaf, on the host."""
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts)


def select(condition: Array, if_true: T, if_false: T) -> T:
    """Choose between two trees. `condition` covers the leading axes of every leaf."""

    def choose(a: Array, b: Array) -> Array:
        extra_axes = tuple(range(condition.ndim, jnp.ndim(a)))
        return jnp.where(jnp.expand_dims(condition, extra_axes), a, b)

    return jax.tree.map(choose, if_true, if_false)


def flatten_batch(tree: T) -> T:
    """Merge the leading [num_steps, num_envs] axes of every leaf."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)


def count_bytes(tree: PyTree) -> int:
    """Return the size of a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def same_structure(a: PyTree, b: PyTree) -> bool:
    """Return whether two trees differ in nothing but their leaves."""
    return len({jax.tree.structure(a), jax.tree.structure(b)}) == 1


def shapes_of(tree: PyTree) -> PyTree:
    """Return a tree's shapes and dtypes, as JAX would trace them."""
    types = jax.tree.map(jax.typeof, tree)
    return jax.tree.map(
        lambda t: jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type), types
    )


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_key(leaf: PyTree) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def key_data(tree: PyTree) -> PyTree:
    """Return a tree with each random key as its raw data."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def to_host(tree: PyTree) -> PyTree:
    """Return `key_data(tree)` as NumPy arrays."""
    return jax.tree.map(np.asarray, key_data(tree))


def with_keys(tree: PyTree, like: PyTree) -> PyTree:
    """Undo `to_host` for the leaves that are keys in `like`."""

    def wrap(data: PyTree, model: PyTree) -> PyTree:
        return jax.random.wrap_key_data(data, dtype=model.dtype) if is_key(model) else data

    return jax.tree.map(wrap, tree, like)
