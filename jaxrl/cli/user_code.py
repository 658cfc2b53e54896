"""Importing what `MODULE:NAME` names on a command line or in a config file."""

import importlib
import os
import sys
from typing import Any

import flax.linen as nn

from jaxrl.core.errors import JaxrlError, brief, unknown
from jaxrl.core.settings import Field

NETWORK = Field(str, None, "MODULE:NAME of your own network, if the run used one.")


def imported(name: str, call: bool) -> Any:
    """Return the object. With `call`, a class or a function stands for what it returns."""
    module_name, _, attribute = str(name).rpartition(":")
    if not module_name:
        raise JaxrlError(f"Expected MODULE:NAME, such as optax:adamw or nets:Mine, not {name!r}.")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
        if not hasattr(module, attribute):
            raise unknown(f"name in {module_name}:", attribute, vars(module))
        found = getattr(module, attribute)
        return found() if call and callable(found) and not isinstance(found, nn.Module) else found
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(f"Cannot load {name}: {brief(error)}") from error


def network_named(name: str | None) -> Any:
    return None if name is None else imported(name, call=True)
