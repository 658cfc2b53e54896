"""Writing finished runs out together: as an HTML report, its figures, or a CSV table."""

import contextlib
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from jaxrl.report.plotting import baseline_score, is_baseline
from jaxrl.report.rankings import OF_THE_METHOD
from jaxrl.report.series import View
from jaxrl.runs.analysis.agents import agent_of, task_of
from jaxrl.runs.analysis.reproduce import changed_params, command_of
from jaxrl.runs.analysis.summary import result_rows
from jaxrl.runs.identity import Record, same_task_code, scored_task
from jaxrl.runs.result import Result
from jaxrl.training.evaluation import Evaluation, evaluate, fresh_key
from jaxrl.training.points import env_part, label

if TYPE_CHECKING:  # It imports Matplotlib, which is slow.
    from jaxrl.report.page import Run

REPORT = "report.html"
_BASELINE_EPISODES = 1000
_PARAMETERS = r" \S+=.*"  # In a heading, after the environment's name.


def write_csv(
    results: Result | Sequence[Result], path: FilePath, *, overwrite: bool = False
) -> Path:
    """Write a row for each agent of some runs. `overwrite` is as for `write_report`."""
    file, results = local_path(path), _listed(results)
    check_replaceable(file, tidy.SIGNATURE, overwrite)
    tidy.write(file, dict(zip(_names(results), (r.series() for r in results), strict=True)))
    return file


def write_report(
    results: Result | Sequence[Result],
    path: FilePath,
    *,
    baselines: Mapping[str, object] | None = None,
    env: object = None,
    smooth: int = 1,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write an HTML page on a run, or one that compares several, and return its path.

    Args:
        baselines: By name, what to compare with: a function `(obs, key) -> action` or a policy, to
            be played on each run's task; or a mean return, or what `evaluate` gave.
        env: Your own environment, if the runs were scored on one and a baseline has to play it.
        smooth: As for `plot`, like `xlim` and `ylim`. They apply to the curves of returns.
        overwrite: Replace any file at `path`. An earlier report is replaced without it.
    """
    from jaxrl.report import page

    file, view = local_path(path), View(smooth, xlim, ylim).checked()
    check_suffix(file, ".html", ".htm")
    check_replaceable(file, page.SIGNATURE, overwrite)
    text = page.render(_runs(_listed(results), baselines or {}, env), view)
    write_atomically(file, text.encode(errors="replace"))
    return file


def write_figures(
    results: Result | Sequence[Result],
    folder: FilePath,
    *,
    baselines: Mapping[str, object] | None = None,
    env: object = None,
    smooth: int = 1,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write each figure of the report as PDF and SVG, with its data as CSV. Return the files.

    The keywords are those of `write_report`.
    """
    from jaxrl.report import figure, page

    view, files = View(smooth, xlim, ylim).checked(), dict[Path, figure.Figure]()
    sections = page.sections(_runs(_listed(results), baselines or {}, env), view)
    for number, (heading, blocks) in enumerate(sections, 1):
        prefix = f"{number} {re.sub(_PARAMETERS, '', heading)[-50:]} " if sections[1:] else ""
        for block in blocks:
            for place, drawn in enumerate(block.figures, 1):
                name = f"{prefix}{block.title} {place if block.figures[1:] else ''}"
                stem = "-".join(re.findall(r"\w+", name.lower()))
                files |= {
                    local_path(folder) / f"{stem}.{kind}": drawn for kind in ("pdf", "svg", "csv")
                }
    for file in files:
        signature = ",".join(figure.COLUMNS).encode() if file.suffix == ".csv" else figure.SIGNATURE
        check_replaceable(file, signature, overwrite)
    for file, drawn in files.items():
        write_atomically(file, drawn.to_bytes(file.suffix[1:]))
    return list(files)


def _runs(results: Sequence[Result], baselines: Mapping[str, object], env: object) -> list["Run"]:
    from jaxrl.report.page import Run

    if not isinstance(baselines, Mapping):
        raise JaxrlError("baselines must be a dict, such as {'Heuristic': function}.")
    runs: list[Keywords] = [
        _describe(r) | {"name": name} for r, name in zip(results, _names(results), strict=True)
    ]
    records = [result.provenance | result.config for result in results]
    _number_unlike_tasks(list(map(scored_task, records)), runs, "task")
    _number_unlike_tasks(records, runs, "trains_on")
    tasks = [run["task"] for run in runs]
    if len(set(tasks)) > 1 and (env is not None or any(map(is_baseline, baselines.values()))):
        raise JaxrlError("These runs have several tasks, and a score or an env belongs to one.")
    on_task = dict(zip(tasks, results, strict=True))
    scores = {task: _baseline_scores(result, baselines, env) for task, result in on_task.items()}
    for run, record in zip(runs, records, strict=True):
        run["trains_on"] = run["trains_on"] if record["eval_env"] else run["task"]
    labelled = zip(runs, _labels(results, tasks), strict=True)
    return [Run(label=own, baselines=scores[run["task"]], **run) for run, own in labelled]


def _baseline_scores(result: Result, baselines: Mapping[str, Any], env: object) -> dict[str, float]:
    def played(policy: Any) -> Evaluation:
        task, _ = task_of(result, int(result.ranking.order[0]), env, {})
        return evaluate(policy, task, fresh_key(0, 0), _BASELINE_EPISODES)

    return {
        str(name): baseline_score(own if is_baseline(own) else played(own))
        for name, own in baselines.items()
    }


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


def _number_unlike_tasks(records: list[Record], runs: list[Keywords], entry: str) -> None:
    """Tell apart users' tasks that have one name and the same parameters, but not the same code."""
    variants: dict[str, list[Any]] = {}
    numbers = []
    for record, run in zip(records, runs, strict=True):
        known = variants.setdefault(run[entry], [])
        same = (i for i, other in enumerate(known) if same_task_code(record, other))
        numbers.append(next(same, len(known)))
        known += [record] if numbers[-1] == len(known) else []
    for number, run in zip(numbers, runs, strict=True):
        run[entry] += f" (variant {number + 1})" if variants[run[entry]][1:] else ""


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
    params = {name: value for name, value in params.items() if name not in OF_THE_METHOD}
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
    command, note = command_of(config, result.provenance["extended_from"])
    return dict(
        task=_task(scored_task(config), {} if config["eval_env"] else result.settings[best]),
        trains_on=_task(config, result.settings[best]),
        series=result.series(),
        ranking=result.ranking,
        axes=config["sweep"] if isinstance(config["sweep"], dict) else {},
        facts=[*facts, *result_rows(result), ("Trained", result.date)],
        command=command,
        command_note=note,
        maps=maps,
        mapped_agent=median,
    )
