"""What a worker process does: it holds copies of simulators, and answers requests about them.

A request is a matrix of int32, with a row for each copy: its id, the steps of its episode so far,
that episode's seed, and any action. An answer is an array of records.
"""

import contextlib
import faulthandler
import math
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
import warnings
import zlib
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import psutil
from gymnasium.spaces import Box

from jaxrl.simulators import spaces
from jaxrl.simulators.copies import Copies

ID, TICK, SEED, ACTION = 0, 1, 2, 3
_PROBE_STEPS, _PROBE_SECONDS = 256, 2
_SPIN_SECONDS = 5e-4


class Layout(NamedTuple):
    """The arrays that a simulator's answers hold."""

    observation_space: Any
    action_space: Any
    info_names: tuple[str, ...]
    is_whole_info: bool  # Whether those are meant to be all of its numbers.

    @property
    def record(self) -> np.dtype:
        """An observation's parts, and then the reward, both endings and the numbers of `info`."""
        parts = spaces.parts(self.observation_space)
        fields = [(str(i), spaces.observed_dtype(x), x.shape) for i, x in enumerate(parts)]
        return np.dtype([*fields, ("numbers", "float32", (3 + len(self.info_names),))])


class Host:
    """The copies of one simulator in this process. Its public methods are the requests."""

    def __init__(self, kind: Copies, source: Any, options: Any, layout: Layout | None) -> None:
        self.copies = kind(source, options)
        self.ticks: dict[int, int] = {}  # The steps of each one's episode, or -1 once it has ended.
        if layout:
            self._use(layout)

    def _use(self, layout: Layout) -> None:
        self.layout, self.record = layout, layout.record
        self.observe = spaces.observer(layout.observation_space)
        self.actions = spaces.Actions(layout.action_space)
        self.known = {name.partition("/")[0] for name in layout.info_names}
        self.paths = [name.split("/") for name in layout.info_names]

    def open(self, request: np.ndarray, filmed: bool = False) -> np.ndarray:
        self.copies.open(request[:, ID].tolist(), request[:, SEED].tolist(), filmed)
        return self.reset(request)

    def open_filmed(self, request: np.ndarray) -> np.ndarray:
        return self.open(request, filmed=True)

    def reset(self, request: np.ndarray) -> np.ndarray:
        ids, answer = request[:, ID].tolist(), np.zeros(len(request), self.record)
        for row, obs in enumerate(self.copies.reset(ids, request[:, SEED].tolist())):
            self._check(obs)
            answer[row] = (*self.observe(obs), 0)
        self.ticks |= dict.fromkeys(ids, 0)
        return answer

    def step(self, request: np.ndarray) -> np.ndarray:
        (ids, asked), ticks = request.T[:SEED].tolist(), self.ticks
        answer = np.zeros(len(ids), self.record)
        if [ticks[number] for number in ids] != asked:
            return self._step_out_of_turn(request, answer)
        *columns, numbers = (answer[name] for name in self.record.names or ())
        rest: list[Any] = []
        is_whole = isinstance(self.layout.observation_space, Box)
        steps = self.copies.step(ids, request[:, ACTION:], self.actions)
        for row, (obs, reward, terminated, truncated, info) in enumerate(steps):
            if not asked[row]:
                self._check(obs)
            if is_whole:  # The commonest, and this runs for every step.
                columns[0][row] = obs
            else:
                for column, x in zip(columns, self.observe(obs), strict=True):
                    column[row] = x
            rest += _number(reward), bool(terminated), bool(truncated)
            if info or self.paths:
                rest += self._info(info)
            ticks[ids[row]] = -1 if terminated or truncated else asked[row] + 1
        numbers.flat = np.array(rest, np.float32)
        return answer

    def _step_out_of_turn(self, request: np.ndarray, answer: np.ndarray) -> np.ndarray:
        """A traced wrapper cannot stop at an episode's end, so it may ask for steps after that."""
        ticks = np.array([self.ticks[number] for number in request[:, ID].tolist()])
        if ((ticks >= 0) & (ticks != request[:, TICK])).any():
            raise ValueError("A simulator cannot go back: each state can be stepped from once.")
        answer["numbers"][:, 2] = 1
        answer[ticks >= 0] = self.step(request[ticks >= 0])
        return answer

    def _info(self, info: dict[str, Any]) -> list[float]:
        if self.layout.is_whole_info and not self.known.issuperset(info):
            new = {name: info[name] for name in info.keys() - self.known}
            self.known |= new.keys()
            if names := list(_names_in(new)):
                warnings.warn(
                    f"{', '.join(names)} in `info` did not come up when the simulator was first "
                    "tried, and is not recorded. Name all that you want in make's info_keys.",
                    stacklevel=1,
                )
        found = []
        for name, path in zip(self.layout.info_names, self.paths, strict=True):
            value = info.get(name, info)
            for key in path if value is info else ():
                value = value.get(key) if isinstance(value, dict) else None
            found.append(_number(value) if _is_number(value) else math.nan)
        return found

    def close(self, request: np.ndarray) -> np.ndarray:
        self.copies.close(ids := request[:, ID].tolist())
        for number in ids:
            del self.ticks[number]
        return np.zeros(len(ids), self.record)

    def render(self, number: int) -> tuple[tuple[int, ...], str, bytes] | None:
        if (frame := self.copies.render(number)) is None:
            return None
        frame = np.asarray(frame)
        return frame.shape, frame.dtype.str, zlib.compress(frame.tobytes(), 1)

    def probe(self, info_names: list[str] | None) -> dict[str, Any]:
        """Return what must be known before tracing. `info`'s names take one random episode."""
        memory = psutil.Process().memory_info
        self.copies.open([1], [0])  # The first also imports what it needs.
        facts, before = self.copies.facts(1), memory().rss
        layout = Layout(facts["observation_space"], facts["action_space"], (), info_names is None)
        self._use(layout)
        self.copies.open([2], [0])
        names = set(info_names or ())
        if info_names is None:
            for info in self._random_episode(2, min(facts["time_limit"] or 10**9, _PROBE_STEPS)):
                names.update(_names_in(info))
        sizes = {"process_bytes": before, "copy_bytes": max(memory().rss - before, 10_000)}
        self.copies.close([1, 2])
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        files = (module.get("__file__") for module in modules)
        facts["files"] = sorted({str(file) for file in files if str(file).endswith(".py")})
        return facts | sizes | {"layout": layout._replace(info_names=tuple(sorted(names)))}

    def _random_episode(self, number: int, steps: int) -> Iterator[dict[str, Any]]:
        rng, actions = np.random.default_rng(0), self.actions
        low, high = np.nan_to_num(np.array(actions.bounds), posinf=1, neginf=-1)
        self._check(*self.copies.reset([number], [0]))
        deadline = time.perf_counter() + _PROBE_SECONDS
        for _ in range(steps):
            drawn = (low + (high - low) * rng.random((1, len(low)))).astype(np.float32)
            words = rng.integers(actions.sizes)[None] if actions.is_discrete else drawn.view("i4")
            (step,) = self.copies.step([number], words, actions)
            if len(step) != 5:
                raise TypeError("step must return (obs, reward, terminated, truncated, info).")
            self._check(step[0])
            yield step[4]
            if step[2] or step[3] or time.perf_counter() > deadline:
                return

    def _check(self, obs: Any) -> None:
        parts = spaces.parts(self.layout.observation_space)
        for part, x in zip(parts, self.observe(obs), strict=True):
            if np.shape(x) != part.shape and not np.size(x) == math.prod(part.shape) == 1:
                raise ValueError(
                    f"An observation has shape {np.shape(x)}, but its space is {part}."
                )
            if spaces.observed_dtype(part) == "uint8" and np.any(np.asarray(x) % 1):
                raise ValueError(f"An observation holds fractions, but its space is {part}.")


def _number(value: Any) -> Any:
    return value.item() if type(value) is np.ndarray else value


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size == 1 and value.dtype.kind in "biuf"
    return isinstance(value, float | int | np.floating | np.integer | np.bool_)


def _names_in(info: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the name of each entry that is one number. Nested names get a slash."""
    for name, value in info.items():
        if isinstance(name, str) and isinstance(value, dict):
            yield from _names_in(value, f"{prefix}{name}/")
        elif isinstance(name, str) and _is_number(value):
            yield prefix + name


class Waiter:
    """Waits for messages. Waking a core takes longer than many a step, so while messages come in
    quick succession the core is kept busy.
    """

    def __init__(self, connection: Connection) -> None:
        self.poller, self.slow_waits = select.poll(), 0
        self.poller.register(connection, select.POLLIN)

    def is_readable(self, seconds: float | None = None) -> bool:
        until = time.perf_counter() + _SPIN_SECONDS
        while self.slow_waits < 3 and not self.poller.poll(0) and time.perf_counter() < until:
            os.sched_yield()
        is_ready = bool(self.poller.poll(seconds and 1000 * seconds))
        self.slow_waits = self.slow_waits + 1 if time.perf_counter() > until else 0
        return is_ready


def serve(connection: Connection, crash_file: str, parent: int) -> None:
    """Answer until the connection closes. Where the process dies or hangs goes in `crash_file`."""
    os.setpgid(0, 0)  # So that whatever a simulator starts can be ended with this process.
    for number in (signal.SIGINT, signal.SIGTERM):  # The run decides when to stop.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    hosts: dict[int, Host] = {}
    waiter = Waiter(connection)
    with open(crash_file, "w") as crashes, contextlib.suppress(EOFError, ConnectionError):
        os.unlink(crash_file)  # Both processes have it open.
        faulthandler.enable(crashes, all_threads=False)
        faulthandler.register(signal.SIGUSR1, crashes, all_threads=False)
        while waiter.is_readable():
            key, setup, method, argument = pickle.loads(connection.recv_bytes())
            try:
                if setup:
                    hosts[key] = Host(setup[0], pickle.loads(setup[1]), *setup[2:])
                    if mujoco := sys.modules.get("mujoco"):  # It would warn for each copy.
                        mujoco.set_mju_user_warning(warnings.warn)
                if type(argument) is tuple and type(argument[0]) is bytes:
                    request = np.frombuffer(argument[0], np.int32).reshape(argument[1], -1)
                    answer = getattr(hosts[key], method)(request).tobytes()
                else:
                    answer = getattr(hosts[key], method)(argument)
                connection.send_bytes(pickle.dumps((None, answer)))
            except Exception as error:
                connection.send_bytes(pickle.dumps((own_traceback(error), None)))
    os.killpg(0, signal.SIGKILL)


def own_traceback(error: BaseException) -> str:
    """Return a traceback without the frames of this package that lead up to the simulator."""
    frames, here = error.__traceback__, os.path.dirname(__file__)
    while frames and frames.tb_frame.f_code.co_filename.startswith(here):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _end_with(parent: int) -> None:
    """A simulator that hangs would outlive a run that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)
