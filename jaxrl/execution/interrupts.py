"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator

# `timeout` signals a process and then its group, so one request can arrive twice within this.
_ECHO_SECONDS = 0.1


class Interrupted(KeyboardInterrupt):
    """A run was stopped by a signal, or by its callback. `signal` is then 0."""

    def __init__(self, saved: str, signal: int, still_to_replace: bool = False) -> None:
        advice = "" if still_to_replace else ", leaving out any overwrite=True"
        super().__init__(f"{saved} Repeat the call to resume{advice}.")
        self.saved, self.signal, self.still_to_replace = saved, signal, still_to_replace


@dataclasses.dataclass
class StopRequest:
    signal: int = 0  # The one that arrived, if any has.


@contextlib.contextmanager
def deferred_signals(request: StopRequest) -> Iterator[None]:
    """Note the first SIGINT or SIGTERM instead of acting on it. A second one acts at once."""
    handlers: dict[int, Callable[..., object] | int | None] = {}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def note(number: int, _: object) -> None:
        if not request.signal:
            request.signal = number
            time.sleep(_ECHO_SECONDS)
            restore()

    if threading.current_thread() is threading.main_thread():  # No other may handle signals.
        handlers.update({n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)})
    try:
        yield
    finally:
        restore()
