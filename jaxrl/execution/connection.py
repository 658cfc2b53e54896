"""Joining other hosts. Nothing else in jaxrl opens a connection."""

import ipaddress
import os
import re
import socket

import jax

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.execution.coordinator import Coordinator, detect
from jaxrl.execution.hosts import Hosts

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
        _joined.append(Hosts(Coordinator()))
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
    # JAX then reports a lost host, where it would otherwise abort all the others.
    jax.config.update("jax_enable_recoverability", True)
    # Detection may ask a cloud's metadata server, so it is off unless it is needed.
    try:
        if None in (address, count, index):
            address = address or os.environ.get("JAX_COORDINATOR_ADDRESS")
            address, count, index, gpus = detect(address, count, index)
        else:
            gpus = _own_gpu()
        jax.distributed.initialize(
            address,
            count,
            index,
            local_device_ids=gpus if _may_choose_gpu() else None,
            cluster_detection_method="deactivate",
            coordinator_bind_address=_bind_address(address) if address and index == 0 else address,
            heartbeat_timeout_seconds=round(timeout),
        )
    except JaxrlError:
        raise
    except ValueError as error:
        raise JaxrlError(
            f"No scheduler was found ({error}) Give the coordinator, the number of processes and "
            "this process's id."
        ) from error
    except RuntimeError as error:
        raise JaxrlError(f"Cannot join the other hosts: {error}") from error


def _own_gpu() -> list[int] | None:
    """Return the GPU of this process's rank on its machine, under Slurm or Open MPI."""
    ranks = (os.environ.get(name) for name in ("OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"))
    rank = next(filter(None, ranks), None)
    return [int(rank)] if rank else None


def _may_choose_gpu() -> bool:
    """Return false if the user has chosen, or the scheduler shows the process only its own."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",")
    return "," in visible and "JAX_LOCAL_DEVICE_IDS" not in os.environ


def _bind_address(address: str) -> str:
    """Return where the coordinator listens. JAX's own choice is every interface."""
    if chosen := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return chosen
    host = address.rpartition(":")[0]
    if host == socket.gethostname() and host != "localhost" and _is_loopback(host):
        raise JaxrlError(
            f"On this machine {host} is a loopback address, where no other host can reach it. "
            "Give the coordinator as an IP address."
        )
    return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(socket.gethostbyname(host)).is_loopback
    except OSError:
        return False
