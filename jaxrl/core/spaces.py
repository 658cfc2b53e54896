"""What observations and actions look like."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import Array


class Discrete(struct.PyTreeNode):
    """The integers `0, ..., n - 1`."""

    n: int = struct.field(pytree_node=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> str:
        return "int32"

    def __str__(self) -> str:
        return f"Discrete({self.n})"


class Box(struct.PyTreeNode):
    """Arrays of one shape. Only actions carry bounds, which may follow a swept parameter."""

    shape: tuple[int, ...] = struct.field(pytree_node=False)
    dtype: str = struct.field(pytree_node=False, default="float32")
    low: Any = None
    high: Any = None

    def __str__(self) -> str:
        return f"Box{self.shape}"

    @property
    def is_image(self) -> bool:
        """Whether this is [height, width, channels], or a [height, width] too large to flatten."""
        sides = min(self.shape[:2], default=0)
        return sides >= {2: 16, 3: 5}.get(len(self.shape), sides + 1)

    def from_unit(self, action: Array) -> Array:
        """Map [-1, 1] onto the bounds, and clip. An unbounded dimension is not stretched."""
        # gymnax declares an unbounded dimension as the largest float32.
        bounded = (jnp.abs(self.low) < 1e30) & (jnp.abs(self.high) < 1e30)
        low, high = jnp.where(bounded, self.low, -1), jnp.where(bounded, self.high, 1)
        action = (high + low) / 2 + (high - low) / 2 * action
        return jnp.clip(action, self.low, self.high)


Space = Discrete | Box


class Masked(NamedTuple):
    """An observation, with the actions that are allowed there."""

    obs: Array
    mask: Array  # [..., actions], true where allowed.


def split_mask(obs: Any) -> tuple[Array, Array | None]:
    """Return the observation proper, and its action mask or None."""
    return obs if isinstance(obs, Masked) else (obs, None)


class Spec(struct.PyTreeNode):
    """All that an algorithm may know about its environment."""

    observation_space: Space
    action_space: Space
    max_steps_in_episode: int = struct.field(pytree_node=False)
    masked: bool = struct.field(pytree_node=False, default=False)  # Observations are `Masked`.

    def blank_observation(self, *batch: int) -> Any:
        """Return zeros shaped like a batch of observations."""
        space, actions = self.observation_space, self.action_space
        obs = jnp.zeros((*batch, *space.shape), space.dtype)
        if self.masked and isinstance(actions, Discrete):
            return Masked(obs, jnp.ones((*batch, actions.n), bool))
        return obs
