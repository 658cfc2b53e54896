"""TensorBoard events, written as a run goes: for each setting, the mean over its seeds."""

import contextlib
import re
import struct
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.population import sweep
from jaxrl.population.folder import EVENT_SUFFIX, EVENTS
from jaxrl.population.groups import Group
from jaxrl.population.hosts import Hosts
from jaxrl.population.sweep import Sweep
from jaxrl.population.waves import Wave

MAX_SETTINGS = 200  # Each is a line in every chart.
_SECONDS_BETWEEN = 2


class Board:
    """Seeds of one setting that train in different waves are shown as different runs.

    No file stays open and no thread writes, so a failure shows at once, and only ends the logging.
    """

    def __init__(self, out: Path | None, grid: Sweep, num_seeds: int, hosts: Hosts) -> None:
        if out is None:
            raise JaxrlError("TensorBoard events are written in the run folder. Give one as out.")
        self.check(grid)
        self._path, self._grid, self._seeds, self._hosts = out / EVENTS, grid, num_seeds, hosts
        self._files: list[Path] = []
        self._failed = False

    @staticmethod
    def check(grid: Sweep) -> None:
        """Raise if this sweep's events cannot be written."""
        if len(grid.points) > MAX_SETTINGS:
            raise JaxrlError(
                f"TensorBoard can follow {MAX_SETTINGS} settings, not {len(grid.points):,}."
            )
        try:
            import tensorboardX  # noqa: F401
        except ImportError:
            raise missing_extra("TensorBoard", "tensorboard") from None

    def begin(self, group: Group, places: range) -> None:
        """Open a run for each setting in a wave, given this host's agents in it."""
        bounds = self._hosts.gather([places.start, places.stop])
        settings, seeds = np.divmod(np.arange(bounds[0][0], bounds[-1][1]), self._seeds)
        self._rows = settings - settings[0]  # Of each agent in the whole wave.
        self._mine = self._rows[places.start - bounds[0][0] :][: len(places)]
        self._written, self._due, self._files = 0, 0.0, []
        for setting in np.unique(settings) if self._hosts.index == 0 else ():
            place, own = group.settings[setting], seeds[settings == setting]
            name = f"{place} {sweep.label(self._grid.points[place])}"[:100].strip()
            name += f" seeds {own[0]}-{own[-1]}" * (len(own) < self._seeds)
            folder = self._path / re.sub(r"[^\w.=,-]+", "_", name)
            self._files.append(folder / f"events.out.tfevents.{time.time_ns()}{EVENT_SUFFIX}")
            with self._harmless():
                folder.mkdir(parents=True, exist_ok=True)
                for old in folder.glob(f"*{EVENT_SUFFIX}"):  # A resumed wave is written afresh.
                    old.unlink()
            self._append(self._files[-1], [{"file_version": "brain.Event:2"}])

    def update(self, wave: Wave, blocks: int) -> None:
        """Write the points that are complete after some blocks."""
        if self._hosts.ask_first(lambda: time.monotonic() >= self._due):
            self._write(wave, blocks)
            self._due = time.monotonic() + _SECONDS_BETWEEN

    def end(self, wave: Wave, returns: np.ndarray) -> None:
        self._write(wave, wave.loop.schedule.blocks)
        sums, counts = self._sums(returns, self._rows)
        steps = wave.loop.schedule.total_steps
        for file, total, count in zip(self._files, sums, counts, strict=False):
            if count:
                self._append(file, [_scalar("final_return", total / count, steps)])

    def _write(self, wave: Wave, blocks: int) -> None:
        ends = wave.loop.schedule.point_ends
        new = slice(self._written, int((ends <= blocks).sum()))
        steps, self._written = wave.loop.schedule.steps_after(ends[new]), new.stop
        with np.errstate(invalid="ignore", divide="ignore"):
            mine = {
                name: self._sums(np.divide(*wave.totals(name)[..., new]), self._mine)
                for name in (wave.states[0].totals if wave.states else ())
            }
        shares = [share for share in self._hosts.gather(mine, only_to_first=True) if share]
        totals: Any = {name: sum(share[name] for share in shares) for name in mine if self._files}
        for row, file in enumerate(self._files):
            events = (
                _scalar(name, sums[row, point] / counts[row, point], int(steps[point]))
                for name, (sums, counts) in totals.items()
                for point in np.flatnonzero(counts[row])
            )
            self._append(file, events)

    def _append(self, file: Path, events: Iterable[dict[str, Any]]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        def checked(data: bytes) -> bytes:
            return data + struct.pack("<I", masked_crc32c(data))

        if not self._failed:
            messages = (
                Event(wall_time=time.time(), **event).SerializeToString() for event in events
            )
            records = (checked(struct.pack("<Q", len(m))) + checked(m) for m in messages)
            with self._harmless(), file.open("ab") as opened:
                opened.write(b"".join(records))

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._failed:
                reason = f"Cannot write TensorBoard events in {self._path}: {error.strerror}."
                warnings.warn(f"{reason} Training goes on without them.", stacklevel=1)
            self._failed = True

    def _sums(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the sum of each setting's finite scores, and how many there are."""
        finite, sums = np.isfinite(scores), np.zeros((2, self._rows[-1] + 1, *scores.shape[1:]))
        np.add.at(sums[0], rows, np.where(finite, scores, 0))
        np.add.at(sums[1], rows, finite)
        return sums


def _scalar(name: str, value: float, step: int) -> dict[str, Any]:
    return {"step": step, "summary": {"value": [{"tag": name, "simple_value": float(value)}]}}
