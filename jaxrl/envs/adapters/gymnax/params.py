"""An environment's parameters as its author holds them: a dataclass, a named tuple or a dict."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import Keywords, PyTree
from jaxrl.envs.adapters.gymnax.library import EnvParams, import_gymnax
from jaxrl.envs.adapters.options import hashable
from jaxrl.envs.task import LIMIT, MAX_TIME_LIMIT


def fields(params: EnvParams) -> Keywords:
    """Return the parameters by name."""
    if dataclasses.is_dataclass(params):
        return {f.name: getattr(params, f.name) for f in dataclasses.fields(params) if f.init}
    if hasattr(params, "_asdict"):
        return params._asdict()
    if params is None or isinstance(params, Mapping):
        return dict(params or {})
    raise JaxrlError(
        f"An environment's parameters must be a dataclass, a named tuple or a dict, not a "
        f"{type(params).__name__}."
    )


def rebuilt(like: PyTree, settings: Mapping[str, Any]) -> EnvParams:
    """Return parameters like `like`, with the values of those settings that it has."""
    own = {name: settings[name] for name in fields(like)}
    if isinstance(like, Mapping):
        return type(like)(own)  # type: ignore[call-arg]
    return None if like is None else type(like)(**own)


def split(params: EnvParams) -> tuple[Keywords, Keywords]:
    """Return the floats and arrays, which can be traced, and the rest, with a time limit."""
    declared = getattr(params, "__dataclass_fields__", {})
    leaves: Keywords = {}
    statics: Keywords = {LIMIT: MAX_TIME_LIMIT}
    for name, value in fields(params).items():
        field = declared.get(name, dataclasses.field())
        if name == LIMIT:
            if value is not None and not (isinstance(value, float) and value == math.inf):
                statics[name] = min(values.whole(name, value), MAX_TIME_LIMIT)
        elif not field.metadata.get("pytree_node", True):
            statics[name] = value
        elif field.type in (float, "float") and isinstance(value, int):
            leaves[name] = float(value)
        elif any(
            isinstance(x, float | np.inexact | np.ndarray | jax.Array)
            for x in jax.tree.leaves(value)
        ):
            leaves[name] = value
        else:
            statics[name] = hashable(value)
    return leaves, statics


def inherits_limit(params: EnvParams) -> bool:
    """Return whether the time limit is only the 1 of gymnax's base class."""
    owner = next((cls for cls in type(params).__mro__ if LIMIT in vars(cls)), None)
    base = import_gymnax().environments.environment.EnvParams
    return owner is base and params.max_steps_in_episode == 1


def checked(name: str, value: PyTree, like: PyTree) -> Any:
    """Return a value for a parameter whose present one is `like`."""
    if name == LIMIT:
        return values.whole(name, value, 1, MAX_TIME_LIMIT)
    if isinstance(like, bool):
        return values.flag(name, value)
    if isinstance(like, int):
        return values.whole(name, value, -(2**31), 2**31 - 1)
    if isinstance(like, float | np.floating):
        return values.scalar(name, value)
    if isinstance(like, np.ndarray | jax.Array):
        try:
            return jnp.asarray(value, jnp.result_type(like, jnp.asarray(value)))
        except (TypeError, ValueError) as error:
            raise JaxrlError(f"{name} must be an array of numbers, not {value!r}.") from error
    return hashable(value)
