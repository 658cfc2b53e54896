"""The `jaxrl` command: flags in, tables and progress out."""

import atexit
import gc
import sys
from collections.abc import Sequence

from jaxrl.cli import terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a mistake in what was asked."""
    atexit.register(gc.freeze)  # Collecting JAX's objects at exit would take a third of a second.
    try:
        with terminal.postponed_interrupt():
            from jaxrl.cli.commands import dispatch
        with terminal.tolerant_output():
            return dispatch(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return terminal.STOPPED
