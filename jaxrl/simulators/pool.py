"""The workers that all simulators share: one for each core, alive only while some copy is open."""

import atexit
import collections
import contextlib
import functools
import itertools
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.simulators.processes import Blueprint, InProcess, SimulatorError, Worker

_ID, _TICK = 0, 1  # Columns of a request, as in `worker`.
_GRACE_SECONDS = 5  # That simulators get to finish their work after Ctrl-C.
_HERE = -1  # The place of simulators that run in this process.


class Watcher(NamedTuple):
    is_signalled: Callable[[], Any] = bool  # Whether Ctrl-C has asked the caller to stop.
    threads: int = 1  # That call simulators at once.
    is_patient: Callable[[], Any] = bool  # While it is, only a call that hangs is ended.


class Pool:
    def __init__(self) -> None:
        self._lock, self._ids = threading.RLock(), itertools.count(1)
        self._workers: dict[int, Worker | InProcess] = {}
        self._open: set[int] = set()
        self._watchers: list[Watcher] = []
        self._signalled_at = 0.0
        self._failure: BaseException | None = None
        self._film: dict[tuple[int, int], Any] | None = None  # Frames, by id and step.

    @functools.cached_property
    def size(self) -> int:
        import loky

        return loky.cpu_count()

    def probe(self, blueprint: Blueprint, info_names: tuple[str, ...] | None) -> dict[str, Any]:
        """Return the facts about a simulator, from a worker that is used for nothing else."""
        worker = InProcess() if blueprint.in_process else Worker()
        try:
            worker.send(blueprint, "probe", None if info_names is None else list(info_names))
            return worker.receive(blueprint, bool)
        finally:
            worker.kill()

    def call(self, blueprint: Blueprint, method: str, request: np.ndarray) -> tuple[Any, Any]:
        """Return the ids and the answer for a request. Rows whose id is not above 0 are skipped."""
        try:
            if self._failure and self._watchers:  # Another thread's, which ends this one too.
                raise self._failure
            if method == "open":
                request = self._with_new_ids(request, np.arange(len(request)))
                method = "open" if self._film is None else "open_filmed"
            routes = self._routes(blueprint, request)
            if routes.repeats and method == "step":
                request = self._forked(blueprint, request, np.array(routes.repeats))
                routes = self._routes(blueprint, request)
            answer = self._ask(blueprint, method, request, routes)
            if method == "close":
                self._forget(request[:, _ID].tolist())
            elif self._film is not None:
                self._take_frames(blueprint, method, request)
            return request[:, _ID], answer
        except BaseException as error:
            self._failure = self._failure or error
            self.abort()
            raise

    def _ask(self, blueprint: Blueprint, method: str, request: np.ndarray, routes: "Routes") -> Any:
        if any(own.is_patient() for own in self._watchers):
            self._signalled_at = 0.0
        if self._must_stop():
            raise SimulatorError(f"{blueprint.name} was stopped in the middle of an iteration.")
        if method.startswith("open"):
            self._start(list(routes.rows))
        elif not self._open.issuperset(routes.ids):
            raise SimulatorError(f"This state of {blueprint.name} has been closed. Reset it anew.")
        # As rows of bytes, records are quicker to copy.
        answer, held = np.zeros((len(request), blueprint.record.itemsize), np.uint8), []
        try:
            for place, rows in routes.rows.items():  # In one order, or threads could deadlock.
                worker = self._workers[place]
                worker.lock.acquire()
                held.append((worker, rows))
                worker.send(blueprint, method, request[rows])
            while held:
                worker, rows = held[0]
                records = np.frombuffer(worker.receive(blueprint, self._must_stop), np.uint8)
                answer[rows] = records.reshape(-1, answer.shape[1])
                held.pop(0)[0].lock.release()
        except BaseException as error:
            self._failure = self._failure or error  # Before another thread reads a stale answer.
            self.abort()
            raise
        finally:
            for worker, _ in held:
                worker.lock.release()
        return np.frombuffer(answer, blueprint.record)

    def _routes(self, blueprint: Blueprint, request: np.ndarray) -> "Routes":
        return _routes(request[:, _ID].tobytes(), 0 if blueprint.in_process else self.size)

    def _with_new_ids(self, request: np.ndarray, rows: np.ndarray) -> np.ndarray:
        request = request.copy()
        with self._lock:
            # Threads that call at once do best with workers of their own, the least loaded.
            load = collections.Counter(number % self.size for number in self._open)
            share = -(-self.size // max((own.threads for own in self._watchers), default=1))
            places = itertools.cycle(sorted(range(self.size), key=load.__getitem__)[:share])
            request[rows, _ID] = ids = [self.size * next(self._ids) + next(places) for _ in rows]
            self._open.update(ids)
        return request

    def _forked(self, blueprint: Blueprint, request: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Give rows copies of their own. `vmap` resets only once for agents that share a key."""
        if request[rows, _TICK].any():
            raise SimulatorError(f"{blueprint.name} cannot take two steps from the same state.")
        request = self._with_new_ids(request, rows)
        self._ask(blueprint, "open", request[rows], self._routes(blueprint, request[rows]))
        return request

    def warm_up(self, blueprint: Blueprint, copies: int) -> None:
        """Start the workers that some copies will need, without waiting for their imports."""
        if not blueprint.in_process:
            self._start(list(range(min(copies, self.size))))

    def _start(self, places: list[int]) -> None:
        with self._lock:
            for place in set(places) - self._workers.keys():
                self._workers[place] = InProcess() if place == _HERE else Worker()
                atexit.unregister(self.abort)  # It must run before multiprocessing waits for them.
                atexit.register(self.abort)

    def _forget(self, ids: list[int]) -> None:
        with self._lock:
            self._open.difference_update(ids)
            if not self._open and not self._watchers:
                self.abort()

    def abort(self) -> None:
        """End every worker, with whatever copies it holds."""
        with self._lock:
            workers, self._workers, self._open = self._workers, {}, set()
            for worker in workers.values():
                worker.kill()

    def _must_stop(self) -> bool:
        if not any([own.is_signalled() for own in self._watchers]):
            return False
        now = time.perf_counter()
        self._signalled_at = self._signalled_at or now
        return now > self._signalled_at + _GRACE_SECONDS

    @contextlib.contextmanager
    def watching(self, watcher: Watcher | None = None) -> Iterator[None]:
        """Within this, a simulator's failure is raised as itself, and any error ends the workers.

        XLA would turn whatever a callback raises into an error of its own.
        """
        with self._lock:
            if not self._watchers:
                self._failure, self._signalled_at = None, 0.0
            self._watchers.append(watcher := watcher or Watcher())
        try:
            yield
        except BaseException as error:
            failure, self._failure = self._failure, None
            self.abort()
            if failure is None or isinstance(error, JaxrlError | KeyboardInterrupt):
                raise
            raise failure from None
        finally:
            with self._lock:
                self._watchers.remove(watcher)
                self._forget([])

    @contextlib.contextmanager
    def filming(self) -> Iterator[None]:
        """Within this, simulators draw every state, as none can be gone back to."""
        self._film = {}
        try:
            yield
        finally:
            self._film = None

    def _take_frames(self, blueprint: Blueprint, method: str, request: np.ndarray) -> None:
        assert self._film is not None
        for place, rows in self._routes(blueprint, request).rows.items():
            worker = self._workers[place]
            for number, tick in request[rows, :2].tolist():
                with worker.lock:
                    worker.send(blueprint, "render", number)
                    frame = worker.receive(blueprint, self._must_stop)
                self._film[number, tick + 1 if method == "step" else 0] = frame

    def frame(self, number: int, tick: int) -> np.ndarray | None:
        """Return what a copy looked like after some steps, if that is being filmed."""
        film = self._film or {}
        taken = next((film[number, t] for t in range(tick, -1, -1) if (number, t) in film), None)
        return taken and np.frombuffer(zlib.decompress(taken[2]), taken[1]).reshape(taken[0])


class Routes(NamedTuple):
    rows: dict[int, np.ndarray | slice]  # Of a request, by the worker that they go to.
    ids: list[int]  # Of those rows.
    repeats: list[int]  # The rows whose id an earlier one has.


@functools.lru_cache(1024)
def _routes(id_bytes: bytes, workers: int) -> Routes:
    ids, rows, repeats = np.frombuffer(id_bytes, np.int32).tolist(), dict[int, int](), []
    for row, number in enumerate(ids):
        if number > 0 and rows.setdefault(number, row) != row:
            repeats.append(row)
    shares: dict[int, list[int]] = {}
    for number, row in rows.items():
        shares.setdefault(number % workers if workers else _HERE, []).append(row)
    return Routes({place: _index(shares[place]) for place in sorted(shares)}, list(rows), repeats)


def _index(rows: list[int]) -> np.ndarray | slice:
    even = range(rows[0], rows[-1] + 1, max(rows[min(1, len(rows) - 1)] - rows[0], 1))
    return slice(even.start, even.stop, even.step) if rows == list(even) else np.array(rows)


pool = Pool()
