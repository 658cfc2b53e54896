"""A convolution as patches times a matrix.

`lax.conv` under `vmap` would be a grouped convolution, which is many times slower on a CPU.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.networks.matmul import matmul

# Patches that would take more than the first are made in chunks of the second, which stay in cache.
_MOST_BYTES, _CHUNK_BYTES = 3e6, 2e6


def convolve(images: Array, kernel: Array, bias: Array, size: int, stride: int) -> Array:
    """Return [batch, height, width, channels] convolved with [size × size × channels, features]."""

    def product(images: Array) -> Array:
        windows = patches(brightness(images), size, stride)
        rows = _plus_bias(matmul(windows.reshape(-1, len(kernel)), kernel), bias)
        return rows.reshape(*windows.shape[:3], len(bias))

    batch = images.shape[0]  # It is a symbol while a policy is exported.
    each = 4 * len(kernel) * np.prod(_counts(images.shape, size, stride))
    if not isinstance(batch, int) or batch * each <= _MOST_BYTES or jax.default_backend() != "cpu":
        return product(images)
    least = min(int(-(-batch * each // _CHUNK_BYTES)), batch)
    count = min(range(least, 2 * least), key=lambda count: -batch % count)
    chunks = jnp.pad(images, [(0, -batch % count), (0, 0), (0, 0), (0, 0)])
    # The gradient makes each chunk's patches again, which is quicker than reading them back.
    outputs = jax.lax.map(jax.checkpoint(product), chunks.reshape(count, -1, *images.shape[1:]))
    return outputs.reshape(-1, *outputs.shape[2:])[:batch]


def brightness(images: Array) -> Array:
    """Return bytes as floats from 0 to 1, and anything else as it is."""
    return images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images


def patches(images: Array, size: int, stride: int) -> Array:
    """Return every size × size window of [batch, height, width, channels], along the last axis."""
    return _patches(images, images.shape[1:], size, stride)


def _counts(shape: tuple[int, ...], size: int, stride: int) -> tuple[int, int]:
    return (shape[-3] - size) // stride + 1, (shape[-2] - size) // stride + 1


def _gather(images: Array, shape: tuple[int, ...], size: int, stride: int) -> Array:
    """Each row of a window lies in one piece in memory, and is copied as one."""
    (height, width, channels), counts = shape, _counts(shape, size, stride)
    corners = np.indices(counts, np.int32).reshape(2, -1).T * np.int32([stride, stride * channels])

    def window(image: Array, corner: Array) -> Array:
        sizes = size, size * channels
        return jax.lax.dynamic_slice(image, corner, sizes, allow_negative_indices=False)

    if isinstance(images.shape[0], int):  # Or what makes a pixel is redone for each window.
        images = jax.lax.optimization_barrier(images)
    every = jax.vmap(jax.vmap(window, (None, 0)), (0, None))
    windows = every(images.reshape(-1, height, width * channels), jnp.asarray(corners))
    return windows.reshape(-1, *counts, size * size * channels)


def _add_up(shape: tuple[int, ...], size: int, stride: int, _: None, grads: Array) -> tuple[Array]:
    """Return each pixel's gradient. Blocks of stride × stride never overlap in part, so a few
    shifted sums over whole blocks do the work of a scatter.
    """
    (height, width, channels), (batch, rows, columns) = shape, grads.shape[:3]
    span, whole = -(-size // stride), (0, 0)
    windows = grads.reshape(batch, rows, columns, size, size * channels)
    extra = span * stride - size
    windows = jnp.pad(windows, [whole, whole, whole, (0, extra), (0, extra * channels)])
    blocks = windows.reshape(batch, rows, columns, span, stride, span, stride * channels)
    shifted = [
        jnp.pad(
            blocks[:, :, :, i, :, j], [whole, (i, span - 1 - i), (j, span - 1 - j), whole, whole]
        )
        for i, j in np.ndindex(span, span)
    ]
    total = functools.reduce(jnp.add, shifted).swapaxes(2, 3)
    total = total.reshape(batch, (rows + span - 1) * stride, -1, channels)
    edges = (0, height - total.shape[1], 0), (0, width - total.shape[2], 0)
    return (jax.lax.pad(total, np.float32(0), [(0, 0, 0), *edges, (0, 0, 0)]),)


_patches = jax.custom_vjp(_gather, nondiff_argnums=(1, 2, 3))
_patches.defvjp(lambda *inputs: (_gather(*inputs), None), _add_up)


def _bias_gradient(_: None, grads: Array) -> tuple[Array, Array]:
    """XLA would sum over images, rows and columns in one slow loop. A product is far quicker."""
    grads = jax.lax.optimization_barrier(grads)
    return grads, jnp.dot(jnp.ones((1, len(grads)), grads.dtype), grads, precision="highest")[0]


_plus_bias = jax.custom_vjp(lambda rows, bias: rows + bias)
_plus_bias.defvjp(lambda rows, bias: (rows + bias, None), _bias_gradient)
