"""What the adapters of suites in JAX share: building by name, and fixed dtypes."""

import contextlib
import dataclasses
import functools
import importlib
import io
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.environment import Outcome, standard_outcome
from jaxrl.core.errors import explained, missing_extra
from jaxrl.core.spaces import Box, Space, Spec
from jaxrl.core.types import EnvState, Keywords, Observation, PyTree
from jaxrl.envs.adapters import options as constructor
from jaxrl.envs.adapters.layout import Layout, with_bounds
from jaxrl.envs.task import FINITE, LIMIT, MAX_TIME_LIMIT, Dynamics, Task


@dataclasses.dataclass(frozen=True, eq=False)
class Native:
    """A suite's own environment object. It equals only itself, so it can key jit's cache."""

    env: Any
    options: Keywords  # What it was built with.
    defaults: Keywords  # The parameters that it has, the time limit among them.


class SuiteEnv(Dynamics):
    """A subclass defines `names`, `build`, `action_space`, `native_reset` and `native_step`."""

    suite: ClassVar[str]
    module: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = (LIMIT,)  # Parameters. Other keywords go to `build`.

    task: str = struct.field(pytree_node=False)  # Its name within the suite.
    native: Native = struct.field(pytree_node=False)
    settings: tuple[tuple[str, int], ...] = struct.field(pytree_node=False)

    @classmethod
    def make(cls, task: str, keywords: Keywords) -> Task:
        params = {name: keywords[name] for name in (*cls.takes, FINITE) if name in keywords}
        options = constructor.frozen(cls.storable_options(keywords), leave_out=params)
        native = (_built_once if constructor.is_plain(options) else _build)(cls, task, options)
        return Task.create(cls(task, native, tuple(native.defaults.items())), **params)

    @classmethod
    def library(cls) -> ModuleType:
        # Importing may start the backend, inside a trace, and may print what is not installed.
        with jax.ensure_compile_time_eval(), contextlib.redirect_stdout(io.StringIO()):
            try:
                return importlib.import_module(cls.module)
            except ImportError:
                raise missing_extra(cls.suite.title(), cls.suite) from None

    @classmethod
    def storable_options(cls, options: Keywords) -> Keywords:
        """Return options with the suite's own objects as their names, which a run can store."""
        return options

    @classmethod
    def names(cls) -> list[str]:
        raise NotImplementedError

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        raise NotImplementedError

    @property
    def action_space(self) -> Space:
        raise NotImplementedError

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        raise NotImplementedError

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        """Most suites keep their random key in the state, and leave `key` unused."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return f"{self.suite}/{self.task}"

    @property
    def spec(self) -> Spec:
        layout = _layout(self)
        return Spec(
            layout.observation_space, layout.action_space, self.params[LIMIT], layout.masked
        )

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        return _layout(self).cast(*self.native_reset(key))

    def step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        state, outcome = self.native_step(state, action, key)
        state, obs = _layout(self).cast(state, outcome.obs)
        return state, standard_outcome(outcome._replace(obs=obs))

    @property
    def params(self) -> Keywords:
        return dict(self.settings)

    def with_params(self, **params: PyTree) -> Self:
        for name, value in params.items():
            if name not in self.params:
                raise self.unknown_parameter(name)
            is_limit = name == LIMIT
            params[name] = (
                values.whole(name, value, 1, MAX_TIME_LIMIT)
                if is_limit
                else values.flag(name, value)
            )
        changed = self.replace(settings=tuple((self.params | params).items()))
        _layout(changed)  # Tracing now reports a broken environment before any training.
        return changed

    @property
    def default_params(self) -> Keywords:
        return self.native.defaults

    @property
    def recipe(self) -> Keywords | None:
        """An object cannot be stored, so a task that was built with one is the user's own."""
        options = self.native.options
        return options | self.params if constructor.is_plain(tuple(options.values())) else None

    @property
    def usual_time_limit(self) -> int:
        return self.params[LIMIT]


def _build(cls: type[SuiteEnv], task: str, options: constructor.Options) -> Native:
    with constructor.building(f"{cls.suite}/{task}", options):
        return cls.build(task, dict(options))


# A second object for the same task would be a second key in jit's cache.
_built_once: Callable[..., Native] = functools.cache(_build)


@functools.lru_cache(256)
def _layout(env: SuiteEnv) -> Layout:
    actions = env.action_space
    if isinstance(actions, Box):
        actions = with_bounds(actions, actions.low, actions.high)

    def first_step(key: Array) -> PyTree:
        state, obs = env.native_reset(key)
        action = jnp.zeros(actions.shape, actions.dtype)
        after, outcome = env.native_step(
            jax.tree.map(jnp.asarray, state), action, jax.random.clone(key)
        )
        return (state, obs), (after, outcome.obs)

    with explained(env.name):
        from_reset, from_step = jax.eval_shape(first_step, jax.eval_shape(jax.random.key, 0))
    return Layout.infer(env.name, from_reset, from_step, actions)
