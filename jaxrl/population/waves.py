"""Driving tiles through training, a wave at a time, with checkpoints between calls."""

import dataclasses
import math
import time
import warnings

import numpy as np

from jaxrl.core import trees
from jaxrl.population.checkpoints import Checkpoints
from jaxrl.population.display import Display
from jaxrl.population.interrupts import Interrupted, StopRequest
from jaxrl.population.memory import Plan
from jaxrl.population.position import Position, join
from jaxrl.population.programs import Scored, Ticket
from jaxrl.population.tiles import Tiling, in_threads
from jaxrl.training.loop import Loop, Progress

# A round advances every tile of a wave to the same block. It is long enough to hide the cost of
# each call, and short enough for the display to stay alive.
_ROUND_SECONDS = 0.5
_CALL_SECONDS = 0.025

# By default, training goes on for this many times as long as a checkpoint takes: 2% of the time.
_WORK_PER_CHECKPOINT = 50
_LEAST_CHECKPOINT_SECONDS = 60


@dataclasses.dataclass
class Population:
    loop: Loop
    tickets: Ticket
    plan: Plan
    position: Position
    display: Display
    checkpoints: Checkpoints | None
    checkpoint_seconds: float | None
    stop: StopRequest

    def train(self) -> Scored:
        """Return every agent, trained and scored."""
        position, agents = self.position, len(self.tickets.index)
        wave_size, schedule = self.plan.tiles * self.plan.width, self.loop.schedule
        # Until one has been timed, a checkpoint is guessed to write 200 MB a second.
        self._schedule_checkpoint(cost=1 + min(agents, wave_size) * self.plan.state_bytes / 2e8)
        tiling = Tiling(agents - position.count_finished, self.plan.width)
        under_way = [
            int(schedule.steps_after(done)) * tiling.count_members(tile)
            for tile, done in enumerate(position.blocks_done)
        ]
        self.display.begin_training(position.count_finished * schedule.total_steps + sum(under_way))
        self._clock = time.perf_counter()
        while (first := position.count_finished) < agents:
            tiling = Tiling(min(wave_size, agents - first), self.plan.width)
            tickets = [
                trees.take(self.tickets, first + tiling.members(t)) for t in range(len(tiling))
            ]
            self._learn(tiling, tickets)
            self._score(tiling, tickets)
        return join(position.finished)

    def _learn(self, tiling: Tiling, tickets: list[Ticket]) -> None:
        position, programs, schedule = self.position, self.plan.programs, self.loop.schedule
        states, done, workers = position.states, position.blocks_done, self.plan.workers
        fresh = tickets[len(states) :]
        states += in_threads(lambda ticket: programs.start(self.loop, ticket), fresh, workers)
        done += [0] * len(fresh)
        seconds = max(_ROUND_SECONDS, _CALL_SECONDS * len(tiling) / workers)
        seconds, blocks = min(seconds, self.checkpoint_seconds or seconds), 1

        def advance(tile: int) -> tuple[Progress, int]:
            if self.stop.signal or done[tile] >= target:
                return states[tile], done[tile]
            span = np.uint32(done[tile]), np.uint32(target)
            return programs.advance(states[tile], self.loop, tickets[tile], *span), target

        while min(done) < schedule.blocks:
            began, target = time.perf_counter(), min(min(done) + blocks, schedule.blocks)
            for tile, (state, reached) in enumerate(
                in_threads(advance, range(len(tiling)), workers)
            ):
                if steps := int(schedule.steps_after(reached) - schedule.steps_after(done[tile])):
                    self.display.advance(steps * tiling.count_members(tile))
                states[tile], done[tile] = state, reached
            # Growth is capped, as early blocks can be far cheaper than later ones.
            blocks = min(math.ceil(blocks * seconds / (time.perf_counter() - began)), 16 * blocks)
            if self.display.visible:
                self.display.show_return(_latest_return(states))
            position.train_seconds += self._lap()
            self._checkpoint_if_due()

    def _score(self, tiling: Tiling, tickets: list[Ticket]) -> None:
        position = self.position

        def score(tile: int) -> Scored | None:
            state, program = position.states[tile], self.plan.programs.score
            return None if self.stop.signal else program(state, self.loop, tickets[tile])

        self.display.show_status("evaluating")
        scored = [s for s in in_threads(score, range(len(tiling)), self.plan.workers) if s]
        if len(scored) == len(tiling):
            position.finished.append(tiling.join(scored))
            position.states, position.blocks_done = [], []
        position.eval_seconds += self._lap()
        if position.count_finished < len(self.tickets.index):
            self._checkpoint_if_due()

    def _checkpoint_if_due(self) -> None:
        if self.checkpoints is None or (not self.stop.signal and time.perf_counter() < self._due):
            return
        failure = self.checkpoints.save(self.position.pack())
        cost = self._lap()
        self.position.train_seconds += cost
        self._schedule_checkpoint(cost)
        folder = self.checkpoints.path.parent
        note = (
            f"A checkpoint could not be written in {folder} ({failure}). Any earlier one is kept."
        )
        if self.stop.signal:
            raise Interrupted(
                note if failure else f"Stopped, and saved in {folder}.", self.stop.signal
            )
        if failure:
            warnings.warn(note, stacklevel=1)

    def _schedule_checkpoint(self, cost: float) -> None:
        usual = max(_LEAST_CHECKPOINT_SECONDS, _WORK_PER_CHECKPOINT * cost)
        wait = usual if self.checkpoint_seconds is None else self.checkpoint_seconds
        self._due = time.perf_counter() + wait

    def _lap(self) -> float:
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before


def _latest_return(states: list[Progress]) -> float:
    """Return the mean return of the episodes that ended in the latest point that has any."""
    totals = np.concatenate([np.stack(state.totals["episode_return"], -1) for state in states])
    totals = totals[np.isfinite(totals).all((1, 2))].sum(0)
    totals = totals[totals[:, 1] > 0]
    return float(totals[-1, 0] / totals[-1, 1]) if len(totals) else math.nan
