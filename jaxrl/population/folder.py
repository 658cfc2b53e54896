"""The run folder: what it holds, and how it is written and read."""

import contextlib
import json
import math
import os
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_format, read_text, write_atomically
from jaxrl.policies import storage
from jaxrl.policies.policy import MissingPolicy
from jaxrl.population.checkpoints import Arrays, Checkpoints
from jaxrl.population.config import differences
from jaxrl.population.result import Result, Stack

FORMAT = 1
CONFIG, METRICS, POLICIES = "config.json", "metrics.safetensors", "policies.safetensors"
SUMMARY = "summary.json"  # Written last: a folder that has it is complete.
EVENTS, EVENT_SUFFIX = "tensorboard", ".jaxrl"

# In a config, these are not settings. Only some folders of format 1 have the last.
_HEADER = ("format", "versions", "tile_width")
_ADVICE = "Choose another folder, or replace that run with --overwrite (overwrite=True in Python)."
_LOCK = ".jaxrl.lock"
_PACKAGES = ("jaxrl", "jax", "flax", "optax", "gymnax")
_ARRAYS = ("returns", "diverged_at", "metrics", "steps")
_FACTS = ("solved_return", "device", "compile_seconds", "train_seconds", "eval_seconds")


def folder_path(out: Any) -> Path | None:
    if not isinstance(out, str | os.PathLike | None) or out == "":
        raise JaxrlError(f"out must be the path of a folder, not {out!r}.")
    return None if out is None else Path(out).expanduser()


class Folder:
    """A run folder that this process alone may write. Nothing in it changes until `begin`."""

    def __init__(self, path: Path, config: dict[str, Any], overwrite: bool) -> None:
        self.path, self.config, self.overwrite = path, config, overwrite
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._lock = filelock.FileLock(path / _LOCK, blocking=False)

    def __enter__(self) -> Self:
        try:
            self._created = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self._stored_config()  # Before the lock, whose file must not land in a foreign folder.
            self._lock.acquire()
        except filelock.Timeout:
            raise JaxrlError(
                f"Another process is writing {self.path}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise JaxrlError(
                f"Cannot use {self.path} as a run folder: {error.strerror}."
            ) from error
        return self

    def __exit__(self, *_: Any) -> None:
        if not (self.path / CONFIG).exists():  # The run never began, so it leaves nothing.
            (self.path / _LOCK).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for path in self._created:
                    path.rmdir()
        self._lock.release()

    def check_same_run(self, advice: str = _ADVICE) -> None:
        """Raise if the folder holds another run, and may not be overwritten."""
        stored = None if self.overwrite else self._stored_config()
        if stored and (changed := differences(_settings(self.path, stored), self.config)):
            found = ", ".join(changed)
            raise JaxrlError(f"{self.path} holds a run that differs in {found}. {advice}")

    def finished(self, networks: list[Any]) -> Result | None:
        """Return the stored result of this very run, if there is one. Raise for another run's."""
        self.check_same_run()
        if self.overwrite or not (self.path / SUMMARY).exists():
            return None
        self.checkpoints.clear()  # Left if the process was killed just as it finished.
        return load(self.path, networks)

    def restore(self) -> Arrays | None:
        """Return the newest checkpoint of this run, if it has one."""
        return None if self.overwrite else self.checkpoints.restore()

    def begin(self) -> None:
        """Make the folder this run's. Only files that jaxrl wrote are ever deleted."""
        for file in self.path.iterdir():
            if _is_partial(file.name):
                file.unlink()
        if self.overwrite:
            self._clear()
        if self.overwrite or not (self.path / CONFIG).exists():
            versions = {name: metadata.version(name) for name in _PACKAGES}
            _write_json(self.path / CONFIG, {"format": FORMAT, "versions": versions, **self.config})

    def save(self, result: Result) -> None:
        storage.write(self.path / METRICS, {name: getattr(result, name) for name in _ARRAYS})
        storage.write(self.path / POLICIES, result.stacks if result.stacks[1:] else result.policies)
        summary = {name: getattr(result, name) for name in _FACTS}
        summary["steps_per_agent"] = np.asarray(result.steps_per_agent).tolist()
        returns = np.where(np.isnan(result.returns), np.array(None), result.returns).tolist()
        _write_json(self.path / SUMMARY, summary | {"returns": returns})
        self.checkpoints.clear()

    def _clear(self) -> None:
        # In this order, a kill at any point leaves the old run whole or plainly unfinished.
        for name in (SUMMARY, METRICS, POLICIES):
            (self.path / name).unlink(missing_ok=True)
        self.checkpoints.clear()
        for file in self.path.glob(f"{EVENTS}/*/*{EVENT_SUFFIX}"):
            file.unlink()
            with contextlib.suppress(OSError):  # It holds something else too.
                file.parent.rmdir()

    @classmethod
    def discard(cls, path: Path) -> None:
        """Delete the files of any run that is there."""
        if (path / CONFIG).exists():
            with cls(path, {}, overwrite=True) as folder:
                folder._clear()
                (path / CONFIG).unlink()
            for empty in (path / EVENTS, path):
                with contextlib.suppress(OSError):
                    empty.rmdir()

    def _stored_config(self) -> dict[str, Any] | None:
        """Return the config of the run that is here, or None if nothing is. Raise for all else."""
        names = sorted(
            p.name for p in self.path.iterdir() if p.name != _LOCK and not _is_partial(p.name)
        )
        if not names:
            return None
        with contextlib.suppress(ValueError, KeyError, TypeError):
            stored = json.loads(read_text(self.path / CONFIG))
            if "jaxrl" in stored["versions"] and "format" in stored:
                return stored
        raise JaxrlError(
            f"{self.path} holds {names[0]}, and is not a jaxrl run folder. Choose another folder."
        )


def _is_partial(name: str) -> bool:
    return any(fnmatch(name, f".{own}.*.partial") for own in (CONFIG, METRICS, POLICIES, SUMMARY))


def load(path: str | os.PathLike[str], network: Any = None) -> Result:
    """Return the result that `run` stored in a folder. Loading runs no code from it.

    Policies that were trained with your own `network` need it again. The rest of a result does not.
    """
    out = Path(path).expanduser()
    if not (out / CONFIG).is_file():
        inside = sorted(out.glob(f"*/{CONFIG}")) or sorted(out.glob(f"*/*/{CONFIG}"))
        hint = f" It holds runs, such as {inside[0].parent}." if inside else ""
        raise JaxrlError(f"{out} is not a run folder: it has no {CONFIG}.{hint}")
    try:
        config = _settings(out, json.loads(read_text(out / CONFIG)))
        if not (out / SUMMARY).exists():
            raise JaxrlError(f"The run in {out} has not finished. Repeat it to carry it on.")
        summary = json.loads((out / SUMMARY).read_bytes())
        facts = {name: summary[name] for name in _FACTS}
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise JaxrlError(f"{out} is damaged, or is not a run folder ({error}).") from error
    arrays = storage.read(out / METRICS)
    try:
        stacks = storage.read(out / POLICIES, network)
    except storage.UnknownClass as error:  # Returns and curves are of use without the policies.
        stacks = MissingPolicy(None, str(error))  # type: ignore[arg-type]
    if not isinstance(stacks, list):  # One stack, shaped like the returns.
        shape = arrays["returns"].shape
        stacks = [Stack.create(np.arange(math.prod(shape[:-1])), stacks, shape)]
    return Result(config=config, stacks=stacks, out=out, **arrays, **facts)


def _settings(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    check_format(path, stored["format"], FORMAT)
    return {name: value for name, value in stored.items() if name not in _HEADER}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
