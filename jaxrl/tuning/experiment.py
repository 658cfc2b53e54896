"""Comparing algorithms on environments, as a TOML file lists them."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from jaxrl.core.errors import JaxrlError, notify
from jaxrl.core.files import folder_name, local_path
from jaxrl.core.settings import Default
from jaxrl.core.types import FilePath, Keywords, PyTree
from jaxrl.execution.hosts import Hosts
from jaxrl.report.rankings import OF_THE_METHOD
from jaxrl.runs.analysis.reporting import REPORT, write_report
from jaxrl.runs.identity import Record, plain
from jaxrl.runs.job import Job
from jaxrl.runs.observers.tensorboard import TensorBoardLogger
from jaxrl.runs.options import RunOptions, hosts_of
from jaxrl.runs.result import Result
from jaxrl.runs.runner import folder_for, run
from jaxrl.runs.storage.folder import Folder, set_aside
from jaxrl.tuning.config.experiments import entries
from jaxrl.tuning.config.files import read_config
from jaxrl.tuning.config.layers import Config, build_config, canonical
from jaxrl.tuning.halving import SEARCH_DEFAULTS

MAX_RUNS = 1000
_ADVICE = "Delete that folder to train it again. --overwrite would replace every run in the file."


class Compared(NamedTuple):
    results: list[Result]  # In the file's order.
    report: Path | None  # None if a result could not be stored, and on any host but the first.


def experiment(file: FilePath, **options: PyTree) -> Compared:
    """Train every run of an experiment file, and write a report on them. Repeat it to resume.

    `out` is the folder for all the runs. Other options of `run` apply to each, over the file's.
    """
    return Experiment.read(file, **options).train()


@dataclasses.dataclass(frozen=True)
class Experiment:
    out: Path
    configs: dict[Path, Config]  # By the run's folder.
    replaced: dict[Path, str | None]  # Runs to overwrite, and the digest of any initial policy.
    hosts: Hosts

    @classmethod
    def read(cls, file: FilePath, **options: PyTree) -> Self:
        """Return the experiment, or raise for a mistake in any of its runs. Nothing is written."""
        hosts = hosts_of(options)
        out, configs = hosts.on_each(lambda: _read(file, options))
        records = hosts.lead(lambda: [_stored(*each) for each in configs.items()])
        stored = hosts.on_each(lambda: _by_folder(configs, records))
        configs = _with_one_budget(configs, stored)
        for folder in configs.keys() - {folder for folder in stored if stored[folder]}:
            configs[folder].options.pop("extend", None)  # A run that is new to the file starts.
        jobs = hosts.on_each(lambda: {f: _checked(f, configs[f], stored[f]) for f in configs})
        starts = {f: job.config["digests"].get("initial_policy") for f, job in jobs.items()}
        return cls(out, configs, {f: starts[f] for f in jobs if jobs[f].options.overwrite}, hosts)

    def train(self) -> Compared:
        self.hosts.lead(self._discard_replaced)
        results: list[Result] = []
        for count, (folder, config) in enumerate(self.configs.items(), 1):
            if self.hosts.index == 0 and config.options.get("progress", True):
                notify(f"{count} of {len(self.configs)}: {folder}")
            options = config.options | {"out": folder, "overwrite": False}
            results.append(run(config.algo, config.env, config.total_steps, **options))
        if self.hosts.index or any(result.save_error for result in results):
            return Compared(results, None)
        report = write_report(results, self.out / REPORT, overwrite=bool(self.replaced))
        return Compared(results, report)

    def _discard_replaced(self) -> None:
        """They go all at once, so that a stopped experiment never holds a mixture."""
        for folder, start in self.replaced.items():
            Folder.discard(folder, start)
        if self.replaced:
            set_aside(self.out, (f for f in self.out.glob("*") if f.suffix != ".safetensors"))


def _read(file: FilePath, options: Keywords) -> tuple[Path, dict[Path, Config]]:
    """Return the experiment's folder, and each run by its own."""
    for name in options.keys() & {"env", "algorithm"}:
        raise JaxrlError(f"An experiment's file lists its runs, so it takes no {name} beside that.")
    content = read_config(file)
    in_file = content.pop("out", None) or Path("runs", Path(file).stem)
    out = local_path(str(options.pop("out", None) or in_file))
    listed = list(itertools.islice(entries(content, file), MAX_RUNS + 1))
    if len(listed) > MAX_RUNS:
        raise JaxrlError(f"An experiment can have {MAX_RUNS:,} runs, and {file} has more.")
    configs: dict[Path, Config] = {}
    for entry in listed:
        name = entry.pop("name", None)
        keeps_own_budget = str(entry.get("total_steps")).lower() == "preset"
        settings = {n: v for n, v in entry.items() if n != "total_steps" or not keeps_own_budget}
        with _naming(name or entry["algorithm"], entry["env"]):
            config = build_config(SEARCH_DEFAULTS | canonical(settings, file), options)
        if keeps_own_budget:
            config.given["total_steps"] = "preset"
        parts = config.given["env"], name or config.given["algorithm"]
        folder = out.joinpath(*(folder_name(str(part)) for part in parts))
        if str(folder).lower() in (str(other).lower() for other in configs):
            raise JaxrlError(f"Two runs would share {folder}. Give each a name of its own.")
        configs[folder] = config
    return out, configs


def _with_one_budget(
    configs: dict[Path, Config], stored: dict[Path, Record | None]
) -> dict[Path, Config]:
    """Give the runs on a task whose budget the file leaves open the largest that any would have.

    Once one of them is stored, its budget stands, so that adding a run invalidates no other.
    """
    tasks: dict[str, list[Path]] = {}
    for folder, config in configs.items():
        if "total_steps" not in config.given:
            params = plain(config.env.recipe or config.env.params)
            params = {name: value for name, value in params.items() if name not in OF_THE_METHOD}
            tasks.setdefault(f"{config.given['env']} {params}", []).append(folder)
    changed: dict[Path, Config] = {}
    for folders in tasks.values():
        begun = [record["total_steps"] for folder in folders if (record := stored[folder])]
        budget = Default(max(begun or [configs[folder].total_steps for folder in folders]))
        changed |= {folder: configs[folder]._replace(total_steps=budget) for folder in folders}
    return configs | changed


def _by_folder(
    configs: dict[Path, Config], records: list[Record | None]
) -> dict[Path, Record | None]:
    if len(configs) != len(records):
        raise JaxrlError(f"The file has {len(configs)} runs here, and {len(records)} on host 0.")
    return dict(zip(configs, records, strict=True))


def _stored(folder: Path, config: Config) -> Record | None:
    with _naming(folder.name, config.given["env"]):
        options = RunOptions(**config.options).replace(out=folder)
        if options.extend and options.overwrite:
            raise JaxrlError("extend keeps the runs and overwrite replaces them. Choose one.")
        own = folder_for(options, config.total_steps)
    return own.record() if own else None


def _checked(folder: Path, config: Config, stored: Record | None) -> Job:
    with _naming(folder.name, config.given["env"]):
        options = RunOptions(**config.options).replace(out=folder)
        job = Job.create(config.algo, config.env, config.total_steps, options, stored)
        if options.tensorboard:
            TensorBoardLogger(job)
    job.check_same_run(folder, _ADVICE)
    return job


@contextlib.contextmanager
def _naming(run: str, env: str) -> Iterator[None]:
    try:
        yield
    except JaxrlError as error:
        raise JaxrlError(f"For {run} on {env}: {error}") from None
