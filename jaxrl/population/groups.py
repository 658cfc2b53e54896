"""Splitting a sweep into groups that each compile once, and putting their results together."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm, Environment
from jaxrl.population import sweep
from jaxrl.population.config import digests
from jaxrl.population.programs import Scored, Ticket
from jaxrl.population.result import Stack
from jaxrl.population.sweep import Point, Sweep
from jaxrl.training.loop import Loop

MAX_GROUPS = 1000

# A finished group, in a form that can be stored. Each array has the group's agents first.
Outcome = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Group:
    """The settings of a sweep that differ only in floats. Their agents come setting by setting."""

    loop: Loop
    settings: np.ndarray  # Places among the sweep's points.
    tickets: Ticket
    digests: dict[str, str]
    solved_returns: set[float | None]  # At the extremes of the floats.

    @property
    def agents(self) -> int:
        return len(self.tickets.index)

    @property
    def steps(self) -> int:
        return self.agents * self.loop.schedule.total_steps


def split(
    grid: Sweep,
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    initial_policy: Any,
    seed: int,
    num_seeds: int,
) -> list[Group]:
    """Return a sweep's groups, or raise if any of its points is a mistake."""
    traced = [name for name in grid.points[0] if _can_be_traced(name, algo, env, total_steps)]
    places: dict[Hashable, list[int]] = {}
    for place, point in enumerate(grid.points):
        static = tuple(sweep.identity(value) for name, value in point.items() if name not in traced)
        places.setdefault(static, []).append(place)
    if len(places) > MAX_GROUPS:
        raise JaxrlError(
            f"The sweep needs {len(places):,} compilations, one for each combination of values "
            f"that are not floats. The limit is {MAX_GROUPS:,}."
        )

    def group(settings: list[int]) -> Group:
        points = [grid.points[place] for place in settings]
        static = {name: value for name, value in points[0].items() if name not in traced}
        columns = {name: [point[name] for point in points] for name in traced}
        try:
            steps = static.get("total_steps", total_steps)
            loop = Loop.create(*sweep.at_point(algo, env, static), steps, initial_policy)
            ends = [_extreme(loop, columns, end) for end in (min, max)]
        except JaxrlError as error:
            raise JaxrlError(f"At {sweep.label(static)}: {error}" if static else error) from None
        floats = {name: np.array(v, np.float32).repeat(num_seeds) for name, v in columns.items()}
        indices = np.tile(np.arange(num_seeds, dtype=np.uint32), len(points))
        tickets, supplied = Ticket(np.full_like(indices, seed), indices, floats), digests(loop)
        # A user's class may have been edited since it was last compiled.
        loop = loop.replace(
            edition=supplied.get("algorithm", supplied.get("network or optimiser", ""))
        )
        return Group(loop, np.array(settings), tickets, supplied, {e.solved_return for e in ends})

    return [group(settings) for settings in places.values()]


def all_digests(groups: list[Group]) -> dict[str, str]:
    names = {name: None for group in groups for name in group.digests}
    return {n: " ".join(dict.fromkeys(g.digests.get(n, "") for g in groups)) for n in names}


def outcome_of(scored: Scored) -> Outcome:
    trained, returns = scored
    learned = {"metrics": trained.metrics, "policies": trained.policy}
    return {"returns": returns, "diverged_at": trained.diverged_at, **learned}


def merge(groups: list[Group], outcomes: list[Outcome], shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the fields of a `Result`. Curves with fewer points than others end in NaNs."""
    schedules = [group.loop.schedule for group in groups]
    points = max(len(schedule.point_ends) for schedule in schedules)
    order = np.argsort(np.concatenate([group.settings for group in groups]))

    def padded(curves: np.ndarray, **how: Any) -> np.ndarray:
        return np.pad(curves, [(0, 0), (0, points - curves.shape[1])], **how)

    def in_order(parts: list[np.ndarray], leading: tuple[int, ...] = shape) -> np.ndarray:
        whole = trees.concatenate(parts)
        if len(parts) > 1:
            whole = whole.reshape(len(order), -1)[order]
        return whole.reshape(*leading, *parts[0].shape[1:])

    def metric(name: str) -> np.ndarray:
        absent = [np.zeros((group.agents, 0), np.float32) for group in groups]
        curves = [o["metrics"].get(name, none) for o, none in zip(outcomes, absent, strict=True)]
        return in_order([padded(each, constant_values=np.nan) for each in curves])

    steps = [padded(s.steps_after(s.point_ends)[None], mode="edge") for s in schedules]
    sizes = {(s.steps_per_iteration, *row[0]) for s, row in zip(schedules, steps, strict=True)}
    by_setting = [row.repeat(len(g.settings), 0) for row, g in zip(steps, groups, strict=True)]
    thresholds = set().union(*(group.solved_returns for group in groups))
    return {
        **{name: in_order([o[name] for o in outcomes]) for name in ("returns", "diverged_at")},
        "metrics": {name: metric(name) for name in {n: 0 for o in outcomes for n in o["metrics"]}},
        "steps": steps[0][0] if len(sizes) == 1 else in_order(by_setting, shape[:-1]),
        "stacks": [
            Stack.create(g.settings, o["policies"], (g.agents,))
            for g, o in zip(groups, outcomes, strict=True)
        ],
        "solved_return": thresholds.pop() if len(thresholds) == 1 else None,
    }


def _can_be_traced(name: str, algo: Any, env: Environment, total_steps: int) -> bool:
    """Return whether a name is a float that the compiled program takes as an input."""
    if name == "total_steps" or not sweep.is_float(sweep.sweepable(algo, env, total_steps)[name]):
        return False
    if not name.startswith("env."):
        return any(path == (GetAttrKey(name),) for path, _ in jax.tree.leaves_with_path(algo))
    try:
        jax.eval_shape(lambda value: sweep.at_point(algo, env, {name: value})[1], np.float32(0))
    except JaxrlError:
        return False
    return True


def _extreme(loop: Loop, columns: dict[str, list[float]], end: Any) -> Environment:
    """Check every float's lowest or highest value, and return the environment there."""
    point: Point = {name: end(column) for name, column in columns.items()}
    return sweep.apply(loop, point).env
