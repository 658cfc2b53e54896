"""Keeping compiled programs between commands, so that a second start is quick."""

import contextlib
from pathlib import Path

import jax
import platformdirs


def use_compilation_cache() -> None:
    """Turn on JAX's persistent cache, unless the user has chosen a folder for it already."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxrl"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        jax.config.update("jax_compilation_cache_max_size", 500_000_000)
        # A process that is killed between an entry's two files leaves only the first.
        # JAX 0.10 then fails to store any other.
        for entry in Path(platformdirs.user_cache_dir("jaxrl")).glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                with contextlib.suppress(OSError):
                    entry.unlink()
