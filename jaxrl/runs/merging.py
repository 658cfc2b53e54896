"""Putting the results of groups, and of ranges of seeds, together as the fields of a `Result`."""

from typing import Any

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.core.types import Keywords
from jaxrl.execution.programs import Scored
from jaxrl.policies.policy import present
from jaxrl.policies.stack import Stack
from jaxrl.runs.groups import Group
from jaxrl.training.agent import Scoring

# A finished group, in a form that can be stored. Each array has the group's agents first.
GroupResult = Keywords


def result_of(scored: Scored) -> GroupResult:
    trained = scored.trained
    result = {
        "returns": scored.mean_return,
        "diverged_at": trained.diverged_at,
        "metrics": trained.metrics,
        "policies": trained.policy,
        "eval_info": scored.info,
    }
    if trained.eval_every is None:
        return result
    return result | {
        "eval_returns": trained.eval_returns,
        "best_returns": trained.best_return,
        "best_policies": trained.best_policy,
        "stopped_at": trained.stopped_at,
    }


def merge_groups(
    groups: list[Group], results: list[GroupResult], axes: tuple[int, ...], scoring: Scoring
) -> Keywords:
    """Return the fields for a sweep with some `axes`. Curves that are shorter end in NaNs."""
    schedules = [group.loop.schedule for group in groups]
    order = np.argsort(np.concatenate([group.settings for group in groups]))

    def joined(
        parts: list[np.ndarray], seeds: tuple[int, ...] = (-1,), **padding: Any
    ) -> np.ndarray:
        if parts[0].ndim == 2:
            longest, padding = (
                max(x.shape[1] for x in parts),
                padding or {"constant_values": np.nan},
            )
            parts = [np.pad(x, [(0, 0), (0, longest - x.shape[1])], **padding) for x in parts]
        whole = trees.concatenate(parts)
        if len(parts) > 1:
            whole = whole.reshape(len(order), -1)[order]
        return whole.reshape(*axes, *seeds, *parts[0].shape[1:])

    def field(name: str) -> np.ndarray:
        return joined([result[name] for result in results])

    def named(field: str, *points: int) -> dict[str, np.ndarray]:
        """A group that lacks a name has NaN there."""
        tables = [result.get(field, {}) for result in results]
        blanks = [np.full((group.agents, *points), np.nan, np.float32) for group in groups]
        return {
            name: joined([own.get(name, blank) for own, blank in zip(tables, blanks, strict=True)])
            for name in {name: None for table in tables for name in table}
        }

    def steps(blocks: list[np.ndarray]) -> np.ndarray:
        rows = [s.steps_after(own) for s, own in zip(schedules, blocks, strict=True)]
        if (
            len({(s.steps_per_iteration, *row) for s, row in zip(schedules, rows, strict=True)})
            == 1
        ):
            return rows[0]
        by_setting = [
            row[None].repeat(len(g.settings), 0) for row, g in zip(rows, groups, strict=True)
        ]
        return joined(by_setting, seeds=(), mode="edge")

    def stacks(name: str) -> list[Stack]:
        pairs = zip(groups, results, strict=True)
        return [Stack.create(g.settings, result[name], (g.agents,)) for g, result in pairs]

    thresholds = set().union(*(group.solved_returns for group in groups))
    fields: Keywords = {
        **{name: field(name) for name in ("returns", "diverged_at")},
        "metrics": named("metrics", 0),
        "eval_info": named("eval_info"),
        "steps": steps([schedule.point_ends for schedule in schedules]),
        "stacks": stacks("policies"),
        "solved_return": thresholds.pop() if len(thresholds) == 1 else None,
    }
    if scoring.every is None:
        return fields | without_evaluations(fields["returns"].shape)
    return fields | {
        **{name: field(name) for name in ("eval_returns", "best_returns", "stopped_at")},
        "eval_steps": steps([scoring.ends(schedule) for schedule in schedules]),
        "best_stacks": stacks("best_policies"),
    }


def without_evaluations(shape: tuple[int, ...]) -> Keywords:
    """Return the fields that `eval_every` fills, for a run that had none."""
    return {
        "eval_steps": np.zeros(0, np.int64),
        "eval_returns": np.zeros((*shape, 0), np.float32),
        "best_returns": None,
        "stopped_at": np.full(shape, -1),
        "best_stacks": [],
    }


def merge_seeds(first: Keywords, second: Keywords) -> Keywords:
    """Return the fields of one run, given those of its first seeds and those of the rest."""
    axis, merged = first["returns"].ndim - 1, dict(second)
    for name in ("returns", "diverged_at", "eval_returns", "best_returns", "stopped_at"):
        if second[name] is not None:
            merged[name] = np.concatenate([first[name], second[name]], axis)
    for field in ("metrics", "eval_info"):  # A run from an earlier release may lack some names.
        merged[field] = {}
        for name, later in second[field].items():
            blank = np.full(first["returns"].shape + later.shape[axis + 1 :], np.nan, later.dtype)
            merged[field][name] = np.concatenate([first[field].get(name, blank), later], axis)
    for field in ("stacks", "best_stacks"):
        pairs = zip(first[field], second[field], strict=True)
        merged[field] = [_with_more_seeds(*pair) for pair in pairs]
    return merged


def _with_more_seeds(first: Stack, second: Stack) -> Stack:
    """Only arrays are taken from the first, as a network that was stored is another object."""
    (later, structure), earlier = (
        jax.tree.flatten(second.policies),
        jax.tree.leaves(present(first.policies)),
    )
    leaves = [np.concatenate(pair, 1) for pair in zip(earlier, later, strict=True)]
    return Stack(second.settings, jax.tree.unflatten(structure, leaves))
