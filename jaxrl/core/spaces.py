"""What observations and actions look like."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import Observation, PyTree

NO_TIME_LIMIT = 100_000_000  # A time limit this long stands for none at all.


class Discrete(struct.PyTreeNode):
    """The integers `0, ..., n - 1`."""

    n: int = struct.field(pytree_node=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> str:
        return "int32"

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return (self.n,)

    def __str__(self) -> str:
        return f"Discrete({self.n})"

    def sample(self, key: Array) -> Array:
        """Return one at random."""
        return jax.random.randint(key, (), 0, self.n, self.dtype)


class MultiDiscrete(struct.PyTreeNode):
    """Several choices at once: action i is one of `0, ..., sizes[i] - 1`."""

    sizes: tuple[int, ...] = struct.field(pytree_node=False)
    # Whether a mask allows whole combinations. The choices then cannot be made independently.
    joint: bool = struct.field(pytree_node=False, default=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    @property
    def dtype(self) -> str:
        return "int32"

    @property
    def combinations(self) -> Discrete:
        return Discrete(math.prod(self.sizes))

    @property
    def options(self) -> np.ndarray:
        """Which entries of a [choices, most options] table exist."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return self.combinations.mask_shape if self.joint else self.options.shape

    def __str__(self) -> str:
        return f"MultiDiscrete{self.sizes}"

    def sample(self, key: Array) -> Array:
        """Return a combination at random."""
        return jax.random.randint(key, self.shape, 0, np.array(self.sizes), self.dtype)

    def from_index(self, index: Array) -> Array:
        """Return the combination with a number. The last choice changes fastest."""
        choices: list[Array] = []
        for size in reversed(self.sizes):
            rest = jax.lax.div(index, np.int32(size))  # With `%`, it could not be exported to ONNX.
            choices.insert(0, index - size * rest)
            index = rest
        return jnp.stack(choices, -1)

    def joint_mask(self, mask: Array) -> Array:
        """Return which combinations a mask allows."""
        if self.joint:
            return mask
        allowed = mask[..., 0, : self.sizes[0]]
        for choice, size in enumerate(self.sizes[1:], 1):
            pairs = allowed[..., None] & mask[..., choice, None, :size]
            allowed = pairs.reshape(*mask.shape[:-2], -1)
        return allowed


class Box(struct.PyTreeNode):
    """Arrays of one shape. Only actions carry bounds, which may follow a swept parameter."""

    shape: tuple[int, ...] = struct.field(pytree_node=False)
    dtype: str = struct.field(pytree_node=False, default="float32")
    low: PyTree = None  # A number or an array.
    high: PyTree = None

    def __str__(self) -> str:
        return f"Box{self.shape}"

    def sample(self, key: Array) -> Array:
        """Return an action at random: uniform within the bounds, or in [-1, 1] without both."""
        unit = jax.random.uniform(key, self.shape, "float32", -1, 1)
        return unit if self.low is None else self.from_unit(unit)

    @property
    def bounded(self) -> Array:
        """gymnax declares an unbounded dimension as the largest float32."""
        return (jnp.abs(self.low) < 1e30) & (jnp.abs(self.high) < 1e30)

    def from_unit(self, action: Array) -> Array:
        """Map [-1, 1] onto the bounds, and clip. An unbounded dimension is not stretched."""
        low, high = jnp.where(self.bounded, self.low, -1), jnp.where(self.bounded, self.high, 1)
        action = (high + low) / 2 + (high - low) / 2 * action
        return jnp.clip(action, self.low, self.high)


class Composite(struct.PyTreeNode):
    """An observation in parts. It is a tuple if the names are numbers, and otherwise a dict."""

    names: tuple[str | int, ...] = struct.field(pytree_node=False)
    parts: tuple["ObservationSpace", ...] = struct.field(pytree_node=False)

    def __str__(self) -> str:
        return f"{{{', '.join(map('{}: {}'.format, self.names, self.parts))}}}"


Space = Discrete | MultiDiscrete | Box
ObservationSpace = Discrete | Box | Composite


def describe_space(space: ObservationSpace) -> str:
    """Return all that must agree for a policy to be used with a space, apart from any bounds."""
    if isinstance(space, Composite):
        parts = map("{}: {}".format, space.names, map(describe_space, space.parts))
        return f"{{{', '.join(parts)}}}"
    if isinstance(space, Box) and space.dtype != "float32":
        # Networks take bytes for pixels. Any other whole numbers are alike to them.
        kind = "integers" if space.dtype not in ("uint8", "bool") else space.dtype
        return f"{space} of {kind}"
    return f"{space}, masked as combinations" if getattr(space, "joint", False) else str(space)


def children(tree: PyTree) -> dict[str | int, PyTree]:
    """Return the direct parts of any pytree node by key, field or place. A leaf has none."""
    pairs = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    keys = ((path[0], part) for path, part in pairs if path and part is not None)
    return {getattr(k, "name", getattr(k, "idx", getattr(k, "key", k))): part for k, part in keys}


def space_of(obs: PyTree, declared: PyTree = 0) -> ObservationSpace:
    """Return the space of a traced observation. One number is discrete if it is declared so."""
    if not isinstance(obs, jax.ShapeDtypeStruct):
        parts = {name: part for name, part in children(obs).items() if jax.tree.leaves(part)}
        known = declared if isinstance(declared, dict) else {}
        spaces = (space_of(part, known.get(name, 0)) for name, part in parts.items())
        return Composite(tuple(parts), tuple(spaces))
    if isinstance(declared, int) and declared and math.prod(obs.shape) == 1:
        return Discrete(declared)
    return Box(obs.shape, "float32" if jnp.issubdtype(obs.dtype, jnp.floating) else obs.dtype.name)


def cast_parts(space: ObservationSpace, obs: Observation) -> Observation:
    """Return one observation in its space's dtypes, shapes and containers."""
    return map_parts(lambda part, x: jnp.asarray(x, part.dtype).reshape(part.shape), space, obs)


def map_parts(function: Callable[..., PyTree], space: ObservationSpace, *trees: PyTree) -> PyTree:
    """Return `function(part's space, part of each tree...)` for each array of an observation."""
    if not isinstance(space, Composite):
        return function(space, *trees)
    levels = [
        tree if isinstance(tree, dict | tuple) and not hasattr(tree, "_fields") else children(tree)
        for tree in trees
    ]
    try:
        rows = [[level[name] for level in levels] for name in space.names]  # type: ignore[index]
    except (LookupError, TypeError):
        raise JaxrlError(f"An observation must have the parts {space}.") from None
    results = [map_parts(function, part, *row) for part, row in zip(space.parts, rows, strict=True)]
    is_tuple = space.names == tuple(range(len(results)))
    return tuple(results) if is_tuple else dict(zip(space.names, results, strict=True))


def batch_shape(space: ObservationSpace, obs: Observation) -> tuple[int, ...]:
    """Return the axes that come before one observation's own."""
    while isinstance(space, Composite):
        obs = obs[space.names[0]]
        space = space.parts[0]
    return obs.shape[: obs.ndim - len(space.shape)]


class Masked(NamedTuple):
    """An observation, with the actions that are allowed there."""

    obs: Observation
    mask: Array  # True where allowed. After any batch axes it has the action space's `mask_shape`.


def split_mask(obs: Observation) -> tuple[Observation, Array | None]:
    """Return the observation proper, and its action mask or None."""
    return obs if isinstance(obs, Masked) else (obs, None)


class Spec(struct.PyTreeNode):
    """All that an algorithm may know about its environment: its spaces and its time limit."""

    observation_space: ObservationSpace
    action_space: Space
    max_steps_in_episode: int = struct.field(pytree_node=False, default=NO_TIME_LIMIT)
    masked: bool = struct.field(pytree_node=False, default=False)  # Observations are `Masked`.

    def blank_observation(self, *batch: int) -> Observation:
        """Return zeros shaped like a batch of observations."""
        obs = map_parts(lambda s: jnp.zeros((*batch, *s.shape), s.dtype), self.observation_space)
        if self.masked and not isinstance(self.action_space, Box):
            return Masked(obs, jnp.ones((*batch, *self.action_space.mask_shape), bool))
        return obs

    def sample_space(self, jointly: bool = False) -> Space:
        """Return what a distribution is over: the actions, or the numbers of their combinations."""
        space = self.action_space
        if isinstance(space, MultiDiscrete) and (jointly or space.joint):
            return space.combinations
        return space
