"""Names for the values that pass between environments, algorithms and the loop."""

import os
from typing import Any, TypeAlias

from jax import Array

# Arrays in any nesting of containers. Python's types cannot say more than that.
PyTree: TypeAlias = Any
Observation: TypeAlias = PyTree  # Laid out as `Spec.observation_space` says, perhaps `Masked`.
EnvState: TypeAlias = PyTree  # Known only to its environment.
AgentState: TypeAlias = PyTree  # Known only to its algorithm.
Noise: TypeAlias = PyTree  # A random key, or random numbers that were drawn in advance.

Params: TypeAlias = dict[str, PyTree]  # Weights, by the name of a network or a layer.
Scalar: TypeAlias = float | Array  # A number that may be traced.
Memory: TypeAlias = Array | None  # What `act` carries through an episode, such as a hidden state.
Keywords: TypeAlias = dict[str, Any]  # Settings or parameters by name, each of its own type.
FilePath: TypeAlias = str | os.PathLike[str]
