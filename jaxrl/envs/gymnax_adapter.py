"""gymnax's environments, and users' own, behind jaxrl's `Environment`."""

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
from jaxrl.core.tracing import env_digest, leaves_read
from jaxrl.envs.gymnax_import import import_gymnax
from jaxrl.envs.gymnax_layout import Layout, Source, raw_reset, raw_step, trace_layout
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
    source: Source = struct.field(pytree_node=False)
    id: str | None = struct.field(pytree_node=False, default=None)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False, default=())

    @property
    def env(self) -> Any:
        return self.source.env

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
        limit = self.params["max_steps_in_episode"]
        return Spec(layout.observation_space, actions, limit, layout.masked)

    def with_params(self, **params: Any) -> Self:
        current = self.params
        for name, value in params.items():
            if name in self._derived:
                raise JaxrlError(f"{name} follows from masscart, masspole and length. Set those.")
            if name not in current:
                options = constructor_options(type(self.env)) if self.id else []
                raise unknown(f"{self.name} parameter", name, [*current, *options])
            params[name] = checked_param(name, value, like=current[name])
            if name not in self.leaves and isinstance(params[name], jax.Array):
                raise JaxrlError(f"{name} is static, so it cannot be swept or traced.")
        changed = self._set(params)
        _ = changed._layout  # Tracing now reports a broken environment before any training.
        for name, value in params.items():
            if not _same(value, current[name]) and not changed._reads(name, current[name]):
                raise JaxrlError(f"{self.name} never reads {name}, so setting it has no effect.")
        return changed

    def reset(self, key: Array) -> tuple[Any, Any]:
        state, obs = self._layout.cast(*raw_reset(self.env, key, self._gymnax_params))
        return (state, jnp.int32(0)), obs

    def step(self, state: Any, action: Array, noise: Array) -> tuple[Any, Outcome]:
        # Time is counted here too, so that the limit holds even if the environment forgets to.
        inner, time = state[0], state[1] + 1
        inner, obs, reward, *ends = raw_step(self.env, noise, inner, action, self._gymnax_params)
        inner, obs = self._layout.cast(inner, obs)
        terminated, truncated = (jnp.asarray(end, bool).reshape(()) for end in ends)
        truncated |= time >= self.params["max_steps_in_episode"]
        if self.name in _FINITE_HORIZON:
            terminated |= truncated
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        # A state outside the declared ones would silently pass for another.
        reward = jnp.where(terminated | self._layout.is_declared(obs), reward, jnp.nan)
        return (inner, time), Outcome(obs, reward, terminated, truncated)

    def _set(self, params: dict[str, Any]) -> Self:
        merged = dict(self.statics) | self.leaves | params
        merged |= {name: derive(merged) for name, derive in self._derived.items()}
        return self.replace(
            leaves={name: merged[name] for name in self.leaves},
            statics=tuple((name, merged[name]) for name, _ in self.statics),
        )

    def _reads(self, name: str, other_value: Any) -> bool:
        """Return whether a parameter can change what an agent sees."""
        if name in self.leaves:
            return (name == "masscart" and bool(self._derived)) or any(
                jax.tree.leaves(leaves_read(self).leaves[name])
            )
        other = self._set({name: other_value})
        return name == "max_steps_in_episode" or env_digest(other) != env_digest(self)

    @property
    def _derived(self) -> dict[str, Any]:
        cartpole = import_gymnax().environments.CartPole
        inner = getattr(self.env, "_env", self.env)  # Look through a gymnax wrapper.
        return _CARTPOLE_DERIVED if isinstance(inner, cartpole) else {}

    @property
    def _gymnax_params(self) -> Any:
        return self.source.params_class(**dict(self.statics), **self.leaves)

    @property
    def _layout(self) -> Layout:
        leaves, structure = jax.tree.flatten(self.leaves)
        shapes = tuple(jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in leaves)
        return trace_layout(self.source, self.statics, structure, shapes)


def constructor_options(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty]


def hashable(value: Any) -> Any:
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def _same(a: Any, b: Any) -> bool:
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((a, b))):
        return False
    return bool(np.array_equal(a, b))


def checked_param(name: str, value: Any, like: Any) -> Any:
    if name == "max_steps_in_episode":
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
