"""Building a `GymnaxEnv` from an id, or from a user's object."""

import dataclasses
import functools
import uuid
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.fingerprints import env_digest
from jaxrl.envs import gymnax_params, gymnax_probes
from jaxrl.envs.gymnax_adapter import FINITE_HORIZON, GymnaxEnv, constructor_options
from jaxrl.envs.gymnax_import import import_gymnax
from jaxrl.envs.gymnax_layout import Source, explained
from jaxrl.envs.gymnax_params import FINITE, LIMIT
from jaxrl.envs.gymnax_stack import name_of
from jaxrl.envs.suites import suite_of
from jaxrl.envs.table import MAX_TIME_LIMIT


def ids() -> list[str]:
    return list(import_gymnax().registered_envs)


def from_id(name: str, params: dict[str, Any]) -> GymnaxEnv:
    """Return a registered environment. Keywords go to its constructor or to its parameters."""
    env, defaults = _constructed(name, ())
    takes: Any = constructor_options(type(env))
    if suite := suite_of(name):  # Its environments pass on whatever they are given.
        params = suite.spelt(params)
        takes = params.keys() - {FINITE, *gymnax_params.fields(defaults)}
    options = tuple(sorted((k, gymnax_params.hashable(v)) for k, v in params.items() if k in takes))
    rest = {key: value for key, value in params.items() if key not in takes}
    if not _is_plain(options):
        # An object cannot be stored, so this task is the user's own.
        return _users(Source(*_construct(name, options)), rest).replace(id=name)
    env, defaults = _constructed(name, options)
    if not type(env).__module__.startswith(("gymnax.", "jaxrl.")):  # One that the user registered.
        return from_object((env, defaults), rest)
    return _wrap(Source(env, defaults)).replace(id=name, options=options).with_params(**rest)


def from_object(env: Any, params: dict[str, Any]) -> GymnaxEnv:
    """Return a user's gymnax environment, or a pair of one and its parameters."""
    is_pair = isinstance(env, tuple | list) and len(env) == 2
    env, defaults = env if is_pair else (env, None)
    if isinstance(env, type):
        raise JaxrlError(f"Pass an instance, {env.__name__}(), not the class itself.")
    if any(cls.__module__.startswith(("gymnasium.", "gym.")) for cls in type(env).__mro__):
        raise JaxrlError(
            "An environment must be written in JAX, so a Gymnasium one cannot be used."
        )
    if not (hasattr(env, "step") or hasattr(env, "step_env")) or not hasattr(env, "action_space"):
        raise JaxrlError(
            "make takes an id, a jaxrl.MDP, or an environment with gymnax's reset, step and "
            f"action_space, alone or in a pair with its parameters. It got a {type(env).__name__}."
        )
    if defaults is None:
        defaults = getattr(env, "default_params", None)
        defaults = defaults() if callable(defaults) else defaults
    source = Source(env, defaults)
    limit = gymnax_params.split(defaults)[1][LIMIT]
    with explained(source):
        if LIMIT not in params and gymnax_probes.has_other_ending(env, defaults):
            source = Source(env, defaults, inner_limit=limit if limit > 1 else MAX_TIME_LIMIT)
            params = params | {LIMIT: MAX_TIME_LIMIT}
        gymnax_probes.check_last_observation(env, defaults)
    return _users(source, params)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | np.number | None)


def _users(source: Source, params: dict[str, Any]) -> GymnaxEnv:
    # The object may have been edited since its last use, so nothing cached for it is trusted
    # until a fresh trace has shown what it computes now.
    fresh = _wrap(dataclasses.replace(source, digest=uuid.uuid4().hex))
    fresh.check_derived()
    fresh = fresh.with_params(**params)
    return fresh.replace(source=dataclasses.replace(source, digest=env_digest(fresh)))


def _wrap(source: Source) -> GymnaxEnv:
    leaves, statics = gymnax_params.split(source.defaults)
    statics.setdefault(FINITE, name_of(source.env) in FINITE_HORIZON)
    return GymnaxEnv(leaves, tuple(statics.items()), source)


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


# A second object for the same id would be a second key in jit's cache.
_constructed = functools.cache(_construct)
