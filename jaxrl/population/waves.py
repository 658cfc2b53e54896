"""Driving tiles through training, as many at a time as memory allows."""

import dataclasses
import functools
import math
import time

import numpy as np

from jaxrl.core import trees
from jaxrl.population import machine
from jaxrl.population.display import Display
from jaxrl.population.programs import Programs, Scored, Ticket
from jaxrl.population.tiles import Tiling, in_threads
from jaxrl.training.loop import Loop, Progress

_WAVE_BYTES = 1 << 29

# A round advances every tile of a wave by the same blocks. It is long enough to hide the cost of
# each call, and short enough for the display to stay alive.
_ROUND_SECONDS = 0.5
_CALL_SECONDS = 0.025


@dataclasses.dataclass
class Population:
    loop: Loop
    tickets: Ticket
    tiling: Tiling
    programs: Programs
    display: Display
    train_seconds: float = 0.0
    eval_seconds: float = 0.0

    def train(self, agent_bytes: int) -> Scored:
        """Return every agent, trained and scored."""
        workers, scored = machine.count_workers(), []
        size = max(_WAVE_BYTES // (agent_bytes * self.tiling.width * workers), 1) * workers
        self.display.begin_training()
        for first in range(0, len(self.tiling), size):
            scored += self._wave(range(first, min(first + size, len(self.tiling))))
        return self.tiling.join(scored)

    def _wave(self, tiles: range) -> list[Scored]:
        began, schedule = time.perf_counter(), self.loop.schedule
        tickets = {t: trees.take(self.tickets, self.tiling.members(t)) for t in tiles}
        start = functools.partial(self.programs.start, self.loop)
        states = dict(zip(tiles, in_threads(start, tickets.values()), strict=True))
        seconds = max(_ROUND_SECONDS, _CALL_SECONDS * len(tiles) / machine.count_workers())
        done, blocks = 0, 1

        def advance(tile: int) -> Progress:
            span = np.uint32(done), np.uint32(done + blocks)
            return self.programs.advance(states[tile], self.loop, tickets[tile], *span)

        while done < schedule.blocks:
            round_began = time.perf_counter()
            steps = int(schedule.steps_after(done + blocks) - schedule.steps_after(done))
            for tile, state in zip(tiles, in_threads(advance, tiles), strict=True):
                states[tile] = state
                self.display.advance(steps * self.tiling.count_members(tile))
            done += blocks
            wanted = math.ceil(blocks * seconds / (time.perf_counter() - round_began))
            blocks = min(wanted, schedule.blocks - done)
            if self.display.visible:
                self.display.show_return(_latest_return(list(states.values())))

        trained = time.perf_counter()
        self.display.show_status("evaluating")
        scored = list(
            in_threads(lambda t: self.programs.score(states.pop(t), self.loop, tickets[t]), tiles)
        )
        self.train_seconds += trained - began
        self.eval_seconds += time.perf_counter() - trained
        return scored


def _latest_return(states: list[Progress]) -> float:
    """Return the mean return of the episodes that ended in the latest point that has any."""
    totals = np.concatenate([np.stack(state.totals["episode_return"], -1) for state in states])
    totals = totals[np.isfinite(totals).all((1, 2))].sum(0)
    totals = totals[totals[:, 1] > 0]
    return float(totals[-1, 0] / totals[-1, 1]) if len(totals) else math.nan
