"""Compare algorithms on environments, as a TOML file lists them. Repeat it to carry it on."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli import cluster, report
from jaxrl.cli.config_file import read_config
from jaxrl.cli.experiment_file import entries
from jaxrl.cli.folders import folder_name
from jaxrl.cli.launch import resumable, status
from jaxrl.cli.parsing import Parser
from jaxrl.cli.request import RUN_FIELDS, SEARCH_DEFAULTS, Request, build_request, spelt_out
from jaxrl.cli.tables import print_table
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path
from jaxrl.core.settings import Default, Field
from jaxrl.population import Result, run
from jaxrl.population.folder import Folder, set_aside
from jaxrl.population.hosts import Hosts
from jaxrl.population.identity import plain
from jaxrl.population.job import Job
from jaxrl.population.runner import check
from jaxrl.report import stats
from jaxrl.report.rankings import Table
from jaxrl.report.series import interval, number

MAX_RUNS = 1000
_HEADER = [
    "Environment",
    "Algorithm",
    "Settings",
    "Steps",
    "Seeds",
    "Solved",
    "IQM",
    "95% interval",
    "Time",
]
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
        out = local_path(str(flags.pop("out", in_file)))
        requests = _with_one_budget(_requests(config, flags, out), hosts)
        # A mistake in the last is found before the first trains.
        jobs = {folder: _checked(folder, request, hosts) for folder, request in requests.items()}
        hosts.gather(None)  # Any host's mistake arrives here.
        replaced = [folder for folder, job in jobs.items() if job.overwrite]
        # They go all at once, so that a stopped experiment never holds a mixture.
        if replaced and hosts.index == 0:
            for folder in replaced:
                Folder.discard(folder, jobs[folder].config["digests"].get("initial_policy"))
            set_aside(out, (file for file in out.glob("*") if file.suffix != ".safetensors"))

    results: list[Result] = []
    with resumable(["experiment", *argv], hosts, bool(replaced)):
        for count, (folder, request) in enumerate(requests.items(), 1):
            if hosts.index == 0:
                print(f"{count} of {len(requests)}: {folder}", flush=True)
            own: dict[str, Any] = dict(out=folder, hosts=hosts, overwrite=False)
            results.append(run(request.algo, request.env, **request.options | own))
    print_table(Table(_HEADER, list(map(_row, results, requests.values()))))
    if any(result.save_error for result in results):
        return status(results)
    print(f"\nReport: {report.write(results, out / report.FILE, overwrite=bool(replaced))}")
    return status(results)


def _requests(config: dict[str, Any], flags: dict[str, Any], out: Path) -> dict[Path, Request]:
    """Return each run by its folder."""
    listed = list(itertools.islice(entries(config, flags["file"]), MAX_RUNS + 1))
    if len(listed) > MAX_RUNS:
        raise JaxrlError(f"An experiment can have {MAX_RUNS:,} runs, and {flags['file']} has more.")
    requests: dict[Path, Request] = {}
    for entry in listed:
        name = entry.pop("name", None)
        own_budget = str(entry.get("total_steps")).lower() == "preset"
        settings = {n: v for n, v in entry.items() if n != "total_steps" or not own_budget}
        with _naming(name or entry["algorithm"], entry["env"]):
            request = build_request(SEARCH_DEFAULTS | spelt_out(settings, flags["file"]), flags)
        request.typed.update({"total_steps": "preset"} if own_budget else {})
        folder = (
            out / folder_name(request.typed["env"]) / folder_name(str(name or request.algorithm))
        )
        if str(folder).lower() in (str(other).lower() for other in requests):
            raise JaxrlError(f"Two runs would share {folder}. Give each a name of its own.")
        requests[folder] = request
    return requests


def _with_one_budget(requests: dict[Path, Request], hosts: Hosts) -> dict[Path, Request]:
    """Give the runs on a task whose budget the file leaves open the largest that any would have.

    Once one of them is stored, its budget stands, so that adding a run strands no other.
    """
    tasks: dict[str, list[Path]] = {}
    for folder, request in requests.items():
        if "total_steps" not in request.typed:
            params = plain(request.env.recipe or request.env.params)
            params.pop("frame_stack", None)  # That belongs to the method.
            tasks.setdefault(f"{request.typed['env']} {params}", []).append(folder)
    for folders in tasks.values():
        records = [_stored(folder, requests[folder], hosts) for folder in folders]
        begun = [record["total_steps"] for record in records if record]
        budget = max(begun or [requests[folder].options["total_steps"] for folder in folders])
        for folder in folders:
            requests[folder].options["total_steps"] = Default(budget)
    return requests


def _stored(folder: Path, request: Request, hosts: Hosts) -> dict[str, Any] | None:
    overwrite = values.flag("overwrite", request.options["overwrite"])
    return hosts.ask_first(Folder(folder, overwrite).record)


def _checked(folder: Path, request: Request, hosts: Hosts) -> Job:
    stored = _stored(folder, request, hosts)
    with _naming(folder.name, request.typed["env"]):
        job = check(request.algo, request.env, stored=stored, **request.options)
    job.check_same_run(folder, _ADVICE)
    return job


@contextlib.contextmanager
def _naming(run: str, env: str) -> Iterator[None]:
    try:
        yield
    except JaxrlError as error:
        raise JaxrlError(f"For {run} on {env}: {error}") from None


def _row(result: Result, request: Request) -> list[str]:
    assert result.out
    best = result.series()[result.ranking.order[0]]
    estimate = stats.iqm_interval(best.returns)
    return [
        best.env,
        result.out.name + f" (best: {best.label})" * bool(best.point),
        "its preset" if request.has_preset else "no preset",
        f"{best.steps[-1]:,}",
        f"{len(best.returns):,}",
        "" if best.solved is None else f"{best.solved.mean():.1%}",
        number(estimate.value),
        interval(estimate, len(best.returns)),
        f"{result.train_seconds:.1f} s" + (f", loaded from {result.date}" if result.loaded else ""),
    ]
