"""Under `vmap` on a CPU, updating a few agents at a time.

A rollout is many tiny operations, which want many agents at once. An update is large ones, which
are quickest while their arrays stay in cache.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr

from jaxrl.core.tracing import count_work, equations
from jaxrl.core.trees import count_bytes
from jaxrl.core.types import PyTree
from jaxrl.ops.loops import platform

T = TypeVar("T")

_NAME = "in_groups"
_GROUP_BYTES = 20_000  # That a group's operations write, on average.
_WIDEST = 10  # An update that suits wider groups than this gains nothing from them.
_WORK_OVER_COPYING = 200  # Each group's inputs and results are copied, so a replay rules it out.


def in_groups(function: Callable[..., T], *args: PyTree) -> T:
    """Return `function(*args)`. Under `vmap`, it may be a loop over groups of agents."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    leaves = [*program.consts, *jax.tree.leaves(args)]
    operations, written = count_work(program)
    best = max(round(_GROUP_BYTES * operations / max(written, 1)), 1)

    def plain(*leaves: PyTree) -> PyTree:
        constants = len(program.consts)
        return jax.core.eval_jaxpr(program.jaxpr, leaves[:constants], *leaves[constants:])

    pays = best <= _WIDEST and written > _WORK_OVER_COPYING * count_bytes(shapes)
    results = (_grouped(jax.jit(plain), best) if pays and platform() == "cpu" else plain)(*leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def has_groups(program: Jaxpr) -> bool:
    """Return whether `in_groups` would loop somewhere in a program, were that vmapped."""
    return any(equation.params.get("name") == _NAME for equation in equations(program))


def _grouped(plain: Callable[..., PyTree], best: int) -> Callable[..., PyTree]:
    mapped = custom_vmap(plain)

    @mapped.def_vmap
    def _(agents: int, batched: list[bool], *leaves: PyTree) -> tuple[PyTree, list[bool]]:
        width = min(range(best, best // 2, -1), key=lambda width: -agents % width)
        together = jax.vmap(plain, [0 if own else None for own in batched])
        if agents < 2 * best:
            results = together(*leaves)
            return results, [True] * len(results)

        def group(first: jax.Array) -> PyTree:
            rows = jnp.minimum(first + jnp.arange(width), agents - 1)
            return together(
                *(x[rows] if own else x for x, own in zip(leaves, batched, strict=True))
            )

        results = jax.lax.map(group, jnp.arange(0, agents, width))
        return [jax.lax.collapse(x, 0, 2)[:agents] for x in results], [True] * len(results)

    differentiable = jax.custom_jvp(mapped)  # `custom_vmap` has no reverse mode.
    differentiable.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))

    def named(*leaves: PyTree) -> PyTree:
        return differentiable(*leaves)

    named.__name__ = _NAME
    return jax.jit(named)
