"""Keeping what happens to a command's terminal from ending it with a traceback."""

import contextlib
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

STOPPED = 128 + signal.SIGINT
_IN_ASCII = {"↑": "^", "→": ">", "↓": "v", "←": "<", "−": "-", "∞": "inf", "×": "x", "±": "+/-"}
_IN_ASCII |= {"α": "alpha", "β": "beta", "γ": "gamma", "ε": "epsilon", "λ": "lambda", "…": "..."}


@contextlib.contextmanager
def postponed_interrupt() -> Iterator[None]:
    """Raise a Ctrl-C only after this block, as an import may turn it into any other exception."""
    arrived: list[int] = []
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            usual = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield
    if arrived:
        raise KeyboardInterrupt


@contextlib.contextmanager
def tolerant_output() -> Iterator[None]:
    """Print notices and warnings plainly, and survive a closed pipe or a narrow encoding."""
    output: Any = _Output(sys.stdout)
    logger, handler = logging.getLogger("jaxrl"), logging.StreamHandler(output)
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    usual_format, warnings.formatwarning = warnings.formatwarning, _one_line
    try:
        with contextlib.redirect_stdout(output):
            yield
    finally:
        output.flush()
        logger.removeHandler(handler)
        logger.propagate, warnings.formatwarning = propagates, usual_format


def _one_line(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"warning: {message}\n"


class _Output:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_closed():
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                plain, encoding = text.translate(str.maketrans(_IN_ASCII)), self._stream.encoding
                self._stream.write(plain.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._unless_closed():
            self._stream.flush()

    @contextlib.contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # Python would meet it again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if not isinstance(error, BrokenPipeError):
                print(f"Cannot print: {error.strerror}.", file=sys.stderr)
