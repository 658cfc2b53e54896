"""Taking every group through training, a wave at a time, with checkpoints between calls."""

import datetime
import math
import time
import warnings
from collections.abc import Sequence

import numpy as np

from jaxrl.core import trees
from jaxrl.execution import programs
from jaxrl.execution.cluster import Cluster
from jaxrl.execution.executor import Executor, Status, Tiling
from jaxrl.execution.interrupts import Interrupted
from jaxrl.execution.waves import from_named_arrays, to_named_arrays
from jaxrl.runs import groups
from jaxrl.runs.groups import Group
from jaxrl.runs.job import Job
from jaxrl.runs.observers.observer import Event, Observer
from jaxrl.runs.result import Result
from jaxrl.runs.state import RunState
from jaxrl.runs.storage import migrations
from jaxrl.runs.storage.folder import Folder

# A round advances every tile of a wave to the same block. It is long enough to hide the cost of
# each call, and short enough for signals and the progress bar. Its length changes no result.
_ROUND_SECONDS = 0.5
_CALL_SECONDS = 0.025

# By default, training goes on for this many times as long as a checkpoint takes: 2% of the time.
_WORK_PER_CHECKPOINT = 50
_LEAST_CHECKPOINT_SECONDS = 60
_CHECKPOINT_BYTES_PER_SECOND = 2e8  # Assumed, until one has been timed.


class Driver:
    def __init__(
        self,
        job: Job,
        executor: Executor | Cluster,
        observers: Sequence[Observer],
        folder: Folder | None,
        began: float,
    ) -> None:
        self.job, self.executor, self.observers, self.folder = job, executor, observers, folder
        self.state = RunState()
        self._last_lap, self._last_checkpoint = began, time.perf_counter()
        self._checkpoint_cost = self._expected_cost = 0.0  # In seconds.

    def train(self) -> Result:
        """Return the result, resuming from the folder's newest checkpoint if it has one."""
        job, folder = self.job, self.folder
        result_bytes = self.executor.check_memory()
        if folder:
            folder.check_room(result_bytes + 50 * math.prod(job.shape) + 100_000)  # With the JSON.
            if checkpoint := folder.restore():
                self.state = RunState.unpack(checkpoint, job.networks)
        first = len(self.state.groups)
        for index, group in enumerate(job.groups[first:], first):
            for observer in self.observers:
                observer.on_status("compiling")
            tiling = self.executor.compile(index, self.state.width)
            self.state.compile_seconds += self._lap()
            if folder and index == first:  # Only now is anything in the folder replaced.
                if signal := self.executor.stop_signal():
                    raise Interrupted("Stopped before training.", signal, folder.overwrite)
                folder.begin(job.record)
            self._train_group(group, tiling, sum(each.steps for each in job.groups[:index]))
            if index + 1 < len(job.groups):
                self._checkpoint_if_due()
        return Result(
            config=job.config,
            provenance=job.provenance,
            finished=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            **groups.merge(job.groups, self.state.groups, job.shape),
            device=self.executor.device_name(),
            compile_seconds=self.state.compile_seconds,
            train_seconds=self.state.train_seconds,
            eval_seconds=self.state.eval_seconds,
            out=folder.path if folder else None,
        )

    def _train_group(self, group: Group, tiling: Tiling, earlier_steps: int) -> None:
        state, config = self.state, trees.take(group.configs, 0)
        shapes = programs.trace(group.loop, config, self.job.scoring)
        state.tiles = migrations.renamed(state.tiles, to_named_arrays("states", shapes.state))
        state.retile(tiling.width, group.agents)
        finished_before, _ = state.count_finished, self._lap()
        while (first := state.count_finished) < group.agents:
            restored = state.take_tiles(tiling.concurrency * tiling.depth)
            tiles = len(restored["blocks_done"]) if restored else tiling.concurrency * tiling.depth
            stop = min(first + tiles * tiling.width, group.agents)
            status = self.executor.start(first, stop, restored)
            del restored  # It is as large as the wave.
            self._expected_cost = (
                1 + (stop - first) * tiling.state_bytes / _CHECKPOINT_BYTES_PER_SECOND
            )

            agents = group.agent_numbers[first:stop]
            for observer in self.observers:
                if first == finished_before:
                    steps = earlier_steps + first * group.loop.schedule.total_steps
                    observer.on_training(steps + status.steps)
                observer.on_wave(agents)
            calls = (stop - first) / (tiling.width * tiling.concurrency)
            self._train_wave(group, agents, status, max(_ROUND_SECONDS, _CALL_SECONDS * calls))
            self._score_wave(group, agents)
            if stop < group.agents:
                self._checkpoint_if_due()
        scored = from_named_arrays("finished", shapes.scored, trees.concatenate(state.finished))
        state.groups.append(groups.result_of(scored))
        state.width, state.finished = 0, []

    def _train_wave(self, group: Group, agents: np.ndarray, status: Status, seconds: float) -> None:
        """Advance a wave to the end, in rounds of about `seconds`."""
        end, blocks = group.loop.schedule.blocks, 1
        seconds = min(seconds, self.job.options.checkpoint_seconds or seconds)
        self._report_points(group, agents, 0, status.blocks)
        while status.blocks < end:
            began, before = time.perf_counter(), status
            # A small remainder is not worth a round of its own.
            is_last = end - before.blocks <= 1.25 * blocks
            status = self.executor.advance(end if is_last else before.blocks + blocks)
            # Growth is capped, as early blocks can be far cheaper than later ones.
            blocks = min(math.ceil(blocks * seconds / (time.perf_counter() - began)), 16 * blocks)
            self._report_points(group, agents, before.blocks, status.blocks)
            for observer in self.observers:
                observer.on_steps(status.steps - before.steps)
            self.state.train_seconds += self._lap()
            self._checkpoint_if_due()

    def _report_points(self, group: Group, agents: np.ndarray, before: int, now: int) -> None:
        """Give observers each metric point that was completed between two numbers of blocks."""
        schedule = group.loop.schedule
        first, stop = schedule.point_ends.searchsorted([before, now], "right").tolist()
        listeners = [observer for observer in self.observers if observer.metric_names != ()]
        if first == stop or not listeners:
            return
        wanted = [observer.metric_names for observer in listeners]
        names = None if None in wanted else sorted({name for own in wanted for name in own or ()})
        curves = self.executor.metrics(names, first, stop)
        for point, step in enumerate(schedule.steps_after(schedule.point_ends[first:stop])):
            event = Event(int(step), agents, {name: x[:, point] for name, x in curves.items()})
            for observer in listeners:
                observer.on_point(event)

    def _score_wave(self, group: Group, agents: np.ndarray) -> None:
        for observer in self.observers:
            observer.on_status("evaluating")
        scored = self.executor.score()
        self.state.eval_seconds += self._lap()
        if scored is None:  # A signal arrived, so this raises.
            return self._checkpoint_if_due()
        self.executor.release()
        self.state.finished.append(scored)
        returns = {"final_return": scored["finished.mean_return"]}
        for observer in self.observers:
            observer.on_scores(Event(group.loop.schedule.total_steps, agents, returns))

    def _checkpoint_if_due(self) -> None:
        """Write a checkpoint if it is time, or if a signal has arrived. In that case, raise."""
        if self.folder is None:
            return
        interval = self.job.options.checkpoint_seconds
        if interval is None:
            cost = self._checkpoint_cost or self._expected_cost
            interval = max(_LEAST_CHECKPOINT_SECONDS, _WORK_PER_CHECKPOINT * cost)
        is_time = time.perf_counter() >= self._last_checkpoint + interval
        if not is_time and not self.executor.stop_signal():
            return
        cause = self.folder.checkpoints.save(self.state.pack(self.executor.checkpoint()))
        self._checkpoint_cost = self._lap()
        self._last_checkpoint = self._last_lap
        self.state.train_seconds += self._checkpoint_cost
        path = self.folder.path
        failure = f"A checkpoint could not be written in {path} ({cause}). Any earlier one is kept."
        if signal := self.executor.stop_signal():
            raise Interrupted(failure if cause else f"Stopped, and saved in {path}.", signal)
        if cause:
            warnings.warn(failure, stacklevel=1)

    def _lap(self) -> float:
        """Return the seconds since the last lap."""
        before, self._last_lap = self._last_lap, time.perf_counter()
        return self._last_lap - before
