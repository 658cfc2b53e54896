"""Trying a user's environment for a step, to learn what tracing alone cannot tell."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.tracing import inputs_read
from jaxrl.envs.adapters.gymnax import params as gymnax_params
from jaxrl.envs.adapters.gymnax.library import EnvParams, GymnaxObject
from jaxrl.envs.adapters.gymnax.spaces import action_space
from jaxrl.envs.adapters.gymnax.stepping import (
    FINAL,
    Wrapped,
    all_equal,
    layers,
    name_of,
    overrides,
)
from jaxrl.envs.adapters.gymnax.tracing import first_step, working_stepper
from jaxrl.envs.task import LIMIT


def has_other_ending(env: GymnaxObject, params: EnvParams) -> bool:
    """Return whether episodes go on past the limit in the parameters, by the author's design."""
    innermost = [*layers(env)][-1]
    if gymnax_params.inherits_limit(params):
        if overrides(innermost, "is_truncated"):
            return True
        if not _always(env, params, "terminates", lambda terminated: terminated):
            raise JaxrlError(
                f"{name_of(env)}'s parameters inherit gymnax's {LIMIT} of 1, which would cut every "
                f"episode off after one step. Declare {LIMIT} in them, or pass it to make."
            )
        return False
    if innermost is env or LIMIT not in (settings := gymnax_params.fields(params)):
        return False

    def ends_at_limit(env: GymnaxObject) -> bool:
        short = gymnax_params.rebuilt(params, settings | {LIMIT: 1})
        return _always(env, short, "step", lambda s: jnp.logical_or(s.terminated, s.truncated))

    # A wrapper may join several episodes into one, as those for meta-learning do.
    try:
        return not ends_at_limit(env) and ends_at_limit(innermost)
    except (TypeError, ValueError, AttributeError):  # It cannot be so short, or stand alone.
        return False


def check_last_observation(env: GymnaxObject, params: EnvParams) -> None:
    """Raise if an environment resets at a time limit of its own, and hides what came before."""
    if not isinstance(stack := working_stepper(env, params), Wrapped) or not stack.resets:
        return
    key, space = jax.eval_shape(jax.random.key, 0), action_space(env, params)
    state = jax.eval_shape(lambda key: stack.reset(key, params)[1], key)
    inputs = key, state, jax.ShapeDtypeStruct(space.shape, space.dtype)
    read = inputs_read(lambda k, s, a: stack.unended(k, s, a, params).truncated, *inputs)

    def keeps_final(step: Any) -> Any:
        ended = jnp.logical_or(step.terminated, step.truncated)
        return stack.has_final(step) and ended | all_equal(step.obs, step.final)

    if any(jax.tree.leaves(read)) and not _always(env, params, "unended", keeps_final):
        raise JaxrlError(
            f"{name_of(env)} resets inside step at a time limit of its own, and its "
            f"info[{FINAL!r}] is not the observation that it would return. Keep that up to date, "
            f"or leave the limit to {LIMIT}."
        )


def _always(env: GymnaxObject, params: EnvParams, method: str, holds: Callable[[Any], Any]) -> bool:
    """Return whether something holds of the first step of each of a few episodes."""
    if trees.is_traced(params):
        return True
    steps = working_stepper(env, params)

    def tried() -> Any:
        each = jax.vmap(lambda key: jnp.asarray(holds(first_step(steps, env, params, key, method))))
        return each(jax.random.split(jax.random.key(0), 8)).all()

    return bool(jax.jit(tried).lower().compile()())  # This runs even within another trace.
