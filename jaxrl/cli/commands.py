"""Choosing the command, and turning how it ends into an exit status."""

import sys

from jaxrl.cli import finished, listing, solve, training
from jaxrl.cli.parsing import Parser
from jaxrl.cli.tables import print_rows
from jaxrl.core.errors import JaxrlError, match
from jaxrl.execution.coordinator import HostLost

_COMMANDS = {
    "train": training.train,
    "sweep": training.sweep,
    "tune": training.tune,
    "experiment": training.experiment,
    "eval": finished.evaluate,
    "report": finished.report,
    "render": finished.render,
    "export": finished.export,
    "solve": solve.solve,
    "list": listing.list_names,
}


def dispatch(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        print("usage: jaxrl COMMAND [--help]\n")
        print_rows((name, command.__doc__) for name, command in _COMMANDS.items())
        return 0
    try:
        name = match("command", argv[0], _COMMANDS)
        return _COMMANDS[name](Parser(name, _COMMANDS[name].__doc__, argv[1:]))
    except JaxrlError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except training.Exit as end:
        print(end.message, file=sys.stderr)
        return end.status
    except HostLost as loss:
        print(f"error: {loss}", file=sys.stderr)
        return 1
