"""Navix's environments."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees
from jaxrl.core.environment import Outcome
from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.spaces import Discrete
from jaxrl.core.types import EnvState, Keywords, Observation
from jaxrl.envs import drawing
from jaxrl.envs.adapters.suite import Native, SuiteEnv
from jaxrl.envs.task import LIMIT

_VIEWS = [
    f"{kind}{view}" for kind in ("symbolic", "categorical", "rgb") for view in ("", "_first_person")
]
# These name an object, which Navix leaves out of its observations. Its other missions never vary,
# or are what the agent has to remember.
_WITH_MISSIONS, _MISSION = ("Fetch", "GoToDoor", "GoToObject", "PutNear"), "observe_mission"


class Navix(SuiteEnv):
    """Navix tells the two endings apart itself. Its `step` would also compute a reset."""

    suite, module, takes = "navix", "navix", (LIMIT, _MISSION)

    @classmethod
    def library(cls) -> ModuleType:
        if sys.version_info < (3, 12):
            raise JaxrlError(
                "Navix needs Python 3.12 or later, and there: pip install -e '.[navix]'"
            )
        return super().library()

    @classmethod
    def names(cls) -> list[str]:
        return [name.removeprefix("Navix-") for name in cls.library().registry()]

    @classmethod
    def storable_options(cls, options: Keywords) -> Keywords:
        views = {getattr(cls.library().observations, name): name for name in _VIEWS}
        given = options.get("observation_fn")
        is_own = callable(given) and given in views
        return options | {"observation_fn": views[given]} if is_own else options

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        navix, given = cls.library(), dict(options)
        if callable(given.get("observation_fn")):
            # Navix needs a space, and steps alike with any. jaxrl finds the shape by tracing.
            given.setdefault("observation_space", navix.spaces.Discrete.create(1))
        elif "observation_fn" in given:
            view = match("observation_fn", given["observation_fn"], _VIEWS)
            given["observation_fn"] = getattr(navix.observations, view)
        env = navix.make(f"Navix-{task}", **given)
        mission = {_MISSION: True} if task.startswith(_WITH_MISSIONS) else {}
        return Native(env, options, {LIMIT: env.max_steps} | mission)

    @property
    def action_space(self) -> Discrete:
        return Discrete(len(self.native.env.action_set))

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        timestep, obs = self._slimmed(self.native.env.reset(key))
        if not self.params.get(_MISSION):
            return timestep, obs
        mission = self._mission(timestep.state)
        return (timestep, mission), {"image": obs, "mission": mission}

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        timestep, mission = state if self.params.get(_MISSION) else (state, None)
        after = self.native.env.replace(max_steps=self.params[LIMIT])._step(timestep, action)
        state, obs = self._slimmed(after)
        if mission is not None:
            state, obs = (state, mission), {"image": obs, "mission": mission}
        ends = after.is_termination(), after.is_truncation()
        return state, Outcome(obs, after.reward, *ends, after.info)

    def render(self, state: EnvState) -> np.ndarray:
        timestep = state[0] if self.params.get(_MISSION) else state
        like = jax.eval_shape(self.native.env.reset, jax.random.key(0)).state.replace(cache=None)
        world = trees.with_keys(timestep.state.replace(cache=None), like)
        return drawing.pixels(np.asarray(_drawer(self.native)(world)))

    @property
    def render_fps(self) -> float:
        return 5

    def _mission(self, state: EnvState) -> Array:
        """Return the kind and the colour of each object that the mission names, one-hot."""
        symbols, words = self.library().observations.symbolic(state), []
        for event in state.mission:
            words += [symbols[event.position[0], event.position[1], 0], event.colour]
        indices = jnp.stack([word.reshape(()) for word in words])
        return jax.nn.one_hot(indices, 11, dtype="float32").ravel()

    def _slimmed(self, timestep: EnvState) -> tuple[EnvState, Observation]:
        """Return a time step and its observation. A symbolic view needs none of the sprites."""
        views = self.library().observations
        if not any(self.native.env.observation_fn is getattr(views, v) for v in _VIEWS[:4]):
            return timestep, timestep.observation
        # Sprites are most of a state's bytes. Symbols come as bytes too, but are not pixels.
        timestep = timestep.replace(state=timestep.state.replace(cache=None))
        return timestep, timestep.observation.astype(jnp.float32)


@functools.lru_cache(4)
def _drawer(native: Native) -> Callable[[EnvState], Array]:
    """Return a function from a state without its sprites to an image of the whole grid."""
    sprites = native.env.reset(jax.random.key(0)).state.cache
    return jax.jit(lambda state: Navix.library().observations.rgb(state.replace(cache=sprites)))
