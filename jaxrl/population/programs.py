"""The compiled stages that a tile of agents goes through."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr

from jaxrl.core import trees
from jaxrl.core.tracing import KEPT_PROGRAMS
from jaxrl.population import machine, sweep
from jaxrl.training import Trained, evaluate
from jaxrl.training.loop import Loop, Progress


class Ticket(NamedTuple):
    """What tells one agent from another. Its random numbers depend on the first two alone."""

    seed: Any
    index: Any  # Among the seeds.
    point: dict[str, Any]  # Its swept values.

    def keys(self) -> Array:
        """Return the agent's training key and its evaluation key."""
        return jax.random.split(jax.random.fold_in(jax.random.key(self.seed), self.index))


class Scored(NamedTuple):
    trained: Trained
    mean_return: Array


class Programs(NamedTuple):
    """The stages below, each compiled for one row of tiles."""

    start: Any
    advance: Any
    score: Any


@jax.jit
def start(loop: Loop, ticket: Ticket) -> Progress:
    return sweep.apply(loop, ticket.point).start(ticket.keys()[0])


@jax.jit
def advance(progress: Progress, loop: Loop, ticket: Ticket, first: Array, stop: Array) -> Progress:
    return sweep.apply(loop, ticket.point).advance(progress, first, stop)


def outline(loop: Loop, ticket: Ticket) -> tuple[Progress, Jaxpr]:
    """Return the shapes of one agent's state, and the program that trains it."""
    state, block = start.eval_shape(loop, ticket), np.uint32(0)
    return state, advance.trace(state, loop, ticket, block, block).jaxpr.jaxpr


def score(progress: Progress, loop: Loop, ticket: Ticket, episodes: int, greedy: bool) -> Scored:
    loop = sweep.apply(loop, ticket.point)
    trained = loop.finish(progress)
    mean = evaluate(trained.policy, loop.env, ticket.keys()[1], episodes, greedy).returns.mean()
    diverged = trained.diverged | ~jnp.isfinite(mean)
    return Scored(trained.replace(diverged=diverged), jnp.where(diverged, jnp.nan, mean))


def compile_programs(
    loop: Loop, tickets: Ticket, devices: machine.Devices, episodes: int, greedy: bool
) -> Programs:
    """Return the stages, compiled for a row like `tickets`. A second call finds them cached."""
    kind = jax.tree.structure((loop, tickets)), len(tickets.index)
    starting, advancing, scoring = _tiled(devices, episodes, greedy, kind)
    tickets, firsts = trees.shapes_of((tickets, np.zeros(len(devices), np.uint32)))
    progress = starting.eval_shape(loop, tickets)
    calls = [
        (advancing, (progress, loop, tickets, firsts, np.uint32(0))),
        (starting, (loop, tickets)),
        (scoring, (progress, loop, tickets)),
    ]
    # Tracing holds Python's lock and compiling does not, so one can overlap the other.
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(stage.lower(*args).compile) for stage, args in calls]
    return Programs(futures[1].result(), futures[0].result(), futures[2].result())


@functools.lru_cache(KEPT_PROGRAMS)
def _tiled(devices: machine.Devices, episodes: int, greedy: bool, kind: Any) -> tuple[Any, ...]:
    def advancing(progress: Progress, loop: Loop, tickets: Ticket, firsts: Array, stop: Any) -> Any:
        # Each tile of a row goes on from its own block.
        tiled = jax.vmap(advance, (0, None, 0, None, None))
        return tiled(progress, loop, tickets, firsts[0], stop)

    scoring = functools.partial(score, episodes=episodes, greedy=greedy)
    return (
        machine.spread(jax.vmap(start, (None, 0)), [False, True], devices),
        machine.spread(advancing, [True, False, True, True, False], devices, donate_argnums=0),
        machine.spread(jax.vmap(scoring, (0, None, 0)), [True, False, True], devices),
    )
