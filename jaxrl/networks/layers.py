"""The layers that networks are made of."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.convolution import convolve
from jaxrl.networks.matmul import matmul

# Past this many states, looking a row up beats multiplying by a one-hot vector.
_MAX_ONE_HOT = 256


def cos_pi(x: Array) -> Array:
    """Return cos(πx) by Taylor's series for a sine. On a CPU, XLA's own takes one at a time.

    >>> bool(abs(cos_pi(x := jnp.linspace(-3, 3, 1001)) - jnp.cos(jnp.pi * x)).max() < 2e-6)
    True
    """
    angle = math.pi * (0.5 - abs(x - 2 * jnp.round(x / 2)))  # Within ±π/2.
    square, series = angle * angle, jnp.ones_like(x)
    for n in (10, 8, 6, 4, 2):
        series = 1 - square * series * (1 / (n * (n + 1)))
    return angle * series


class Linear(nn.Module):
    """xW + b, scaled at the start so that inputs of size 1 give outputs of size `gain`."""

    features: int
    gain: float
    categories: int = 0  # If positive, inputs are integers that stand for one-hot vectors.
    window: tuple[int, int] | None = None  # With a size and a stride, it convolves images.
    noisy: bool = False  # Whether each weight also learns the size of a noise on it.

    @nn.compact
    def __call__(self, x: Array) -> Array:
        pixels = self.window[0] ** 2 if self.window else 1
        shape = (self.categories or pixels * x.shape[-1], self.features)
        init = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self.param("kernel", init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if self.noisy:
            kernel, bias = self._with_noise(kernel, bias)
        if self.window:
            return convolve(x, kernel, bias, *self.window)
        if self.categories > _MAX_ONE_HOT:
            return jnp.asarray(kernel)[x] + bias
        if self.categories:
            x = nn.one_hot(x, self.categories, dtype=jnp.float32)
        return matmul(x, kernel) + bias

    @nn.nowrap
    def _with_noise(self, kernel: Array, bias: Array) -> tuple[Array, Array]:
        """Add factorised Gaussian noise (Fortunato et al., 2018), if there is a key for it."""
        rows, columns = kernel.shape
        init = nn.initializers.constant(0.5 / rows**0.5)
        kernel_std = self.param("kernel_std", init, kernel.shape, jnp.float32)
        bias_std = self.param("bias_std", init, bias.shape, jnp.float32)
        if not self.has_rng("noise"):
            return kernel, bias
        normals = jax.random.normal(self.make_rng("noise"), (rows + columns,), jnp.float32)
        by_row, by_column = jnp.split(jnp.sign(normals) * jnp.sqrt(abs(normals)), [rows])
        return kernel + kernel_std * by_row[:, None] * by_column, bias + bias_std * by_column


class GRU(nn.Module):
    """A gated recurrent unit (Cho et al., 2014), run along a sequence.

    `x` is [time × batch, features], time first, and `memory` is [batch, size], from before the
    first step. Where `starts` is true an episode begins, and the memory is cleared first.
    """

    @nn.compact
    def __call__(self, x: Array, memory: Array, starts: Array) -> Array:
        """Return the memory after each step, as [time × batch, size]."""
        batch, size = memory.shape
        init = nn.initializers.variance_scaling(1, "fan_in", "uniform")
        kernel = self.param("kernel", init, (size, 3 * size), jnp.float32)

        def step(memory: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            memory = jnp.where(inputs[1][:, None], 0, memory)
            from_x, from_h = jnp.split(inputs[0], 3, -1), jnp.split(matmul(memory, kernel), 3, -1)
            keep = nn.sigmoid(from_x[0] + from_h[0] + 1)  # The 1 favours keeping, at first.
            new = jnp.tanh(from_x[1] + nn.sigmoid(from_x[2] + from_h[2]) * from_h[1])
            return (keep * memory + (1 - keep) * new,) * 2

        from_x = Linear(3 * size, 1.0, name="inputs")(x)  # For all steps in one product.
        if x.shape[0] == batch:
            return step(memory, (from_x, starts))[0]
        sequence = from_x.reshape(-1, batch, 3 * size), starts.reshape(-1, batch)
        return jax.lax.scan(step, memory, sequence)[1].reshape(-1, size)
