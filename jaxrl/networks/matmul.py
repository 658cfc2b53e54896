"""A matrix product whose weight gradient is quick on a CPU."""

import jax
from jax import Array


@jax.custom_vjp
def matmul(inputs: Array, weights: Array) -> Array:
    """Return `inputs @ weights`, for [batch, m] and [m, n]."""
    return inputs @ weights


def _forward(inputs: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    return inputs @ weights, (inputs, weights)


def _backward(saved: tuple[Array, Array], grads: Array) -> tuple[Array, Array]:
    inputs, weights = saved
    weight_grads = jax.lax.platform_dependent(
        inputs, grads, cpu=_transposed_first, default=lambda x, g: x.T @ g
    )
    return grads @ weights.T, weight_grads


def _transposed_first(inputs: Array, grads: Array) -> Array:
    # XLA would fold the transpose into the product, which then misses its fastest CPU kernel.
    # The barrier keeps them apart. Transposing the gradients is less work for a narrow layer, but
    # the result must then be transposed back, at several times the cost for each element.
    barrier, (batch, m), n = jax.lax.optimization_barrier, inputs.shape, grads.shape[1]
    if batch * n + 8 * m * n < batch * m:
        return barrier(barrier(grads.T) @ inputs).T
    return barrier(inputs.T) @ grads


matmul.defvjp(_forward, _backward)
