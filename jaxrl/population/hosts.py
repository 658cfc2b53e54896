"""The processes that share a run, and how they talk.

Agents never exchange anything, so hosts need no collectives. They pass progress, checkpoints and
results through the key-value store of `jax.distributed`, as arrays and JSON.
"""

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

from jaxrl.core.errors import JaxrlError
from jaxrl.policies import storage

T = TypeVar("T")
_CHUNK_BYTES = 1 << 26  # One message cannot pass 2 GB.


class HostLost(RuntimeError):
    """Another host of a distributed run has stopped answering."""

    def __init__(self, host: int | str) -> None:
        super().__init__(
            f"Host {host} was lost, so the run has ended. Repeat it, on any number of hosts, to go "
            "on from its last checkpoint."
        )


class Hosts:
    """One process by itself. All hosts must call the same methods in the same order."""

    index, count = 0, 1

    def gather(self, tree: T, only_to_first: bool = False) -> list[T]:
        """Return every host's `tree`, in the hosts' order."""
        return [tree]

    def ask_first(self, function: Callable[[], T]) -> T:
        """Return, on every host, what `function` gives on the first."""
        return self.gather(function() if self.index == 0 else None)[0]  # type: ignore[return-value]

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Within this, an error on one host is raised on all."""
        return contextlib.nullcontext()


class Cluster(Hosts):
    def __init__(self, timeout: float) -> None:
        from jax._src.distributed import global_state  # JAX has no public name for the store.

        self.index, self.count = global_state.process_id, global_state.num_processes
        self._store: Any = global_state.client
        self._timeout, self._round = timeout, 0
        self._known: Exception | None = None  # The latest error that every host has.
        self._exiting = threading.Event()
        beating = threading.Thread(target=self._beat, daemon=True)
        beating.start()
        atexit.register(lambda: (self._exiting.set(), beating.join()))  # type: ignore[func-returns-value]

    def gather(self, tree: T, only_to_first: bool = False) -> list[T]:
        headers = self._exchange(
            b"" if only_to_first and self.index == 0 else storage.to_bytes(tree)
        )
        for host, header in enumerate(headers):
            if header.startswith(b"!"):
                self._known = JaxrlError(f"On host {host}: {header[1:].decode()}")
                raise self._known
        if only_to_first and self.index:
            return []
        return [
            tree if host == self.index else self._read(host, int(header))
            for host, header in enumerate(headers)
        ]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if error is not self._known and not isinstance(error, HostLost):
                self._known = error
                self._exchange(b"", f"!{error}")
            raise

    def _exchange(self, data: bytes, error: str = "") -> list[bytes]:
        """Post a message in chunks, and return each host's header: their number, or an error."""
        self._round += 1
        starts = range(0, len(data), _CHUNK_BYTES)
        for chunk, start in enumerate(starts):
            self._store.key_value_set_bytes(
                self._key(self.index, chunk), data[start : start + _CHUNK_BYTES]
            )
        self._store.key_value_set(self._key(self.index, "header"), error or str(len(starts)))
        headers = [self._await(host, "header") for host in range(self.count)]
        # Every host has come this far, so all have read the round before.
        self._store.key_value_delete(f"jaxrl/{self._round - 1}/{self.index}/")
        return headers

    def _read(self, host: int, chunks: int) -> Any:
        return storage.from_bytes(b"".join(self._await(host, chunk) for chunk in range(chunks)))

    def _await(self, host: int, part: int | str) -> bytes:
        beats, heard = None, time.monotonic()
        while time.monotonic() - heard < self._timeout:
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                # A chunk is known to be there, and may be slow to arrive.
                patience = 1000 if part == "header" else 600_000
                return self._store.blocking_key_value_get_bytes(self._key(host, part), patience)
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                if beats != (beats := self._store.key_value_try_get(f"jaxrl/beats/{host}")):
                    heard = time.monotonic()
        atexit.register(_leave)
        raise HostLost(host)

    def _key(self, host: int, part: int | str) -> str:
        return f"jaxrl/{self._round}/{host}/{part}"

    def _beat(self) -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            while not self._exiting.wait(0.5):
                self._store.key_value_increment(f"jaxrl/beats/{self.index}", 1)


def _leave() -> None:
    """End the process before JAX's own exit, which would wait for the lost host and then abort."""
    sys.stdout.flush()
    os._exit(1)
