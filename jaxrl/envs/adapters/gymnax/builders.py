"""Building a gymnax task from an id, or from a user's object."""

import dataclasses
import functools
import uuid
from typing import Any

from jaxrl.core.errors import JaxrlError
from jaxrl.core.fingerprints import env_digest
from jaxrl.core.types import Keywords
from jaxrl.envs.adapters import options as constructor
from jaxrl.envs.adapters.gymnax import params as gymnax_params
from jaxrl.envs.adapters.gymnax import probes
from jaxrl.envs.adapters.gymnax.env import (
    GymnaxEnv,
    GymnaxTask,
    constructor_options,
)
from jaxrl.envs.adapters.gymnax.library import GymnaxObject, import_gymnax
from jaxrl.envs.adapters.gymnax.tracing import Source, explained
from jaxrl.envs.task import LIMIT, MAX_TIME_LIMIT, Task


def ids() -> list[str]:
    return list(import_gymnax().registered_envs)


def from_id(name: str, keywords: Keywords) -> Task:
    """Return a registered environment. Keywords go to its constructor or to its parameters."""
    takes = constructor_options(type(_constructed(name, ())[0]))
    params = {key: value for key, value in keywords.items() if key not in takes}
    options = constructor.frozen(keywords, leave_out=params)
    if not constructor.is_plain(options):  # An object cannot be stored, so the task is the user's.
        task = _users(Source(*_construct(name, options)), params)
        return task.replace(env=task.env.replace(id=name))
    env, defaults = _constructed(name, options)
    if not type(env).__module__.startswith("gymnax."):  # The user registered it.
        return from_object((env, defaults), params)
    return GymnaxTask.create(
        _wrap(Source(env, defaults)).replace(id=name, options=options), **params
    )


def from_object(env: GymnaxObject, params: Keywords) -> Task:
    """Return a user's gymnax environment, or a pair of one and its parameters."""
    is_pair = isinstance(env, tuple | list) and len(env) == 2
    env, defaults = env if is_pair else (env, None)
    if isinstance(env, type):
        raise JaxrlError(f"Pass an instance, {env.__name__}(), not the class itself.")
    if not (hasattr(env, "step") or hasattr(env, "step_env")) or not hasattr(env, "action_space"):
        raise JaxrlError(
            "make takes an id, a jaxrl.MDP, a simulator, or an object with gymnax's step and "
            f"action_space, alone or in a pair with its parameters. It got a {type(env).__name__}."
        )
    if defaults is None:
        defaults = getattr(env, "default_params", None)
        defaults = defaults() if callable(defaults) else defaults
    source = Source(env, defaults)
    limit = gymnax_params.split(defaults)[1][LIMIT]
    with explained(source):
        if LIMIT not in params and probes.has_other_ending(env, defaults):
            source = Source(env, defaults, inner_limit=limit if limit > 1 else MAX_TIME_LIMIT)
            params = params | {LIMIT: MAX_TIME_LIMIT}
        probes.check_last_observation(env, defaults)
    return _users(source, params)


def _users(source: Source, params: Keywords) -> GymnaxTask:
    # The object may have been edited since its last use, so nothing cached for it is trusted
    # until a fresh trace has shown what it computes now.
    fresh = _wrap(dataclasses.replace(source, digest=uuid.uuid4().hex))
    fresh.check_derived()
    task = GymnaxTask.create(fresh, **params)
    source = dataclasses.replace(source, digest=env_digest(task))
    return task.replace(env=task.env.replace(source=source))


def _wrap(source: Source) -> GymnaxEnv:
    leaves, statics = gymnax_params.split(source.defaults)
    return GymnaxEnv(leaves, tuple(statics.items()), source)


def _construct(name: str, options: constructor.Options) -> tuple[Any, Any]:
    with constructor.building(name, options):
        return import_gymnax().make(name, **dict(options))


# A second object for the same id would be a second key in jit's cache.
_constructed = functools.cache(_construct)
