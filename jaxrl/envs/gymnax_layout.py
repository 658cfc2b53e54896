"""Tracing a gymnax environment to learn its shapes, and to explain what is wrong with it."""

import dataclasses
import functools
import math
import operator
import traceback
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.masks import find_mask, standard_mask
from jaxrl.core.spaces import (
    Box,
    Discrete,
    Masked,
    MultiDiscrete,
    ObservationSpace,
    Space,
    map_parts,
    split_mask,
)
from jaxrl.core.trees import same_structure
from jaxrl.envs.gymnax_import import import_gymnax
from jaxrl.envs.gymnax_spaces import action_space, declared_observations, observation_space


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A gymnax object as a key for caches. The digest changes when a user edits the object."""

    env: Any
    params_class: type
    digest: str = ""

    def __hash__(self) -> int:
        return hash((id(self.env), self.digest))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self.env is other.env and self.digest == other.digest


class Layout(NamedTuple):
    observation_space: ObservationSpace
    action_space: Space
    masked: bool
    state_dtypes: Any

    def cast(self, state: Any, raw: Any) -> tuple[Any, Any]:
        """Return a state and an observation in the dtypes and form that they always have."""
        obs, mask = find_mask(raw)
        obs = map_parts(
            lambda s, x: jnp.asarray(x, s.dtype).reshape(s.shape), self.observation_space, obs
        )
        obs = Masked(obs, standard_mask(mask, self.action_space)) if self.masked else obs
        return jax.tree.map(_as_dtype, state, self.state_dtypes), obs

    def is_declared(self, obs: Any) -> Any:
        """Return whether each discrete part of an observation is one of its declared values."""

        def inside(space: Box | Discrete, x: Array) -> Any:
            return (x >= 0) & (x < space.n) if isinstance(space, Discrete) else None

        parts = jax.tree.leaves(map_parts(inside, self.observation_space, split_mask(obs)[0]))
        return functools.reduce(operator.and_, parts, True)


def raw_reset(env: Any, key: Array, params: Any) -> tuple[Any, Any]:
    """Return the first state and observation."""
    obs, state = (env.reset if overrides(env, "reset") else env.reset_env)(key, params)
    return state, obs


def raw_step(env: Any, key: Array, state: Any, action: Array, params: Any) -> tuple[Any, ...]:
    """Return the state, the observation from before any reset, the reward, and both endings."""
    if overrides(env, "step"):
        _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
        return state, info["final_observation"], reward, terminated, truncated
    # `step` would also compute a reset. The loop draws those in bulk.
    obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
    knows_time = hasattr(state, "time") or overrides(env, "is_truncated")
    return state, obs, reward, terminated, knows_time and env.is_truncated(state, params)


@functools.lru_cache(maxsize=256)
def trace_layout(source: Source, statics: Any, structure: Any, shapes: Any) -> Layout:
    """Return an environment's layout. Shapes come from what it returns, not what it declares."""
    env, params_class = source.env, source.params_class
    spaces: list[Any] = []

    def episode(key: Array, leaves: Any) -> Any:
        params = params_class(**dict(statics), **structure.unflatten(leaves))
        first = raw_reset(env, key, params)
        spaces[:] = action_space(env, params), declared_observations(env, params, first[1])
        action = jnp.zeros(spaces[0].shape, spaces[0].dtype)
        state = jax.tree.map(jnp.asarray, first[0])
        return first, raw_step(env, jax.random.clone(key), state, action, params)

    try:
        key = jax.eval_shape(jax.random.key, 0)
        (first_state, first_obs), (state, obs, *scalars) = jax.eval_shape(episode, key, shapes)
    except JaxrlError:
        raise
    except Exception as error:
        raise _explain(env, error) from error

    for name, scalar in zip(("reward", "terminated", "truncated"), scalars, strict=True):
        if math.prod(scalar.shape) != 1:
            raise JaxrlError(f"{env.name}'s {name} must be one number, not shape {scalar.shape}.")
    if scalars[0].dtype == bool and jnp.issubdtype(scalars[1].dtype, jnp.floating):
        raise JaxrlError(
            f"{env.name}'s reward is a flag and its terminated is a float. step_env must return "
            "(obs, state, reward, terminated, info), in that order."
        )
    obs = jax.tree.map(
        lambda x, d: jax.ShapeDtypeStruct(x.shape, d),
        obs,
        _agreed_dtypes(env, "observation", first_obs, obs),
    )
    (actions, declared), (obs, mask) = spaces, find_mask(obs)
    if not jax.tree.leaves(obs):
        raise JaxrlError(f"{env.name}'s observation holds no array.")
    if mask is not None:
        if isinstance(actions, MultiDiscrete):
            actions = actions.replace(joint=mask.shape == actions.sizes)
        jax.eval_shape(lambda given: standard_mask(given, actions), mask)
    dtypes = _agreed_dtypes(env, "state", first_state, state)
    return Layout(observation_space(obs, declared), actions, mask is not None, dtypes)


def overrides(env: Any, method: str) -> bool:
    base = import_gymnax().environments.environment.Environment
    return getattr(type(env), method, None) is not getattr(base, method)


def _as_dtype(leaf: Any, dtype: Any) -> Array:
    return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.array(leaf, dtype)


def _agreed_dtypes(env: Any, what: str, from_reset: Any, from_step: Any) -> Any:
    if not same_structure(from_reset, from_step):
        raise JaxrlError(f"{env.name}'s reset and step return a {what} of different structure.")

    def agree(path: Any, first: Any, later: Any) -> Any:
        # A plain Python number, such as the 0 in `x=0`, takes whichever dtype it meets.
        flexible = first.weak_type or later.weak_type
        if first.shape != later.shape or (first.dtype != later.dtype and not flexible):
            kind = "shape" if first.shape != later.shape else "dtype"
            raise JaxrlError(
                f"{env.name}'s reset and step disagree on the {kind} of the {what}"
                f"{jax.tree_util.keystr(path)}: reset gives {getattr(first, kind)}, "
                f"and step gives {getattr(later, kind)}."
            )
        return first.dtype if first.dtype == later.dtype else jnp.result_type(first, later)

    return jax.tree.map_with_path(agree, from_reset, from_step)


def _explain(env: Any, error: Exception) -> JaxrlError:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if "site-packages" not in f.filename and f.filename != __file__]
    frame = (theirs or frames)[-1]
    place = f"{env.name} fails in {frame.name} ({frame.filename}, line {frame.lineno})"
    if isinstance(error, jax.errors.ConcretizationTypeError):
        return JaxrlError(
            f"{place}: Python control flow (if, while, and, or, int, float) needs a value that is "
            "traced under jit. Use jnp.where, jax.lax.cond, & and |."
        )
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return JaxrlError(f"{place}: NumPy cannot read a traced value. Use jax.numpy.")
    if isinstance(error, NotImplementedError):
        return JaxrlError(f"{env.name} does not define {frames[-1].name}.")
    if "values to unpack" in str(error) and not theirs:
        return JaxrlError(
            f"{env.name}'s reset_env must return (obs, state), and its step_env "
            "(obs, state, reward, terminated, info)."
        )
    return JaxrlError(f"{place}: {brief(error)}")
