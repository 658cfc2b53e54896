"""What the commands that train share: their folder, and how they stop and end."""

import contextlib
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.folders import new_folder
from jaxrl.cli.request import Request
from jaxrl.population import HostLost, Interrupted, Result
from jaxrl.population.hosts import Hosts

T = TypeVar("T")


class Exit(Exception):
    """The command ends early, with a status and a message that is not a user's mistake."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def launch(function: Callable[..., T], request: Request, command: Sequence[str]) -> T:
    """Return what `run` or `tune` gives for a request. On any host but the first, just end."""
    options, hosts = request.options, request.options["hosts"]
    title = f"{request.algorithm}-{request.env.name}"
    out = hosts.ask_first(lambda: options["out"] or str(new_folder(title)))
    arguments: dict[str, Any] = options | {"out": out}
    words = [*command, *([] if options["out"] else ["--out", out])]
    with resumable(words, hosts, bool(options["overwrite"])):
        return function(request.algo, request.env, **arguments)


@contextlib.contextmanager
def resumable(command: Sequence[str], hosts: Hosts, overwrites: bool) -> Iterator[None]:
    """If training within this is cut short, say which command carries it on."""
    use_compilation_cache()

    def advice(still_to_replace: bool = False) -> str:
        # The last flag wins, over an earlier one and over a file.
        words = [*command, *["--no-overwrite"] * (overwrites and not still_to_replace)]
        return f"To go on:\n  jaxrl {shlex.join(words)}"

    try:
        with warnings.catch_warnings():  # `status` says it, after the scores.
            warnings.filterwarnings("ignore", ".*The result is not stored")
            yield
    except Interrupted as stop:
        raise Exit(128 + stop.signal, f"{stop.saved} {advice(stop.still_to_replace)}") from None
    except HostLost as loss:
        raise Exit(1, f"error: {loss} {advice()}") from None
    if hosts.index:
        raise Exit(0, f"Host {hosts.index} has finished. Host 0 has the results.")


def status(results: Sequence[Result]) -> int:
    if errors := [result.save_error for result in results if result.save_error]:
        advice = "Make room and repeat the command, which goes on from any checkpoint."
        print(f"error: {errors[0]} The result is not stored. {advice}", file=sys.stderr)
        return 1
    if not all(result.diverged.all() for result in results):
        return 0
    message = "error: Every agent diverged: a reward or a weight became NaN or infinite."
    print(message, file=sys.stderr)
    return 1
