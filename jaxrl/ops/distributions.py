"""Distributions over actions. They sample from noise that is drawn beforehand, in bulk."""

import itertools
import math
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

_FEW = 16


class Distribution(Protocol):
    """What a policy gives for some observations: a way to choose an action for each."""

    def mode(self) -> Array:
        """Return the greedy action."""

    def sample(self, noise: Array, /) -> Array:
        """Return an action, given uniform noise if it is discrete and normal noise if not."""


class ActorDistribution(Distribution, Protocol):
    """One that a policy gradient can be taken through."""

    def log_prob(self, action: Array) -> Array: ...

    def entropy(self) -> Array: ...

    def kl(self, other: Self) -> Array:
        """Return KL(self ‖ other)."""


def pick(values: Array, index: Array) -> Array:
    """Return `values[..., index]`, row by row. Its gradient is far cheaper than a gather's."""
    return jnp.where(index[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1)


def pick_row(values: Array, index: Array) -> Array:
    """Return `values[..., index, :]`, as `pick` does along the last axis."""
    is_picked = index[..., None, None] == jnp.arange(values.shape[-2])[:, None]
    return jnp.where(is_picked, values, 0).sum(-2)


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


class MultiCategorical(NamedTuple):
    """Independent softmaxes. `logits` is [..., choices, options]."""

    logits: Array

    @property
    def probabilities(self) -> Array:
        return Categorical(self.logits).probabilities

    def mode(self) -> Array:
        return Categorical(self.logits).mode()

    def sample(self, uniforms: Array) -> Array:
        return Categorical(self.logits).sample(uniforms)

    def log_prob(self, action: Array) -> Array:
        return Categorical(self.logits).log_prob(action).sum(-1)

    def entropy(self) -> Array:
        return Categorical(self.logits).entropy().sum(-1)

    def kl(self, other: "MultiCategorical") -> Array:
        return Categorical(self.logits).kl(Categorical(other.logits)).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal distributions along the last axis."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def sample(self, normal: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal

    def log_prob(self, action: Array) -> Array:
        return self.log_prob_of_sample((action - self.mean) * jnp.exp(-self.log_std))

    def log_prob_of_sample(self, normal: Array) -> Array:
        return -(0.5 * normal**2 + self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        """Return KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)


class SquashedGaussian(NamedTuple):
    """The tanh of a `Gaussian`, which lies in [-1, 1]."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return jnp.tanh(self.mean)

    def sample(self, normal: Array) -> Array:
        return jnp.tanh(Gaussian(*self).sample(normal))

    def sample_and_log_prob(self, normal: Array) -> tuple[Array, Array]:
        return self.sample(normal), self.log_prob_of_sample(normal)

    def log_prob_of_sample(self, normal: Array) -> Array:
        """Return the log-density of `sample(normal)`. Near ±1 the sample could not be inverted."""
        x = jnp.abs(Gaussian(*self).sample(normal))
        log_slope = 2 * (math.log(2) - x - jnp.log1p(jnp.exp(-2 * x)))  # Of tanh, at x.
        return Gaussian(*self).log_prob_of_sample(normal) - log_slope.sum(-1)


class ClippedGaussian(NamedTuple):
    """A fixed action in [-1, 1], plus normal noise, clipped."""

    action: Array
    std: Array

    def mode(self) -> Array:
        return self.action

    def sample(self, normal: Array) -> Array:
        return jnp.clip(self.action + self.std * normal, -1, 1)
