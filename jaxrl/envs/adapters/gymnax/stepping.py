"""Stepping a gymnax environment, bare or in wrappers, without losing an episode's last step.

A gymnax `step` resets by itself, so at an ending the wrappers above it see the next episode's first
observation. To learn what they make of the last one, the same step is also taken by a copy of the
stack whose innermost environment never ends. XLA merges the work that the two have in common.
"""

import dataclasses
import functools
import operator
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import EnvState, Observation, PyTree
from jaxrl.envs.adapters.gymnax import params as gymnax_params
from jaxrl.envs.adapters.gymnax.library import EnvParams, GymnaxObject, import_gymnax
from jaxrl.envs.task import LIMIT, MAX_TIME_LIMIT

FINAL = "final_observation"
_TRUNCATED = "truncated", "truncation", "TimeLimit.truncated"  # As `info` may say it.


class Step(NamedTuple):
    state: EnvState
    obs: Observation  # From before any reset.
    reward: Array
    terminated: Array
    truncated: Array
    info: object
    # Whether the stack began a new episode itself, and that one's state and observation.
    restart: tuple[Array, EnvState, Observation] | None = None


class Bare(NamedTuple):
    """An environment whose `step` is gymnax's own, which would only add a reset to `step_env`."""

    env: GymnaxObject

    def reset(self, key: Array, params: EnvParams) -> tuple[Observation, EnvState]:
        return (self.env.reset if overrides(self.env, "reset") else self.env.reset_env)(key, params)

    def step(self, key: Array, state: EnvState, action: Array, params: EnvParams) -> Step:
        outputs = self.env.step_env(key, state, action, params)
        if len(outputs) != 5:
            raise JaxrlError(
                f"{name_of(self.env)}'s step_env must return (obs, state, reward, terminated, "
                f"info), not {len(outputs)} values."
            )
        obs, state, reward, terminated, info = outputs
        return Step(state, obs, reward, terminated, _is_truncated(self.env, state, params), info)

    def terminates(self, key: Array, state: EnvState, action: Array, params: EnvParams) -> Array:
        """Return whether the step would end the episode if there were more time."""
        return self.step(key, state, action, _later(params)).terminated


@dataclasses.dataclass
class Wrapped:
    """Wrappers around an environment, or an environment with a `step` of its own."""

    env: GymnaxObject
    # By a wrapper's id: how many values it unpacks, where the `step` below gives another number.
    lengths: dict[int, int] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._called: set[str] = set()  # The innermost environment's methods that tracing reached.
        self._originals: dict[int, GymnaxObject] = {}
        self._plain = self._copy(self.env, {})
        self._untimed = self._copy(self.env, {"is_truncated": lambda *_: False})
        self._endless = self._copy(self.env, {"is_truncated": lambda *_: False}, endless=True)

    def reset(self, key: Array, params: EnvParams) -> tuple[Observation, EnvState]:
        return self._plain.reset(key, params)

    def step(self, key: Array, state: EnvState, action: Array, params: EnvParams) -> Step:
        own = _stepped(self._plain, key, state, action, params)
        unended = self.unended(key, state, action, params)
        ended, still_ended = (_flag(s.terminated) | _flag(s.truncated) for s in (own, unended))
        last = unended.obs
        if self.has_final(unended):
            # This entry is trusted if, on a step that ends nothing, it equals the observation.
            trusted = all_equal(unended.final, unended.obs) | (still_ended & self.resets)
            last = trees.select(trusted, _like(own.final, last), last)
        last_state, obs = trees.select(ended, (unended.state, last), (own.state, own.obs))
        restart = (ended & ~still_ended, own.state, own.obs) if self.resets else None
        return Step(last_state, obs, own.reward, own.terminated, own.truncated, own.info, restart)

    def terminates(self, key: Array, state: EnvState, action: Array, params: EnvParams) -> Array:
        """Return whether the step would end the episode if there were more time."""
        return _stepped(self._untimed, key, state, action, _later(params)).terminated

    def unended(self, key: Array, state: EnvState, action: Array, params: EnvParams) -> "Returned":
        """Return the step as it would be if the innermost environment did not end."""
        step = _stepped(self._endless, key, state, action, params)
        if "step_env" in self._called:
            return step
        return _stepped(
            self._endless, key, state, action, _later(params)
        )  # Only its time limit can end it.

    def has_final(self, step: "Returned") -> bool:
        """Return whether `info` holds something that can be the last observation."""
        shapes = (jax.tree.map(jnp.shape, obs) for obs in (step.obs, step.final))
        return 6 not in self.lengths.values() and operator.eq(*shapes)

    @property
    def resets(self) -> bool:
        """Whether a step, once one has been traced, can begin a new episode."""
        return "reset in step" in self._called

    def repaired(self, error: Exception) -> "Wrapped | None":
        """Return the stack with a link converted, if `error` shows an old step meeting a new."""
        wanted = re.search(r"values to unpack \(expected ([56])", str(error))
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        callers = [self._originals.get(id(frame.f_locals.get("self"))) for frame in frames]
        wrapper = next((c for c in reversed(callers) if c is not None), None)
        if not wanted or wrapper is None or not _links(wrapper) or id(wrapper) in self.lengths:
            return None
        return Wrapped(self.env, self.lengths | {id(wrapper): int(wanted[1])})

    def _copy(
        self, env: GymnaxObject, innermost: dict[str, Any], endless: bool = False
    ) -> GymnaxObject:
        """Return a copy of a stack, whose innermost environment has some methods replaced."""
        links = {name: self._copy(e, innermost, endless) for name, e in _links(env).items()}
        if id(env) in self.lengths:
            links = {name: _Converted(e, self.lengths[id(env)]) for name, e in links.items()}
        cls, methods = type(env), {}
        if hasattr(cls, "step_env"):
            if not hasattr(cls, "step"):
                raise JaxrlError(
                    f"{cls.__name__} defines step_env, but its step is that of the environment "
                    "inside, which never calls it. Define step."
                )
            methods = {"is_truncated": _is_truncated, **innermost}
            if endless:
                methods["step_env"] = self._unending(cls.step_env)
        if not links or methods:
            names = (name for name in ("reset", "reset_env") if hasattr(cls, name))
            methods |= {name: self._recording_reset(getattr(cls, name), endless) for name in names}
        # A jitted method is cached by its object, so each copy must equal only itself.
        own = {"__hash__": object.__hash__, "__eq__": object.__eq__, "_original": cls}
        copy: Any = object.__new__(type(cls.__name__, (cls,), methods | own))
        vars(copy).update(vars(env) | links)
        self._originals[id(copy)] = env
        return copy

    def _unending(self, step_env: Callable[..., PyTree]) -> Callable[..., PyTree]:
        def method(*args: PyTree, **kwargs: PyTree) -> PyTree:
            self._called.add("step_env")
            obs, state, reward, _, info = step_env(*args, **kwargs)
            return obs, state, reward, jnp.bool_(False), info

        return method

    def _recording_reset(
        self, reset: Callable[..., PyTree], endless: bool
    ) -> Callable[..., PyTree]:
        def method(*args: PyTree, **kwargs: PyTree) -> PyTree:
            if endless:  # That copy is only ever stepped.
                self._called.add("reset in step")
            return reset(*args, **kwargs)

        return method


class Returned(NamedTuple):
    """What a `step` returns, in gymnax's old form or its new."""

    obs: Observation
    state: EnvState
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, PyTree]

    @property
    def final(self) -> Observation:
        return self.info.get(FINAL)


class _Converted:
    """Gives a wrapper the five values, or the six, that it expects from the `step` below."""

    def __init__(self, env: GymnaxObject, length: int) -> None:
        self._env, self._length = env, length

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, *args: PyTree, **kwargs: PyTree) -> tuple[PyTree, ...]:
        outputs = self._env.step(*args, **kwargs)
        step, info = _read(self._env, outputs), outputs[-1]
        if self._length == 6:
            return *step[:5], {FINAL: step.obs, **info}
        info = {**info, "terminated": step.terminated, "truncated": step.truncated}
        return *step[:3], jnp.logical_or(step.terminated, step.truncated), info


def stepper(env: GymnaxObject) -> Bare | Wrapped:
    is_plain = hasattr(type(env), "step_env") and not _links(env)
    has_step = hasattr(type(env), "step") and overrides(env, "step")
    return Bare(env) if is_plain and not has_step else Wrapped(env)


def layers(env: GymnaxObject) -> Iterator[GymnaxObject]:
    """Yield an environment and all that it wraps."""
    yield env
    for inner in _links(env).values():
        yield from layers(inner)


def name_of(env: GymnaxObject) -> str:
    return str(getattr(env, "name", type(env).__name__))


def _links(env: GymnaxObject) -> dict[str, GymnaxObject]:
    """Return the environments that one holds, by attribute."""
    return {
        name: part
        for name, part in getattr(env, "__dict__", {}).items()
        if hasattr(type(part), "step") or hasattr(type(part), "__getattr__")
        if hasattr(part, "step") and hasattr(part, "action_space")
        if not isinstance(part, type) and part is not env
    }


def overrides(env: GymnaxObject, method: str) -> bool:
    """Return whether an environment has a method that is not that of gymnax's base class."""
    base = import_gymnax().environments.environment.Environment
    cls = getattr(type(env), "_original", type(env))
    return getattr(cls, method, getattr(base, method)) is not getattr(base, method)


def _is_truncated(env: GymnaxObject, state: EnvState, params: EnvParams) -> Any:
    """gymnax's own rule fails where there is no time or no limit."""
    cls = getattr(type(env), "_original", type(env))
    has_both = hasattr(state, "time") and hasattr(params, LIMIT) and hasattr(cls, "is_truncated")
    return (has_both or overrides(env, "is_truncated")) and cls.is_truncated(env, state, params)


def _stepped(env: GymnaxObject, key: Array, *arguments: PyTree) -> Returned:
    # Each copy of a stack takes the same step, so it gets the same key.
    return _read(env, env.step(jax.random.clone(key), *arguments))


def _read(env: GymnaxObject, outputs: tuple[PyTree, ...]) -> Returned:
    if len(outputs) not in (5, 6):
        raise JaxrlError(
            f"{name_of(env)}'s step must return (obs, state, reward, terminated, truncated, info) "
            f"or (obs, state, reward, done, info), not {len(outputs)} values."
        )
    info = outputs[-1] if isinstance(outputs[-1], dict) else {}
    if len(outputs) == 6:
        return Returned._make([*outputs[:5], info])
    obs, state, reward, done, _ = outputs
    said = next((info[name] for name in _TRUNCATED if name in info), False)
    truncated = jnp.logical_and(done, said)
    terminated = jnp.logical_and(done, ~truncated | _flag(info.get("terminated", False)))
    return Returned(obs, state, reward, terminated, truncated, info)


def _later(params: EnvParams) -> EnvParams:
    """Return parameters whose time limit is further off."""
    settings = gymnax_params.fields(params)
    if LIMIT in settings:
        settings[LIMIT] = min(2 * settings[LIMIT] + 2, MAX_TIME_LIMIT)
    return gymnax_params.rebuilt(params, settings)


def _flag(value: PyTree) -> Array:
    return jnp.asarray(value, bool).any()


def all_equal(a: PyTree, b: PyTree) -> Array:
    pairs = jax.tree.leaves(jax.tree.map(jnp.array_equal, a, b))
    return functools.reduce(operator.and_, pairs, jnp.bool_(True))


def _like(tree: PyTree, model: PyTree) -> PyTree:
    return jax.tree.map(lambda x, m: jnp.asarray(x, jnp.result_type(m)), tree, model)
