"""Tracing a gymnax environment to learn its shapes, and to explain what is wrong with it."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import PyTreeDef

from jaxrl.core import errors
from jaxrl.core.errors import JaxrlError
from jaxrl.core.fingerprints import program_digest
from jaxrl.core.types import Keywords, PyTree
from jaxrl.envs.adapters.gymnax import params as gymnax_params
from jaxrl.envs.adapters.gymnax.library import EnvParams, GymnaxObject
from jaxrl.envs.adapters.gymnax.spaces import action_space, declared_observations
from jaxrl.envs.adapters.gymnax.stepping import Bare, Wrapped, name_of, stepper
from jaxrl.envs.adapters.layout import Layout
from jaxrl.envs.task import LIMIT, MAX_TIME_LIMIT

Timeouts = Literal["apart", "ask", "assume"]


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A gymnax object as a key for caches. The digest changes when a user edits the object."""

    env: GymnaxObject
    defaults: EnvParams  # Its parameters.
    digest: str = ""
    inner_limit: int = MAX_TIME_LIMIT  # The time limit of episodes that a wrapper joins into one.

    def params(self, settings: Keywords) -> EnvParams:
        """Return the object that the environment takes as its parameters."""
        if settings[LIMIT] == MAX_TIME_LIMIT:
            settings = settings | {LIMIT: self.inner_limit}
        return gymnax_params.rebuilt(self.defaults, settings)

    def __hash__(self) -> int:
        return hash((id(self.env), self.digest))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self.env is other.env and self.digest == other.digest


class Traced(NamedTuple):
    layout: Layout
    stepper: Bare | Wrapped
    # An environment written for gymnax 0 reports its time limit as a termination. That is "ask" if
    # `stepper.terminates` can tell the two apart, and "assume" if it cannot.
    timeouts: Timeouts


def working_stepper(env: GymnaxObject, params: EnvParams) -> Any:
    """Return what steps an environment, or raise with what is wrong with it."""
    steps: Any = stepper(env)
    while isinstance(steps, Wrapped):
        try:
            key = jax.eval_shape(jax.random.key, 0)
            jax.eval_shape(functools.partial(first_step, steps, env, params), key)
            break
        except ValueError as error:
            if (steps := steps.repaired(error)) is None:
                raise
    return steps


def first_step(
    steps: Any, env: GymnaxObject, params: EnvParams, key: Array, method: str = "step"
) -> Any:
    """Return what one of a stepper's methods gives at the start of an episode."""
    reset_key, step_key = jax.random.split(key)
    state, space = steps.reset(reset_key, params)[1], action_space(env, params)
    action = jnp.zeros(space.shape, space.dtype)
    return getattr(steps, method)(step_key, jax.tree.map(jnp.asarray, state), action, params)


@functools.lru_cache(maxsize=256)
def trace_layout(source: Source, statics: Any, structure: PyTreeDef, shapes: PyTree) -> Traced:
    """Return an environment's layout. Shapes come from what it returns, not what it declares."""
    env, name = source.env, name_of(source.env)
    found: list[Any] = []

    def params_of(leaves: PyTree) -> EnvParams:
        return source.params(dict(statics) | structure.unflatten(leaves))

    def episode(key: Array, leaves: PyTree) -> PyTree:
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
    actions, declared, steps = found
    layout = Layout.infer(name, (first_state, first_obs), (state, obs), actions, declared)
    action = jax.ShapeDtypeStruct(actions.shape, actions.dtype)
    if not source.digest:  # It is one of gymnax's own.
        return Traced(layout, steps, "apart")
    return Traced(layout, steps, _timeouts(steps, params_of, key, state, action, shapes))


def _timeouts(steps: Any, params_of: Callable[[Any], Any], *inputs: PyTree) -> Timeouts:
    """Return whether the time limit has a say in termination, as in tasks written for gymnax 0."""

    def digest_of(ending: Callable[..., Array]) -> str:
        traced = jax.make_jaxpr(lambda *xs: ending(*xs[:-1], params_of(xs[-1])))
        return program_digest(traced(*inputs))

    own = digest_of(lambda *xs: steps.step(*xs).terminated)
    try:
        return "apart" if own == digest_of(steps.terminates) else "ask"
    except (TypeError, ValueError):  # The limit fixes a shape, so no other fits this state.
        return "assume"


@contextlib.contextmanager
def explained(source: Source) -> Iterator[None]:
    """Within this, an error from an environment's own code becomes one that says what to do."""
    name = name_of(source.env)
    with errors.explained(name):
        try:
            yield
        except Exception as error:
            if isinstance(error, JaxrlError) or not _takes_a_batch(source):
                raise
            raise JaxrlError(
                f"{name} steps a batch of environments, as a VecEnv wrapper makes it. jaxrl "
                "vectorises by itself: leave out that wrapper and those that need it. For "
                "NormalizeVec wrappers, use the algorithm's normalize_observations and "
                "normalize_rewards."
            ) from error


def _takes_a_batch(source: Source) -> bool:
    try:
        keys = jax.random.split(jax.random.key(0), 3)
        obs = jax.eval_shape(lambda: source.env.reset(keys, source.defaults)[0])
    except Exception:
        return False
    return all(leaf.shape[:1] == (3,) for leaf in jax.tree.leaves(obs))
