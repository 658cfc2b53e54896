"""A matrix product that is quick on a CPU at the small sizes that agents have."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

# Up to this many multiplications, a fused loop is done before a library's kernel has started.
_TINY = 4096
_FEW = 4  # A sum of this many terms is written out, and fuses with the activation that follows.


def matmul(inputs: Array, weights: Array) -> Array:
    """Return `inputs @ weights`, for [batch, m] and [m, n]."""
    batch = inputs.shape[0]  # It is a symbol while a policy is exported.
    if isinstance(batch, int) and batch <= 16 and batch * weights.size <= _TINY:
        return (inputs[:, :, None] * weights).sum(1)
    return _product(inputs, weights)


def _times(inputs: Array, weights: Array) -> Array:
    if len(weights) > _FEW:
        return inputs @ weights
    return functools.reduce(jnp.add, (inputs[:, i, None] * weights[i] for i in range(len(weights))))


def _forward(inputs: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    return _times(inputs, weights), (inputs, weights)


def _backward(saved: tuple[Array, Array], grads: Array) -> tuple[Array, Array]:
    inputs, weights = saved
    weight_grads = jax.lax.platform_dependent(
        inputs, grads, cpu=_transposed_first, default=lambda x, g: x.T @ g
    )
    if 8 * len(grads) <= min(weights.shape):  # The second factor is repacked, so it is the smaller.
        return _barrier(weights @ _transposed(grads)).T, weight_grads
    if grads.shape[1] <= _FEW:
        return _times(grads, weights.T), weight_grads
    return jnp.einsum("bn,mn->bm", grads, weights), weight_grads


def _transposed_first(inputs: Array, grads: Array) -> Array:
    # Transposing the gradients is less work for a narrow layer, but the result must then be
    # transposed back, at several times the cost for each element.
    (batch, m), n = inputs.shape, grads.shape[1]
    if batch * n + 3 * m * n < batch * m:
        return _barrier(_transposed(grads) @ inputs).T
    return _transposed(inputs) @ grads


def _transposed(x: Array) -> Array:
    """Return `x.T`, moved in memory in one pass.

    XLA would fold the transpose into a product, which then misses its fastest CPU kernel.
    """
    return _barrier(_barrier(x).T.ravel()).reshape(x.shape[::-1])


_barrier = jax.lax.optimization_barrier
_product = jax.custom_vjp(_times)
_product.defvjp(_forward, _backward)
