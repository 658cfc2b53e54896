"""Taking every group through training, a wave at a time, with checkpoints between calls."""

import datetime
import functools
import math
import time
import warnings
from collections.abc import Sequence

import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import new_folder
from jaxrl.core.types import Keywords
from jaxrl.execution import programs
from jaxrl.execution.cluster import Cluster
from jaxrl.execution.executor import Executor, Status, Tiling
from jaxrl.execution.interrupts import Interrupted
from jaxrl.execution.waves import from_named_arrays, to_named_arrays
from jaxrl.runs import extension, merging
from jaxrl.runs.continuation import Continuation
from jaxrl.runs.groups import Group
from jaxrl.runs.job import Job
from jaxrl.runs.observers import callback
from jaxrl.runs.observers.observer import Event, Observer
from jaxrl.runs.result import Result
from jaxrl.runs.state import SECONDS, RunState
from jaxrl.runs.storage import migrations
from jaxrl.runs.storage.folder import Folder
from jaxrl.simulators.processes import SimulatorError

# A round advances every tile of a wave to the same block. It is long enough to hide the cost of
# each call, and short enough for signals and the progress bar. Its length changes no result.
_ROUND_SECONDS = 0.5
_CALL_SECONDS = 0.025
_COPIED_BYTES_PER_SECOND = 5e7  # Of a round, so that copying a state takes about 3% of the time.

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
        self.continuation = Continuation(job, folder)
        shorter = self.continuation.shorter
        seconds: Keywords = {name: getattr(shorter, name, 0.0) for name in SECONDS}
        self.state = RunState(**seconds)
        self._last_lap, self._last_checkpoint = began, time.perf_counter()
        self._checkpoint_cost = self._expected_cost = 0.0  # In seconds.
        self._has_begun = False

    def train(self) -> Result:
        """Return the result, resuming from the folder's newest checkpoint if it has one."""
        job, folder = self.job, self.folder
        result_bytes = (
            self.executor.check_memory() + 50 * math.prod(job.shape) + 100_000
        )  # And JSON.
        if folder:
            folder.check_room(result_bytes)
            self.continuation.start_keeping(folder, result_bytes)
            if checkpoint := folder.restore():
                self.state = RunState.unpack(checkpoint, job.networks)
            del checkpoint  # Or it would stay in memory to the end.
        if job.options.callback and self.state.points_reported is None:
            self.state.points_reported = np.zeros(math.prod(job.shape), np.int32)
        try:
            with callback.session(job.options.callback, job.config):
                self._train_groups()
        except callback.CallbackStop as stop:
            raise self._stopped(stop, None if stop.__cause__ else 0) from stop.__cause__
        except SimulatorError as error:
            if not self._has_begun:
                raise
            raise self._stopped(error, self.executor.stop_signal() or None) from None
        shorter, is_left_out = self.continuation.shorter, "rank_by" not in job.options.chosen
        return Result(
            config=job.config,
            provenance=job.provenance,
            finished=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            **self._merged(),
            device=self.executor.device_name(),
            **{name: getattr(self.state, name) for name in SECONDS},
            rank_by=(shorter if shorter and is_left_out else job.options).rank_by,
            out=folder.path if folder else None,
        )

    def _merged(self) -> Keywords:
        job, count = self.job, len(self.job.groups)
        parts = [
            merging.merge_groups(
                job.to_train[i : i + count],
                self.state.groups[i : i + count],
                job.sweep.shape,
                job.scoring,
            )
            for i in range(0, len(job.to_train), count)
        ]
        if extension.seeds_to_train(job.record)[0].start:
            parts.insert(0, vars(self.continuation.shorter))
        return functools.reduce(merging.merge_seeds, parts)

    def _train_groups(self) -> None:
        first, groups = len(self.state.groups), self.job.to_train
        for index in range(first, len(groups)):
            for observer in self.observers:
                observer.on_status("compiling")
            tiling = self.executor.compile(index, self.state.width)
            self.state.compile_seconds += self._lap()
            if self.folder and index == first:  # Only now is anything in the folder replaced.
                if signal := self.executor.stop_signal():
                    raise Interrupted("Stopped before training.", signal, self.folder.overwrite)
                self.folder.begin(self.job.record)
            self._train_group(index, tiling)
            if index + 1 < len(groups):
                self._checkpoint_if_due()

    def _train_group(self, index: int, tiling: Tiling) -> None:
        state, group = self.state, self.job.to_train[index]
        shapes = programs.trace(group.loop, trees.take(group.configs, 0), self.job.scoring)
        state.tiles = migrations.renamed(state.tiles, to_named_arrays("states", shapes.state))
        scores = to_named_arrays("finished", shapes.scored)
        state.finished = [migrations.with_all_scores(wave, scores) for wave in state.finished]
        state.retile(tiling.width, group.agents)
        earlier_steps = sum(each.steps for each in self.job.to_train[:index])
        finished_before, _ = state.count_finished, self._lap()
        while (first := state.count_finished) < group.agents:
            stop, status = self._start_wave(index, first, tiling)
            self._has_begun = True
            agents = group.agent_numbers[first:stop]
            for observer in self.observers:
                if first == finished_before or status.steps:
                    steps = earlier_steps + first * group.loop.schedule.total_steps
                    observer.on_training(steps + status.steps)
                observer.on_wave(agents)
            calls = (stop - first) / (tiling.width * tiling.concurrency)
            copied = 0 if tiling.in_place else tiling.width * tiling.state_bytes
            call_seconds = max(_CALL_SECONDS, copied / _COPIED_BYTES_PER_SECOND)
            self._train_wave(group, agents, status, max(_ROUND_SECONDS, call_seconds * calls))
            self._score_wave(index, slice(first, stop), shapes.scored)
            if stop < group.agents:
                self._checkpoint_if_due()
        scored = from_named_arrays("finished", shapes.scored, trees.concatenate(state.finished))
        state.groups.append(merging.result_of(scored))
        state.width, state.finished = 0, []

    def _start_wave(self, index: int, first: int, tiling: Tiling) -> tuple[int, Status]:
        """Start or resume the agents from `first` on. Return where they end, and a status."""
        group, most = self.job.to_train[index], tiling.concurrency * tiling.depth
        restored = self.state.take_tiles(most)
        tiles = len(restored["blocks_done"]) if restored else most
        stop = min(first + tiles * tiling.width, group.agents)
        if not restored and (block := self.continuation.first_block(index)):
            restored = self.continuation.tiles(index, slice(first, stop), tiling.width)
            if self.state.points_reported is not None:
                done = group.loop.schedule.point_ends.searchsorted(block, "right")
                self.state.points_reported[group.agent_numbers[first:stop]] = done
        self._expected_cost = 1 + (stop - first) * tiling.state_bytes / _CHECKPOINT_BYTES_PER_SECOND
        return stop, self.executor.start(first, stop, restored)

    def _train_wave(self, group: Group, agents: np.ndarray, status: Status, seconds: float) -> None:
        """Advance a wave to the end, in rounds of about `seconds`."""
        end, blocks = group.loop.schedule.blocks, 1
        evaluations = self.job.scoring.ends(group.loop.schedule)
        seconds = min(seconds, self.job.options.checkpoint_seconds or seconds)
        self._report_points(group, agents, 0, status.blocks)
        while status.blocks < end:
            began, before = time.perf_counter(), status
            blocks = _round_length(blocks, end - before.blocks, evaluations - before.blocks)
            status = self.executor.advance(before.blocks + blocks)
            # Growth is capped, as early blocks can be far cheaper than later ones.
            blocks = min(math.ceil(blocks * seconds / (time.perf_counter() - began)), 16 * blocks)
            lap = self._lap()
            self.state.train_seconds += lap * (1 - status.evaluating)
            self.state.eval_seconds += lap * status.evaluating
            self._report_points(group, agents, before.blocks, status.blocks)
            for observer in self.observers:
                observer.on_steps(status.steps - before.steps)
            self._checkpoint_if_due()

    def _report_points(self, group: Group, agents: np.ndarray, before: int, now: int) -> None:
        """Report each metric point that was completed between two numbers of blocks."""
        schedule, call = group.loop.schedule, self.job.options.callback
        first, stop = schedule.point_ends.searchsorted([before, now], "right").tolist()
        listeners = [observer for observer in self.observers if observer.metric_names != ()]
        wanted = [observer.metric_names for observer in listeners] + [None] * bool(call)
        if first == stop or not wanted:
            return
        names = None if None in wanted else sorted({name for own in wanted for name in own or ()})
        curves = self.executor.metrics(names, first, stop)
        eval_steps = schedule.steps_after(self.job.scoring.ends(schedule))
        returns, last_step = np.zeros((len(agents), 0), np.float32), schedule.total_steps
        if len(eval_steps):
            evals = self.executor.evaluations()
            returns, last_step = evals["returns"], eval_steps[evals["stopped_after"]].max()
        for point, step in enumerate(schedule.steps_after(schedule.point_ends[first:stop]), first):
            made = eval_steps.searchsorted(step, "right")
            metrics = {name: x[:, point - first] for name, x in curves.items()}
            event = Event(int(step), agents, metrics, eval_steps[:made], returns[:, :made])
            if point and schedule.steps_after(schedule.point_ends[point - 1]) >= last_step:
                break  # Every agent has stopped.
            for observer in listeners:
                observer.on_point(event)
            if call and self.state.points_reported is not None:
                callback.report(call, event, point, self.state.points_reported)

    def _score_wave(self, index: int, wave: slice, like: programs.Scored) -> None:
        group = self.job.to_train[index]
        for observer in self.observers:
            observer.on_status("evaluating")
        scored = self.executor.score()
        self.state.eval_seconds += self._lap()
        if scored is None:  # A signal arrived, so this raises.
            return self._checkpoint_if_due()
        if self.continuation.keeps_state:
            self.continuation.keep(index, wave, self.executor.checkpoint() or {})
            self.state.train_seconds += self._lap()
        self.executor.release()
        self.state.finished.append(scored)
        _, returns, info = from_named_arrays("finished", like, scored)
        scores = {"final_return": returns} | {f"final_eval/{name}": x for name, x in info.items()}
        for observer in self.observers:
            observer.on_scores(
                Event(group.loop.schedule.total_steps, group.agent_numbers[wave], scores)
            )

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
        is_saved, outcome = self._checkpoint(self.folder)
        if signal := self.executor.stop_signal():
            raise Interrupted(
                f"Stopped, and saved in {self.folder.path}." if is_saved else outcome, signal
            )
        if not is_saved:
            warnings.warn(outcome, stacklevel=1)

    def _checkpoint(self, folder: Folder) -> tuple[bool, str]:
        """Return whether a checkpoint was written, and a sentence that says so."""
        if (wave := self.executor.checkpoint()) is None:
            return False, f"The work since the last checkpoint in {folder.path} is lost."
        cause = folder.checkpoints.save(self.state.pack(wave))
        self._checkpoint_cost = self._lap()
        self._last_checkpoint = self._last_lap
        self.state.train_seconds += self._checkpoint_cost
        failure = f"A checkpoint could not be written in {folder.path} ({cause})."
        failure += " Any earlier one is kept."
        return not cause, failure if cause else f"The run is saved in {folder.path}."

    def _stopped(self, stop: BaseException, signal: int | None) -> BaseException:
        """Save the run, in a new folder if it has none. Without a `signal`, return an error."""
        if self.folder:
            outcome = self._checkpoint(self.folder)[1]
        else:
            title = f"{self.job.config['algorithm']}-{self.job.config['env']}"
            with Folder(new_folder(title), overwrite=False) as folder:
                folder.begin(self.job.record)
                outcome = f"{self._checkpoint(folder)[1]} Give that to `run` as out."
        if signal is not None:
            return Interrupted(f"{stop}{chr(10) if signal else ' '}{outcome}", signal)
        return JaxrlError(
            f"{stop}\n{outcome} Repeat the call to resume, leaving out any overwrite."
        )

    def _lap(self) -> float:
        """Return the seconds since the last lap."""
        before, self._last_lap = self._last_lap, time.perf_counter()
        return self._last_lap - before


def _round_length(wanted: int, to_end: int, to_evaluations: np.ndarray) -> int:
    """Return about `wanted` blocks: up to the end or to an evaluation, where tiles pause anyway."""
    if to_end <= 1.25 * wanted:
        return to_end
    near = to_evaluations[(to_evaluations > wanted / 2) & (to_evaluations <= 2 * wanted)]
    return int(near[abs(near - wanted).argmin()]) if len(near) else wanted
