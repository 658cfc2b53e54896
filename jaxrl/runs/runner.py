"""Training a population: every seed at every point of a sweep."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, notify
from jaxrl.core.protocols import Algorithm
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import Keywords, PyTree
from jaxrl.execution.cluster import Cluster
from jaxrl.execution.executor import Executor
from jaxrl.execution.interrupts import Interrupted, StopRequest, deferred_signals
from jaxrl.policies import storage
from jaxrl.runs import distributed, extension, identity
from jaxrl.runs.driver import Driver
from jaxrl.runs.job import Job
from jaxrl.runs.observers.observer import Observer
from jaxrl.runs.observers.progress_bar import ProgressBar
from jaxrl.runs.observers.tensorboard import TensorBoardLogger
from jaxrl.runs.options import RunOptions, hosts_of
from jaxrl.runs.result import Result, load
from jaxrl.runs.storage.folder import EVENTS, Folder
from jaxrl.simulators.pool import pool
from jaxrl.training.points import label

_NO_EVENTS = "This run has already finished, and TensorBoard events are only written as one trains."


@usual_rules()
def run(algo: Algorithm, env: Environment, total_steps: int, **options: PyTree) -> Result:
    """Return `num_seeds` trained and evaluated agents for each point of `sweep`.

    The keywords are the fields of `RunOptions`. `sweep` maps fields of the algorithm, and `env.`
    parameters, to lists of values, or is a list of points. All points share the same seeds. With
    `out`, the run is checkpointed and stored in that folder: repeating the call resumes it, or
    returns its result. With `hosts` from `connect`, every host makes the same call.

    >>> import jaxrl
    >>> algo, env = jaxrl.QLearning(), jaxrl.make("Maze", layout="S..G")
    >>> run(algo, env, 1000, num_seeds=2, sweep={"gamma": [0.9, 1]}).returns.tolist()
    [[-3.0, -3.0], [-3.0, -3.0]]
    """
    hosts, arguments = hosts_of(options), (algo, env, total_steps, options)
    if hosts.count > 1:
        return distributed.run_on_hosts(hosts, _run, *arguments)
    return _run(*arguments, lambda job, stop: Executor(job.workload(), stop))


def _run(
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    keywords: Keywords,
    make_executor: Callable[[Job, StopRequest], Executor | Cluster],
) -> Result:
    began, options, stop = time.perf_counter(), RunOptions(**keywords), StopRequest()
    if options.extend and options.overwrite and options.folder:
        Folder(options.folder, overwrite=False).abandon_extension()
        options = options.replace(overwrite=False)
    folder = folder_for(options, total_steps)
    stored = folder.record() if folder else None
    if options.extend and not stored:
        where = f"{folder.path} holds none" if folder else "out is not given"
        raise JaxrlError(f"extend adds to the finished run in out, and {where}.")
    job = Job.create(algo, env, total_steps, options, stored)
    executor = make_executor(job, stop)
    observers: list[Observer] = [TensorBoardLogger(job)] if options.tensorboard else []

    with contextlib.ExitStack() as stack:
        if folder:
            storage.check_storable(job.policy)
            job.check_same_run(folder.path)
            _explain_upgrade(job, folder.path)
            if folder.is_finished and not job.extends:
                return _finished(folder, job)
            stack.enter_context(folder)
            if folder.record() != stored or (folder.is_finished and not job.extends):
                raise JaxrlError(f"Another process has just written {folder.path}. Try again.")
            stack.enter_context(deferred_signals(stop))
        if job.groups[0].loop.has_simulators:
            stack.enter_context(pool.watching())
        observers.append(stack.enter_context(ProgressBar(job)))
        result = Driver(job, executor, observers, folder, began).train()
        if folder:
            result = _saved(result, folder)
            # A signal may come too late to save any work, but the caller must still stop.
            if (signal := executor.stop_signal()) and not result.save_error:
                raise Interrupted(f"Stopped, with the whole result saved in {folder.path}.", signal)
        return result


def folder_for(options: RunOptions, total_steps: int) -> Folder | None:
    """Return the run's folder. A call that has since been extended gets that of its own result."""
    if options.folder is None:
        return None
    folder = Folder(options.folder, options.overwrite)
    if not (stored := folder.record()):
        return folder
    asked = {"total_steps": total_steps, "num_seeds": options.num_seeds}
    counts = extension.counts_meant(stored, asked, options.extend)
    return Folder(folder.finished_run(counts) or folder.path, overwrite=False)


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
    if job.options.tensorboard and not (folder.path / EVENTS).exists():
        warnings.warn(_NO_EVENTS, stacklevel=5)
    folder.checkpoints.clear()  # Some are left if the process was killed just as it finished.
    result = load(folder.path, job.networks)
    notify(f"Loaded the finished run in {folder.path}, from {result.date}. Nothing was trained.")
    return result.ranked_by(job.options.rank_by) if "rank_by" in job.options.chosen else result


def _saved(result: Result, folder: Folder) -> Result:
    """Return the result, with a `save_error` if it could not be written."""
    try:
        folder.save(result.to_files())
    except JaxrlError as error:
        warnings.warn(
            f"{error} The result is not stored. Keep it with result.save(FOLDER).", stacklevel=5
        )
        return dataclasses.replace(result, save_error=str(error))
    return result
