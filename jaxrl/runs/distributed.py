"""A run on several hosts. The first runs it as it would alone, and the others lend it hardware."""

import contextlib
from collections.abc import Callable

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.core.types import Keywords
from jaxrl.execution import cluster
from jaxrl.execution.executor import Executor
from jaxrl.execution.hosts import Hosts
from jaxrl.execution.interrupts import StopRequest, deferred_signals
from jaxrl.policies import storage
from jaxrl.runs.identity import Record, differences
from jaxrl.runs.job import Job
from jaxrl.runs.options import RunOptions
from jaxrl.runs.result import Result


def run_on_hosts(
    hosts: Hosts,
    run: Callable[..., Result],
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    keywords: Keywords,
) -> Result:
    """Return, on every host, what `run` gives on the first with a `Cluster` as its executor."""
    job: Job
    executor: Executor
    result: Result

    def make_cluster(first_job: Job, stop: StopRequest) -> cluster.Cluster:
        nonlocal job, executor
        job, executor = first_job, Executor(first_job.workload(hosts.count), stop)
        for host, record in enumerate(hosts.call("join", job.stored, job.options.out is not None)):
            if changed := ", ".join(differences(record, job.record)):
                raise JaxrlError(f"Host {host} was given a run that differs in {changed}.")
        return cluster.Cluster(hosts)

    def join(stored: Record | None, has_folder: bool) -> Record:
        """Build the job on a host that has no folder, from the record in the first one's."""
        nonlocal job, executor
        if hosts.index:
            options, stop = RunOptions(**keywords), StopRequest()
            options = options.replace(out="." if has_folder else None)
            job = Job.create(algo, env, total_steps, options, stored)
            executor = Executor(job.workload(hosts.count), stop)
            if has_folder:
                signals.enter_context(deferred_signals(stop))
        return job.record

    def lead() -> Keywords:
        nonlocal result
        result = run(algo, env, total_steps, keywords, make_cluster)
        return vars(result) | {"out": None}

    with contextlib.ExitStack() as signals:
        fields = hosts.lead(lead, {"join": join, **cluster.commands(hosts, lambda: executor)})
    if hosts.index == 0:
        return result
    # A user's network cannot be sent, so this host's own is put back into the policies.
    return Result(**storage.from_bytes(storage.to_bytes(fields), job.networks))
