"""TensorBoard events, written as a run goes: for each setting, the mean over its seeds."""

import re
import time
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.population import sweep
from jaxrl.population.folder import EVENT_SUFFIX, EVENTS
from jaxrl.population.groups import Group
from jaxrl.population.hosts import Hosts
from jaxrl.population.sweep import Sweep
from jaxrl.population.waves import Wave

MAX_SETTINGS = 200  # Each holds a file open.
_SECONDS_BETWEEN = 2


class Board:
    """Seeds of one setting that train in different waves are shown as different runs."""

    def __init__(self, out: Path | None, grid: Sweep, num_seeds: int, hosts: Hosts) -> None:
        if out is None:
            raise JaxrlError("TensorBoard events are written in the run folder. Give one as out.")
        self._open = self.check(grid)
        self._path, self._grid, self._seeds, self._hosts = out / EVENTS, grid, num_seeds, hosts
        self._writers: list[Any] = []

    @staticmethod
    def check(grid: Sweep) -> Any:
        """Return the class that writes events, or raise if this sweep's cannot be written."""
        if len(grid.points) > MAX_SETTINGS:
            raise JaxrlError(
                f"TensorBoard can follow {MAX_SETTINGS} settings, not {len(grid.points):,}."
            )
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise missing_extra("TensorBoard", "tensorboard") from None
        return SummaryWriter

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        while self._writers:
            self._writers.pop().close()

    def begin(self, group: Group, places: range) -> None:
        """Open a run for each setting in a wave, given this host's agents in it."""
        bounds = self._hosts.gather([places.start, places.stop])
        settings, seeds = np.divmod(np.arange(bounds[0][0], bounds[-1][1]), self._seeds)
        self._rows = settings - settings[0]  # Of each agent in the whole wave.
        self._mine = self._rows[places.start - bounds[0][0] :][: len(places)]
        self._written, self._due = 0, 0.0
        for setting in np.unique(settings) if self._hosts.index == 0 else ():
            place, own = group.settings[setting], seeds[settings == setting]
            name = f"{place} {sweep.label(self._grid.points[place])}"[:100].strip()
            name += f" seeds {own[0]}-{own[-1]}" * (len(own) < self._seeds)
            folder = self._path / re.sub(r"[^\w.=,-]+", "_", name)
            for old in folder.glob(f"*{EVENT_SUFFIX}"):  # A resumed wave is written from its start.
                old.unlink()
            options = dict(filename_suffix=EVENT_SUFFIX, flush_secs=_SECONDS_BETWEEN)
            self._writers.append(self._open(str(folder), **options))

    def update(self, wave: Wave, blocks: int) -> None:
        """Write the points that are complete after some blocks."""
        if self._hosts.ask_first(lambda: time.monotonic() >= self._due):
            self._write(wave, blocks)
            self._due = time.monotonic() + _SECONDS_BETWEEN

    def end(self, wave: Wave, returns: np.ndarray) -> None:
        self._write(wave, wave.loop.schedule.blocks)
        sums, counts = self._sums(returns, self._rows)
        for writer, total, count in zip(self._writers, sums, counts, strict=False):
            if count:
                writer.add_scalar("final_return", total / count, wave.loop.schedule.total_steps)
        self.__exit__()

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
        for name in mine if self._writers else ():
            sums, counts = sum(share[name] for share in shares)  # type: ignore[misc]
            for row, point in np.argwhere(counts):
                mean = sums[row, point] / counts[row, point]
                self._writers[row].add_scalar(name, mean, int(steps[point]))

    def _sums(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the sum of each setting's finite scores, and how many there are."""
        finite, sums = np.isfinite(scores), np.zeros((2, self._rows[-1] + 1, *scores.shape[1:]))
        np.add.at(sums[0], rows, np.where(finite, scores, 0))
        np.add.at(sums[1], rows, finite)
        return sums
