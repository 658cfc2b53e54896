"""Navix's environments."""

import sys
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.spaces import Discrete
from jaxrl.envs.suites.task import Limit, Step, Task


class Navix(Task):
    """Navix tells the two endings apart itself. Its `step` would also compute a reset."""

    suite, module = "navix", "navix"

    @classmethod
    def library(cls) -> Any:
        if sys.version_info < (3, 12):
            raise JaxrlError(
                "Navix needs Python 3.12 or later, and there: pip install -e '.[navix]'"
            )
        return super().library()

    @classmethod
    def names(cls) -> list[str]:
        return [name.removeprefix("Navix-") for name in cls.library().registry()]

    def build(self, name: str) -> tuple[Any, int]:
        navix, options = self.library(), dict(self.options)
        if "observation_fn" in options:
            kinds = [
                f"{kind}{view}"
                for kind in ("symbolic", "categorical", "rgb")
                for view in ("", "_first_person")
            ]
            kind = match("observation_fn", options["observation_fn"], kinds)
            options["observation_fn"] = getattr(navix.observations, kind)
        env = navix.make(f"Navix-{name}", **options)
        self._is_drawn = env.observation_fn.__name__.startswith("rgb")
        return env, env.max_steps

    def action_space(self, params: Limit) -> Discrete:
        return Discrete(len(self.inner.action_set))

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        return self._kept(self.inner.reset(key))

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        after = self.inner.replace(max_steps=limit)._step(state, action)
        return *self._kept(after), after.reward, after.is_termination(), after.is_truncation()

    def _kept(self, moment: Any) -> tuple[Any, Any]:
        if self._is_drawn:
            return moment, moment.observation
        # The sprites are most of a state's bytes. Symbols come as bytes too, but are not pixels.
        moment = moment.replace(state=moment.state.replace(cache=None))
        return moment, moment.observation.astype(jnp.float32)
