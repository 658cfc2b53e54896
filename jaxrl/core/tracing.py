"""Tracing under known rules, and asking what a traced program reads and how much it does."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import PyTreeDef

from jaxrl.core.environment import Environment
from jaxrl.core.trees import count_bytes, shapes_of
from jaxrl.core.types import PyTree

T = TypeVar("T")

# On a CPU a compiled training program holds about 1,000 memory maps, and Linux ends a process at
# 65,530. JAX keeps every program for as long as its function lives, so only this many are kept.
KEPT_PROGRAMS = 8
_ASSUMED_TRIPS = 8  # For a loop whose length is only known when it runs.


def jit_recent(function: Callable[..., PyTree], **options: Any) -> Callable[..., PyTree]:
    """Return `jax.jit(function)`, which forgets all but its latest few kinds of argument."""

    @functools.lru_cache(KEPT_PROGRAMS)
    def jitted(structure: PyTreeDef) -> Callable[..., PyTree]:
        return jax.jit(functools.partial(function), **options)

    return lambda *args: jitted(jax.tree.structure(args))(*args)


@contextlib.contextmanager
def usual_rules() -> Iterator[None]:
    """Broadcast and promote as NumPy does, even if the user has made JAX stricter."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def in_this_context(function: Callable[..., T]) -> Callable[..., T]:
    """Return `function` for another thread, where this one's JAX settings would not hold."""
    x64, device = (jax.config.values[name] for name in ("jax_enable_x64", "jax_default_device"))

    def call(*args: PyTree) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*args)

    return call


def inputs_read(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Return a tree like `args`, saying of each leaf whether the function's result needs it."""
    program = jax.make_jaxpr(lambda *inputs: function(*inputs))(*args).jaxpr
    _, used = dce_jaxpr(program, [True] * len(program.outvars))
    return jax.tree.unflatten(jax.tree.structure(args), used)


def env_program(env: Environment) -> ClosedJaxpr:
    """Return a fresh trace of an environment's code, whatever values its leaves have."""
    return jax.make_jaxpr(lambda *inputs: _play(*inputs))(*_play_arguments(env))


def leaves_read(env: Environment) -> PyTree:
    """Return a tree like `env`, saying of each leaf whether anything that agents see reads it."""
    return inputs_read(_play, *_play_arguments(env))[0]


def _play(env: Environment, key: jax.Array, actions: jax.Array) -> PyTree:
    """Return all that an agent could ever learn of an environment."""
    reset_key, step_key = jax.random.split(key)
    state, obs = env.reset(reset_key)
    steps = actions, env.step_noise(step_key, actions.shape[:1])

    def step(state: PyTree, inputs: PyTree) -> PyTree:
        state, outcome = env.step(state, *inputs)
        return state, outcome[:4]

    return obs, jax.lax.scan(step, state, steps)[1], env.spec.action_space


def _play_arguments(env: Environment) -> tuple[Any, ...]:
    space = env.spec.action_space
    actions = jax.ShapeDtypeStruct((2, *space.shape), space.dtype)
    return shapes_of(env), jax.eval_shape(jax.random.key, 0), actions


def equations(program: Jaxpr | ClosedJaxpr) -> Iterator[JaxprEqn]:
    """Yield every operation of a program, at any depth."""
    for equation in program.eqns:
        yield equation
        for body in _subprograms(equation):
            yield from equations(body)


def _subprograms(equation: JaxprEqn) -> list[Jaxpr | ClosedJaxpr]:
    """Return the bodies of a loop, a branch or a call."""
    values = (value if isinstance(value, tuple) else [value] for value in equation.params.values())
    return [part for parts in values for part in parts if isinstance(part, Jaxpr | ClosedJaxpr)]


def count_work(program: Jaxpr | ClosedJaxpr) -> tuple[float, float]:
    """Return roughly how many operations a program runs, and how many bytes they write."""
    operations = written = 0.0
    for equation in program.eqns:
        name = equation.primitive.name
        inner = _subprograms(equation)
        if name.startswith("scatter") or name == "dynamic_update_slice":
            update = equation.invars[2 if name.startswith("scatter") else 1]  # Written in place.
            operations, written = operations + 1, written + count_bytes(update.aval)
        elif inner:
            trips = _ASSUMED_TRIPS if name == "while" else equation.params.get("length", 1)
            for count, size in map(count_work, inner):
                operations, written = operations + trips * count, written + trips * size
        else:
            results = [v.aval for v in equation.outvars if hasattr(v.aval, "shape")]
            operations, written = operations + 1, written + count_bytes(results)
    return operations, written
