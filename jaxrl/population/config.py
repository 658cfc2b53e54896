"""The description of a run, as plain data."""

import math
import reprlib
from typing import Any

import jax
import numpy as np

from jaxrl.core import values
from jaxrl.core.protocols import Algorithm, Environment
from jaxrl.core.tracing import data_digest, env_digest
from jaxrl.population import sweep
from jaxrl.training.loop import Loop

# These change the numbers that a seed gives.
_JAX_SETTINGS = "jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable"


def describe(algo: Algorithm, env: Environment, **settings: Any) -> dict[str, Any]:
    """Return everything that was asked for, in a form that JSON holds."""
    recipe = env.recipe
    return plain(
        {
            "algorithm": type(algo).__name__,
            "hyperparameters": sweep.fields(algo),
            "env": env.name,
            "env_is_built_in": recipe is not None,
            "env_params": env.params if recipe is None else recipe,
            **settings,
            "jax_settings": {name: jax.config.values[name] for name in _JAX_SETTINGS},
        }
    )


def digests(loop: Loop) -> dict[str, str]:
    """Return hashes of what the user supplied that the settings do not spell out.

    jaxrl's own code is left out, so that an upgrade does not disown a folder.
    """
    found = {}
    if loop.env.recipe is None:
        found["environment"] = f"{env_digest(loop.env)} {data_digest(loop.env)}"
    if not type(loop.algo).__module__.startswith("jaxrl."):
        found["algorithm"] = loop.digest()
    elif any(getattr(loop.algo, name, None) is not None for name in ("network", "optimizer")):
        found["network or optimiser"] = loop.digest()
    if arrays := [leaf for leaf in jax.tree.leaves(loop.algo) if np.ndim(leaf)]:
        found["algorithm's arrays"] = data_digest(arrays)
    if loop.initial_policy is not None:
        found["initial_policy"] = data_digest(loop.initial_policy)
    return found


def differences(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    """Return a phrase for each setting in which another run differs from the one asked for."""
    for name in ("algorithm", "env"):  # Their other settings would differ too, to no purpose.
        if stored[name] != asked[name]:
            return [f"{name} ({stored[name]} there, {asked[name]} here)"]
    there, here = _flat(stored), _flat(asked)
    # A setting that a later release adds is off by default, as it was in effect before.
    there = {name: value for name, value in here.items() if value is False} | there
    changed = [name for name in here | there if there.get(name) != here.get(name)]
    # Changed settings change the digests too, so those are named only if nothing else is.
    return [
        f"{name} ({reprlib.repr(there.get(name))} there, {reprlib.repr(here.get(name))} here)"
        for name in changed
        if not name.startswith("digests.")
    ] or [f"the {name[8:]} (edited since, or traced by another JAX)" for name in changed]


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in config.items():
        if name == "sweep":
            # The order of a grid's axes matters.
            flat[name] = list(value.items()) if isinstance(value, dict) else value
        elif isinstance(value, dict):
            prefix = {"hyperparameters": "", "jax_settings": "", "env_params": "env."}.get(
                name, f"{name}."
            )
            flat |= {prefix + key: item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity.
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return f"<{values.describe(value)}>"
