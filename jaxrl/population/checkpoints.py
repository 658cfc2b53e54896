"""Checkpoints: named arrays, written by Orbax, with checksums."""

import contextlib
import json
import logging
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.files import write_atomically

Arrays = dict[str, np.ndarray]

# Orbax writes to a folder with this suffix, and renames it once it is whole.
_OURS = re.compile(r"checkpoint-(\d+)(\.orbax-checkpoint-tmp.*)?")
# Each file's checksum. It tells damage from any other reason for which Orbax fails.
_MANIFEST = "files.json"


class Checkpoints:
    """The one before the newest is kept too, in case the newest turns out to be torn."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._last_good = 0

    def save(self, arrays: Arrays) -> str | None:
        """Write a checkpoint. If that fails, keep the last good one and return the reason."""
        number = max((number for number, _ in self._listing()), default=0) + 1
        new, good = self.path / f"checkpoint-{number}", self._last_good
        try:
            self.remove_older()
            self.path.mkdir(parents=True, exist_ok=True)
            with _plainly_named(new) as alias, _without_orbax_log():
                _orbax().save(
                    alias, arrays | {"checksum": np.asarray(_checksum(arrays), np.uint32)}
                )
            write_atomically(new / _MANIFEST, json.dumps(_file_checksums(new)).encode())
            _read(new)
        except Exception as error:  # Orbax reports a full disk in several types.
            self._remove(lambda n: n == number)
            cause = str(error).partition(" [")[0].partition("\n")[0]
            return "no space left" if "No space left" in str(error) else cause
        self._remove(lambda n: n not in (good, number))
        self._last_good = number
        return None

    def restore(self) -> Arrays | None:
        """Return the newest checkpoint that is whole, or None. Raise if one cannot be read."""
        for number, path in sorted(self._listing(), reverse=True):
            if path.suffix:
                continue
            try:
                arrays = _read(path)
            except Exception as error:
                if not _is_damaged(path, error):
                    raise JaxrlError(
                        f"Cannot read {path}: {brief(error)} It shows no damage, and is kept."
                    ) from error
                warnings.warn(
                    f"{path} is damaged, so training goes on from before it.", stacklevel=1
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

    def _listing(self) -> list[tuple[int, Path]]:
        found = ((_OURS.fullmatch(path.name), path) for path in self.path.glob("checkpoint-*"))
        return [(int(match[1]), path) for match, path in found if match]

    def _remove(self, unwanted: Callable[[int], bool]) -> None:
        for number, path in self._listing():
            if unwanted(number) or path.suffix:
                # Renamed first, so that a kill cannot leave half of one under a valid name.
                with contextlib.suppress(OSError):
                    path = path.rename(path.with_suffix(".orbax-checkpoint-tmp-old"))
                shutil.rmtree(path, ignore_errors=True)


def _read(path: Path) -> Arrays:
    with _plainly_named(path) as alias:
        arrays = _orbax().restore(alias)
    if arrays.pop("checksum") != _checksum(arrays):
        raise ValueError("wrong checksum")
    return arrays


def _is_damaged(path: Path, error: Exception) -> bool:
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
def _plainly_named(path: Path) -> Iterator[Path]:
    """Orbax takes a path for a pattern and for a URL, so one that is not plain goes by a link."""
    if re.fullmatch(r"([A-Z]:)?[\w/\\ .,=+~-]*", str(path), re.ASCII) and "orbax" not in str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "run").symlink_to(path.parent, target_is_directory=True)
        yield Path(scratch, "run", path.name)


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
    def checksum(file: Path) -> int:
        with file.open("rb") as opened:
            total = 0
            while chunk := opened.read(1 << 24):
                total = zlib.crc32(chunk, total)
        return total

    files = (file for file in path.rglob("*") if file.is_file() and file.name != _MANIFEST)
    # A file browser may add hidden files of its own.
    return {f.relative_to(path).as_posix(): checksum(f) for f in files if f.name[0] != "."}


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, checksum)
    return checksum


def _orbax() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and most runs never need it.

    # This process writes alone, even where jax.distributed joins it to others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
