"""gymnax's environments, and users' own, behind jaxrl's `Environment`."""

import dataclasses
import functools
import inspect
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.protocols import Environment, Outcome
from jaxrl.core.spaces import Box, Spec
from jaxrl.envs.gymnax_layout import Layout, raw_reset, raw_step, trace_layout
from jaxrl.envs.table import MAX_TIME_LIMIT

# The thresholds that Gymnasium registers.
_SOLVED = {
    "CartPole-v1": 475.0,
    "Acrobot-v1": -100.0,
    "MountainCar-v0": -110.0,
    "MountainCarContinuous-v0": 90.0,
}
# In these the horizon is part of the task, though gymnax reports it as a time limit.
_FINITE_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "Freeway-MinAtar",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}
# gymnax's CartPole stores these apart from the masses and the length that they follow from.
_CARTPOLE_DERIVED = {
    "total_mass": lambda p: p["masscart"] + p["masspole"],
    "polemass_length": lambda p: p["masspole"] * p["length"],
}


class GymnaxEnv(Environment):
    """Floats and arrays among the parameters are leaves. Integers and flags are static."""

    leaves: dict[str, Any]
    statics: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)
    env: Any = struct.field(pytree_node=False)
    params_class: type = struct.field(pytree_node=False)
    id: str | None = struct.field(pytree_node=False, default=None)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False, default=())

    @property
    def name(self) -> str:
        return self.id or str(self.env.name)

    @property
    def params(self) -> dict[str, Any]:
        params = dict(self.statics) | self.leaves
        return {name: value for name, value in params.items() if name not in self._derived}

    @property
    def recipe(self) -> dict[str, Any] | None:
        return None if self.id is None else dict(self.options) | self.params

    @property
    def solved_return(self) -> float | None:
        standard = self.id in _SOLVED and self.env.default_params.max_steps_in_episode
        return _SOLVED[self.name] if standard == self.max_steps_in_episode else None

    @property
    def spec(self) -> Spec:
        layout = self._layout
        actions = layout.action_space
        if isinstance(actions, Box):
            space = self.env.action_space(self._gymnax_params)
            low, high = (
                jnp.broadcast_to(jnp.asarray(bound, jnp.float32), actions.shape)
                for bound in (space.low, space.high)
            )
            actions = actions.replace(low=low, high=high)
        return Spec(layout.observation_space, actions, self.params["max_steps_in_episode"])

    def with_params(self, **params: Any) -> Self:
        merged = dict(self.statics) | self.leaves
        for name, value in params.items():
            if name in self._derived:
                raise JaxrlError(f"{name} follows from masscart, masspole and length. Set those.")
            if name not in merged:
                options = _constructor_options(type(self.env)) if self.id else []
                raise unknown(f"{self.name} parameter", name, [*self.params, *options])
            merged[name] = _checked(name, value, like=merged[name])
            if name not in self.leaves and isinstance(merged[name], jax.Array):
                raise JaxrlError(f"{name} is static, so it cannot be swept or traced.")
        merged |= {name: derive(merged) for name, derive in self._derived.items()}
        statics = dict(self.statics)
        changed = self.replace(
            leaves={name: merged[name] for name in self.leaves},
            statics=tuple((name, merged[name]) for name in statics),
        )
        _ = changed._layout  # Tracing now reports a broken environment before any training.
        return changed

    def reset(self, key: Array) -> tuple[Any, Any]:
        return self._layout.cast(*raw_reset(self.env, key, self._gymnax_params))

    def step(self, state: Any, action: Array, noise: Array) -> tuple[Any, Outcome]:
        state, obs, reward, *ends = raw_step(self.env, noise, state, action, self._gymnax_params)
        state, obs = self._layout.cast(state, obs)
        terminated, truncated = (jnp.asarray(end, bool).reshape(()) for end in ends)
        if self.name in _FINITE_HORIZON:
            terminated |= truncated
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        return state, Outcome(obs, reward, terminated, truncated)

    @property
    def _derived(self) -> dict[str, Any]:
        cartpole = _gymnax().environments.CartPole
        inner = getattr(self.env, "_env", self.env)  # Look through a gymnax wrapper.
        return _CARTPOLE_DERIVED if isinstance(inner, cartpole) else {}

    @property
    def _gymnax_params(self) -> Any:
        return self.params_class(**dict(self.statics), **self.leaves)

    @property
    def _layout(self) -> Layout:
        leaves, structure = jax.tree.flatten(self.leaves)
        shapes = tuple(jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in leaves)
        return trace_layout(self.env, self.params_class, self.statics, structure, shapes)


def ids() -> list[str]:
    return list(_gymnax().registered_envs)


def from_id(name: str, params: dict[str, Any]) -> GymnaxEnv:
    """Return a registered environment. Keywords go to its constructor or to its parameters."""
    env, defaults = _construct(name, ())
    takes = _constructor_options(type(env))
    options = tuple(sorted((k, _hashable(v)) for k, v in params.items() if k in takes))
    if options:
        env, defaults = _construct(name, options)
    rest = {key: value for key, value in params.items() if key not in takes}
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
    return _wrap(env, defaults or env.default_params).with_params(**params)


def _gymnax() -> Any:
    # Importing gymnax is slow and starts the backend. The first use may be inside a trace.
    with jax.ensure_compile_time_eval():
        import gymnax

    return gymnax


@functools.cache  # A second object for the same id would be a second key in jit's cache.
def _construct(name: str, options: tuple[tuple[str, Any], ...]) -> tuple[Any, Any]:
    try:
        with jax.ensure_compile_time_eval():
            return _gymnax().make(name, **dict(options))
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise JaxrlError(f"Cannot build {name} with {dict(options)}: {error}") from error


def _constructor_options(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty]


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _wrap(env: Any, defaults: Any) -> GymnaxEnv:
    if not dataclasses.is_dataclass(defaults) or not hasattr(defaults, "max_steps_in_episode"):
        raise JaxrlError(
            f"{env.name}'s default_params must be a dataclass with a max_steps_in_episode, such as "
            "a subclass of gymnax's EnvParams."
        )
    leaves, statics = {}, {}
    for field in dataclasses.fields(defaults):
        value = getattr(defaults, field.name)
        if field.name == "max_steps_in_episode":
            statics[field.name] = _checked(field.name, min(value, MAX_TIME_LIMIT), like=1)
        elif not field.metadata.get("pytree_node", True):
            statics[field.name] = value
        elif field.type in (float, "float") and isinstance(value, int):
            leaves[field.name] = float(value)
        elif isinstance(value, int | str | None):
            statics[field.name] = value
        else:
            leaves[field.name] = value
    return GymnaxEnv(leaves, tuple(statics.items()), env, type(defaults))


def _checked(name: str, value: Any, like: Any) -> Any:
    if name == "max_steps_in_episode":
        return values.whole(name, value, 1, MAX_TIME_LIMIT)
    if isinstance(like, bool):
        return values.flag(name, value)
    if isinstance(like, int):
        return values.whole(name, value, -(2**31), 2**31 - 1)
    if isinstance(like, float | np.floating):
        return values.real(name, value)
    if isinstance(like, np.ndarray | jax.Array):
        try:
            return jnp.asarray(value, jnp.result_type(like, jnp.asarray(value)))
        except (TypeError, ValueError) as error:
            raise JaxrlError(f"{name} must be an array of numbers, not {value!r}.") from error
    return _hashable(value)
