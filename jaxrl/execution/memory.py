"""Fitting a population into memory, worked out before anything is allocated."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxrl.core import trees, values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.tracing import KEPT_PROGRAMS, equations
from jaxrl.core.trees import count_bytes
from jaxrl.execution import large_arrays, machine, programs
from jaxrl.execution.programs import AgentConfig, Programs
from jaxrl.execution.tiles import tile_width
from jaxrl.networks import sharding
from jaxrl.simulators.calls import simulator_of
from jaxrl.simulators.pool import pool
from jaxrl.training import points
from jaxrl.training.agent import Scoring
from jaxrl.training.evaluation import SIMULATORS_AT_ONCE
from jaxrl.training.loop import Loop

# On a CPU a larger wave is no faster, and only makes checkpoints slower.
_CPU_WAVE_BYTES = 512e6
# Compiling, Orbax and the allocator's slack come after the plan is made. Each further group of a
# sweep adds a program that stays compiled.
_RESERVE, _PROGRAM_BYTES = 700e6, 80e6
_COMPILER_BYTES = 600e6  # The part of the reserve that is for compiling.
_CPU_TILE_BYTES = 64e6  # Of agents' state.
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


class Plan(NamedTuple):
    programs: Programs
    loop: Loop  # On the devices.
    width: int  # Agents in a tile.
    devices: machine.Devices  # A row has a tile for each.
    workers: int  # Rows that run at once.
    depth: int  # Rows of a wave, for each worker.
    state_bytes: int  # Of one agent.
    scoring: Scoring


class Copies(NamedTuple):
    """How often a wave is in the host's memory, beside itself, while it is being stored."""

    small: int  # 0 for a run that has no folder.
    large: int  # Of its large arrays. 1 is the copy that joins its rows.


class Budget(NamedTuple):
    host: float
    accelerator: float | None  # Of each one. None on a CPU.
    taken: float | None = None  # What counts against `max_memory` already, if that is the limit.

    @classmethod
    def measure(cls, max_memory: int | None, groups: int) -> "Budget":
        """Return what is left for agents. The cap applies to the memory that they live in."""
        reserve = _RESERVE + _PROGRAM_BYTES * min(groups - 1, KEPT_PROGRAMS)
        host, cap = 0.9 * (machine.free_memory() - reserve), max_memory or math.inf
        if machine.on_cpu():
            taken = machine.process_memory() + reserve
            return cls(host, None) if host < cap - taken else cls(cap - taken, None, taken)
        free, taken = machine.accelerator_memory()
        return cls(host, 0.9 * free) if 0.9 * free < cap - taken else cls(host, cap - taken, taken)


def parse_bytes(size: object) -> int:
    """Return a number of bytes, given that or text such as `4GB`.

    >>> parse_bytes("1.5 gb"), parse_bytes("2MiB"), parse_bytes("1e6")
    (1500000000, 2097152, 1000000)
    """
    if isinstance(size, str):
        found = re.fullmatch(
            r"(\d+\.?\d*(?:e\d+)?) *([kmgt]?)(i?)b?", size.strip().lower().replace("_", "")
        )
        if not found:
            raise JaxrlError(f"max_memory must be a size such as 4GB or 500MB, not {size!r}.")
        unit = 1024 ** list(_UNITS).index(found[2]) if found[3] else _UNITS[found[2]]
        size = float(found[1]) * unit
    return int(values.real("max_memory", size, 1, 1e18))


@dataclasses.dataclass
class Planner:
    loop: Loop
    configs: AgentConfig
    budget: Budget
    copies: Copies
    scoring: Scoring

    def __post_init__(self) -> None:
        self.config, self.agents = trees.take(self.configs, 0), len(self.configs.index)
        shapes, scored, (_, self._program, self._scoring) = programs.trace(
            self.loop, self.config, self.scoring
        )
        self._state, self._excess = count_bytes(shapes), 0.0
        self._large, self._simulated = large_arrays.count_bytes(shapes), self.loop.has_simulators
        # If a simulator fails, the state before is saved. For a large one a checkpoint must do.
        self._in_place = not self._simulated or bool(self._large and self.copies.small)
        self._cpus = (len(self.loop.devices) or 1) if self.budget.accelerator is None else 0
        self._on_host = (
            (self._state - self._large) * self.copies.small
            + self._large * self.copies.large
            + self._state * (self._cpus + (not self._in_place))
            + (self._simulator_bytes() if self._simulated else 0)
        )
        self._most_at_once = math.inf  # Agents.
        self._held = {x.shape for x in jax.tree.leaves(shapes) if large_arrays.is_large(x)}
        self.result_bytes = self.agents * count_bytes(scored)

    def _simulator_bytes(self) -> int:
        """Return the memory of one agent's simulators, and set aside that of their processes."""
        training = simulator_of(self.loop.env)
        scoring = simulator_of(self.loop.env if self.loop.eval_env is None else self.loop.eval_env)
        counts = self.loop.algo.num_envs, min(self.scoring.episodes, SIMULATORS_AT_ONCE)
        used = [(own.built, n) for own, n in zip((training, scoring), counts, strict=True) if own]
        apart = [own.facts["process_bytes"] for own, _ in used if not own.blueprint.in_process]
        processes = max(apart, default=0) * min(pool.size, self.agents * sum(counts))
        taken = self.budget.taken and self.budget.taken + processes
        self.budget = self.budget._replace(host=self.budget.host - processes, taken=taken)
        return sum(own.facts["copy_bytes"] * count for own, count in used)

    def check(self, results: int) -> None:
        """Raise, without compiling, if the agents plainly cannot fit beside all groups' results."""
        # Results pile up on the host, and joining or saving them makes a copy.
        self._results, host = (
            2 * results + count_bytes(jax.tree.map(np.asarray, self.loop.initial_policy)),
            self.budget.host,
        )
        if self._state > (self.budget.accelerator or math.inf):
            raise self._too_large(self._state, self.budget.accelerator or 0)
        goes_alone = self.agents == 1 or 2 * self._on_host > host - self._results
        if goes_alone and self._large and self.copies.large == 1 and machine.on_cpu():
            self._on_host, self._most_at_once = self._on_host - self._large, 1  # Nothing is joined.
        if self._on_host <= host - self._results:
            return
        training, scoring = (_largest_array(p, self._held) for p in (self._program, self._scoring))
        needed = self._on_host + 2 * max(training, scoring)
        if self._simulated and self._on_host > 10 * self._state + 10 * self._results:
            raise JaxrlError(
                f"One agent's simulators need {show_bytes(self._on_host)}, and there is room for "
                f"{show_bytes(host)}. Lower num_envs or eval_episodes, or allow more memory."
                f"{self._least(needed)}"
            )
        if self._results < max(needed, _CPU_TILE_BYTES):
            raise self._too_large(needed, host - self._results, scoring > self._state + training)
        raise JaxrlError(
            f"The policies and metrics of {self.agents:,} agents need {show_bytes(self._results)}, "
            f"and there is room for {show_bytes(host)}. Lower num_seeds, or allow more memory."
            f"{self._least(needed)}"
        )

    def best_width(self, concurrency: int) -> int:
        concurrency = 1 if self.loop.devices else concurrency
        widest = max(int(_CPU_TILE_BYTES // self._state), 1) if machine.on_cpu() else None
        return tile_width(self.agents, self._program, concurrency, widest, self._simulated)

    def plan(self, width: int, resumed_width: int) -> Plan:
        """Return the plan with tiles of `width` if they fit. Narrower ones round differently.

        They divide the `resumed_width` of a checkpoint, so that its tiles can be split.
        """
        host_room = self.budget.host - self._results
        most_on_host = min(host_room // max(self._on_host, 1), self._most_at_once)
        tiles = 1 if self._simulated or self.loop.devices else -(-self.agents // width)
        devices = machine.devices()[: int(min(tiles, most_on_host))]
        resumed_width = resumed_width or self.agents * self._simulated
        most_on_host //= len(devices)
        # From here on, everything is for one device.
        held, allowed = self._on_host, host_room / len(devices)
        if self.budget.accelerator is not None:
            held, allowed = self._state, self.budget.accelerator
        width = int(min(width, allowed // held, most_on_host))
        while True:
            width = next(w for w in range(width, 0, -1) if resumed_width % w == 0)
            row = trees.take(self.configs, np.zeros(width * len(devices), int))
            cores_busy = machine.fills_cores(-(-self.agents // width))
            compiled = self._compile(row, devices, cores_busy)
            room = allowed - self._excess / len(devices)
            scratch = max(compiled.scratch.values()) * max(self._cpus, 1)
            tile = width * held + scratch
            if tile <= room:
                break
            if room < 0:
                raise self._too_large(tile / width, room)
            if width == 1:
                raise self._too_large(
                    tile,
                    room,
                    in_evaluation=scratch
                    > max(compiled.scratch["start"], compiled.scratch["advance"]),
                )
            width = max(min(int(width * room / tile), width - 1), 1)
        workers = int(min(machine.count_workers(), room // tile, self._most_at_once))
        workers = 1 if self.loop.devices else workers  # Devices wait for each other in one order.
        agents = min((room - workers * scratch) // held, most_on_host)
        if machine.on_cpu():
            agents = min(agents, _CPU_WAVE_BYTES // (len(devices) * self._state))
        depth = max(int(agents) // (width * workers), 1)
        shared = self.loop.devices and sharding.layout(self.loop.devices)
        loop = jax.device_put(self.loop, shared or machine.sharding(devices, False) or devices[0])
        return Plan(compiled, loop, width, devices, workers, depth, self._state, self.scoring)

    def _compile(self, row: AgentConfig, devices: machine.Devices, cores_busy: bool) -> Programs:
        """A large program, such as a physics engine's, takes more than is set aside for it."""
        before = machine.process_memory()
        compiled = programs.compile_programs(
            self.loop, row, devices, cores_busy, self.scoring, self._in_place
        )
        if self.budget.accelerator is None:
            self._excess += max(machine.process_memory() - before - _COMPILER_BYTES, 0)
        return compiled

    def _too_large(self, needed: float, room: float, in_evaluation: bool = False) -> JaxrlError:
        if room < 0 and needed < _CPU_TILE_BYTES:
            advice = "Lower settings would not help, as JAX itself takes more than is allowed."
        else:
            fields = ["eval_episodes"] if in_evaluation else self._costliest_fields()
            advice = f"Lower {' or '.join(fields)}, or allow more memory."
        return JaxrlError(
            f"One agent needs {show_bytes(needed)}, and there is room for {show_bytes(room)}. "
            f"{advice}{self._least(needed)}"
        )

    def _least(self, needed: float) -> str:
        if self.budget.taken is None:
            return ""
        least = self.budget.taken + self._excess + self._results + needed + _CPU_TILE_BYTES
        return f" The least max_memory that would do is {10 * math.ceil(least / 1e7)}MB."

    def _costliest_fields(self) -> list[str]:
        """Return the settings that save the most when halved."""

        def weight(loop: Loop) -> int:
            state, _, (_, program, _) = programs.trace(loop, self.config, self.scoring)
            return count_bytes(state) + _largest_array(program)

        weights = {name: weight(loop) for name, loop in self._halved()}
        whole = weight(self.loop)
        ranked = sorted(weights, key=weights.__getitem__)
        return [name for name in ranked if weights[name] < 0.85 * whole] or ranked[:1]

    def _halved(self) -> Iterator[tuple[str, Loop]]:
        loop, limit = self.loop.replace(initial_policy=None), self.loop.env.max_steps_in_episode
        shorter = loop.env.with_params(max_steps_in_episode=max(limit // 2, 1))
        yield "max_steps_in_episode", loop.replace(env=shorter)
        for name, value in points.hyperparameters(loop.algo).items():
            sizes = value if isinstance(value, tuple) else (value,)
            if sizes and all(type(size) is int for size in sizes) and max(sizes) > 4:
                try:
                    half = jax.tree.map(lambda size: max(size // 2, 1), value)
                    algo = points.at_point(loop.algo, loop.env, {name: half})[0]
                except JaxrlError:
                    continue
                yield name, loop.replace(algo=algo, unprepared=None)


def _largest_array(program: Jaxpr | ClosedJaxpr, but: Collection[tuple[int, ...]] = ()) -> int:
    results = (v.aval for equation in equations(program) for v in equation.outvars)
    arrays = (x for x in results if hasattr(x, "shape") and x.shape not in but)
    return max(map(count_bytes, arrays), default=0)


def show_bytes(count: float) -> str:
    unit = max((u for u in _UNITS if _UNITS[u] <= count), key=_UNITS.__getitem__, default="")
    return f"{max(count, 0) / _UNITS[unit]:,.1f} {unit.upper()}B"
