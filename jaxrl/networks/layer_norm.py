"""Layer normalisation (Ba et al., 2016), with a gradient that is quick on a CPU.

XLA is slow at sums along rows, so each is written as a product with a vector.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


class LayerNorm(nn.Module):
    """Each row of [batch, features] standardised, then scaled and shifted."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[1:], jnp.float32)
        return _standardized(x, scale) + bias


def _row_means(x: Array, weights: Array) -> Array:
    return jnp.dot(x, weights[:, None] / len(weights), precision="highest")


def _forward(x: Array, scale: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    ones = jnp.ones_like(scale)
    x -= _row_means(x, ones)
    factor = jax.lax.rsqrt(_row_means(x * x, ones) + 1e-6)
    return x * factor * scale, (x * factor, factor, scale)


def _backward(saved: tuple[Array, Array, Array], grads: Array) -> tuple[Array, Array]:
    unit, factor, scale = saved
    # Fused into its sum, this product can be far slower.
    products = jax.lax.optimization_barrier(grads * unit)
    along = _row_means(grads, scale) + unit * _row_means(products, scale)
    return factor * (grads * scale - along), products.sum(0)


_standardized = jax.custom_vjp(lambda x, scale: _forward(x, scale)[0])
_standardized.defvjp(_forward, _backward)
