"""Training a population: every seed at every point of a sweep."""

import contextlib
import dataclasses
import datetime
import inspect
import math
import os
import time
import warnings
from pathlib import Path
from typing import Any

from jaxrl.core import values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, notify
from jaxrl.core.protocols import Algorithm
from jaxrl.core.settings import Default
from jaxrl.core.tracing import usual_rules
from jaxrl.policies import Policy, storage
from jaxrl.population import groups, identity, machine, memory
from jaxrl.population.board import Board
from jaxrl.population.display import Display
from jaxrl.population.driver import Driver
from jaxrl.population.folder import EVENTS, Folder, folder_path
from jaxrl.population.hosts import Hosts
from jaxrl.population.identity import differences
from jaxrl.population.interrupts import Interrupted, StopRequest, deferred_signals
from jaxrl.population.job import Job
from jaxrl.population.result import Result
from jaxrl.population.stored import load
from jaxrl.population.sweep import SweepLike, label

_NO_EVENTS = "This run has already finished, and TensorBoard events are only written as one trains."


@usual_rules()
def run(
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    *,
    num_seeds: int = Default(1),
    seed: int = 0,
    sweep: SweepLike = None,
    out: str | os.PathLike[str] | None = None,
    eval_episodes: int = Default(32),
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
        # The first host alone has the folder, so its word on it counts.
        path = folder_path(hosts.ask_first(lambda: out if out is None else str(folder_path(out))))
        folder = (
            Folder(path, values.flag("overwrite", overwrite)) if path and not hosts.index else None
        )
        stored = hosts.ask_first(lambda: folder.record() if folder else None)
        job = Job.create(algo, env, total_steps, *what, *how, stored)
        _check_agreement(job, hosts)
        board = (
            Board(path, job.sweep, job.shape[-1], hosts)
            if hosts.ask_first(lambda: job.tensorboard)
            else None
        )

        stop = StopRequest()
        if path:
            storage.check_storable(job.policy)
            job.check_same_run(path)
            if folder:
                _explain_upgrade(job, path)
            if hosts.ask_first(lambda: folder is not None and folder.is_finished):
                if board and not (path / EVENTS).exists():
                    warnings.warn(_NO_EVENTS, stacklevel=3)
                return _shared(_finished(folder, job) if folder else None, job, hosts)
            if folder:
                stack.enter_context(folder)
                if folder.record() != stored or folder.is_finished:
                    raise JaxrlError(f"Another process has just written {path}. Try again.")
            stop = stack.enter_context(deferred_signals())
        title = f"{job.config['algorithm']} on {env.name}"
        display = stack.enter_context(Display(title, job.steps, progress and hosts.index == 0))
        driver = Driver(job.groups, hosts, display, board, folder, job.checkpoint_seconds, stop)
        result = _train(job, driver, 3 * hosts.count * bool(path), began)
        if folder:
            result = _saved(result, folder)
        # A signal may come too late to save any work, but the caller must still stop.
        if (signal := max(hosts.gather(stop.signal))) and not result.save_error:
            raise Interrupted(f"Stopped, with the whole result saved in {path}.", signal)
        return result


def check(*arguments: Any, stored: dict[str, Any] | None = None, **options: Any) -> Job:
    """Return the job of a call to `run`, or raise for its mistakes, without touching anything."""
    call = inspect.signature(run).bind(*arguments, **options)
    call.apply_defaults()
    given: Any = call.arguments | {"stored": stored}
    job = Job.create(**{name: given[name] for name in inspect.signature(Job.create).parameters})
    if job.tensorboard:
        Board.check(job.sweep)
    return job


def _check_agreement(job: Job, hosts: Hosts) -> None:
    for host, record in enumerate(hosts.gather(job.record)):
        if changed := differences(record, job.record):
            raise JaxrlError(f"Host {host} was given a run that differs in {', '.join(changed)}.")


def _explain_upgrade(job: Job, path: Path) -> None:
    if job.kept:
        notify(f"The run in {path} keeps {label(job.kept)}, from before those defaults changed.")
    has_users_code = list(job.provenance["code"]["parts"]) != [identity.OWN_CODE]
    if job.stored and job.stored["format"] == 1 and has_users_code:
        notify(
            f"The run in {path} is from jaxrl 0.1, whose hash of your code cannot be checked. "
            "Its settings and arrays are the same."
        )


def _finished(folder: Folder, job: Job) -> Result:
    folder.checkpoints.clear()  # Left if the process was killed just as it finished.
    result = load(folder.path, job.networks)
    notify(f"Loaded the finished run in {folder.path}, from {result.date}. Nothing was trained.")
    return result


def _saved(result: Result, folder: Folder) -> Result:
    """A result that cannot be written is still the caller's."""
    try:
        folder.save(result)
    except JaxrlError as error:
        warnings.warn(
            f"{error} The result is not stored. Keep it with result.save(FOLDER).", stacklevel=4
        )
        return dataclasses.replace(result, save_error=str(error))
    return result


def _shared(stored: Any, job: Job, hosts: Hosts) -> Result:
    """Return the first host's stored result, on every host."""
    fields = hosts.ask_first(lambda: vars(stored) | {"out": None})
    return stored or Result(**storage.from_bytes(storage.to_bytes(fields), job.networks))


def _train(job: Job, driver: Driver, copies: int, began: float) -> Result:
    """Compile and train each unfinished group in turn. All are checked against memory first."""
    hosts, folder = driver.hosts, driver.folder
    room = memory.Room.measure(job.max_memory, len(job.groups))
    scoring = job.config["eval_episodes"], job.config["eval_greedy"]
    planners = [memory.Planner(g.loop, g.tickets, room, copies, scoring) for g in job.groups]
    results = sum(planner.result_bytes for planner in planners)
    for planner in planners:
        planner.check(results)
    if folder:
        folder.check_room(results + 50 * math.prod(job.shape) + 100_000)  # With the JSON files.
    position = driver.restore(job.networks)
    for turn, planner in enumerate(planners[len(position.groups) :]):
        driver.display.show_status("compiling")
        plan = _agreed_plan(planner, position.width, hosts)
        position.compile_seconds += time.perf_counter() - began
        if turn == 0 and (signal := max(hosts.gather(driver.stop.signal))):
            replacing = hosts.ask_first(lambda: folder is not None and folder.overwrite)
            raise Interrupted("Stopped before training.", signal, still_to_replace=replacing)
        if turn == 0 and folder:
            folder.begin(job.record)
        driver.train_next_group(plan)
        began = time.perf_counter()
    names = hosts.gather(machine.device_name())
    return Result(
        config=job.config,
        provenance=job.provenance,
        finished=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        **groups.merge(job.groups, position.groups, job.shape),
        device=f"{len(names)} hosts: " * (len(names) > 1) + "; ".join(dict.fromkeys(names)),
        compile_seconds=position.compile_seconds,
        train_seconds=position.train_seconds,
        eval_seconds=position.eval_seconds,
        out=folder.path if folder else None,
    )


def _agreed_plan(planner: memory.Planner, begun: int, hosts: Hosts) -> memory.Plan:
    """Return this host's plan, with tiles that suit every host and any that have `begun`."""
    lanes = sum(hosts.gather(machine.count_lanes()))
    plan = planner.plan(begun or min(hosts.gather(planner.best_width(lanes))), begun)
    narrowest = min(hosts.gather(plan.width))
    return plan if narrowest == plan.width else planner.plan(narrowest, begun)
