"""The commands that train."""

import contextlib
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from jaxrl.cli import tables
from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.parsing import Parser
from jaxrl.cli.run_flags import HOST_FIELDS, join_hosts, read_run
from jaxrl.core.files import new_folder
from jaxrl.core.settings import Field
from jaxrl.execution.coordinator import HostLost
from jaxrl.execution.hosts import Hosts
from jaxrl.execution.interrupts import Interrupted
from jaxrl.runs.result import Result
from jaxrl.runs.runner import run
from jaxrl.tuning import halving
from jaxrl.tuning.config.layers import RUN_FIELDS, Config
from jaxrl.tuning.config.values import names_code
from jaxrl.tuning.experiment import Experiment

T = TypeVar("T")


class Exit(Exception):
    """The command ends early, with a status and a message that is not a user's mistake."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def train(parser: Parser, searches: bool = False) -> int:
    """Train a population of agents, and store it in a run folder."""
    config, hosts = read_run(parser, searches=searches)
    result = _launch(run, parser, config, hosts)
    tables.print_heading(result, config.has_preset)
    tables.print_result(result)
    return _status([result])


def sweep(parser: Parser) -> int:
    """Train many settings, from a grid or drawn at random, and rank them."""
    return train(parser, searches=True)


def tune(parser: Parser) -> int:
    """Find the best of many settings cheaply, score it afresh, and write it as a config."""
    config, hosts = read_run(parser, searches=True)
    tuned = _launch(halving.tune, parser, config, hosts)
    tables.print_heading(tuned.result, config.has_preset)
    tables.print_tuned(tuned)
    if tuned.result.out and not tuned.result.save_error:
        file = tuned.result.out.with_name(halving.BEST_CONFIG)
        by_name = {"algorithm", "env", "initial_policy", "network", "optimizer", "eval_env"}
        given = {name: text for name, text in config.given.items() if name not in tuned.best}
        names = {
            n: text
            for n, text in given.items()
            if n in by_name or (names_code(text) and n in tuned.result.config["hyperparameters"])
        }
        tuned.save_config(file, overwrite=config.options.get("overwrite", False), **names)
        print(f"\nTo train it:\n  jaxrl train --config {shlex.quote(str(file))}")
    return _status([tuned.result])


def experiment(parser: Parser) -> int:
    """Compare algorithms on environments, as a TOML file lists them. Repeat it to resume."""
    parser.add_argument("file", metavar="FILE", help="The experiment.")
    fields = {name: field for name, field in RUN_FIELDS.items() if name != "env"}
    fields["out"] = Field(
        str, None, "The folder for all the runs. By default, runs/ and FILE's name."
    )
    parser.add_fields("every run (flags win over the file)", fields)
    parser.add_fields("several hosts", HOST_FIELDS)
    hosts = join_hosts(parser)
    flags = hosts.on_each(lambda: parser.read(defaults=dict.fromkeys(fields)))
    options = {name: value for name, value in flags.items() if name in fields}
    planned = Experiment.read(flags["file"], hosts=hosts, **options)
    with _resumable(parser.typed, hosts, bool(planned.replaced)):
        results, report = planned.train()
    tables.print_compared(results, [config.has_preset for config in planned.configs.values()])
    if report:
        print(f"\nReport: {report}")
    return _status(results)


def _launch(function: Callable[..., T], parser: Parser, config: Config, hosts: Hosts) -> T:
    """Return what `run` or `tune` gives, in the folder that was asked for or in a new one."""
    given, title = config.options.get("out"), f"{config.given['algorithm']}-{config.env.name}"
    out = hosts.lead(lambda: given or str(new_folder(title)))
    words = parser.typed if given else [*parser.typed, "--out", out]
    options = config.options | {"out": out, "hosts": hosts}
    with _resumable(words, hosts, bool(options.get("overwrite"))):
        return function(config.algo, config.env, config.total_steps, **options)


@contextlib.contextmanager
def _resumable(command: Sequence[str], hosts: Hosts, overwrites: bool) -> Iterator[None]:
    """If training within this is cut short, say which command resumes it.

    On any host but the first, the command ends here.
    """
    use_compilation_cache()

    def advice(still_to_replace: bool = False) -> str:
        # The last flag wins, over an earlier one and over a file.
        words = [*command, "--no-overwrite"] if overwrites and not still_to_replace else command
        return f"To resume:\n  jaxrl {shlex.join(words)}"

    try:
        with warnings.catch_warnings():  # `_status` says it, after the scores.
            warnings.filterwarnings("ignore", ".*The result is not stored")
            yield
    except Interrupted as stop:
        status = 128 + stop.signal if stop.signal else 0
        raise Exit(status, f"{stop.saved} {advice(stop.still_to_replace)}") from None
    except HostLost as loss:
        raise Exit(1, f"error: {loss} {advice()}") from None
    if hosts.index:
        raise Exit(0, f"Host {hosts.index} has finished. Host 0 has the results.")


def _status(results: Sequence[Result]) -> int:
    if errors := [result.save_error for result in results if result.save_error]:
        advice = "Make room and repeat the command, which resumes from any checkpoint."
        print(f"error: {errors[0]} The result is not stored. {advice}", file=sys.stderr)
        return 1
    if not all(result.diverged.all() for result in results):
        return 0
    message = "error: Every agent diverged: a reward or a weight became NaN or infinite."
    print(message, file=sys.stderr)
    return 1
