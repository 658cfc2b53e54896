"""Giving a finished run more steps or more seeds.

A run is a function of its budgets. A seed that is added goes through the same ones, in turn, so it
learns what it would have if it had been there from the start.
"""

import dataclasses

import jax
import numpy as np

from jaxrl import ops
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Default
from jaxrl.core.types import Keywords
from jaxrl.execution.waves import Arrays, array_name, to_named_arrays
from jaxrl.runs.groups import Group
from jaxrl.runs.identity import Record
from jaxrl.training.loop import LoopState

COUNTS = "total_steps", "num_seeds"
TO_ABANDON = "With overwrite too, extend takes the place of an extension that has not finished."


def counts_of(record: Record) -> Keywords:
    return {name: record[name] for name in COUNTS}


def counts_meant(stored: Record, asked: Keywords, extend: bool) -> Keywords:
    """Return a call's counts. With `extend`, one that is left to its default stays as it was.

    That is as it was when this call first extended the run, or else as it is now.
    """
    given = {
        name: values.whole(name, count)
        for name, count in asked.items()
        if not (extend and isinstance(count, Default))
    }
    earlier = (own for own in stored["extended_from"][1:] if given and own | given == own)
    return next(earlier, counts_of(stored) | given)


def new_counts(stored: Record, asked: Keywords) -> Keywords:
    """Return the counts to extend a run to, or raise if it cannot have them."""
    counts = counts_meant(stored | {"extended_from": []}, asked, extend=True)
    for name in COUNTS:
        if counts[name] < stored[name]:
            raise JaxrlError(
                f"extend can only add: the run has {name}={stored[name]:,}, not {counts[name]:,}."
                + (f" {TO_ABANDON}" if stored["extended_from"] else "")
            )
    swept = stored["sweep"] if isinstance(stored["sweep"], dict) else stored["sweep"][0]
    if "total_steps" in swept and counts["total_steps"] != stored["total_steps"]:
        raise JaxrlError("This run sweeps total_steps, so it can gain seeds but not steps.")
    return counts


def extended_record(shorter: Record, groups: list[Group], counts: Keywords) -> Record:
    """Return the record of a run with new counts, given the record and the groups that it had."""
    schedules = [group.loop.schedule for group in groups]
    if (steps := counts["total_steps"]) > shorter["total_steps"]:
        schedules = [own.extended(steps // own.steps_per_iteration) for own in schedules]
    history = [*shorter["extended_from"], counts_of(shorter)]
    changes = {"schedules": list(map(dataclasses.asdict, schedules)), "extended_from": history}
    return shorter | counts | changes


def seeds_to_train(record: Record) -> list[range]:
    """Return the ranges of seeds that train apart: those that resume, and those that start."""
    if not record["extended_from"]:
        return [range(record["num_seeds"])]
    before = record["extended_from"][-1]
    resumed = before["num_seeds"] if record["total_steps"] > before["total_steps"] else 0
    return [s for s in (range(resumed), range(before["num_seeds"], record["num_seeds"])) if s]


def grown(stored: Arrays, like: LoopState) -> Arrays:
    """Return some agents' final states, with room for the longer run whose state is `like`."""
    arrays, growing = dict(stored), ["states.totals.", "states.evals.returns"]
    buffers = ops.Replay, ops.Priorities
    for path, part in jax.tree.leaves_with_path(like, is_leaf=lambda x: isinstance(x, buffers)):
        name = array_name("states", path)
        if isinstance(part, buffers):
            growing.append(f"{name}.")
        if isinstance(part, ops.Replay):
            # A buffer that grows was never overwritten, though its cursor may have wrapped to 0.
            items = next(x for n, x in stored.items() if n.startswith(f"{name}.items"))
            if items.shape[1] < jax.tree.leaves(part.items)[0].shape[0]:
                arrays[f"{name}.cursor"] = stored[f"{name}.size"]
        if isinstance(part, ops.Priorities):
            names = [f"{name}.levels.{level}" for level in range(len(part.levels))]
            levels = [stored[level] for level in names if level in stored]
            while len(levels) < len(names):  # The sum tree gains a root.
                levels.insert(0, levels[0].sum(-1, keepdims=True))
            arrays |= dict(zip(names, levels, strict=True))

    wanted = to_named_arrays("states", like)
    for name, array in arrays.items():
        if name not in wanted or array.ndim != wanted[name].ndim + 1:
            raise _unfit(name)
        if any(room := np.subtract(wanted[name].shape, array.shape[1:])):
            if room.min() < 0 or not name.startswith(tuple(growing)):
                raise _unfit(name)
            blank = np.nan if name == "states.evals.returns" else 0
            arrays[name] = np.pad(array, [(0, 0), *((0, n) for n in room)], constant_values=blank)
    return arrays


def _unfit(name: str) -> JaxrlError:
    return JaxrlError(f"The run cannot gain steps, as the new budget changes the shape of {name}.")
