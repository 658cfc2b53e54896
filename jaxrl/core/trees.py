"""Small helpers for pytrees of arrays."""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import JaxrlError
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


def find(tree: PyTree, like: PyTree) -> PyTree:
    """Return the first part of a tree that has the structure and the shapes of `like`."""

    def matches(node: PyTree) -> bool:
        if structure != jax.tree.structure(node):  # type: ignore[operator]
            return False
        # A key may be there as its raw data.
        pairs = zip(jax.tree.leaves(node), leaves, strict=True)
        return all(is_key(model) or np.shape(x) == model.shape for x, model in pairs)

    leaves, structure = jax.tree.flatten(like)
    found = [node for node in jax.tree.leaves(tree, is_leaf=matches) if matches(node)]
    if not found:
        raise JaxrlError("A wrapper's state does not hold that of the task. Define its render.")
    return found[0]


def agreed_dtypes(name: str, what: str, from_reset: PyTree, from_step: PyTree) -> PyTree:
    """Return the dtypes of what an environment's reset and step return, or raise if they differ."""
    if not same_structure(from_reset, from_step):
        raise JaxrlError(f"{name}'s reset and step return a {what} of different structure.")

    def agree(path: jax.tree_util.KeyPath, first: Array, later: Array) -> np.dtype:
        # A plain Python number, such as the 0 in `x=0`, takes whichever dtype it meets.
        flexible = first.weak_type or later.weak_type
        if first.shape != later.shape or (first.dtype != later.dtype and not flexible):
            kind = "shape" if first.shape != later.shape else "dtype"
            raise JaxrlError(
                f"{name}'s reset and step disagree on the {kind} of the {what}"
                f"{jax.tree_util.keystr(path)}: reset gives {getattr(first, kind)}, "
                f"and step gives {getattr(later, kind)}."
            )
        return first.dtype if first.dtype == later.dtype else jnp.result_type(first, later)

    return jax.tree.map_with_path(agree, from_reset, from_step)


def cast(tree: PyTree, dtypes: PyTree) -> PyTree:
    """Return a tree with each leaf that is not a key in its dtype."""

    def cast_leaf(leaf: Array, dtype: np.dtype) -> Array:
        return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.array(leaf, dtype)

    return jax.tree.map(cast_leaf, tree, dtypes)
