"""One host's share of a wave: the agents that are in its memory together."""

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.population import machine
from jaxrl.population.checkpoints import Arrays
from jaxrl.population.interrupts import StopRequest
from jaxrl.population.memory import Plan
from jaxrl.population.position import filled, named
from jaxrl.population.programs import Scored, Ticket
from jaxrl.population.tiles import in_threads, join_rows, rows_of
from jaxrl.training.loop import Progress


class Wave:
    """A stop leaves rows as they are, so tiles may have done different numbers of blocks."""

    def __init__(self, tickets: Ticket, plan: Plan, restored: Arrays, stop: StopRequest) -> None:
        """Start the agents, or carry on from `restored`, which is as `pack` gives it."""
        self.plan, self.loop, self.stop, self.agents = plan, plan.loop, stop, len(tickets.index)
        rows = rows_of(self.agents, plan.width * len(plan.devices))
        self.tickets = [machine.deal(trees.take(tickets, row), plan.devices) for row in rows]
        self.done = np.zeros((len(rows), len(plan.devices)), np.uint32)  # Blocks, for each tile.
        self.states: list[Progress] = []
        if restored and self.agents:
            self._restore(restored, rows)
        else:
            self.states += in_threads(self._start, self.tickets, plan.workers)

    @property
    def reached(self) -> int:
        """The blocks that every agent has done."""
        return int(self.done.min(initial=self.loop.schedule.blocks))

    @property
    def steps(self) -> int:
        """The environment steps of all agents so far."""
        each = self.loop.schedule.steps_after(self.done.ravel().astype(np.int64))
        return int(each.repeat(self.plan.width)[: self.agents].sum())

    def advance(self, target: int) -> None:
        """Bring every tile up to a number of blocks."""

        def advance(row: int) -> Progress:
            if self.stop.signal or (first := self.done[row].copy()).min() >= target:
                return self.states[row]
            self.done[row] = np.maximum(first, target)
            span = machine.deal(first, self.plan.devices), np.uint32(target)
            return self.plan.programs.advance(self.states[row], self.loop, self.tickets[row], *span)

        self.states = in_threads(advance, range(len(self.states)), self.plan.workers)

    def score(self) -> Arrays | None:
        """Return the agents, finished and evaluated, or None if a stop came first."""

        def score(row: int) -> Scored | None:
            inputs = self.states[row], self.loop, self.tickets[row]
            return None if self.stop.signal else self.plan.programs.score(*inputs)

        rows = in_threads(score, range(len(self.states)), self.plan.workers)
        if not all(rows):
            return None
        return named("finished", join_rows(rows, self.agents)) if rows else {}

    def totals(self, name: str) -> np.ndarray:
        """Return a metric's sums and counts so far, as [2, agents, points]."""
        return np.stack(join_rows([state.totals[name] for state in self.states], self.agents))

    def pack(self) -> Arrays:
        """Return the agents' states, as [tiles, width, ...], and each tile's blocks."""
        if not self.agents:
            return {}
        width, tiles = self.plan.width, -(-self.agents // self.plan.width)
        flat = named("states", join_rows(self.states, tiles * width))
        states = {name: x.reshape(tiles, width, *x.shape[1:]) for name, x in flat.items()}
        return states | {"blocks_done": self.done.ravel()[:tiles]}

    def _start(self, tickets: Ticket) -> Progress:
        return self.plan.programs.start(self.loop, tickets)

    def _restore(self, arrays: Arrays, rows: np.ndarray) -> None:
        like, width = self.plan.programs.start.out_info, self.plan.width
        self.done[:] = arrays["blocks_done"][rows[:, ::width] // width]
        flat = {n: x.reshape(-1, *x.shape[2:]) for n, x in arrays.items() if n != "blocks_done"}
        states = filled("states", like, self._completed(flat))
        split = machine.sharding(self.plan.devices, True)
        for row in rows:
            placed = jax.device_put(trees.take(states, row), split, may_alias=False)
            self.states.append(trees.with_keys(placed, like))

    def _completed(self, stored: Arrays) -> Arrays:
        """Return restored arrays, with any that a later version added as they are at the start."""
        like = jax.eval_shape(trees.key_data, self.plan.programs.start.out_info)
        wanted = {name: x.shape[1:] for name, x in named("states", like).items()}
        if unfit := [name for name, x in stored.items() if wanted.get(name) != x.shape[1:]]:
            raise JaxrlError(f"The checkpoint does not fit this code, at {unfit[0]}. It is kept.")
        if wanted.keys() == stored.keys():
            return stored
        started = in_threads(self._start, self.tickets, self.plan.workers)
        fresh = named("states", join_rows(started, self.agents))
        return fresh | trees.take(stored, slice(self.agents))
