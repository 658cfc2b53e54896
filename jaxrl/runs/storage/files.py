"""A finished run as files: writing them, and loading all that is intact."""

import datetime
import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import Damaged, JaxrlError
from jaxrl.core.files import check_format, write_atomically
from jaxrl.core.types import Keywords
from jaxrl.policies import storage
from jaxrl.policies.policy import MissingPolicy
from jaxrl.policies.stack import Stack
from jaxrl.runs.identity import FORMAT, PROVENANCE, Record
from jaxrl.runs.merging import without_evaluations
from jaxrl.runs.storage import migrations

CONFIG, METRICS, POLICIES = "config.json", "metrics.safetensors", "policies.safetensors"
BEST_POLICIES = "best-policies.safetensors"
SUMMARY = "summary.json"  # Written last: a folder that has it is complete.
EARLIER = "earlier"  # It has a run folder for each result that the run was extended from.

_ARRAYS = "returns", "diverged_at", "metrics", "steps"
_EVALUATIONS = "eval_steps", "eval_returns", "best_returns", "stopped_at", "eval_info"
_FACTS = "solved_return", "device", "compile_seconds", "train_seconds", "eval_seconds"
_SETTINGS = (
    *("algorithm", "algorithm_is_built_in", "hyperparameters", "env", "env_is_built_in"),
    *("env_params", "images", "total_steps", "num_seeds", "seed", "sweep", "eval_episodes"),
    *("eval_greedy", "digests", "jax_settings", "wrappers", "eval_every", "stop_at", "eval_env"),
    *("eval_env_is_built_in", "eval_env_params"),
)


class Incomplete(dict[str, Any]):
    """What is left of a damaged file. Asking for the rest says which file that is."""

    def __init__(self, intact: dict[str, Any], reason: str) -> None:
        super().__init__(intact)
        self.reason = reason

    def __missing__(self, key: str) -> Any:
        raise Damaged(self.reason)


def earlier_folder(out: Path, counts: Keywords) -> Path:
    return out / EARLIER / f"{counts['total_steps']}-steps-{counts['num_seeds']}-seeds"


def write_record(folder: Path, record: Record) -> None:
    _write_json(folder / CONFIG, record)


def read_record(folder: Path) -> Record:
    """Return a folder's record, which is `Incomplete` if its file is damaged."""
    stored, problem = _read_json(folder / CONFIG)
    if isinstance(stored.get("format"), int):
        check_format(folder, stored["format"], FORMAT)
    try:
        stored = migrations.upgraded(stored)
    except (LookupError, TypeError, AttributeError):
        problem = problem or "its entries are not as jaxrl writes them"
    if missing := [name for name in (*PROVENANCE, *_SETTINGS) if name not in stored]:
        problem = problem or f"it has no {missing[0]}"
    return Incomplete(stored, _damage(folder / CONFIG, problem)) if problem else stored


def write(folder: Path, result: Keywords) -> None:
    """Write what `Result.to_files` gives."""
    storage.write(folder / METRICS, {name: result[name] for name in (*_ARRAYS, *_EVALUATIONS)})
    storage.write(folder / POLICIES, result["policies"])
    if result["best_stacks"]:
        storage.write(folder / BEST_POLICIES, result["best_stacks"])
    summary = {name: result[name] for name in (*_FACTS, "finished", "rank_by")}
    summary["steps_per_agent"] = np.asarray(result["steps_per_agent"]).tolist()
    returns = np.where(np.isnan(result["returns"]), np.array(None), result["returns"]).tolist()
    _write_json(folder / SUMMARY, summary | {"returns": returns})


def read(out: Path, network: object) -> Keywords:
    """Return the fields of the `Result` in a folder, with a warning for each damaged file."""
    if not (out / CONFIG).is_file() and not (out / METRICS).is_file():
        inside = sorted(out.glob(f"*/{CONFIG}")) or sorted(out.glob(f"*/*/{CONFIG}"))
        hint = f" It holds runs, such as {inside[0].parent}." if inside else ""
        raise JaxrlError(f"{out} is not a run folder: it has no {CONFIG}.{hint}")
    record = read_record(out)
    if not (out / SUMMARY).exists():
        if isinstance(record, Incomplete):
            raise Damaged(f"{out} is not a finished run. {record.reason}")
        unfinished = f"The run in {out} has not finished. Repeat it to resume it."
        for counts in [*record["extended_from"][-1:], record]:
            if ((shorter := earlier_folder(out, counts)) / SUMMARY).exists():
                warnings.warn(f"{unfinished} This is its result before extend.", stacklevel=3)
                return read(shorter, network)
        raise JaxrlError(unfinished)
    summary = _read_summary(out / SUMMARY, has_rank_by=record.get("format") not in (1, 2, 3))
    arrays = _read_arrays(out / METRICS, summary, is_checked=record.get("format") != 1)
    shape = arrays["returns"].shape
    arrays = without_evaluations(shape) | {"eval_info": {}} | arrays
    stacks = _read_stacks(out / POLICIES, network, shape)
    best = _read_stacks(out / BEST_POLICIES, network, shape) if record.get("eval_every") else []
    rank_by = summary.get("rank_by", "return") if arrays["eval_info"] else "return"
    config, provenance = (
        {name: value for name, value in record.items() if (name in PROVENANCE) == wanted}
        for wanted in (False, True)
    )
    if isinstance(record, Incomplete):
        config, provenance = (Incomplete(part, record.reason) for part in (config, provenance))
    for part in (record, summary, arrays["metrics"]):
        if isinstance(part, Incomplete):
            warnings.warn(part.reason, stacklevel=3)
    modified = datetime.datetime.fromtimestamp((out / SUMMARY).stat().st_mtime).astimezone()
    unknown = dict.fromkeys(_FACTS, math.nan) | {"solved_return": None, "device": "unknown"}
    facts = {name: summary.get(name, unknown[name]) for name in _FACTS}
    return dict(
        config=config,
        provenance=provenance,
        stacks=stacks,
        rank_by=rank_by,
        out=out,
        finished=summary.get("finished") or modified.isoformat(timespec="seconds"),
        **arrays | {"best_stacks": best},
        **facts,
    )


def _read_summary(path: Path, has_rank_by: bool) -> dict[str, Any]:
    summary, problem = _read_json(path)
    names = *_FACTS, "returns", "steps_per_agent", *["rank_by"] * has_rank_by
    if missing := [name for name in names if name not in summary]:
        return Incomplete(summary, _damage(path, problem or f"it has no {missing[0]}"))
    return summary


def _read_arrays(path: Path, summary: dict[str, Any], is_checked: bool) -> dict[str, Any]:
    """The summary repeats the returns, so it stands in for them, and checks those of format 1."""
    try:
        arrays = storage.read(path)
        if not is_checked and "returns" in summary:
            returns = np.array(summary["returns"], np.float32)
            if not np.array_equal(arrays["returns"], returns, equal_nan=True):
                raise Damaged(_damage(path, f"its returns are not those of {SUMMARY}"))
        return arrays
    except Damaged as error:
        returns, steps = np.array(summary["returns"], np.float32), summary["steps_per_agent"]
        steps = np.array(steps)[..., None]
        return {
            "returns": returns,
            "diverged_at": np.where(np.isnan(returns), steps, -1),
            "metrics": Incomplete({}, str(error)),
            "steps": steps,
        }


def _read_stacks(path: Path, network: object, shape: tuple[int, ...]) -> list[Stack]:
    try:
        stacks = storage.read(path, network)
    except (storage.UnknownClass, Damaged) as error:  # Returns and curves are of use without them.
        stacks = MissingPolicy(None, str(error))  # type: ignore[arg-type]
        if isinstance(error, Damaged):
            warnings.warn(str(error), stacklevel=4)
    if isinstance(stacks, list):
        return stacks
    return [Stack.create(np.arange(math.prod(shape[:-1])), stacks, shape)]


def _damage(path: Path, problem: str) -> str:
    return f"{path} is damaged: {problem}."


def _read_json(path: Path) -> tuple[dict[str, Any], str]:
    """Return a file's entries, and what is wrong with it."""
    try:
        content = json.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}, "it is missing"
    except OSError as error:
        raise JaxrlError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        return {}, f"it is not JSON ({error})"
    return (content, "") if isinstance(content, dict) else ({}, "it holds no entries")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
