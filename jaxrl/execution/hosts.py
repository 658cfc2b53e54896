"""The processes that share a run. The first host leads, and the others do what it asks.

Agents never exchange anything, so hosts need no collectives. Messages are arrays and JSON.
"""

import signal
from collections.abc import Callable, Mapping
from typing import TypeVar

from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import PyTree
from jaxrl.execution.coordinator import Coordinator, HostLost
from jaxrl.execution.interrupts import Interrupted
from jaxrl.policies import storage

T = TypeVar("T")
Commands = Mapping[str, Callable[..., PyTree]]


class Hosts:
    """All hosts must call `lead` and `on_each` in the same order. `Hosts()` is one by itself."""

    def __init__(self, coordinator: Coordinator | None = None) -> None:
        self._coordinator = coordinator
        self.index, self.count = (coordinator.index, coordinator.count) if coordinator else (0, 1)
        self._commands: Commands = {}
        self._failure = ""  # The first failed command's error, with its host.

    def lead(self, function: Callable[[], T], commands: Commands | None = None) -> T:
        """Call `function` on the first host, and return its value or raise its error on all.

        Until then, every host runs its own `commands` whenever the first uses `call`.
        """
        self._commands, self._failure = commands or {}, ""
        if self.index:
            return self._follow()
        try:
            value = function()
        except HostLost:  # Every other host has noticed too.
            raise
        except Interrupted as stop:
            self._broadcast({"stop": [stop.saved, stop.signal, stop.still_to_replace]})
            raise
        except KeyboardInterrupt:
            self._broadcast({"stop": ["Host 0 was stopped.", int(signal.SIGINT)]})
            raise
        except Exception as error:
            self._broadcast({"error": self._failure or f"On host 0: {error}"})
            raise
        self._broadcast({"value": value})
        return value

    def call(self, command: str, *arguments: PyTree) -> list[PyTree]:
        """Run a command on every host, and return the values in order. Only within `lead`."""
        self._broadcast({"command": command, "arguments": arguments})
        replies, own_error = self._run(command, arguments)
        if own_error:
            raise own_error
        for host, reply in enumerate(replies):
            if "error" in reply:
                self._failure = f"On host {host}: {reply['error']}"
                raise JaxrlError(self._failure)
        return [reply["value"] for reply in replies]

    def on_each(self, function: Callable[[], T]) -> T:
        """Return what `function` gives on this host. If it raises on any, all raise."""
        values: list[T] = []
        self.lead(lambda: self.call("run"), {"run": lambda: values.append(function())})
        return values[0]

    def _follow(self) -> PyTree:
        own_error = None
        while "command" in (message := self._broadcast(None)):
            own_error = self._run(message["command"], message["arguments"])[1]
        if "stop" in message:
            raise Interrupted(*message["stop"])
        if "error" in message:
            raise own_error or JaxrlError(message["error"])
        return message["value"]

    def _run(self, command: str, arguments: tuple[PyTree]) -> tuple[list[PyTree], Exception | None]:
        """Return every host's reply, if this is the first, and this host's own error."""
        try:
            reply, own_error = {"value": self._commands[command](*arguments)}, None
        except Exception as error:
            reply, own_error = {"error": str(error)}, error
        if self._coordinator is None:
            return [reply], own_error
        if self.index:
            self._coordinator.exchange(storage.to_bytes(reply), read=[])
            return [], own_error
        others = self._coordinator.exchange(b"", read=range(1, self.count))
        return [reply, *map(storage.from_bytes, others)], own_error

    def _broadcast(self, message: PyTree) -> PyTree:
        """Return the first host's message."""
        if self._coordinator is None:
            return message
        if self.index:
            return storage.from_bytes(*self._coordinator.exchange(b"", read=[0]))
        self._coordinator.exchange(storage.to_bytes(message), read=[])
        return message
