"""Write an HTML page on a run, or one that compares several. It works offline."""

import collections
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.cli.environments import agent_of_run
from jaxrl.cli.folders import OVERWRITE, check_replaceable, load_all
from jaxrl.cli.parsing import Parser
from jaxrl.cli.recipes import changed_params, command_of
from jaxrl.cli.tables import result_rows
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import write_atomically
from jaxrl.core.settings import Field
from jaxrl.population import Result
from jaxrl.population.sweep import label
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
    file = Path(out or Path("" if folders[1:] else folders[0], FILE)).expanduser()
    print(write(load_all(folders), file / FILE if file.is_dir() else file, overwrite))
    return 0


def write(results: Sequence[Result], file: Path, overwrite: bool) -> Path:
    from jaxrl.report import page

    check_replaceable(file, page.SIGNATURE, overwrite)
    runs = [
        page.Run(label=n, **_describe(r)) for r, n in zip(results, _labels(results), strict=True)
    ]
    write_atomically(file, page.render(runs).encode(errors="replace"))
    return file


def _labels(results: Sequence[Result]) -> list[str]:
    """Return algorithms' names if those tell the runs on each environment apart, else folders'."""
    envs, folders = (
        [r.config["env"] for r in results],
        [Path(os.path.abspath(r.out or "")) for r in results],
    )
    for labels in ([r.config["algorithm"] for r in results], [folder.name for folder in folders]):
        if max(collections.Counter(zip(envs, labels, strict=True)).values()) == 1:
            return labels
    return [str(result.out) for result in results]


def _describe(result: Result) -> dict[str, Any]:
    config, best = result.config, int(result.ranking.order[0])
    facts = [("Algorithm", config["algorithm"]), ("Environment", config["env"])]
    if params := {n: v for n, v in changed_params(config).items() if n != "layout"}:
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
        series=result.series(),
        ranking=result.ranking,
        axes=config["sweep"] if isinstance(config["sweep"], dict) else {},
        facts=facts + result_rows(result),
        command=command,
        command_note=note,
        maps=maps,
        mapped_agent=median,
    )
