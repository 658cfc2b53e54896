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
from jaxrl.population.tiles import in_this_context, over_tile
from jaxrl.training import Trained, evaluate
from jaxrl.training.loop import Loop, Progress


class Ticket(NamedTuple):
    """What tells one agent from another. Its random numbers depend on the first two alone."""

    seed: Any
    index: Any  # Among the seeds.
    point: dict[str, Any]  # Its swept values.
    start: Any = None  # Its place among initial policies, if there are several.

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
    scratch: dict[str, int]  # The bytes that each needs while it runs.


@jax.jit
def start(loop: Loop, ticket: Ticket) -> Progress:
    if ticket.start is not None:
        loop = loop.replace(initial_policy=trees.take(loop.initial_policy, ticket.start))
    return sweep.apply(loop, ticket.point).start(ticket.keys()[0])


@jax.jit
def advance(progress: Progress, loop: Loop, ticket: Ticket, first: Array, stop: Array) -> Progress:
    return sweep.apply(loop, ticket.point).advance(progress, first, stop)


@functools.partial(jax.jit, static_argnames=("episodes", "greedy"))
def score(progress: Progress, loop: Loop, ticket: Ticket, episodes: int, greedy: bool) -> Scored:
    loop = sweep.apply(loop, ticket.point)
    trained = loop.finish(progress)
    mean = evaluate(trained.policy, loop.env, ticket.keys()[1], episodes, greedy).returns.mean()
    diverged = trained.diverged | ~jnp.isfinite(mean)
    return Scored(trained.replace(diverged=diverged), jnp.where(diverged, jnp.nan, mean))


class Outline(NamedTuple):
    """One agent's state as shapes, and the programs that start, train and score it."""

    state: Progress
    programs: tuple[Any, Any, Any]


def outline(loop: Loop, ticket: Ticket, episodes: int, greedy: bool) -> Outline:
    state, block = start.eval_shape(loop, ticket), np.uint32(0)
    stages = (
        start.trace(loop, ticket),
        advance.trace(state, loop, ticket, block, block),
        score.trace(state, loop, ticket, episodes=episodes, greedy=greedy),
    )
    return Outline(state, tuple(stage.jaxpr for stage in stages))  # type: ignore[arg-type]


def compile_programs(
    loop: Loop,
    tickets: Ticket,
    devices: machine.Devices,
    crowded: bool,
    episodes: int,
    greedy: bool,
) -> Programs:
    """Return the stages, compiled for a row like `tickets`. A second call finds them cached."""
    shapes, structure = jax.tree.flatten(trees.shapes_of((loop, tickets)))
    program = outline(loop, trees.take(tickets, 0), episodes, greedy).programs[1].jaxpr
    return _compiled(program, structure, tuple(shapes), devices, crowded, episodes, greedy)


@functools.lru_cache(KEPT_PROGRAMS)
def _compiled(
    program: Jaxpr,  # It is another object whenever JAX would trace afresh, as under a new setting.
    structure: Any,
    shapes: tuple[Any, ...],
    devices: machine.Devices,
    crowded: bool,
    episodes: int,
    greedy: bool,
) -> Programs:
    def advancing(progress: Progress, loop: Loop, tickets: Ticket, firsts: Array, stop: Any) -> Any:
        tiled = over_tile(advance, [True, False, True, False, False])
        return tiled(progress, loop, tickets, firsts[0], stop)  # Each tile is at its own block.

    def stage(function: Any, split: list[bool]) -> Any:
        return machine.spread(over_tile(function, split), split, devices, crowded)

    loop, tickets = structure.unflatten(shapes)
    firsts = jax.ShapeDtypeStruct((len(devices),), np.uint32)
    # Lowering holds Python's lock and compiling does not, so each stage compiles during the next.
    with ThreadPoolExecutor() as pool:
        starting = stage(start, [False, True]).lower(loop, tickets)
        jobs, progress = (
            {"start": pool.submit(in_this_context(starting.compile))},
            starting.out_info,
        )
        split = [True, False, True, True, False]
        onward = machine.spread(advancing, split, devices, crowded, donate_argnums=0)
        onward = onward.lower(progress, loop, tickets, firsts, np.uint32(0))
        jobs["advance"] = pool.submit(in_this_context(onward.compile))
        scoring = functools.partial(score, episodes=episodes, greedy=greedy)
        scoring = stage(scoring, [True, False, True]).lower(progress, loop, tickets)
        jobs["score"] = pool.submit(in_this_context(scoring.compile))
    stages = {name: job.result() for name, job in jobs.items()}
    scratch = {name: own.memory_analysis().temp_size_in_bytes for name, own in stages.items()}
    return Programs(**stages, scratch=scratch)
