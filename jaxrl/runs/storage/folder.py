"""The run folder while a run is in it: who may write there, and what is replaced."""

import contextlib
import datetime
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

import filelock

from jaxrl.core.errors import JaxrlError, notify
from jaxrl.core.fingerprints import data_digest
from jaxrl.core.types import Keywords
from jaxrl.execution.memory import show_bytes
from jaxrl.execution.waves import Arrays
from jaxrl.policies import storage
from jaxrl.runs.identity import Record
from jaxrl.runs.storage import files as stored
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.files import CONFIG, METRICS, POLICIES, SUMMARY

EVENTS, EVENT_SUFFIX = "tensorboard", ".jaxrl"

_OWN = CONFIG, METRICS, POLICIES, SUMMARY
_LOCK, _REPLACED = ".jaxrl.lock", "replaced-"
# What file browsers, shells and schedulers leave in a folder that is otherwise empty.
_CLUTTER = re.compile(
    rf"\..*|thumbs\.db|desktop\.ini|lost\+found|{_REPLACED}\d.*|.*\.(log|out|err)"
    r"|(.*[-_.])?(logs?|out|output|stdout|stderr)([-_.].*)?\.txt|log|logs|stdout|stderr",
    re.IGNORECASE,
)
# How the start of a report, an animation, a table, a model or a plot shows that a run made it.
_MADE_FROM_A_RUN = re.compile(
    rb'data-generator="jaxrl"|Made by jaxrl|^run,algorithm,env,|\x12\x05jaxrl|{"jaxrl":|Matplotlib'
)


class Folder:
    """Within `with`, this process alone may write the folder. Nothing changes until `begin`."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._lock = filelock.FileLock(path / _LOCK, blocking=False)

    def __enter__(self) -> Self:
        self.record()  # Before the lock, whose file must not land in a foreign folder.
        try:
            self._created = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise JaxrlError(
                f"Another process is writing {self.path}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise self._unusable(error) from error
        return self

    def __exit__(self, *_: object) -> None:
        if not (self.path / CONFIG).exists():  # The run never began, so it leaves nothing.
            (self.path / _LOCK).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for path in self._created:
                    path.rmdir()
        self._lock.release()

    @property
    def is_finished(self) -> bool:
        return not self.overwrite and (self.path / SUMMARY).exists()

    def record(self) -> Record | None:
        """Return the record of the run to resume, if any. Raise if something else is here."""
        try:
            files = sorted(self.path.iterdir()) if self.path.exists() else []
        except OSError as error:
            raise self._unusable(error) from error
        if not (files := [file for file in files if not _is_clutter(file)]):
            return None
        record = stored.read_record(self.path)
        if not (self.path / METRICS).exists() and "jaxrl" not in str(record.get("versions")):
            raise JaxrlError(
                f"{self.path} holds {files[0].name}, and is not a jaxrl run folder. "
                "Choose another folder."
            )
        if isinstance(record, stored.Incomplete) and not self.overwrite:
            raise JaxrlError(f"{record.reason} Restore it, or choose another folder.")
        return None if self.overwrite else record

    def restore(self) -> Arrays | None:
        """Return the newest checkpoint of this run, if it has one."""
        return None if self.overwrite else self.checkpoints.restore()

    def check_room(self, needed: int) -> None:
        if (free := shutil.disk_usage(self.path).free) < needed:
            raise JaxrlError(
                f"No space for the result in {self.path}: it needs {show_bytes(needed)}, and that "
                f"disk has {show_bytes(free)} free."
            )

    def begin(self, record: Record) -> None:
        """Make the folder this run's. Only files that jaxrl wrote are ever deleted."""
        for file in self.path.iterdir():
            if any(fnmatch(file.name, f".{own}.*.partial") for own in _OWN):
                file.unlink()
        before = self.record()
        if self.overwrite:
            self._clear(record["digests"].get("initial_policy"))
        if before is None or any(before[name] != record[name] for name in ("format", "versions")):
            stored.write_record(self.path, record)

    def save(self, result: Keywords) -> None:
        self.checkpoints.remove_older()
        stored.write(self.path, result)
        self.checkpoints.clear()

    @classmethod
    def discard(cls, path: Path, start: str | None) -> None:
        """Delete any run that is there. `start` is the digest of a policy that is still needed."""
        if (path / CONFIG).exists():
            with cls(path, overwrite=True) as folder:
                folder._clear(start)
                (path / CONFIG).unlink()
            for empty in (path / EVENTS, path):
                with contextlib.suppress(OSError):
                    empty.rmdir()

    def _clear(self, start: str | None) -> None:
        inside = (f for f in self.path.rglob("*") if f.parent != self.path or f.name not in _OWN)
        set_aside(self.path, inside, start)
        # In this order, a kill at any point leaves the old run whole or plainly unfinished.
        for name in (SUMMARY, METRICS, POLICIES):
            (self.path / name).unlink(missing_ok=True)
        self.checkpoints.clear()
        for file in self.path.glob(f"{EVENTS}/*/*{EVENT_SUFFIX}"):
            file.unlink()
            with contextlib.suppress(OSError):  # It holds something else too.
                file.parent.rmdir()

    def _unusable(self, error: OSError) -> JaxrlError:
        return JaxrlError(f"Cannot use {self.path} as a run folder: {error.strerror}.")


def set_aside(folder: Path, files: Iterable[Path], start: str | None = None) -> None:
    """Move those files that were made from a run which is being replaced, lest they look current.

    One may be the only copy of a policy. That which the new run starts from stays where it is.
    """
    old = [file for file in files if _is_from_a_run(folder, file) and not _holds(file, start)]
    if not old:
        return
    try:
        stamp = f"{_REPLACED}{datetime.datetime.now():%Y%m%d-%H%M%S}-"
        aside = Path(tempfile.mkdtemp(prefix=stamp, dir=folder))
        shutil.copymode(folder, aside)
        for file in old:
            os.renames(file, aside / file.relative_to(folder))
    except OSError as error:
        raise JaxrlError(f"Cannot move {error.filename} aside: {error.strerror}.") from error
    names = ", ".join(sorted(file.name for file in old)[:5]) + (", …" if old[5:] else "")
    notify(f"Moved {names}, from the run that is replaced, to {folder / aside.name}.")


def _is_from_a_run(folder: Path, file: Path) -> bool:
    top = file.relative_to(folder).parts[0]
    if top.startswith(_REPLACED) or top in ("checkpoints", EVENTS) or not file.is_file():
        return False
    if file.parent != folder and (file.parent / CONFIG).exists():  # Another run's.
        return False
    with contextlib.suppress(OSError), file.open("rb") as opened:
        head = opened.read(1024)
        is_picture = file.suffix.lower() in (".png", ".svg")
        found = _MADE_FROM_A_RUN.search(head)
        return found is not None and (found[0] != b"Matplotlib" or is_picture)
    return False


def _holds(file: Path, policy: str | None) -> bool:
    with contextlib.suppress(JaxrlError):
        return policy is not None and data_digest(storage.read(file)) == policy
    return False


def _is_clutter(file: Path) -> bool:
    """The command's own log counts, whatever it is called."""
    for stream in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(file.stat(), os.fstat(stream)):
                return True
    return bool(_CLUTTER.fullmatch(file.name))
