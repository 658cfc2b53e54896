"""Random search: points for `run(sweep=...)` and `tune`, drawn from ranges."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.ranges import Range
from jaxrl.runs.sweep import MAX_SWEEP_POINTS, distinct
from jaxrl.training.points import Point


def random_search(
    space: Mapping[str, Range | Sequence[Any]], samples: int, seed: int = 0
) -> list[Point]:
    """Return `samples` points, less any repeats.

    Each name has a `Range`, or a list to choose from. More samples keep the earlier ones.

    >>> random_search({"gamma": Range(0.9, 1), "activation": ["tanh", "relu"]}, 1)
    [{'gamma': 0.9637, 'activation': 'tanh'}]
    """
    if not isinstance(space, Mapping) or not space:
        raise JaxrlError("A search maps names to ranges, as in {'gamma': jaxrl.Range(0.9, 1)}.")
    samples = values.whole("samples", samples, 1, MAX_SWEEP_POINTS)
    rng = np.random.default_rng(values.whole("seed", seed, 0))

    def draw(name: str, uniform: float) -> Any:
        options = space[name]
        if isinstance(options, Range):
            return options.draw(name, uniform)
        # A tuple is refused: (0.9, 1) could mean two choices or all that lies between.
        if not isinstance(options, list | range | np.ndarray) or not len(options):
            raise JaxrlError(f"{name} needs a jaxrl.Range or a list of choices, not {options!r}.")
        return options[int(uniform * len(options))]

    rows = rng.random((samples, len(space))).tolist()
    return distinct([dict(zip(space, map(draw, space, row), strict=True)) for row in rows])
