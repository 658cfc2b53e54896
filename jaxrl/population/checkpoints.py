"""Checkpoints: named arrays, written by Orbax, with a checksum."""

import contextlib
import re
import shutil
import warnings
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

Arrays = dict[str, np.ndarray]

# Orbax writes to a folder with this suffix, and renames it once it is whole.
_OURS = re.compile(r"checkpoint-(\d+)(\.orbax-checkpoint-tmp.*)?")


class Checkpoints:
    """The one before the newest is kept too, in case the newest turns out to be torn."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._last_good: Path | None = None

    def save(self, arrays: Arrays) -> str | None:
        """Write a checkpoint. If that fails, keep the last good one and return the reason."""
        number = max((number for number, _ in self._listing()), default=0) + 1
        new = self.path / f"checkpoint-{number}"
        try:
            self._remove(keep=[self._last_good])
            _orbax().save(new, arrays | {"checksum": np.asarray(_checksum(arrays), np.uint32)})
        except Exception as error:  # Orbax reports a full disk in several types.
            self._remove(keep=[self._last_good])
            return str(error).partition(" [")[0].partition("\n")[0]
        self._last_good = new
        return None

    def restore(self) -> Arrays | None:
        """Return the newest checkpoint that is whole, or None."""
        for _, path in sorted(self._listing(), reverse=True):
            if path.suffix:
                continue
            try:
                arrays = _orbax().restore(path)
                if arrays.pop("checksum") != _checksum(arrays):
                    raise ValueError("wrong checksum")
                self._last_good = path
                return arrays
            except Exception:  # Damage shows in many ways, and all have the same remedy.
                warnings.warn(
                    f"{path} is damaged, so training goes on from before it.", stacklevel=1
                )
        return None

    def clear(self) -> None:
        self._remove(keep=[])
        with contextlib.suppress(OSError):  # It is absent, or holds something of the user's.
            self.path.rmdir()

    def _listing(self) -> list[tuple[int, Path]]:
        found = ((_OURS.fullmatch(path.name), path) for path in self.path.glob("checkpoint-*"))
        return [(int(match[1]), path) for match, path in found if match]

    def _remove(self, keep: list[Path | None]) -> None:
        for _, path in self._listing():
            if path not in keep:
                # Renamed first, so that a kill cannot leave half of one under a valid name.
                with contextlib.suppress(OSError):
                    path = path.rename(path.with_suffix(".orbax-checkpoint-tmp-old"))
                shutil.rmtree(path, ignore_errors=True)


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
