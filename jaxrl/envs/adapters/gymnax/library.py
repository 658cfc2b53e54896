"""Importing gymnax, which brings its plotting libraries, only when a task needs it."""

import functools
import importlib
from types import ModuleType
from typing import Any, TypeAlias

import jax

# These need only behave like gymnax's classes, and often derive from neither.
GymnaxObject: TypeAlias = Any  # An environment, or a wrapper around one.
EnvParams: TypeAlias = Any  # A dataclass, a named tuple, a dict or None.


@functools.cache
def import_gymnax() -> ModuleType:
    # Importing it starts the backend, and the first use may be inside a trace.
    with jax.ensure_compile_time_eval():
        return importlib.import_module("gymnax")
