"""Driving a group's agents through training, a wave at a time, with checkpoints between calls.

Every host runs this in step. Each decision rests only on what the hosts have gathered.
"""

import dataclasses
import math
import time
import warnings
from typing import Any

import numpy as np

from jaxrl.core import trees
from jaxrl.population.board import Board
from jaxrl.population.checkpoints import Arrays
from jaxrl.population.display import Display
from jaxrl.population.folder import Folder
from jaxrl.population.groups import Group, outcome_of
from jaxrl.population.hosts import Hosts
from jaxrl.population.interrupts import Interrupted, StopRequest
from jaxrl.population.memory import Plan
from jaxrl.population.position import Position, filled
from jaxrl.population.waves import Wave

# A round advances every tile of a wave to the same block. It is long enough to hide the cost of
# each call, and short enough for the display to stay alive.
_ROUND_SECONDS = 0.5
_CALL_SECONDS = 0.025

# By default, training goes on for this many times as long as a checkpoint takes: 2% of the time.
_WORK_PER_CHECKPOINT = 50
_LEAST_CHECKPOINT_SECONDS = 60


@dataclasses.dataclass
class Driver:
    groups: list[Group]
    hosts: Hosts
    display: Display
    board: Board | None
    folder: Folder | None  # Only the first host has one.
    checkpoint_seconds: float | None
    stop: StopRequest

    def __post_init__(self) -> None:
        self.position = Position()
        self._clock = self._saved = time.perf_counter()  # The latest lap, and checkpoint.
        self._cost = self._guess = 0.0  # A checkpoint's seconds, as timed and as expected.

    def restore(self, networks: list[Any]) -> Position:
        """Return where training starts: at the folder's newest checkpoint, or at the beginning."""
        arrays = self.hosts.ask_first(lambda: self.folder.restore() if self.folder else None)
        if arrays:
            self.position = Position.unpack(arrays, networks)
        return self.position

    def train_next_group(self, plan: Plan) -> None:
        """Train and score the first unfinished group, and add its outcome to the position."""
        position, earlier = self.position, self.groups[: len(self.position.groups)]
        group, self._clock = self.groups[len(earlier)], time.perf_counter()
        position.retile(plan.width, group.agents)
        finished_before = position.count_finished
        while (first := position.count_finished) < group.agents:
            wave, places = self._next_wave(group, plan, first)
            # Until one has been timed, a checkpoint is guessed to write 200 MB a second.
            self._guess = 1 + len(places) * self.hosts.count * plan.state_bytes / 2e8
            if self.board:
                self.board.begin(group, places)
            if first == finished_before:
                steps = sum(g.steps for g in earlier) + first * group.steps // group.agents
                self.display.begin_training(steps + sum(self.hosts.gather(wave.steps)))
            self._learn(wave)
            self._score(wave)
            del wave  # Before the next is allocated.
            if position.count_finished < group.agents:
                self._checkpoint_if_due(None)
        like, arrays = plan.programs.score.out_info, trees.concatenate(position.finished)
        position.groups.append(outcome_of(filled("finished", like, arrays)))
        position.width, position.finished = 0, []
        if len(position.groups) < len(self.groups):
            self._checkpoint_if_due(None)

    def _next_wave(self, group: Group, plan: Plan, first: int) -> tuple[Wave, range]:
        """Return this host's share of the next wave, and its agents' places in the group.

        Restored agents that the wave has no room for wait for the next.
        """
        restored = self.position.wave
        offers = self.hosts.gather([plan.workers * len(plan.devices), plan.depth])
        lanes, depths = np.transpose(offers)
        tiles = min(int(lanes.sum() * depths.min()), -(-(group.agents - first) // plan.width))
        tiles = min(tiles, len(restored["blocks_done"])) if restored else tiles
        is_left = restored and tiles < len(restored["blocks_done"])
        self.position.wave = trees.take(restored, slice(tiles, None)) if is_left else {}
        bounds = -(-tiles * np.cumsum([0, *lanes]) // lanes.sum())[self.hosts.index :][:2]
        places = range(*np.minimum(first + bounds * plan.width, group.agents))
        tickets = trees.take(group.tickets, slice(places.start, places.stop))
        restored = trees.take(restored, slice(*bounds))
        return Wave(tickets, plan, restored, self.stop), places

    def _learn(self, wave: Wave) -> None:
        seconds = max(_ROUND_SECONDS, _CALL_SECONDS * len(wave.states) / wave.plan.workers)
        seconds, blocks = min(seconds, self.checkpoint_seconds or seconds), 1
        news = np.array(self.hosts.gather([wave.reached, wave.steps]))
        while (reached := int(news[:, 0].min())) < (end := wave.loop.schedule.blocks):
            began, steps = time.perf_counter(), news[:, 1].sum()
            # A small remainder is not worth a round of its own.
            wave.advance(end if end - reached <= 1.25 * blocks else reached + blocks)
            # Growth is capped, as early blocks can be far cheaper than later ones.
            blocks = min(math.ceil(blocks * seconds / (time.perf_counter() - began)), 16 * blocks)
            news = np.array(self.hosts.gather([wave.reached, wave.steps, blocks]))
            blocks = int(news[:, 2].min())
            if self.display.visible:
                self.display.show_return(_latest_return(wave))
            self.display.advance(int(news[:, 1].sum() - steps))
            if self.board:
                self.board.update(wave, int(news[:, 0].min()))
            self.position.train_seconds += self._lap()
            self._checkpoint_if_due(wave)

    def _score(self, wave: Wave) -> None:
        self.display.show_status("evaluating")
        shares: list[Any] = self.hosts.gather(wave.score())
        self.position.eval_seconds += self._lap()
        if None in shares:  # A host was told to stop, so this raises.
            self._checkpoint_if_due(wave)
        self.position.finished.append(_joined(shares))
        if self.board:
            self.board.end(wave, self.position.finished[-1]["finished.mean_return"])

    def _checkpoint_if_due(self, wave: Wave | None) -> None:
        usual = max(_LEAST_CHECKPOINT_SECONDS, _WORK_PER_CHECKPOINT * (self._cost or self._guess))
        wait = usual if self.checkpoint_seconds is None else self.checkpoint_seconds
        is_time = self.folder is not None and time.perf_counter() >= self._saved + wait
        if not any(self.hosts.gather(is_time or self.stop.signal > 0)):
            return
        shares = self.hosts.gather(wave.pack() if wave else {}, only_to_first=True)
        saved, failed = self.hosts.ask_first(lambda: self._save(_joined(shares)))
        self._cost = self._lap()
        self._saved = self._clock
        self.position.train_seconds += self._cost
        if signal := max(self.hosts.gather(self.stop.signal)):
            raise Interrupted(failed or saved, signal)
        if failed:
            warnings.warn(failed, stacklevel=1)

    def _save(self, wave: Arrays) -> tuple[str, str]:
        """Write a checkpoint. Return what to say on a stop, and on a failure if there was one."""
        assert self.folder
        failure, path = self.folder.checkpoints.save(self.position.pack(wave)), self.folder.path
        note = f"A checkpoint could not be written in {path} ({failure}). Any earlier one is kept."
        return f"Stopped, and saved in {path}.", note if failure else ""

    def _lap(self) -> float:
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before


def _joined(shares: list[Arrays]) -> Arrays:
    return trees.concatenate([share for share in shares if share] or [{}])


def _latest_return(wave: Wave) -> float:
    """Return the mean return of the episodes that ended in the latest point that has any."""
    totals = wave.totals("episode_return")
    sums, counts = totals[:, np.isfinite(totals).all((0, 2))].sum(1)
    return float(sums[counts > 0][-1] / counts[counts > 0][-1]) if counts.any() else math.nan
