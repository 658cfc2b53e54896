"""Batch renormalisation (Ioffe, 2017), as CrossQ uses it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_MOMENTUM, _EPSILON = 0.99, 1e-3
_WARM_UP = 100_000  # Training passes of plain batch normalisation.
_MOST_RATIO, _MOST_SHIFT = 3.0, 5.0  # The paper's r_max and d_max.


class BatchRenorm(nn.Module):
    """Each column of [batch, features] standardised, then scaled and shifted.

    Training uses the batch's own mean and variance, and otherwise running averages of them stand
    in. After a warm-up, training's outputs are corrected towards what those averages would give.
    """

    @nn.compact
    def __call__(self, x: Array, training: bool) -> Array:
        shape = x.shape[1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        variance = self.variable("batch_stats", "variance", jnp.ones, shape, jnp.float32)
        passes = self.variable("batch_stats", "passes", jnp.zeros, (), jnp.float32)
        factor = jax.lax.rsqrt(variance.value + _EPSILON)
        if not training:
            return (x - mean.value) * (factor * scale) + bias

        own_mean = x.mean(0)
        own_variance = jnp.square(x - own_mean).mean(0)
        own_factor = jax.lax.rsqrt(own_variance + _EPSILON)
        is_warm = passes.value >= _WARM_UP
        ratio = jnp.where(is_warm, (factor / own_factor).clip(1 / _MOST_RATIO, _MOST_RATIO), 1)
        shift = jnp.where(is_warm, (own_mean - mean.value) * factor, 0)
        ratio, shift = jax.lax.stop_gradient((ratio, shift.clip(-_MOST_SHIFT, _MOST_SHIFT)))

        passes.value += 1
        rate = jnp.maximum(1 / passes.value, 1 - _MOMENTUM)  # At first it is a plain mean.
        mean.value += rate * (own_mean - mean.value)
        variance.value += rate * (own_variance - variance.value)
        return (x - own_mean) * (own_factor * ratio * scale) + (shift * scale + bias)
