"""The network that every deep method uses: an observation in, a vector out."""

import math
from typing import Literal

import flax.linen as nn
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


class Network(nn.Module):
    """A multilayer perceptron. Observations may have any leading batch axes."""

    observation_space: Space
    hidden_sizes: tuple[int, ...]
    activation: Activation
    outputs: int
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        space = self.observation_space
        batch_shape = obs.shape[: obs.ndim - len(space.shape)]
        if isinstance(space, Discrete):
            x, categories = obs.reshape(-1), space.n
        else:
            x, categories = obs.reshape(-1, math.prod(space.shape)).astype(jnp.float32), 0
        for layer, size in enumerate(self.hidden_sizes):
            x = Linear(size, math.sqrt(2), categories, name=f"hidden_{layer}")(x)
            x, categories = getattr(nn, self.activation)(x), 0
        x = Linear(self.outputs, self.output_gain, categories, name="output")(x)
        return x.reshape(*batch_shape, self.outputs)
