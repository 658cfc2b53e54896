"""Running statistics that keep observations and returns near unit size."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.ops import loops

_FLOORS = 1e-36, 1e-8  # The least and the most that is added to a variance.


def standardize(x: Array) -> Array:
    """Return `x` with mean 0 and variance 1. A single number has no variance, and is kept."""
    return x if x.size == 1 else (x - x.mean()) / (x.std() + 1e-8)


class Moments(struct.PyTreeNode):
    """The mean and variance of everything seen so far."""

    mean: Array
    variance: Array
    count: Array  # A float, so that it cannot wrap.

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(shape, "float32"), jnp.ones(shape, "float32"), jnp.float32(0))

    def update(self, batch: Array) -> Self:
        """Return the moments with `batch` merged in.

        It may have any leading axes, and is also averaged along those where `mean` has length 1.
        """
        shape, leading = self.mean.shape, batch.ndim - self.mean.ndim
        shared = [leading + i for i, n in enumerate(shape) if n == 1 < batch.shape[leading + i]]
        batch = jnp.moveaxis(batch, shared, range(len(shared))) if shared else batch
        batch = batch.reshape(-1, *shape).astype(jnp.float32)
        count = self.count + len(batch)
        weight, shift = len(batch) / count, batch.mean(0) - self.mean
        variance = (1 - weight) * (self.variance + weight * shift**2) + weight * batch.var(0)
        return self.replace(mean=self.mean + weight * shift, variance=variance, count=count)

    def normalize(self, x: Array) -> Array:
        """Return `x` in standard deviations from the mean, clipped to ±10."""
        # The first term never swamps the variance, however small the units. The second keeps
        # rounding error in a constant input from passing for a signal.
        floor = jnp.clip(self.variance, *_FLOORS) + jnp.square(1e-5 * self.mean)
        return jnp.clip((x - self.mean) * jax.lax.rsqrt(self.variance + floor), -10, 10)


class RewardStats(struct.PyTreeNode):
    """Tracks the typical size of a discounted return, by which rewards are then divided.

    The size is a root mean square. A standard deviation would be 0 for a constant return, and the
    rewards would then need clipping, which changes the task.
    """

    running_returns: Array  # [num_envs]
    moments: Moments

    @classmethod
    def create(cls, num_envs: int) -> Self:
        return cls(jnp.zeros(num_envs, "float32"), Moments.create())

    @property
    def scale(self) -> Array:
        mean_square = self.moments.variance + self.moments.mean**2
        return jnp.sqrt(jnp.where(mean_square > 0, mean_square, 1.0))

    def update(self, rewards: Array, ended: Array, *, gamma: float | Array) -> Self:
        """Return the tracker after a [num_steps, num_envs] rollout."""

        def step(running: Array, t: tuple[Array, Array]) -> tuple[Array, Array]:
            running = (gamma * running + t[0]).astype(running.dtype)
            return jnp.where(t[1], 0, running), running

        running, returns = loops.scan(step, self.running_returns, (rewards, ended))
        return self.replace(running_returns=running, moments=self.moments.update(returns))
