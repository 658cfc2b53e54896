"""Calling simulators from a traced program. Under `vmap`, all copies go in one call."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive, get_opaque_trace_state
from jax.interpreters import mlir

from jaxrl.core.environment import Environment, layers
from jaxrl.core.tracing import in_this_context, usual_rules
from jaxrl.core.types import EnvState, PyTree
from jaxrl.simulators.pool import Watcher, pool
from jaxrl.simulators.processes import Blueprint

T = TypeVar("T")


class Handle(NamedTuple):
    """All the state that a program has of a simulator. Each call needs the last one's handle, and
    so calls stay in order.
    """

    id: Array  # Of the copy. It is negative once that is closed, or while it is to be left alone.
    tick: Array  # The steps of its episode so far.
    seed: Array  # Of that episode.

    def only(self, where: Array) -> "Handle":
        """Return a handle whose calls do nothing unless `where` holds."""
        return self._replace(id=jnp.where(where, self.id, -abs(self.id)))


def call(blueprint: Blueprint, code: str, method: str, handle: Handle, *words: Array) -> PyTree:
    """Return a copy's id, the parts of its observation, and its reward, endings and `info`.

    `code` is a hash of the simulator's source, so that a run's identity sees an edit.
    """

    def ask(requests: Array) -> list[Array]:
        return simulator_p.bind(requests, blueprint=blueprint, code=code, method=method)

    def skip(requests: Array) -> list[Array]:
        return [requests[:, 0], *map(jnp.zeros_like, _shapes(requests, blueprint=blueprint)[1:])]

    @custom_vmap
    def together(request: Array) -> list[Array]:
        requests = request.reshape(-1, request.shape[-1])
        if method in ("reset", "close"):  # Most steps end no episode.
            answers = jax.lax.cond((requests[:, 0] > 0).any(), ask, skip, requests)
        else:
            answers = ask(requests)
        return [x.reshape((*request.shape[:-1], *x.shape[1:])) for x in answers]

    @together.def_vmap
    def _(size: int, batched: list[bool], request: Array) -> tuple[list[Array], list[bool]]:
        answers = together(request)
        return answers, [True] * len(answers)

    return together(jnp.concatenate([jnp.stack(handle, -1), *words], -1))


# `jax.pure_callback` would turn its arguments into JAX arrays and back, which takes longer than
# many a simulator's step.
simulator_p = Primitive("simulator")
simulator_p.multiple_results = True


def _shapes(requests: Any, *, blueprint: Blueprint, **_: str) -> list[Any]:
    fields = [np.dtype("int32"), *(blueprint.record[name] for name in blueprint.record.names or ())]
    return [jax.core.ShapedArray((requests.shape[0], *x.shape), x.base) for x in fields]


def _on_host(requests: Any, *, blueprint: Blueprint, method: str, code: str) -> PyTree:
    ids, answer = pool.call(blueprint, method, np.asarray(requests))
    return ids.copy(), *(answer[name].copy() for name in answer.dtype.names)


def _lower(context: Any, requests: Any, **params: Any) -> Any:
    host, shapes = functools.partial(_on_host, **params), (context.avals_in, context.avals_out)
    return mlir.emit_python_callback(
        context, host, None, [requests], *shapes, has_side_effect=True
    )[0]


simulator_p.def_abstract_eval(_shapes)
simulator_p.def_impl(
    lambda requests, **params: list(map(jnp.asarray, _on_host(requests, **params)))
)
mlir.register_lowering(simulator_p, _lower, cacheable=False)


def simulator_of(env: Environment | None) -> Any:
    """Return the simulator inside any wrappers, or None for a task in JAX."""
    innermost = layers(env)[-1] if isinstance(env, Environment) else None
    return innermost if hasattr(innermost, "blueprint") else None


def handles_in(state: EnvState) -> list[Handle]:
    return [node for node in jax.tree.leaves(state, _is_handle) if _is_handle(node)]


def map_handles(function: Callable[[Handle], Handle], state: EnvState) -> EnvState:
    return jax.tree.map(lambda x: function(x) if _is_handle(x) else x, state, is_leaf=_is_handle)


def _is_handle(node: object) -> bool:
    return isinstance(node, Handle)


def after_closing(env: Environment, state: EnvState, result: T) -> T:
    """Return `result`, having closed any simulators in `state`."""
    closed = [simulator_of(env).close(handle).id for handle in handles_in(state)]
    return jax.lax.optimization_barrier((result, closed))[0] if closed else result


def watched(
    program: Callable[[], T], *envs: Environment | None, watcher: Watcher | None = None
) -> T:
    """Return a program's result, or raise the error of one of these environments' simulators."""
    if not any(map(simulator_of, envs)) or _is_transformed():
        return program()
    return interruptibly(program, watcher)


def _is_transformed() -> bool:
    """Return whether this is within `jit`, `vmap` or the like, which no other thread can join."""
    now = get_opaque_trace_state()
    with jax.core.eval_context():
        return now != get_opaque_trace_state()


def interruptibly(program: Callable[[], T], watcher: Watcher | None = None) -> T:
    """Run a program in another thread, as this one would not notice Ctrl-C while it was in XLA."""

    @usual_rules()
    def finished() -> T:
        return jax.block_until_ready(program())

    with ThreadPoolExecutor(1) as thread, pool.watching(watcher):
        return thread.submit(in_this_context(finished)).result()
