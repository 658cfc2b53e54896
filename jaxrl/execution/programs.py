"""The compiled stages that a tile of agents goes through."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.stages import Compiled, Wrapped
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

from jaxrl.core import trees
from jaxrl.core.tracing import KEPT_PROGRAMS, in_this_context
from jaxrl.core.types import PyTree
from jaxrl.execution import machine
from jaxrl.execution.tiles import over_tile
from jaxrl.networks import sharding
from jaxrl.simulators.calls import simulator_of
from jaxrl.training import Trained, agent, points
from jaxrl.training.agent import Evaluations, Scoring
from jaxrl.training.loop import Loop, LoopState


class AgentConfig(NamedTuple):
    """What tells one agent from another. Its random numbers depend on the first two alone.

    Each field is one number, or an array with a number for each of several agents.
    """

    seed: PyTree
    index: PyTree  # Among the seeds.
    point: points.Point  # Its swept values.
    start: PyTree = None  # Its index among initial policies, if there are several.

    def keys(self) -> Array:
        """Return the agent's training key and its evaluation key."""
        return jax.random.split(jax.random.fold_in(jax.random.key(self.seed), self.index))


class Scored(NamedTuple):
    trained: Trained
    mean_return: Array
    info: dict[str, Array]  # The final evaluation's mean of each number in `info`.


class Programs(NamedTuple):
    """The stages below, each compiled for one row of tiles."""

    start: Compiled
    advance: Compiled
    score: Compiled
    scratch: dict[str, int]  # The bytes that each needs while it runs.
    in_place: bool  # Whether training uses up the state that it is given.
    evaluate: Compiled | None = None  # Only with `eval_every`.
    restart: Wrapped | None = None  # Only for a simulator. It is compiled if a run resumes.


@functools.partial(jax.jit, static_argnames="scoring")
def start(loop: Loop, config: AgentConfig, scoring: Scoring) -> LoopState:
    if config.start is not None:
        loop = loop.replace(initial_policy=trees.take(loop.initial_policy, config.start))
    return agent.begin(points.loop_at(loop, config.point), config.keys()[0], scoring)


@jax.jit
def advance(
    state: LoopState, loop: Loop, config: AgentConfig, first: Array, stop: Array
) -> LoopState:
    return points.loop_at(loop, config.point).advance(state, first, stop)


def restart(
    state: LoopState, loop: Loop, config: AgentConfig, block: Array, scoring: Scoring
) -> LoopState:
    return points.loop_at(loop, config.point).restart(state, block)


@functools.partial(jax.jit, static_argnames="scoring")
def evaluate(
    state: LoopState, loop: Loop, config: AgentConfig, index: Array, scoring: Scoring
) -> Evaluations:
    loop = points.loop_at(loop, config.point)
    return agent.add_evaluation(loop, state, config.keys()[1], index, scoring)


@functools.partial(jax.jit, static_argnames="scoring")
def score(state: LoopState, loop: Loop, config: AgentConfig, scoring: Scoring) -> Scored:
    loop, key = points.loop_at(loop, config.point), config.keys()[1]
    trained = agent.finish(loop, state, scoring)
    if scoring.every:
        best = agent.score_best(loop, state, jax.random.clone(key), scoring)
        trained = trained.replace(best_return=best)
    mean, info = agent.score(loop, trained.policy, key, scoring)
    diverged = trained.diverged | ~jnp.isfinite(mean)
    scores = jax.tree.map(lambda x: jnp.where(diverged, jnp.nan, x), (mean, info))
    return Scored(trained.replace(diverged=diverged), *scores)


class Traced(NamedTuple):
    """One agent's state and result as shapes, and the programs that start, train and score it."""

    state: LoopState
    scored: Scored
    programs: tuple[ClosedJaxpr, ...]


def trace(loop: Loop, config: AgentConfig, scoring: Scoring) -> Traced:
    state, block = start.eval_shape(loop, config, scoring=scoring), np.uint32(0)
    stages = (
        start.trace(loop, config, scoring=scoring),
        advance.trace(state, loop, config, block, block),
        score.trace(state, loop, config, scoring=scoring),
    )
    return Traced(state, stages[-1].out_info, tuple(stage.jaxpr for stage in stages))


def compile_programs(
    loop: Loop,
    configs: AgentConfig,
    devices: machine.Devices,
    cores_busy: bool,
    scoring: Scoring,
    in_place: bool,
) -> Programs:
    """Return the stages, compiled for a row like `configs`. A second call finds them cached."""
    shapes, structure = jax.tree.flatten(trees.shapes_of((loop, configs)))
    program = trace(loop, trees.take(configs, 0), scoring).programs[1].jaxpr
    return _compiled(program, structure, tuple(shapes), devices, cores_busy, scoring, in_place)


@functools.lru_cache(KEPT_PROGRAMS)
def _compiled(
    program: Jaxpr,  # Only a cache key, which changes whenever JAX traces afresh.
    structure: PyTreeDef,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
    devices: machine.Devices,
    cores_busy: bool,
    scoring: Scoring,
    in_place: bool,
) -> Programs:
    def advancing(
        state: LoopState, loop: Loop, configs: AgentConfig, firsts: Array, stop: ArrayLike
    ) -> PyTree:
        tiled = over_tile(advance, [True, False, True, False, False])
        return tiled(state, loop, configs, firsts[0], stop)  # Each tile is at its own block.

    def stage(function: Callable[..., PyTree], split: list[bool], **jit: PyTree) -> Wrapped:
        tiled = over_tile(functools.partial(function, scoring=scoring), split)
        return machine.jit_over_devices(tiled, split, devices, cores_busy, **jit | together)

    loop, configs = structure.unflatten(shapes)
    # Between calls, each of a data-parallel agent's devices holds its whole state.
    copied = loop.devices and sharding.layout(loop.devices)
    together = dict(in_shardings=copied, out_shardings=copied) if copied else {}
    firsts = jax.ShapeDtypeStruct((len(devices),), np.uint32)
    # Lowering holds Python's lock and compiling does not, so each stage compiles during the next.
    with ThreadPoolExecutor() as pool:
        starting = stage(start, [False, True]).lower(loop, configs)
        state, jobs = starting.out_info, {"start": pool.submit(in_this_context(starting.compile))}
        split, donated = [True, False, True, True, False], 0 if in_place else ()
        jitted = machine.jit_over_devices(
            advancing, split, devices, cores_busy, donate_argnums=donated, **together
        )
        lowered = jitted.lower(state, loop, configs, firsts, np.uint32(0))
        jobs["advance"] = pool.submit(in_this_context(lowered.compile))
        lowered = stage(score, [True, False, True]).lower(state, loop, configs)
        jobs["score"] = pool.submit(in_this_context(lowered.compile))
        if scoring.every:
            jitted = stage(evaluate, [True, False, True, False])
            lowered = jitted.lower(state, loop, configs, np.int32(0))
            jobs["evaluate"] = pool.submit(in_this_context(lowered.compile))
    stages: PyTree = {name: job.result() for name, job in jobs.items()}
    scratch = {name: own.memory_analysis().temp_size_in_bytes for name, own in stages.items()}
    if simulator_of(loop.env):
        stages["restart"] = stage(restart, [True, False, True, False], donate_argnums=donated)
    return Programs(**stages, scratch=scratch, in_place=in_place)
