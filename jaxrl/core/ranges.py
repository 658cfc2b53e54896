"""A range of numbers to draw from: in a search, or for an environment's parameter."""

import math
from typing import NamedTuple

import jax.numpy as jnp

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import Scalar


class Range(NamedTuple):
    """Numbers from `low` to `high`, both included.

    Attributes:
        log: Draw uniformly in the logarithm.
        whole: Draw whole numbers.
    """

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def checked(self, name: str) -> "Range":
        low, high = (values.scalar(f"Each end of {name}", end, -1e30, 1e30) for end in self[:2])
        if self.whole:
            low, high = (values.whole(f"Each end of {name}", end, -1e30) for end in self[:2])
        if not low < high or (self.log and low <= 0):
            start = "start above 0 and " if self.log else ""
            raise JaxrlError(f"The range of {name} must {start}rise. It is {low:g} to {high:g}.")
        return self._replace(low=low, high=high)

    def quantile(self, uniform: Scalar) -> Scalar:
        """Return the number that a draw from [0, 1) stands for. It may be traced."""
        low, end = self.low, self.high + self.whole
        value = low * (end / low) ** uniform if self.log else low + (end - low) * uniform
        if not self.whole:
            return value
        is_plain = isinstance(value, float)
        return min(math.floor(value), self.high) if is_plain else jnp.minimum(value // 1, self.high)

    def draw(self, name: str, uniform: float) -> float:
        """Return `quantile` to four digits, which are plenty and can be typed again."""
        low, high, *_ = checked = self.checked(name)
        value = checked.quantile(uniform)
        if self.whole:
            return int(value)
        scale = min(float(value), high - low) if self.log else high - low
        return min(max(round(float(value), 3 - math.floor(math.log10(scale))), low), high)
