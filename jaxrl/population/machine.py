"""What this machine offers, and how to compile for it."""

from pathlib import Path
from typing import Any

import jax
import psutil


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def count_workers() -> int:
    """Return how many tiles run at once: one a core, within any affinity mask or quota."""
    import loky

    return loky.cpu_count() if on_cpu() else 1


def device_name() -> str:
    if on_cpu():
        cores = count_workers()
        return f"CPU, {cores} core{'s' * (cores > 1)}"
    return jax.local_devices()[0].device_kind


def process_memory() -> int:
    """Return what this process holds of the memory that agents live in."""
    if on_cpu():
        return psutil.Process().memory_info().rss
    return _device_memory()["bytes_in_use"]


def free_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return how much more this process can take, within any container's limit."""
    if not on_cpu():
        return _device_memory()["bytes_limit"] - process_memory()
    files = cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"  # Versions 2 and 1.
    limits = [file.read_text().strip() for file in files if file.is_file()]
    rooms = [int(limit) - process_memory() for limit in limits if limit.isdigit()]
    return min([psutil.virtual_memory().available, *rooms])


def _device_memory() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats()


def compiler_options() -> dict[str, Any]:
    """Return XLA's options for a tile. They apply to that one program, not to the process."""
    if not on_cpu():
        return {}
    return {
        # Half the compile time, at no cost in speed.
        "xla_backend_optimization_level": 1,
        # Cores are already busy with whole tiles. Splitting one further only adds hand-overs.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_cpu_prefer_vector_width": 512,
        # YNNPACK is the fastest at matrix products, but slow to set up for a small reduction.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    }
