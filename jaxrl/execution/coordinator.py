"""The two parts of `jax.distributed` that have no public name: its client, and its detection."""

import atexit
import contextlib
from collections.abc import Iterable

import jax

_CHUNK_BYTES = 1 << 26  # One message cannot pass 2 GB.


class HostLost(RuntimeError):
    """Another host of a distributed run has stopped answering."""

    def __init__(self, host: int) -> None:
        super().__init__(
            f"Host {host} was lost, so the run has ended. Repeat it, on any number of hosts, to "
            "resume from its last checkpoint."
        )


class Coordinator:
    """Passes bytes through the key-value store on host 0. JAX's heartbeats show who is alive."""

    def __init__(self) -> None:
        from jax._src.distributed import global_state

        assert global_state.client is not None
        self._client, self._round = global_state.client, 0
        self.index, self.count = global_state.process_id, global_state.num_processes
        if self.index == 0:
            atexit.register(self._outlive_the_others)

    def exchange(self, data: bytes, read: Iterable[int]) -> list[bytes]:
        """Post some bytes, wait for every host to do the same, and return those of some hosts."""
        self._round += 1
        try:
            for number, start in enumerate(range(0, len(data), _CHUNK_BYTES)):
                key = f"jaxrl/{self._round}/{self.index}/{number:06}"
                self._client.key_value_set_bytes(key, data[start : start + _CHUNK_BYTES])
            alive = self._barrier()
            # Every host has come this far, so all have read the round before.
            self._client.key_value_delete(f"jaxrl/{self._round - 1}/{self.index}/")
            for host in sorted({*range(self.count)} - alive):
                raise HostLost(host)
            return [self._read(host) for host in read]
        except jax.errors.JaxRuntimeError as error:
            raise HostLost(0) from error

    def _read(self, host: int) -> bytes:
        chunks: list[bytes] = []
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # There is no further chunk.
            while True:
                key = f"jaxrl/{self._round}/{host}/{len(chunks):06}"
                chunks.append(self._client.key_value_try_get_bytes(key))
        if not chunks:  # It reached the barrier on its way out.
            raise HostLost(host)
        return b"".join(chunks)

    def _barrier(self) -> set[int]:
        """Wait until each host has come here or is gone, and return those that have come."""
        return set(self._client.get_live_nodes(list(range(self.count))))

    def _outlive_the_others(self) -> None:
        """JAX aborts any host that is still running when the first one ends."""
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            while self._barrier() != {0}:
                pass


def detect(
    address: str | None, count: int | None, index: int | None
) -> tuple[str | None, int | None, int | None, list[int] | None]:
    """Return those three and this process's GPUs, with what is missing taken from the scheduler.

    JAX would do this itself, but only after it needs to know which address to listen on.
    """
    from jax._src.clusters import ClusterEnv

    *found, gpus = ClusterEnv.auto_detect_unset_distributed_params(
        address, count, index, None, None, 300
    )
    return *found, gpus and list(gpus)  # type: ignore[return-value]
