"""Choosing the command, and turning how it ends into an exit status."""

import sys

from jaxrl.cli import (
    evaluate,
    experiment,
    export,
    listing,
    render,
    report,
    solve,
    sweep,
    train,
    tune,
)
from jaxrl.cli.launch import Exit
from jaxrl.cli.terminal import STOPPED
from jaxrl.core.errors import JaxrlError, match
from jaxrl.population import HostLost

_COMMANDS = {
    "train": train,
    "sweep": sweep,
    "tune": tune,
    "experiment": experiment,
    "eval": evaluate,
    "report": report,
    "render": render,
    "export": export,
    "solve": solve,
    "list": listing,
}


def dispatch(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        print("usage: jaxrl COMMAND [--help]\n")
        for name, module in _COMMANDS.items():
            print(f"  {name:12}{module.__doc__}")
        return 0
    try:
        return _COMMANDS[match("command", argv[0], _COMMANDS)].main(argv[1:])
    except JaxrlError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Exit as end:
        print(end.message, file=sys.stderr)
        return end.status
    except HostLost as loss:
        print(f"error: {loss}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return STOPPED
