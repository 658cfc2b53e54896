"""Joining other hosts. Nothing else in jaxrl opens a connection."""

import ipaddress
import re

import jax

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.population.hosts import Cluster, Hosts

_joined: list[Hosts] = []


def connect(
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: float = 30,
) -> Hosts:
    """Join the other processes of a job, and return what `run(hosts=...)` takes.

    Call it before any other use of JAX. `coordinator` is `HOST:PORT` of process 0. What is left out
    comes from the scheduler, such as Slurm. A host that is silent for `timeout` seconds is lost.
    """
    timeout = values.scalar("timeout", timeout, 2, 86_400)
    if not jax.distributed.is_initialized():
        _initialize(coordinator, num_processes, process_id, timeout)
    # Starting the backend waits for every host, so it is done before any can meet a mistake.
    jax.local_devices()
    if not _joined:
        _joined.append(Cluster(timeout))
    return _joined[0]


def _initialize(address: str | None, count: int | None, index: int | None, timeout: float) -> None:
    if address is not None:
        if not re.fullmatch(r"\S+:\d{1,5}", str(address)):
            raise JaxrlError(f"The coordinator must be HOST:PORT, not {address!r}.")
        values.whole("The coordinator's port", int(address.rpartition(":")[2]), 1, 65_535)
    count = None if count is None else values.whole("num_processes", count, 1, 100_000)
    index = None if index is None else values.whole("process_id", index, 0, (count or 1e5) - 1)
    # No collective is used, so none needs to listen. SIGTERM stays the runner's to handle.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            address,
            count,
            index,
            # Detection may ask a cloud's metadata server, so it is off unless it is needed.
            cluster_detection_method=None if None in (address, count, index) else "deactivate",
            coordinator_bind_address=address if address and _is_loopback(address) else None,
            # Later than ours, as JAX answers a silent host by aborting.
            heartbeat_timeout_seconds=int(100 + 2 * timeout),
        )
    except ValueError as error:
        raise JaxrlError(
            f"No scheduler was found ({error}) Give the coordinator, the number of processes and "
            "this process's id."
        ) from error
    except RuntimeError as error:
        raise JaxrlError(f"Cannot join the other hosts: {error}") from error


def _is_loopback(address: str) -> bool:
    """JAX listens on every interface, which a job on one machine has no use for."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
