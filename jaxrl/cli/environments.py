"""Building the environment that `--env` names."""

import importlib
import os
import sys
from typing import Any

from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.protocols import Environment
from jaxrl.envs import make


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
