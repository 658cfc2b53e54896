"""A wave: the agents that are in this machine's memory together."""

import functools
import itertools
import re
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import PyTree
from jaxrl.execution import large_arrays, machine
from jaxrl.execution.interrupts import StopRequest
from jaxrl.execution.memory import Plan
from jaxrl.execution.programs import AgentConfig, Scored
from jaxrl.execution.tiles import in_threads, join_rows, rows_of
from jaxrl.simulators.calls import after_closing, watched
from jaxrl.simulators.pool import Watcher
from jaxrl.training.agent import points_counted
from jaxrl.training.loop import LoopState

Arrays = dict[str, np.ndarray]


class Wave:
    """A signal leaves rows where they are, so tiles may have done different numbers of blocks."""

    def __init__(
        self, configs: AgentConfig, plan: Plan, restored: Arrays, stop: StopRequest
    ) -> None:
        """Start the agents, or resume from `restored`, which is as `pack` gives it."""
        self.plan, self.loop, self.stop, self.agents = plan, plan.loop, stop, len(configs.index)
        self._at_stake: set[int] = set()  # The rows whose only state is in a call under way.
        rows = rows_of(self.agents, plan.width * len(plan.devices))
        self.configs = [machine.shard(trees.take(configs, row), plan.devices) for row in rows]
        self.done = np.zeros((len(rows), len(plan.devices)), np.uint32)  # Blocks, for each tile.
        self.states = self._restore(restored, rows) if restored and self.agents else self._start()
        self._must_restart = np.full(len(rows), bool(restored and plan.programs.restart))
        self._eval_ends = plan.scoring.ends(self.loop.schedule)
        self._seconds = np.zeros((len(rows), 2))  # That each row has trained, and been evaluated.
        if restored and plan.programs.evaluate and self.loop.has_simulators:
            self._each(self._evaluate_if_cut_short, range(len(rows)))
        for row in range(len(rows)):
            self._skip_stopped(row)

    @property
    def blocks_done(self) -> int:
        """The blocks that every agent has done."""
        return int(self.done.min(initial=self.loop.schedule.blocks))

    @property
    def steps(self) -> int:
        """The environment steps of all agents so far."""
        each = self.loop.schedule.steps_after(self.done.ravel().astype(np.int64))
        return int(each.repeat(self.plan.width)[: self.agents].sum())

    def advance(self, target: int) -> float:
        """Bring every tile up to a number of blocks. Return evaluations' share of the time."""
        self._seconds[:] = 0
        self._each(lambda row: self._advance(row, target), range(len(self.states)))
        return float(self._seconds[:, 1].sum() / (self._seconds.sum() or 1))

    def _each(self, function: Callable[[PyTree], PyTree], rows: Sequence[PyTree]) -> list[PyTree]:
        program = functools.partial(in_threads, function, rows, self.plan.workers)
        threads = min(self.plan.workers, len(rows))
        watcher = Watcher(lambda: self.stop.signal, threads, lambda: self._at_stake)
        return watched(program, self.loop.env, self.loop.eval_env, watcher=watcher)

    def _advance(self, row: int, target: int) -> None:
        """Train a row, and pause at each evaluation on the way."""
        programs, ends, done = self.plan.programs, self._eval_ends, self.done[row]
        while not self.stop.signal and done.min() < target:
            index = ends.searchsorted(done.min(), "right")
            is_due = index < len(ends) and ends[index] <= target
            stop, began = np.uint32(ends[index] if is_due else target), time.perf_counter()
            inputs, first = (
                (self.loop, self.configs[row]),
                machine.shard(done.copy(), self.plan.devices),
            )
            if programs.in_place:
                self._at_stake.add(row)
            if self._must_restart[row] and programs.restart:
                restarted = programs.restart(self.states[row], *inputs, done[0])
                self.states[row], self._must_restart[row] = jax.block_until_ready(restarted), False
            state = jax.block_until_ready(programs.advance(self.states[row], *inputs, first, stop))
            self.states[row], done[:] = state, np.maximum(done, stop)
            self._at_stake.discard(row)
            trained = time.perf_counter()
            if is_due:
                self._evaluate(row, index)
            self._seconds[row] += trained - began, is_due * (time.perf_counter() - trained)
            self._skip_stopped(row)

    def _evaluate(self, row: int, index: np.integer) -> None:
        assert self.plan.programs.evaluate
        state, inputs = self.states[row], (self.loop, self.configs[row], np.int32(index))
        evals = jax.block_until_ready(self.plan.programs.evaluate(state, *inputs))
        self.states[row] = state._replace(evals=evals)

    def _evaluate_if_cut_short(self, row: int) -> None:
        """A run whose simulator failed in an evaluation was saved without that one's returns."""
        for index in np.flatnonzero(self._eval_ends == self.done[row].min()):
            if np.isnan(self.states[row].evals.returns[:, index]).all():
                self._evaluate(row, index)

    def _skip_stopped(self, row: int) -> None:
        """Count a tile as done once all its agents have reached `stop_at`."""
        if self.plan.scoring.stop_at is not None:
            stopped = np.asarray(self.states[row].evals.stopped_after) >= 0
            self.done[row, stopped.reshape(-1, self.plan.width).all(1)] = self.loop.schedule.blocks

    def score(self) -> Arrays | None:
        """Return the agents, finished and evaluated, or None if a signal came first."""

        def score(row: int) -> Scored | None:
            inputs = self.states[row], self.loop, self.configs[row]
            return None if self.stop.signal else self.plan.programs.score(*inputs)

        rows = self._each(score, range(len(self.states)))
        if not all(rows):
            return None
        return to_named_arrays("finished", join_rows(rows, self.agents)) if rows else {}

    def close(self) -> None:
        """Close any simulators that the agents train on."""

        def close(state: LoopState) -> np.ndarray:
            return after_closing(self.loop.env, state.agent.episodes, np.zeros(()))

        if self.plan.programs.restart:
            self._each(close, list(itertools.compress(self.states, ~self._must_restart)))

    def metrics(self, names: Sequence[str] | None, points: slice) -> Arrays:
        """Return some metrics, or all, as [agents, points]."""
        if not self.agents:
            return {}
        rows = [{name: s.totals[name] for name in names or s.totals} for s in self.states]
        totals = trees.take(join_rows(rows, self.agents), np.s_[:, points])
        with np.errstate(invalid="ignore", divide="ignore"):
            curves = {name: mean.total / mean.count for name, mean in totals.items()}
        if self.plan.scoring.stop_at is None:
            return curves
        stopped = self.evaluations()["stopped_after"]
        counted = points_counted(self.loop.schedule, self.plan.scoring, stopped)[:, points]
        return {name: np.where(counted, curve, np.nan) for name, curve in curves.items()}

    def evaluations(self) -> Arrays:
        """Return the agents' `returns` so far, and the evaluation that each `stopped_after`."""
        evals = (state.evals for state in self.states)
        rows = [{"returns": own.returns, "stopped_after": own.stopped_after} for own in evals]
        return join_rows(rows, self.agents) if rows else {}

    def pack(self) -> Arrays | None:
        """Return the agents' states, as [tiles, width, ...], and each tile's blocks.

        On a CPU they may be views. While one is held, the next call copies what it would change.
        """
        if not self.agents:
            return {}
        if any(leaf.is_deleted() for leaf in jax.tree.leaves(self.states)):
            return None
        width, tiles = self.plan.width, -(-self.agents // self.plan.width)
        flat = to_named_arrays("states", join_rows(self.states, tiles * width))
        states = {name: x.reshape(tiles, width, *x.shape[1:]) for name, x in flat.items()}
        return states | {"blocks_done": self.done.ravel()[:tiles]}

    def _start(self) -> list[LoopState]:
        start = self.plan.programs.start
        return self._each(lambda row: start(self.loop, row), self.configs)

    def _restore(self, arrays: Arrays, rows: np.ndarray) -> list[LoopState]:
        like, width = self.plan.programs.start.out_info, self.plan.width
        self.done[:] = arrays["blocks_done"][rows[:, ::width] // width]
        flat = {n: x.reshape(-1, *x.shape[2:]) for n, x in arrays.items() if n != "blocks_done"}
        one = jax.eval_shape(lambda tile: trees.take(tile, 0), like)
        states = from_named_arrays("states", one, self._completed(flat))
        split = machine.sharding(self.plan.devices, True)

        def placed(row: np.ndarray) -> LoopState:
            is_padded = row[-1] - row[0] < len(row) - 1
            own = trees.take(states, row if is_padded else slice(row[0], row[-1] + 1))
            return trees.with_keys(jax.tree.map(lambda x: large_arrays.place(x, split), own), like)

        return list(map(placed, rows))

    def _completed(self, stored: Arrays) -> Arrays:
        """Return restored arrays, with any that a later version added as they are at the start."""
        like = jax.eval_shape(trees.key_data, self.plan.programs.start.out_info)
        wanted = {name: x.shape[1:] for name, x in to_named_arrays("states", like).items()}
        if unfit := [name for name, x in stored.items() if wanted.get(name) != x.shape[1:]]:
            raise JaxrlError(f"The checkpoint does not fit this code, at {unfit[0]}. It is kept.")
        if wanted.keys() == stored.keys():
            return stored
        fresh = to_named_arrays("states", join_rows(self._start(), self.agents))
        return fresh | trees.take(stored, slice(self.agents))


def to_named_arrays(prefix: str, tree: PyTree) -> Arrays:
    """Return a tree's arrays by path. Orbax cannot store an empty one, so those are left out."""
    leaves = jax.tree.leaves_with_path(tree)
    return {array_name(prefix, path): leaf for path, leaf in leaves if leaf.size}


def from_named_arrays(prefix: str, like: PyTree, arrays: Arrays) -> PyTree:
    """Undo `to_named_arrays` for any number of agents, given one agent's shapes."""
    agents = len(next(iter(arrays.values())))

    def find(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if 0 in leaf.shape:
            return np.zeros((agents, *leaf.shape), leaf.dtype)
        return arrays[array_name(prefix, path)]

    return jax.tree.map_with_path(find, like)


def array_name(prefix: str, path: jax.tree_util.KeyPath) -> str:
    """Return a path as words between dots. A name from `info` that is no word is in hex."""

    def spelled(key: object) -> str:
        name = getattr(key, "key", None)
        is_odd = isinstance(name, str) and re.fullmatch(r"(final_)?info/.*\W.*", name, re.S | re.A)
        return f"x{name.encode().hex()}" if is_odd else str(key)  # type: ignore[union-attr]

    return ".".join([prefix, *re.findall(r"\w+", " ".join(map(spelled, path)))])
