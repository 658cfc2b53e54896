"""Splitting a sweep into groups that each compile once, and putting their results together."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from jaxrl.core import trees
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.core.types import Keywords
from jaxrl.execution.programs import AgentConfig, Scored
from jaxrl.policies import Policy
from jaxrl.policies.stack import Stack
from jaxrl.runs import sweep
from jaxrl.runs.sweep import Sweep
from jaxrl.training import checks, points
from jaxrl.training.loop import Loop, prepared
from jaxrl.training.points import Point

MAX_GROUPS = 1000

# A finished group, in a form that can be stored. Each array has the group's agents first.
GroupResult = Keywords


@dataclasses.dataclass(frozen=True)
class Group:
    """The settings of a sweep that differ only in floats. Their agents come setting by setting."""

    loop: Loop
    settings: np.ndarray  # Indices into the sweep's points.
    configs: AgentConfig
    solved_returns: set[float | None]  # At the extremes of the floats.

    @property
    def agents(self) -> int:
        return len(self.configs.index)

    @property
    def agent_numbers(self) -> np.ndarray:
        """Each agent's index into a result's flattened axes."""
        seeds = self.agents // len(self.settings)
        return (self.settings[:, None] * seeds + np.arange(seeds)).ravel()

    @property
    def steps(self) -> int:
        return self.agents * self.loop.schedule.total_steps


def split(
    grid: Sweep,
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    initial_policy: Policy | None,
    seed: int,
    num_seeds: int,
) -> list[Group]:
    """Return a sweep's groups, or raise if any of its points is a mistake."""
    traced = [name for name in grid.points[0] if _can_be_traced(name, algo, env, total_steps)]
    places: dict[Hashable, list[int]] = {}
    for place, point in enumerate(grid.points):
        static = tuple(
            sweep.value_key(value) for name, value in point.items() if name not in traced
        )
        places.setdefault(static, []).append(place)
    if len(places) > MAX_GROUPS:
        raise JaxrlError(
            f"The sweep needs {len(places):,} compilations, one for each combination of values "
            f"that are not floats. The limit is {MAX_GROUPS:,}."
        )

    def group(settings: list[int]) -> Group:
        chosen = [grid.points[place] for place in settings]
        static = {name: value for name, value in chosen[0].items() if name not in traced}
        columns = {name: [point[name] for point in chosen] for name in traced}
        try:
            steps, at = static.get("total_steps", total_steps), points.at_point(algo, env, static)
            loop = Loop.create(*at, steps).replace(initial_policy=initial_policy)
            if traced and _may_derive_floats(algo):
                loop = loop.replace(unprepared=points.Unprepared.create(*at, steps))
            ends = [_extreme(loop, columns, end) for end in (min, max)]
            if initial_policy is not None:
                _check_starts(loop, columns, None if starts is None else starts[settings, 0])
        except JaxrlError as error:
            raise JaxrlError(f"At {points.label(static)}: {error}" if static else error) from None
        floats = {name: np.array(v, np.float32).repeat(num_seeds) for name, v in columns.items()}
        indices = np.tile(np.arange(num_seeds, dtype=np.uint32), len(chosen))
        own = None if starts is None else starts[settings].ravel()
        configs = AgentConfig(np.full_like(indices, seed), indices, floats, own)
        return Group(loop, np.array(settings), configs, {end.solved_return for end in ends})

    checks.check_initial_policy(algo, initial_policy)
    initial_policy, starts = _starts(
        initial_policy, algo, env, total_steps, (*grid.shape, num_seeds)
    )
    groups = [group(settings) for settings in places.values()]
    ignored = [getattr(each.loop.algo, "ignored_fields", {}) for each in groups]
    for name in grid.points[0]:
        varies = len({sweep.value_key(point[name]) for point in grid.points}) > 1
        if all(name in each for each in ignored) and (varies or name == "learning_rate"):
            raise JaxrlError(f"{name} has no effect {ignored[0][name]}.")
    return groups


def _starts(
    policy: Policy | None,
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    shape: tuple[int, ...],
) -> tuple[Any, np.ndarray | None]:
    """Return stacked policies in one row, and each agent's place there, as [settings, seeds]."""
    if policy is None:
        return None, None
    algo = prepared(algo, env, total_steps)
    one = jax.eval_shape(lambda: algo.policy(algo.init(jax.random.key(0), env.spec)))
    leaves, own = jax.tree.leaves(policy), jax.tree.leaves(one)
    extra = {np.ndim(x) - y.ndim for x, y in zip(leaves, own, strict=False)}
    if len(extra) != 1 or (axes := extra.pop()) < 1:
        policy.check_single()
        return policy, None
    if (stack := np.shape(leaves[0])[:axes]) not in (shape, shape[-1:]):
        raise JaxrlError(
            f"initial_policy is a stack of shape {stack}, but this run's agents have the shape "
            f"{shape}. Give one policy, one for each seed, or one for each agent."
        )
    policy = jax.tree.map(lambda x: np.reshape(x, (-1, *x.shape[axes:])), policy)
    places = np.arange(math.prod(stack), dtype=np.int32).reshape(stack)
    return policy, np.broadcast_to(places, shape).reshape(-1, shape[-1])


def _check_starts(loop: Loop, columns: dict[str, list[float]], starts: np.ndarray | None) -> None:
    """Check initial policies against the first and last tasks. Others are checked as they run."""
    for setting in (0, -1):
        env = points.loop_at(loop, {name: column[setting] for name, column in columns.items()}).env
        assert loop.initial_policy is not None
        spec = loop.initial_policy.spec
        checks.check_fits(
            "initial_policy", spec if starts is None else trees.take(spec, starts[setting]), env
        )


def result_of(scored: Scored) -> GroupResult:
    trained, returns = scored
    learned = {"metrics": trained.metrics, "policies": trained.policy}
    return {"returns": returns, "diverged_at": trained.diverged_at, **learned}


def merge(groups: list[Group], results: list[GroupResult], shape: tuple[int, ...]) -> Keywords:
    """Return the fields of a `Result`. Curves with fewer points than others end in NaNs."""
    schedules = [group.loop.schedule for group in groups]
    longest = max(len(schedule.point_ends) for schedule in schedules)
    order = np.argsort(np.concatenate([group.settings for group in groups]))

    def padded(curves: np.ndarray, **how: Any) -> np.ndarray:
        return np.pad(curves, [(0, 0), (0, longest - curves.shape[1])], **how)

    def in_order(parts: list[np.ndarray], leading: tuple[int, ...] = shape) -> np.ndarray:
        whole = trees.concatenate(parts)
        if len(parts) > 1:
            whole = whole.reshape(len(order), -1)[order]
        return whole.reshape(*leading, *parts[0].shape[1:])

    def metric(name: str) -> np.ndarray:
        absent = [np.zeros((group.agents, 0), np.float32) for group in groups]
        curves = [o["metrics"].get(name, none) for o, none in zip(results, absent, strict=True)]
        return in_order([padded(each, constant_values=np.nan) for each in curves])

    steps = [padded(s.steps_after(s.point_ends)[None], mode="edge") for s in schedules]
    sizes = {(s.steps_per_iteration, *row[0]) for s, row in zip(schedules, steps, strict=True)}
    by_setting = [row.repeat(len(g.settings), 0) for row, g in zip(steps, groups, strict=True)]
    thresholds = set().union(*(group.solved_returns for group in groups))
    return {
        **{name: in_order([o[name] for o in results]) for name in ("returns", "diverged_at")},
        "metrics": {name: metric(name) for name in {n: 0 for o in results for n in o["metrics"]}},
        "steps": steps[0][0] if len(sizes) == 1 else in_order(by_setting, shape[:-1]),
        "stacks": [
            Stack.create(g.settings, o["policies"], (g.agents,))
            for g, o in zip(groups, results, strict=True)
        ],
        "solved_return": thresholds.pop() if len(thresholds) == 1 else None,
    }


def _may_derive_floats(algo: Algorithm) -> bool:
    """No `prepare` of jaxrl's own reads a float."""
    return hasattr(algo, "prepare") and not algo.prepare.__module__.startswith("jaxrl.")


def _can_be_traced(name: str, algo: Algorithm, env: Environment, total_steps: int) -> bool:
    """Return whether a name is a float that the compiled program takes as an input."""
    if name == "total_steps" or not sweep.is_float(sweep.sweepable(algo, env, total_steps)[name]):
        return False
    paths = (path for path, _ in jax.tree.leaves_with_path(algo))
    if not name.startswith("env.") and (GetAttrKey(name),) not in paths:
        return False
    if not name.startswith("env.") and not _may_derive_floats(algo):
        return True

    def at(value: object) -> Any:
        own_algo, own_env = points.at_point(algo, env, {name: value})
        return prepared(own_algo, own_env, total_steps) if _may_derive_floats(algo) else own_env

    try:
        jax.eval_shape(at, np.float32(0))
    except (JaxrlError, TypeError):  # Such as a `prepare` that needs the number itself.
        return False
    return True


def _extreme(loop: Loop, columns: dict[str, list[float]], end: Any) -> Environment:
    """Check every float's lowest or highest value, and return the environment there."""
    point: Point = {name: end(column) for name, column in columns.items()}
    return points.loop_at(loop, point).env
