"""What the suites' adapters share: the shape of a gymnax environment, for `GymnaxEnv`."""

import contextlib
import dataclasses
import importlib
import io
from typing import Any, ClassVar

import jax
from jax import Array

from jaxrl.core.errors import missing_extra
from jaxrl.envs import gymnax_stack

# The state, the observation, the reward, and whether it terminated or was cut off.
Step = tuple[Any, Any, Array, Any, Any]


@dataclasses.dataclass
class Limit:
    max_steps_in_episode: int


class Task:
    """One environment of a suite. A subclass defines `names`, `build`, `begin` and `advance`."""

    suite: ClassVar[str]
    module: ClassVar[str]

    def __init__(self, name: str, **options: Any) -> None:
        self.name, self.options = f"{self.suite}/{name}", options
        self.inner, limit = self.build(name)
        self.default_params = Limit(limit)

    @classmethod
    def library(cls) -> Any:
        # Importing may start the backend, inside a trace, and may print what is not installed.
        with jax.ensure_compile_time_eval(), contextlib.redirect_stdout(io.StringIO()):
            try:
                return importlib.import_module(cls.module)
            except ImportError:
                raise missing_extra(cls.suite.title(), cls.suite) from None

    @classmethod
    def spelt(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Return options with the suite's own objects as their names, which a run can store."""
        return options

    @classmethod
    def names(cls) -> list[str]:
        raise NotImplementedError

    def build(self, name: str) -> tuple[Any, int]:
        """Return the suite's own object, and its usual time limit."""
        raise NotImplementedError

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        """Return the first state and observation."""
        raise NotImplementedError

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        raise NotImplementedError

    def reset(self, key: Array, params: Limit) -> tuple[Any, Any]:
        return self.begin(key, params.max_steps_in_episode)[::-1]

    def step(self, key: Array, state: Any, action: Array, params: Limit) -> gymnax_stack.Step:
        """These suites keep their random key in the state."""
        return gymnax_stack.Step(*self.advance(state, action, params.max_steps_in_episode))
