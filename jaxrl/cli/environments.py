"""Building the environment that `--env` names."""

import importlib
import os
import sys
from typing import Any

import numpy as np

from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.protocols import Environment
from jaxrl.envs import canonical_id, make
from jaxrl.population import Result
from jaxrl.population.sweep import Sweep


def is_users_own(name: str) -> bool:
    return ":" in name


def build_env(name: str, params: dict[str, Any]) -> Environment:
    """Return the environment with an id, or the one that `MODULE:NAME` builds or is."""
    if not is_users_own(name):
        return make(name, **params)
    module_name, _, attribute = name.rpartition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
        if not hasattr(module, attribute):
            raise unknown(f"name in {module_name}:", attribute, vars(module))
        found = getattr(module, attribute)
        env = found() if callable(found) else found
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
    return make(env, **params)


def env_of_run(
    result: Result, name: str | None, given: dict[str, Any]
) -> tuple[Environment, dict[str, np.ndarray]]:
    """Return a run's environment, with any changes, and each agent's swept parameters."""
    config = result.config
    if name is None and not config["env_is_built_in"]:
        raise JaxrlError(f"This run used your own {config['env']}. Name it: --env MODULE:CLASS.")
    name = name or config["env"]
    same = (
        not config["env_is_built_in"] if is_users_own(name) else canonical_id(name) == config["env"]
    )
    if not same:
        return build_env(name, given), {}
    _, columns = Sweep(config["sweep"]).columns(config["num_seeds"])
    swept = {n[4:]: v for n, v in columns.items() if n.startswith("env.") and n[4:] not in given}
    return build_env(name, _stored_params(config, given) | given), swept


def _stored_params(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the run's environment parameters, less those that the config could not spell."""
    stored = {}
    for name, value in config["env_params"].items():
        if value in ("inf", "-inf"):
            stored[name] = float(value)
        elif name == "layout":
            stored |= {} if "file" in given else {name: value}
        elif not str(value).startswith("<"):
            stored[name] = value
    return stored
