"""The network that every deep method uses: an observation in, a vector out."""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.spaces import Discrete, Space
from jaxrl.networks.matmul import matmul

Activation = Literal["tanh", "relu", "elu", "gelu", "swish"]

# Past this many states, looking a row up beats multiplying by a one-hot vector.
_MAX_ONE_HOT = 256


class Linear(nn.Module):
    """xW + b, scaled at the start so that inputs of size 1 give outputs of size `gain`."""

    features: int
    gain: float
    categories: int = 0  # If positive, inputs are integers that stand for one-hot vectors.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.categories or x.shape[-1], self.features)
        init = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self.param("kernel", init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if self.categories > _MAX_ONE_HOT:
            return jnp.asarray(kernel)[x] + bias
        if self.categories:
            x = nn.one_hot(x, self.categories, dtype=jnp.float32)
        return matmul(x, kernel) + bias


def convolutions(height: int, width: int) -> list[tuple[int, int, int]]:
    """Return the channels, kernel size and stride of each layer, for an image of this size."""
    if min(height, width) >= 36:
        return [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # As in the Nature DQN.
    if min(height, width) >= 16:
        return [(16, 4, 2), (32, 3, 2)]
    return [(16, 3, 1)]  # As in MinAtar's DQN.


def patches(images: Array, size: int, stride: int) -> Array:
    """Return every size × size window of [batch, height, width, channels], along the last axis.

    A convolution is these times a matrix. `lax.conv` under `vmap` would be a grouped convolution,
    which is many times slower on a CPU.
    """
    for axis in (2, 1):
        last = images.shape[axis] - size + 1
        shifts = [jax.lax.slice_in_dim(images, i, i + last, stride, axis) for i in range(size)]
        images = jnp.concatenate(shifts, -1)
    return images


class Network(nn.Module):
    """Convolutions if the observation is an image, then a multilayer perceptron.

    Observations may have any leading batch axes. An `action`, if given, joins the perceptron's
    input.
    """

    observation_space: Space
    hidden_sizes: tuple[int, ...]
    activation: Activation
    outputs: int
    output_gain: float = 1.0
    dueling: bool = False

    @nn.compact
    def __call__(self, obs: Array, action: Array | None = None) -> Array:
        space, activation = self.observation_space, getattr(nn, self.activation)
        batch_shape = obs.shape[: obs.ndim - len(space.shape)]
        count, categories = math.prod(batch_shape), 0
        if isinstance(space, Discrete):
            x, categories = obs.reshape(count), space.n
        elif space.is_image:
            x = obs.reshape(count, *space.shape[:2], -1).astype(jnp.float32)
            x = x / 255 if obs.dtype == jnp.uint8 else x
            for layer, (channels, size, stride) in enumerate(convolutions(*space.shape[:2])):
                x = patches(x, size, stride)
                linear = Linear(channels, math.sqrt(2), name=f"conv_{layer}")
                x = activation(linear(x.reshape(-1, x.shape[-1]))).reshape(*x.shape[:-1], channels)
            x = x.reshape(count, -1)
        else:
            x = obs.reshape(count, math.prod(space.shape)).astype(jnp.float32)
        if action is not None:
            x = nn.one_hot(x, categories, dtype=jnp.float32) if categories else x
            x, categories = jnp.concatenate([x, action.reshape(count, -1)], -1), 0
        for layer, size in enumerate(self.hidden_sizes):
            x, categories = (
                activation(Linear(size, math.sqrt(2), categories, name=f"hidden_{layer}")(x)),
                0,
            )
        x = Linear(self.outputs + self.dueling, self.output_gain, categories, name="output")(x)
        if self.dueling:
            value, advantages = x[:, :1], x[:, 1:]
            x = value + advantages - advantages.mean(-1, keepdims=True)
        return x.reshape(*batch_shape, self.outputs)
