"""Checks on the arguments of `train`, `evaluate` and `run`."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Environment
from jaxrl.core.settings import Settings, fields_of

_MEMBERS = ("num_envs", "num_steps", "init", "act", "update", "policy")


def check_algorithm(algo: Any) -> None:
    if isinstance(algo, type):
        raise JaxrlError(f"Pass an instance, {algo.__name__}(), not the class itself.")
    if missing := [name for name in _MEMBERS if not hasattr(algo, name)]:
        raise JaxrlError(
            f"Expected an algorithm such as jaxrl.PPO(), but this {type(algo).__name__} has no "
            f"{', '.join(missing)}."
        )
    if jax.tree_util.all_leaves([algo]):
        raise JaxrlError(f"{type(algo).__name__} must be a pytree, such as a flax.struct class.")
    for name, field in fields_of(type(algo)).items() if isinstance(algo, Settings) else ():
        if field.type is float and jnp.ndim(getattr(algo, name)):
            raise JaxrlError(f"{name} is an array. To try several values, use sweep= or jax.vmap.")


def check_environment(env: Any) -> None:
    if not isinstance(env, Environment):
        shown = repr(env) if isinstance(env, str) else "env"
        raise JaxrlError(
            f"Expected an environment, not a {type(env).__name__}. Pass jaxrl.make({shown})."
        )


def check_key(key: Any) -> None:
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not typed and getattr(key, "dtype", None) != jnp.uint32:
        raise JaxrlError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}.")
    if key.ndim != (0 if typed else 1):
        raise JaxrlError(
            f"key must be one key, not an array of shape {key.shape}. For many, use "
            "jaxrl.parallel or jax.vmap."
        )
