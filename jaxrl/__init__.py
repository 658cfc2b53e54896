"""Reinforcement learning in JAX: write one agent as pure functions, and train thousands."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl.api import *  # noqa: F403
else:
    # JAX takes seconds to import, and a command has to be ready for Ctrl-C before that. So the
    # public names, which are in api.py, are imported when one is first used.

    def __getattr__(name: str) -> Any:
        if name == "ops":  # The package's own modules ask for it while they are being imported.
            return importlib.import_module("jaxrl.ops")
        if not name.startswith("__") or name == "__all__":
            api = importlib.import_module("jaxrl.api")
            globals().update({n: getattr(api, n) for n in api.__all__}, __all__=api.__all__)
        if name not in globals():
            raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
