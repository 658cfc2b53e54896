"""Checkpoints: named arrays, which Orbax writes and numbers, with checksums of our own.

Orbax copies what it writes and reads, so a large array has a NumPy file to itself.
"""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxrl.core.errors import Damaged, JaxrlError, brief
from jaxrl.core.files import write_atomically
from jaxrl.execution.large_arrays import is_large
from jaxrl.execution.waves import Arrays

if TYPE_CHECKING:  # Orbax is slow to import, and most runs never need it.
    import orbax.checkpoint as ocp

# Each file's checksum. It tells damage from any other reason for which Orbax fails.
_MANIFEST = "files.json"
_ITEM = "default"  # The folder of a checkpoint's arrays. Formats 1 and 2 have them one level up.
_LARGE = "large"  # The folder of those files. Orbax has each one's checksum, as large.NAME.
_STAGED = "checkpoint-large.partial"


class Checkpoints:
    """The last one that was read back is kept beside the newest, in case that is damaged later."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._last_good = 0

    def save(self, arrays: Arrays) -> str | None:
        """Write a checkpoint. If that fails, keep the last good one and return the reason."""
        import orbax.checkpoint as ocp

        try:
            self.remove_older()
            self.path.mkdir(parents=True, exist_ok=True)
            small = _stage_large(arrays, self.path / _STAGED)
            with self._manager() as manager:
                number = (manager.latest_step() or 0) + 1
                checksum = np.asarray(_checksum(small), np.uint32)
                manager.save(number, args=ocp.args.PyTreeSave(small | {"checksum": checksum}))
            new = self.path / _Names().build_name(number)
            if (self.path / _STAGED).exists():
                (self.path / _STAGED).rename(new / _LARGE)
            write_atomically(new / _MANIFEST, json.dumps(_file_checksums(new)).encode())
            self._read(number)
        except Exception as error:  # Orbax reports a full disk in several types.
            self._remove(lambda number: number > self._last_good)
            cause = str(error).partition(" [")[0].partition("\n")[0]
            return "no space left" if "No space left" in str(error) else cause
        self._remove(lambda other: other not in (self._last_good, number))
        self._last_good = number
        return None

    def restore(self) -> Arrays | None:
        """Return the newest checkpoint that is whole, or None. Raise if one cannot be read."""
        for number, path in sorted(_Names.folders(self.path).items(), reverse=True):
            try:
                arrays = _with_large(self._read(number), path / _LARGE)
            except Exception as error:
                if not _is_damaged(path, error):
                    raise JaxrlError(
                        f"Cannot read {path}: {brief(error)} It shows no damage, and is kept."
                    ) from error
                warnings.warn(
                    f"{path} is damaged, so training resumes from before it.", stacklevel=1
                )
            else:
                self._last_good = number
                return arrays
        return None

    def remove_older(self) -> None:
        """Make room, by deleting those from before one that is known to be good."""
        self._remove(lambda number: number < self._last_good)

    def clear(self) -> None:
        self._remove(lambda _: True)
        with contextlib.suppress(OSError):  # It is absent, or holds something of the user's.
            self.path.rmdir()

    def _remove(self, unwanted: Callable[[int], bool]) -> None:
        # Orbax's own option for this starts a thread that outlives its manager, and races the next.
        for half_written in [
            *self.path.glob("checkpoint-*.orbax-checkpoint-tmp*"),
            self.path / _STAGED,
        ]:
            shutil.rmtree(half_written, ignore_errors=True)
        if any(self.path.glob("checkpoint-*")):
            with contextlib.suppress(OSError), self._manager() as manager:
                for number in filter(unwanted, manager.all_steps()):
                    manager.delete(number)

    def _read(self, number: int) -> Arrays:
        import orbax.checkpoint as ocp

        with _plainly_named(self.path) as root:
            folder = root / _Names().build_name(number)
            reader = ocp.Checkpointer(_handler(), multiprocessing_options=_this_process_alone())
            arrays = reader.restore(folder / _ITEM if (folder / _ITEM).exists() else folder)
        if arrays.pop("checksum") != _checksum(arrays):
            raise ValueError("wrong checksum")
        return arrays

    @contextlib.contextmanager
    def _manager(self) -> Iterator["ocp.CheckpointManager"]:
        import orbax.checkpoint as ocp

        with _without_orbax_log(), _plainly_named(self.path) as root:
            options = ocp.CheckpointManagerOptions(
                step_name_format=_Names(),
                create=False,
                enable_async_checkpointing=False,
                lightweight_initialize=True,  # Or it would open each, even a damaged one.
                save_root_metadata=False,
                multiprocessing_options=_this_process_alone(),
            )
            with ocp.CheckpointManager(root, options=options, item_handlers=_handler()) as manager:
                # It would ask JAX's preemption service, which is off: the run handles SIGTERM.
                manager.reached_preemption = lambda step: False
                yield manager


class _Names:
    """Orbax's `NameFormat` for folders named checkpoint-1, checkpoint-2 and so on."""

    @staticmethod
    def folders(root: Path) -> dict[int, Path]:
        paths = Path(root).glob("checkpoint-*")
        return {int(n): path for path in paths if (n := path.name.partition("-")[2]).isdecimal()}

    def build_name(self, step: int) -> str:
        return f"checkpoint-{step}"

    def find_all(self, base_path: Path) -> Iterator["ocp.step.Metadata"]:
        return (self.find_step(base_path, step) for step in self.folders(base_path))

    def find_step(self, base_path: Path, step: int) -> "ocp.step.Metadata":
        import orbax.checkpoint as ocp

        if step not in self.folders(base_path):
            raise ValueError(f"There is no checkpoint {step}.")
        return ocp.step.Metadata(step, base_path / self.build_name(step))


def _handler() -> "ocp.PyTreeCheckpointHandler":
    import orbax.checkpoint as ocp

    alone = _this_process_alone()
    return ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)


def _this_process_alone() -> "ocp.options.MultiprocessingOptions":
    """Orbax would otherwise wait for every host that `jax.distributed` has joined."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})


def _stage_large(arrays: Arrays, folder: Path) -> Arrays:
    """Write the large arrays in a folder. Return the others, and a checksum for each file."""
    small = {name: x for name, x in arrays.items() if not is_large(x)}
    for name in arrays.keys() - small.keys():
        folder.mkdir(exist_ok=True)
        with (file := folder / f"{name}.npy").open("wb") as opened:
            parts: Any = arrays[name] if isinstance(arrays[name], tuple) else [arrays[name]]
            shape = sum(map(len, parts)), *parts[0].shape[1:]
            header = dict(descr=parts[0].dtype.str, fortran_order=False, shape=shape)
            np.lib.format.write_array_header_1_0(opened, header)
            for part in parts:
                part.tofile(opened)
            opened.flush()
            os.fsync(opened.fileno())
        small[f"{_LARGE}.{name}"] = np.asarray(_file_checksum(file), np.uint32)
        if parts[0].dtype.kind == "V":  # Such as bfloat16, which the file cannot name.
            small[f"dtype.{name}"] = np.zeros(1, parts[0].dtype)
    return small


def _with_large(small: Arrays, folder: Path) -> Arrays:
    """Undo `_stage_large`. The files are mapped, not read into memory."""
    arrays = dict(small)
    for entry in (name for name in small if name.startswith(f"{_LARGE}.")):
        file = folder / f"{entry.removeprefix(f'{_LARGE}.')}.npy"
        if not file.is_file() or _file_checksum(file) != arrays.pop(entry):
            raise Damaged(f"{file} is missing or damaged.")
        mapped = np.load(file, mmap_mode="r", allow_pickle=False)
        arrays[file.stem] = mapped.view(arrays.pop(f"dtype.{file.stem}", mapped).dtype)
    return arrays


def _is_damaged(path: Path, error: Exception) -> bool:
    if isinstance(error, Damaged):
        return True
    try:
        if (path / _MANIFEST).exists():
            return json.loads((path / _MANIFEST).read_bytes()) != _file_checksums(path)
    except ValueError:
        return True
    except OSError:
        return False
    # Format 1 has no manifest. Orbax wraps what it cannot parse in a plain Exception.
    unparsed = (
        isinstance(error, ValueError | KeyError | FileNotFoundError) or type(error) is Exception
    )
    return unparsed and not re.search("PERMISSION_DENIED|RESOURCE_EXHAUSTED", str(error))


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Orbax reads a path as a glob pattern and as a URL, so an unusual one is given as a link."""
    is_plain = re.fullmatch(r"([A-Z]:)?[\w/\\ .,=+~-]*", str(folder), re.ASCII)
    if is_plain and "orbax" not in str(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "run").symlink_to(folder, target_is_directory=True)
        yield Path(scratch, "run")


@contextlib.contextmanager
def _without_orbax_log() -> Iterator[None]:
    """Each of its threads would print the traceback of an error that is also raised."""
    log, nothing = logging.getLogger("absl"), logging.Filter("no such logger")
    log.addFilter(nothing)
    try:
        yield
    finally:
        log.removeFilter(nothing)


def _file_checksums(path: Path) -> dict[str, int]:
    files = (file for file in path.rglob("*") if file.is_file() and file.name != _MANIFEST)
    # A file browser may add hidden files of its own.
    own = (file for file in files if file.name[0] != "." and file.parent != path / _LARGE)
    return {file.relative_to(path).as_posix(): _file_checksum(file) for file in own}


def _file_checksum(file: Path) -> int:
    with file.open("rb") as opened:
        total = 0
        while chunk := opened.read(1 << 20):
            total = zlib.crc32(chunk, total)
    return total


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, checksum)
    return checksum
