"""Navix's environments."""

import dataclasses
import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.spaces import Discrete
from jaxrl.envs.suites.task import Limit, Step, Task

_VIEWS = [
    f"{kind}{view}" for kind in ("symbolic", "categorical", "rgb") for view in ("", "_first_person")
]
# These name an object, which Navix leaves out of its observations. Its other missions never vary,
# or are what the agent has to remember.
_WITH_MISSIONS = "Fetch", "GoToDoor", "GoToObject", "PutNear"


@dataclasses.dataclass
class MissionParams(Limit):
    observe_mission: bool = True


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

    @classmethod
    def spelt(cls, options: dict[str, Any]) -> dict[str, Any]:
        views = {getattr(cls.library().observations, name): name for name in _VIEWS}
        given = options.get("observation_fn")
        is_own = callable(given) and given in views
        return options | {"observation_fn": views[given]} if is_own else options

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        if name.startswith(_WITH_MISSIONS):
            self.default_params = MissionParams(self.default_params.max_steps_in_episode)

    def build(self, name: str) -> tuple[Any, int]:
        navix, options = self.library(), dict(self.options)
        if callable(options.get("observation_fn")):
            # Navix needs a space, and steps alike with any. jaxrl finds the shape by tracing.
            options.setdefault("observation_space", navix.spaces.Discrete.create(1))
        elif "observation_fn" in options:
            view = match("observation_fn", options["observation_fn"], _VIEWS)
            options["observation_fn"] = getattr(navix.observations, view)
        env = navix.make(f"Navix-{name}", **options)
        self._is_symbolic = any(
            env.observation_fn is getattr(navix.observations, v) for v in _VIEWS[:4]
        )
        return env, env.max_steps

    def action_space(self, params: Limit) -> Discrete:
        return Discrete(len(self.inner.action_set))

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        return self._kept(self.inner.reset(key))

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        after = self.inner.replace(max_steps=limit)._step(state, action)
        return *self._kept(after), after.reward, after.is_termination(), after.is_truncation()

    def reset(self, key: Array, params: Limit) -> tuple[Any, Any]:
        obs, moment = super().reset(key, params)
        if not getattr(params, "observe_mission", False):
            return obs, moment
        mission = self._mission(moment.state)
        return {"image": obs, "mission": mission}, (moment, mission)

    def step(self, key: Array, state: Any, action: Array, params: Limit) -> Any:
        if not getattr(params, "observe_mission", False):
            return super().step(key, state, action, params)
        step, mission = super().step(key, state[0], action, params), state[1]
        return step._replace(
            state=(step.state, mission), obs={"image": step.obs, "mission": mission}
        )

    def _mission(self, state: Any) -> Array:
        """Return the kind and the colour of each object that is named, one-hot, as words would."""
        symbols, words = self.library().observations.symbolic(state), []
        for event in state.mission:
            words += [symbols[event.position[0], event.position[1], 0], event.colour]
        return jax.nn.one_hot(
            jnp.stack([w.reshape(()) for w in words]), 11, dtype="float32"
        ).ravel()

    def _kept(self, moment: Any) -> tuple[Any, Any]:
        if not self._is_symbolic:
            return moment, moment.observation
        # The sprites are most of a state's bytes. Symbols come as bytes too, but are not pixels.
        moment = moment.replace(state=moment.state.replace(cache=None))
        return moment, moment.observation.astype(jnp.float32)
