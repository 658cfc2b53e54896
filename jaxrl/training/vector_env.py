"""The one interface through which a batch of environments is stepped and reset."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.environment import (
    NEXT_EPISODE,
    Environment,
    Outcome,
    Wrapper,
    is_users_layer,
    layers,
    standard_outcome,
    with_time_limit,
)
from jaxrl.core.masks import standard_mask
from jaxrl.core.spaces import Masked, cast_parts, split_mask
from jaxrl.core.tracing import count_work
from jaxrl.core.types import EnvState, Noise, Observation, PyTree
from jaxrl.ops import loops
from jaxrl.simulators.calls import Handle, handles_in, map_handles, simulator_of

# A start that is larger than this is computed at the step that may need it, not in advance.
MAX_START_BYTES = 256
# A reset that does more than this is made only where an episode ended, for a part of the copies.
_COSTLY_OPERATIONS, _PARTS = 400, 16


class VectorEnv(Protocol):
    """Copies of one environment. Every array has them along its first axis."""

    def reset(self, keys: Array) -> tuple[EnvState, Observation]:
        """Return the start of an episode for each key."""

    def noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        """Return the random numbers of many calls to `step`, given [..., copies] as `shape`."""

    def step(
        self, states: EnvState, actions: Array, noise: Noise
    ) -> tuple[EnvState, Observation, Outcome]:
        """Return the states and observations to act on next, and the outcomes of this step.

        With `autoreset`, the first two start a new episode wherever an outcome ended one.
        """


def vectorize(env: Environment, *, autoreset: bool) -> VectorEnv:
    """Return copies of an environment, whether it is in JAX or a simulator."""
    env = _Standardized(with_time_limit(env)) if is_users_own(env) else env
    return Pooled(env, autoreset) if simulator_of(env) else Vmapped(env, autoreset)


def is_users_own(env: Environment) -> bool:
    """Return whether an environment or any of its wrappers is of a class that is not jaxrl's."""
    return any(map(is_users_layer, layers(env)))


class _Standardized(Wrapper):
    """Gives a user's plain numbers, such as `False` and `0`, the types that the loop carries."""

    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        state, obs = self.env.reset(key)
        # A plain 0 takes the dtype that a step gives it.
        state, space = jax.tree.map(jnp.asarray, state), self.spec.action_space
        action = jax.ShapeDtypeStruct(space.shape, space.dtype)
        later = jax.eval_shape(lambda *x: self.env.step(*x)[0], state, action, key)
        dtypes = trees.agreed_dtypes(self.name, "state", trees.shapes_of(state), later)
        return trees.cast(state, dtypes), self._cast(obs)

    def step(self, state: EnvState, action: Array, key: Noise) -> tuple[EnvState, Outcome]:
        after, outcome = self.env.step(state, action, key)
        after, outcome = (
            trees.cast(after, jax.tree.map(lambda x: x.dtype, state)),
            standard_outcome(outcome),
        )
        return after, outcome._replace(obs=self._cast(outcome.obs))

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        return self.env.step_noise(key, shape)

    def _cast(self, obs: Observation) -> Observation:
        spec, (obs, mask) = self.spec, split_mask(obs)
        obs = cast_parts(spec.observation_space, obs)
        return obs if mask is None else Masked(obs, standard_mask(mask, spec.action_space))


class Vmapped(NamedTuple):
    env: Environment
    autoreset: bool

    def reset(self, keys: Array) -> tuple[EnvState, Observation]:
        return jax.vmap(self.env.reset)(keys)

    def noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        """With `autoreset`, each step also gets the start that follows if it ends its episode."""
        if not self.autoreset:
            return self.env.step_noise(key, shape)
        step_key, reset_key = jax.random.split(key)
        starts: Noise = jax.random.split(reset_key, shape)
        if start_bytes(self.env) <= MAX_START_BYTES and not is_costly(self.env.reset):
            reset = self.env.reset
            for _ in shape:
                reset = jax.vmap(reset)
            starts = reset(starts)
        return self.env.step_noise(step_key, shape), starts

    def step(
        self, states: EnvState, actions: Array, noise: Noise
    ) -> tuple[EnvState, Observation, Outcome]:
        if not self.autoreset:
            states, outcomes = jax.vmap(self.env.step)(states, actions, noise)
            return states, outcomes.obs, outcomes
        noise, starts = noise
        states, outcomes = jax.vmap(self.env.step)(states, actions, noise)
        ended = jnp.asarray(outcomes.terminated | outcomes.truncated)
        if not isinstance(starts, tuple):
            starts = self._reset_where(ended, starts)
        if NEXT_EPISODE in outcomes.info:
            starts = jax.vmap(self._own_start)(starts, noise, *outcomes.info[NEXT_EPISODE])
        states, obs = trees.select(ended, starts, (states, outcomes.obs))
        return states, obs, outcomes

    def _reset_where(self, ended: Array, keys: Array) -> tuple[EnvState, Observation]:
        """Return what `reset` would for each copy that has ended. The others' are arbitrary."""
        reset = jax.jit(lambda key: self.env.reset(key))  # It is traced once.
        if not is_costly(reset):
            return jax.vmap(reset)(keys)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(reset), keys))
        return loops.map_where(ended, jax.vmap(reset), keys, blank, max(len(keys) // _PARTS, 1))

    def _own_start(self, start: PyTree, key: Array, has_begun: Array, *first: PyTree) -> PyTree:
        """Return the start that the task has made by itself, if it has."""
        key = jax.random.fold_in(jax.random.clone(key), 1)
        return trees.select(has_begun, _around(self.env, _FixedStart, first).reset(key), start)


def start_bytes(env: Environment) -> int:
    """Return the size of what `reset` gives."""
    return trees.count_bytes(jax.eval_shape(lambda: env.reset(jax.random.key(0))))


def is_costly(reset: Callable[[Array], PyTree]) -> bool:
    """On an accelerator none is, as resetting every copy takes little longer than a few."""
    program = jax.make_jaxpr(reset)(jax.eval_shape(jax.random.key, 0))
    return loops.platform() == "cpu" and count_work(program)[0] > _COSTLY_OPERATIONS


class Pooled(NamedTuple):
    """Copies of a simulator outside JAX. A reset takes effect, so it is made only where needed."""

    env: Environment
    autoreset: bool

    def reset(self, keys: Array) -> tuple[EnvState, Observation]:
        return jax.vmap(self.env.reset)(keys)

    def noise(self, key: Array, shape: tuple[int, ...]) -> Noise:
        step_key, reset_key = jax.random.split(key)
        return self.env.step_noise(step_key, shape), jax.random.split(reset_key, shape)

    def step(
        self, states: EnvState, actions: Array, noise: Noise
    ) -> tuple[EnvState, Observation, Outcome]:
        return jax.vmap(self._step)(states, actions, *noise)

    def _step(
        self, state: EnvState, action: Array, noise: Noise, key: Array
    ) -> tuple[EnvState, Observation, Outcome]:
        state, outcome = self.env.step(state, action, noise)
        ended = jnp.asarray(outcome.terminated | outcome.truncated)
        finished = handles_in(state)[0].only(ended)
        if not self.autoreset:
            closed = simulator_of(self.env).close(finished)
            return (
                map_handles(lambda own: trees.select(ended, closed, own), state),
                outcome.obs,
                outcome,
            )
        start = _around(self.env, _SameCopy, finished).reset(key)
        return *trees.select(ended, start, (state, outcome.obs)), outcome


class _Innermost(Wrapper):
    start: PyTree

    def __getattr__(self, name: str) -> PyTree:
        return getattr(self.env, name)  # The wrappers around it may ask for anything.


class _FixedStart(_Innermost):
    def reset(self, key: Array) -> tuple[EnvState, Observation]:
        return tuple(self.start)


class _SameCopy(_Innermost):
    def reset(self, key: Array) -> tuple[Handle, Observation]:
        return self.reset_again(self.start, key)


def _around(env: Environment, innermost: type[_Innermost], start: PyTree) -> Environment:
    """Return an environment whose wrappers reset as usual, around another kind of start."""
    if isinstance(env, Wrapper):
        return env.replace(env=_around(env.env, innermost, start))
    return innermost(env, start)
