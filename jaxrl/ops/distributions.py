"""Distributions over actions. They sample from noise that is drawn beforehand, in bulk."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_FEW = 16


def pick(values: Array, index: Array) -> Array:
    """Return `values[..., index]`, row by row. Its gradient is far cheaper than a gather's."""
    return jnp.where(index[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1)


def mask_out(values: Array, mask: Array | None) -> Array:
    """Return logits or action values in which no forbidden action can win or be sampled."""
    return values if mask is None else jnp.where(mask, values, -1e30)  # −∞ would make 0 · ∞.


def sample_index(weights: Array, uniform: Array) -> Array:
    """Return an index into the last axis, drawn in proportion to `weights` by inverting the CDF."""
    if weights.shape[-1] <= _FEW:  # Plain additions fuse with their neighbours; `cumsum` does not.
        cumulative = jnp.stack(list(itertools.accumulate(jnp.unstack(weights, axis=-1))), -1)
    else:
        cumulative = weights.cumsum(-1)
    reached = (cumulative > uniform[..., None] * cumulative[..., -1:]) & (weights > 0)
    # XLA computes an argmax once, but would copy an elementwise choice into each of its users.
    return reached.argmax(-1).astype(jnp.int32)


class EpsilonGreedy(NamedTuple):
    """Uniform with probability ε, and otherwise uniform among the actions tied for best.

    >>> EpsilonGreedy(jnp.array([1.0, 1.0, 0.0, 0.0]), 0.5).probabilities.tolist()
    [0.375, 0.375, 0.125, 0.125]
    """

    q_values: Array
    epsilon: float | Array
    mask: Array | None = None  # The allowed actions. `q_values` must be masked out to match.

    @property
    def probabilities(self) -> Array:
        best = self.q_values == self.q_values.max(-1, keepdims=True)
        greedy = best / best.sum(-1, keepdims=True)
        mask = self.mask
        uniform = 1 / best.shape[-1] if mask is None else mask / mask.sum(-1, keepdims=True)
        return (1 - self.epsilon) * greedy + self.epsilon * uniform

    def mode(self) -> Array:
        return self.q_values.argmax(-1).astype(jnp.int32)

    def sample(self, uniform: Array) -> Array:
        return sample_index(self.probabilities, uniform)


class Categorical(NamedTuple):
    """A softmax over the last axis of `logits`."""

    logits: Array

    @property
    def probabilities(self) -> Array:
        return jax.nn.softmax(self.logits)

    def mode(self) -> Array:
        return self.logits.argmax(-1).astype(jnp.int32)

    def sample(self, uniform: Array) -> Array:
        return sample_index(jnp.exp(self.logits - self.logits.max(-1, keepdims=True)), uniform)

    def log_prob(self, action: Array) -> Array:
        return pick(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def kl(self, other: "Categorical") -> Array:
        """Return KL(self ‖ other)."""
        ours, theirs = jax.nn.log_softmax(self.logits), jax.nn.log_softmax(other.logits)
        return (jnp.exp(ours) * (ours - theirs)).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal distributions along the last axis."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def sample(self, normal: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * z**2 + self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        """Return KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)
