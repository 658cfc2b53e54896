"""Starting a worker, asking it things, and finding out why it does not answer."""

import contextlib
import dataclasses
import functools
import io
import itertools
import marshal
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from jaxrl.core.errors import JaxrlError, brief, is_users_file
from jaxrl.core.types import Keywords

_KEYS = itertools.count()
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "PYTHONUNBUFFERED": "1",  # A worker is killed, and would lose what a simulator printed.
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


class SimulatorError(JaxrlError):
    """A simulator raised, died or hung. The message has its own traceback."""


@dataclasses.dataclass(frozen=True, eq=False)
class Blueprint:
    """How to build copies of one simulator. It equals only itself, so it can key jit's cache."""

    name: str
    kind: Any  # A class from `copies`.
    source: Any  # What that class builds from. It is pickled, unless it runs in this process.
    options: Keywords
    in_process: bool
    timeout: float  # In seconds, for one answer.
    layout: Any = None  # A `worker.Layout`, once it has been probed.
    key: int = dataclasses.field(init=False, default_factory=_KEYS.__next__)

    @functools.cached_property
    def record(self) -> np.dtype:
        return self.layout.record


def pickled(source: Any, creator: Any) -> bytes:
    """Return a source for another process, with the user's modules as they are now in this one.

    A module that holds a lock or a C library cannot be sent, and the worker imports it instead.
    """
    loaded = [module for module in list(sys.modules.values()) if is_users_module(module)]
    own = [module for module in loaded if module.__name__ == getattr(creator, "__module__", "")]
    for modules in (loaded, own, []):
        with contextlib.ExitStack() as stack:
            for module in {m.__name__: m for m in modules if m.__name__ in sys.modules}.values():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                _Pickler(file := io.BytesIO()).dump(source)
                return file.getvalue()
            except (
                TypeError,
                ValueError,
                AttributeError,
                RuntimeError,
                pickle.PicklingError,
            ) as error:
                cause = brief(error)
    raise JaxrlError(
        f"The simulator cannot be sent to another process ({cause}). Create that object inside "
        "its constructor, or pass in_process=True to make."
    )


def is_users_module(module: object) -> bool:
    file = str(vars(module).get("__file__")) if type(module) is types.ModuleType else ""
    return file.endswith(".py") and is_users_file(file)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):  # cloudpickle would drop its file from tracebacks.
            return marshal.loads, (marshal.dumps(obj),)
        return super().reducer_override(obj)


class Worker:
    """A process of its own. loky starts it without importing the user's script again."""

    def __init__(self) -> None:
        from loky.backend import get_context

        from jaxrl.simulators import worker

        context: Any = get_context("loky")
        self.lock, self.knows = threading.Lock(), set[int]()
        self.crashes = tempfile.NamedTemporaryFile("r", prefix="jaxrl-", delete=False)  # noqa: SIM115
        self.connection, theirs = context.Pipe()
        arguments = theirs, self.crashes.name, os.getpid()
        env = _ENVIRONMENT | dict(os.environ)
        self.process = context.Process(target=worker.serve, args=arguments, env=env)
        self.process.start()
        theirs.close()
        self.waiter = worker.Waiter(self.connection)

    def send(self, blueprint: Blueprint, method: str, argument: Any) -> None:
        setup = None
        if blueprint.key not in self.knows:
            self.knows.add(blueprint.key)
            setup = blueprint.kind, blueprint.source, blueprint.options, blueprint.layout
        if isinstance(argument, np.ndarray):  # Pickling an array would take longer than a step.
            argument = argument.tobytes(), len(argument)
        try:
            self.connection.send_bytes(pickle.dumps((blueprint.key, setup, method, argument)))
        except OSError:
            raise self._died(blueprint) from None

    def receive(self, blueprint: Blueprint, must_stop: Callable[[], bool]) -> Any:
        deadline = time.perf_counter() + blueprint.timeout
        try:
            while not self.waiter.is_readable(0.2):
                if must_stop():
                    raise self._hung(f"{blueprint.name} was stopped while it was here")
                if time.perf_counter() > deadline:
                    raise self._hung(
                        f"{blueprint.name} gave no answer within its simulator_timeout of "
                        f"{blueprint.timeout:g} s. It was here"
                    )
            failure, answer = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._died(blueprint) from None
        if failure:
            raise SimulatorError(f"{blueprint.name} raised an error:\n{failure}")
        return answer

    def _hung(self, what: str) -> SimulatorError:
        os.kill(self.process.pid, signal.SIGUSR1)
        time.sleep(0.3)
        return SimulatorError(f"{what}:\n{self._stack()}")

    def _died(self, blueprint: Blueprint) -> SimulatorError:
        self.process.join(1)
        code = self.process.exitcode or 0
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        return SimulatorError(
            f"{blueprint.name}'s process died ({cause}).\n{self._stack()}".rstrip()
        )

    def _stack(self) -> str:
        """Return what the process wrote, as far up as its frames are the simulator's."""
        lines, here = self.crashes.read().splitlines(), os.path.dirname(__file__)
        return "\n".join(itertools.takewhile(lambda line: here not in line, lines))

    def kill(self) -> None:
        """End the process, and any that a simulator started."""
        for end in (os.killpg, os.kill) if self.process.is_alive() else (os.killpg,):
            with contextlib.suppress(ProcessLookupError):
                end(self.process.pid, signal.SIGKILL)
        self.process.join()
        Path(self.crashes.name).unlink(missing_ok=True)


class InProcess:
    """The same interface without a process, for a debugger or for what cannot be pickled."""

    def __init__(self) -> None:
        self.lock, self.hosts = threading.Lock(), dict[int, Any]()

    def send(self, blueprint: Blueprint, method: str, argument: Any) -> None:
        from jaxrl.simulators import worker

        try:
            if blueprint.key not in self.hosts:
                setup = blueprint.kind, blueprint.source, blueprint.options, blueprint.layout
                self.hosts[blueprint.key] = worker.Host(*setup)
            self.answer = getattr(self.hosts[blueprint.key], method)(argument)
        except Exception as error:
            failure = worker.own_traceback(error)
            raise SimulatorError(f"{blueprint.name} raised an error:\n{failure}") from None

    def receive(self, blueprint: Blueprint, must_stop: Callable[[], bool]) -> Any:
        return self.answer

    def kill(self) -> None:
        for host in self.hosts.values():
            with contextlib.suppress(Exception):  # The failure that led here is the one to show.
                host.copies.close(list(host.ticks))
