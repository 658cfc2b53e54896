"""Heads: from a torso's features, [batch, size], to a network's outputs, [batch, outputs].

They are called within a Flax module, whose weights they add to. `categories` is as for `Linear`.
"""

import jax.numpy as jnp
from jax import Array

from jaxrl.networks.layers import Linear


def linear(
    features: Array, outputs: int, gain: float, categories: int, noisy: bool = False
) -> Array:
    return Linear(outputs, gain, categories, noisy=noisy, name="output")(features)


def dueling(
    features: Array, outputs: int, gain: float, categories: int, noisy: bool = False, atoms: int = 1
) -> Array:
    """Return Q(s, a) = V(s) + A(s, a) − mean A(s, ·), as in Wang et al. (2016).

    Where each action has several outputs in a row, its `atoms`, that holds for each apart.
    """
    both = linear(features, outputs + atoms, gain, categories, noisy)
    both = both.reshape(-1, outputs // atoms + 1, atoms)
    value, advantages = both[:, :1], both[:, 1:]
    return (value + advantages - advantages.mean(1, keepdims=True)).reshape(-1, outputs)


def with_value(features: Array, outputs: int, gain: float, categories: int) -> Array:
    """Return `linear`'s outputs, followed by a state value."""
    value = Linear(1, 1.0, categories, name="value")(features)
    return jnp.concatenate([linear(features, outputs, gain, categories), value], -1)
