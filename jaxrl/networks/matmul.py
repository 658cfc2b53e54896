"""A matrix product that is quick on a CPU at the small sizes that agents have."""

import jax
import jax.numpy as jnp
from jax import Array

# Up to this many multiplications, a fused loop is done before a library's kernel has started.
_TINY = 4096


def matmul(inputs: Array, weights: Array) -> Array:
    """Return `inputs @ weights`, for [batch, m] and [m, n]."""
    batch = inputs.shape[0]  # It is a symbol while a policy is exported.
    if isinstance(batch, int) and batch <= 16 and batch * weights.size <= _TINY:
        return (inputs[:, :, None] * weights).sum(1)
    return _product(inputs, weights)


@jax.custom_vjp
def _product(inputs: Array, weights: Array) -> Array:
    return inputs @ weights


def _forward(inputs: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    return inputs @ weights, (inputs, weights)


def _backward(saved: tuple[Array, Array], grads: Array) -> tuple[Array, Array]:
    inputs, weights = saved
    weight_grads = jax.lax.platform_dependent(
        inputs, grads, cpu=_transposed_first, default=lambda x, g: x.T @ g
    )
    if 8 * len(grads) <= min(weights.shape):  # The second factor is repacked, so it is the smaller.
        barrier = jax.lax.optimization_barrier
        return barrier(weights @ barrier(grads.T)).T, weight_grads
    return jnp.einsum("bn,mn->bm", grads, weights), weight_grads


def _transposed_first(inputs: Array, grads: Array) -> Array:
    # XLA would fold the transpose into the product, which then misses its fastest CPU kernel.
    # The barrier keeps them apart. Transposing the gradients is less work for a narrow layer, but
    # the result must then be transposed back, at several times the cost for each element.
    barrier, (batch, m), n = jax.lax.optimization_barrier, inputs.shape, grads.shape[1]
    if batch * n + 3 * m * n < batch * m:
        return barrier(barrier(grads.T) @ inputs).T
    return barrier(inputs.T) @ grads


_product.defvjp(_forward, _backward)
