"""Training groups of agents on this machine, a wave at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.core import trees
from jaxrl.execution import machine, memory
from jaxrl.execution.interrupts import StopRequest
from jaxrl.execution.programs import AgentConfig
from jaxrl.execution.waves import Arrays, Wave
from jaxrl.simulators.calls import simulator_of
from jaxrl.simulators.pool import pool
from jaxrl.training.agent import Scoring
from jaxrl.training.loop import Loop


class Workload(NamedTuple):
    groups: Sequence[tuple[Loop, AgentConfig]]  # Each compiles once.
    scoring: Scoring
    max_memory: int | None
    copies: memory.Copies


class Tiling(NamedTuple):
    width: int  # Agents in a tile.
    concurrency: int  # Tiles that run at once.
    depth: int  # A wave has up to depth × concurrency tiles.
    state_bytes: int  # Of one agent.
    in_place: bool  # Otherwise each call copies its tile's state.


class Status(NamedTuple):
    blocks: int  # That every agent of the wave has done.
    steps: int  # Of all its agents together.
    evaluating: float = 0  # The share of the last call's time that went on evaluations.


class Executor:
    """All that a run asks of the hardware. `Cluster` has the same methods, for several hosts.

    Call `check_memory`, and then for each group `compile`. For each of its waves, call `start`,
    `advance` until it is trained, and `score`.
    """

    def __init__(self, workload: Workload, stop: StopRequest) -> None:
        self._workload, self._stop = workload, stop
        self._wave: Wave | None = None

    def device_name(self) -> str:
        return machine.device_name()

    def stop_signal(self) -> int:
        """Return the signal that has asked the run to stop, or 0."""
        return self._stop.signal

    def check_memory(self) -> int:
        """Raise, without compiling, if a group cannot fit. Return the size of the results."""
        groups, scoring, max_memory, copies = self._workload
        budget = memory.Budget.measure(max_memory, len(groups))
        self._planners = [memory.Planner(*group, budget, copies, scoring) for group in groups]
        results = sum(planner.result_bytes for planner in self._planners)
        for planner in self._planners:
            planner.check(results)
        return results

    def best_width(self, group: int, concurrency: int) -> int:
        return self._planners[group].best_width(concurrency)

    def compile(self, group: int, resumed_width: int = 0, width: int = 0) -> Tiling:
        """Compile a group for tiles of `width` if they fit, or by default of the best width.

        A group that is resumed keeps its width, or takes one that divides it.
        """
        loop, configs = self._workload.groups[group]
        if simulator := simulator_of(loop.env):
            pool.warm_up(simulator.blueprint, len(configs.index) * loop.algo.num_envs)
        width = width or resumed_width or self.best_width(group, machine.concurrency())
        self._plan = plan = self._planners[group].plan(width, resumed_width)
        self._configs = configs
        concurrency, in_place = plan.workers * len(plan.devices), plan.programs.in_place
        return Tiling(plan.width, concurrency, plan.depth, plan.state_bytes, in_place)

    def start(self, first: int, stop: int, restored: Arrays) -> Status:
        """Begin a wave of some of the group's agents, anew or from what `checkpoint` gave."""
        self.release()  # Before the next is allocated.
        configs = trees.take(self._configs, slice(first, stop))
        self._wave = Wave(configs, self._plan, restored, self._stop)
        return Status(self._wave.blocks_done, self._wave.steps)

    @property
    def wave(self) -> Wave:
        assert self._wave
        return self._wave

    def advance(self, blocks: int) -> Status:
        """Train the wave up to a number of blocks, or until a signal arrives."""
        evaluating = self.wave.advance(blocks)
        return Status(self.wave.blocks_done, self.wave.steps, evaluating)

    def metrics(self, names: Sequence[str] | None, first: int, stop: int) -> dict[str, np.ndarray]:
        """Return some metrics, or all, at some points, each as [agents, points]."""
        return self.wave.metrics(names, slice(first, stop))

    def evaluations(self) -> Arrays:
        return self.wave.evaluations()

    def checkpoint(self) -> Arrays | None:
        """Return the wave's states, or None if a simulator's failure took them with it."""
        return self._wave.pack() if self._wave else {}

    def score(self) -> Arrays | None:
        """Return the wave's agents, finished and evaluated, or None if a signal came first."""
        return self.wave.score()

    def release(self) -> None:
        """Free the wave's memory."""
        if self._wave:
            self._wave.close()
        self._wave = None
