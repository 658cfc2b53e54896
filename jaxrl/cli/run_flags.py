"""The flags of the commands that train, read into a `Config` and the hosts that share it."""

from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli.parsing import Parser
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Default, Field, fields_of
from jaxrl.core.types import Keywords
from jaxrl.execution.connection import connect
from jaxrl.execution.hosts import Hosts
from jaxrl.tuning.config import sweeps
from jaxrl.tuning.config.files import read_config
from jaxrl.tuning.config.layers import (
    RUN_FIELDS,
    Config,
    algorithm_class,
    build_config,
    canonical,
    preset_of,
)
from jaxrl.tuning.config.values import parse_value
from jaxrl.tuning.halving import SEARCH_DEFAULTS

HOST_FIELDS = {
    "distributed": Field(bool, False, "Share the run with other hosts that get the same command."),
    "coordinator": Field(str, None, "HOST:PORT of process 0. By default, from the scheduler."),
    "num_processes": Field(int, None, "How many processes take part. Likewise."),
    "process_id": Field(int, None, "This one's number, from 0. Likewise."),
    "host_timeout": Field(float, 30, "Seconds of silence after which a host counts as lost."),
}
_MAIN_JOB: Keywords = {"num_seeds": Default(1024)}  # If no algorithm or environment is named.


def read_run(parser: Parser, *, searches: bool) -> tuple[Config, Hosts]:
    """Return what `train`, or with `searches` what `sweep` or `tune`, is asked for."""
    parser.usage = f"{parser.prog} [ALGORITHM] [FLAGS]"
    parser.epilog = f"ALGORITHM is MODULE:CLASS for your own, or one of {', '.join(ALGORITHMS)}."
    hosts = join_hosts(parser)
    return hosts.on_each(lambda: _read_config(parser, searches)), hosts


def _read_config(parser: Parser, searches: bool) -> Config:
    is_named = parser.words and not parser.words[0].startswith("-")
    named = {"algorithm": parser.words.pop(0)} if is_named else {}
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings. Flags win.")
    parser.add_env_params(of_evaluations=True)
    if searches:
        _add_search_flags(parser)
    parser.add_fields("the run", RUN_FIELDS)
    flags = (
        parser.read_known()
    )  # They say which algorithm it is, and so which further flags there are.
    file = flags.get("config", "")
    named |= {"env": flags["env"]} if "env" in flags else {}
    typed = (read_config(file) if file else {}) | named
    base = SEARCH_DEFAULTS if searches else {} if typed.keys() & {"algorithm", "env"} else _MAIN_JOB
    settings = base | canonical(typed, file)
    unread = {word[2:].partition("=")[0] for word in parser.unread}
    if not searches and {*settings, *unread} & {*sweeps.KEYS}:
        raise JaxrlError("train runs one setting. To try several, use `jaxrl sweep`.")

    name = settings["algorithm"]
    parser.add_fields(f"{name} (turn a flag off with --no-FLAG)", fields_of(algorithm_class(name)))
    parser.add_fields("several hosts", HOST_FIELDS)
    flags = parser.read(defaults=preset_of(settings, settings["env"]) | settings)
    overrides = {n: v for n, v in flags.items() if n not in ("config", "env", *HOST_FIELDS)}
    config = build_config(settings, overrides)
    if searches and "sweep" not in config.options:
        command = parser.typed[0]
        raise JaxrlError(f"{command} needs settings to try, such as --grid gamma=0.9,0.99.")
    return config


def join_hosts(parser: Parser) -> Hosts:
    """Return the hosts that the flags ask for. This must come before any other use of JAX.

    No other flag is read yet, so that every host hears of a mistake in one.
    """
    own = Parser(parser.typed[0], None, parser.words)
    own.add_fields("several hosts", HOST_FIELDS)
    if {"-h", "--help"} & {*parser.words}:
        return Hosts()
    flags = own.read_known()
    given = {n: parse_value(n, f, flags.get(n, f.default)) for n, f in HOST_FIELDS.items()}
    distributed, timeout = given.pop("distributed"), given.pop("host_timeout")
    if distributed is True:
        return connect(**given, timeout=timeout)
    if distributed is not False:
        raise JaxrlError(f"--distributed takes no value, but {distributed!r} follows it.")
    for name in flags.keys() & HOST_FIELDS.keys() - {"distributed"}:
        raise JaxrlError(f"--{name.replace('_', '-')} needs --distributed.")
    return Hosts()


def _add_search_flags(parser: Parser) -> None:
    group = parser.add_argument_group("the search (NAME is a setting below, or env.PARAMETER)")
    for flag, metavar, text in (
        ("grid", "NAME=A,B,C", "Try each value. Several grids are crossed. Sizes: [64,64],[32]."),
        ("random", "NAME=LOW:HIGH", "Draw from a range, from log:LOW:HIGH, or from A,B,C."),
        ("point", "'NAME=A NAME=B'", "Try exactly this setting; repeat for more."),
    ):
        dest = "points" if flag == "point" else flag
        group.add_argument(f"--{flag}", dest=dest, action="append", metavar=metavar, help=text)
    group.add_argument("--samples", metavar="N", help=f"Draws of --random. [{sweeps.SAMPLES}]")
