"""What this machine offers, and how to compile for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.core.types import Keywords, PyTree
from jaxrl.ops.loops import platform

Devices = tuple[jax.Device, ...]

_GPU_OPTIONS = {
    # Hosts compile apart, so none may wait for the others to share the tuning of kernels.
    "xla_gpu_shard_autotuning": False,
    # Small kernels that do not depend on each other run side by side.
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


def devices() -> Devices:
    """Return every local device, or only the one that `jax.default_device` has chosen."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (chosen,) if isinstance(chosen, jax.Device) else tuple(jax.local_devices(backend=chosen))


def on_cpu() -> bool:
    return platform() == "cpu"


def count_cores() -> int:
    """Return the cores that this process may use, within any affinity mask or quota."""
    import loky

    return loky.cpu_count()


def count_workers() -> int:
    """Return how many tiles each device works on at once. A CPU's devices share its cores."""
    return -(-count_cores() // len(devices())) if on_cpu() else 1


def concurrency() -> int:
    """Return how many tiles this machine works on at once."""
    return count_workers() * len(devices())


def fills_cores(tiles: int) -> bool:
    """Return whether this many tiles leave fewer than two cores for each."""
    return 2 * tiles > count_cores()


def device_name() -> str:
    count = len(devices())
    if not on_cpu():
        kind = devices()[0].device_kind
        return f"{count} × {kind}" if count > 1 else kind
    name = "CPU, 1 core" if count_cores() == 1 else f"CPU, {count_cores()} cores"
    return f"{name} as {count} devices" if count > 1 else name


def process_memory() -> int:
    return psutil.Process().memory_info().rss


def free_memory(
    cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Return how much more of the host's memory this process can take.

    A container, Slurm or systemd may set a limit on the process's cgroup, or on any above it.
    """
    lines = membership.read_text().splitlines() if membership.is_file() else []
    groups = [
        Path(line.split(":", 2)[2].lstrip("/"))
        for line in lines
        if "::" in line or "memory" in line.split(":")[1]
    ]
    levels = {level for group in (Path(), *groups) for level in (group, *group.parents)}
    rooms = [psutil.virtual_memory().available]
    for folder in (root / level for root in (cgroup, cgroup / "memory") for level in levels):
        # The last name of each kind is that of version 1.
        if limits := _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes"):
            used = _numbers(folder, "memory.current", "memory.usage_in_bytes")
            rooms.append(
                min(limits) - (used[0] - _reclaimable(folder) if used else process_memory())
            )
    return min(rooms)


def _numbers(folder: Path, *names: str) -> list[int]:
    texts = ((folder / name).read_text().strip() for name in names if (folder / name).is_file())
    return [int(text) for text in texts if text.isdigit()]


def _reclaimable(folder: Path) -> int:
    """Return the cached files that a cgroup would drop before it ran out."""
    lines = (
        (folder / "memory.stat").read_text().splitlines()
        if (folder / "memory.stat").is_file()
        else []
    )
    stats = dict(map(str.split, lines))
    return int(stats.get("total_inactive_file", stats.get("inactive_file", 0)))


def accelerator_memory() -> tuple[int, int]:
    """Return the bytes free and the bytes used on the fullest accelerator.

    One that reports nothing, as with unified memory, is taken to share the host's.
    """
    stats = [device.memory_stats() or {} for device in devices()]
    used = [own.get("bytes_in_use", 0) for own in stats]
    limits = [own.get("bytes_limit") or free_memory() for own in stats]
    return min((limit - taken, taken) for limit, taken in zip(limits, used, strict=True))


def sharding(devices: Devices, split: bool) -> NamedSharding | None:
    """Return how to split an array's first axis over devices, or to copy it to each."""
    if len(devices) == 1:
        return None
    spec = PartitionSpec("tiles") if split else PartitionSpec()
    return NamedSharding(Mesh(devices, ("tiles",)), spec)  # type: ignore[arg-type]


def shard(row: PyTree, devices: Devices) -> PyTree:
    """Return a row's arrays, split over devices. For one device, NumPy arrays will do."""
    return jax.device_put(row, tiled) if (tiled := sharding(devices, True)) else row


def jit_over_devices(
    function: Callable[..., PyTree],
    split: list[bool],
    devices: Devices,
    cores_busy: bool,
    **jit: Any,
) -> Any:
    """Return a tile's function, jitted to work on a tile on each device in one call.

    `split` says which arguments are cut into tiles. Devices never exchange anything.
    """
    if tiled := sharding(devices, True):
        inputs: PyTree = tuple(sharding(devices, cut) for cut in split)
        specs = tuple(each.spec for each in inputs)
        function = jax.shard_map(
            function, mesh=tiled.mesh, in_specs=specs, out_specs=tiled.spec, check_vma=False
        )
        jit |= {"in_shardings": inputs, "out_shardings": tiled}
    return jax.jit(function, compiler_options=compiler_options(cores_busy), **jit)


def compiler_options(cores_busy: bool) -> Keywords:
    """Return XLA's options for a tile. They apply to that one program, not to the process."""
    if not on_cpu():
        return _GPU_OPTIONS if platform() == "gpu" else {}
    return {
        # Half the compile time, at no cost in speed.
        "xla_backend_optimization_level": 1,
        # Where tiles keep the cores busy, splitting one further only adds hand-overs.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner" if cores_busy else "",
        "xla_cpu_enable_concurrency_optimized_scheduler": not cores_busy,
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_cpu_prefer_vector_width": 512,
        # YNNPACK is the fastest at matrix products, but slow to set up for a small reduction.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    }
