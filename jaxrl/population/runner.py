"""Training a population: every seed at every point of a sweep."""

import contextlib
import inspect
import os
import time
import warnings
from typing import Any

from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm, Environment
from jaxrl.core.tracing import usual_rules
from jaxrl.policies import Policy, storage
from jaxrl.population import groups, machine, memory
from jaxrl.population.board import Board
from jaxrl.population.config import differences
from jaxrl.population.display import Display
from jaxrl.population.driver import Driver
from jaxrl.population.folder import EVENTS, Folder, folder_path
from jaxrl.population.hosts import Hosts
from jaxrl.population.interrupts import Interrupted, StopRequest, deferred_signals
from jaxrl.population.job import Job
from jaxrl.population.result import Result
from jaxrl.population.sweep import SweepLike

_NO_EVENTS = "This run has already finished, and TensorBoard events are only written as one trains."


@usual_rules()
def run(
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    *,
    num_seeds: int = 1,
    seed: int = 0,
    sweep: SweepLike = None,
    out: str | os.PathLike[str] | None = None,
    eval_episodes: int = 32,
    eval_greedy: bool | None = None,
    initial_policy: Policy | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    max_memory: int | str | None = None,
    tensorboard: bool = False,
    hosts: Hosts | None = None,
    progress: bool = True,
) -> Result:
    """Return `num_seeds` trained and evaluated agents for each point of `sweep`.

    `sweep` maps fields of the algorithm, and `env.` parameters, to lists of values, or is a list of
    points. All points share the same seeds. With `out`, the run is checkpointed and stored in that
    folder: repeating the call carries it on, or returns its result. `max_memory` is in bytes, or
    text such as "4GB". With `hosts` from `connect`, every host makes the same call.
    """
    began, hosts = time.perf_counter(), hosts or Hosts()
    if not isinstance(hosts, Hosts):
        raise JaxrlError(f"hosts must be what jaxrl.connect returns, not {hosts!r}.")
    with hosts.together(), contextlib.ExitStack() as stack:
        what = num_seeds, seed, sweep, eval_episodes, eval_greedy, initial_policy
        how = overwrite, checkpoint_seconds, max_memory, tensorboard
        job = Job.create(algo, env, total_steps, *what, *how)
        _check_agreement(job, hosts)
        # The first host alone has the folder, so its word on it counts.
        path = folder_path(hosts.ask_first(lambda: out if out is None else str(folder_path(out))))
        board = None
        if hosts.ask_first(lambda: job.tensorboard):
            board = stack.enter_context(Board(path, job.sweep, job.shape[-1], hosts))

        folder, stop = None, StopRequest()
        if path:
            storage.check_storable(job.policy)
            if hosts.index == 0:
                folder = stack.enter_context(Folder(path, job.config, job.overwrite))
            stored = folder.finished(job.networks) if folder else None
            if hosts.ask_first(lambda: stored is not None):
                if board and not (path / EVENTS).exists():
                    warnings.warn(_NO_EVENTS, stacklevel=3)
                return _shared(stored, job, hosts)
            stop = stack.enter_context(deferred_signals())
        title = f"{job.config['algorithm']} on {env.name}"
        display = stack.enter_context(Display(title, job.steps, progress and hosts.index == 0))
        driver = Driver(job.groups, hosts, display, board, folder, job.checkpoint_seconds, stop)
        result = _train(job, driver, 2 * hosts.count * bool(path), began)
        if folder:
            folder.save(result)
        # A signal may come too late to save any work, but the caller must still stop.
        if signal := max(hosts.gather(stop.signal)):
            raise Interrupted(f"Stopped, with the whole result saved in {path}.", signal)
        return result


def check(*arguments: Any, **options: Any) -> Job:
    """Return the job of a call to `run`, or raise for its mistakes, without touching anything."""
    call = inspect.signature(run).bind(*arguments, **options)
    call.apply_defaults()
    job = Job.create(**{n: call.arguments[n] for n in inspect.signature(Job.create).parameters})
    if job.tensorboard:
        Board.check(job.sweep)
    return job


def _check_agreement(job: Job, hosts: Hosts) -> None:
    for host, config in enumerate(hosts.gather(job.config)):
        if changed := differences(config, job.config):
            raise JaxrlError(f"Host {host} was given a run that differs in {', '.join(changed)}.")


def _shared(stored: Any, job: Job, hosts: Hosts) -> Result:
    """Return the first host's stored result, on every host."""
    fields = hosts.ask_first(lambda: vars(stored) | {"out": None})
    return stored or Result(**storage.from_bytes(storage.to_bytes(fields), job.networks))


def _train(job: Job, driver: Driver, copies: int, began: float) -> Result:
    """Compile and train each unfinished group in turn. All are checked against memory first."""
    hosts, folder, room = driver.hosts, driver.folder, memory.Room.measure(job.max_memory)
    planners = [memory.Planner(group.loop, group.tickets, room, copies) for group in job.groups]
    position = driver.restore(job.networks)
    for turn, planner in enumerate(planners[len(position.groups) :]):
        driver.display.show_status("compiling")
        planner.room = memory.Room.measure(job.max_memory) if turn else room
        plan = _agreed_plan(planner, position.width, job, hosts)
        position.compile_seconds += time.perf_counter() - began
        if turn == 0 and (signal := max(hosts.gather(driver.stop.signal))):
            replacing = hosts.ask_first(lambda: folder is not None and folder.overwrite)
            raise Interrupted("Stopped before training.", signal, still_to_replace=replacing)
        if turn == 0 and folder:
            folder.begin()
        driver.train_next_group(plan)
        began = time.perf_counter()
    names = hosts.gather(machine.device_name())
    return Result(
        config=job.config,
        **groups.merge(job.groups, position.groups, job.shape),
        device=f"{len(names)} hosts: " * (len(names) > 1) + "; ".join(dict.fromkeys(names)),
        compile_seconds=position.compile_seconds,
        train_seconds=position.train_seconds,
        eval_seconds=position.eval_seconds,
        out=folder.path if folder else None,
    )


def _agreed_plan(planner: memory.Planner, width: int, job: Job, hosts: Hosts) -> memory.Plan:
    """Return this host's plan, with tiles that suit every host. A resumed group keeps its own."""
    lanes = sum(hosts.gather(machine.count_lanes()))
    width = width or min(hosts.gather(planner.best_width(lanes)))
    scoring = job.config["eval_episodes"], job.config["eval_greedy"]
    plan = planner.plan(width, *scoring)
    narrowest = min(hosts.gather(plan.width))
    return plan if narrowest == plan.width else planner.plan(narrowest, *scoring)
