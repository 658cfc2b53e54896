"""Training a population: every seed at every point of a sweep."""

import dataclasses
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm, Environment
from jaxrl.policies import storage
from jaxrl.population import folder, machine, programs
from jaxrl.population.config import describe
from jaxrl.population.display import Display
from jaxrl.population.programs import Ticket
from jaxrl.population.result import Result
from jaxrl.population.sweep import Sweep
from jaxrl.population.tiles import Tiling
from jaxrl.population.waves import Population
from jaxrl.training.evaluation import MAX_EPISODES
from jaxrl.training.loop import Loop

MAX_AGENTS = 10_000_000


def run(
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    *,
    num_seeds: int = 1,
    seed: int = 0,
    sweep: Mapping[str, Sequence[float]] | None = None,
    out: str | os.PathLike[str] | None = None,
    eval_episodes: int = 32,
    eval_greedy: bool = True,
    progress: bool = True,
) -> Result:
    """Return `num_seeds` trained and evaluated agents for each point of `sweep`.

    `sweep` maps floats of the algorithm, and `env.` parameters, to lists of values. All points
    share the same seeds. With `out`, the result is also stored in that folder, for `load`.
    """
    began = time.perf_counter()
    num_seeds = values.whole("num_seeds", num_seeds, 1, MAX_AGENTS)
    seed = values.whole("seed", seed, 0, 2**32 - 1)
    eval_episodes = values.whole("eval_episodes", eval_episodes, 1, MAX_EPISODES)
    eval_greedy = values.flag("eval_greedy", eval_greedy)
    loop = Loop.create(algo, env, total_steps)
    grid = Sweep.create(sweep, loop)
    shape = (*grid.shape, num_seeds)
    if (agents := math.prod(shape)) > MAX_AGENTS:
        raise JaxrlError(f"The run has {agents:,} agents. The limit is {MAX_AGENTS:,}.")
    config = describe(
        algo,
        env,
        total_steps=int(total_steps),
        num_seeds=num_seeds,
        seed=seed,
        sweep=grid.axes,
        eval_episodes=eval_episodes,
        eval_greedy=eval_greedy,
    )
    tickets = Ticket(np.full(agents, seed, np.uint32), *grid.columns(num_seeds))
    loop, first, block = jax.device_put(loop), trees.take(tickets, 0), np.uint32(0)
    state = programs.start.eval_shape(loop, first)
    program = programs.advance.trace(state, loop, first, block, block).jaxpr.jaxpr
    tiling = Tiling.plan(agents, program)
    path = None if out is None else Path(out).expanduser()
    if path is not None:
        storage.check_storable(jax.eval_shape(algo.policy, state.agent.state))
        folder.claim(path)

    title = f"{config['algorithm']} on {env.name}"
    with Display(title, agents * loop.schedule.total_steps, progress) as display:
        tile = trees.take(tickets, tiling.members(0))
        compiled = programs.compile_programs(loop, tile, eval_episodes, eval_greedy)
        compile_seconds = time.perf_counter() - began
        population = Population(loop, tickets, tiling, compiled, display)
        scored = population.train(trees.count_bytes(state))

    trained, returns = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), scored)
    result = Result(
        config=config,
        returns=returns,
        diverged_at=_diverged_at(trained),
        metrics=trained.metrics,
        steps=trained.steps,
        policies=trained.policy,
        solved_return=env.solved_return,
        device=machine.device_name(),
        compile_seconds=compile_seconds,
        train_seconds=population.train_seconds,
        eval_seconds=population.eval_seconds,
    )
    if path is not None:
        folder.save(result, path)
    return dataclasses.replace(result, out=path)


def _diverged_at(trained: Any) -> np.ndarray:
    schedule = trained.schedule
    iterations = np.minimum(trained.healthy_iterations.astype(np.int64) + 1, schedule.iterations)
    return np.where(trained.diverged, iterations * schedule.steps_per_iteration, -1)
