"""Writing finished runs out together: as an HTML report, or as a CSV table."""

import contextlib
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import (
    check_replaceable,
    check_suffix,
    folder_name,
    local_path,
    write_atomically,
)
from jaxrl.core.types import FilePath, Keywords
from jaxrl.report import tidy
from jaxrl.report.grid_maps import grid_maps
from jaxrl.runs.analysis.agents import agent_of
from jaxrl.runs.analysis.reproduce import changed_params, command_of
from jaxrl.runs.analysis.summary import result_rows
from jaxrl.runs.identity import same_task_code
from jaxrl.runs.result import Result
from jaxrl.training.points import env_part, label

REPORT = "report.html"


def write_csv(
    results: Result | Sequence[Result], path: FilePath, *, overwrite: bool = False
) -> Path:
    """Write a row for each agent of some runs. `overwrite` is as for `write_report`."""
    file, results = local_path(path), _listed(results)
    check_replaceable(file, tidy.SIGNATURE, overwrite)
    tidy.write(file, dict(zip(_names(results), (r.series() for r in results), strict=True)))
    return file


def write_report(
    results: Result | Sequence[Result], path: FilePath, *, overwrite: bool = False
) -> Path:
    """Write an HTML page on a run, or one that compares several, and return its path.

    An earlier report is replaced. Any other file there is replaced only with `overwrite`.
    """
    from jaxrl.report import page

    file, results = local_path(path), _listed(results)
    check_suffix(file, ".html", ".htm")
    check_replaceable(file, page.SIGNATURE, overwrite)
    runs: list[Keywords] = [
        _describe(r) | {"name": name} for r, name in zip(results, _names(results), strict=True)
    ]
    _number_unlike_tasks(results, runs)
    labels = _labels(results, [run["task"] for run in runs])
    text = page.render([page.Run(label=own, **run) for run, own in zip(runs, labels, strict=True)])
    write_atomically(file, text.encode(errors="replace"))
    return file


def _listed(results: Result | Sequence[Result]) -> Sequence[Result]:
    listed = [results] if isinstance(results, Result) else results
    if not isinstance(listed, Sequence) or {type(each) for each in listed} != {Result}:
        raise JaxrlError(
            "Expected a Result or a list of them. jaxrl.load_all reads them from folders."
        )
    return listed


def _names(results: Sequence[Result]) -> list[str]:
    """Return each run's folder, or its number if it has none of its own."""
    folders = [Path.cwd().name if str(r.out) == "." else str(r.out or "") for r in results]
    return [
        folder if folder and folders.count(folder) == 1 else f"run {number}"
        for number, folder in enumerate(folders, 1)
    ]


def _number_unlike_tasks(results: Sequence[Result], runs: list[Keywords]) -> None:
    """Tell apart users' tasks that have one name and the same parameters, but not the same code."""
    variants: dict[str, list[Any]] = {}
    numbers = []
    for record, run in zip((result.provenance for result in results), runs, strict=True):
        known = variants.setdefault(run["task"], [])
        same = (i for i, other in enumerate(known) if same_task_code(record, other))
        numbers.append(next(same, len(known)))
        known += [record] if numbers[-1] == len(known) else []
    for number, run in zip(numbers, runs, strict=True):
        run["task"] += f" (variant {number + 1})" if variants[run["task"]][1:] else ""


def _labels(results: Sequence[Result], tasks: list[str]) -> list[str]:
    """Return the shortest names that tell apart the runs on each task."""
    folders = [Path(os.path.abspath(result.out or "")) for result in results]
    # An experiment's runs are in ENVIRONMENT/NAME.
    methods = [
        folder.name
        if folder.parent.name == folder_name(result.config["env"])
        else result.config["algorithm"]
        for folder, result in zip(folders, results, strict=True)
    ]
    for labels in (methods, [folder.name for folder in folders]):
        if len(set(zip(tasks, labels, strict=True))) == len(results):
            return labels
    return _names(results)


def _task(config: Keywords, point: Keywords) -> str:
    """Return the environment with its parameters. Only runs on one task are ranked together."""
    params = changed_params(config | {"env_params": config["env_params"] | env_part(point)})
    params.pop("frame_stack", None)  # That belongs to the method.
    if "layout" in params:
        params["layout"] = f"#{zlib.crc32(params['layout'].encode()):08x}"
    return f"{config['env']} {label(params)}".strip()


def _describe(result: Result) -> Keywords:
    config, best = result.config, int(result.ranking.order[0])
    swept = env_part(result.settings[0])
    facts = [("Algorithm", config["algorithm"]), ("Environment", config["env"])]
    if params := {n: v for n, v in changed_params(config).items() if n not in ("layout", *swept)}:
        facts.append(("Parameters", label(params)))
    returns = result.returns.reshape(-1, config["num_seeds"])[best]
    median = best * len(returns) + int(
        np.nan_to_num(returns, nan=-np.inf).argsort()[len(returns) // 2]
    )
    maps = []
    # Only some tasks have a grid, and only some agents a policy to draw on it.
    with contextlib.suppress(JaxrlError):
        agent = agent_of(result, median)
        maps = grid_maps(agent.env, agent.gamma, agent.policy)
    command, note = command_of(config)
    return dict(
        task=_task(config, result.settings[best]),
        series=result.series(),
        ranking=result.ranking,
        axes=config["sweep"] if isinstance(config["sweep"], dict) else {},
        facts=[*facts, *result_rows(result), ("Trained", result.date)],
        command=command,
        command_note=note,
        maps=maps,
        mapped_agent=median,
    )
