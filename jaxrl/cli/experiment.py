"""Compare algorithms on environments, as a TOML file lists them. Repeat it to carry it on."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli import cluster, report
from jaxrl.cli.config_file import read_config
from jaxrl.cli.experiment_file import entries
from jaxrl.cli.folders import folder_name
from jaxrl.cli.launch import resumable, status
from jaxrl.cli.parsing import Parser
from jaxrl.cli.request import RUN_FIELDS, SEARCH_DEFAULTS, Request, build_request, layered
from jaxrl.cli.tables import print_table
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Field
from jaxrl.population import Result, run
from jaxrl.population.folder import Folder
from jaxrl.population.hosts import Hosts
from jaxrl.population.runner import check
from jaxrl.report import stats
from jaxrl.report.rankings import Table
from jaxrl.report.series import interval, number

MAX_RUNS = 1000
_HEADER = ["Environment", "Algorithm", "Steps", "Seeds", "Solved", "IQM", "95% interval", "Time"]
_ADVICE = "Delete that folder to train it again. --overwrite would replace every run in the file."
_SHARED = "num_seeds", "seed", "overwrite", "checkpoint_seconds", "max_memory", "tensorboard"
_FIELDS = {
    "out": Field(
        str, None, "The folder for all the runs. By default, the file's name under runs/."
    ),
    **{name: RUN_FIELDS[name]._replace(default=None) for name in _SHARED},
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("experiment", __doc__)
    parser.add_argument("file", metavar="FILE", help="The experiment.")
    parser.add_fields("every run (flags win over the file)", _FIELDS, {})
    cluster.add_flags(parser)
    flags = parser.read(argv)
    hosts = cluster.join(flags)
    with hosts.together():
        config = read_config(flags["file"])
        in_file = config.pop("out", None) or Path("runs", Path(flags["file"]).stem)
        out = Path(str(flags.pop("out", in_file))).expanduser()
        requests = _checked_requests(config, flags, out, hosts)
        replaced = [folder for folder, request in requests.items() if request.options["overwrite"]]
        # They go all at once, so that a stopped experiment never holds a mixture.
        for folder in replaced if hosts.index == 0 else ():
            Folder.discard(folder)

    results: list[Result] = []
    with resumable(["experiment", *argv], hosts, bool(replaced)):
        for count, (folder, request) in enumerate(requests.items(), 1):
            if hosts.index == 0:
                print(f"{count} of {len(requests)}: {folder}", flush=True)
            own: dict[str, Any] = dict(out=folder, hosts=hosts, overwrite=False)
            results.append(run(request.algo, request.env, **request.options | own))
    print_table(Table(_HEADER, [_row(result) for result in results]))
    print(f"\nReport: {report.write(results, out / report.FILE, overwrite=bool(replaced))}")
    return status(results)


def _checked_requests(
    config: dict[str, Any], flags: dict[str, Any], out: Path, hosts: Hosts
) -> dict[Path, Request]:
    """Return each run by its folder. A mistake in the last is found before the first trains."""
    listed = list(itertools.islice(entries(config, flags["file"]), MAX_RUNS + 1))
    if len(listed) > MAX_RUNS:
        raise JaxrlError(f"An experiment can have {MAX_RUNS:,} runs, and {flags['file']} has more.")
    requests: dict[Path, Request] = {}
    for entry in listed:
        name = entry.pop("name", None)
        try:
            request = build_request(SEARCH_DEFAULTS | layered(entry, flags["file"]), flags)
            job = check(request.algo, request.env, **request.options)
        except JaxrlError as error:
            raise JaxrlError(
                f"For {name or entry['algorithm']} on {entry['env']}: {error}"
            ) from None
        folder = (
            out / folder_name(request.typed["env"]) / folder_name(str(name or request.algorithm))
        )
        if str(folder).lower() in (str(other).lower() for other in requests):
            raise JaxrlError(f"Two runs would share {folder}. Give each a name of its own.")
        if hosts.index == 0 and folder.exists():
            with Folder(folder, job.config, job.overwrite) as existing:
                existing.check_same_run(_ADVICE)
        requests[folder] = request
    hosts.gather(None)  # Any host's mistake arrives here.
    return requests


def _row(result: Result) -> list[str]:
    assert result.out
    best = result.series()[result.ranking.order[0]]
    estimate = stats.iqm_interval(best.returns)
    return [
        best.env,
        result.out.name + f" (best: {best.label})" * bool(best.point),
        f"{best.steps[-1]:,}",
        f"{len(best.returns):,}",
        "" if best.solved is None else f"{best.solved.mean():.1%}",
        number(estimate.value),
        interval(estimate),
        f"{result.train_seconds:.1f} s",
    ]
