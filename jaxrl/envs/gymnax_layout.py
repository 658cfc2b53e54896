"""Tracing a gymnax environment to learn its shapes, and to explain what is wrong with it."""

import contextlib
import dataclasses
import functools
import math
import operator
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.fingerprints import is_users_file, program_digest
from jaxrl.core.masks import find_mask, standard_mask
from jaxrl.core.spaces import (
    Box,
    Discrete,
    Masked,
    MultiDiscrete,
    ObservationSpace,
    Space,
    map_parts,
)
from jaxrl.core.trees import same_structure
from jaxrl.envs import gymnax_params
from jaxrl.envs.gymnax_params import LIMIT
from jaxrl.envs.gymnax_spaces import action_space, declared_observations, observation_space
from jaxrl.envs.gymnax_stack import Stack, name_of, stepper
from jaxrl.envs.suites.task import Task
from jaxrl.envs.table import MAX_TIME_LIMIT


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A gymnax object as a key for caches. The digest changes when a user edits the object."""

    env: Any
    defaults: Any  # Its parameters.
    digest: str = ""
    inner_limit: int = MAX_TIME_LIMIT  # The time limit of episodes that a wrapper joins into one.

    def params(self, settings: dict[str, Any]) -> Any:
        """Return the object that the environment takes as its parameters."""
        if settings[LIMIT] == MAX_TIME_LIMIT:
            settings = settings | {LIMIT: self.inner_limit}
        return gymnax_params.rebuilt(self.defaults, settings)

    def __hash__(self) -> int:
        return hash((id(self.env), self.digest))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self.env is other.env and self.digest == other.digest


class Layout(NamedTuple):
    observation_space: ObservationSpace
    action_space: Space
    masked: bool
    state_dtypes: Any
    stepper: Any
    # Where the time limit is reported as a termination: "ask" if `stepper.terminates` can tell the
    # two apart, and "assume" if it cannot.
    timeouts: Literal["apart", "ask", "assume"]

    def cast(self, state: Any, raw: Any) -> tuple[Any, Any]:
        """Return a state and an observation in the dtypes and form that they always have."""
        obs, mask = find_mask(raw)
        obs = map_parts(
            lambda s, x: jnp.asarray(x, s.dtype).reshape(s.shape), self.observation_space, obs
        )
        obs = Masked(obs, standard_mask(mask, self.action_space)) if self.masked else obs
        return jax.tree.map(_as_dtype, state, self.state_dtypes), obs

    def is_declared(self, raw: Any) -> Any:
        """Return whether each discrete part of an observation is one of its declared values."""

        def inside(space: Box | Discrete, x: Any) -> Any:
            if not isinstance(space, Discrete):
                return None
            x = jnp.asarray(x).reshape(())
            return (x >= 0) & (x < space.n) & (x == x.astype(jnp.int32))

        parts = jax.tree.leaves(map_parts(inside, self.observation_space, find_mask(raw)[0]))
        return functools.reduce(operator.and_, parts, True)


def working_stepper(env: Any, params: Any) -> Any:
    """Return what steps an environment, or raise with what is wrong with it."""
    steps: Any = env if isinstance(env, Task) else stepper(env)
    while isinstance(steps, Stack):
        try:
            key = jax.eval_shape(jax.random.key, 0)
            jax.eval_shape(functools.partial(first_step, steps, env, params), key)
            break
        except ValueError as error:
            if (steps := steps.mended(error)) is None:
                raise
    return steps


def first_step(steps: Any, env: Any, params: Any, key: Array, method: str = "step") -> Any:
    """Return what one of a stepper's methods gives at the start of an episode."""
    reset_key, step_key = jax.random.split(key)
    state, space = steps.reset(reset_key, params)[1], action_space(env, params)
    action = jnp.zeros(space.shape, space.dtype)
    return getattr(steps, method)(step_key, jax.tree.map(jnp.asarray, state), action, params)


@functools.lru_cache(maxsize=256)
def trace_layout(source: Source, statics: Any, structure: Any, shapes: Any) -> Layout:
    """Return an environment's layout. Shapes come from what it returns, not what it declares."""
    env, name = source.env, name_of(source.env)
    found: list[Any] = []

    def params_of(leaves: Any) -> Any:
        return source.params(dict(statics) | structure.unflatten(leaves))

    def episode(key: Array, leaves: Any) -> Any:
        params = params_of(leaves)
        steps = working_stepper(env, params)
        obs, state = steps.reset(key, params)
        found[:] = action_space(env, params), declared_observations(env, params, obs), steps
        return (state, obs), first_step(steps, env, params, jax.random.clone(key))[:5]

    with explained(source):
        key = jax.eval_shape(jax.random.key, 0)
        (first_state, first_obs), (state, obs, *scalars) = jax.eval_shape(episode, key, shapes)

    for what, scalar in zip(("reward", "terminated", "truncated"), scalars, strict=True):
        if math.prod(scalar.shape) != 1:
            raise JaxrlError(f"{name}'s {what} must be one number, not shape {scalar.shape}.")
    if scalars[0].dtype == bool and jnp.issubdtype(scalars[1].dtype, jnp.floating):
        raise JaxrlError(
            f"{name}'s reward is a flag and its terminated is a float. step_env must return "
            "(obs, state, reward, terminated, info), in that order."
        )
    obs = jax.tree.map(
        lambda x, d: jax.ShapeDtypeStruct(x.shape, d),
        obs,
        _agreed_dtypes(name, "observation", first_obs, obs),
    )
    (actions, declared, steps), (obs, mask) = found, find_mask(obs)
    if not jax.tree.leaves(obs):
        raise JaxrlError(f"{name}'s observation holds no array.")
    if mask is not None:
        if isinstance(actions, MultiDiscrete):
            actions = actions.replace(joint=mask.shape == actions.sizes)
        jax.eval_shape(lambda given: standard_mask(given, actions), mask)
    dtypes = _agreed_dtypes(name, "state", first_state, state)
    action = jax.ShapeDtypeStruct(actions.shape, actions.dtype)
    is_users = bool(source.digest) and not isinstance(env, Task)
    timeouts: Any = _timeouts(steps, params_of, key, state, action, shapes) if is_users else "apart"
    observations = observation_space(obs, declared)
    return Layout(observations, actions, mask is not None, dtypes, steps, timeouts)


def _timeouts(steps: Any, params_of: Callable[[Any], Any], *inputs: Any) -> Any:
    """Return whether the time limit has a say in termination, as in tasks written for gymnax 0."""

    def digest_of(ending: Callable[..., Array]) -> str:
        traced = jax.make_jaxpr(lambda *xs: ending(*xs[:-1], params_of(xs[-1])))
        return program_digest(traced(*inputs))

    own = digest_of(lambda *xs: steps.step(*xs).terminated)
    try:
        return "apart" if own == digest_of(steps.terminates) else "ask"
    except (TypeError, ValueError):  # The limit fixes a shape, so no other fits this state.
        return "assume"


def _as_dtype(leaf: Any, dtype: Any) -> Array:
    return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.array(leaf, dtype)


def _agreed_dtypes(name: str, what: str, from_reset: Any, from_step: Any) -> Any:
    if not same_structure(from_reset, from_step):
        raise JaxrlError(f"{name}'s reset and step return a {what} of different structure.")

    def agree(path: Any, first: Any, later: Any) -> Any:
        # A plain Python number, such as the 0 in `x=0`, takes whichever dtype it meets.
        flexible = first.weak_type or later.weak_type
        if first.shape != later.shape or (first.dtype != later.dtype and not flexible):
            kind = "shape" if first.shape != later.shape else "dtype"
            raise JaxrlError(
                f"{name}'s reset and step disagree on the {kind} of the {what}"
                f"{jax.tree_util.keystr(path)}: reset gives {getattr(first, kind)}, "
                f"and step gives {getattr(later, kind)}."
            )
        return first.dtype if first.dtype == later.dtype else jnp.result_type(first, later)

    return jax.tree.map_with_path(agree, from_reset, from_step)


@contextlib.contextmanager
def explained(source: Source) -> Iterator[None]:
    """Within this, an error from an environment's own code becomes one that says what to do."""
    try:
        yield
    except JaxrlError:
        raise
    except Exception as error:
        raise _explain(source, error) from error


def _takes_a_batch(source: Source) -> bool:
    try:
        keys = jax.random.split(jax.random.key(0), 3)
        obs = jax.eval_shape(lambda: source.env.reset(keys, source.defaults)[0])
    except Exception:
        return False
    return all(leaf.shape[:1] == (3,) for leaf in jax.tree.leaves(obs))


def _explain(source: Source, error: Exception) -> JaxrlError:
    name, frames = name_of(source.env), traceback.extract_tb(error.__traceback__)
    if _takes_a_batch(source):
        return JaxrlError(
            f"{name} steps a batch of environments, as a VecEnv wrapper makes it. jaxrl vectorises "
            "by itself: leave out that wrapper and those that need it. For NormalizeVec wrappers, "
            "use the algorithm's normalize_observations and normalize_rewards."
        )
    theirs = [frame for frame in frames if is_users_file(frame.filename)]
    frame = (theirs or frames)[-1]
    place = f"{name} fails in {frame.name} ({frame.filename}, line {frame.lineno})"
    if isinstance(error, jax.errors.ConcretizationTypeError):
        return JaxrlError(
            f"{place}: Python control flow (if, while, and, or, int, float) needs a value that is "
            "traced under jit. Use jnp.where, jax.lax.cond, & and |."
        )
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return JaxrlError(f"{place}: NumPy cannot read a traced value. Use jax.numpy.")
    if isinstance(error, NotImplementedError):
        return JaxrlError(f"{name} does not define {frames[-1].name}.")
    if "values to unpack" in str(error) and not theirs:
        return JaxrlError(f"{name}'s reset must return (obs, state). {brief(error)}")
    return JaxrlError(f"{place}: {brief(error)}")
