"""Building a simulator from a Gymnasium or EnvPool id, or from a user's class or function."""

import dataclasses
import functools
import importlib.util
from typing import Any

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.core.fingerprints import digest, is_users, users_source
from jaxrl.core.types import Keywords
from jaxrl.envs.adapters.simulator import Simulator, Source, resolved
from jaxrl.envs.task import FINITE, LIMIT, Task
from jaxrl.simulators.processes import Blueprint, pickled

# The modules that each of Gymnasium's families needs. The extras have the same names.
_NEEDS = {"box2d": ("Box2D", "pygame"), "mujoco": ("mujoco", "imageio")}


class Gymnasium:
    suite = "gymnasium"

    @classmethod
    def names(cls) -> list[str]:
        import gymnasium

        return [name for name, spec in gymnasium.registry.items() if not _is_obsolete(spec)]

    @classmethod
    def make(cls, task: str, keywords: Keywords) -> Task:
        import gymnasium

        spec = gymnasium.spec(task)
        for family, modules in _NEEDS.items():
            is_member = str(spec.entry_point).startswith(f"gymnasium.envs.{family}")
            if is_member and not all(map(importlib.util.find_spec, modules)):
                raise missing_extra(task, family)
        creator = spec.entry_point
        if isinstance(creator, str):  # A worker has not run the script that registered it.
            creator = gymnasium.envs.registration.load_env_creator(creator)
        own = dataclasses.replace(spec, entry_point=creator)
        return _task(f"gymnasium/{task}", "GymnasiumCopies", own, creator, keywords)


def _is_obsolete(spec: Any) -> bool:
    """Gymnasium keeps some ids only to say that they are gone."""
    return getattr(spec.entry_point, "__name__", "").startswith("_raise_")


class EnvPool:
    suite = "envpool"

    @classmethod
    def names(cls) -> list[str]:
        try:
            import envpool
        except ImportError:
            raise missing_extra("EnvPool", "envpool") from None
        return envpool.list_all_envs()

    @classmethod
    def make(cls, task: str, keywords: Keywords) -> Task:
        return _task(f"envpool/{task}", "EnvPoolCopies", task, None, keywords)


def is_gymnasium(env: object) -> bool:
    """Return whether a class or an object is Gymnasium's, or derives from one that is."""
    bases = (env if isinstance(env, type) else type(env)).__mro__
    return any(base.__module__.startswith(("gymnasium.", "gym.")) for base in bases)


def from_callable(build: Any, keywords: Keywords) -> Task:
    """Return the simulator that a class or a function builds."""
    if not callable(build):
        raise JaxrlError(
            f"Training needs many copies of a simulator, and this {type(build).__name__} is one "
            "object. Give make its id, its class, or a function that returns a new one."
        )
    creator = build.func if isinstance(build, functools.partial) else build
    name = getattr(creator, "__name__", "").strip("<>").replace("lambda", "") or "The simulator"
    return _task(name, "GymnasiumCopies", build, creator, keywords)


def _task(name: str, kind: str, source: Any, creator: Any, keywords: Keywords) -> Task:
    options = dict(keywords)
    if "max_episode_steps" in options and "/" in name:  # Gymnasium's name for it.
        options[LIMIT] = options.pop("max_episode_steps")
    limits = {key: options.pop(key) for key in (LIMIT, FINITE) if key in options}
    options.pop("render_mode", None)  # Only `render` draws, and it sets this itself.
    names = options.pop("info_keys", None)
    names = None if names is None else tuple([names] if isinstance(names, str) else names)
    in_process = values.flag("in_process", options.pop("in_process", False))
    timeout = values.real("simulator_timeout", options.pop("simulator_timeout", 300), 1e-3, 1e9)
    objects = {key: value for key, value in options.items() if not _is_plain(value)}
    code = ""
    if objects or "/" not in name or (creator and is_users(creator)):
        code = digest([name, users_source({"source": [creator, source], "objects": objects})])
    if objects:  # They are no parameters, as a run could not store them.
        source = _bound(source, objects)
        options = {key: value for key, value in options.items() if key not in objects}
    if kind == "GymnasiumCopies":
        source = source, _registered() if code and not in_process else {}
    sent = source if in_process else pickled(source, creator)
    create = _source if code or in_process else _library_source
    built = create(name, kind, sent, in_process, timeout, names, code).build(options)
    task, inner = Task.create(Simulator(built), **limits), built.facts["time_limit"]
    if "/" not in name and inner and task.max_steps > inner:
        raise JaxrlError(
            f"{task.name} has a TimeLimit of {inner:,} steps inside, which {LIMIT} cannot raise. "
            "Pass max_episode_steps to gymnasium.make in your function."
        )
    return task


def _registered() -> Keywords:
    """Return the specs that are not Gymnasium's own, for a function that calls its `make`."""
    import gymnasium

    def home(spec: Any) -> str:
        return str(getattr(spec.entry_point, "__module__", spec.entry_point))

    specs = gymnasium.registry.items()
    return {name: resolved(spec) for name, spec in specs if not home(spec).startswith("gymnasium.")}


def _bound(source: Any, objects: Keywords) -> Any:
    if isinstance(source, str):
        raise JaxrlError(f"EnvPool's options are numbers and text, unlike {', '.join(objects)}.")
    if callable(source):
        return functools.partial(source, **objects)
    return dataclasses.replace(source, kwargs=source.kwargs | objects)


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def _source(
    name: str, kind: str, sent: Any, in_process: bool, timeout: float, names: Any, code: str
) -> Source:
    from jaxrl.simulators import copies

    return Source(
        Blueprint(name, getattr(copies, kind), sent, {}, in_process, timeout), names, code
    )


# A second object for the same id would be a second key in jit's cache.
_library_source = functools.lru_cache(64)(_source)
