"""Fitting a population into memory, worked out before anything is allocated."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.trees import count_bytes
from jaxrl.population import machine, programs, sweep
from jaxrl.population.programs import Programs, Ticket
from jaxrl.population.tiles import subprograms
from jaxrl.training.loop import Loop

# On a CPU a larger wave is no faster, and only makes checkpoints slower.
_CPU_WAVE_BYTES = 512e6
# JAX itself takes about 1 GB. A cap that leaves less than this for agents applies to them alone.
_LEAST_ROOM = 256e6
# Compiling, Orbax and the allocator's slack come after the plan is made.
_RESERVE = 350e6
# A tile within this size fits in the least room, so a cap leaves its width, and its results, alone.
_CPU_TILE_BYTES = 64e6
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


class Plan(NamedTuple):
    programs: Programs
    width: int  # Agents in a tile.
    tiles: int  # Tiles in a wave.
    workers: int
    state_bytes: int  # Of one agent.


def parse_bytes(size: Any) -> int:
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


def widest_tile(state: Any) -> int | None:
    return max(int(_CPU_TILE_BYTES // count_bytes(state)), 1) if machine.on_cpu() else None


def room_for_agents(max_memory: int | None) -> float:
    room = 0.9 * machine.free_memory()
    if max_memory is None:
        return room
    rest_of_process = machine.process_memory() + _RESERVE * machine.on_cpu()
    return min(room, max(max_memory - rest_of_process, min(max_memory, _LEAST_ROOM)))


@dataclasses.dataclass
class Planner:
    loop: Loop
    ticket: Ticket  # Of any one agent.
    agents: int
    room: float
    checkpointed: bool

    def plan(self, width: int, compile_for: Callable[[int], Programs]) -> Plan:
        """Return the plan with tiles of `width` if they fit. Narrower ones round differently."""
        shapes, _ = programs.outline(self.loop, self.ticket)
        state = count_bytes(shapes)
        # A checkpoint gathers a copy of the wave, and Orbax buffers another as it writes.
        held = state * (3 if self.checkpointed else 1)
        if held > self.room:
            raise self._too_large(held)
        # Results pile up on the host, and joining or saving them makes a copy.
        results = 2 * self.agents * count_bytes(jax.eval_shape(self.loop.finish, shapes))
        room = self.room - results * machine.on_cpu()
        if held > room:
            raise JaxrlError(
                f"The policies and metrics of {self.agents:,} agents need {_size(results)}, and "
                f"there is room for {_size(self.room)}. Lower num_seeds, or raise max_memory."
            )
        width = min(width, int(room // held))
        while True:
            compiled = compile_for(width)
            scratch = [stage.memory_analysis().temp_size_in_bytes for stage in compiled]
            tile = width * held + max(scratch)
            if tile <= room:
                break
            if width == 1:
                raise self._too_large(tile, in_evaluation=scratch[2] == max(scratch))
            width = max(min(int(width * room / tile), width - 1), 1)
        workers = min(machine.count_workers(), int(room // tile))
        tiles = (room - workers * max(scratch)) // (width * held)
        if machine.on_cpu():
            tiles = min(tiles, _CPU_WAVE_BYTES // (width * state))
        return Plan(compiled, width, max(int(tiles) // workers, 1) * workers, workers, state)

    def _too_large(self, needed: float, in_evaluation: bool = False) -> JaxrlError:
        fields = ["eval_episodes"] if in_evaluation else self._weighty_fields()
        return JaxrlError(
            f"One agent needs {_size(needed)}, and there is room for {_size(self.room)}. "
            f"Lower {' or '.join(fields)}, or allow more memory with max_memory."
        )

    def _weighty_fields(self) -> list[str]:
        """Return the settings that save the most when halved."""

        def weight(loop: Loop) -> int:
            state, program = programs.outline(loop, self.ticket)
            return count_bytes(state) + _largest_array(program)

        weights = {name: weight(loop) for name, loop in self._halved()}
        whole = weight(self.loop)
        ranked = sorted(weights, key=weights.__getitem__)
        return [name for name in ranked if weights[name] < 0.85 * whole] or ranked[:1]

    def _halved(self) -> Iterator[tuple[str, Loop]]:
        loop, limit = self.loop, self.loop.env.max_steps_in_episode
        shorter = loop.env.with_params(max_steps_in_episode=max(limit // 2, 1))
        yield "max_steps_in_episode", loop.replace(env=shorter)
        for name, value in sweep.fields(loop.algo).items():
            sizes = value if isinstance(value, tuple) else (value,)
            if sizes and all(type(size) is int for size in sizes) and max(sizes) > 4:
                try:
                    half = jax.tree.map(lambda size: max(size // 2, 1), value)
                    algo = dataclasses.replace(loop.algo, **{name: half})  # type: ignore[type-var]
                except JaxrlError:
                    continue
                yield name, loop.replace(algo=algo, initial_policy=None)


def _largest_array(program: Any) -> int:
    sizes = [0]
    for equation in program.eqns:
        sizes += [count_bytes(v.aval) for v in equation.outvars if hasattr(v.aval, "shape")]
        sizes += map(_largest_array, subprograms(equation))
    return max(sizes)


def _size(count: float) -> str:
    unit = max((u for u in _UNITS if _UNITS[u] <= count), key=_UNITS.__getitem__, default="")
    return f"{max(count, 0) / _UNITS[unit]:,.1f} {unit.upper()}B"
