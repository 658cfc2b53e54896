"""Importing gymnax, which brings its plotting libraries, only when a task needs it."""

import functools
import importlib
from types import ModuleType

import jax


@functools.cache
def import_gymnax() -> ModuleType:
    # Importing it starts the backend, and the first use may be inside a trace.
    with jax.ensure_compile_time_eval():
        return importlib.import_module("gymnax")
