"""gymnax's environments, and users' own, behind jaxrl's `Environment`."""

import inspect
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import trees
from jaxrl.core.environment import NEXT_EPISODE, Outcome, numeric_info
from jaxrl.core.errors import JaxrlError
from jaxrl.core.fingerprints import env_digest
from jaxrl.core.spaces import Box, Spec
from jaxrl.core.tracing import leaves_read
from jaxrl.core.types import EnvState, Keywords, Observation, PyTree
from jaxrl.envs.adapters.gymnax import params as gymnax_params
from jaxrl.envs.adapters.gymnax.library import EnvParams, GymnaxObject, import_gymnax
from jaxrl.envs.adapters.gymnax.scenes import scene_of
from jaxrl.envs.adapters.gymnax.spaces import declared_actions
from jaxrl.envs.adapters.gymnax.stepping import FINAL, Wrapped, layers, name_of
from jaxrl.envs.adapters.gymnax.tracing import Source, Traced, trace_layout
from jaxrl.envs.adapters.layout import with_bounds
from jaxrl.envs.task import FINITE, LIMIT, Dynamics, Task

_DECLARED = "is_declared"  # From `GymnaxEnv` to `GymnaxTask`, in `info`.
_NOT_INFO = FINAL, "discount", "terminated", "truncated"  # An `Outcome` says these already.
# The thresholds that Gymnasium registers.
_SOLVED = {
    "CartPole-v1": 475.0,
    "Acrobot-v1": -100.0,
    "MountainCar-v0": -110.0,
    "MountainCarContinuous-v0": 90.0,
}
# In these the horizon is part of the task, though gymnax reports it as a time limit.
FINITE_HORIZON = {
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


class GymnaxEnv(Dynamics):
    """Floats and arrays among the parameters are leaves. Integers and flags are static."""

    leaves: Keywords
    statics: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)
    source: Source = struct.field(pytree_node=False)
    id: str | None = struct.field(pytree_node=False, default=None)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False, default=())

    @property
    def env(self) -> GymnaxObject:
        return self.source.env

    @property
    def name(self) -> str:
        return self.id or name_of(self.env)

    @property
    def params(self) -> Keywords:
        params = dict(self.statics) | self.leaves
        return {name: value for name, value in params.items() if name not in self._derived}

    @property
    def default_params(self) -> Keywords:
        leaves, statics = gymnax_params.split(self.source.defaults) if self.id else ({}, {})
        return leaves | statics | {FINITE: self.name in FINITE_HORIZON}

    @property
    def recipe(self) -> Keywords | None:
        is_storable = self.id is not None and not self.source.digest
        return dict(self.options) | self.params if is_storable else None

    @property
    def usual_time_limit(self) -> int:
        return self.params[LIMIT]

    def threshold(self, time_limit: int) -> float | None:
        standard = self.id in _SOLVED and self.env.default_params.max_steps_in_episode
        return _SOLVED[self.name] if standard == time_limit else None

    @property
    def spec(self) -> Spec:
        layout = self._traced.layout
        actions = layout.action_space
        if isinstance(actions, Box):
            with jax.ensure_compile_time_eval():
                declared = declared_actions(self.env, self._gymnax_params)
            actions = with_bounds(actions, declared.low, declared.high)
        return Spec(layout.observation_space, actions, self.params[LIMIT], layout.masked)

    def with_params(self, **params: PyTree) -> Self:
        current = self.params
        for name, value in params.items():
            if name in self._derived:
                raise _is_derived(name)
            if name not in current:
                options = constructor_options(type(self.env)) if self.id else []
                raise self.unknown_parameter(name, options)
            params[name] = gymnax_params.checked(name, value, like=current[name])
            if name not in self.leaves and isinstance(params[name], jax.Array):
                raise JaxrlError(f"{name} is static, so it cannot be swept or traced.")
        changed = self._set(params)
        _ = changed._traced  # Tracing now reports a broken environment before any training.
        for name, value in params.items():
            if not _same(value, current[name]) and not changed._reads(name, current[name]):
                raise JaxrlError(f"{self.name} never reads {name}, so setting it has no effect.")
        return changed

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        obs, state = self._traced.stepper.reset(key, self._gymnax_params)
        return self._traced.layout.cast(state, obs)

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        layout, stepper, _ = self._traced
        step = stepper.step(jax.random.clone(key), state, action, self._gymnax_params)
        terminated, truncated = (jnp.asarray(end, bool).reshape(()) for end in step[3:5])
        info = {n: entry for n, entry in numeric_info(step.info).items() if n not in _NOT_INFO}
        info[_DECLARED] = layout.is_declared(step.obs)
        if step.restart:
            info[NEXT_EPISODE] = step.restart[0], *layout.cast(*step.restart[1:])
        reward = jnp.asarray(step.reward, jnp.float32).reshape(())
        state, obs = layout.cast(step.state, step.obs)
        return state, Outcome(obs, reward, terminated, truncated, info)

    def render(self, state: EnvState) -> np.ndarray | None:
        innermost, params = [*layers(self.env)][-1], self._gymnax_params
        if (scene := scene_of(innermost)[0]) is None:
            return None
        like = jax.eval_shape(lambda: innermost.reset(jax.random.key(0), params)[1])
        return scene(innermost, trees.find(state, like), params)

    @property
    def render_fps(self) -> float:
        return scene_of([*layers(self.env)][-1])[1]

    def timed_out(self, state: EnvState, action: Array, key: Array, time: Array) -> Array | bool:
        """Return whether a termination at step number `time` would come only from the limit."""
        (_, stepper, timeouts), limit = self._traced, self.params[LIMIT]
        if timeouts != "ask":
            return timeouts == "assume" and time >= limit
        anyway = stepper.terminates(jax.random.clone(key), state, action, self._gymnax_params)
        # Only in wrappers can the environment's own clock run ahead of `time`.
        is_late = isinstance(stepper, Wrapped) or time >= limit - 1
        return ~jnp.asarray(anyway, bool).reshape(()) & is_late

    def check_derived(self) -> None:
        """Raise if parameters came with a value of their own for one that is recomputed."""
        usual = gymnax_params.fields(import_gymnax().environments.CartPole().default_params)
        for name, derive in self._derived.items():
            given, allowed = self.leaves[name], (usual[name], derive(self.leaves))
            if not trees.is_traced(allowed, given) and not np.isclose(given, allowed).any():
                raise _is_derived(name)

    def _set(self, params: Keywords) -> Self:
        merged = dict(self.statics) | self.leaves | params
        merged |= {name: derive(merged) for name, derive in self._derived.items()}
        return self.replace(
            leaves={name: merged[name] for name in self.leaves},
            statics=tuple((name, merged[name]) for name, _ in self.statics),
        )

    def _reads(self, name: str, other_value: object) -> bool:
        """Return whether a parameter can change what an agent sees."""
        if name in self.leaves:
            return (name == "masscart" and bool(self._derived)) or any(
                jax.tree.leaves(leaves_read(self).leaves[name])
            )
        other = self._set({name: other_value})
        return name in (LIMIT, FINITE) or env_digest(other) != env_digest(self)

    @property
    def _derived(self) -> Keywords:
        cartpole = import_gymnax().environments.CartPole
        is_cartpole = any(isinstance(layer, cartpole) for layer in layers(self.env))
        return _CARTPOLE_DERIVED if is_cartpole and "total_mass" in self.leaves else {}

    @property
    def _gymnax_params(self) -> EnvParams:
        return self.source.params(dict(self.statics) | self.leaves)

    @property
    def _traced(self) -> Traced:
        leaves, structure = jax.tree.flatten(self.leaves)
        shapes = tuple(jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in leaves)
        return trace_layout(self.source, self.statics, structure, shapes)


class GymnaxTask(Task):
    """Makes two corrections that depend on why an episode ended, and so on the time limit."""

    env: GymnaxEnv

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        after, (obs, reward, terminated, truncated, info) = super().step(state, action, key)
        if not self.finite_horizon:
            timed_out = terminated & self.env.timed_out(state[0], action, key, after[1])
            terminated, truncated = terminated & ~timed_out, truncated | timed_out
        # A state outside the declared ones would be taken for another, so the agent diverges.
        reward = jnp.where(terminated | info.pop(_DECLARED), reward, jnp.nan)
        return after, Outcome(obs, reward, terminated, truncated, info)


def constructor_options(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty]


def _is_derived(name: str) -> JaxrlError:
    return JaxrlError(f"{name} follows from masscart, masspole and length. Set those.")


def _same(a: PyTree, b: PyTree) -> bool:
    return not trees.is_traced(a, b) and bool(np.array_equal(a, b))
