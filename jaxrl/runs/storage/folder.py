"""The run folder while a run is in it: who may write there, and what is replaced."""

import contextlib
import datetime
import itertools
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
from jaxrl.core.files import ends_of, write_atomically
from jaxrl.core.fingerprints import data_digest
from jaxrl.core.types import Keywords
from jaxrl.execution.memory import show_bytes
from jaxrl.execution.waves import Arrays
from jaxrl.policies import storage
from jaxrl.runs.identity import Record
from jaxrl.runs.storage import files as stored
from jaxrl.runs.storage import final_states
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.files import BEST_POLICIES, CONFIG, EARLIER, METRICS, POLICIES, SUMMARY

EVENTS, EVENT_SUFFIX = "tensorboard", ".jaxrl"

_RESULT = SUMMARY, METRICS, POLICIES, BEST_POLICIES  # In the order in which they are deleted.
_OWN = CONFIG, *_RESULT
_LOCK, _REPLACED = ".jaxrl.lock", "replaced-"
# What file browsers, shells and schedulers leave in a folder that is otherwise empty.
_CLUTTER = re.compile(
    rf"\..*|thumbs\.db|desktop\.ini|lost\+found|{_REPLACED}\d.*|.*\.(log|out|err)"
    r"|(.*[-_.])?(logs?|out|output|stdout|stderr)([-_.].*)?\.txt|log|logs|stdout|stderr",
    re.IGNORECASE,
)
# What shows that a report, an animation, a table, a model or a plot was made from a run.
_MADE_FROM_A_RUN = re.compile(
    rb'data-generator="jaxrl"|Made by jaxrl|^run,algorithm,env,|^figure,series,'
    rb'|\x12\x05jaxrl|{"jaxrl":|Matplotlib'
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
        return None if self.overwrite or self.is_finished else self.checkpoints.restore()

    def finished_run(self, counts: Keywords) -> Path | None:
        """Return the folder of the finished result with these steps and seeds, if there is one."""
        if ((earlier := stored.earlier_folder(self.path, counts)) / SUMMARY).exists():
            return earlier
        record = self.record() if self.is_finished else None
        return self.path if record and all(record[n] == counts[n] for n in counts) else None

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def check_room(self, needed: int) -> None:
        if (free := self.free_bytes) < needed:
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
        elif before and before["extended_from"] != record["extended_from"]:
            self._archive(stored.earlier_folder(self.path, before))
        changing = "format", "versions", "extended_from"
        if before is None or any(before[name] != record[name] for name in changing):
            stored.write_record(self.path, record)

    def abandon_extension(self) -> None:
        """Go back to the result that the run was last extended from. Raise if it has finished."""
        if (record := self.record()) is None:
            return
        if (self.path / SUMMARY).exists():
            raise JaxrlError("extend keeps a finished run and overwrite replaces it. Choose one.")
        for counts in record["extended_from"][-1:] if not self.finished_run(record) else ():
            if shorter := self.finished_run(counts):
                with self:
                    self.checkpoints.clear()
                    write_atomically(self.path / CONFIG, (shorter / CONFIG).read_bytes())

    def save(self, result: Keywords) -> None:
        self.checkpoints.remove_older()
        stored.write(self.path, result)
        self.checkpoints.clear()
        self._clear_states(but=f"{final_states.PREFIX}{result['config']['total_steps']}")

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

    def _archive(self, earlier: Path) -> None:
        """Move the result to a folder of its own. A kill at any point leaves one copy whole."""
        if not (earlier / SUMMARY).exists():
            for name in (CONFIG, *reversed(_RESULT)):
                if (self.path / name).exists():
                    write_atomically(earlier / name, (self.path / name).read_bytes())
        files = (f for f in self.path.rglob("*") if self.path / EARLIER not in f.parents)
        # A saved policy stays, as the call that resumes the run may name it.
        set_aside(self.path, (f for f in files if f.suffix != ".safetensors"), aside=earlier)
        self.checkpoints.clear()
        for name in _RESULT:
            (self.path / name).unlink(missing_ok=True)

    def _clear_states(self, but: str = "") -> None:
        for states in self.path.glob(f"{final_states.PREFIX}[0-9]*"):
            if states.name != but and states.is_dir():
                final_states.clear(states)

    def _clear(self, start: str | None) -> None:
        earlier = list(self.path.glob(f"{EARLIER}/*-steps-*-seeds"))
        for folder, name in itertools.product(earlier, (*_RESULT, CONFIG)):
            (folder / name).unlink(missing_ok=True)
        inside = (f for f in self.path.rglob("*") if f.parent != self.path or f.name not in _OWN)
        set_aside(self.path, inside, start)
        for empty in (*earlier, self.path / EARLIER):
            with contextlib.suppress(OSError):
                empty.rmdir()
        # In this order, a kill at any point leaves the old run whole or plainly unfinished.
        for name in _RESULT:
            (self.path / name).unlink(missing_ok=True)
        self.checkpoints.clear()
        self._clear_states()
        for file in self.path.glob(f"{EVENTS}/*/*{EVENT_SUFFIX}"):
            file.unlink()
            with contextlib.suppress(OSError):  # It holds something else too.
                file.parent.rmdir()

    def _unusable(self, error: OSError) -> JaxrlError:
        return JaxrlError(f"Cannot use {self.path} as a run folder: {error.strerror}.")


def set_aside(
    folder: Path, files: Iterable[Path], start: str | None = None, aside: Path | None = None
) -> None:
    """Move those files that were made from a run which is being replaced, lest they look current.

    One may be the only copy of a policy. That which the new run starts from stays where it is.
    They go to `aside`, or else to a new folder.
    """
    old = [file for file in files if _is_from_a_run(folder, file) and not _holds(file, start)]
    if not old:
        return
    try:
        if aside is None:
            stamp = f"{_REPLACED}{datetime.datetime.now():%Y%m%d-%H%M%S}-"
            aside = folder / Path(tempfile.mkdtemp(prefix=stamp, dir=folder)).name
            shutil.copymode(folder, aside)
        for file in old:
            os.renames(file, aside / file.relative_to(folder))
    except OSError as error:
        raise JaxrlError(f"Cannot move {error.filename} aside: {error.strerror}.") from error
    names = ", ".join(sorted(file.name for file in old)[:5]) + (", …" if old[5:] else "")
    notify(f"Moved {names}, made from the earlier result, to {aside}.")


def _is_from_a_run(folder: Path, file: Path) -> bool:
    top = file.relative_to(folder).parts[0]
    is_managed = re.fullmatch(rf"{_REPLACED}.*|checkpoints|{EVENTS}|{final_states.PREFIX}\d+", top)
    if is_managed or not file.is_file():
        return False
    if any((folder / inner / CONFIG).exists() for inner in file.relative_to(folder).parents[:-1]):
        return False  # It is another run's.
    with contextlib.suppress(OSError), file.open("rb") as opened:
        suffix = file.suffix.lower()
        found = _MADE_FROM_A_RUN.search(
            ends_of(opened) if suffix in (".mp4", ".pdf") else opened.read(1024)
        )
        return found is not None and (
            found[0] != b"Matplotlib" or suffix in (".png", ".svg", ".pdf")
        )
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
