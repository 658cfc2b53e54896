"""Brax, Navix and Jumanji, each dressed as the gymnax environment that `GymnaxEnv` drives.

None of their auto-reset or time-limit wrappers is used. The loop resets, and the adapter counts.
"""

import contextlib
import dataclasses
import functools
import importlib
import io
import sys
import warnings
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import JaxrlError, match, missing_extra
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete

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

    def step(self, key: Array, state: Any, action: Array, params: Limit) -> tuple[Any, ...]:
        """These suites keep their random key in the state."""
        state, obs, *rest = self.advance(state, action, params.max_steps_in_episode)
        return obs, state, *rest, {"final_observation": obs}


class Brax(Task):
    """A bare Brax environment has no time limit, so its `done` is always a termination."""

    suite, module = "brax", "brax.envs"

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.library()._envs)

    def build(self, name: str) -> tuple[Any, int]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # That Brax now recommends MJX.
            return self.library().get_environment(name, **self.options), 1000

    def action_space(self, params: Limit) -> Box:
        return Box((self.inner.action_size,), low=-1.0, high=1.0)

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        state = self.inner.reset(key)
        return state, state.obs

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        state = self.inner.step(jax.tree.map(lambda x: x, state), action)  # It edits its dicts.
        return state, state.obs, state.reward, state.done, False


class Navix(Task):
    """Navix tells the two endings apart itself. Its `step` would also compute a reset."""

    suite, module = "navix", "navix"

    @classmethod
    def library(cls) -> Any:
        if sys.version_info < (3, 12):
            raise JaxrlError("Navix needs Python 3.12 or later, and there: pip install '.[navix]'")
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


class Jumanji(Task):
    """Most of Jumanji reports its time limit as a termination, so its own is set one step later.

    Its observations hold an `action_mask`. Rewards for a team of agents are added up.
    """

    suite, module = "jumanji", "jumanji"

    @classmethod
    def names(cls) -> list[str]:
        return sorted(cls.library().registered_environments())

    def build(self, name: str) -> tuple[Any, int]:
        self._make = functools.partial(self.library().make, name, **self.options)
        self._limited = functools.cache(self._with_limit)
        env = self._make()
        return env, getattr(env, "time_limit", 10_000)  # Those with no limit end by themselves.

    def action_space(self, params: Limit) -> Any:
        space = self.inner.action_spec
        if jnp.issubdtype(space.dtype, jnp.floating):
            return Box(space.shape, low=space.minimum, high=space.maximum)
        if hasattr(space, "num_values"):
            sizes = np.asarray(space.num_values).tolist()
        else:  # Its declared maximum is one too many, so the mask is asked.
            *_, options = self.inner.observation_spec.action_mask.shape
            sizes = [options] * space.shape[0]
        return MultiDiscrete(tuple(sizes)) if space.shape else Discrete(sizes)

    def begin(self, key: Array, limit: int) -> tuple[Any, Any]:
        state, moment = self._limited(limit).reset(key)
        return state, moment.observation

    def advance(self, state: Any, action: Array, limit: int) -> Step:
        state, moment = self._limited(limit).step(jax.tree.map(lambda x: x, state), action)
        terminated = moment.last() & (moment.discount == 0).all()
        return (
            state,
            moment.observation,
            moment.reward.sum(),
            terminated,
            moment.last() & ~terminated,
        )

    def _with_limit(self, limit: int) -> Any:
        if not hasattr(self.inner, "time_limit"):
            return self.inner
        limit += "SearchAndRescue" not in self.name  # Its rewards fade towards the horizon.
        with jax.ensure_compile_time_eval():
            env = self._make(time_limit=limit)
        env.time_limit = limit  # PacMan ignores the argument.
        return env


SUITES: dict[str, type[Task]] = {task.suite: task for task in (Brax, Navix, Jumanji)}


def suite_of(name: str) -> type[Task] | None:
    suite, slash, _ = str(name).partition("/")
    return SUITES.get(suite.strip().lower()) if slash else None


def canonical_id(suite: type[Task], name: str) -> str:
    own = name.partition("/")[2]
    own = own[6:] if own.lower().startswith("navix-") else own
    return f"{suite.suite}/{match(f'{suite.suite} environment', own, suite.names())}"
