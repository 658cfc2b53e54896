"""Building a `GymnaxEnv` from an id, or from a user's object."""

import dataclasses
import functools
import uuid
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.tracing import env_digest
from jaxrl.envs.gymnax_adapter import (
    GymnaxEnv,
    checked_param,
    constructor_options,
    hashable,
)
from jaxrl.envs.gymnax_import import import_gymnax
from jaxrl.envs.gymnax_layout import Source, overrides
from jaxrl.envs.suites import suite_of
from jaxrl.envs.table import MAX_TIME_LIMIT


def ids() -> list[str]:
    return list(import_gymnax().registered_envs)


def from_id(name: str, params: dict[str, Any]) -> GymnaxEnv:
    """Return a registered environment. Keywords go to its constructor or to its parameters."""
    env, defaults = _construct(name, ())
    # A suite's environments pass on whatever they are given.
    takes = (
        params.keys() - {"max_steps_in_episode"}
        if suite_of(name)
        else constructor_options(type(env))
    )
    options = tuple(sorted((k, hashable(v)) for k, v in params.items() if k in takes))
    if options:
        env, defaults = _construct(name, options)
    rest = {key: value for key, value in params.items() if key not in takes}
    if not type(env).__module__.startswith(("gymnax.", "jaxrl.")):  # One that the user registered.
        return from_object((env, defaults), rest)
    return _wrap(env, defaults).replace(id=name, options=options).with_params(**rest)


def from_object(env: Any, params: dict[str, Any]) -> GymnaxEnv:
    """Return a user's gymnax environment, or the pair that `gymnax.make` returns."""
    if isinstance(env, type):
        raise JaxrlError(f"Pass an instance, {env.__name__}(), not the class itself.")
    env, defaults = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    if not hasattr(env, "default_params"):
        raise JaxrlError(
            f"make takes an id, a gymnax Environment or a jaxrl.MDP, not a {type(env).__name__}. "
            "An environment must be written in JAX, so a Gymnasium one cannot be used."
        )
    # The object may have been edited since its last use, so nothing cached for it is trusted
    # until a fresh trace has shown what it computes now.
    fresh = _wrap(env, defaults or env.default_params, uuid.uuid4().hex).with_params(**params)
    return fresh.replace(source=dataclasses.replace(fresh.source, digest=env_digest(fresh)))


@functools.cache  # A second object for the same id would be a second key in jit's cache.
def _construct(name: str, options: tuple[tuple[str, Any], ...]) -> tuple[Any, Any]:
    try:
        with jax.ensure_compile_time_eval():
            if suite := suite_of(name):
                task = suite(name.partition("/")[2], **dict(options))
                return task, task.default_params
            return import_gymnax().make(name, **dict(options))
    except JaxrlError:
        raise
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise JaxrlError(f"Cannot build {name} with {dict(options)}: {error}") from error


def _wrap(env: Any, defaults: Any, digest: str = "") -> GymnaxEnv:
    if not dataclasses.is_dataclass(defaults) or not hasattr(defaults, "max_steps_in_episode"):
        raise JaxrlError(
            f"{env.name}'s default_params must be a dataclass with a max_steps_in_episode, such as "
            "a subclass of gymnax's EnvParams."
        )
    leaves, statics = {}, {}
    for field in dataclasses.fields(defaults):
        value = getattr(defaults, field.name)
        if field.name == "max_steps_in_episode":
            # gymnax's base class has a limit of 1, which an environment with its own rule ignores.
            unused = value == 1 and overrides(env, "is_truncated")
            limit = MAX_TIME_LIMIT if unused or value is None else min(value, MAX_TIME_LIMIT)
            statics[field.name] = checked_param(field.name, limit, like=1)
        elif not field.metadata.get("pytree_node", True):
            statics[field.name] = value
        elif field.type in (float, "float") and isinstance(value, int):
            leaves[field.name] = float(value)
        elif not any(
            isinstance(x, float | np.inexact | np.ndarray | jax.Array)
            for x in jax.tree.leaves(value)
        ):
            statics[field.name] = hashable(value)
        else:
            leaves[field.name] = value
    return GymnaxEnv(leaves, tuple(statics.items()), Source(env, type(defaults), digest))
