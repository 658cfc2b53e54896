"""Gymnasium's spaces as the plain arrays that a traced program has."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def parts(space: Any, value: Any = None) -> list[Any]:
    """Return the spaces of arrays within a space or, given one of its values, those arrays."""
    if isinstance(space, _ARRAYS):
        return [space if value is None else value]
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise TypeError(
            f"{space} is not made of arrays of fixed shapes. Wrap the simulator so that it has a "
            "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
        )
    names = sorted(space.keys()) if isinstance(space, spaces.Dict) else range(len(space))
    return [x for n in names for x in parts(space[n], None if value is None else value[n])]  # type: ignore[index]


def nested(space: Any, arrays: Iterator[Any]) -> Any:
    """Undo `parts`."""
    if isinstance(space, spaces.Dict):
        return {name: nested(space[name], arrays) for name in sorted(space.keys())}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, arrays) for part in space)
    return next(arrays)


def observed_dtype(part: Any) -> str:
    """Bytes are kept only where they can be an image, as networks take them for pixels."""
    if part.dtype in (np.uint8, np.bool_) and len(part.shape) > 1 and isinstance(part, spaces.Box):
        return part.dtype.name
    return "int32" if isinstance(part, spaces.Discrete) else "float32"


def observer(space: Any) -> Callable[[Any], list[Any]]:
    """Return the function from an observation to its arrays. A discrete one counts from 0."""
    own = parts(space)

    def array(part: Any, x: Any) -> Any:
        if not isinstance(part, spaces.Discrete):
            return x
        if not 0 <= (number := np.asarray(x).item() - part.start) < part.n:
            raise ValueError(f"The observation {x} is not in {part}.")
        return number

    return lambda obs: list(map(array, own, parts(space, obs)))


class Actions:
    """Any space of actions as one row of numbers: choices if all are discrete, and else a box.

    In a box, each whole number has an equal stretch of its dimension.
    """

    def __init__(self, space: Any) -> None:
        self.space, self.parts = space, parts(space)
        self.ranges = [_range(part) for part in self.parts]
        self.low, self.high = (np.concatenate(ends) for ends in zip(*self.ranges, strict=True))
        self.is_discrete = not any(isinstance(part, spaces.Box) for part in self.parts)
        sizes = [len(low) for low, _ in self.ranges]
        self.columns = [slice(end - n, end) for n, end in zip(sizes, np.cumsum(sizes), strict=True)]
        self.is_whole = np.repeat([part.dtype.kind != "f" for part in self.parts], sizes)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.high - self.low + 1)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low - 0.5 * self.is_whole, self.high + 0.5 * self.is_whole

    def batch(self, words: np.ndarray) -> list[np.ndarray]:
        """Return each part of many actions, given rows of int32 that may hold float32s' bits."""
        rows = words + self.low if self.is_discrete else words.view(np.float32)
        arrays = []
        for part, columns, (low, high) in zip(self.parts, self.columns, self.ranges, strict=True):
            x = rows[:, columns]
            if not self.is_discrete:  # An agent that has diverged sends NaN.
                x = np.fmin(np.fmax(x if part.dtype.kind == "f" else x.round(), low), high)
            arrays.append(x.astype(part.dtype).reshape(len(x), *part.shape))
        return arrays

    def each(self, words: np.ndarray, as_ints: bool) -> Any:
        """Return those actions one by one, each a member of the space."""
        if as_ints and isinstance(self.space, spaces.Discrete):
            start = int(self.space.start)
            return [start + word for (word,) in words.tolist()]
        arrays = self.batch(words)
        if self.parts[0] is self.space:
            return arrays[0]
        return [nested(self.space, iter(row)) for row in zip(*arrays, strict=True)]


def _range(part: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value of each number."""
    if isinstance(part, spaces.Box):
        return part.low.ravel().astype(float), part.high.ravel().astype(float)
    if isinstance(part, spaces.MultiBinary):
        return np.zeros(part.shape, int).ravel(), np.ones(part.shape, int).ravel()
    low = np.ravel(part.start).astype(int)
    return low, low + np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec) - 1
