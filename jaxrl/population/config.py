"""The description of a run, as plain data."""

import math
from typing import Any

import jax
import numpy as np

from jaxrl.core.protocols import Algorithm, Environment
from jaxrl.population import sweep


def describe(algo: Algorithm, env: Environment, **settings: Any) -> dict[str, Any]:
    """Return everything that was asked for, in a form that JSON holds."""
    recipe = env.recipe
    return _plain(
        {
            "algorithm": type(algo).__name__,
            "hyperparameters": sweep.fields(algo),
            "env": env.name,
            "env_is_built_in": recipe is not None,
            "env_params": env.params if recipe is None else recipe,
            **settings,
        }
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity.
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return f"<{type(value).__name__}>"
