"""Importing gymnax, only when it is needed and without its plotting libraries."""

import functools
import importlib
import sys
from typing import Any

import jax

# These take most of gymnax's import time, and only its own `render` methods use them.
_PLOTTING = "seaborn", "matplotlib", "matplotlib.pyplot"


class _Deferred:
    """Stands for a module, and imports it when something is first asked of it."""

    __spec__ = None

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        if sys.modules.get(self.__name__) is self:  # gymnax is asking for a submodule.
            return _Deferred(f"{self.__name__}.{attribute}")
        return getattr(importlib.import_module(self.__name__), attribute)


@functools.cache
def import_gymnax() -> Any:
    deferred: dict[str, Any] = {
        name: _Deferred(name) for name in _PLOTTING if name not in sys.modules
    }
    sys.modules.update(deferred)
    try:
        # Importing it starts the backend, and the first use may be inside a trace.
        with jax.ensure_compile_time_eval():
            return importlib.import_module("gymnax")
    finally:
        for name in deferred:
            del sys.modules[name]
