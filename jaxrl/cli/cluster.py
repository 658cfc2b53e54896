"""The flags that spread a command over hosts."""

import os
import signal
import subprocess
import sys
from typing import Any

from jaxrl.cli.parsing import Parser
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Field
from jaxrl.population import HostLost, connect
from jaxrl.population.hosts import Hosts

FIELDS = {
    "distributed": Field(bool, False, "Share the run with other hosts that get the same command."),
    "coordinator": Field(str, None, "HOST:PORT of process 0. By default, from the scheduler."),
    "num_processes": Field(int, None, "How many processes take part. Likewise."),
    "process_id": Field(int, None, "This one's number, from 0. Likewise."),
    "host_timeout": Field(float, 30, "Seconds of silence after which a host counts as lost."),
}


def add_flags(parser: Parser) -> None:
    parser.add_fields("several hosts", FIELDS, {})


def join(flags: dict[str, Any]) -> Hosts:
    """Return the hosts that the flags ask for. This must come before any other use of JAX."""
    asked, *where, timeout = Parser.values(flags, FIELDS)
    if asked is not True:
        for name in flags.keys() & FIELDS.keys() - {"distributed"}:
            raise JaxrlError(f"--{name.replace('_', '-')} needs --distributed.")
        if asked is not False:
            raise JaxrlError(f"--distributed takes no value, but {asked!r} follows it.")
        return Hosts()
    hosts = connect(where[0], where[1], where[2], timeout=timeout)
    if hosts.index:
        _explain_abort(f"error: {HostLost(0)}")
    return hosts


def _explain_abort(message: str) -> None:
    """Have a message printed if this process aborts, as JAX makes it when the coordinator goes.

    No Python code runs after an abort, so a small process waits for the signal's number.
    """
    script = (
        f"import sys; {int(signal.SIGABRT)} in sys.stdin.buffer.read() and sys.exit({message!r})"
    )
    command = [sys.executable, "-I", "-S", "-c", script]
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    assert watcher.stdin
    os.set_blocking(pipe := os.dup(watcher.stdin.fileno()), False)
    signal.signal(signal.SIGABRT, lambda *_: None)
    signal.set_wakeup_fd(pipe)
