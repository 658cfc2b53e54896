"""Write an HTML page on a run, or one that compares several. It works offline."""

import contextlib
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.cli.environments import agent_of_run
from jaxrl.cli.folders import OVERWRITE, check_replaceable, folder_name, load_all, output_file
from jaxrl.cli.parsing import Parser
from jaxrl.cli.recipes import changed_params, command_of
from jaxrl.cli.tables import result_rows
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_suffix, write_atomically
from jaxrl.core.settings import Field
from jaxrl.population import Result
from jaxrl.population.identity import same_task_code
from jaxrl.population.sweep import env_part, label
from jaxrl.report.grid_maps import grid_maps

FILE = "report.html"
_FIELDS = {
    "out": Field(str, None, f"The file. By default {FILE}: in DIR if there is one, else here."),
    "overwrite": OVERWRITE,
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="A run, or a folder of runs.")
    parser.add_fields("options", _FIELDS, {})
    flags = parser.read(argv)
    (out, overwrite), folders = parser.values(flags, _FIELDS), flags["folders"]
    print(write(load_all(folders), output_file(out, folders, FILE), overwrite))
    return 0


def write(results: Sequence[Result], file: Path, overwrite: bool) -> Path:
    from jaxrl.report import page

    check_suffix(file, ".html", ".htm")
    check_replaceable(file, page.SIGNATURE, overwrite)
    runs = [_describe(result) for result in results]
    _number_unlike_tasks(results, runs)
    labels = _labels(results, [run["task"] for run in runs])
    text = page.render([page.Run(label=own, **run) for run, own in zip(runs, labels, strict=True)])
    write_atomically(file, text.encode(errors="replace"))
    return file


def _number_unlike_tasks(results: Sequence[Result], runs: list[dict[str, Any]]) -> None:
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
    return [str(result.out) for result in results]


def _task(config: dict[str, Any], point: dict[str, Any]) -> str:
    """Return the environment with its parameters. Only runs on one task are ranked together."""
    params = changed_params(config | {"env_params": config["env_params"] | env_part(point)})
    params.pop("frame_stack", None)  # That belongs to the method.
    if "layout" in params:
        params["layout"] = f"#{zlib.crc32(params['layout'].encode()):08x}"
    return f"{config['env']} {label(params)}".strip()


def _describe(result: Result) -> dict[str, Any]:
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
        agent = agent_of_run(result, median)
        if not result.diverged.flat[median]:
            maps = grid_maps(agent.env, agent.gamma, agent.policy)
    command, note = command_of(config)
    return dict(
        name=Path(os.path.abspath(result.out or "")).name
        if str(result.out) == "."
        else str(result.out),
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
