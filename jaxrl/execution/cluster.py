"""An `Executor` on each of several hosts, used from the first as if it were one."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxrl.core import trees
from jaxrl.core.types import PyTree
from jaxrl.execution import machine
from jaxrl.execution.executor import Executor, Status, Tiling
from jaxrl.execution.hosts import Commands, Hosts
from jaxrl.execution.waves import Arrays


def commands(hosts: Hosts, executor: Callable[[], Executor]) -> Commands:
    """Return what `Cluster` calls on each host, given how that host gets its executor."""

    def execute(method: str, *arguments: PyTree) -> PyTree:
        value = getattr(executor(), method)(*arguments)
        return list(value) if isinstance(value, tuple) else value  # A message has no named tuples.

    return {
        "execute": execute,
        "start": lambda shares: execute("start", *shares[hosts.index]),
        "concurrency": machine.concurrency,
    }


class Cluster:
    """Each host takes whole tiles of every wave, in proportion to how many it runs at once."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    def device_name(self) -> str:
        return f"{self._hosts.count} hosts: " + "; ".join(dict.fromkeys(self._all("device_name")))

    def stop_signal(self) -> int:
        return max(self._all("stop_signal"))

    def check_memory(self) -> int:
        return self._all("check_memory")[0]

    def compile(self, group: int, resumed_width: int = 0) -> Tiling:
        concurrency = sum(self._hosts.call("concurrency"))
        widths = {resumed_width or min(self._all("best_width", group, concurrency))}
        while True:  # A host that is short of memory narrows its tiles, and then all must.
            offers = [Tiling(*x) for x in self._all("compile", group, resumed_width, min(widths))]
            if len(widths := {offer.width for offer in offers}) == 1:
                break
        self._width, self._shares = min(widths), [offer.concurrency for offer in offers]
        depth = min(offer.depth for offer in offers)
        return offers[0]._replace(concurrency=sum(self._shares), depth=depth)

    def start(self, first: int, stop: int, restored: Arrays) -> Status:
        tiles = -(-(stop - first) // self._width)
        bounds = -(-tiles * np.cumsum([0, *self._shares]) // sum(self._shares))
        agents = np.minimum(first + bounds * self._width, stop).tolist()
        shares = [
            (*agents[host : host + 2], trees.take(restored, slice(*bounds[host : host + 2])))
            for host in range(self._hosts.count)
        ]
        return _combined(self._hosts.call("start", shares))

    def advance(self, blocks: int) -> Status:
        return _combined(self._all("advance", blocks))

    def metrics(self, names: Sequence[str] | None, first: int, stop: int) -> dict[str, np.ndarray]:
        return _joined(self._all("metrics", names, first, stop))

    def evaluations(self) -> Arrays:
        return _joined(self._all("evaluations"))

    def checkpoint(self) -> Arrays | None:
        shares = self._all("checkpoint")
        return None if None in shares else _joined(shares)

    def score(self) -> Arrays | None:
        shares = self._all("score")
        return None if None in shares else _joined(shares)

    def release(self) -> None:
        self._all("release")

    def _all(self, method: str, *arguments: PyTree) -> list[PyTree]:
        return self._hosts.call("execute", method, *arguments)


def _combined(statuses: list[list[int]]) -> Status:
    blocks, steps, evaluating = zip(*statuses, strict=True)
    return Status(min(blocks), sum(steps), max(evaluating))


def _joined(shares: list[Arrays]) -> Arrays:
    """A host may have no agent in a wave."""
    return trees.concatenate([share for share in shares if share] or [{}])
