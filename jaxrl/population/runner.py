"""Training a population: every seed at every point of a sweep."""

import contextlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm, Environment
from jaxrl.core.tracing import usual_rules
from jaxrl.policies import Policy, storage
from jaxrl.population import machine, memory, programs
from jaxrl.population.config import describe, digests
from jaxrl.population.display import Display
from jaxrl.population.folder import Folder
from jaxrl.population.interrupts import Interrupted, StopRequest, deferred_signals
from jaxrl.population.position import Position
from jaxrl.population.programs import Ticket
from jaxrl.population.result import Result
from jaxrl.population.sweep import Sweep
from jaxrl.population.tiles import Tiling
from jaxrl.population.waves import Population
from jaxrl.training.evaluation import MAX_EPISODES
from jaxrl.training.loop import Loop

MAX_AGENTS = 10_000_000


@usual_rules()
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
    eval_greedy: bool | None = None,
    initial_policy: Policy | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    max_memory: int | str | None = None,
    progress: bool = True,
) -> Result:
    """Return `num_seeds` trained and evaluated agents for each point of `sweep`.

    `sweep` maps floats of the algorithm, and `env.` parameters, to lists of values. All points
    share the same seeds. With `out`, the run is checkpointed and stored in that folder: repeating
    the call carries it on, or returns its result. `max_memory` is in bytes, or text such as "4GB".
    """
    began = time.perf_counter()
    num_seeds = values.whole("num_seeds", num_seeds, 1, MAX_AGENTS)
    seed = values.whole("seed", seed, 0, 2**32 - 1)
    episodes = values.whole("eval_episodes", eval_episodes, 1, MAX_EPISODES)
    overwrite = values.flag("overwrite", overwrite)
    cap = None if max_memory is None else memory.parse_bytes(max_memory)
    if checkpoint_seconds is not None:
        checkpoint_seconds = values.real("checkpoint_seconds", checkpoint_seconds, 0)
    if not isinstance(out, str | os.PathLike | None) or out == "":
        raise JaxrlError(f"out must be the path of a folder, not {out!r}.")
    loop = Loop.create(algo, env, total_steps, initial_policy)
    grid = Sweep.create(sweep, loop)
    shape = (*grid.shape, num_seeds)
    if (agents := math.prod(shape)) > MAX_AGENTS:
        raise JaxrlError(f"The run has {agents:,} agents. The limit is {MAX_AGENTS:,}.")
    tickets = Ticket(np.full(agents, seed, np.uint32), *grid.columns(num_seeds))
    first = trees.take(tickets, 0)
    supplied = digests(loop)
    # A user's class may have been edited since it was last compiled.
    loop = jax.device_put(loop.replace(edition=supplied.get("algorithm", "")))
    state, program = programs.outline(loop, first)
    policy = jax.eval_shape(loop.finish, state).policy
    greedy = (
        policy.greedy_by_default if eval_greedy is None else values.flag("eval_greedy", eval_greedy)
    )
    config = describe(
        algo,
        env,
        total_steps=int(total_steps),
        num_seeds=num_seeds,
        seed=seed,
        sweep=grid.axes,
        eval_episodes=episodes,
        eval_greedy=greedy,
        digests=supplied,
    )

    with contextlib.ExitStack() as stack:
        folder, stop = None, StopRequest()
        if out is not None:
            storage.check_storable(policy)
            folder = stack.enter_context(Folder(Path(out).expanduser(), config, overwrite))
            if stored := folder.finished():
                return stored
            stop = stack.enter_context(deferred_signals())
        title, steps = f"{config['algorithm']} on {env.name}", agents * loop.schedule.total_steps
        display = stack.enter_context(Display(title, steps, progress))

        def compile_for(width: int) -> programs.Programs:
            tile = trees.take(tickets, np.zeros(width, int))
            return programs.compile_programs(loop, tile, episodes, greedy)

        width = folder.stored_width() if folder else None
        width = width or Tiling.plan(agents, program, memory.widest_tile(state)).width
        room = memory.room_for_agents(cap)
        plan = memory.Planner(loop, first, agents, room, bool(folder)).plan(width, compile_for)
        compile_seconds = time.perf_counter() - began
        if stop.signal:
            raise Interrupted("Stopped before training.", stop.signal, begun=False)
        position = _open(folder, plan)
        position.compile_seconds += compile_seconds

        checkpoints = folder.checkpoints if folder else None
        population = Population(
            loop, tickets, plan, position, display, checkpoints, checkpoint_seconds, stop
        )
        trained, returns = jax.tree.map(
            lambda x: x.reshape(*shape, *x.shape[1:]), population.train()
        )
        result = Result(
            config=config,
            returns=returns,
            diverged_at=trained.diverged_at,
            metrics=trained.metrics,
            steps=trained.steps,
            policies=trained.policy,
            solved_return=grid.solved_return(env),
            device=machine.device_name(),
            compile_seconds=position.compile_seconds,
            train_seconds=position.train_seconds,
            eval_seconds=position.eval_seconds,
            out=folder.path if folder else None,
        )
        if folder:
            folder.save(result)
        if stop.signal:  # It came too late to save any work, but the caller must still stop.
            raise Interrupted(f"Stopped, with the whole result saved in {out}.", stop.signal)
        return result


def _open(folder: Folder | None, plan: memory.Plan) -> Position:
    """Return where training starts: at the folder's newest checkpoint, or at the beginning."""
    if folder is None:
        return Position(plan.width)
    folder.begin(plan.width)
    restored = folder.checkpoints.restore(
        lambda arrays: Position.unpack(arrays, plan.programs, plan.width, plan.tiles)
    )
    return restored or Position(plan.width)
