"""Many agents' policies, as one pytree."""

import dataclasses
import math
from typing import Self

import jax
import numpy as np

from jaxrl.policies.policy import Policy
from jaxrl.policies.storage import storable


@storable
@dataclasses.dataclass(frozen=True)
class Stack:
    """The final policies of the settings that shared a compilation."""

    settings: np.ndarray  # Indices into the sweep's points.
    policies: Policy  # [settings, seeds, ...]

    @classmethod
    def create(cls, settings: np.ndarray, policies: Policy, leading: tuple[int, ...]) -> Self:
        """Return the stack of policies whose arrays start with the axes `leading`."""
        shape = len(settings), math.prod(leading) // len(settings)
        return cls(settings, reshaped(policies, len(leading), shape))


def reshaped(policies: Policy, axes: int, shape: tuple[int, ...]) -> Policy:
    """Return policies with their first `axes` axes reshaped."""
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[axes:]), policies)
