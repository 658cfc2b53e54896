"""The run folder: what it holds, and how it is written and read."""

import json
import os
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_format, read_text, write_atomically
from jaxrl.policies import storage
from jaxrl.population.result import Result

FORMAT = 1
CONFIG, METRICS, POLICIES = "config.json", "metrics.safetensors", "policies.safetensors"
SUMMARY = "summary.json"  # Written last: a folder that has it is complete.

_ARRAYS = ("returns", "diverged_at", "metrics", "steps")
_FACTS = ("solved_return", "device", "compile_seconds", "train_seconds", "eval_seconds")


def claim(out: Path) -> None:
    """Create the folder, or raise if it holds anything."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        entries = sorted(entry.name for entry in out.iterdir())
    except OSError as error:
        raise JaxrlError(f"Cannot use {out} as a run folder: {error.strerror}.") from error
    if entries:
        raise JaxrlError(f"{out} is not empty: it holds {entries[0]}. Choose another folder.")


def save(result: Result, out: Path) -> None:
    versions = {
        name: metadata.version(name) for name in ("jaxrl", "jax", "flax", "optax", "gymnax")
    }
    _write_json(out / CONFIG, {"format": FORMAT, "versions": versions, **result.config})
    storage.write(out / METRICS, {name: getattr(result, name) for name in _ARRAYS})
    storage.write(out / POLICIES, result.policies)
    summary = {name: getattr(result, name) for name in ("steps_per_agent", *_FACTS)}
    returns = np.where(np.isnan(result.returns), np.array(None), result.returns).tolist()
    _write_json(out / SUMMARY, summary | {"returns": returns})


def load(path: str | os.PathLike[str]) -> Result:
    """Return the result that `run` stored in a folder. Loading runs no code from it."""
    out = Path(path).expanduser()
    if not (out / CONFIG).is_file():
        raise JaxrlError(f"{out} is not a run folder: it has no {CONFIG}.")
    try:
        config = json.loads(read_text(out / CONFIG))
        check_format(out, config.pop("format"), FORMAT)
        del config["versions"]
        summary = json.loads(read_text(out / SUMMARY))
        facts = {name: summary[name] for name in _FACTS}
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise JaxrlError(f"{out} is damaged, or is not a run folder ({error}).") from error
    arrays, policies = storage.read(out / METRICS), storage.read(out / POLICIES)
    return Result(config=config, policies=policies, out=out, **arrays, **facts)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
